# Takes one virtual function of each card. The program under test follows.
nic=eth0
if [ -e /sys/class/net/eth0/device/sriov_numvfs ]; then
    ip link set eth0 up
    echo 1 >/sys/class/net/eth0/device/sriov_numvfs
    nic=eth1
fi
await ip link set $nic up
ip address add "$address/24" dev $nic
ethtool -G $nic rx 4096 tx 4096
sysctl -qw net.core.somaxconn=4096 net.ipv4.tcp_max_syn_backlog=4096 vm.overcommit_memory=1

await nvme id-ctrl /dev/nvme0
card=/sys/class/nvme/nvme0/device
echo 0 >$card/sriov_drivers_autoprobe
echo 1 >$card/sriov_numvfs
{
    nvme virt-mgmt /dev/nvme0 --cntlid=1 --act=8 --rt=0 --nr=2
    nvme virt-mgmt /dev/nvme0 --cntlid=1 --act=8 --rt=1 --nr=2
    nvme virt-mgmt /dev/nvme0 --cntlid=1 --act=9
    nvme attach-ns /dev/nvme0 --namespace-id=1 --controllers=1
} >/dev/null
echo 1 >$card/sriov_drivers_autoprobe
basename "$(readlink $card/virtfn0)" >/sys/bus/pci/drivers/nvme/bind
await sh -c 'head -c 512 /dev/nvme?n1'

# The time that mounting takes is ext4's recovery.
before=$(cut -d" " -f1 /proc/uptime)
mount -t ext4 -o noatime /dev/nvme?n1 /data
export MOUNT_MICROSECONDS=$(awk "{ print (\$1 - $before) * 1e6 }" /proc/uptime)
ulimit -n 20000
