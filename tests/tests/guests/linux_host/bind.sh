step "Linux makes virtual functions"
refused "$card/sriov_numvfs" arrakis bind $card
ip address add 10.0.3.1/24 dev eth0
ip link set eth0 up
echo 2 >$pci/$card/sriov_numvfs
echo 0 >$pci/$divided/sriov_drivers_autoprobe
echo 1 >$pci/$divided/sriov_numvfs
echo 1 >$pci/$divided/sriov_drivers_autoprobe
controller=/dev/$(ls $pci/$divided/nvme)
{
    nvme virt-mgmt $controller --cntlid=1 --act=8 --rt=0 --nr=2
    nvme virt-mgmt $controller --cntlid=1 --act=8 --rt=1 --nr=1
    nvme virt-mgmt $controller --cntlid=1 --act=9
    nvme attach-ns $controller --namespace-id=1 --controllers=1
} >/dev/null
nic=$(basename "$(readlink $pci/$card/virtfn0)") drive=$(basename "$(readlink $pci/$divided/virtfn0)")
driver() { basename "$(readlink $pci/$1/driver)"; }

step "nothing that Linux is using can be bound"
# Not the one that we drive: QEMU never forgets the vectors that Linux's driver chooses.
ip address add 10.0.4.1/24 dev eth2
await ip link set eth2 up
refused "eth2 carries this machine's routes" arrakis bind $nic "$(basename "$(readlink /sys/class/net/eth2/device)")"
ip link set eth2 down
refused "/dev/$disk is mounted on /mnt" arrakis bind $nic $plain
unshare -m sleep 1000 & container=$!
await sh -c "! [ \$(readlink /proc/$container/ns/mnt) = \$(readlink /proc/1/ns/mnt) ]"
await umount /mnt
refused "/dev/$disk is in use" arrakis bind $plain
kill $container
wait $container || true
refused 'would remove its 1 virtual functions' arrakis bind $divided
refused 'no driver for 8086:2918' arrakis bind 00:1f.0
refused 'run this with sudo' su user -c "arrakis bind $nic"
is "$(driver $nic) $(driver $drive) $(driver $plain)" 'igbvf  nvme'

step "the doctor names each remedy"
refused "run \`sudo arrakis bind $nic\`" arrakis doctor $nic
arrakis bind $nic
refused 'sudo chown $USER /dev/vfio/' su user -c "arrakis doctor $nic"
has said 'prlimit --memlock=unlimited'
has said 'NO   QEMU'
SUDO_UID=1000 arrakis bind $nic $drive $plain
su user -c 'exec arrakis doctor' >said
has said "yes  $nic, a virtual function of an 82576"
has said "yes  $drive, an NVMe drive"

