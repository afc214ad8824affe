card=0000:01:00.0 divided=0000:02:00.0 plain=0000:03:00.0
await sh -c "ls -d $pci/$plain/nvme/*/nvme*n1"
disk=$(basename $pci/$plain/nvme/*/nvme*n1)
await mount -t ext4 /dev/$disk /mnt

