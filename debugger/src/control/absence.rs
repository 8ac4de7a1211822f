//! A monitored process keeps its stubs while it runs without the debugger API. Our library says when that will do.

use warpscope_backend::Presence;

use super::process::{Process, RunState};
use crate::{Error, Result};

impl Process {
    /// Whether it runs without the debugger API.
    pub(crate) fn is_monitored(&self) -> bool {
        matches!(self.state, RunState::Monitored)
    }

    pub(crate) fn announce(&mut self, presence: Presence) -> Result<()> {
        let (patcher, _) = self.patcher().map_err(|why| Error::GpuUnusable(why.to_string()))?;
        patcher.announce(&*self.live()?, presence)
    }

    fn has_presence(&self, presence: Presence) -> bool {
        let both = self.patching.known_patcher().zip(self.machine.live());
        both.is_some_and(|(patcher, live)| patcher.has_presence(live, presence))
    }

    /// Whether a launch or a warp waits for us to take the process over.
    pub(crate) fn is_calling(&self) -> bool {
        self.is_monitored()
            && (self.has_presence(Presence::Called) || self.machine.live().is_some_and(|it| it.has_rung()))
    }

    /// Whether a launch waits for us to hand the process back, or to say that we stay.
    pub(crate) fn is_dismissing(&self) -> bool {
        self.has_presence(Presence::Dismissed)
    }

    /// Otherwise a warp could wait for ever.
    pub(crate) fn can_all_stubs_ring(&self) -> bool {
        self.patching.arenas.values().all(|arena| arena.installed.is_empty() || arena.bell.is_some())
    }

    /// The driver and the worker have forgotten our breakpoints, and the driver counts loaded functions afresh.
    pub(super) fn come_back(&mut self) -> Result<()> {
        self.locations.forget_planted();
        self.sweeps.forget_modules();
        match self.patching.known_patcher().filter(|_| self.patching.invitations > 0) {
            Some(patcher) => self.live()?.host().set_breakpoint(patcher.meeting_point, true),
            None => Ok(()),
        }
    }
}
