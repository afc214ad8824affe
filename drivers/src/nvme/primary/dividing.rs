//! Dividing a drive that has SR-IOV: queues and namespaces for the VFs' secondary controllers.

use super::{Namespace, Primary};
use crate::hal::{Clock, Dma, Mmio};
use crate::platform::{Error, PAGE};
use alloc::vec::Vec;

const NAMESPACE_ATTACHMENT: u8 = 0x15;
const VIRTUALIZATION: u8 = 0x1c;

// What to identify.
const NAMESPACE_LIST: u32 = 0x10;
const NAMESPACE: u32 = 0x11;
const ATTACHED_CONTROLLERS: u32 = 0x12;
const FLEXIBLE_RESOURCES: u32 = 0x14;
const SECONDARY_CONTROLLERS: u32 = 0x15;

const ATTACH: u32 = 0;
const DETACH: u32 = 1;

const OFFLINE: u32 = 7;
const ASSIGN_QUEUES: u32 = 8;
const ASSIGN_VECTORS: u32 = 8 | 1 << 8;
const ONLINE: u32 = 9;
/// The admin pair and one for I/O.
const QUEUES_PER_SECONDARY: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ControllerId(pub(super) u16);

impl<D: Dma, R: Mmio + Clone, C: Clock> Primary<D, R, C> {
    /// Lists the namespaces with plain sectors of 512 to 4,096 bytes, of a drive that can be divided. It
    /// leaves out those that another host has, or that are shared, and changes nothing.
    pub fn list_namespaces(&mut self) -> Result<Vec<Namespace>, Error> {
        self.identify(SECONDARY_CONTROLLERS, 0)?;
        let entries = (32..PAGE).step_by(32).take(self.buffer.read::<u8>(0).into());
        let is_own = |&at: &usize| ControllerId(self.buffer.read(at + 2)) == self.id;
        let secondaries = entries.filter(is_own).map(|at| ControllerId(self.buffer.read(at)));
        let own: Vec<_> = secondaries.chain([self.id]).collect();

        self.identify(NAMESPACE_LIST, 0)?;
        let ids = (0..PAGE).step_by(4).map(|at| self.buffer.read::<u32>(at));
        let mut namespaces = Vec::new();
        for id in ids.take_while(|&id| id != 0).collect::<Vec<_>>() {
            self.identify(ATTACHED_CONTROLLERS, id)?;
            match self.buffer.read::<[u16; 2]>(0) {
                [0, _] => {}
                [1, holder] if own.contains(&ControllerId(holder)) => {
                    self.attachments.insert(id, ControllerId(holder));
                }
                _ => continue,
            }
            self.identify(NAMESPACE, id)?;
            namespaces.extend(self.identified_namespace(id));
        }
        self.as_found.clone_from(&self.attachments);
        Ok(namespaces)
    }

    /// Attaches every namespace as it was when they were listed.
    pub fn restore(&mut self) -> Result<(), Error> {
        let ids: Vec<_> = self.attachments.keys().chain(self.as_found.keys()).copied().collect();
        ids.into_iter().try_for_each(|id| self.attach(id, self.as_found.get(&id).copied()))
    }

    /// How many secondaries there are queues and vectors for.
    pub fn secondary_capacity(&mut self) -> Result<u16, Error> {
        self.identify(FLEXIBLE_RESOURCES | u32::from(self.id.0) << 16, 0)?;
        // The total, less what the primary has taken.
        let free =
            |at| self.buffer.read::<u32>(at).saturating_sub(self.buffer.read::<u16>(at + 8).into());
        Ok((free(32) / QUEUES_PER_SECONDARY).min(free(64)).min(u16::MAX.into()) as u16)
    }

    /// The secondary controllers of the first `vfs` virtual functions, which must be enabled.
    pub fn secondaries(&mut self, vfs: usize) -> Result<Vec<ControllerId>, Error> {
        self.identify(SECONDARY_CONTROLLERS, 0)?;
        let entries = (32..PAGE).step_by(32).take(self.buffer.read::<u8>(0).into());
        let of_vf = |number| {
            let entry =
                entries.clone().find(|at| usize::from(self.buffer.read::<u16>(at + 8)) == number);
            entry.map(|at| ControllerId(self.buffer.read(at)))
        };
        (1..=vfs).map(of_vf).collect::<Option<_>>().ok_or(Error::Lacks("a controller for each VF"))
    }

    /// Gives an offline secondary its queues and one vector, so that it can be started.
    pub fn bring_online(&mut self, secondary: ControllerId) -> Result<(), Error> {
        self.manage(secondary, ASSIGN_QUEUES, QUEUES_PER_SECONDARY)?;
        self.manage(secondary, ASSIGN_VECTORS, 1)?;
        self.manage(secondary, ONLINE, 0)
    }

    /// Stops a secondary without its help, and then takes its namespaces away.
    pub fn take_offline(&mut self, secondary: ControllerId) -> Result<(), Error> {
        self.manage(secondary, OFFLINE, 0)?;
        while let Some((&namespace, _)) = self.attachments.iter().find(|(_, to)| **to == secondary)
        {
            self.attach(namespace, None)?;
        }
        Ok(())
    }

    /// Attaches a namespace to this controller.
    pub fn take(&mut self, namespace: u32) -> Result<(), Error> {
        self.attach(namespace, Some(self.id))
    }

    pub fn holder(&self, namespace: u32) -> Option<ControllerId> {
        self.attachments.get(&namespace).copied()
    }

    /// Moves a namespace to a controller, or to none.
    pub fn attach(&mut self, namespace: u32, to: Option<ControllerId>) -> Result<(), Error> {
        if self.holder(namespace) == to {
            return Ok(());
        }
        if let Some(holder) = self.holder(namespace) {
            self.change_attachment(DETACH, namespace, holder)?;
            self.attachments.remove(&namespace);
        }
        if let Some(holder) = to {
            self.change_attachment(ATTACH, namespace, holder)?;
            self.attachments.insert(namespace, holder);
        }
        Ok(())
    }

    fn change_attachment(
        &mut self,
        how: u32,
        namespace: u32,
        of: ControllerId,
    ) -> Result<(), Error> {
        (0..PAGE).step_by(8).for_each(|at| self.buffer.write(at, 0u64));
        self.buffer.write(0, [1, of.0]);
        self.admin(NAMESPACE_ATTACHMENT, namespace, [how, 0])
    }

    fn manage(&mut self, secondary: ControllerId, action: u32, count: u32) -> Result<(), Error> {
        self.admin(VIRTUALIZATION, 0, [u32::from(secondary.0) << 16 | action, count])
    }
}
