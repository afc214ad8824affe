# Linux has the 82576 at 10.0.3.1, and gives its VFs and a drive to our kernel, in a QEMU of its own.
trap 'set +e; cat /log; dmesg | tail -20; poweroff -f' EXIT
export ARRAKIS_QEMU=/bin/qemu XDG_STATE_HOME=/tmp
printf '#!/bin/sh\nexec qemu-system-x86_64 -L /firmware "$@"\n' >/bin/qemu
chmod +x /bin/qemu
# `arrakis` puts a program's libraries beside its ld.so, so that must be where Debian has it.
mv /lib64/ld-linux-x86-64.so.2 /lib/x86_64-linux-gnu/
ln -s /lib/x86_64-linux-gnu/ld-linux-x86-64.so.2 /lib64/
ip address add 10.0.3.1/24 dev eth0
/bin/ip address add fd00::1/64 dev eth0 nodad
ip link set eth0 up
card=/sys/class/net/eth0/device
echo 2 >$card/sriov_numvfs
await grep 1 /sys/class/net/eth0/carrier
first=$(basename "$(readlink $card/virtfn0)")
second=$(basename "$(readlink $card/virtfn1)")
drive=0000:02:00.0
arrakis bind "$first" "$second" $drive

# patiently COMMAND: an emulator within an emulator is slow.
patiently() {
    for _ in $(seq 600); do
        if "$@" >/dev/null 2>&1; then return; fi
        kill -0 "$machine"
        sleep 1
    done
    return 1
}

arrakis selftest --vfio "$first" --vfio "$second"

cat >/redis.toml <<END
[[app]]
name = "redis"
command = ["redis-server", "--protected-mode", "no", "--appendonly", "yes", "--appendfsync", "always"]
address = "10.0.3.2/24"
ipv6 = { address = "fd00::1234/64" }
ports = ["6379/tcp"]
memory = "64MiB"
vsa = [{ name = "redis", size = "16MiB", mount = "/data" }]
END
if arrakis run --vfio "$first" --vfio $drive /redis.toml; then exit 1; fi

# start OPTION...
start() {
    arrakis run --vfio "$first" --vfio $drive "$@" /redis.toml >/log 2>&1 &
    machine=$!
    patiently grep "Ready to accept" /log
}
ask() { timeout 300 redis-cli -h "$@"; }

start --overwrite
[ "$(ask 10.0.3.2 set key value)" = OK ]
[ "$(ask fd00::1234 get key)" = value ]
arrakis status
# This resets the physical function while Redis sleeps.
ip link set eth0 down
ip link set eth0 up
patiently ping -c 1 -W 10 10.0.3.2
[ "$(ask 10.0.3.2 get key)" = value ]
kill -KILL $machine
wait $machine || true
await sh -c '! ls /proc/*/fd -l | grep /dev/vfio'

# A second address needs the mediator, and the function keeps the MAC address that it is given here.
cat >>/redis.toml <<END
[[app]]
name = "other"
command = ["busybox", "sleep", "10000"]
address = "10.0.3.3/24"
memory = "16MiB"
END
/bin/ip link set eth0 vf 0 mac 02:00:00:00:00:07
/bin/ip address replace fd00::1/64 dev eth0 nodad
/bin/ip neighbour flush dev eth0
start
[ "$(ask fd00::1234 get key)" = value ]
/bin/ip neighbour
arrakis status
