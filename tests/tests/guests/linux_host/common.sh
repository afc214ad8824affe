# The first command that fails ends the guest, and so the test.
mkdir -p /etc /mnt /run /tmp /var
chmod 1777 /tmp
ln -s /run /var/run
echo user:x:1000:1000::/tmp:/bin/sh >/etc/passwd
echo user:x:1000: >/etc/group
cd /tmp
# As on any distribution, the dynamic linker must lie among the libraries.
mv /lib64/ld-linux-x86-64.so.2 /lib/x86_64-linux-gnu/
ln -s /lib/x86_64-linux-gnu/ld-linux-x86-64.so.2 /lib64/
head -c 300000 /dev/urandom >value

# Busybox has an `ip` of its own.
ip() { /bin/ip "$@"; }
step() { read -r uptime _ </proc/uptime && echo "== $uptime: $*"; }
not() { ! "$@"; }
is() { [ "$1" = "$2" ] || { echo "got '$1', not '$2'"; exit 1; }; }
has() { grep -qF -- "$2" "$1" || { cat "$1"; echo "that lacks '$2'"; exit 1; }; }

refused() {
    words=$1 && shift
    if "$@" >said 2>&1; then echo "was not refused: $*" && exit 1; fi
    has said "$words"
}

# Waits for a Redis that `ask` can reach, unless the process $3 ends.
reach() {
    until [ "$(ask "$1" "$2" ping 2>&1)" = PONG ]; do
        kill -0 "$3"
        sleep 0.1
    done
}

pci=/sys/bus/pci/devices

