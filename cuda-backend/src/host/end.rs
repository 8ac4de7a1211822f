//! Detaching and killing.

use nix::sys::signal::{Signal::SIGKILL, kill, killpg};
use nix::unistd::Pid;

use super::memory::Lifted;
use super::process::Life;
use super::sys::{self, Restart, Status};
use super::task::{State, Task};
use super::watch::DebugRegisters;
use super::{Cause, Process, Result, Tid};

impl Process {
    /// Lets the program run on, without our int3s and debug registers, and with the signals that it is owed.
    pub fn detach(mut self) -> Result<()> {
        self.let_go()
    }

    pub fn kill(mut self) {
        self.terminate();
    }

    fn let_go(&mut self) -> Result<()> {
        // Whatever fails, free as much of the program as possible.
        let mut result = self.stop();
        self.memory.lift(Lifted::All);
        self.life = Life::Gone;
        let mut tasks: Vec<_> = std::mem::take(&mut self.tasks).into_values().collect();
        tasks.sort_by_key(|task| task.tid == self.pid);
        let mut any_freed = false;
        for mut task in tasks {
            if task.is_stopped() && task.confirm_stop().unwrap_or(true) {
                result = result.and(detach_task(self.pid, &mut task));
                any_freed |= task.state != State::Stopping;
            }
            // A dying thread stays ours until we reap it, and keeps the process from ending. The leader
            // cannot be reaped while others live.
            if matches!(task.state, State::Stopping | State::Exiting) && !(task.tid == self.pid && any_freed)
            {
                reap(task.tid);
            }
        }
        result
    }

    fn terminate(&mut self) {
        if self.life == Life::Traced {
            let _ = kill(Pid::from_raw(self.pid.0), SIGKILL);
            // A launched program leads a group of its own, and gets no chance to end its children.
            if self.launched {
                let _ = killpg(Pid::from_raw(self.pid.0), SIGKILL);
            }
        }
        while self.life == Life::Traced && self.absorb_next().is_ok() {}
        self.life = Life::Gone;
        self.take_terminal_back();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.launched {
            self.terminate();
        } else if let Err(error) = self.let_go() {
            tracing::warn!("cannot detach from process {}: {error}", self.pid);
        }
    }
}

fn detach_task(pid: Tid, task: &mut Task) -> Result<()> {
    let cleared = task.install(&DebugRegisters::default());
    // Once reported, SIGINT and SIGTRAP have served their purpose, which was to stop the program for us.
    let is_unreported = matches!(task.pending, Some(Cause::Signal(_)));
    let owed =
        task.caught.filter(|info| is_unreported || !matches!(info.signal().0, libc::SIGINT | libc::SIGTRAP));
    task.to_deliver.extend(owed);
    let detached = task.restart_with_signals(pid, Restart::Detach);
    // A thread that was detached is no longer ours to interrupt. One that was killed meanwhile is.
    if sys::interrupt(task.tid).is_ok() {
        task.state = State::Stopping;
    }
    cleared.and(detached)
}

/// For a child that never became a `Process`.
pub(super) fn kill_and_reap(pid: Tid) {
    let _ = kill(Pid::from_raw(pid.0), SIGKILL);
    reap(pid);
}

/// Sees a dying thread to its end.
pub(super) fn reap(tid: Tid) {
    while let Ok(Some(Status::Stopped { .. })) = sys::wait(tid, true) {
        let _ = sys::restart(tid, Restart::Continue, None);
    }
}
