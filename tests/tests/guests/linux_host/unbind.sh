step "another's data is not written unasked"
cat >note.toml <<'END'
[[app]]
name = "note"
command = ["busybox", "sh", "-c", "echo spice >>note; read word <note; echo $word"]
memory = "32MiB"
vsa = [{ name = "data", size = "16MiB", mount = "/data" }]
END
checksum() { await test -e /dev/$disk && head -c 2097152 /dev/$disk | md5sum; }
arrakis unbind $plain
before=$(checksum)
arrakis bind $plain
refused '--overwrite erases it' arrakis run --host linux --state other --vfio $plain note.toml
arrakis unbind $plain $nic
is "$(checksum)" "$before"
is "$(driver $nic) $(driver $plain)" 'igbvf nvme'
refused 'nothing to undo' arrakis unbind $nic

step "but it is when asked"
arrakis bind $plain
is "$(arrakis run --host linux --state other --vfio $plain --overwrite note.toml)" spice
