//! On a function that Linux lends through VFIO, for `tests/guests/linux_host`.

use crate::WORD;
use crate::raw::{Memory, Vnic, eventually};
use arrakis_drivers::hal::Mmio;

/// The function writes to a page while that is pinned, and not afterwards.
pub fn run() {
    let (mut vnic, page) = (Vnic::new(), Memory::new(1));
    let _filter = vnic.allow(true);
    let mut aim = |word| {
        vnic.receive_next_at(page.address);
        let before = vnic.arrivals();
        vnic.send(word);
        eventually(|| (vnic.arrivals() > before).then_some(()));
    };
    // Another's frame may come first, and take the descriptor.
    eventually(|| {
        aim(WORD);
        (page.window.read::<u64>(16) == WORD).then_some(())
    });
    drop(page.handle);
    (1..4).for_each(&mut aim);
    assert_eq!(page.window.read::<u64>(16), WORD);
}
