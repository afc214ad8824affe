//! The Linux host on a virtual function of our model of the 82599.

use crate::boot;
use crate::outside::{Outside, Since};
use arrakis::hardware;
use arrakis_82599::{Function, Server};
use arrakis_drivers::intel::ixgbe::{Medium, PhysicalFunction};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

/// The physical function has fixed each one's MAC address, as an administrator might.
#[test]
fn the_linux_host_drives_an_82599_function_through_vfio() {
    let scratch = tempfile::tempdir().unwrap();
    let guest = super::guest(scratch.path(), &["ixgbevf"]);
    let ((wire, _far_end), (object, objections)) =
        (UnixStream::pair().unwrap(), std::sync::mpsc::channel());
    let listener = move |function, offence: &str| {
        if function == Function::Virtual(1) {
            _ = object.send(offence.to_string());
        }
    };
    let card = Server::start(2, [2, 0, 0, 0, 1, 0], None, wire, listener).unwrap();
    card.with(|card| card.write_config(Function::Physical, 4, &[6]));
    let (registers, clock) = (Outside(card.clone()), Since(Instant::now()));
    let mut pf = PhysicalFunction::new(registers, Medium::Backplane, 2, 1514, &clock).unwrap();
    let devices = [0, 1].map(|vf| {
        let path = scratch.path().join(vf.to_string());
        card.offer(Function::Virtual(vf), UnixListener::bind(&path).unwrap());
        pf.open(vf, [2, 0, 0, 0, 0, 2 + vf as u8]);
        pf.set_receiving(vf, true);
        hardware::served_function(vf, path.to_str().unwrap())
    });
    let script = [super::COMMON, include_str!("intel_82599.sh")].concat();
    std::thread::scope(|scope| {
        let machine = scope.spawn(|| boot(guest, &script, &devices, &[]));
        while !machine.is_finished() {
            pf.serve().unwrap();
            std::thread::sleep(Duration::from_millis(1));
        }
    });
    assert_eq!(objections.try_iter().collect::<Vec<_>>(), [""; 0]);
}
