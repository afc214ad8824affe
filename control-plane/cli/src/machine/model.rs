//! Puts our model of the 82599 in the machine. It runs on threads of this process, and QEMU reaches each of
//! its functions through a socket.

use super::Qemu;
use crate::hardware;
use crate::options::{NicDefect, Run};
use anyhow::{Context, Result};
use arrakis_82599::{Defect, Function, Server};
use rustix::fs::{Mode, OFlags};
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};

/// How each line starts that tells of a driver's mistake.
const COMPLAINT: &str = "the 82599 model objects:";
const MAC: [u8; 6] = [0x02, 0, 0, 0x82, 0x59, 0x09];

/// Its wire is the backend named `wire`.
pub fn add(qemu: &mut Qemu, vfs: usize, options: &Run) -> Result<()> {
    let defect = options.testing.nic_defect.map(|defect| match defect {
        NicDefect::UnknownId => Defect::UnknownId,
        NicDefect::NoLink => Defect::NoLink,
        NicDefect::SilentMailbox => Defect::SilentMailbox,
        NicDefect::Vanishes => Defect::VanishesAfter(20),
    });
    // Nobody would have made an unknown card's VFs, and the kernel would take them for a host's.
    let vfs = if defect == Some(Defect::UnknownId) { 0 } else { vfs };
    let (ours, theirs) = UnixStream::pair()?;
    let complain = |function, offence| crate::say(format_args!("{COMPLAINT} {function} {offence}"));
    let server = Server::start(vfs, MAC, defect, ours, complain)?;
    let theirs = qemu.inherit(theirs);
    qemu.option("-netdev", format!("socket,id=card,fd={theirs}"));
    for end in ["card", "wire"] {
        qemu.option("-netdev", format!("hubport,id={end}-port,hubid=1,netdev={end}"));
    }
    for function in [Function::Physical].into_iter().chain((0..vfs).map(Function::Virtual)) {
        let (listener, name) =
            nameless_listener().context("cannot make a socket for the 82599 model")?;
        server.offer(function, listener);
        let path = qemu.inherit_as_path(name.into());
        let place = match function {
            Function::Physical => 0,
            Function::Virtual(number) => 1 + number,
        };
        qemu.option("-device", hardware::served_function(place, &path));
    }
    Ok(())
}

/// QEMU takes only a path. This socket has none but that of the descriptor, so nobody else can connect to it
/// and nothing is left behind.
fn nameless_listener() -> Result<(UnixListener, OwnedFd)> {
    let folder = tempfile::tempdir()?;
    let handle = File::open(folder.path())?;
    // The folder's own path may be too long for a socket.
    let path = format!("{}/socket", super::path_of(&handle));
    let listener = UnixListener::bind(&path)?;
    Ok((listener, rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?))
}
