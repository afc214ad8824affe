step "Linux and two applications share one end of a veth pair, and a client has the other"
ip netns add far
ip link add near numrxqueues 2 numtxqueues 2 type veth peer far numrxqueues 2 numtxqueues 2 netns far
ip address add 10.0.2.5/24 dev near
ip -n far address add 10.0.2.9/24 dev far
ip address add fd01::5/64 dev near nodad
ip -n far address add fd01::9/64 dev far nodad
ip link set near up
ip -n far link set far up
# A veth leaves checksums for a card to fill in, and there is none.
ip netns exec far ethtool -K far tx off >/dev/null

far() { nsenter -n/run/netns/far -F "$@"; }
ask() { host=$1 port=$2 && shift 2 && far timeout 100 redis-cli -h "$host" -p "$port" "$@"; }
has_program() { ip link show near | grep -q prog/xdp; }

cat >both.toml <<'END'
[[app]]
name = "apart"
command = ["redis-server", "--protected-mode", "no", "--save", "", "--appendonly", "yes", "--appendfsync", "always"]
address = "10.0.2.15/24"
ipv6 = { address = "fd01::15/64" }
ports = ["6379/tcp"]
memory = "64MiB"
vsa = [{ name = "data", size = "64MiB", mount = "/data" }]

[[app]]
name = "beside"
command = ["redis-server", "--protected-mode", "no", "--save", "", "--port", "6380"]
address = "10.0.2.5/24"
ipv6 = { address = "fd01::16/64" }
ports = ["6380/tcp"]
memory = "64MiB"
enforce = true
END
arrakis run --host linux --xdp near --state /mnt/state both.toml >/dev/null & ours=$!
httpd -f -p 6381 -h /tmp & linux=$!
nsenter -n/run/netns/far -F redis-server --protected-mode no --save '' >/dev/null & client=$!
reach 10.0.2.15 6379 $ours
reach 10.0.2.5 6380 $ours

step "granted ports reach the applications, and the others Linux"
for server in '10.0.2.15 6379' '10.0.2.5 6380'; do
    is "$(ask $server -x set key <value)" OK
    ask $server get key | head -c 300000 | cmp - value
done
is "$(ask fd01::15 6379 strlen key) $(ask fd01::16 6380 strlen key)" '300000 300000'
for host in 10.0.2.5 '[fd01::5]'; do far wget -q -O - "http://$host:6381/value" | cmp - value; done

step "both connect out"
await redis-cli -h 10.0.2.9 ping
is "$(ask 10.0.2.15 6379 migrate 10.0.2.9 6379 key 0 100000)" OK

step "each acknowledged SET has a flush that reached the drive"
flushes() { read -r line </sys/block/$disk/stat && set -- $line && flushes=${16}; }
mkfifo requests replies
far nc 10.0.2.15 6379 <requests >replies &
exec 3>requests 4<replies
for number in $(seq 40); do
    flushes && before=$flushes
    printf 'SET key %s\r\n' "$number" >&3
    read -r reply <&4
    flushes
    is "${reply%?} $((flushes > before))" "+OK 1"
done
exec 3>&- 4<&-

step "what cannot be steered is refused"
sed 's/"6380.tcp"/"1-65535\/tcp"/' both.toml >greedy.toml
refused 'another program has its XDP hook' arrakis run --host linux --xdp near --state /mnt/other both.toml
refused 'beside would take ports' arrakis run --host linux --xdp near --state /mnt/other greedy.toml

step "a kill takes the program off the interface"
has_program
kill -KILL $ours
await not has_program
refused 'Connection refused' ask 10.0.2.5 6380 ping
kill $linux $client

