//! Other people's drivers vouch for our model of the 82599, and for our physical function's mailbox.

mod long {
    use crate::boot;
    use crate::outside::{Outside, Since};
    use arrakis::hardware;
    use arrakis_82599::{Function, Server};
    use arrakis_drivers::intel::ixgbe::{Medium, PhysicalFunction};
    use arrakis_guest::{Guest, tool};
    use std::os::unix::net::{UnixListener, UnixStream};
    use std::sync::{Arc, Mutex};
    use std::time::{Duration, Instant};

    const JUMBO_FRAME: u16 = 9014;

    /// Two cards share a cable. `ixgbe` has the first. Our driver runs the second's physical function from here,
    /// and `ixgbevf` and DPDK have one of its VFs each.
    #[test]
    fn ixgbe_ixgbevf_and_dpdk_pass_traffic_on_the_model() {
        let scratch = tempfile::tempdir().unwrap();
        let (mut guest, dpdk) =
            (Guest::new(scratch.path()).unwrap(), tool("ARRAKIS_DPDK").unwrap());
        for module in ["ixgbe", "ixgbevf", "vfio-pci", "vfio_iommu_type1"] {
            guest.add_module(module).unwrap();
        }
        ["bin/ip", "sbin/ethtool"].into_iter().for_each(|path| guest.add_utility(path).unwrap());
        for path in ["usr/bin/dpdk-testpmd", "usr/lib/x86_64-linux-gnu/librte_mempool_ring.so"] {
            guest.add_program(&dpdk.join(path), &dpdk).unwrap();
        }

        // glibc loads this when testpmd cancels a thread.
        let unwinder = "lib/x86_64-linux-gnu/libgcc_s.so.1";
        std::fs::copy(dpdk.join(unwinder), guest.root().join(unwinder)).unwrap();

        let (objections, (one_end, other_end)) =
            (Arc::new(Mutex::new(0)), UnixStream::pair().unwrap());
        let [first, second] = [(0, one_end), (2, other_end)].map(|(vfs, wire)| {
            let objections = objections.clone();
            let listener = move |function, offence: &str| {
                println!("the model objects: {function} {offence}");
                // ixgbevf resets without its lock on the mailbox, which another CPU may be using.
                let is_race = function != Function::Physical && offence.contains("mailbox");
                *objections.lock().unwrap() += u32::from(!is_race);
            };
            Server::start(vfs, [2, 0, 0, 0, 1, vfs as u8], None, wire, listener).unwrap()
        });
        let functions = [
            (&first, Function::Physical),
            (&second, Function::Virtual(0)),
            (&second, Function::Virtual(1)),
        ];
        let offer = |(place, &(server, function)): (usize, &(&Server, Function))| {
            let path = scratch.path().join(place.to_string());
            server.offer(function, UnixListener::bind(&path).unwrap());
            hardware::served_function(place, path.to_str().unwrap())
        };
        let devices: Vec<_> = functions.iter().enumerate().map(offer).collect();

        second.with(|card| card.write_config(Function::Physical, 4, &[6]));
        let clock = Since(Instant::now());
        let mut pf = PhysicalFunction::new(
            Outside(second.clone()),
            Medium::Backplane,
            2,
            JUMBO_FRAME,
            &clock,
        )
        .unwrap();
        for vf in 0..2 {
            pf.open(vf, [2, 0, 0, 0, 0, 2 + vf as u8]);
            pf.set_receiving(vf, true);
        }
        std::thread::scope(|scope| {
            let machine =
                scope.spawn(|| boot(guest, include_str!("intel_82599.sh"), &devices, &[]));
            while !machine.is_finished() {
                pf.serve().unwrap();
                std::thread::sleep(Duration::from_millis(1));
            }
            println!("{}", machine.join().unwrap());
        });
        assert_eq!(*objections.lock().unwrap(), 0);
        for (server, function) in functions {
            let used = server.with(|card| card.usage(function));
            println!("{function}: {used:?}");
            assert!(
                [used.summed, used.segmented, used.gathered, used.scattered]
                    .iter()
                    .all(|&frames| frames > 0)
            );
        }
    }
}
