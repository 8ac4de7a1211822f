//! Watches the program's descendants until they start CUDA, when each gets a worker of its own.
//!
//! They run whether or not the program is stopped. Loading libcuda says little, since `import torch` does that, and
//! a process often learns its rank only later. So they are held at `cuInit`.

use nix::sys::signal::{SIGCHLD, raise};

use super::libcuda::Libcuda;
use super::{handshake, watchdog};
use crate::error::{Error, Result};
use crate::host::{self, Cause, Event, Gate, HostAddress, Linker, Newborn, Process, Resume, Signal, Tid};
use crate::live::protocol::{Adoption, Notice};

#[derive(Clone, Copy, PartialEq)]
enum Watch {
    /// Until it has loaded libcuda.
    Linker(Linker),
    Start(HostAddress),
    /// Only an exec can bring it to CUDA.
    Exec,
}

#[derive(Clone, Copy, PartialEq)]
enum Wait {
    /// In this thread.
    AtStart(Tid),
    /// A client has been told of its birth.
    Caught,
}

struct Descendant {
    process: Process,
    watch: Watch,
    wait: Option<Wait>,
    has_spent_driver: bool,
}

/// Dropping it lets them all run on.
#[derive(Default)]
pub(super) struct Descendants {
    /// Otherwise only those that a client has caught are held, for it to take.
    pub are_followed: bool,
    ends_with_us: bool,
    newborns: Vec<Newborn>,
    watched: Vec<Descendant>,
    /// Of those that are on their way to another worker.
    gates: Vec<Gate>,
}

/// For one at its first instruction. The driver's helper is mostly known by its caller already.
fn must_run_untraced(process: &mut Process) -> Result<bool> {
    Ok(host::is_drivers_helper(process.pid()) || process.repeat_privileged_exec()?)
}

impl Descendant {
    /// For one that is stopped.
    fn start(&mut self) -> Result<()> {
        self.wait = None;
        self.process.keep_children();
        self.process.pass_signals(&Vec::from_iter((1..=64).map(Signal)));
        self.watch_afresh()?;
        Ok(self.process.resume(&Resume { actions: Vec::new(), others: true })?)
    }

    fn watch_afresh(&mut self) -> Result<()> {
        let linker = Linker::find(&self.process).filter(|_| !self.has_spent_driver);
        self.watch = linker.map_or(Watch::Exec, Watch::Linker);
        linker.map(|linker| self.process.set_hook(linker.hook, true)).transpose()?;
        self.look_for_driver()
    }

    fn look_for_driver(&mut self) -> Result<()> {
        if let Watch::Linker(linker) = self.watch
            && linker.is_consistent(&self.process)
            && let Some(libcuda) = Libcuda::find(self.process.pid())?
        {
            let start = libcuda.address("cuInit")?;
            self.process.set_hook(linker.hook, false)?;
            self.process.set_hook(start, true)?;
            self.watch = Watch::Start(start);
        }
        Ok(())
    }

    /// Returns whether it is still ours.
    fn tend(&mut self, notices: &mut Vec<Notice>) -> Result<bool> {
        while let Some(event) = self.process.poll()? {
            match event {
                Event::Exited(_) => return Ok(false),
                Event::Hook { tid, address } if self.watch == Watch::Start(address) => {
                    self.process.set_hook(address, false)?;
                    self.wait = Some(Wait::AtStart(tid));
                    notices.push(Notice::ChildStartsCuda(self.process.pid()));
                    break;
                }
                Event::Hook { .. } => self.look_for_driver()?,
                Event::Stopped { cause: Cause::Exec(_), .. } => {
                    if must_run_untraced(&mut self.process)? {
                        return Ok(false);
                    }
                    self.has_spent_driver = false;
                    self.watch_afresh()?;
                }
                Event::Stopped { .. } | Event::NothingRunning => {}
            }
            self.process.proceed()?;
        }
        Ok(true)
    }
}

impl Descendants {
    pub fn new(ends_with_us: bool) -> Self {
        Self { ends_with_us, ..Self::default() }
    }

    /// For one that was there before the attach.
    pub fn watch(&mut self, pid: Tid) -> Result<()> {
        let process = Process::attach(pid)?;
        let mut descendant = Descendant { process, watch: Watch::Exec, wait: None, has_spent_driver: false };
        descendant.start().map(|()| self.keep(descendant))
    }

    fn keep(&mut self, descendant: Descendant) {
        self.watched.push(descendant);
        watchdog::look_after_descendants(self.watched.iter().map(|it| &it.process));
    }

    /// Does what their statuses call for, and takes in the new children of `program`.
    pub fn tend(&mut self, program: &mut Process) -> Vec<Notice> {
        self.newborns.extend(program.take_newborns());
        let (mut notices, mut has_news) = (Vec::new(), false);
        for mut newborn in std::mem::take(&mut self.newborns) {
            match newborn.is_ready() {
                Some(true) => {
                    has_news = true;
                    self.welcome(newborn).unwrap_or_else(|error| tracing::warn!("lost a child: {error}"));
                }
                Some(false) => self.newborns.push(newborn),
                None => {}
            }
        }
        self.watched.retain_mut(|descendant| {
            let (pid, known) = (descendant.process.pid(), descendant.process.status_count());
            let stays =
                descendant.tend(&mut notices).inspect_err(|error| tracing::warn!("lost {pid}: {error}"));
            has_news |= descendant.process.status_count() != known;
            for mut newborn in descendant.process.take_newborns() {
                newborn.has_spent_driver |= newborn.is_copy && descendant.has_spent_driver;
                self.newborns.push(newborn);
            }
            stays.unwrap_or(false)
        });
        if has_news {
            watchdog::look_after_descendants(self.watched.iter().map(|it| &it.process));
            // A wait for one of them can have used up the signal that stood for another.
            let _ = raise(SIGCHLD);
        }
        notices
    }

    fn welcome(&mut self, newborn: Newborn) -> Result<()> {
        let Newborn { is_copy, has_spent_driver, is_caught, .. } = newborn;
        let mut process = newborn.into_process(self.ends_with_us)?;
        if !is_copy && !is_caught && must_run_untraced(&mut process)? {
            return Ok(());
        }
        if let Some(libcuda) = Libcuda::find(process.pid())?.filter(|_| !has_spent_driver) {
            // Its copy of the driver would call on its parent's debugger.
            handshake::clear_flags(&mut process, &libcuda)?;
        }
        let wait = Some(Wait::Caught);
        let mut descendant = Descendant { process, watch: Watch::Exec, wait, has_spent_driver };
        if !is_caught {
            descendant.start()?;
        }
        self.keep(descendant);
        Ok(())
    }

    fn take_waiting(&mut self, pid: Tid) -> Option<Descendant> {
        if let Some(index) = self.newborns.iter().position(|newborn| newborn.pid() == pid) {
            let mut newborn = self.newborns.remove(index);
            newborn.await_ready();
            self.welcome(newborn).ok()?;
        }
        let index = self.watched.iter().position(|it| it.process.pid() == pid && it.wait.is_some())?;
        let descendant = self.watched.remove(index);
        watchdog::look_after_descendants(self.watched.iter().map(|it| &it.process));
        Some(descendant)
    }

    /// [`Self::let_go`] has to follow, whatever the other worker makes of it.
    pub fn hand_over(&mut self, pid: Tid, tracer: Option<Tid>) -> Result<Adoption> {
        let Descendant { process, wait, has_spent_driver, .. } =
            self.take_waiting(pid).ok_or_else(|| Error::from(host::HostError::NoProcess(pid)))?;
        let gate = process.hand_over(if let Some(Wait::AtStart(tid)) = wait { tid } else { pid }, tracer)?;
        let adoption = Adoption { handover: gate.handover, has_spent_driver };
        self.gates.push(gate);
        Ok(adoption)
    }

    /// Ends a wait. One that has yet to start CUDA is still watched for that.
    pub fn let_go(&mut self, pid: Tid) -> Result<()> {
        self.gates.retain(|gate| gate.handover.pid != pid);
        match self.take_waiting(pid) {
            Some(mut descendant) if descendant.wait == Some(Wait::Caught) && self.are_followed => {
                descendant.start().map(|()| self.keep(descendant))
            }
            _ => Ok(()),
        }
    }

    /// For when the client wants no more forks, and so will not hear of those that are pending.
    pub fn let_caught_go(&mut self) -> Result<()> {
        let unborn = self.newborns.iter().filter(|it| it.is_caught).map(Newborn::pid);
        let waiting =
            self.watched.iter().filter(|it| it.wait == Some(Wait::Caught)).map(|it| it.process.pid());
        Vec::from_iter(unborn.chain(waiting)).into_iter().try_for_each(|pid| self.let_go(pid))
    }

    /// Those of a launched program end with it, also if they have left its process group.
    pub fn end(self) {
        if self.ends_with_us {
            self.watched.into_iter().for_each(|descendant| descendant.process.kill());
        }
    }
}
