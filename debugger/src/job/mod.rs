//! The controller that every front end drives: resume, the next event, interrupt and leave.
//!
//! Its processes share the program and the breakpoints. One is in focus, and a stop in any of them stops them all.

mod events;
mod members;

use std::collections::VecDeque;
use std::rc::Rc;

use nix::libc::{SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU};
use warpscope_backend::host::{self, Action as HostAction, ResumeKind, Signal};
use warpscope_backend::warps::Direction;

pub use self::events::{Event, readable};
pub use self::members::Reach;
use self::members::{Dues, Members};
use crate::control::{
    Breakpoint, BreakpointId, Breakpoints, Departure, Notice, Process, Resume, StepKind, Stepper, Stop,
};
use crate::inspect::expression::Expression;
use crate::inspect::{GpuThread, Machine, Target};
use crate::program::{CodeAddress, CubinId, LocationSpec, Program};
use crate::{Error, Result};

pub struct Job {
    /// The one in focus. A stop moves the focus to its own.
    pub process: Process,
    dues: Dues,
    members: Members,
    breakpoints: Breakpoints,
    /// The step by lines that is under way, or that the last stop has ended.
    stepper: Option<Stepper>,
    passed_signals: Vec<Signal>,
    events: VecDeque<Event>,
    is_waiting: bool,
    /// Whether the others stay as they are, since the one in focus has not had to wait yet.
    focus_leads: bool,
}

impl Job {
    /// A live program is left stopped. With `host_only`, its use of the GPU is ignored.
    pub fn open(target: &Target, host_only: bool) -> Result<Self> {
        Process::open(target, host_only, Rc::default()).map(Self::of)
    }

    fn of(process: Process) -> Self {
        let (dues, members, breakpoints, stepper, passed_signals, events, is_waiting, focus_leads) =
            Default::default();
        Self { process, dues, members, breakpoints, stepper, passed_signals, events, is_waiting, focus_leads }
    }

    /// The same with the breakpoints of `earlier`, which has been left.
    pub fn open_after(target: &Target, earlier: &Self) -> Result<Self> {
        let mut job = Self::open(target, false)?;
        job.process.apply(earlier.process.settings())?;
        job.follow(&earlier.members.reach)?;
        for (_, Breakpoint { spec, scope, conditions, action, .. }) in earlier.breakpoints.iter() {
            // An expression serves one program only.
            let conditions =
                conditions.iter().filter_map(|it| Expression::parse(&it.to_string()).ok()).collect();
            job.add_breakpoint(Breakpoint::new(spec.clone(), *scope, conditions, action.clone()));
        }
        Ok(job)
    }

    pub fn machine(&self) -> &Machine {
        &self.process.machine
    }

    pub fn program(&self) -> &Program {
        &self.process.machine.program
    }

    pub fn breakpoints(&self) -> &Breakpoints {
        &self.breakpoints
    }

    /// It takes effect at once, in the code that is loaded now or later.
    pub fn add_breakpoint(&mut self, breakpoint: Breakpoint) -> BreakpointId {
        self.add_breakpoints([breakpoint])[0]
    }

    /// The same for many, which are bound in one go.
    pub fn add_breakpoints(&mut self, all: impl IntoIterator<Item = Breakpoint>) -> Vec<BreakpointId> {
        let ids = all.into_iter().map(|breakpoint| self.breakpoints.add(breakpoint)).collect();
        let loaded: Vec<_> = self.processes_mut().flat_map(|it| it.machine.loaded_cubins()).collect();
        self.bind(&loaded);
        self.processes_mut().for_each(Process::steer_again);
        ids
    }

    pub fn remove_breakpoint(&mut self, id: BreakpointId) {
        self.breakpoints.table.remove(&id);
        self.bind(&[]);
        self.processes_mut().for_each(Process::steer_again);
    }

    /// For a client that has its own list, by addresses. Only one at `kept` stays.
    pub fn replace_breakpoints(&mut self, all: Vec<Breakpoint>, kept: Option<CodeAddress>) {
        self.breakpoints.table.retain(|_, it| Some(&it.spec) == kept.map(LocationSpec::Address).as_ref());
        all.into_iter().for_each(|breakpoint| _ = self.breakpoints.add(breakpoint));
        self.bind(&[]);
    }

    fn bind(&mut self, cubins: &[CubinId]) {
        self.breakpoints.bind(&self.process.machine.program, cubins);
        self.hand_out_breakpoints();
        for index in 0..self.members.others.len() {
            self.swap_focus(index);
            if !self.process.is_gone() {
                self.hand_out_breakpoints();
            }
            self.swap_focus(index);
        }
    }

    /// To the process in focus.
    fn hand_out_breakpoints(&mut self) {
        let is_muted = self.process.role.is_muted;
        let (wanted, filters) = if is_muted {
            Default::default()
        } else {
            (self.breakpoints.locations(), self.breakpoints.filters())
        };
        self.process.set_locations(wanted, filters);
        self.process.guide_search(self.breakpoints.table.values().flat_map(|it| &it.conditions));
        for breakpoint in self.breakpoints.table.values_mut().filter(|it| !it.was_armed) {
            breakpoint.was_armed = breakpoint.binding.entrances.keys().any(|&at| self.process.is_armed(at));
        }
    }

    /// Each process gets these without a stop.
    pub fn pass_signals(&mut self, signals: Vec<Signal>) -> Result<()> {
        self.passed_signals = signals;
        let hosts = self.processes().into_iter().filter_map(|process| process.machine.host());
        hosts.into_iter().try_for_each(|host| host.pass_signals(&self.passed_signals))
    }

    /// For a front end without a prompt, so that Ctrl-Z and `fg` work as they would without it.
    pub fn allow_job_control(&mut self) -> Result<()> {
        self.pass_signals([SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT].map(Signal).into())
    }

    /// Lets all run, and a host thread that has stopped for a signal gets it.
    pub fn onwards(&self) -> Resume {
        let delivery = |(tid, signal)| (tid, HostAction { kind: ResumeKind::Continue, signal: Some(signal) });
        let actions =
            self.dues.signalled.or(self.process.undelivered_signal()).map(delivery).into_iter().collect();
        Resume { host: Some(host::Resume { actions, others: true }), ..Resume::everything() }
    }

    /// It takes effect through [`Self::next_event`]. The plan is for the process in focus, and the others run with it.
    pub fn resume(&mut self, plan: Resume) -> Result<()> {
        (self.stepper, self.dues) = (None, Dues::default());
        self.set_off(plan.focus_leads);
        self.process.resume(plan)
    }

    fn set_off(&mut self, focus_leads: bool) {
        (self.is_waiting, self.focus_leads) = (false, focus_leads);
        self.members.others.iter_mut().for_each(|(_, dues)| dues.resume = true);
        self.share_terminal(true);
    }

    /// Stops every host, with no event.
    pub fn halt(&mut self) {
        // One that has ended, or whose driver has failed, has nothing left to stop.
        self.processes_mut().for_each(|process| _ = process.halt());
        self.members.others.iter_mut().for_each(|(_, dues)| dues.resume = false);
        self.share_terminal(false);
        self.dues.resume = false;
    }

    /// So that the user looks at one moment.
    pub fn stop_gpus(&self) {
        self.processes().into_iter().for_each(Process::stop_gpu);
    }

    /// The same for a step by lines. `call` is an index into [`Lane::calls`].
    pub fn step(&mut self, lane: (GpuThread, usize), kind: StepKind, direction: Direction) -> Result<()> {
        self.stepper = Some(Stepper::start(&mut self.process, lane, kind, direction)?);
        self.set_off(true);
        Ok(())
    }

    /// Runs one instruction of a lane of a stopped program. What that brings to light comes with the next resume.
    pub fn step_at_once(&mut self, thread: GpuThread) {
        let failure = self.process.step_at_once(thread, &|lane, at| self.breakpoints.stops(lane, at)).err();
        self.process.notices.extend(failure.map(|error| Notice::Failed("stepping", error)));
    }

    /// Tests the warps that wait at breakpoints, up to one that would stop the program. False if there is none.
    pub(crate) fn test_waiting_hits(&mut self) -> Result<bool> {
        Ok(self.process.next_hit(&|lane, at| self.breakpoints.stops(lane, at))?.is_some())
    }

    /// Which of [`Lane::calls`] the stop is in, where that need not be the innermost.
    pub fn call_of(&self, stop: &Stop) -> Option<usize> {
        match *stop {
            Stop::Breakpoint(_, address) => Some(self.breakpoints.at(address).next()?.1),
            Stop::Stepped(thread) => {
                Some(self.stepper.as_ref()?.call_among(&self.machine().lane(thread).ok()??.calls().ok()?))
            }
            _ => None,
        }
    }

    /// For a client's own failure while the job runs. The next stop is for that, or for the end that has caused it.
    pub fn fail(&mut self, error: Error) {
        self.stop(Err(error));
    }

    /// Returns all that the user has yet to be told.
    pub fn leave(&mut self, how: Departure) -> Vec<Notice> {
        self.halt();
        self.in_each(|job| {
            if how != Departure::Kill {
                job.tell_of_hits(true, true);
            }
            job.process.leave(how);
        });
        self.take_notices()
    }

    /// Does it with each process in focus. The root comes last, since its death takes its process group along.
    pub(crate) fn in_each(&mut self, mut work: impl FnMut(&mut Self)) {
        for is_root in [false, true] {
            for index in 0..self.members.others.len() {
                self.swap_focus(index);
                (self.process.is_root() == is_root).then(|| work(self));
                self.swap_focus(index);
            }
            (self.process.is_root() == is_root).then(|| work(self));
        }
    }
}
