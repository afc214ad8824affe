//! The misbehaving neighbour in `tests/system/protection`. It runs the cases that its input names, and
//! panics if an attempt is not stopped.

mod bare;
mod devices;
mod greed;
mod handles;
mod mediated;
mod messages;
mod random;

const REDIS: [u8; 4] = [10, 0, 2, 15];

pub fn run() {
    loop {
        println!("ready");
        let mut line = String::new();
        std::io::stdin().read_line(&mut line).unwrap();
        let mut words = line.split_whitespace();
        let Some(case) = words.next() else { return };
        let mut number = || words.next().unwrap().parse::<u64>().unwrap();
        let summary = match case {
            "dma" => devices::dma(),
            "namespaces" => devices::namespaces(),
            "remains" => devices::remains(),
            "filters" => devices::filters(),
            "death" => devices::die_with_io_in_flight(),
            "mediated-blocks" => mediated::blocks().unwrap(),
            "mediated-frames" => mediated::frames().unwrap(),
            "mediated-noise" => mediated::noise().unwrap(),
            "handles" => handles::handles(arrakis_abi::Handle(number())),
            "control-calls" => random::control_calls(number(), number()),
            "messages" => messages::nonsense(number(), number()),
            "linux-calls" => random::linux_calls(number(), number()),
            "quotas" => greed::quotas(),
            "forks" => greed::forks(),
            "spin" => greed::spin(),
            "doorbells" => greed::doorbells(),
            "lock" => greed::lock(number()),
            unknown => panic!("no case {unknown}"),
        };
        println!("done {summary}");
        if case.ends_with("-calls") {
            // They may have closed its library's handles too.
            bare::kernel(libc::SYS_exit_group, [0]);
        }
    }
}
