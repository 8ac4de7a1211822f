//! Watchpoints in a recording: the watched bytes are compared from each moment to the next.

use std::collections::HashMap;

use warpscope_debugger::backend::Memory;
use warpscope_debugger::backend::host::Watchpoint;
use warpscope_debugger::backend::warps::Direction;
use warpscope_debugger::{GpuThread, Lane, Result};

use crate::inferior::Inferior;
use crate::layout::{self, Record, Region, Window};
use crate::reply::{Reason, StopReply};
use crate::threads::Thread;

/// Whose local memory is watched. It has the same addresses in every lane, and gdb names none.
#[derive(Default)]
pub struct Owners {
    last_read: Option<(u64, Window)>,
    by_address: HashMap<u64, Window>,
}

impl Owners {
    pub fn note_read(&mut self, thread: Thread, address: u64) {
        if let (Thread::Lane(window), Region::Real) = (thread, layout::region_of(address)) {
            self.last_read = Some((address, window));
        }
    }

    /// gdb reads a value just before it makes a watchpoint on it.
    pub fn note_watchpoint(&mut self) {
        self.by_address.extend(self.last_read.take());
    }
}

impl Inferior {
    /// A recording holds one block, so any lane can see its shared memory. Local memory is that of the lane
    /// in which `watch` was typed, or the focus's if the script has not told.
    fn watcher(&self, watchpoint: &Watchpoint) -> Result<Option<Lane<'_>>> {
        if let Region::Window { window, .. } = layout::region_of(watchpoint.address.0) {
            return self.lane(window);
        }
        if let Some(&owner) = self.execution.owners.by_address.get(&watchpoint.address.0)
            && self.any_lane_that_sees(watchpoint.address.0)?.is_none()
        {
            return self.lane(owner);
        }
        let in_focus = self.session.lane(self.execution.focus)?;
        if in_focus.is_some() {
            return Ok(in_focus);
        }
        self.any_lane_that_sees(watchpoint.address.0)
    }

    fn any_lane_that_sees(&self, address: u64) -> Result<Option<Lane<'_>>> {
        let warps = self.session.gpu().warps()?;
        let other =
            warps.values().next().map(|warp| self.session.lane_of(warp, warp.leader())).transpose()?;
        Ok(other.filter(|lane| !matches!(lane.space_of(address).0, Memory::Local(_))))
    }

    /// Shared memory and the parameters as the block left them, for a recorded lane that has exited. gdb
    /// evaluates a watched expression again at each resume, and aborts if it cannot find such a variable.
    pub fn read_after_exit(&mut self, thread: Thread, address: u64, length: usize) -> Option<Vec<u8>> {
        let Thread::Lane(window) = thread else { return None };
        let is_of_block = matches!(layout::region_of(address), Region::Real | Region::Variable { .. });
        (is_of_block && self.lane(window).ok()?.is_none()).then(|| self.last_bytes(address, length))?
    }

    /// Reads at the latest moment that has a warp.
    fn last_bytes(&mut self, address: u64, length: usize) -> Option<Vec<u8>> {
        let bookmark = self.session.bookmark()?;
        while self.session.gpu().warps().is_ok_and(|warps| warps.is_empty()) && self.session.look_back() {}
        let lane = self.any_lane_that_sees(address).ok().flatten();
        let bytes = lane.and_then(|lane| self.with_view(&lane, |view| view.read(address, length)).ok());
        self.session.return_to(bookmark);
        bytes
    }

    fn watched_bytes(&self, watchpoint: &Watchpoint) -> Option<Vec<u8>> {
        let (address, length) = (watchpoint.address.0, watchpoint.length as usize);
        match self.watcher(watchpoint).ok()? {
            Some(lane) => self.with_view(&lane, |view| view.read(address, length)).ok(),
            None => self.session.read(address, length).ok(),
        }
    }

    pub fn remember_watched(&mut self) {
        self.execution.watched.clear();
        if self.session.recording().is_none() {
            return;
        }
        for watchpoint in self.breakpoints.watchpoints.clone() {
            let (address, length) = (watchpoint.address.0, watchpoint.length as usize);
            let is_real = layout::region_of(address) == Region::Real;
            let bytes = self
                .watched_bytes(&watchpoint)
                .or_else(|| is_real.then(|| self.last_bytes(address, length))?);
            self.execution.watched.push((watchpoint, bytes));
        }
    }

    /// A variable can be nowhere for a few instructions, so it is compared with its last known value.
    pub fn watch_stop(&mut self) -> Result<Option<StopReply>> {
        let mut changed = None;
        for index in 0..self.execution.watched.len() {
            let (watchpoint, known) = self.execution.watched[index].clone();
            let has_changed = match self.watched_bytes(&watchpoint) {
                Some(now) => Some(now) != known,
                None => known.is_some() && self.is_before_birth(&watchpoint),
            };
            changed = changed.or(has_changed.then_some(watchpoint));
        }
        let Some(watchpoint) = changed else { return Ok(None) };
        let (thread, note) = self.author_of(&watchpoint)?;
        self.execution.messages.extend(note);
        Ok(Some(StopReply::Stopped(
            Thread::Lane(self.lanes.window_of(thread)),
            Reason::Watchpoint(watchpoint),
        )))
    }

    /// Whether a variable that has just lost its value, going backwards, had none earlier in its call.
    fn is_before_birth(&mut self, watchpoint: &Watchpoint) -> bool {
        let Region::Window { window, record: Record::AtDepth(depth), .. } =
            layout::region_of(watchpoint.address.0)
        else {
            return false;
        };
        let is_backwards = self.execution.request.direction == Direction::Backwards;
        let Some(bookmark) = self.session.bookmark().filter(|_| is_backwards) else { return false };
        let is_in_call = |this: &Self| {
            this.lane(window)
                .ok()
                .flatten()
                .is_some_and(|lane| this.with_view(&lane, |view| view.depth().is_ok_and(|now| now >= depth)))
        };
        let mut had_value = false;
        while !had_value && is_in_call(self) && self.session.look_back() {
            had_value = self.watched_bytes(watchpoint).is_some();
        }
        self.session.return_to(bookmark);
        !had_value
    }

    fn author_of(&self, watchpoint: &Watchpoint) -> Result<(Option<GpuThread>, Option<String>)> {
        let Some(lane) = self.watcher(watchpoint)? else { return Ok((self.execution.focus, None)) };
        let (memory, address) = lane.space_of(watchpoint.address.0);
        if layout::region_of(watchpoint.address.0) != Region::Real || matches!(memory, Memory::Local(_)) {
            return Ok((Some(lane.thread()), None));
        }
        let authors = self.session.authors(memory, address, watchpoint.length);
        let note = match authors.len() {
            0 => Some(
                "this change has no recorded author: it happened while a barrier let other warps run".into(),
            ),
            1 => None,
            count => Some(format!("{count} lanes of this warp wrote here in the same instruction")),
        };
        Ok((Some(authors.first().copied().unwrap_or(lane.thread())), note))
    }
}
