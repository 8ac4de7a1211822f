//! A thread for each CUDA process of the job, so that all are examined at once.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use warpscope_backend::host::{Cause, Tid, has_context, is_alive};
use warpscope_backend::{GridId, Presence, gpus_are_idle};

use super::nan_hunt::{self, NanHunt};
use super::stall::{LaunchCount, StallWatch};
use crate::control::{Departure, Notice, Stop};
use crate::inspect::Target;
use crate::job::{Event, Job};
use crate::tools::examine::{Options, Outcome};
use crate::tools::launch::send;
use crate::tools::report::{Process, measure_liveness};
use crate::{Error, Result};

/// The kernels of a graph keep their ids, so one that is seen again gets this long to end.
const LAST_CHANCE: Duration = Duration::from_millis(100);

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

#[derive(Clone, Copy)]
pub enum Afterwards {
    End,
    /// Unless it has faulted, the process goes on, to deal with this signal if there is one.
    GoOn(Option<Signal>),
}

struct Order {
    options: Options,
    process: Process,
    afterwards: Afterwards,
    /// With whether it has faulted.
    answer: oneshot::Sender<(Outcome, bool)>,
}

pub struct Monitor {
    pub pid: Tid,
    pub number: usize,
    orders: UnboundedSender<Order>,
    thread: JoinHandle<()>,
}

impl Monitor {
    /// `socket` comes from our library in the process. `None` if that has ended already.
    pub fn start(
        socket: UnixStream,
        stall: Option<Duration>,
        hunt: Option<NanHunt>,
        news: UnboundedSender<News>,
    ) -> Option<Self> {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let (pid, socket) = (Tid(socket.peer_cred().ok()?.pid()?), socket.into_std().ok()?);
        let (number, (orders, inbox)) = (COUNT.fetch_add(1, Ordering::Relaxed), unbounded_channel());
        let thread = std::thread::spawn(move || {
            let watching = async {
                let hunts = hunt.is_some();
                let job = greet(pid, UnixStream::from_std(socket)?, hunt).await?;
                let stall = stall.map(|limit| (StallWatch::new(limit, Instant::now()), LaunchCount::of(pid)));
                let mut watcher =
                    Watcher { job, pid, number, stall, hunts, is_taken: false, orders: inbox, news: &news };
                anyhow::Ok(watcher.watch().await?)
            };
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let outcome = runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(watching));
            let failure = outcome.err().filter(|_| is_alive(pid));
            let _ = news.send(News::Gone(number, failure));
        });
        Some(Self { pid, number, orders, thread })
    }

    /// The answer is an error if the process has ended meanwhile.
    pub fn examine(
        &self,
        options: Options,
        process: Process,
        afterwards: Afterwards,
    ) -> oneshot::Receiver<(Outcome, bool)> {
        let (answer, awaited) = oneshot::channel();
        let _ = self.orders.send(Order { options, process, afterwards, answer });
        awaited
    }

    /// Ends the process too.
    pub fn end(self) {
        drop(self.orders);
        let _ = self.thread.join();
    }
}

async fn greet(pid: Tid, mut socket: UnixStream, hunt: Option<NanHunt>) -> anyhow::Result<Job> {
    socket.write_all(&std::process::id().to_ne_bytes()).await?;
    socket.read_u8().await?;
    let mut job = Job::open(&Target::Monitored(pid), false)?;
    hunt.map(|hunt| hunt.begin(&mut job)).transpose()?;
    socket.write_u8(0).await?;
    Ok(job)
}

struct Watcher<'n> {
    job: Job,
    pid: Tid,
    number: usize,
    stall: Option<(StallWatch, LaunchCount)>,
    /// For NaNs.
    hunts: bool,
    /// A fault was found just as the process was to be handed back.
    is_taken: bool,
    orders: UnboundedReceiver<Order>,
    news: &'n UnboundedSender<News>,
}

impl Watcher<'_> {
    fn tell(&self, news: News) {
        let _ = self.news.send(news);
    }

    async fn watch(&mut self) -> Result<()> {
        while let Some(Order { options, process, afterwards, answer }) = self.next_order().await? {
            let was_monitored = self.job.process.is_monitored();
            let refusal =
                if was_monitored { self.job.process.take_over() } else { self.job.process.halt() }.err();
            let outcome = options.examine(&mut self.job, process, refusal);
            if outcome.report.is_none() && !self.has_faulted() && self.job.machine().host_has_ended() {
                return Ok(());
            }
            let shows_fault =
                outcome.report.as_ref().is_some_and(|report| report.fault.is_some() || report.nan.is_some());
            let goes_on = match afterwards {
                _ if shows_fault => Ok(false),
                Afterwards::GoOn(signal) if was_monitored => self.let_it_run(signal),
                Afterwards::GoOn(_) if self.hunts && !self.has_faulted() => {
                    nan_hunt::run_on(&mut self.job).map(|()| true)
                }
                _ => Ok(false),
            };
            let _ = answer.send((outcome, shows_fault || self.has_faulted()));
            if !goes_on? {
                // Its peers must not see it die while they are examined.
                self.orders.recv().await;
                break;
            }
        }
        self.leave(Departure::Kill);
        Ok(())
    }

    fn leave(&mut self, how: Departure) {
        let notices = self.job.leave(how).into_iter().filter(Notice::is_of_watched_kernels);
        notices.for_each(|notice| self.tell(News::Notice(self.pid, notice)));
    }

    fn has_faulted(&self) -> bool {
        !self.job.process.past_faults().is_empty()
    }

    /// False if it has faulted, and so stays.
    fn let_it_run(&mut self, signal: Option<Signal>) -> Result<bool> {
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
                notice => self.tell(News::Notice(self.pid, notice)),
            }
        }
        Ok(!self.has_faulted())
    }

    /// `None` once the process or the job has ended.
    async fn next_order(&mut self) -> Result<Option<Order>> {
        loop {
            let period = self
                .stall
                .as_ref()
                .map(|(watch, _)| watch.period())
                .or(self.hunts.then_some(nan_hunt::PERIOD));
            let event = tokio::select! {
                biased;
                event = self.job.next_event() => event,
                order = self.orders.recv() => return Ok(order),
                () = tokio::time::sleep(period.unwrap_or_default()), if period.is_some() => {
                    if self.hunts { self.come_or_go() } else { self.check_for_stall() }?;
                    if !self.is_taken {
                        continue;
                    }
                    Event::Stopped(Stop::FaultAnnounced)
                }
            };
            match event {
                Event::Stopped(Stop::Exited(_)) => return Ok(None),
                // It has become another program.
                Event::Stopped(Stop::Host(_, Cause::Exec(_))) => {
                    self.leave(Departure::Detach);
                    return Ok(None);
                }
                Event::Stopped(stop) if nan_hunt::is_over_at(&stop, &self.job) => {
                    self.tell(News::Fault);
                    return Ok(self.orders.recv().await);
                }
                Event::Stopped(Stop::Failed(error) | Stop::Lost(error) | Stop::GpuUnusable(_, error)) => {
                    return Err(error);
                }
                Event::Stopped(stop) if !self.job.process.is_monitored() => {
                    match tokio::time::timeout(nan_hunt::pause_after(&stop), self.orders.recv()).await {
                        Ok(order) => return Ok(order),
                        Err(_) => nan_hunt::run_on(&mut self.job)?,
                    }
                }
                Event::Notice(notice) => self.tell(News::Notice(self.pid, notice)),
                _ => {}
            }
        }
    }

    fn come_or_go(&mut self) -> Result<()> {
        match &mut self.job.process {
            process if process.is_calling() => nan_hunt::answer_call(&mut self.job),
            process if !process.is_dismissing() => Ok(()),
            process if !process.can_all_stubs_ring() => process.announce(Presence::Staying),
            _ => {
                self.is_taken = !self.let_it_run(None)?;
                self.job.process.announce(Presence::Away)
            }
        }
    }

    fn check_for_stall(&mut self) -> Result<()> {
        let Some((mut watch, mut count)) = self.stall.take() else { return Ok(()) };
        if watch.note_launches(count.read(), Instant::now()) {
            self.tell(News::Stall(self.number, false));
        }
        if watch.wants_look(Instant::now()) && has_context(self.pid) && !gpus_are_idle() {
            let grids = self.job.process.take_over().and_then(|()| self.lasting_grids(&watch));
            self.is_taken = matches!(self.job.machine().fault(), Ok(Some(_))) || !self.let_it_run(None)?;
            let grids = grids.unwrap_or_else(|error| {
                self.tell(News::Notice(self.pid, Notice::Failed("looking for a stall", error)));
                BTreeSet::new()
            });
            if watch.note_look(grids, Instant::now()) && !self.is_taken {
                self.tell(News::Stall(self.number, true));
            }
        }
        self.stall = Some((watch, count));
        Ok(())
    }

    fn lasting_grids(&mut self, watch: &StallWatch) -> Result<BTreeSet<GridId>> {
        let grids = |job: &Job| job.machine().kernels().map(BTreeSet::from_iter);
        if watch.would_be_stall(&grids(&self.job)?) {
            measure_liveness(&mut self.job, LAST_CHANCE, &mut Vec::new())?;
        }
        grids(&self.job)
    }
}
