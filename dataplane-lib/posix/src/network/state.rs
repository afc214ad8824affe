//! What the stack's lock guards.

use super::Stack;
use crate::edge::machine;
use crate::socket::packet::Frames;
use crate::time::MILLISECOND;
use crate::wait::Watchers;
use alloc::{boxed::Box, sync::Arc, vec::Vec};
use arrakis_abi::{Handle, call::FOREVER};
use arrakis_net::SocketId;
use arrakis_queue::nic::{Armed, Interrupt, Nic, Tails};

pub struct State {
    pub stack: Stack,
    /// A packet socket's, which has the VNIC if the stack has not.
    pub frames: Option<Frames>,
    /// The VNIC of one that has closed. It is kept, since its last frames may still be leaving.
    pub spare: Option<Nic>,
    /// Those of the stack's VNIC, if another CPU could work while they are written.
    pub(super) tails: Option<&'static Tails>,
    /// It comes with those. A thread takes it out to use it with the stack unlocked, and then looks at `deaf`.
    pub(super) interrupt: Option<Box<Interrupt>>,
    /// By token.
    watchers: Vec<Option<Arc<Watchers>>>,
    free_tokens: Vec<usize>,
    /// The program's threads that are asleep on the doorbell.
    pub(super) sleepers: u32,
}

impl State {
    pub(super) fn new(stack: Stack) -> Self {
        let (watchers, free_tokens) = Default::default();
        Self {
            stack,
            frames: None,
            spare: None,
            tails: None,
            interrupt: None,
            watchers,
            free_tokens,
            sleepers: 0,
        }
    }

    /// Has a socket's events go to `watchers`, and returns the token to [`close`](Self::close) it with.
    pub fn watch(&mut self, socket: SocketId, watchers: Arc<Watchers>) -> usize {
        let token = self.free_tokens.pop().unwrap_or_else(|| {
            self.watchers.push(None);
            self.watchers.len() - 1
        });
        self.watchers[token] = Some(watchers);
        _ = self.stack.set_token(socket, token as u64);
        token
    }

    pub fn close(&mut self, socket: SocketId, token: usize) {
        self.dispatch();
        _ = self.stack.close(socket);
        self.watchers[token] = None;
        self.free_tokens.push(token);
    }

    #[inline]
    pub(super) fn dispatch(&mut self) {
        if self.stack.has_events() {
            self.tell_watchers();
        }
    }

    #[inline(never)]
    fn tell_watchers(&mut self) {
        while let Some((token, events)) = self.stack.next_event() {
            if let Some(Some(watchers)) = self.watchers.get(token as usize) {
                watchers.notify_later(crate::socket::internet::events(events));
            }
        }
    }

    pub(super) fn nic(&mut self) -> Option<&mut Nic> {
        self.frames.as_mut().map(|frames| &mut frames.nic).or(self.stack.link_mut())
    }

    #[inline]
    pub(super) fn poll(&mut self, now: u64) {
        self.stack.poll(now);
        self.frames.iter_mut().for_each(Frames::poll);
    }

    pub(super) fn next_deadline(&self) -> u64 {
        let retry =
            self.frames.as_ref().is_some_and(Frames::is_full).then(|| machine::now() + MILLISECOND);
        self.stack.next_deadline().into_iter().chain(retry).min().unwrap_or(FOREVER)
    }

    pub(super) fn interrupt_is_out(&self) -> bool {
        self.tails.is_some() && self.interrupt.is_none()
    }

    /// Arms the interrupt, if the caller has not. Returns its doorbell unless a frame is there already.
    pub(super) fn arm(&mut self, armed: Option<Armed>) -> Result<Option<Handle>, FrameWaiting> {
        let Some(nic) = self.nic() else { return Ok(None) };
        match armed {
            Some(armed) => nic.note_armed(armed),
            None => nic.arm(),
        }
        if nic.has_frames() { Err(FrameWaiting) } else { Ok(Some(nic.doorbell())) }
    }

    pub(super) fn disarm(&mut self) {
        self.nic().into_iter().for_each(Nic::disarm);
    }
}

pub(super) struct FrameWaiting;
