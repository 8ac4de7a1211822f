//! The processes of a job: how they join it and leave it, and which is in focus.

use std::collections::HashSet;
use std::mem::swap;

use warpscope_backend::host::{self, Exit, Signal, Tid};

use super::Job;
use crate::control::{Notice, Process, Stop};
use crate::inspect::{Member, Target};
use crate::{Error, Result};

/// Which processes are debugged besides the one that is launched or attached to.
#[derive(Clone, Debug, Default)]
pub struct Reach {
    /// Each descendant, from its start of CUDA on.
    pub children: bool,
    /// If there are any, kernels stop only in these ranks, and other ranks run without a debugger.
    pub ranks: Vec<u32>,
}

impl Reach {
    fn includes(&self, member: Option<Member>) -> bool {
        self.ranks.is_empty() || member.and_then(|it| it.rank).is_some_and(|rank| self.ranks.contains(&rank))
    }

    /// One that has no rank may yet give itself one.
    fn rules_out(&self, member: Member) -> bool {
        !self.children || member.rank.is_some() && !self.includes(Some(member))
    }
}

/// What a process is owed.
#[derive(Default)]
pub(super) struct Dues {
    /// The host thread that its last stop was for, and its signal.
    pub signalled: Option<(Tid, Signal)>,
    /// Whether it is to be resumed at its next turn.
    pub resume: bool,
}

#[derive(Default)]
pub(super) struct Members {
    pub reach: Reach,
    /// All but the one in focus. The root stays when it has ended.
    pub others: Vec<(Process, Dues)>,
    /// The root's, while others run on.
    exit: Option<Exit>,
    /// Of those that have ended.
    had_fault: bool,
    /// Whether a process has had one of the ranks that were asked for.
    has_found_rank: bool,
    /// Why children are not followed after all.
    refusal: Option<Error>,
}

impl Job {
    /// For before the first resume. The descendants of an attached process that use CUDA are attached to at once.
    pub fn follow(&mut self, reach: &Reach) -> Result<()> {
        self.members.reach = reach.clone();
        let Some(root) = self.process.pid() else { return Ok(()) };
        self.choose_by_rank();
        if reach.children {
            self.machine().live().map(|live| live.follow_children()).transpose()?;
            if self.machine().is_attached() {
                self.attach_to_descendants(root);
            }
        }
        Ok(())
    }

    /// From now on, new children run free. With a `reason`, each gets a notice.
    pub fn follow_no_more(&mut self, reason: Option<Error>) {
        (self.members.reach.children, self.members.refusal) = (false, reason);
    }

    fn attach_to_descendants(&mut self, root: Tid) {
        let own = Tid::own();
        let mut strangers: HashSet<Tid> = host::descendants(own).into_iter().chain([own]).collect();
        // What a CUDA process has started by now is a data loader, or a helper of the driver's.
        let helpers_of = |pid| if host::has_started_cuda(pid) { host::descendants(pid) } else { Vec::new() };
        let mut helpers: HashSet<Tid> = helpers_of(root).into_iter().collect();
        for pid in host::descendants(root) {
            let member = Member::of(pid);
            helpers.extend(helpers_of(pid));
            let outcome = match host::has_started_cuda(pid) {
                _ if strangers.remove(&pid) => continue,
                true if self.members.reach.rules_out(member) => continue,
                true if host::has_context(pid) => self.attach_to(pid),
                true => Err(Error::GpuUnusable("it has started CUDA and has no context yet".into())),
                false if helpers.contains(&pid) => continue,
                false => self.machine().live().map_or(Ok(()), |live| live.watch_descendant(pid)),
            };
            self.note_failure(member, outcome);
        }
    }

    fn attach_to(&mut self, pid: Tid) -> Result<()> {
        let mut process = Process::open(&Target::Pid(pid), false, self.machine().program.clone())?;
        self.process.take_in(&mut process)?;
        self.admit(process, false)
    }

    /// One that has ended meanwhile is no loss.
    fn note_failure(&mut self, member: Member, outcome: Result<()>) {
        let failure = outcome.err().filter(|_| host::is_alive(member.pid));
        self.process.notices.extend(failure.map(|error| Notice::NotFollowed(member, error)));
    }

    /// For a descendant of the process in focus, which waits at its start of CUDA.
    pub(super) fn meet_child(&mut self, pid: Tid) {
        let member = Member::of(pid);
        if self.members.reach.rules_out(member) {
            self.process
                .notices
                .extend(self.members.refusal.clone().map(|why| Notice::NotFollowed(member, why)));
            return self.process.let_child_go(pid);
        }
        let outcome = self.process.adopt(pid, false).and_then(|child| self.admit(child, true));
        self.process.notices.extend(outcome.is_ok().then_some(Notice::Joined(member)));
        self.note_failure(member, outcome);
        self.share_terminal(true);
    }

    /// For the child of a fork that a client has caught in order to follow it. It becomes a job of its own.
    pub fn adopt_caught(&mut self, pid: Tid, host_only: bool) -> Result<Self> {
        let mut job = Self::of(self.process.adopt(pid, host_only)?);
        job.members.reach = self.members.reach.clone();
        job.choose_by_rank();
        if job.members.reach.children {
            job.machine().live().map(|live| live.follow_children()).transpose()?;
        }
        Ok(job)
    }

    fn admit(&mut self, process: Process, runs: bool) -> Result<()> {
        if let Some(live) = process.machine.live() {
            live.follow_children()?;
            live.host().pass_signals(&self.passed_signals)?;
        }
        self.members.others.push((process, Dues { signalled: None, resume: runs }));
        let newest = self.members.others.len() - 1;
        self.swap_focus(newest);
        self.choose_by_rank();
        self.swap_focus(newest);
        self.bind(&[]);
        Ok(())
    }

    /// For the process in focus, which can be given its rank as late as its first kernel.
    pub(super) fn choose_by_rank(&mut self) {
        if self.machine().member.is_some() || !self.members.reach.ranks.is_empty() {
            self.process.name();
        }
        self.process.role.is_muted = !self.members.reach.includes(self.machine().member);
        self.members.has_found_rank |= !self.process.role.is_muted;
    }

    /// For a client that has breakpoints and run commands for each process. Each but the one in focus becomes a job.
    pub fn split_off(&mut self) -> Vec<Self> {
        let others = std::mem::take(&mut self.members.others).into_iter();
        let alone = |(process, _)| {
            let mut job = Self::of(process);
            job.members.reach = self.members.reach.clone();
            job.choose_by_rank();
            job
        };
        others.map(alone).collect()
    }

    /// Those that have not ended, in the order of their ranks.
    pub fn processes(&self) -> Vec<&Process> {
        let all = self.members.others.iter().map(|(process, _)| process).chain([&self.process]);
        let mut living: Vec<_> = all.filter(|process| !process.is_gone()).collect();
        living.sort_by_key(|process| process.machine.member);
        living
    }

    pub(super) fn processes_mut(&mut self) -> impl Iterator<Item = &mut Process> {
        let others = self.members.others.iter_mut().map(|(process, _)| process);
        [&mut self.process].into_iter().chain(others.filter(|process| !process.is_gone()))
    }

    /// For the job's end, if none of its processes had a rank that was asked for.
    pub fn missing_rank(&self) -> Option<Notice> {
        let Members { reach, has_found_rank, .. } = &self.members;
        (!has_found_rank && !reach.ranks.is_empty()).then(|| Notice::NoSuchRank(reach.ranks.clone()))
    }

    pub fn had_fault(&self) -> bool {
        let all = self.members.others.iter().map(|(process, _)| process).chain([&self.process]);
        self.members.had_fault || all.into_iter().any(|process| !process.past_faults().is_empty())
    }

    pub(super) fn share_terminal(&self, is_shared: bool) {
        if !self.members.others.is_empty() {
            self.processes().into_iter().for_each(|process| process.share_terminal(is_shared));
        }
    }

    pub(super) fn swap_focus(&mut self, index: usize) {
        let (process, dues) = &mut self.members.others[index];
        swap(&mut self.process, process);
        swap(&mut self.dues, dues);
    }

    /// False if none of the others is such a one.
    fn move_focus(&mut self, is_wanted: impl Fn(&Process) -> bool) -> bool {
        let all = self.members.others.iter().map(|(process, _)| process).enumerate();
        let found = all.filter(|(_, it)| is_wanted(it)).min_by_key(|(_, it)| it.machine.member);
        let Some((index, _)) = found else { return false };
        self.swap_focus(index);
        self.stepper = None;
        true
    }

    /// For a job that is stopped.
    pub fn focus_on(&mut self, pid: Tid) {
        self.move_focus(|process| process.pid() == Some(pid) && !process.is_gone());
    }

    /// A launcher has nothing to show.
    pub fn focus_on_gpu(&mut self) {
        let is_of_interest = |process: &Process| process.has_context() && !process.role.is_muted;
        let is_busy = |process: &Process| {
            is_of_interest(process) && process.machine.gpu().warps().is_ok_and(|warps| !warps.is_empty())
        };
        if !self.members.others.is_empty() && !is_busy(&self.process) && !self.move_focus(is_busy) {
            let _ = is_of_interest(&self.process) || self.move_focus(is_of_interest);
        }
    }

    /// For the stop that the process in focus has come to rest at. The job ends with the last of its processes, and
    /// as its root has. `None` while it goes on.
    pub(super) fn outlive(&mut self, stop: Stop) -> Option<Stop> {
        if !self.process.is_gone() || self.members.others.is_empty() {
            return Some(stop);
        }
        let (member, is_root) = (self.machine().member?, self.process.is_root());
        let has_others = self.move_focus(|process| !process.is_gone());
        if !has_others {
            self.move_focus(Process::is_root);
        }
        if !is_root {
            let index = self.members.others.iter().position(|(it, _)| it.pid() == Some(member.pid))?;
            self.members.had_fault |= !self.members.others.remove(index).0.past_faults().is_empty();
            if self.members.others.is_empty() {
                self.process.share_terminal(false);
            }
        }
        match stop {
            Stop::Exited(exit) if is_root => self.members.exit = Some(exit),
            Stop::Exited(exit) => self.events.push_back(super::Event::Notice(Notice::Ended(member, exit))),
            Stop::Lost(error) if has_others => return Some(Stop::Failed(error)),
            other => return Some(other),
        }
        (!has_others)
            .then(|| Stop::Exited(self.members.exit.unwrap_or(Exit::Signal(Signal(nix::libc::SIGKILL)))))
    }
}
