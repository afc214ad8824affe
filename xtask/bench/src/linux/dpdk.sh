# Gives one virtual function to testpmd, which sends every frame back.
function=$(readlink -f /sys/class/net/eth0/device)
if [ -e $function/sriov_numvfs ]; then
    ip link set eth0 up
    echo 1 >$function/sriov_numvfs
    /etc/ip link set eth0 vf 0 mac "$mac"
    await grep -q 1 /sys/class/net/eth0/carrier
    function=$(readlink -f $function/virtfn0)
fi
echo vfio-pci >$function/driver_override
[ ! -e $function/driver ] || basename $function >$function/driver/unbind
basename $function >/sys/bus/pci/drivers_probe
echo 128 >/proc/sys/vm/nr_hugepages
mkdir -p /dev/hugepages /var/run
mount -t hugetlbfs huge /dev/hugepages
chmod 755 /
dpdk-testpmd --lcores=0@0,1@0 -d /bin/librte_mempool_ring.so -d /bin/librte_net_e1000.so --no-telemetry \
    -- --forward-mode=5tswap --total-num-mbufs=8192
