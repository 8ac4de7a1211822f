//! Passes our signals on to a job under the debugger, which has a process group of its own.

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use warpscope_backend::host::Tid;

use super::launch::{REQUESTS_TO_END, Received, send};
use crate::job::Job;

pub struct Relay {
    root: Tid,
    /// It may have been meant for our whole group. So those that outlive the launcher get it too.
    request_to_end: Option<Signal>,
}

fn has_root(job: &Job) -> bool {
    job.processes().iter().any(|process| process.is_root())
}

impl Relay {
    pub fn to(root: Tid) -> Self {
        Self { root, request_to_end: None }
    }

    pub fn pass_on(&mut self, job: &Job, Received { signal, is_from_terminal }: Received) {
        if is_from_terminal {
            self.send_to_group(signal);
        } else if has_root(job) {
            self.request_to_end =
                Some(signal).filter(|it| REQUESTS_TO_END.contains(it)).or(self.request_to_end);
            send(vec![self.root], signal);
        } else {
            send(job.processes().iter().filter_map(|process| process.pid()).collect(), signal);
        }
    }

    /// For after each event of the job's.
    pub fn reach_orphans(&mut self, job: &Job) {
        if let Some(signal) = self.request_to_end.take_if(|_| !has_root(job)) {
            self.send_to_group(signal);
        }
    }

    fn send_to_group(&self, signal: Signal) {
        // It may be empty.
        let _ = killpg(Pid::from_raw(self.root.0), signal);
    }
}
