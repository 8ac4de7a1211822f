//! One CUDA process of the job, which is attached to only for a while.

use nix::sys::signal::Signal;
use tokio::sync::mpsc::UnboundedSender;
use warpscope_backend::host::Tid;

use crate::control::{Departure, Notice};
use crate::job::Job;
use crate::tools::launch::send;
use crate::{Error, Result};

pub enum News {
    /// Or a NaN.
    Fault,
    /// With the monitor's number, and whether the stall has begun or is over.
    Stall(usize, bool),
    Notice(Tid, Notice),
    /// With the monitor's number, since a PID comes back when a process runs another CUDA program. After an error
    /// the process runs on unwatched.
    Gone(usize, Option<anyhow::Error>),
}

/// How a chore has left the process.
#[derive(PartialEq)]
pub enum Left {
    Running,
    /// It was found just as the process was to be handed back.
    AtFault,
}

pub struct Watched {
    pub job: Job,
    pub pid: Tid,
    /// Its monitor's.
    pub number: usize,
    pub news: UnboundedSender<News>,
}

impl Watched {
    pub fn tell(&self, news: News) {
        let _ = self.news.send(news);
    }

    pub fn pass_on(&self, notice: Notice) {
        self.tell(News::Notice(self.pid, notice));
    }

    pub fn leave(&mut self, how: Departure) {
        let notices = self.job.leave(how).into_iter().filter(Notice::is_of_watched_kernels);
        notices.for_each(|notice| self.pass_on(notice));
    }

    pub fn has_faulted(&self) -> bool {
        !self.job.process.past_faults().is_empty()
    }

    pub fn let_it_run(&mut self, signal: Option<Signal>) -> Result<Left> {
        for notice in self.job.leave(Departure::HandBack { is_after_signal: signal.is_some() }) {
            match notice {
                Notice::Failed(_, error @ (Error::Worker(_) | Error::DriverHung { .. })) => {
                    // The worker may have been holding it back.
                    signal.into_iter().for_each(|signal| send(vec![self.pid], signal));
                    return Err(error);
                }
                Notice::Failed(_, error) if self.job.machine().host().is_none_or(|host| host.has_ended()) => {
                    return Err(error);
                }
                notice => self.pass_on(notice),
            }
        }
        Ok(if self.has_faulted() { Left::AtFault } else { Left::Running })
    }
}
