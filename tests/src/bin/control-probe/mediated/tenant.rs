//! One of many applications: if it has several VSAs it uses them through one VSIC, and it talks to a neighbour.

use super::Outcome;
use super::rings::Vsic;
use arrakis_queue::host;
use dataplane_lib::caladan::device::DeviceError;
use std::net::{Ipv4Addr, UdpSocket};
use std::time::Duration;

const PORT: u16 = 7;

pub fn run(neighbour: Ipv4Addr) -> Outcome {
    let server = UdpSocket::bind(("0.0.0.0", PORT))?;
    std::thread::spawn(move || {
        let mut buffer = [0; 1000];
        while let Ok((len, from)) = server.recv_from(&mut buffer) {
            _ = server.send_to(&buffer[..len], from);
        }
    });

    let grant = host::grant()?;
    if grant.vsas.len() > 1 {
        let (mut vsic, mut written) = (Vsic::create()?, Vec::new());
        for granted in &grant.vsas {
            let vsa = vsic.assign(&granted.name)?;
            host::resize_vsa(vsa, granted.size)?;
            let bytes: Vec<_> = granted.name.bytes().cycle().take(granted.size as usize).collect();
            vsic.write(vsa, 0, &bytes)?;
            written.push((vsa, bytes));
        }
        for (vsa, bytes) in written {
            assert!(vsic.read(vsa, 0, bytes.len() as u32)? == bytes);
        }
        std::mem::forget(vsic);
    }

    let (client, mut echo) = (UdpSocket::bind("0.0.0.0:0")?, [0; 1000]);
    client.set_read_timeout(Some(Duration::from_millis(500)))?;
    // The neighbour may not be there yet.
    loop {
        _ = client.send_to(grant.name.as_bytes(), (neighbour, PORT));
        if let Ok((len, from)) = client.recv_from(&mut echo) {
            assert_eq!((&echo[..len], from), (grant.name.as_bytes(), (neighbour, PORT).into()));
            return Ok(());
        }
    }
}

/// Its VSA holds a file system, and is read-only to it.
pub fn read_only(name: &str) -> Outcome {
    let mut vsic = Vsic::create()?;
    let vsa = vsic.assign(name)?;
    let start = vsic.read(vsa, 0, 4096)?;
    assert_eq!(vsic.write(vsa, 0, &[0; 4096]), Err(DeviceError::ReadOnly));
    assert_eq!(host::resize_vsa(vsa, 0), Err(arrakis_abi::Error::Denied));
    assert!(start != [0; 4096] && vsic.read(vsa, 0, 4096)? == start);
    Ok(())
}
