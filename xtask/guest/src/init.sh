#!/bin/busybox sh
# How the guest's first process starts. Its own script follows, and the machine stops when that ends or fails.
set -e
/bin/busybox --install -s /bin
export PATH=/bin
trap 'poweroff -f' EXIT
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
exec </dev/ttyS0 >/dev/ttyS0 2>&1
stty raw -echo

await() {
    for _ in $(seq 600); do
        if "$@" >/dev/null 2>&1; then return; fi
        sleep 0.1
    done
    echo "gave up on: $*"
    exit 1
}

for module in /modules/*; do insmod "$module"; done

