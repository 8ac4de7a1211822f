//! The one loop that runs a job, and the events that come of it.

use std::future::poll_fn;
use std::ops::ControlFlow;
use std::os::fd::{AsFd, OwnedFd};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use itertools::Itertools;
use nix::poll::{PollFd, PollFlags, PollTimeout};
use tokio::net::unix::pipe::Receiver;
use warpscope_backend::ModuleId;
use warpscope_backend::host::Cause;

use super::Job;
use crate::control::{Notice, Progress, Scope, Stop};
use crate::inspect::Lane;
use crate::{Error, Result};

const BETWEEN_LOOKS_AT_BELLS: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub enum Event {
    /// It has begun to run by itself, with nothing for us to do.
    Running,
    /// The program waits until the next event is asked for, so that breakpoints can be set in these.
    CodeLoaded(Vec<ModuleId>),
    Notice(Notice),
    /// The host is stopped, and there is no other event before the next resume.
    Stopped(Stop),
}

/// Only waits. The reading is left to the owner of the descriptor that `source` is a copy of.
pub async fn readable(source: OwnedFd) -> std::io::Result<()> {
    Receiver::from_owned_fd_unchecked(source)?.readable().await
}

impl Job {
    /// It can be cancelled, and yields between two operations of the driver.
    pub async fn next_event(&mut self) -> Event {
        loop {
            match self.poll() {
                Some(event) => return event,
                None if self.is_waiting => {
                    if let Ok(Err(error)) =
                        tokio::time::timeout(self.longest_wait(), self.any_worker_has_news()).await
                    {
                        self.stop(Err(Error::Worker(error.to_string())));
                    }
                }
                None => tokio::task::yield_now().await,
            }
        }
    }

    fn longest_wait(&self) -> Duration {
        if self.processes().iter().any(|it| it.awaits_bell()) {
            BETWEEN_LOOKS_AT_BELLS
        } else {
            Duration::MAX
        }
    }

    fn event_sources(&self) -> std::io::Result<Vec<OwnedFd>> {
        self.processes().iter().filter_map(|it| it.machine.live()).map(|live| live.event_source()).collect()
    }

    async fn any_worker_has_news(&self) -> std::io::Result<()> {
        let sources = self.event_sources()?.into_iter().map(Receiver::from_owned_fd_unchecked);
        let sources: Vec<Receiver> = sources.try_collect()?;
        let first_ready =
            |context: &mut Context| sources.iter().map(|it| it.poll_read_ready(context)).find(Poll::is_ready);
        poll_fn(|context| first_ready(context).unwrap_or(Poll::Pending)).await
    }

    /// The same for those who wait only for a stop.
    pub async fn next_stop(&mut self, mut tell: impl FnMut(Notice)) -> Stop {
        loop {
            match self.next_event().await {
                Event::Stopped(stop) => return stop,
                Event::Notice(notice) => tell(notice),
                Event::Running | Event::CodeLoaded(_) => {}
            }
        }
    }

    /// [`Self::next_event`] without a runtime. `None` at the deadline.
    pub fn wait(&mut self, deadline: Instant) -> Option<Event> {
        loop {
            if let Some(event) = self.poll() {
                return Some(event);
            }
            let left = deadline.checked_duration_since(Instant::now())?.min(self.longest_wait());
            if self.is_waiting {
                let sources = self.event_sources().unwrap_or_default();
                let mut sources =
                    sources.iter().map(|it| PollFd::new(it.as_fd(), PollFlags::POLLIN)).collect_vec();
                let time = PollTimeout::try_from(left.as_micros().div_ceil(1000)).unwrap_or(PollTimeout::MAX);
                let _ = nix::poll::poll(&mut sources, time);
            }
        }
    }

    /// Whether the next one is there already.
    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    /// Whether it runs by itself, as opposed to being stepped or having its hits tested.
    pub fn runs_freely(&self) -> bool {
        self.is_waiting && self.stepper.is_none()
    }

    /// The next stop is for this, or for a fault that has gone unnoticed.
    pub fn interrupt(&mut self) {
        // A process that turns out to have ended leaves the stop to another.
        while !self.has_stop() {
            if !self.members.others.is_empty() {
                self.halt();
                self.focus_on_gpu();
            }
            let stop = self.process.interrupt();
            self.stop(stop);
        }
    }

    /// Those that no event has brought yet.
    pub fn take_notices(&mut self) -> Vec<Notice> {
        let as_notice = |event| if let Event::Notice(notice) = event { Some(notice) } else { None };
        let mut notices = self.events.drain(..).filter_map(as_notice).collect_vec();
        self.in_each(|job| notices.append(&mut job.process.notices));
        notices
    }

    fn poll(&mut self) -> Option<Event> {
        if self.events.is_empty() {
            let is_waiting = self.take_turns();
            if !std::mem::replace(&mut self.is_waiting, is_waiting) && is_waiting {
                self.events.push_back(Event::Running);
            }
        }
        self.events.pop_front()
    }

    /// Gives each process one piece of work, up to the first event. Returns whether all wait.
    fn take_turns(&mut self) -> bool {
        let mut all_wait = match self.work() {
            ControlFlow::Continue(is_waiting) => is_waiting,
            ControlFlow::Break(stop) => {
                self.stop(stop);
                return false;
            }
        };
        self.focus_leads &= !all_wait;
        for index in 0..self.members.others.len() {
            if self.focus_leads || !self.events.is_empty() {
                return false;
            }
            if self.members.others[index].0.is_gone() {
                continue;
            }
            let (focus, stepper) = (self.process.pid(), self.stepper.take());
            self.swap_focus(index);
            match self.work() {
                ControlFlow::Continue(is_waiting) => all_wait &= is_waiting,
                ControlFlow::Break(stop) => {
                    self.stop(stop);
                    // If it has only ended, the job goes on as it was.
                    if !self.has_stop() {
                        focus.inspect(|&pid| self.focus_on(pid));
                        self.stepper = stepper;
                    }
                    return false;
                }
            }
            self.swap_focus(index);
            self.stepper = stepper;
        }
        all_wait
    }

    /// One piece of work in the process in focus. Tells whether that waits, unless it has stopped.
    fn work(&mut self) -> ControlFlow<Result<Stop>, bool> {
        match self.advance() {
            Ok(progress @ (Progress::Working | Progress::Waiting)) => {
                self.queue(None);
                return ControlFlow::Continue(matches!(progress, Progress::Waiting));
            }
            Ok(Progress::CodeLoaded(modules)) => {
                if !modules.is_empty() {
                    self.choose_by_rank();
                }
                // A large job loads hundreds of megabytes, which are read only if a name is looked for.
                let is_sought = self.breakpoints.iter().any(|(_, breakpoint)| !breakpoint.is_by_address());
                self.bind(&self.machine().new_cubins(if is_sought { &modules } else { &[] }));
                self.queue(Some(Event::CodeLoaded(modules)));
            }
            Ok(Progress::ChildStartsCuda(pid)) => {
                self.meet_child(pid);
                self.queue(None);
            }
            Ok(Progress::Stopped(stop)) => return ControlFlow::Break(Ok(stop)),
            Err(error) => return ControlFlow::Break(Err(error)),
        }
        ControlFlow::Continue(false)
    }

    fn advance(&mut self) -> Result<Progress> {
        if self.dues.resume {
            let plan = self.onwards();
            self.dues = Default::default();
            self.process.resume(plan)?;
        }
        let condition = |lane: &Lane, at| self.breakpoints.stops(lane, at);
        match &mut self.stepper {
            Some(stepper) => stepper.advance(&mut self.process, &condition),
            None => self.process.advance(&condition),
        }
    }

    fn queue(&mut self, event: Option<Event>) {
        self.events.extend(self.process.notices.drain(..).map(Event::Notice).chain(event));
    }

    fn has_stop(&self) -> bool {
        self.events.iter().any(|event| matches!(event, Event::Stopped(_)))
    }

    /// For the process in focus.
    pub(super) fn stop(&mut self, stop: Result<Stop>) {
        let stop = self.process.come_to_rest(stop);
        self.is_waiting = false;
        self.dues.signalled =
            if let Stop::Host(tid, Cause::Signal(signal)) = stop { Some((tid, signal)) } else { None };
        let is_step = matches!(stop, Stop::Stepped(_) | Stop::Host(_, Cause::Stepped));
        self.tell_of_hits(self.process.is_gone(), !is_step);
        self.process.notices.extend(self.breakpoints.failure.take());
        self.queue(None);
        let Some(stop) = self.outlive(stop) else { return self.focus_leads = false };
        if !self.members.others.is_empty() {
            self.halt();
        }
        self.queue(Some(Event::Stopped(stop)));
    }

    /// Of those that have not stopped the program. With `is_over`, launches that still run count as ended.
    pub(crate) fn tell_of_hits(&mut self, is_over: bool, with_passed: bool) {
        self.process.collect_census();
        let launches = if with_passed { self.process.launches.take_exposed(is_over) } else { Vec::new() };
        let mut uncertain = Vec::new();
        for (id, breakpoint) in self.breakpoints.iter() {
            let all = launches.iter().filter_map(|it| it.lost_hits(self.program(), id, breakpoint));
            let Some(lost) = all.min_by_key(|lost| lost.blocks_seen) else { continue };
            uncertain.extend(breakpoint.binding.entrances.keys().copied());
            // A plain breakpoint has done its work once it has stopped the launch.
            if breakpoint.scope != Scope::OncePerLaunch || lost.blocks_seen == 0 {
                self.process.notices.push(Notice::LostHits(lost));
            }
        }
        self.process.tell_of_other_lanes(with_passed, &uncertain);
    }
}
