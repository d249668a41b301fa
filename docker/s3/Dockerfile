# An S3 server from Debian's packages: Ceph's gateway, over one monitor and one storage daemon.
FROM debian:12.15-slim

RUN apt-get update \
    && apt-get install -y --no-install-recommends ceph-mon ceph-osd curl radosgw \
    && rm -rf /var/lib/apt/lists/*
RUN install -d -o ceph -g ceph /var/lib/s3
COPY --chown=ceph docker/s3/request.sh docker/s3/start.sh /opt/s3/

USER ceph
