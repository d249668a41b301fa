#!/bin/bash
# Runs the three daemons, and on the first start makes the store, the two accounts and their buckets.
set -euo pipefail
data=/var/lib/s3
export CEPH_CONF=$data/ceph.conf

[ -s $data/fsid ] || cat /proc/sys/kernel/random/uuid > $data/fsid
cat > $CEPH_CONF <<EOF
[global]
fsid = $(cat $data/fsid)
# Only the gateway listens beyond this container's loopback, so the daemons need no keys for each other.
mon_host = v2:127.0.0.1:3300
public_addr = 127.0.0.1
cluster_addr = 127.0.0.1
auth_cluster_required = none
auth_service_required = none
auth_client_required = none
ms_mon_client_mode = crc
keyring = /dev/null
admin_socket = ""
run_dir = $data
crash_dir = $data/crash
log_to_file = false
mon_cluster_log_to_file = false
mon_data = $data/mon
# By default the monitor stops when the host's disk is 95% full, however large it is.
mon_data_avail_crit = 0
paxos_propose_interval = 0.1
osd_data = $data/osd
osd_pool_default_size = 1
osd_pool_default_pg_num = 1
osd_pool_default_pg_autoscale_mode = off
osd_crush_chooseleaf_type = 0
osd_memory_target = 1G
# A sparse file: it takes the room of what is stored.
bluestore_block_size = ${S3_SIZE}
rgw_frontends = beast endpoint=0.0.0.0:9000
rgw_data = $data/rgw
rgw_enable_apis = s3
rgw_thread_pool_size = 32
EOF

daemons=()
start() {
    "$@" --foreground &
    daemons=($! "${daemons[@]}")
}
stop() {
    for daemon in "${daemons[@]}"; do
        kill "$daemon" 2> /dev/null && wait "$daemon" || true
    done
}
trap stop EXIT
trap 'exit 0' TERM INT

if [ ! -e $data/mon/done ]; then
    ceph-mon --id a --mkfs
    touch $data/mon/done
fi
start ceph-mon --id a

if [ ! -e $data/osd/ready ]; then
    mkdir -p $data/osd
    ceph --connect-timeout 120 osd new "$(cat $data/fsid)" 0
    ceph-osd --id 0 --mkfs --osd-uuid "$(cat $data/fsid)"
fi
start ceph-osd --id 0

# Each account reaches its own buckets only. A changed secret replaces the old one.
account() {
    local fields=(--uid "$1" --display-name "$1" --access-key "$1" --secret-key "$(< "/run/secrets/s3/$1")")
    radosgw-admin user create "${fields[@]}" &> /dev/null || radosgw-admin user modify "${fields[@]}" > /dev/null
}
account mlflow
account pipelines
start radosgw

until bash /opt/s3/request.sh mlflow PUT artifacts 2> /dev/null; do
    kill -0 "${daemons[@]}"
    sleep 1
done
bash /opt/s3/request.sh pipelines PUT logs
# Task logs expire. This comes before the bucket `data`, which the health check asks for.
if [ "$LOG_DAYS" = 0 ]; then
    bash /opt/s3/request.sh pipelines DELETE 'logs?lifecycle='
else
    rule="<Prefix></Prefix><Status>Enabled</Status><Expiration><Days>$LOG_DAYS</Days></Expiration>"
    rules="<LifecycleConfiguration><Rule><ID>task-logs</ID>$rule</Rule></LifecycleConfiguration>"
    digest=$(printf %s "$rules" | md5sum | cut -c -32 | tr a-f A-F | basenc --decode --base16 | base64)
    bash /opt/s3/request.sh pipelines PUT 'logs?lifecycle=' --data-binary "$rules" \
        --header "Content-Type: application/xml" --header "Content-MD5: $digest"
fi
bash /opt/s3/request.sh pipelines PUT data
echo "S3 is ready."

# When one daemon ends, so does the container, and Docker starts all three again.
wait -n
exit 1
