//! Our 82576 VF driver, under Linux's driver of the physical function.

mod long {
    use crate::boot;
    use arrakis::hardware;
    use arrakis_guest::Guest;
    use arrakis_tests::staged;
    use std::path::Path;

    #[test]
    fn our_82576_vf_driver_runs_under_igb() {
        let scratch = tempfile::tempdir().unwrap();
        let mut guest = Guest::new(scratch.path()).unwrap();
        guest.add_module("igb").unwrap();
        guest.add_program(&staged("control-probe"), Path::new("/")).unwrap();
        let script = "ip address add 10.0.3.1/24 dev eth0
            ip link set eth0 up
            card=/sys/class/net/eth0/device
            echo 1 >$card/sriov_numvfs
            await grep 1 /sys/class/net/eth0/carrier
            cd $card/virtfn0
            control-probe under-igb";
        let devices = ["pcie-root-port,id=network-port,slot=1", hardware::IGB].map(String::from);
        boot(guest, script, &devices, &["-netdev", "user,id=wire,restrict=on"]);
    }
}
