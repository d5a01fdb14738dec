#!/bin/sh
# The gate with curl alone, for a device without Python. Usage: clinfo | upload.sh DEVICE
# Exits with 1 on a regression, and with 2 if the upload fails.
set -eu
report=$(mktemp)
trap 'rm -f "$report"' EXIT
cat > "$report"
answer=$(curl --silent --show-error --fail-with-body --retry 3 --data-binary "@$report" \
    --header "Authorization: Bearer $MUSTER_TOKEN" "$MUSTER_URL/v1/imports?device=$1") || { echo "$answer"; exit 2; }
echo "$answer"
case $answer in '{"regression":true'*) exit 1 ;; esac
