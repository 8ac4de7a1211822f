//! The run state of one process, and the events of its host and its driver.

use std::collections::VecDeque;
use std::rc::Rc;

use warpscope_backend::host::{self, Cause, Tid};
use warpscope_backend::warps::{Direction, Transition};
use warpscope_backend::{DriverOptions, Event, Gpu, Live, ModuleId};

use super::children::Role;
use super::cuda_start::{CudaStart, is_guarded};
use super::faults::Faults;
use super::hits::Hits;
use super::locations::Locations;
use super::lost_hits::Launches;
use super::patching::Patching;
use super::steering::Steering;
use super::sweeps::Sweeps;
use crate::control::{Condition, Notice, Refusal, Resume, Settings, Stop, Watchpoint};
use crate::inspect::{HostCrash, Machine, RefusedLaunch, Target};
use crate::program::Program;
use crate::{Error, Result};

#[derive(Clone, Debug)]
pub(super) enum RunState {
    Stopped,
    /// The plan has yet to be put to the GPU: its hits are tested, and its warps stepped.
    Steering,
    /// The GPU is as the plan wants it.
    Running,
    /// It runs without the debugger API.
    Monitored,
    /// It has loaded a driver that cannot be debugged.
    Unusable(Error),
    /// It has exited, or we have left it.
    Gone,
}

#[derive(Clone, Copy, PartialEq)]
enum HostState {
    Stopped,
    Running,
    /// It is about to exit, and waits until the GPU runs again.
    AtExit,
}

/// Why a thread of the program waits in the driver for our word.
#[derive(Clone, Copy, PartialEq)]
enum Hold {
    /// Until the new code has its breakpoints.
    Loading,
    /// Until the GPU runs, since destroying a context hangs while its device is suspended.
    EndingContext,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure {
    Detach,
    Kill,
    /// A monitored process that was taken over is monitored again, and keeps its stubs.
    HandBack {
        /// Then a request to end that comes at once has had its report.
        is_after_signal: bool,
    },
}

/// The outcome of one short piece of work.
#[derive(Debug)]
pub(crate) enum Progress {
    Working,
    /// For the worker's next event.
    Waiting,
    /// The program waits until the next piece, so that breakpoints can be set in these.
    CodeLoaded(Vec<ModuleId>),
    /// A descendant waits to be adopted or let go.
    ChildStartsCuda(Tid),
    Stopped(Stop),
}

pub struct Process {
    pub(crate) machine: Machine,
    pub(crate) notices: Vec<Notice>,
    pub(crate) role: Role,
    pub(super) state: RunState,
    host: HostState,
    hold: Option<Hold>,
    pub(super) plan: Resume,
    /// It is reported once the driver has been answered.
    due: Option<Stop>,
    /// Events of host threads that the plan does not resume.
    deferred: VecDeque<Event>,
    pub(super) settings: Settings,
    pub(super) driver_options: DriverOptions,
    pub(super) steering: Steering,
    pub(super) locations: Locations,
    /// Each with its last known bytes.
    pub(super) watchpoints: Vec<(Watchpoint, Option<Vec<u8>>)>,
    pub(super) patching: Patching,
    pub(super) sweeps: Sweeps,
    pub(super) hits: Hits,
    pub(crate) launches: Launches,
    pub(super) faults: Faults,
    cuda_start: CudaStart,
    /// The last one of a recording.
    pub(super) transition: Transition,
}

impl Process {
    pub(crate) fn open(target: &Target, host_only: bool, program: Rc<Program>) -> Result<Self> {
        let mut process = Self::of(Machine::open(target, host_only, program)?);
        process.cuda_start = CudaStart::expect(target, host_only, &process.machine);
        process.role.is_guarded = matches!(target, Target::Program(launch) if is_guarded(launch));
        if matches!(target, Target::Monitored(_)) {
            process.state = RunState::Monitored;
        }
        Ok(process)
    }

    pub(super) fn of(machine: Machine) -> Self {
        let (notices, hold, plan, due, deferred, settings, driver_options) = Default::default();
        let (steering, locations, watchpoints, hits, launches, faults, transition) = Default::default();
        Self {
            cuda_start: CudaStart::default(),
            role: Role::default(),
            machine,
            state: RunState::Stopped,
            host: HostState::Stopped,
            notices,
            hold,
            plan,
            due,
            deferred,
            settings,
            driver_options,
            steering,
            locations,
            watchpoints,
            patching: Patching::default(),
            sweeps: Sweeps::default(),
            hits,
            launches,
            faults,
            transition,
        }
    }

    pub(super) fn live(&self) -> Result<Rc<Live>> {
        self.machine.live().cloned().ok_or(Error::ReadOnly)
    }

    /// Whether it has exited, or has been left.
    pub fn is_gone(&self) -> bool {
        matches!(self.state, RunState::Gone)
    }

    pub fn refusal(&self, direction: Direction) -> Option<Refusal> {
        match &self.state {
            _ if self.machine.recording().is_some() => None,
            _ if !self.machine.is_live() => Some(Refusal::Dump),
            RunState::Unusable(error) => Some(Refusal::GpuUnusable(error.clone())),
            _ => (direction == Direction::Backwards).then_some(Refusal::Backwards),
        }
    }

    /// Takes effect through [`Self::advance`].
    pub(crate) fn resume(&mut self, plan: Resume) -> Result<()> {
        if self.machine.recording().is_none() {
            let live = self.live()?;
            self.deferred.drain(..).rev().for_each(|event| live.postpone(event));
        }
        if plan.whole_gpu {
            self.hits
                .keep_only(|at| self.locations.contains(at) || self.locations.launches.contains_key(&at));
        }
        self.set_direction(plan.direction, plan.focus)?;
        self.notices.extend(std::mem::take(&mut self.faults.is_fresh).then_some(Notice::FaultForgotten));
        self.steering.start(&plan);
        (self.plan, self.state, self.due) = (plan, RunState::Steering, None);
        self.read_watched();
        self.arm();
        self.tell_driver()
    }

    /// For a launched program that has not run. A failure ends it.
    pub fn restart_through_shell(&mut self, words: &host::ShellWords) -> Result<()> {
        self.live()?.restart_through_shell(words).inspect_err(|_| self.state = RunState::Gone)
    }

    /// Makes a GPU that runs come to breakpoints that have changed.
    pub(crate) fn steer_again(&mut self) {
        if matches!(self.state, RunState::Running) {
            self.state = RunState::Steering;
        }
    }

    /// Stops the host, with no event. The GPU stops when it is first looked at.
    pub fn halt(&mut self) -> Result<()> {
        if matches!(self.state, RunState::Steering | RunState::Running) {
            self.state = RunState::Stopped;
        }
        if std::mem::replace(&mut self.host, HostState::Stopped) != HostState::Stopped {
            self.live()?.stop_host()?;
        }
        self.plan.until_launch = false;
        self.tell_driver()
    }

    /// So that the user looks at one moment. Otherwise it runs on until it is first looked at.
    pub fn stop_gpu(&self) {
        let _ = self.machine.live().map(|live| live.suspend_gpu());
    }

    pub fn is_gpu_running(&self) -> bool {
        self.machine.live().is_some_and(|live| live.is_gpu_running())
    }

    /// The way that a client leaves it in by just going away.
    pub fn usual_departure(&self) -> Departure {
        if self.machine.is_attached() { Departure::Detach } else { Departure::Kill }
    }

    pub(crate) fn interrupt(&mut self) -> Result<Stop> {
        self.halt()?;
        let fault = if self.machine.is_live() { self.last_look_for_fault() } else { None };
        Ok(fault.map_or(Stop::Interrupted, Stop::Fault))
    }

    /// Stops a monitored process and attaches to its driver. After a failure its host can still be examined.
    pub(crate) fn take_over(&mut self) -> Result<()> {
        self.state = RunState::Stopped;
        self.live()?.take_over().and_then(|()| self.come_back())
    }

    /// The only way to leave a process. The driver forgets a fault then, so this is the last chance to find one.
    pub(crate) fn leave(&mut self, how: Departure) {
        let Some(live) = self.machine.live().cloned().filter(|_| !self.is_gone()) else { return };
        let _ = self.halt();
        let known = self.faults.reported.len();
        let has_gpu = !live.contexts().is_empty() || self.hold.is_some();
        while has_gpu && self.last_look_for_fault().is_some() {}
        // A faulted process that is handed back would go on as if all were well.
        let hands_back = matches!(how, Departure::HandBack { .. });
        let stays = hands_back && !self.faults.reported.is_empty();
        let runs_on = how != Departure::Kill && !stays;
        let faults = self.faults.reported[if runs_on { 0 } else { known }..].iter();
        self.notices.extend(faults.map(|fault| Notice::LeftAfterFault { fault: fault.clone(), runs_on }));
        if stays {
            return;
        }
        if !hands_back {
            self.tell_of_watched_kernels();
            let failure = runs_on.then(|| self.leave_patches(&live).err()).flatten();
            self.notices.extend(failure.map(|error| Notice::Failed("turning the stubs off", error)));
        }
        self.machine.forget_modules(|_| true);
        self.machine.forget_readings();
        let (left, state) = match how {
            Departure::Detach => (live.detach(), RunState::Gone),
            Departure::Kill => (live.kill(), RunState::Gone),
            Departure::HandBack { is_after_signal } => (live.hand_back(is_after_signal), RunState::Monitored),
        };
        (self.state, self.hold) = (state, None);
        self.notices.extend(left.err().filter(|_| runs_on).map(|error| Notice::Failed("detaching", error)));
    }

    /// Never waits for the program.
    pub(crate) fn advance(&mut self, condition: Condition) -> Result<Progress> {
        self.mention_unreliable_launches();
        let progress = match self.machine.live().cloned() {
            Some(live) => self.work(&live, condition),
            None => self.play(condition),
        };
        tracing::debug!(?progress);
        progress
    }

    /// Stops the host. The likeliest cause of an error is that the program has just ended.
    pub(crate) fn come_to_rest(&mut self, stop: Result<Stop>) -> Stop {
        let _ = self.halt();
        let stop = stop.unwrap_or_else(|error| {
            while let Some(Ok(Some(event))) = self.machine.live().map(|live| live.next_event()) {
                match event {
                    Event::Host(host::Event::Exited(exit)) => return Stop::Exited(exit),
                    other => self.deferred.push_back(other),
                }
            }
            match error {
                Error::Worker(_) | Error::Timeout { .. } | Error::DriverHung { .. } => Stop::Lost(error),
                _ => Stop::Failed(error),
            }
        });
        self.notices.extend(self.cuda_start.notice_at(&stop, self.pid()));
        match &stop {
            Stop::Exited(_) | Stop::Lost(_) => {
                self.state = RunState::Gone;
                self.tell_of_watched_kernels();
                self.notices.extend(self.faults.reported.iter().cloned().map(Notice::EndedAfterFault));
            }
            Stop::GpuUnusable(_, error) => self.state = RunState::Unusable(error.clone()),
            _ => {}
        }
        stop
    }

    /// Whatever fails here is tried again after the next resume.
    fn work(&mut self, live: &Live, condition: Condition) -> Result<Progress> {
        if self.hold == Some(Hold::Loading) {
            let was_running = live.is_gpu_running();
            self.locations.plant(live, &self.steering.targets, None)?;
            // The driver may have wanted the GPU suspended for that.
            if live.is_gpu_running() != was_running {
                self.steer_again();
            }
            live.release()?;
            self.hold = None;
        }
        if let Some(event) = live.next_event()? {
            return self.on_event(live, event);
        }
        if let Some(stop) = self.due.take() {
            return Ok(Progress::Stopped(stop));
        }
        if self.awaits_bell() && self.hold.is_none() && live.has_rung() {
            live.suspend_for_bell()?;
            self.steer_again();
        }
        match (&self.state, self.host, &mut self.plan.host) {
            (RunState::Steering, ..) => match self.steer(live, condition)? {
                Some(progress) => return Ok(progress),
                None => self.state = RunState::Running,
            },
            (RunState::Running, ..) if self.hold.is_some() && !live.is_gpu_suspended() => {
                live.release()?;
                self.hold = None;
                self.faults
                    .keep_devices(|device| live.contexts().iter().any(|context| context.device == device));
            }
            (RunState::Running, HostState::AtExit, _) => {
                live.proceed()?;
                self.host = HostState::Running;
            }
            (RunState::Running, HostState::Stopped, Some(resume)) => {
                live.resume_host(resume)?;
                resume.actions.iter_mut().for_each(|(_, action)| action.signal = None);
                self.host = HostState::Running;
            }
            _ => return Ok(Progress::Waiting),
        }
        Ok(Progress::Working)
    }

    /// Then [`Self::advance`] is to be called now and then. Only a stub can tell a warp that has been seen from a new
    /// one, if the driver does not take it past its breakpoint.
    pub(crate) fn awaits_bell(&self) -> bool {
        matches!(self.state, RunState::Running)
            && !self.locations.has_breakpoints()
            && self.machine.live().is_some_and(|live| live.has_bells() && live.is_gpu_running())
    }

    fn is_resumed(&self, tid: Tid) -> bool {
        let is_named = |resume: &host::Resume| resume.actions.iter().any(|(resumed, _)| *resumed == tid);
        self.is_monitored() || self.plan.host.as_ref().is_some_and(|it| it.others || is_named(it))
    }

    fn on_event(&mut self, live: &Live, event: Event) -> Result<Progress> {
        let host_runs = self.host == HostState::Running;
        let stop = match event {
            Event::Host(host::Event::Stopped { tid, .. })
            | Event::Exiting(tid)
            | Event::ApiFailure(tid, _)
            | Event::GpuUnusable(tid, _)
                if !self.is_resumed(tid) =>
            {
                self.deferred.push_back(event);
                None
            }
            Event::Host(host::Event::Stopped { tid, cause: Cause::Breakpoint })
                if self.is_at_meeting_point(live, tid) =>
            {
                self.meet(live, tid)?;
                host_runs.then(|| live.proceed()).transpose().map(|_| None)?
            }
            // It can have come together with the last stop, and then comes again.
            Event::Host(host::Event::Stopped { tid, cause: Cause::Breakpoint })
                if self.is_in_stub_with_twin(live.host().registers(tid)?.pc()) =>
            {
                host_runs.then(|| live.proceed()).transpose().map(|_| None)?
            }
            Event::Host(host::Event::Stopped { tid, cause }) if self.is_echo_of_interrupt(tid, &cause) => {
                host_runs.then(|| live.proceed()).transpose().map(|_| None)?
            }
            Event::Host(host::Event::Stopped { tid, cause }) => {
                if matches!(cause, Cause::Exec(_)) {
                    self.patching = Patching::default();
                }
                Some(Stop::Host(tid, cause))
            }
            Event::Host(host::Event::Exited(exit)) => Some(Stop::Exited(exit)),
            Event::Host(host::Event::NothingRunning) => Some(Stop::NothingRunning),
            Event::Host(host::Event::Hook { .. }) => None,
            Event::ChildStartsCuda(pid) => {
                self.cuda_start.note_start();
                return Ok(Progress::ChildStartsCuda(pid));
            }
            Event::FaultAnnounced => Some(Stop::FaultAnnounced),
            Event::FaultsUnannounced => self.tell(Notice::FaultsUnannounced),
            Event::LaunchRefused(record, stack) => RefusedLaunch::new(&self.machine, &record, stack)
                .and_then(|it| self.tell(Notice::LaunchRefused(it))),
            Event::HostCrashed(crash) => self.tell(Notice::HostCrashed(HostCrash::new(crash))),
            Event::GpuUnusable(tid, error) => Some(Stop::GpuUnusable(tid, error)),
            Event::Exiting(_) => {
                self.host = if host_runs { HostState::AtExit } else { self.host };
                self.before_teardown()
            }
            Event::Changed { loaded, unloaded, ends_context, is_held } => {
                self.cuda_start.note_start();
                self.notices
                    .extend(self.role.is_guarded.then(|| self.cuda_start.check_guard(live.pid())).flatten());
                if is_held {
                    self.hold = Some(if ends_context { Hold::EndingContext } else { Hold::Loading });
                }
                self.forget_patches(live, &unloaded);
                let stop = ends_context.then(|| self.before_teardown()).flatten();
                self.machine.forget_modules(|module| unloaded.contains(module));
                unloaded.into_iter().for_each(|module| self.locations.forget_module(module));
                return Ok(stop.map_or(Progress::CodeLoaded(loaded), Progress::Stopped));
            }
            Event::GpuStopped => {
                self.steer_again();
                None
            }
            Event::Launch { .. } if std::mem::take(&mut self.plan.until_launch) => {
                self.due = Some(Stop::Launching);
                self.tell_driver().map(|()| None)?
            }
            Event::Launch { .. } if self.role.is_muted || self.is_in_meeting() => None,
            Event::Launch { device, module, entry } => self.expect_launch(device, module, entry).and(None),
            Event::ApiFailure(tid, text) if self.settings.stop_at_api_failures => {
                Some(Stop::ApiFailure(tid, text))
            }
            Event::ApiFailure(_, text) => {
                host_runs.then(|| live.proceed()).transpose()?;
                self.tell(Notice::ApiFailure(text))
            }
            Event::DriverError(code) => self.tell(Notice::DriverError(code.to_string())),
        };
        Ok(stop.map_or(Progress::Working, Progress::Stopped))
    }

    fn tell(&mut self, notice: Notice) -> Option<Stop> {
        self.notices.push(notice);
        None
    }

    /// The driver swallows a fault whose warp has exited, and takes it along with its context.
    fn before_teardown(&mut self) -> Option<Stop> {
        self.steer_again();
        self.collect_census();
        self.last_look_for_fault().map(Stop::Fault).or(self.plan.until_teardown.then_some(Stop::Teardown))
    }
}
