//! Watchpoints in a recording: the watched bytes are compared from each moment to the next.

use warpscope_debugger::backend::Memory;
use warpscope_debugger::backend::host::Watchpoint;
use warpscope_debugger::{GpuThread, Lane, Result};

use crate::inferior::Inferior;
use crate::layout::{self, Region};
use crate::reply::{Reason, StopReply};
use crate::threads::Thread;

impl Inferior {
    /// A recording holds one block, so any lane can see its shared memory. Local memory is the focus's.
    fn watcher(&self, watchpoint: &Watchpoint) -> Result<Option<Lane<'_>>> {
        if let Region::Window { window, .. } = layout::region_of(watchpoint.address.0) {
            return self.lane(window);
        }
        let in_focus = self.execution.focus.map(|focus| self.session.lane(focus)).transpose()?.flatten();
        if in_focus.is_some() {
            return Ok(in_focus);
        }
        let warps = self.session.gpu().warps()?;
        let other =
            warps.values().next().map(|warp| self.session.lane_of(warp, warp.leader())).transpose()?;
        Ok(other.filter(|lane| !matches!(lane.space_of(watchpoint.address.0).0, Memory::Local(_))))
    }

    fn watched_bytes(&self, watchpoint: &Watchpoint) -> Option<Vec<u8>> {
        let (address, length) = (watchpoint.address.0, watchpoint.length as usize);
        match self.watcher(watchpoint).ok()? {
            Some(lane) => self.with_view(&lane, |view| view.read(address, length)).ok(),
            None => self.session.read(address, length).ok(),
        }
    }

    pub fn remember_watched(&mut self) {
        let watchpoints = self.breakpoints.watchpoints.iter().filter(|_| self.session.recording().is_some());
        self.execution.watched =
            watchpoints.map(|watchpoint| (*watchpoint, self.watched_bytes(watchpoint))).collect();
    }

    /// A variable can be nowhere for a few instructions, so it is compared with its last known value.
    pub fn watch_stop(&mut self) -> Result<Option<StopReply>> {
        let has_changed = |(watchpoint, known): &&(Watchpoint, Option<Vec<u8>>)| {
            self.watched_bytes(watchpoint).is_some_and(|now| Some(&now) != known.as_ref())
        };
        let Some(&(watchpoint, _)) = self.execution.watched.iter().find(has_changed) else { return Ok(None) };
        let (thread, note) = self.author_of(&watchpoint)?;
        self.execution.messages.extend(note);
        Ok(Some(StopReply::Stopped(
            Thread::Lane(self.lanes.window_of(thread)),
            Reason::Watchpoint(watchpoint),
        )))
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
