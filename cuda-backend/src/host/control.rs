//! Decides which threads run, and which event is reported.

use super::child::Held;
use super::error::unless_killed;
use super::memory::Owner;
use super::process::Life;
use super::status::LONGEST_STOP;
use super::sys::{Restart, SignalInfo};
use super::task::{State, Stop, Task};
use super::{Action, Cause, Event, HostAddress, HostError, Process, Result, Resume, ResumeKind, Tid};

const SYSCALL: [u8; 2] = [0x0f, 0x05];

/// What a thread needs next.
#[derive(PartialEq)]
enum Need {
    Nothing,
    Start,
    Report(Event),
    StepOver(HostAddress),
    FinishVfork,
}

impl Process {
    /// Call `poll` right afterwards: if one of the threads has an event pending, none is started.
    pub fn resume(&mut self, resume: &Resume) -> Result<()> {
        if self.running {
            return Err(HostError::Running);
        }
        let mut signals = resume.actions.iter().filter_map(|(_, action)| action.signal);
        if let Some(signal) = signals.find(|signal| !(1..=64).contains(&signal.0)) {
            return Err(HostError::NoSignal(signal));
        }
        (self.new_threads_run, self.held) = (resume.others, None);
        let default = resume.others.then_some(Action { kind: ResumeKind::Continue, signal: None });
        for task in self.tasks.values_mut() {
            let named = resume.actions.iter().find(|(tid, _)| *tid == task.tid);
            assign(task, named.map(|(_, action)| *action).or(default))?;
        }
        self.proceed()
    }

    /// Goes on with the last `Resume` after a hook, a breakpoint to pass over, or `stop`. Call `poll` right
    /// afterwards.
    pub fn proceed(&mut self) -> Result<()> {
        if self.life == Life::Gone {
            return Err(HostError::Exited);
        }
        self.running = true;
        self.lend_terminal();
        self.advance()
    }

    /// Stops every thread. Whatever happened meanwhile stays pending.
    pub fn stop(&mut self) -> Result<()> {
        self.stop_tasks()?;
        self.note_stopped();
        Ok(())
    }

    /// Does what the threads' statuses call for. With an event, every thread is stopped.
    pub fn poll(&mut self) -> Result<Option<Event>> {
        self.absorb_available()?;
        while self.running && self.life == Life::Traced {
            self.advance()?;
            let Some((witness, event)) = self.next_event() else { break };
            // Nothing that a thread has to say counts if the whole process is on its way out.
            if self.tasks.get_mut(&witness).map_or(Ok(false), Task::confirm_stop)? {
                self.note_reported(witness, &event);
                return Ok(Some(event));
            }
            self.stop_tasks()?;
        }
        let Life::Exited(exit) = self.life else { return Ok(None) };
        self.life = Life::Gone;
        self.note_stopped();
        Ok(Some(Event::Exited(exit)))
    }

    /// Leaves either every thread stopped, with an event to report, or those running that should.
    pub(super) fn advance(&mut self) -> Result<()> {
        while self.tasks.values().any(|task| !matches!(self.need(task), Need::Nothing | Need::Start)) {
            self.stop_tasks()?;
            self.pass_hooks_if_free();
            let step_over = self.tasks.values().find_map(|task| match self.need(task) {
                Need::StepOver(address) => Some((task.tid, address)),
                _ => None,
            });
            match step_over {
                Some((tid, address)) => self.step_over(tid, address)?,
                None if self.tasks.values().any(|task| matches!(self.need(task), Need::Report(_))) => {
                    return Ok(());
                }
                None => {}
            }
        }
        let ready = self.tasks.values().filter(|task| self.need(task) == Need::Start);
        let mut ready: Vec<_> = ready.map(|task| (!task.is_asked_to_step(), task.tid)).collect();
        // Those that step go first, so that a busy breakpoint in another thread does not starve them.
        ready.sort();
        ready.into_iter().try_for_each(|(_, tid)| self.start(tid))
    }

    fn need(&self, task: &Task) -> Need {
        let is_free = self.free_run.is_some();
        match task.state {
            State::Stopped(Stop::Vfork(_)) => return Need::FinishVfork,
            State::Stopped(_) if is_free && !task.parked && task.pending.is_none() => {}
            State::Stopped(_) if !is_free && task.kind.is_some() => {}
            _ => return Need::Nothing,
        }
        let tid = task.tid;
        match &task.pending {
            Some(Cause::Watchpoint(watchpoint)) if !self.debug_registers.contains(*watchpoint) => {}
            Some(Cause::Caught(catch)) if !self.catches.has(*catch) => {}
            Some(cause) => return Need::Report(Event::Stopped { tid, cause: cause.clone() }),
            None => {}
        }
        let Some(visit) = task.visit.filter(|visit| self.memory.is_planted(visit.address)) else {
            return Need::Start;
        };
        if is_free && self.memory.has_trap(visit.address, Owner::ExitHook) {
            Need::Nothing
        } else if !visit.hook_seen && self.memory.has_hook(visit.address) {
            Need::Report(Event::Hook { tid, address: visit.address })
        } else if !visit.breakpoint_seen && !is_free && self.memory.has_trap(visit.address, Owner::Client) {
            Need::Report(Event::Stopped { tid, cause: Cause::Breakpoint })
        } else {
            Need::StepOver(visit.address)
        }
    }

    /// A free run notes hooks instead of reporting them.
    fn pass_hooks_if_free(&mut self) {
        while self.free_run.is_some()
            && let Some((tid, Event::Hook { address, .. })) = self.next_event()
            && let Some(visit) = self.tasks.get_mut(&tid).and_then(|task| task.visit.as_mut())
        {
            visit.hook_seen = true;
            self.passed_hooks.extend(self.registers(tid).ok().map(|registers| (address, registers)));
        }
    }

    /// The event, and a stopped thread that it concerns.
    fn next_event(&self) -> Option<(Tid, Event)> {
        let events = self.tasks.values().filter_map(|task| match self.need(task) {
            Need::Report(event) => Some((task, event)),
            _ => None,
        });
        let first =
            events.min_by_key(|(task, _)| (Some(task.tid) != self.last_reported, !task.is_asked_to_step()));
        if let Some((task, event)) = first {
            return Some((task.tid, event));
        }
        let idle = self.tasks.values().all(|task| task.is_stopped() || task.state == State::Exiting);
        let witness = self.tasks.values().find(|task| idle && task.is_stopped())?;
        Some((witness.tid, Event::NothingRunning))
    }

    fn note_reported(&mut self, tid: Tid, event: &Event) {
        self.note_stopped();
        self.last_reported = Some(tid);
        let Some(task) = self.tasks.get_mut(&tid) else { return };
        match (event, &mut task.visit) {
            (Event::Hook { .. }, Some(visit)) => visit.hook_seen = true,
            (Event::Stopped { cause: Cause::Breakpoint, .. }, Some(visit)) => visit.breakpoint_seen = true,
            (Event::Stopped { .. }, _) => task.pending = None,
            _ => {}
        }
    }

    fn note_stopped(&mut self) {
        self.running = false;
        self.take_terminal_back();
    }

    fn start(&mut self, tid: Tid) -> Result<()> {
        let is_free = self.free_run.is_some();
        let is_caller = self.free_run.as_ref().is_some_and(|free_run| free_run.is_caller(tid));
        let follows_syscalls = self.follows_syscalls();
        let Some(task) = self.tasks.get_mut(&tid) else { return Ok(()) };
        task.install(&self.debug_registers)?;
        (task.visit, task.pending, task.follows_syscalls) = (None, None, follows_syscalls);
        // Nobody tends a child during a free run.
        if let Some(Held::Kept(newborn)) = task.child.take().filter(|_| !is_free) {
            self.newborns.push(newborn);
        }
        let how = match task.state {
            _ if is_free => Restart::Continue,
            State::Stopped(Stop::Group(signal)) if self.passed_signals.contains(&signal) => {
                if let (Some(terminal), Ok(signal)) = (&mut self.terminal, signal.0.try_into())
                    && tid == self.pid
                {
                    terminal.relay_stop(signal);
                }
                Restart::Listen
            }
            _ if task.is_asked_to_step() => Restart::Step,
            _ => task.way_to_run(),
        };
        // A handler must interrupt the thread's own work, and not our call.
        if is_caller { task.restart(how, None) } else { task.restart_with_signals(self.pid, how) }
    }

    /// Runs the instruction under an int3, while no other thread can slip past. A signal may come first, in
    /// which case the visit stays.
    fn step_over(&mut self, tid: Tid, address: HostAddress) -> Result<()> {
        // A system call may block until another thread acts, so go only as far as its entry.
        let is_syscall = self.memory.read_array(address.0).is_ok_and(|bytes| bytes == SYSCALL);
        let follows_syscalls = self.follows_syscalls();
        let Some(task) = self.tasks.get_mut(&tid) else { return Ok(()) };
        task.install(&self.debug_registers)?;
        (task.pending, task.follows_syscalls) = (None, follows_syscalls);
        self.memory.lift_one(address);
        let mut result = task.restart(if is_syscall { Restart::UntilSyscall } else { Restart::Step }, None);
        let is_under_way = |task: &Task| !task.is_stopped() && task.visit.is_some();
        while result.is_ok() && self.tasks.get(&tid).is_some_and(is_under_way) {
            // It has fetched the instruction, which can wait for a page from a file server.
            if self.absorb_next(LONGEST_STOP).map_err(|error| result = Err(error)) == Ok(false) {
                break;
            }
        }
        // This fails only if the memory is gone.
        let _ = self.memory.refresh(address);
        result
    }
}

/// Takes in what a `Resume` says about one thread.
fn assign(task: &mut Task, action: Option<Action>) -> Result<()> {
    task.kind = action.map(|action| action.kind);
    if let Some(visit) = &mut task.visit {
        visit.breakpoint_seen = false;
    }
    let Some(action) = action else { return Ok(()) };
    if task.pending == Some(Cause::Stepped) && unless_killed(task.has_arrived())? != Some(true) {
        task.pending = None;
    }
    // The client cannot be deciding about a signal that it has not heard of.
    let decided = if matches!(task.pending, Some(Cause::Signal(_))) { None } else { task.caught.take() };
    if let Some(signal) = action.signal {
        let original = decided.filter(|info| info.signal() == signal);
        task.to_deliver.push(original.unwrap_or_else(|| SignalInfo::from_us(signal)));
    }
    Ok(())
}
