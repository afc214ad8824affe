//! Doorbells, and the device interrupts that ring them.
//!
//! A queue's vector is unmasked only from a wait until its next interrupt, so an application that
//! polls causes no entry into the kernel and none can cause a storm.

use crate::calls::Outcome;
use crate::kernel::Kernel;
use crate::objects::Object;
use crate::task::{Id, Key, OnSignal};
use alloc::vec::Vec;
use arrakis_abi::call::MAX_DOORBELLS;
use arrakis_abi::{Error, Handle, control::Source};
use zerocopy::IntoBytes;

pub struct Doorbell {
    source: Source,
    vector: Option<u8>,
    rung: bool,
}

/// A queue's interrupt.
pub struct Line {
    pub app: u16,
    vic: Handle,
    doorbells: Vec<Handle>,
    armed: bool,
}

impl Kernel {
    pub fn create_doorbell(&mut self, id: Id, source: Source) -> Result<Handle, Error> {
        let app = &mut self.applications[usize::from(id.app)];
        app.objects.has_room()?;
        let Source::Queue { vic, queue } = source else {
            let streams = &app.streams;
            let rung =
                source == Source::Console && (streams.input_ended || !streams.input.is_empty());
            return app.objects.insert(Object::Doorbell(Doorbell { source, vector: None, rung }));
        };
        let vector = self.io.queue_vector(id.app, app.objects.io(vic)?, queue)?;
        let doorbell = Doorbell { source, vector: Some(vector), rung: false };
        let handle = app.objects.insert(Object::Doorbell(doorbell))?;
        let new = Line { app: id.app, vic, doorbells: Vec::new(), armed: false };
        let line = self.lines.entry(vector).or_insert(new);
        line.doorbells.push(handle);
        // Another doorbell on the same queue may have a waiter.
        self.io.set_masked(vector, !line.armed);
        Ok(handle)
    }

    /// Follows the closing of a doorbell. Its waiters find that their handle is bad.
    pub fn forget_doorbell(&mut self, app: u16, handle: Handle, doorbell: Doorbell) {
        if let Some(line) = doorbell.vector.and_then(|vector| self.lines.get_mut(&vector)) {
            line.doorbells.retain(|&other| other != handle);
        }
        self.wake_all(Key::Doorbell(app, handle.0));
    }

    /// Parts a VIC that is being closed from its doorbells.
    pub fn cut_lines(&mut self, app: u16, vic: Handle) {
        let objects = &mut self.applications[usize::from(app)].objects;
        for (_, line) in self.lines.extract_if(.., |_, line| (line.app, line.vic) == (app, vic)) {
            for handle in line.doorbells {
                if let Ok(doorbell) = objects.doorbell(handle) {
                    doorbell.vector = None;
                }
            }
        }
    }

    pub fn ring(&mut self, app: u16, handle: Handle) -> Result<(), Error> {
        let doorbell = self.applications[usize::from(app)].objects.doorbell(handle)?;
        let waiter = self.sleepers.on(Key::Doorbell(app, handle.0)).next();
        match waiter {
            Some((thread, bit)) => self.complete(thread, bit.into()),
            None => doorbell.rung = true,
        }
        Ok(())
    }

    pub fn ring_console(&mut self, app: u16) {
        let doorbells = self.applications[usize::from(app)].objects.doorbells();
        let console = doorbells.filter(|(_, doorbell)| doorbell.source == Source::Console);
        for handle in console.map(|(handle, _)| handle).collect::<Vec<_>>() {
            let _ = self.ring(app, handle);
        }
    }

    pub fn device_interrupt(&mut self, vector: u8) {
        let Some(line) = self.lines.get_mut(&vector) else { return self.io.interrupt(vector) };
        line.armed = false;
        self.io.set_masked(vector, true);
        let app = line.app;
        for index in 0..line.doorbells.len() {
            let _ = self.ring(app, self.lines[&vector].doorbells[index]);
        }
    }

    /// Serves [`WAIT`](arrakis_abi::call::WAIT).
    pub fn wait(
        &mut self,
        id: Id,
        [list, count, word, expected, deadline, watchdog]: [u64; 6],
    ) -> Outcome {
        // The call is served again when its time comes, and so sees a watchdog that has moved.
        let deadline = deadline.min(self.space(id).read_optional(watchdog)?.unwrap_or(deadline));
        let mut handles = [Handle(0); MAX_DOORBELLS];
        let handles = handles.get_mut(..count as usize).ok_or(Error::Invalid)?;
        self.space(id).read_bytes(list, handles.as_mut_bytes())?;
        let futex = (word != 0).then(|| self.futex_key(id, word, false)).transpose()?;
        let changed = word != 0 && self.space(id).load_word(word)? != expected as u32;

        let objects = &mut self.applications[usize::from(id.app)].objects;
        handles.iter().try_for_each(|&handle| objects.doorbell(handle).map(drop))?;
        let mut rung = 0;
        for (index, &handle) in handles.iter().enumerate() {
            rung |= u64::from(core::mem::take(&mut objects.doorbell(handle)?.rung)) << index;
        }
        if rung != 0 || changed {
            return Ok(rung);
        }
        for &handle in handles.iter() {
            if let Some(vector) = objects.doorbell(handle)?.vector
                && let Some(line) = self.lines.get_mut(&vector).filter(|line| !line.armed)
            {
                line.armed = true;
                self.io.set_masked(vector, false);
            }
        }
        if self.is_past(deadline) {
            return Err(Error::TimedOut.into());
        }
        let doorbells =
            handles.iter().zip(0..).map(|(h, index)| (Key::Doorbell(id.app, h.0), 1 << index));
        let keys = doorbells.chain(futex.map(|key| (key, u32::MAX)));
        Err(self.sleep(id, keys, deadline, OnSignal::Refuse))
    }
}
