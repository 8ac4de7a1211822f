//! A thread for each CUDA process of the job, so that all are examined at once.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::JoinHandle;

use nix::sys::signal::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use warpscope_debugger::Session;
use warpscope_debugger::backend::host::{Tid, executable_of};
use warpscope_debugger::backend::{Alarm, Guard};
use warpscope_debugger::report::Process;

use crate::report::{Depth, Outcome};

pub enum News {
    Fault,
    /// With the watcher's number. A PID comes back when a process runs another CUDA program.
    Gone(usize),
    Failure(Tid, anyhow::Error),
}

struct Order {
    depth: Depth,
    process: Process,
    /// Whether the process goes on afterwards, unless it has faulted.
    lets_go: bool,
    answer: oneshot::Sender<Outcome>,
}

pub struct Watcher {
    pub pid: Tid,
    pub number: usize,
    orders: UnboundedSender<Order>,
    thread: JoinHandle<()>,
}

impl Watcher {
    /// `socket` comes from our library in the process. `None` if that has ended already.
    pub fn start(socket: UnixStream, news: UnboundedSender<News>) -> Option<Self> {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let (pid, socket) = (Tid(socket.peer_cred().ok()?.pid()?), socket.into_std().ok()?);
        let (number, (orders, inbox)) = (COUNT.fetch_add(1, Ordering::Relaxed), unbounded_channel());
        let thread = std::thread::spawn(move || {
            let watching = async { watch(pid, UnixStream::from_std(socket)?, inbox, &news).await };
            let _ = news.send(match crate::block_on(watching) {
                Err(error) if executable_of(pid).is_ok() => News::Failure(pid, error),
                _ => News::Gone(number),
            });
        });
        Some(Self { pid, number, orders, thread })
    }

    /// The answer is an error if the process has ended meanwhile.
    pub fn examine(&self, depth: Depth, process: Process, lets_go: bool) -> oneshot::Receiver<Outcome> {
        let (answer, awaited) = oneshot::channel();
        let _ = self.orders.send(Order { depth, process, lets_go, answer });
        awaited
    }

    /// Ends the process too.
    pub fn end(self) {
        drop(self.orders);
        let _ = self.thread.join();
    }
}

async fn watch(
    pid: Tid,
    mut socket: UnixStream,
    mut orders: UnboundedReceiver<Order>,
    news: &UnboundedSender<News>,
) -> anyhow::Result<()> {
    socket.write_all(&std::process::id().to_ne_bytes()).await?;
    socket.read_u8().await?;
    let mut guard = Guard::start(pid)?;
    socket.write_u8(0).await?;
    while let Some(Order { depth, process, lets_go, answer }) =
        next_order(&mut guard, &mut orders, news).await?
    {
        let (mut session, kept_signal) = match guard.take_over() {
            Ok((live, kept_signal)) => (Session::of_live(live), kept_signal),
            Err(error) => {
                let _ = answer.send(Err(Box::new((process, error.clone()))));
                return Err(error.into());
            }
        };
        let outcome = depth.examine(&mut session).map_err(|error| Box::new((process, error)));
        let has_faulted = outcome.as_ref().is_ok_and(|report| report.fault.is_some());
        let _ = answer.send(outcome);
        let Some(live) = session.live().filter(|_| lets_go && !has_faulted) else {
            // Its peers must not see it die while they are examined.
            orders.recv().await;
            break;
        };
        live.detach()?;
        super::send(kept_signal.map(|_| pid).into_iter().collect(), Signal::SIGINT);
        guard = Guard::start(pid)?;
    }
    Ok(())
}

/// `None` once the process or the job has ended.
async fn next_order(
    guard: &mut Guard,
    orders: &mut UnboundedReceiver<Order>,
    news: &UnboundedSender<News>,
) -> anyhow::Result<Option<Order>> {
    loop {
        match guard.advance()? {
            Some(Alarm::Gone) => return Ok(None),
            Some(Alarm::Fault) => {
                let _ = news.send(News::Fault);
                return Ok(orders.recv().await);
            }
            None => {}
        }
        let (events, deadline) = (guard.event_source()?, guard.deadline());
        tokio::select! {
            biased;
            order = orders.recv() => return Ok(order),
            ready = crate::launch::readable(events) => ready?,
            () = tokio::time::sleep_until(deadline.unwrap_or_else(std::time::Instant::now).into()), if deadline.is_some() => {}
        }
    }
}
