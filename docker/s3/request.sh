#!/bin/bash
# request.sh ACCOUNT METHOD PATH [CURL_OPTION...]: one signed request to this container's gateway.
exec curl --fail --silent --show-error --max-time 20 --output /dev/null \
    --aws-sigv4 aws:amz:us-east-1:s3 --header "x-amz-content-sha256: UNSIGNED-PAYLOAD" \
    --config - --request "$2" "${@:4}" "http://127.0.0.1:9000/$3" <<< "user = \"$1:$(< "/run/secrets/s3/$1")\""
