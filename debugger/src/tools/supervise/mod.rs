//! Runs a job without the debugger API until something goes wrong.

mod monitor;
mod nan_hunt;
mod stall;
mod watched;

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::Context;
use nix::sys::signal::Signal;
use tokio::net::UnixListener;
use tokio::process::{Child, Command};
use tokio::signal::unix::{self, SignalKind};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use warpscope_backend::host::{
    Environment, Orphanage, Tid, current_environment, has_context, ignores_hangups, is_alive, members_of_job,
};

use self::monitor::{Afterwards, Monitor};
pub use self::nan_hunt::NanHunt;
use self::watched::News;
use super::doctor::obstacles_to_attach;
use super::examine::{self, merge};
use super::guard::Guard;
use super::inject::{DRIVER, Injection, NVTX};
use super::launch::{self, Received, Signals, is_request_to_end, send, status_of};
use super::report::{JobReport, Process, is_launching};
use crate::control::{Notice, PATCHING_VARIABLE, unstarted_cuda};
use crate::inspect::Target;
use crate::tools::WrongCall;

/// With either of these the driver gives up waiting for a debugger.
const DUMP_VARIABLES: [&str; 2] =
    ["CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "CUDA_ENABLE_USER_TRIGGERED_COREDUMP"];
const ASYNCHRONOUS: &str =
    "A launch returns at once, so the host may be far past this one. --blame finds its line.";
const NOTICED_LATE: &str =
    "The driver noticed this fault only after the kernel had ended, and the host had gone on.";
const CANNOT_ATTACH: &str =
    "this job's GPU may not be debuggable. If so, a report will have only the host's stacks. The reason:";
const STRANGER: &str = "it has started CUDA without our CUDA_INJECTION64_PATH, so there will be no report of a GPU \
                        fault. Start it outside other tools, and let it inherit its environment";
/// The search for such processes reads all of /proc, so it grows rarer.
const FIRST_SEARCH: Duration = Duration::from_secs(1);
const RAREST_SEARCH: Duration = Duration::from_secs(60);
const LONGEST_EXIT: Duration = Duration::from_secs(20);

pub struct Options<'a> {
    pub command: Vec<OsString>,
    pub timeout: Option<Duration>,
    pub stall: Option<Duration>,
    /// After a stall.
    pub keep_going: bool,
    pub blame: bool,
    pub history: bool,
    pub guard: Option<Guard>,
    pub nan: Option<NanHunt>,
    pub no_save: bool,
    pub examine: examine::Options,
    /// For a line to the user.
    pub tell: fn(&str),
    pub publish: &'a dyn Fn(&JobReport),
}

pub enum Ending {
    /// It `may_have_faulted` if a look for faults has failed while the driver was swallowing them.
    Exited {
        status: u8,
        may_have_faulted: bool,
    },
    /// Or a NaN.
    Fault,
    TimedOut,
    /// A process with stubs cannot run on without us.
    Failed(anyhow::Error),
}

#[derive(Clone, Copy, PartialEq)]
enum Occasion {
    Fault,
    Timeout,
    /// The job lives on.
    Stall,
    /// The job lives on, to deal with the signal itself.
    Signal(Signal),
}

struct Supervisor<'a> {
    options: Options<'a>,
    may_have_faulted: bool,
    root: Tid,
    has_root_ended: bool,
    has_reported_signal: bool,
    /// A request to end that only the root has had. We would wait for ever for those that it leaves by dying of it.
    owed_to_orphans: Option<Signal>,
    orphanage: Orphanage,
    ended_children: unix::Signal,
    monitors: Vec<Monitor>,
    /// The processes that have been watched, or warned of.
    known: HashSet<Tid>,
    /// The numbers of those monitors whose process is in a stall.
    stalled: HashSet<usize>,
}

fn dump_variable(environment: &Environment) -> Option<&'static str> {
    DUMP_VARIABLES
        .into_iter()
        .find(|name| environment.get(OsStr::new(name)).is_some_and(|value| value == "1"))
}

fn launch(options: &Options, injection: &Injection, socket: &Path) -> anyhow::Result<(Child, Signals)> {
    if let Some(name) = dump_variable(&std::env::vars_os().collect()) {
        return Err(WrongCall(format!(
            "the driver cannot both write a dump and wait for a debugger. Unset {name}"
        ))
        .into());
    }
    let mut command = Command::new(&options.command[0]);
    command.args(&options.command[1..]).envs(injection.variables()).env("WARPSCOPE_RUN", socket);
    command
        .env("CUDA_DEVICE_WAITS_ON_EXCEPTION", "0")
        .envs(options.blame.then_some(("CUDA_LAUNCH_BLOCKING", "1")));
    command.envs(options.history.then_some(("WARPSCOPE_HISTORY", "1")));
    command.envs(options.stall.map(|_| ("WARPSCOPE_STALL", "1")));
    command.envs(options.guard.into_iter().flat_map(Guard::variables));
    command.envs(options.nan.iter().filter_map(|it| Some((PATCHING_VARIABLE, it.patching.value()?))));
    launch::spawn(command)
}

/// `socket` is a path that only our user can reach.
pub async fn run(options: Options<'_>, socket: &Path) -> anyhow::Result<Ending> {
    let loaders = if options.history { &[DRIVER, NVTX][..] } else { &[DRIVER] };
    let injection = Injection::new(loaders)?;
    let listener = UnixListener::bind(socket).context("cannot make a socket in the temporary folder")?;
    let (orphanage, ended_children) = (Orphanage::open()?, unix::signal(SignalKind::child())?);
    let (mut child, signals) = launch(&options, &injection, socket)?;
    let mut job = Supervisor {
        options,
        may_have_faulted: false,
        root: Tid(child.id().unwrap_or_default().cast_signed()),
        has_root_ended: false,
        has_reported_signal: false,
        owed_to_orphans: None,
        orphanage,
        ended_children,
        monitors: Vec::new(),
        known: HashSet::new(),
        stalled: HashSet::new(),
    };
    let (messenger, mut news) = unbounded_channel();
    let outcome = job.supervise(&mut child, &signals, &listener, (messenger, &mut news)).await;
    if job.known.is_empty() {
        let left = outcome.is_none().then(|| Notice::left_behind(job.orphanage.whole_job())).flatten();
        let notice = left.or_else(|| unstarted_cuda(&job.options.command));
        notice.inspect(|notice| (job.options.tell)(&notice.to_string()));
    }
    match outcome {
        Some(ending) => {
            job.end();
            while let Ok(news) = news.try_recv() {
                if let News::Notice(pid, notice) = news {
                    job.pass_on(pid, &notice);
                }
            }
            // A process that is stuck in the kernel does not end even now.
            let _ = tokio::time::timeout(LONGEST_EXIT, child.wait()).await;
            Ok(ending)
        }
        None => Ok(Ending::Exited {
            status: status_of(child.wait().await?),
            may_have_faulted: job.may_have_faulted,
        }),
    }
}

impl Supervisor<'_> {
    /// `None` if the job has ended by itself. No failure of ours ends a job without stubs.
    async fn supervise(
        &mut self,
        child: &mut Child,
        signals: &Signals,
        listener: &UnixListener,
        (messenger, news): (UnboundedSender<News>, &mut UnboundedReceiver<News>),
    ) -> Option<Ending> {
        let Options { timeout: limit, stall, tell, .. } = self.options;
        let mut timeout = Box::pin(tokio::time::sleep(limit.unwrap_or_default()));
        let (start, mut search) = (Instant::now(), Box::pin(tokio::time::sleep(FIRST_SEARCH)));
        while !self.has_root_ended || !self.monitors.is_empty() {
            tokio::select! {
                biased;
                Some(news) = news.recv() => match news {
                    News::Fault => return self.conclude(Occasion::Fault).await,
                    News::Stall(number, true) => {
                        if let Some(ending) = self.on_stall(number).await {
                            return Some(ending);
                        }
                    }
                    News::Stall(number, false) => drop(self.stalled.remove(&number)),
                    News::Notice(pid, notice) => self.pass_on(pid, &notice),
                    News::Gone(_, Some(error)) if self.options.nan.is_some() => return Some(Ending::Failed(error)),
                    News::Gone(number, failure) => self.forget(number, failure),
                },
                Ok((socket, _)) = listener.accept() => {
                    self.admit(Monitor::start(socket, stall, self.options.nan.clone(), messenger.clone()));
                }
                Ok(received) = signals.next() => {
                    if let Some(ending) = self.on_signal(received).await {
                        return Some(ending);
                    }
                }
                () = &mut timeout, if limit.is_some() => {
                    tell(&format!("timed out after {}", humantime::format_duration(limit.unwrap_or_default())));
                    return self.conclude(Occasion::Timeout).await;
                }
                status = child.wait(), if !self.has_root_ended => self.on_end_of_root(status.ok()),
                _ = self.ended_children.recv() => self.orphanage.reap(self.root),
                () = &mut search => {
                    self.warn_of_strangers();
                    search.as_mut().reset((Instant::now() + start.elapsed().min(RAREST_SEARCH)).into());
                }
            }
        }
        None
    }

    async fn on_signal(&mut self, Received { signal, is_from_terminal }: Received) -> Option<Ending> {
        let is_news = is_request_to_end(signal) && !self.monitors.is_empty() && !self.has_reported_signal;
        // A hangup that the job ignores must not use up the report of its real end.
        self.has_reported_signal |= is_news && (signal != Signal::SIGHUP || !ignores_hangups());
        let report = if is_news { Some(self.examine(Occasion::Signal(signal)).await) } else { None };
        // Before any output, which may block.
        if !is_from_terminal && !report.as_ref().is_some_and(|(_, has_fault)| *has_fault) {
            // A launcher that dies of this signal has not had it before, if it has outlived the report and we hold
            // none back from it. So it was not sent to the whole job, where a second one could cut a checkpoint short.
            if is_news && is_alive(self.root) && !self.watched().contains(&self.root) {
                self.owed_to_orphans = Some(signal);
            }
            send(if self.has_root_ended { self.watched() } else { vec![self.root] }, signal);
        }
        let (report, has_fault) = report?;
        (self.options.tell)(&format!("{signal}. This is where the job was when it came:"));
        (self.options.publish)(&report);
        has_fault.then_some(Ending::Fault)
    }

    fn on_end_of_root(&mut self, status: Option<ExitStatus>) {
        self.has_root_ended = true;
        self.orphanage.reap(self.root);
        let killer = status.and_then(|status| status.signal());
        if let Some(signal) = self.owed_to_orphans.filter(|&it| Some(it as i32) == killer) {
            send(self.watched(), signal);
        }
    }

    fn watched(&self) -> Vec<Tid> {
        self.monitors.iter().map(|monitor| monitor.pid).collect()
    }

    fn pass_on(&mut self, pid: Tid, notice: &Notice) {
        self.may_have_faulted |= matches!(notice, Notice::FaultsUnknown(_));
        (self.options.tell)(&match notice.is_of_watched_kernels() {
            true if self.known.len() == 1 => notice.to_string(),
            true => format!("in process {pid}, {notice}"),
            false => format!("warning: in process {pid}, {notice}"),
        });
    }

    async fn on_stall(&mut self, number: usize) -> Option<Ending> {
        self.stalled.insert(number);
        // The ranks of a job stall together.
        let monitor = self.monitors.iter().find(|it| it.number == number && self.stalled.len() == 1)?;
        let time = humantime::format_duration(self.options.stall?);
        (self.options.tell)(&format!(
            "stalled: in process {}, no kernel has finished for {time}",
            monitor.pid
        ));
        if !self.options.keep_going {
            return self.conclude(Occasion::Timeout).await;
        }
        let (report, has_fault) = self.examine(Occasion::Stall).await;
        (self.options.publish)(&report);
        has_fault.then_some(Ending::Fault)
    }

    fn admit(&mut self, monitor: Option<Monitor>) {
        let Some(monitor @ Monitor { pid, .. }) = monitor else { return };
        let tell = self.options.tell;
        // Beside the job, which does not wait for it. Its processes share one driver.
        if self.known.is_empty() {
            std::thread::spawn(move || {
                let obstacles: String = obstacles_to_attach(pid).iter().map(ToString::to_string).collect();
                if !obstacles.is_empty() {
                    tell(&format!("warning: {CANNOT_ATTACH}\n{}", obstacles.trim_end()));
                }
            });
        }
        if let Some(name) = dump_variable(&current_environment(pid)) {
            tell(&format!(
                "warning: process {pid} has set {name}, so a GPU fault will give the driver's dump and no report"
            ));
        }
        self.known.insert(pid);
        self.monitors.push(monitor);
    }

    fn forget(&mut self, number: usize, failure: Option<anyhow::Error>) {
        self.stalled.remove(&number);
        for monitor in self.monitors.extract_if(.., |monitor| monitor.number == number) {
            failure.iter().for_each(|error| {
                (self.options.tell)(&format!("warning: process {} runs unwatched: {error:#}", monitor.pid))
            });
        }
    }

    /// A process that has replaced or cleared our variables never calls on us.
    fn warn_of_strangers(&mut self) {
        for pid in members_of_job(self.root) {
            if has_context(pid) && self.known.insert(pid) {
                (self.options.tell)(&format!("warning: process {pid} runs unwatched: {STRANGER}"));
            }
        }
    }

    /// Reports for the last time.
    async fn conclude(&self, occasion: Occasion) -> Option<Ending> {
        let (report, has_fault) = self.examine(occasion).await;
        if occasion == Occasion::Fault && !has_fault {
            (self.options.tell)("the driver has announced a GPU fault, but did not show it");
        }
        (self.options.publish)(&report);
        Some(if occasion == Occasion::Fault || has_fault { Ending::Fault } else { Ending::TimedOut })
    }

    /// With whether there is a fault, which a report that has failed does not show.
    async fn examine(&self, occasion: Occasion) -> (JobReport, bool) {
        let mut examine = self.options.examine.clone();
        let (afterwards, is_hang) = match occasion {
            Occasion::Fault => (Afterwards::End, false),
            Occasion::Timeout => (Afterwards::End, true),
            Occasion::Stall => (Afterwards::GoOn(None), true),
            Occasion::Signal(signal) => (Afterwards::GoOn(Some(signal)), false),
        };
        if !matches!(occasion, Occasion::Signal(_)) && !self.options.no_save {
            examine.save.get_or_insert_with(|| format!("warpscope-{}.warps", self.root).into());
        }
        // The job would get the signal, or the faulted rank's peers would only wait.
        if !is_hang {
            examine.interval = Duration::ZERO;
        }
        // A launcher such as torchrun starts CUDA only to count the GPUs.
        let mut others = members_of_job(self.root);
        let monitors: Vec<_> = self
            .monitors
            .iter()
            .filter(|monitor| has_context(monitor.pid) || others.contains(&monitor.pid))
            .collect();
        // The launcher stands in for a job without members, also when it has ended.
        others.retain(|&pid| is_hang && is_alive(pid));
        others.retain(|&pid| monitors.iter().all(|monitor| monitor.pid != pid));
        let pids = monitors.iter().map(|monitor| monitor.pid).chain(others.iter().copied());
        let processes: Vec<_> = pids.map(Process::of).collect();
        let mut orders = examine.for_each(&processes, false).into_iter().zip(processes);
        let answers: Vec<_> = (monitors.iter().zip(orders.by_ref()))
            .map(|(monitor, (examine, process))| monitor.examine(examine, process, afterwards))
            .collect();
        let mut outcomes: Vec<_> = others
            .into_iter()
            .zip(orders)
            .map(|(pid, (examine, process))| examine.visit(&Target::Pid(pid), process))
            .collect();
        let mut has_fault = false;
        for answer in answers {
            let Ok((outcome, has_faulted)) = answer.await else { continue };
            has_fault |= has_faulted;
            outcomes.push(outcome);
        }
        let mut job = merge(outcomes);
        for report in &mut job.processes {
            let has_left_launch = match self.options.nan {
                Some(_) => !report.host.iter().any(is_launching),
                None => !self.options.blame,
            };
            let note = match (&report.fault, &report.nan) {
                (Some(fault), _) if fault.kernel.is_none() => Some(NOTICED_LATE),
                (None, None) => None,
                _ => has_left_launch.then_some(ASYNCHRONOUS),
            };
            report.notes.extend(note.map(String::from));
        }
        has_fault |= job.processes.iter().any(|report| report.fault.is_some() || report.overrun().is_some());
        (job, has_fault)
    }

    fn end(&mut self) {
        // Stopped first, so that none starts another, or tells of the others' deaths.
        for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
            send(self.orphanage.whole_job(), signal);
        }
        self.monitors.drain(..).for_each(Monitor::end);
    }
}
