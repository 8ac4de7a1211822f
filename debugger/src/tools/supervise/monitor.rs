//! A thread for each CUDA process of the job, so that all are examined at once.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use nix::sys::signal::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use warpscope_backend::host::{Cause, Tid, is_alive};

use super::nan_hunt::{self, NanHunt};
use super::stall::StallCheck;
use super::watched::{Left, News, Watched};
use crate::Result;
use crate::control::{Departure, Stop};
use crate::inspect::Target;
use crate::job::{Event, Job};
use crate::tools::examine::{Options, Outcome};
use crate::tools::report::Process;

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
                let stall = stall.map(|limit| Chore::Stall(StallCheck::new(limit, pid)));
                let chore = stall.or(hunt.is_some().then_some(Chore::NanHunt));
                let job = greet(pid, UnixStream::from_std(socket)?, hunt).await?;
                let watched = Watched { job, pid, number, news: news.clone() };
                anyhow::Ok(Watcher { watched, chore, orders: inbox }.watch().await?)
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

/// What is done at intervals while a process runs.
enum Chore {
    Stall(StallCheck),
    NanHunt,
}

impl Chore {
    /// Never ends without a chore.
    async fn next(chore: &mut Option<Self>) -> &mut Self {
        let Some(chore) = chore else { return std::future::pending().await };
        tokio::time::sleep(match chore {
            Self::Stall(check) => check.period(),
            Self::NanHunt => nan_hunt::PERIOD,
        })
        .await;
        chore
    }

    fn run(&mut self, watched: &mut Watched) -> Result<Left> {
        match self {
            Self::Stall(check) => check.run(watched),
            Self::NanHunt => nan_hunt::come_or_go(watched),
        }
    }
}

struct Watcher {
    watched: Watched,
    chore: Option<Chore>,
    orders: UnboundedReceiver<Order>,
}

impl Watcher {
    async fn watch(&mut self) -> Result<()> {
        while let Some(Order { options, process, afterwards, answer }) = self.next_order().await? {
            let watched = &mut self.watched;
            let was_monitored = watched.job.process.is_monitored();
            let refusal =
                if was_monitored { watched.job.process.take_over() } else { watched.job.process.halt() }
                    .err();
            let outcome = options.examine(&mut watched.job, process, refusal);
            if outcome.report.is_none() && !watched.has_faulted() && watched.job.machine().host_has_ended() {
                return Ok(());
            }
            let shows_fault =
                outcome.report.as_ref().is_some_and(|report| report.fault.is_some() || report.nan.is_some());
            let goes_on = match afterwards {
                _ if shows_fault => Ok(false),
                Afterwards::GoOn(signal) if was_monitored => {
                    watched.let_it_run(signal).map(|it| it == Left::Running)
                }
                Afterwards::GoOn(_)
                    if matches!(self.chore, Some(Chore::NanHunt)) && !watched.has_faulted() =>
                {
                    nan_hunt::run_on(&mut watched.job).map(|()| true)
                }
                _ => Ok(false),
            };
            let _ = answer.send((outcome, shows_fault || watched.has_faulted()));
            if !goes_on? {
                // Its peers must not see it die while they are examined.
                self.orders.recv().await;
                break;
            }
        }
        self.watched.leave(Departure::Kill);
        Ok(())
    }

    /// `None` once the process or the job has ended.
    async fn next_order(&mut self) -> Result<Option<Order>> {
        let watched = &mut self.watched;
        loop {
            let event = tokio::select! {
                biased;
                event = watched.job.next_event() => event,
                order = self.orders.recv() => return Ok(order),
                chore = Chore::next(&mut self.chore) => match chore.run(watched)? {
                    Left::Running => continue,
                    Left::AtFault => Event::Stopped(Stop::FaultAnnounced),
                },
            };
            match event {
                Event::Stopped(Stop::Exited(_)) => return Ok(None),
                // It has become another program.
                Event::Stopped(Stop::Host(_, Cause::Exec(_))) => {
                    watched.leave(Departure::Detach);
                    return Ok(None);
                }
                Event::Stopped(stop) if nan_hunt::is_over_at(&stop, &watched.job) => {
                    watched.tell(News::Fault);
                    return Ok(self.orders.recv().await);
                }
                Event::Stopped(Stop::Failed(error) | Stop::Lost(error) | Stop::GpuUnusable(_, error)) => {
                    return Err(error);
                }
                Event::Stopped(stop) if !watched.job.process.is_monitored() => {
                    match tokio::time::timeout(nan_hunt::pause_after(&stop), self.orders.recv()).await {
                        Ok(order) => return Ok(order),
                        Err(_) => nan_hunt::run_on(&mut watched.job)?,
                    }
                }
                Event::Notice(notice) => watched.pass_on(notice),
                _ => {}
            }
        }
    }
}
