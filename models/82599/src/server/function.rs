//! One function, as a vfio-user device.

use super::Server;
use super::memory::Mapping;
use crate::card::{CONFIG_LEN, Function, MSIX_BAR, MSIX_BAR_LEN};
use std::fs::File;
use std::io;
use std::os::unix::net::UnixListener;
use vfio_bindings::bindings::vfio::*;
use vfio_user::{DmaMapFlags, DmaUnmapFlags, IrqInfo, ServerBackend, ServerRegion};

struct Backend {
    server: Server,
    function: Function,
}

/// Serves one client, until it has gone.
pub fn serve(
    server: Server,
    function: Function,
    listener: UnixListener,
) -> Result<(), vfio_user::Error> {
    let interrupts = |index| {
        let count = if index == VFIO_PCI_MSIX_IRQ_INDEX { function.vectors() as u32 } else { 0 };
        IrqInfo { index, flags: VFIO_IRQ_INFO_EVENTFD, count }
    };
    let region = |index| {
        let size = match index {
            VFIO_PCI_BAR0_REGION_INDEX => function.registers_len(),
            VFIO_PCI_CONFIG_REGION_INDEX => CONFIG_LEN as u64,
            _ if index == MSIX_BAR as u32 => MSIX_BAR_LEN,
            _ => 0,
        };
        let flags =
            if size > 0 { VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE } else { 0 };
        let argsz = size_of::<vfio_region_info>() as u32;
        let region_info = vfio_region_info { argsz, flags, index, size, ..Default::default() };
        ServerRegion { region_info, sparse_areas: Vec::new(), mmap_fd: None }
    };
    let interrupts = (0..VFIO_PCI_NUM_IRQS).map(interrupts).collect();
    let regions = (0..VFIO_PCI_NUM_REGIONS).map(region).collect();
    vfio_user::Server::from_owned_fd(listener.into(), true, interrupts, regions)
        .run(&mut Backend { server, function })
}

impl ServerBackend for Backend {
    fn region_read(&mut self, region: u32, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.server.with(|card| match region {
            VFIO_PCI_BAR0_REGION_INDEX => card.read(self.function, offset as usize, bytes),
            VFIO_PCI_CONFIG_REGION_INDEX => card.read_config(self.function, offset as usize, bytes),
            _ => bytes.fill(0),
        });
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.server.with(|card| match region {
            VFIO_PCI_BAR0_REGION_INDEX => card.write(self.function, offset as usize, bytes),
            VFIO_PCI_CONFIG_REGION_INDEX => {
                card.write_config(self.function, offset as usize, bytes)
            }
            _ => {}
        });
        Ok(())
    }

    /// What comes with no file is a ROM or another device's registers, which the card cannot reach.
    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        address: u64,
        len: u64,
        file: Option<File>,
    ) -> io::Result<()> {
        let Some(file) = file else { return Ok(()) };
        let (is_readable, is_writable) =
            (flags.contains(DmaMapFlags::READ), flags.contains(DmaMapFlags::WRITE));
        self.server.with(|card| {
            let mapping = Mapping {
                file: card.board.files.map(file)?,
                offset,
                len,
                is_readable,
                is_writable,
            };
            card.board.spaces.entry(self.function).or_default().map(address, mapping);
            Ok(())
        })
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, len: u64) -> io::Result<()> {
        let (address, len) =
            if flags.contains(DmaUnmapFlags::UNMAP_ALL) { (0, u64::MAX) } else { (address, len) };
        self.server
            .with(|card| card.board.spaces.entry(self.function).or_default().unmap(address, len));
        Ok(())
    }

    fn reset(&mut self) -> io::Result<()> {
        self.server.with(|card| card.reset_function(self.function));
        Ok(())
    }

    /// Vectors that come with no eventfd lose theirs, and a count of 0 stands for all.
    fn set_irqs(
        &mut self,
        index: u32,
        flags: u32,
        start: u32,
        count: u32,
        eventfds: Vec<File>,
    ) -> io::Result<()> {
        if index == VFIO_PCI_MSIX_IRQ_INDEX && flags & VFIO_IRQ_SET_ACTION_TRIGGER != 0 {
            let count = if count == 0 { usize::MAX } else { count as usize };
            let mut eventfds = eventfds.into_iter();
            for vector in (start as usize..self.function.vectors()).take(count) {
                self.server.with(|card| card.board.connect(self.function, vector, eventfds.next()));
            }
        }
        Ok(())
    }
}
