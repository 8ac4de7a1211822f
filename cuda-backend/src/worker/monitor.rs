//! Watches a process that runs at full speed, without the debugger API.
//!
//! With `CUDA_DEVICE_WAITS_ON_EXCEPTION`, a thread of the driver prints a line on a fault and waits for a
//! debugger. The program may meanwhile have been told that all is well, so a thread that is about to end the
//! process or a context is held until the driver has had the time to notice.

use std::ffi::CStr;
use std::time::{Duration, Instant};

use super::libcuda::{LONGEST_TEXT, Libcuda, read_text};
use crate::error::{Error, Result};
use crate::host::{
    Action, Cause, Crash, Event, HostAddress, Process, Registers, Resume, ResumeKind, Signal, Stacks, Tid,
    exits_of, is_driver_busy, is_reserved, own_library,
};
use crate::live::Presence;
use crate::live::protocol::Notice;

const WAITING_MESSAGE: &str = "CUDA_DEVICE_WAITS_ON_EXCEPTION is set";
/// It says that it is "Disabling" this if it is to write a dump, or if another tool is loaded.
const WAITING_FEATURE: &str = "attach on exception";
/// With the GPU to itself, driver 580 noticed within 1 ms.
const HOLD: Duration = Duration::from_millis(10);
/// On a busy machine the driver's thread may still be waiting for a processor.
const LONGEST_HOLD: Duration = Duration::from_secs(1);
const CRASHES: [i32; 5] = [libc::SIGABRT, libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE];

struct Held {
    tid: Tid,
    /// It gets this when it goes on.
    signal: Option<Signal>,
    since: Instant,
    until: Instant,
}

pub(super) struct Monitor {
    /// The driver's own way to `fprintf`.
    print: HostAddress,
    /// Our own library calls these two.
    refusal: Option<HostAddress>,
    overrun: Option<HostAddress>,
    presence: Option<HostAddress>,
    exits: Vec<HostAddress>,
    context_ends: Vec<HostAddress>,
    held: Vec<Held>,
    /// The signals that come right after a report have waited for it already.
    handed_back: Option<Instant>,
    /// False while the process is being examined.
    pub is_watching: bool,
}

impl Monitor {
    /// Finds the places for hooks, without touching the process.
    pub fn plan(pid: Tid, is_after_signal: bool) -> Result<Self> {
        let libcuda = Libcuda::find(pid)?.ok_or(Error::missing("CUDA"))?;
        let (print, context_ends) = (libcuda.import("fprintf")?, libcuda.context_ends());
        let (handed_back, own_library) = (is_after_signal.then(Instant::now), own_library(pid));
        let own_symbol = |name| own_library.as_ref()?.symbol(name);
        Ok(Self {
            handed_back,
            print,
            refusal: own_symbol("warpscope_launch_refused"),
            overrun: own_symbol("warpscope_overrun_found"),
            presence: own_symbol(Presence::SYMBOL),
            exits: exits_of(pid)?,
            context_ends,
            held: Vec::new(),
            is_watching: false,
        })
    }

    /// Comes before a detach from the driver, so that no fault is announced unheard.
    pub fn listen(&self, process: &mut Process) -> Result<()> {
        Ok(process.set_hook(self.print, true)?)
    }

    /// What the driver has announced during a detach.
    pub fn overheard(&self, process: &mut Process) -> Option<Notice> {
        let prints = process.take_passed_hooks().into_iter().filter(|(address, _)| *address == self.print);
        prints.filter_map(|(_, registers)| announcement(process, &registers)).next()
    }

    /// Lets the stopped process run, unless it has faulted already.
    pub fn start(&mut self, process: &mut Process, has_faulted: bool) -> Result<()> {
        self.is_watching = !has_faulted;
        self.listen(process)?;
        self.hook_ends(process, true)?;
        self.hook_own_library(process, true)?;
        let others = (1..=64).map(Signal).filter(|it| !it.is_request_to_end() && !CRASHES.contains(&it.0));
        process.pass_signals(&Vec::from_iter(others));
        if has_faulted { Ok(()) } else { self.resume(process, Vec::new()) }
    }

    /// Leaves the process stopped.
    pub fn pause(&mut self, process: &mut Process) -> Result<()> {
        process.stop()?;
        self.is_watching = false;
        process.set_hook(self.print, false)?;
        self.hook_own_library(process, false)?;
        // A thread that another signal has interrupted may hold a lock that the attach needs.
        let is_ending = |held: &&Held| held.signal.is_none_or(|signal| CRASHES.contains(&signal.0));
        process.hold(self.held.iter().find(is_ending).map(|held| held.tid));
        Ok(())
    }

    /// For the first resume after [`Self::pause`], which would otherwise drop the signals that have been held back.
    pub fn add_held_signals(&mut self, resume: &mut Resume) {
        let delivery = |Held { tid, signal, .. }| (tid, Action { kind: ResumeKind::Continue, signal });
        resume.actions.extend(self.held.drain(..).map(delivery));
    }

    fn hook_own_library(&self, process: &mut Process, wanted: bool) -> Result<()> {
        Ok(self
            .refusal
            .into_iter()
            .chain(self.overrun)
            .try_for_each(|hook| process.set_hook(hook, wanted))?)
    }

    fn hook_ends(&self, process: &mut Process, wanted: bool) -> Result<()> {
        Ok(self
            .exits
            .iter()
            .chain(&self.context_ends)
            .try_for_each(|&end| process.set_exit_hook(end, wanted))?)
    }

    /// Lets every thread run that is not held.
    fn resume(&self, process: &mut Process, mut threads: Vec<(Tid, Option<Signal>)>) -> Result<()> {
        if !self.held.is_empty() {
            let is_free = |tid: &Tid| self.held.iter().all(|held| held.tid != *tid);
            let free = process.threads().into_iter().map(|thread| thread.tid).filter(is_free);
            threads.extend(free.map(|tid| (tid, None)));
        }
        let actions =
            threads.into_iter().map(|(tid, signal)| (tid, Action { kind: ResumeKind::Continue, signal }));
        Ok(process.resume(&Resume { actions: actions.collect(), others: self.held.is_empty() })?)
    }

    /// When [`Self::end_due_hold`] has more to do.
    pub fn deadline(&self) -> Option<Instant> {
        self.held.iter().map(|held| held.until).min().filter(|_| self.is_watching)
    }

    /// After [`Notice::FaultAnnounced`] the process stays stopped.
    pub fn on_event(&mut self, process: &mut Process, event: Event) -> Result<Option<Notice>> {
        let (tid, signal, time) = match event {
            Event::Hook { tid, address } if address == self.print => {
                let mut registers = process.registers(tid)?;
                let notice = announcement(process, &registers);
                // The driver is about to ask the user to attach a debugger, which is what we do.
                if let Some((index, text)) =
                    texts(process, &registers).find(|(_, it)| it.contains(WAITING_MESSAGE))
                    && matches!(notice, Some(Notice::FaultAnnounced))
                    && text.is_ascii()
                    && text.len() < LONGEST_TEXT
                {
                    registers.general[index] += text.len() as u64;
                    let _ = process.set_registers(tid, &registers);
                }
                self.is_watching = !matches!(notice, Some(Notice::FaultAnnounced));
                self.is_watching.then(|| self.resume(process, Vec::new())).transpose()?;
                return Ok(notice);
            }
            Event::Hook { tid, address } if Some(address) == self.refusal => {
                let notice = refusal(process, tid);
                return self.resume(process, Vec::new()).map(|()| notice);
            }
            Event::Hook { tid, address } if Some(address) == self.overrun => {
                let now = Instant::now();
                self.held.insert(0, Held { tid, signal: None, since: now, until: now });
                self.is_watching = false;
                return Ok(Some(Notice::FaultAnnounced));
            }
            Event::Hook { tid, address } => {
                // One hold covers the exit handlers too.
                if self.exits.contains(&address) {
                    self.hook_ends(process, false)?;
                    (self.exits, self.context_ends) = Default::default();
                    // They unload code, which is not worth a call for the debugger.
                    let staying = (Presence::Staying as u32).to_le_bytes();
                    self.presence.iter().try_for_each(|&word| process.write(word, &staying))?;
                }
                (tid, None, HOLD)
            }
            Event::Stopped { tid, cause: Cause::Signal(signal) } => match signal {
                _ if signal.is_request_to_end() => {
                    let has_report =
                        self.handed_back.is_some_and(|when| when.elapsed() < Signal::HOLD_FOR_A_REPORT);
                    if has_report {
                        return self.resume(process, vec![(tid, Some(signal))]).map(|()| None);
                    }
                    (tid, Some(signal), Signal::HOLD_FOR_A_REPORT)
                }
                _ if !catches(process.pid(), signal) => (tid, Some(signal), HOLD),
                _ => return self.resume(process, vec![(tid, Some(signal))]).map(|()| None),
            },
            Event::Stopped { .. } => return self.resume(process, Vec::new()).map(|()| None),
            Event::NothingRunning => return Ok(None),
            Event::Exited(_) => return Ok(Some(Notice::Host(event))),
        };
        let (notice, since) = (signal.and_then(|signal| crash(process, tid, signal)), Instant::now());
        self.held.push(Held { tid, signal, since, until: since + time });
        self.resume(process, Vec::new()).map(|()| notice)
    }

    pub fn end_due_hold(&mut self, process: &mut Process) -> Result<()> {
        let is_due = |held: &Held| self.is_watching && held.until <= Instant::now();
        let Some(index) = self.held.iter().position(is_due) else { return Ok(()) };
        if is_driver_busy(process.pid()) && self.held[index].since.elapsed() < LONGEST_HOLD {
            self.held[index].until += HOLD;
            return Ok(());
        }
        process.stop()?;
        let Held { tid, signal, .. } = self.held.remove(index);
        self.resume(process, vec![(tid, signal)])
    }
}

fn refusal(process: &Process, tid: Tid) -> Option<Notice> {
    let bytes =
        process.read(HostAddress(process.registers(tid).ok()?.general[Registers::RDI]), 16 << 10).ok()?;
    let record = CStr::from_bytes_until_nul(&bytes).ok()?.to_string_lossy().into_owned();
    Some(Notice::LaunchRefused(record, stack_of(process, tid)))
}

/// Other signals come with a word of the program's own, or from outside.
fn crash(process: &Process, tid: Tid, signal: Signal) -> Option<Notice> {
    [libc::SIGSEGV, libc::SIGBUS].contains(&signal.0).then_some(())?;
    let [_, code, address]: [u64; 3] = bytemuck::pod_read_unaligned(process.siginfo(tid).ok()?.get(..24)?);
    let is_of_an_access = (1..libc::SI_KERNEL).contains(&(code as i32));
    let address = is_of_an_access.then(|| (HostAddress(address), is_reserved(process.pid(), address)));
    Some(Notice::HostCrashed(Crash { signal, address, stack: stack_of(process, tid) }))
}

fn stack_of(process: &Process, tid: Tid) -> Option<Stacks> {
    let mut stacks = process.stacks().ok()?;
    stacks.threads.retain(|(thread, _)| thread.tid == tid);
    Some(stacks)
}

/// Virtual machines catch SIGSEGV in the course of their normal work.
fn catches(pid: Tid, signal: Signal) -> bool {
    let status = procfs::process::Process::new(pid.0).and_then(|process| process.status());
    status.is_ok_and(|status| status.sigcgt >> (signal.0 - 1) & 1 == 1)
}

/// Of a thread that is entering `fprintf`, each with its register. The driver's can be the format or an argument.
fn texts(process: &Process, registers: &Registers) -> std::vec::IntoIter<(usize, String)> {
    let text = |index: usize| Some((index, read_text(process, HostAddress(registers.general[index]))?));
    Vec::from_iter([Registers::RSI, Registers::RDX, Registers::RCX].into_iter().filter_map(text)).into_iter()
}

fn announcement(process: &Process, registers: &Registers) -> Option<Notice> {
    texts(process, registers).find_map(|(_, text)| match () {
        () if text.contains(WAITING_FEATURE) && text.contains("Disabling") => Some(Notice::FaultsUnannounced),
        () => text.contains(WAITING_MESSAGE).then_some(Notice::FaultAnnounced),
    })
}
