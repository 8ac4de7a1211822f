//! One process's part in a job of several.

use nix::libc::{SI_KERNEL, SIGINT};
use nix::unistd::{Pid, getpgid};
use warpscope_backend::host::{Cause, Signal, Tid};

use super::process::Process;
use crate::Result;
use crate::inspect::{Machine, Member};

#[derive(Default)]
pub(crate) struct Role {
    /// Whether the user wants no stops at its kernels. A fault still stops it.
    pub is_muted: bool,
    /// The process that was launched or attached to, unless that is this one.
    pub root: Option<Tid>,
    /// Whether the job was launched with `--guard`.
    pub is_guarded: bool,
}

impl Process {
    /// Takes a child that waits at its start of CUDA, or at a fork that was caught. It is left stopped.
    pub(crate) fn adopt(&mut self, pid: Tid, host_only: bool) -> Result<Self> {
        let live = self.live()?.adopt(pid, host_only)?;
        let mut child = Self::of(Machine::of_live(live, self.machine.program.clone()));
        self.take_in(&mut child).map(|()| child)
    }

    /// Makes `descendant` one of the same job.
    pub(crate) fn take_in(&mut self, descendant: &mut Self) -> Result<()> {
        descendant.role.root = self.role.root.or(self.pid());
        descendant.role.is_guarded = self.role.is_guarded;
        self.name();
        descendant.name();
        descendant.sweeps.nans.hunted = self.sweeps.nans.hunted.clone();
        descendant.apply(self.settings)
    }

    pub(crate) fn let_child_go(&self, pid: Tid) {
        self.machine.live().inspect(|live| live.let_child_go(pid));
    }

    /// One that its last plan was to deliver, if another process has stopped the job before that.
    pub fn undelivered_signal(&self) -> Option<(Tid, Signal)> {
        self.plan.host.as_ref()?.actions.iter().find_map(|&(tid, action)| Some((tid, action.signal?)))
    }

    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    pub fn pid(&self) -> Option<Tid> {
        self.machine.host().map(|host| host.pid())
    }

    pub fn is_root(&self) -> bool {
        self.role.root.is_none()
    }

    pub fn has_context(&self) -> bool {
        !self.is_gone() && !self.machine.gpu().contexts().is_empty()
    }

    /// Only a launched root has it. A rank that read from it while that one is stopped would get SIGTTIN.
    pub fn share_terminal(&self, is_shared: bool) {
        let has_it = self.is_root() && !self.is_gone() && !self.machine.is_attached();
        // One that has just ended has given it back.
        let _ = self.machine.live().filter(|_| has_it).map(|live| live.share_terminal(is_shared));
    }

    /// Reads its rank, unless that is known.
    pub(crate) fn name(&mut self) {
        if self.machine.member.is_none_or(|member| member.rank.is_none()) {
            self.machine.member = self.pid().map(Member::of);
        }
    }

    /// A terminal sends its Ctrl-C to a whole group, and the root's stop stands for all.
    pub(super) fn is_echo_of_interrupt(&self, tid: Tid, cause: &Cause) -> bool {
        let group = |pid: Option<Tid>| getpgid(Some(Pid::from_raw(pid?.0))).ok();
        let code =
            || Some(i32::from_ne_bytes(*self.machine.host()?.siginfo(tid).ok()?.get(8..)?.first_chunk()?));
        *cause == Cause::Signal(Signal(SIGINT))
            && group(self.role.root).is_some_and(|roots| Some(roots) == group(self.pid()))
            && code() == Some(SI_KERNEL)
    }
}
