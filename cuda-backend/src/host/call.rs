//! Running the program for our own ends, unseen by the client: free runs and function calls.

use std::ffi::CStr;
use std::time::{Duration, Instant};

use super::error::unless_killed;
use super::memory::{Lifted, Owner};
use super::process::Life;
use super::sys::{self, General, RegisterSet, SignalInfo};
use super::task::{State, Task, has_timeout, is_blocked};
use super::{Cause, HostAddress, HostError, Process, Registers, Result, Signal, Tid, auxv, auxv_value};

const RED_ZONE: u64 = 128;
const DIRECTION_FLAG: u64 = 1 << 10;
/// A call that takes longer is taken to wait for a lock that another thread holds.
const LONGEST_ALONE: Duration = Duration::from_secs(1);

/// A time in which all threads run and nothing is reported.
#[derive(Default)]
pub(super) struct FreeRun {
    call: Option<Call>,
    /// Signals that the client has to hear of. They are sent again afterwards.
    deferred: Vec<(Tid, SignalInfo)>,
    fault_in_call: Option<Signal>,
}

#[derive(Clone, Copy)]
struct Call {
    tid: Tid,
    return_address: HostAddress,
    stack_after_return: u64,
    /// Until then the other threads stay where they are.
    alone_until: Option<Instant>,
}

impl FreeRun {
    pub fn is_caller(&self, tid: Tid) -> bool {
        self.call.is_some_and(|call| call.tid == tid)
    }

    pub fn is_return(&self, tid: Tid, registers: &General) -> bool {
        let place = (tid, registers[Registers::RIP], registers[Registers::RSP]);
        self.call.is_some_and(|call| place == (call.tid, call.return_address.0, call.stack_after_return))
    }

    pub fn absorb_signal(&mut self, task: &mut Task, info: SignalInfo, is_passed: bool) {
        let is_caller = self.is_caller(task.tid);
        // abort() raises its signal again and again until the process dies, so it cannot be put off.
        let is_abort = info.signal().0 == libc::SIGABRT;
        if is_caller && (info.is_fault() || is_abort && info.code() == libc::SI_TKILL) {
            self.fault_in_call = Some(info.signal());
            task.parked = true;
        } else if is_passed {
            task.to_deliver.push(info);
        } else if info.is_fault() {
            // It faults again when it is next resumed, and that is reported.
            task.parked = true;
        } else if is_abort && !is_caller {
            task.caught = Some(info);
            task.pending = Some(Cause::Signal(info.signal()));
        } else {
            self.deferred.push((task.tid, info));
        }
    }
}

/// What a call changes in its thread.
struct Saved {
    general: General,
    extended_set: RegisterSet,
    extended: Vec<u8>,
    /// The int3 at the return address unblocks SIGTRAP.
    signal_mask: u64,
}

impl Saved {
    fn of(task: &Task) -> Result<Self> {
        let tid = task.tid;
        let general = task.starting_afresh(sys::general(tid)?);
        let fetch = |set| sys::register_set(tid, set).map(|bytes| (set, bytes));
        let (extended_set, extended) = fetch(RegisterSet::Xsave).or_else(|_| fetch(RegisterSet::Fxsave))?;
        Ok(Self { general, extended_set, extended, signal_mask: sys::signal_mask(tid)? })
    }

    fn restore(self, tid: Tid) -> Result<()> {
        sys::set_general(tid, self.general)?;
        sys::set_register_set(tid, self.extended_set, &self.extended)?;
        sys::set_signal_mask(tid, self.signal_mask)
    }
}

impl Process {
    /// Calls a function without arguments in one thread, while the others run as in `run_freely`. Returns
    /// its rax, with every thread stopped and that one as it was before.
    pub fn call(&mut self, function: HostAddress, deadline: Instant) -> Result<u64> {
        self.call_avoiding(function, deadline, &[])
    }

    /// As `call`, but never in one of the `unfit` threads.
    pub fn call_avoiding(&mut self, function: HostAddress, deadline: Instant, unfit: &[Tid]) -> Result<u64> {
        if self.running {
            return Err(HostError::Running);
        }
        let tid = self.choose_caller(unfit).ok_or(HostError::NoCaller)?;
        self.call_in(tid, function, (c"", 0), None, deadline)
    }

    /// Calls a function of a text and a number in that thread. The others run only if it takes long, since they
    /// would pass their breakpoints.
    pub fn call_alone(
        &mut self,
        tid: Tid,
        function: HostAddress,
        arguments: (&CStr, u64),
        deadline: Instant,
    ) -> Result<u64> {
        self.call_in(tid, function, arguments, Some(Instant::now() + LONGEST_ALONE), deadline)
    }

    fn call_in(
        &mut self,
        tid: Tid,
        function: HostAddress,
        (text, number): (&CStr, u64),
        alone_until: Option<Instant>,
        deadline: Instant,
    ) -> Result<u64> {
        let saved = Saved::of(self.stopped_task(tid)?)?;
        // Code that is sure to exist, and never runs again.
        let entry = auxv_value(&auxv(self.pid)?, libc::AT_ENTRY).ok_or(HostError::Exited)?;
        let text = text.to_bytes_with_nul();
        let stack = saved.general[Registers::RSP].wrapping_sub(RED_ZONE + text.len() as u64) & !15;
        let call = Call { tid, return_address: HostAddress(entry), stack_after_return: stack, alone_until };
        self.memory.write(HostAddress(stack), text)?;

        let mut registers = saved.general;
        registers[Registers::RIP] = function.0;
        registers[Registers::RSP] = stack.wrapping_sub(8);
        (registers[Registers::RDI], registers[Registers::RSI], registers[Registers::RAX]) =
            (stack, number, 0);
        registers[Registers::EFLAGS] &= !DIRECTION_FLAG;
        // Otherwise the kernel moves the pc back, to restart the system call that the thread was in.
        registers[Registers::ORIG_RAX] = u64::MAX;
        self.memory.write(HostAddress(registers[Registers::RSP]), &entry.to_ne_bytes())?;
        self.memory.set_trap(call.return_address, Owner::Return, true)?;

        let task = self.tasks.get_mut(&tid).ok_or(HostError::NoThread(tid))?;
        let (pending, visit) = (task.pending.take(), task.visit.take());
        let outcome = sys::set_general(tid, registers).and_then(|()| self.run_call(call, function, deadline));
        self.memory.set_trap(call.return_address, Owner::Return, false)?;
        // Only an exec leaves something pending, and the old registers mean nothing after it.
        if let Some(task) =
            self.tasks.get_mut(&tid).filter(|task| task.is_stopped() && task.pending.is_none())
        {
            (task.pending, task.visit) = (pending, visit);
            unless_killed(saved.restore(tid))?;
        }
        outcome
    }

    /// Lets all threads run until `done`, which is asked about every millisecond. Returns with them stopped,
    /// and false after the deadline, an exit or an exec. `poll` reports the last two.
    ///
    /// Breakpoints and watchpoints are ignored, hooks go to `passed_hooks`, and signals that are not passed
    /// are reported after the next `resume`.
    pub fn run_freely(&mut self, deadline: Instant, done: impl FnMut(&Process) -> bool) -> Result<bool> {
        if self.running {
            return Err(HostError::Running);
        }
        Ok(self.run_unseen(None, deadline, done)?.0)
    }

    /// Keeps a thread where it is in every `call` and `run_freely`, until the next `resume`.
    pub fn hold(&mut self, tid: Option<Tid>) {
        self.held = tid;
    }

    /// The hooks that threads went through during `call` and `run_freely`, and their registers there.
    pub fn passed_hooks(&self) -> &[(HostAddress, Registers)] {
        &self.passed_hooks
    }

    pub fn take_passed_hooks(&mut self) -> Vec<(HostAddress, Registers)> {
        std::mem::take(&mut self.passed_hooks)
    }

    /// A thread that is blocked in a system call is the least likely to hold a lock that the function needs.
    fn choose_caller(&self, unfit: &[Tid]) -> Option<Tid> {
        let stopped = self
            .tasks
            .values()
            .filter(|task| task.is_stopped() && !unfit.contains(&task.tid) && self.held != Some(task.tid));
        let ranked = stopped.filter_map(|task| {
            let registers = sys::general(task.tid).ok()?;
            let was_woken = registers[Registers::ORIG_RAX] as i64 >= 0
                && registers[Registers::RAX] as i64 == -i64::from(libc::EINTR);
            let is_busy = !is_blocked(&registers) && !was_woken;
            // A thread that waits for one lock may well hold another.
            let in_futex = registers[Registers::ORIG_RAX] == libc::SYS_futex as u64;
            Some((is_busy, in_futex, has_timeout(&registers), task.tid != self.pid, task.tid))
        });
        ranked.min().map(|(.., tid)| tid)
    }

    fn run_call(&mut self, call: Call, function: HostAddress, deadline: Instant) -> Result<u64> {
        let is_over = |process: &Self| {
            process.tasks.get(&call.tid).is_none_or(|task| task.parked || task.state == State::Exiting)
        };
        let (_, free_run) = self.run_unseen(Some(call), deadline, is_over)?;
        if let Some(signal) = free_run.fault_in_call {
            return Err(HostError::CallFaulted { function, signal });
        }
        if !self.stopped_task(call.tid).is_ok_and(|task| task.pending.is_none()) {
            return Err(HostError::CallLost(function));
        }
        let registers = sys::general(call.tid)?;
        if free_run.is_return(call.tid, &registers) {
            Ok(registers[Registers::RAX])
        } else {
            Err(HostError::CallTimedOut(function))
        }
    }

    fn run_unseen(
        &mut self,
        call: Option<Call>,
        deadline: Instant,
        mut done: impl FnMut(&Process) -> bool,
    ) -> Result<(bool, FreeRun)> {
        let mut free_run = FreeRun { call, ..FreeRun::default() };
        let alone_until = call.and_then(|call| call.alone_until);
        for task in self.tasks.values_mut() {
            task.parked = self.held == Some(task.tid);
            // A thread that stayed stopped could hold a lock that the others need.
            if let Some(Cause::Signal(_)) = task.pending.take_if(|cause| !matches!(cause, Cause::Exec(_)))
                && let Some(info) = task.caught.take()
            {
                free_run.absorb_signal(task, info, false);
            }
        }
        let is_bystander =
            |task: &&Task| alone_until.is_some() && !task.parked && !free_run.is_caller(task.tid);
        let bystanders = Vec::from_iter(self.tasks.values().filter(is_bystander).map(|task| task.tid));
        self.park(&bystanders, true);
        self.free_run = Some(free_run);
        self.memory.lift(Lifted::Clients);
        self.lend_terminal();
        self.running = true;

        let mut finished = self.run_until(alone_until.unwrap_or(deadline), &mut done);
        if alone_until.is_some() && matches!(finished, Ok(false)) {
            self.park(&bystanders, false);
            finished = self.run_until(deadline, done);
        }
        let stopped = self.stop();

        self.running = false;
        self.memory.lift(Lifted::None);
        let mut free_run = self.free_run.take().unwrap_or_default();
        self.tasks.values_mut().for_each(|task| task.parked = false);
        for (tid, info) in std::mem::take(&mut free_run.deferred) {
            // If its thread has exited, another gets it.
            let stopped = self.tasks.values_mut().filter(|task| task.is_stopped());
            if let Some(task) = stopped.min_by_key(|task| task.tid != tid) {
                task.resend(self.pid, info, true)?;
            }
        }
        stopped?;
        Ok((finished?, free_run))
    }

    fn park(&mut self, threads: &[Tid], is_parked: bool) {
        self.tasks.values_mut().filter(|it| threads.contains(&it.tid)).for_each(|it| it.parked = is_parked);
    }

    fn run_until(&mut self, deadline: Instant, mut done: impl FnMut(&Process) -> bool) -> Result<bool> {
        // An attach waits for each of the program's modules in turn, so it takes many times this.
        const PAUSE: Duration = Duration::from_micros(100);
        loop {
            self.absorb_available()?;
            let has_execed = self.tasks.values().any(|task| matches!(task.pending, Some(Cause::Exec(_))));
            if self.life != Life::Traced || has_execed {
                return Ok(false);
            }
            self.advance()?;
            if done(self) {
                return Ok(true);
            }
            if Instant::now() >= deadline {
                return Ok(false);
            }
            std::thread::sleep(PAUSE);
        }
    }
}
