# ixgbe is 10.0.0.1, in a namespace of its own; ixgbevf is 10.0.0.2; DPDK answers for any address.
devices=/sys/bus/pci/devices/0000:00:10
trap 'set +e; cat /dpdk.log; dmesg | grep -i -e ixgbe; poweroff -f' EXIT
pf=$(ls $devices.0/net)
vf=$(ls $devices.1/net)
mkdir -p /run /var/run /dev/hugepages
/bin/ip netns add far
far() { /bin/ip netns exec far "$@"; }
/bin/ip link set "$pf" netns far
far ip address add 10.0.0.1/24 dev "$pf"
ip address add 10.0.0.2/24 dev "$vf"
head -c 1000000 /dev/urandom >/sent

# transfer SENDER RECEIVER ADDRESS
transfer() {
    $2 nc -l -p 5000 -e dd of=/received status=none &
    receiver=$!
    await $2 grep :1388.00000000 /proc/net/tcp6 /proc/net/tcp
    $1 nc "$3" 5000 </sent
    wait $receiver
    cmp /sent /received
}

# Frames of 9,000 bytes take several descriptors. With rx off, Linux checks the checksums itself.
for mode in "9000 on" "1500 off"; do
    set -- $mode
    far ip link set "$pf" mtu "$1" up
    ip link set "$vf" mtu "$1" up
    far ethtool -K "$pf" rx "$2" >/dev/null 2>&1
    ethtool -K "$vf" rx "$2" >/dev/null
    await ping -c 1 -W 1 10.0.0.1
    transfer env far 10.0.0.1
    transfer far env 10.0.0.2
    echo "ixgbe and ixgbevf passed with an MTU of $1"
done

echo 0000:00:10.2 >$devices.2/driver/unbind
echo vfio-pci >$devices.2/driver_override
echo 0000:00:10.2 >/sys/bus/pci/drivers_probe
echo 64 >/proc/sys/vm/nr_hugepages
mount -t hugetlbfs huge /dev/hugepages
# DPDK loads no driver from under a folder that anyone may write to.
chmod 755 /
mkfifo /orders
# Buffers of 1 KiB split a long frame in two, each way.
dpdk-testpmd -l 0-1 -d /bin/librte_mempool_ring.so -a 0000:00:10.2 --no-telemetry -- -i --total-num-mbufs=4096 \
    --mbuf-size=1280 --enable-scatter --tx-offloads=0x8000 --eth-peer=0,02:00:00:00:00:02 </orders >/dpdk.log 2>&1 &
testpmd=$!
exec 3>/orders
printf 'set fwd icmpecho\nstart\n' >&3
await sh -c "! kill -0 $testpmd || /bin/ip netns exec far ping -c 1 -W 1 -s 1400 10.0.0.3"
kill -0 $testpmd
echo "DPDK answered a ping"

# DPDK now stands in the way from ixgbe to ixgbevf, and has the card cut and sum all that it passes on.
printf 'stop\nport stop 0\ncsum set ip hw 0\ncsum set tcp hw 0\ntso set 500 0\nport start 0\nset fwd csum\nstart\n' >&3
far /bin/ip neighbour replace 10.0.0.2 lladdr 02:00:00:00:00:03 dev "$pf"
transfer far env 10.0.0.2
echo quit >&3
wait $testpmd
[ "$(awk '/^Tcp: [0-9]/ { print $NF }' /proc/net/snmp)" = 0 ]
