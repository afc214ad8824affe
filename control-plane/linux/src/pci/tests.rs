//! On a folder that is laid out as Linux lays out a machine's.

use super::*;
use std::os::unix::fs::symlink;

const PF: &str = "0000:01:00.0";
const VF: &str = "0000:01:10.0";
const OTHER_VF: &str = "0000:01:10.2";
const DRIVE: &str = "0000:02:00.0";
const GRAPHICS: &str = "0000:03:00.0";

struct Fixture(tempfile::TempDir);

fn device(address: &str, file: &str) -> String {
    format!("sys/bus/pci/devices/{address}/{file}")
}

fn addresses(texts: &[&str]) -> Vec<Address> {
    texts.iter().map(|text| text.parse().unwrap()).collect()
}

impl Fixture {
    /// Each function has a group of its own, and `driver` has those that we can drive.
    fn new(driver: &str) -> Self {
        let this = Self(tempfile::tempdir().unwrap());
        for (group, (address, [vendor, id, class], driver)) in (1..).zip([
            (PF, ["0x8086", "0x10fb", "0x020000"], "ixgbe"),
            (VF, ["0x8086", "0x10ed", "0x020000"], driver),
            (OTHER_VF, ["0x8086", "0x10ca", "0x020000"], driver),
            (DRIVE, ["0x144d", "0xa808", "0x010802"], driver),
            (GRAPHICS, ["0x10de", "0x2204", "0x030000"], "nouveau"),
        ]) {
            let files =
                [("vendor", vendor), ("device", id), ("class", class), ("driver_override", "")];
            files.into_iter().for_each(|(file, text)| this.write(&device(address, file), text));
            this.write(&format!("sys/bus/pci/drivers/{driver}/unbind"), "");
            this.link(&device(address, "driver"), &format!("sys/bus/pci/drivers/{driver}"));
            this.join(address, group);
        }
        for file in
            ["dev/vfio/vfio", "sys/bus/pci/drivers/vfio-pci/unbind", "sys/bus/pci/drivers_probe"]
        {
            this.write(file, "");
        }
        this.write(&device(PF, "sriov_vf_device"), "10ed");
        this.write(&device(PF, "net/eth0/flags"), "0x1003");
        this.link(&device(VF, "physfn"), &device(PF, ""));
        this
    }

    /// Linux has the VF as `eth1`, which is down, and the drive by multipath, with a partition.
    fn under_linux() -> Self {
        let this = Self::new("linux");
        this.write(&device(VF, "net/eth1/flags"), "0x1002");
        this.write(&device(DRIVE, "nvme/nvme3/nvme0c3n1/dev"), "");
        this.write("sys/class/block/nvme0n1/dev", "259:0");
        this.write("sys/class/block/nvme0n1/nvme0n1p2/dev", "259:2");
        this.link("sys/class/block/nvme0n1p2", "sys/class/block/nvme0n1/nvme0n1p2");
        ["dev/nvme0n1", "dev/nvme0n1p2"].into_iter().for_each(|file| this.write(file, ""));
        this.write("proc/net/route", "Iface\tDestination\neth10\t00000000");
        this.write("proc/self/mountinfo", "20 1 259:20 / / rw - ext4 /dev/nvme0n10 rw");
        this
    }

    fn system(&self) -> System<'_> {
        System(self.0.path())
    }

    fn write(&self, file: &str, text: &str) {
        let path = self.0.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn link(&self, file: &str, to: &str) {
        let _ = fs::remove_file(self.0.path().join(file));
        symlink(self.0.path().join(to), self.0.path().join(file)).unwrap();
    }

    fn join(&self, address: &str, group: u32) {
        self.write(&format!("sys/kernel/iommu_groups/{group}/devices/{address}"), "");
        self.write(&format!("dev/vfio/{group}"), "");
        self.link(&device(address, "iommu_group"), &format!("sys/kernel/iommu_groups/{group}"));
    }

    #[track_caller]
    fn refuses(&self, given: &[&str], why: &str) {
        let error = format!("{:#}", self.system().pass(&addresses(given)).unwrap_err());
        assert!(error.contains(why), "{error}");
    }

    #[track_caller]
    fn will_not_bind(&self, given: &[&str], why: &str) {
        let error = format!("{:#}", self.system().bind(&addresses(given), None).unwrap_err());
        assert!(error.contains(why), "{error}");
        assert_eq!(read(self.0.path().join("sys/bus/pci/drivers/linux/unbind")), "");
    }
}

#[test]
fn an_address_is_put_in_linuxs_form_or_refused() {
    assert_eq!(addresses(&["1:10.0", "0000:01:10.0"]), addresses(&[VF, VF]));
    assert_eq!("10000:AB:1f.7".parse::<Address>().unwrap().0, "10000:ab:1f.7");
    for text in ["", "eth0", "01:20.0", "01:00.8", "100:00.0", "+1:00.0", "../1:00.0", "0:0:0:0.0"]
    {
        assert!(text.parse::<Address>().is_err(), "{text}");
    }
}

#[test]
fn bound_functions_are_sorted_by_kind() {
    let passed = Fixture::new(VFIO).system().pass(&addresses(&[VF, DRIVE, OTHER_VF])).unwrap();
    let cards = [Card::Intel82599, Card::Intel82576];
    assert_eq!(passed.nics, addresses(&[VF, OTHER_VF]).into_iter().zip(cards).collect::<Vec<_>>());
    assert_eq!(passed.drive, DRIVE.parse().ok());
}

#[test]
fn a_function_that_cannot_be_passed_is_refused_with_a_remedy() {
    Fixture::under_linux().refuses(&[VF], "run `sudo arrakis bind 0000:01:10.0`");
    let machine = Fixture::new(VFIO);
    machine.refuses(&["09:00.0"], "there is no PCI function 0000:09:00.0");
    machine.refuses(&[GRAPHICS], "no driver for 10de:2204");
    machine.refuses(&[VF, VF], "given twice");
    machine.refuses(&[PF], "sudo tee /sys/bus/pci/devices/0000:01:00.0/sriov_numvfs");
    machine.link(&device(PF, "virtfn0"), &device(VF, ""));
    machine.refuses(&[PF], "such as 0000:01:10.0");
    machine.write(&device(OTHER_VF, "device"), "0x0953");
    machine.write(&device(OTHER_VF, "class"), "0x010802");
    machine.refuses(&[DRIVE, OTHER_VF], "both drives");

    // Each of these is found before those above it.
    machine.join(DRIVE, 2);
    machine.refuses(&[VF, DRIVE], "share IOMMU group 2");
    machine.write(&device(PF, "net/eth0/flags"), "0x1002");
    machine.refuses(&[VF], "run `sudo ip link set eth0 up`");
    machine.write("sys/module/vfio_iommu_type1/parameters/allow_unsafe_interrupts", "Y\n");
    machine.refuses(&[VF], "forge interrupts");
    fs::remove_file(machine.0.path().join("dev/vfio/2")).unwrap();
    machine.refuses(&[VF], "dev/vfio/2 is missing");
    machine.join(PF, 2);
    machine.refuses(&[VF], "shares IOMMU group 2 with 0000:01:00.0, which Linux's ixgbe drives");
    machine.write("sys/kernel/iommu_groups/2/name", "vfio-noiommu\n");
    machine.refuses(&[VF], "no IOMMU guards it");
    fs::remove_file(machine.0.path().join(device(VF, "iommu_group"))).unwrap();
    machine.refuses(&[VF], "intel_iommu=on");
}

#[test]
fn nothing_is_bound_if_linux_is_using_any_of_it() {
    for (file, text, why) in [
        ("proc/net/route", "Iface\neth1\t00000000", "eth1 carries this machine's routes"),
        (&device(VF, "net/eth1/flags"), "0x1003", "eth1 is up"),
        (&device(VF, "net/eth1/upper_bond0"), "", "bond0 is built on eth1"),
        (&device(DRIVE, "sriov_numvfs"), "4", "would remove its 4 virtual functions"),
        ("proc/self/mountinfo", "20 1 259:2 / / rw - ext4 /dev/root rw", "n1p2 is mounted on /;"),
        ("proc/self/mountinfo", "20 1 0:31 / /srv rw - btrfs /dev/nvme0n1 rw", "mounted on /srv"),
        ("proc/swaps", "Filename\n/dev/nvme0n1p2 partition", "sudo swapoff /dev/nvme0n1p2"),
        ("sys/class/block/nvme0n1p2/holders/dm-0", "", "dm-0 is built on /dev/nvme0n1p2"),
        ("sys/class/block/loop1/loop/backing_file", "/dev/nvme0n1\n", "loop1 is built on"),
        ("sys/kernel/iommu_groups/4/devices/0000:03:00.0", "", "Linux's nouveau drives"),
    ] {
        let machine = Fixture::under_linux();
        machine.write(file, text);
        machine.will_not_bind(&[OTHER_VF, VF, DRIVE], why);
    }
    let machine = Fixture::under_linux();
    machine.will_not_bind(&[VF, GRAPHICS], "no driver for");
    fs::remove_dir_all(machine.0.path().join("sys/bus/pci/drivers/vfio-pci")).unwrap();
    machine.will_not_bind(&[VF, DRIVE], "sudo modprobe vfio-pci");
    fs::remove_file(machine.0.path().join("dev/nvme0n1")).unwrap();
    machine.will_not_bind(&[DRIVE], "cannot tell whether /dev/nvme0n1 is in use");
    fs::remove_dir_all(machine.0.path().join(device(VF, "net/eth1"))).unwrap();
    machine.will_not_bind(&[VF], "another network namespace");
}

#[test]
fn a_binding_that_does_not_take_is_undone() {
    let machine = Fixture::under_linux();
    let error = machine.system().bind(&addresses(&[DRIVE]), None).unwrap_err();
    assert!(format!("{error:#}").contains("vfio-pci refuses it"), "{error:#}");
    assert_eq!(read(machine.0.path().join(device(DRIVE, "driver_override"))), "");
    assert_eq!(read(machine.0.path().join("sys/bus/pci/drivers_probe")), DRIVE);
}

#[test]
fn only_a_neighbour_that_is_known_to_be_spare_is_offered_up() {
    let machine = Fixture::under_linux();
    let remedy =
        || format!("{:#}", machine.system().bind(&addresses(&[OTHER_VF]), None).unwrap_err());
    machine.join(VF, 3);
    assert!(remedy().contains(&format!("echo {VF} | sudo tee")), "{}", remedy());
    machine.write("proc/net/route", "Iface\tDestination\neth1\t00000000");
    assert!(remedy().contains("shares IOMMU group 3") && !remedy().contains("tee"), "{}", remedy());
}
