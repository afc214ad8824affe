//! `--vfio` with the kernel as the host, for real: QEMU runs inside a Linux guest.

mod long {
    use crate::boot;
    use arrakis::hardware;
    use arrakis_guest::{Guest, tool};
    use arrakis_tests::staged;
    use std::fs::{self, File};
    use std::os::unix::fs::FileExt;
    use std::path::Path;

    #[test]
    fn the_kernel_runs_on_functions_that_linux_passes_to_it() {
        let scratch = tempfile::tempdir().unwrap();
        let mut guest = Guest::new(scratch.path()).unwrap();
        for module in ["igb", "vfio-pci", "vfio_iommu_type1"] {
            guest.add_module(module).unwrap();
        }
        guest.add_utility("bin/ip").unwrap();
        guest.add_program(&staged("arrakis"), Path::new("/")).unwrap();
        for part in ["arrakis-kernel", "arrakis-loader", "arrakis-mediator"] {
            fs::copy(staged(part), guest.root().join("bin").join(part)).unwrap();
        }
        let (programs, command) = (tool("ARRAKIS_SYSROOT").unwrap(), tool("ARRAKIS_QEMU").unwrap());
        for program in ["usr/bin/redis-server", "usr/bin/redis-cli"] {
            guest.add_program(&programs.join(program), &programs).unwrap();
        }
        let (qemu, firmware) = (command.ancestors().nth(2).unwrap(), guest.root().join("firmware"));
        guest.add_program(&qemu.join("usr/bin/qemu-system-x86_64"), qemu).unwrap();
        fs::create_dir(&firmware).unwrap();
        for rom in ["qboot.rom", "pvh.bin", "kvmvapic.bin"] {
            fs::copy(qemu.join("usr/share/qemu").join(rom), firmware.join(rom)).unwrap();
        }

        let disk = scratch.path().join("disk");
        let file = File::create(&disk).unwrap();
        file.set_len(128 << 20).and(file.write_all_at(b"somebody's data", 0)).unwrap();
        let devices = [
            "pcie-root-port,id=network-port,slot=1",
            "pcie-root-port,id=storage-port,slot=2",
            hardware::IGB,
            "nvme,bus=storage-port,serial=passed,drive=disk",
        ];
        let disk = format!("if=none,id=disk,format=raw,file={}", disk.display());
        let more = ["-netdev", "user,id=wire,restrict=on", "-drive", &disk];
        let output = boot(guest, include_str!("nested.sh"), &devices.map(String::from), &more);
        println!("{output}");
        for expected in [
            "blocked DMA    ok",
            "--overwrite",
            "steering [library], anti-spoofing [library]",
            "fd00::1234 dev eth0 lladdr 02:00:00:00:00:07",
        ] {
            assert!(output.contains(expected), "no {expected:?}");
        }
    }
}
