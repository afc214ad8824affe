# A user who is not root runs Redis on the two virtual functions. Linux's own stack is its client.
cat >redis.toml <<'END'
[[app]]
name = "redis"
command = ["redis-server", "--protected-mode", "no", "--save", "", "--appendonly", "yes", "--appendfsync", "always"]
address = "10.0.3.15/24"
ipv6 = { address = "fd00::15/64" }
ports = ["6379/tcp"]
memory = "64MiB"
waiting = "interrupt"
restart = "always"
vsa = [{ name = "data", size = "64MiB", mount = "/data" }]
END
{ cat redis.toml && echo 'enforce = true'; } >enforced.toml
ip address add fd00::1/64 dev eth0 nodad
run="exec arrakis run --host linux --state vfio"

ask() { host=$1 port=$2 && shift 2 && timeout 60 redis-cli -h "$host" -p "$port" "$@"; }
redis() { ask 10.0.3.15 6379 "$@"; }
children() { cat /proc/$1/task/*/children; }
is_master() { [ $(($(od -An -tu1 -j4 -N1 $pci/$1/config) & 4)) != 0 ]; }
locked() { awk '/VmLck/ { print $2 }' /proc/$plane/status; }
interrupts() { arrakis status --state vfio --json | tr -d ' \n' | sed 's/.*"interrupts":\([0-9]*\).*/\1/'; }

process() {
    for id in $(children $plane); do
        if grep -q "arrakis: $1" /proc/$id/cmdline; then echo $id; fi
    done
}

start() {
    su user -c "$run --vfio $nic --vfio $drive $1" >/dev/null & ours=$!
    reach 10.0.3.15 6379 $ours
    plane=$(children $ours | tr -d ' ')
}

is_clean() {
    not grep -qs 'vfio-device\|memfd:arrakis' /proc/[0-9]*/maps && not grep -q vfio-msix /proc/interrupts &&
        not is_master $nic && not is_master $drive && [ -z "$(find vfio -type s)" ]
}

step "too little locked memory is refused at once"
refused 'MiB of locked memory, and the limit is 8192 KiB' su user -c "$run --vfio $nic --vfio $drive redis.toml"
refused '--publish cannot reach a card' su user -c "$run --vfio $nic --publish 6379 redis.toml"
ulimit -l 16384

step "the IOMMU lets a function reach only what is pinned"
await grep 1 /sys/class/net/eth0/carrier
printf '[[app]]\nname = "probe"\ncommand = ["control-probe", "vfio"]\n' >probe.toml
is "$(su user -c "$run --vfio $nic probe.toml")" 'vfio passed'
await sh -c "dmesg | grep 'DMA Write.*${nic#0000:}'"

step "Redis drives the NIC, and the mediator the drive"
start redis.toml
is "$(redis -x set key <value)" OK
is "$(ask fd00::15 6379 incr turn)" 1
arrakis status --state vfio >said
has said '10.0.3.15, fd00::15, 02:41:0a:00:03:0f, direct'
has said "a real device reaches only its holder's pinned memory [iommu]"
before=$(interrupts)
redis -r 20 -i 0.01 ping >/dev/null
is $(($(interrupts) > before)) 1
refused 'a machine is using it' arrakis unbind $nic
refused 'another program has it' arrakis run --host linux --state other --vfio $drive redis.toml

step "a stopped application's function is silent, and its memory unmapped"
is_master $nic
before=$(locked)
arrakis stop --state vfio --grace 0 redis
is_master $nic && exit 1
is $((before - $(locked) >= 6144 && $(locked) < 3072)) 1
arrakis start --state vfio redis
reach 10.0.3.15 6379 $ours
is "$(redis incr turn)" 2

step "the functions serve again after their holders are killed"
kill -KILL "$(process mediator)"
is "$(redis incr turn)" 3
victim=$(process redis)
kill -KILL $victim
await not kill -0 $victim
reach 10.0.3.15 6379 $ours
is "$(redis incr turn)" 4

step "killing the control plane leaves nothing"
is_clean && exit 1
kill -KILL $plane
wait $ours || true
await is_clean

step "the data is there for the next machine, whose mediator has both functions"
start enforced.toml
is "$(redis incr turn)" 5
redis get key | head -c 300000 | cmp - value

step "killing the command leaves nothing"
kill -KILL $ours
await is_clean

