//! The library's futures, under tokio.

use crate::Outcome;
use crate::sockets::network;
use dataplane_lib::*;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;
use tokio::io::AsyncWriteExt;

const MOMENT: Duration = Duration::from_millis(20);

/// Checks what it can alone, and then echoes on both protocols.
pub fn echo() -> Outcome {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let network = network()?;
    let mut vsa = acquire_vsa("scratch")?;
    resize_vsa(&mut vsa, 1 << 20)?;
    let storage = Storage::new(assign_vsa(create_vsic()?, vsa)?);
    runtime.block_on(async {
        // Spawning shows that the futures can go to another thread.
        tokio::spawn(store(storage)).await?;
        tokio::spawn(talk_to_self(network.clone())).await??;
        ring_self().await?;
        let (listener, datagrams) = (network.listen(7)?, network.bind(7)?);
        tokio::spawn(async move {
            let mut buffer = [0; 2000];
            while let Ok((len, peer)) = datagrams.recv_from_async(&mut buffer).await {
                datagrams.send_to_async(&buffer[..len], peer).await.unwrap();
            }
        });
        println!("serving");
        loop {
            let (mut from, mut to) = tokio::io::split(listener.accept_async().await?.0);
            tokio::spawn(async move {
                tokio::io::copy(&mut from, &mut to).await?;
                to.shutdown().await
            });
        }
    })
}

async fn ring_self() -> Outcome {
    let (doorbell, ringer) = (open_doorbell("own")?, open_ringer("own")?);
    assert!(tokio::time::timeout(MOMENT, create_doorbell(&doorbell).wait_async()).await.is_err());
    let waiter = tokio::spawn(create_doorbell(&doorbell).wait_async());
    tokio::time::sleep(MOMENT).await;
    ringer.ring()?;
    waiter.await?;
    assert_eq!([doorbell.take(), doorbell.take()], [true, false]);
    Ok(())
}

async fn store(mut storage: Storage) {
    for round in 0..20 {
        storage.write(round * 777, vec![vec![round as u8; 5000]]);
        storage.flush();
        let read = storage.read(round * 777, vec![vec![0xff; 5000]]);
        let mut left = 3;
        // Every other round, a wait is given up half-way.
        let mut patience = if round % 2 == 0 { Duration::ZERO } else { Duration::from_secs(100) };
        while left > 0 {
            let Ok(completion) = tokio::time::timeout(patience, storage.wait_async()).await else {
                assert!(patience.is_zero(), "a completion never rang");
                patience = Duration::from_secs(100);
                continue;
            };
            let completion = completion.unwrap();
            assert_eq!(completion.result, Ok(()));
            assert!(completion.id != read || completion.buffers[0] == [round as u8; 5000]);
            left -= 1;
        }
    }
    assert!(storage.wait_async().await.is_none());
}

async fn talk_to_self(network: Network) -> io::Result<()> {
    let address = SocketAddr::from(([10, 0, 2, 15], 7));
    let refused = network.connect_async(address).await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::ConnectionRefused);
    let listener = network.listen(7)?;
    assert!(tokio::time::timeout(MOMENT, listener.accept_async()).await.is_err());
    let server =
        tokio::spawn(async move { listener.accept_async().await?.0.write_async(b"usul").await });
    tokio::time::sleep(MOMENT).await;
    let (client, mut heard) = (network.connect_async(address).await?, [0; 8]);
    assert_eq!((client.read_async(&mut heard).await?, &heard[..4]), (4, &b"usul"[..]));
    assert_eq!((client.read_async(&mut heard).await?, server.await??), (0, 4));
    Ok(())
}
