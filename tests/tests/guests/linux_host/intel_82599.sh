step "Redis has one function of the 82599, and Linux's ixgbevf the other"
nic=0000:00:10.1 client=$(ls $pci/0000:00:10.0/net)
ip address add 10.0.3.1/24 dev $client
ip link set $client up
arrakis bind $nic
truncate -s 30000 value
cat >redis.toml <<'END'
[[app]]
name = "redis"
command = ["redis-server", "--protected-mode", "no", "--save", ""]
address = "10.0.3.15/24"
ports = ["6379/tcp"]
memory = "64MiB"
END
ask() { host=$1 port=$2 && shift 2 && redis-cli -h "$host" -p "$port" "$@"; }
arrakis run --host linux --state state --vfio $nic redis.toml >/dev/null & ours=$!
for turn in first restarted; do
    reach 10.0.3.15 6379 $ours
    is "$(ask 10.0.3.15 6379 -x set key <value)" OK
    ask 10.0.3.15 6379 get key | head -c 30000 | cmp - value
    arrakis restart --state state redis
done
kill $ours
wait $ours || true
arrakis unbind $nic
