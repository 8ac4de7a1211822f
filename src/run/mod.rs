//! `warpscope run`: the job runs without the debugger API until something goes wrong.

mod watcher;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use nix::sys::signal::Signal;
use tokio::net::UnixListener;
use tokio::process::{Child, Command};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use warpscope_debugger::Target;
use warpscope_debugger::backend::host::{Tid, descendants, has_context, members_of_job};
use warpscope_debugger::report::{JobReport, Process};

use self::watcher::{News, Watcher};
use crate::inject::{DRIVER, Injection, NVTX};
use crate::launch::{self, REQUESTS_TO_END, Received, Signals, send, status_of};
use crate::output::{create, print_aside};
use crate::report::{self, Depth};
use crate::status::{FAILED, TIMED_OUT, WrongCall};
use crate::units::parse_time;

/// With either of these the driver gives up waiting for a debugger.
const DUMP_VARIABLES: [&str; 2] =
    ["CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "CUDA_ENABLE_USER_TRIGGERED_COREDUMP"];
const ASYNCHRONOUS: &str =
    "A launch returns at once, so the host may be far past this one. --blame finds its line.";
const NOTICED_LATE: &str =
    "The driver noticed this fault only after the kernel had ended, and the host had gone on.";

#[derive(clap::Args)]
pub struct Options {
    /// Report and end the job after this long, such as 90 or 10m
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    timeout: Option<Duration>,
    /// Make launches synchronous, so that the host's stack shows the line of the launch that faults
    #[arg(long)]
    blame: bool,
    /// Add the last launches, the open NVTX ranges and the allocation nearest to a bad address to the report
    #[arg(long)]
    history: bool,
    /// Write the report as JSON
    #[arg(long)]
    json: bool,
    /// Write the report to this file rather than to standard error
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Save no snapshot. Otherwise a fault or a timeout saves warpscope-PID.warps, unless --save names another
    #[arg(long, conflicts_with = "save")]
    no_save: bool,
    #[command(flatten)]
    depth: Depth,
    /// The program to launch, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq)]
enum Occasion {
    Fault,
    Timeout,
    /// The job lives on, to deal with the signal itself.
    Signal,
}

struct Job {
    options: Options,
    root: Tid,
    watchers: Vec<Watcher>,
}

fn launch(options: &Options, injection: &Injection, socket: PathBuf) -> anyhow::Result<(Child, Signals)> {
    if let Some(name) =
        DUMP_VARIABLES.iter().find(|name| std::env::var_os(name).is_some_and(|value| value == "1"))
    {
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
    launch::spawn(command)
}

pub async fn run(options: Options) -> anyhow::Result<ExitCode> {
    options.depth.check()?;
    options.output.as_deref().map(create).transpose()?;
    let loaders = if options.history { &[DRIVER, NVTX][..] } else { &[DRIVER] };
    let (injection, folder) = (Injection::new(loaders)?, crate::listen::private_folder()?);
    let socket = folder.path().join("socket");
    let listener = UnixListener::bind(&socket).context("cannot make a socket in the temporary folder")?;
    let (mut child, signals) = launch(&options, &injection, socket)?;
    let mut job =
        Job { options, root: Tid(child.id().unwrap_or_default().cast_signed()), watchers: Vec::new() };
    let outcome = job.supervise(&mut child, &signals, &listener).await;
    if !matches!(outcome, Ok(None)) {
        job.end();
    }
    let status = child.wait().await?;
    Ok(ExitCode::from(outcome?.unwrap_or(status_of(status))))
}

impl Job {
    /// `None` if the job has ended by itself, or else the exit status.
    async fn supervise(
        &mut self,
        child: &mut Child,
        signals: &Signals,
        listener: &UnixListener,
    ) -> anyhow::Result<Option<u8>> {
        let limit = self.options.timeout.filter(|limit| !limit.is_zero());
        let mut timeout = Box::pin(tokio::time::sleep(limit.unwrap_or_default()));
        let (messenger, mut news): (UnboundedSender<News>, _) = unbounded_channel();
        let (mut has_ended, mut has_reported) = (false, false);
        while !has_ended || !self.watchers.is_empty() {
            tokio::select! {
                biased;
                Some(news) = news.recv() => match news {
                    News::Fault => return self.report(Occasion::Fault).await.map(|_| Some(FAILED)),
                    News::Gone(number) => self.watchers.retain(|watcher| watcher.number != number),
                    News::Failure(pid, error) => return Err(error.context(format!("cannot watch process {pid}"))),
                },
                connection = listener.accept() => self.watchers.extend(Watcher::start(connection?.0, messenger.clone())),
                received = signals.next() => {
                    let Received { signal, has_reached_job } = received?;
                    if REQUESTS_TO_END.contains(&signal) && !self.watchers.is_empty() && !std::mem::replace(&mut has_reported, true) {
                        eprintln!("warpscope: {signal}; the job gets it after this report");
                        if self.report(Occasion::Signal).await? {
                            return Ok(Some(FAILED));
                        }
                    }
                    if !has_reached_job {
                        let orphans = self.watchers.iter().map(|watcher| watcher.pid);
                        send(if has_ended { orphans.collect() } else { vec![self.root] }, signal);
                    }
                }
                () = &mut timeout, if limit.is_some() => {
                    eprintln!("warpscope: timed out after {}", humantime::format_duration(limit.unwrap_or_default()));
                    return Ok(Some(if self.report(Occasion::Timeout).await? { FAILED } else { TIMED_OUT }));
                }
                status = child.wait(), if !has_ended => has_ended = status.map(|_| true)?,
            }
        }
        Ok(None)
    }

    /// Returns whether it found a fault.
    async fn report(&self, occasion: Occasion) -> anyhow::Result<bool> {
        let mut depth = self.options.depth.clone();
        if occasion != Occasion::Signal && !self.options.no_save {
            depth.save.get_or_insert_with(|| format!("warpscope-{}.warps", self.root).into());
        }
        // The job would get the signal, or the faulted rank's peers would only wait.
        if occasion != Occasion::Timeout {
            depth.interval = Duration::ZERO;
        }
        // A launcher such as torchrun starts CUDA only to count the GPUs.
        let mut others = members_of_job(self.root);
        let watchers: Vec<_> = self
            .watchers
            .iter()
            .filter(|watcher| has_context(watcher.pid) || others.contains(&watcher.pid))
            .collect();
        others.retain(|&pid| {
            occasion == Occasion::Timeout && watchers.iter().all(|watcher| watcher.pid != pid)
        });
        let pids = watchers.iter().map(|watcher| watcher.pid).chain(others.iter().copied());
        let processes: Vec<_> = pids.map(Process::of).collect();
        let mut orders = depth.for_each(&processes, false).into_iter().zip(processes);
        let answers: Vec<_> = (watchers.iter().zip(orders.by_ref()))
            .map(|(watcher, (depth, process))| watcher.examine(depth, process, occasion == Occasion::Signal))
            .collect();
        let mut outcomes: Vec<_> = others
            .into_iter()
            .zip(orders)
            .map(|(pid, (depth, process))| depth.visit(&Target::Pid(pid), process))
            .collect();
        for answer in answers {
            outcomes.extend(answer.await);
        }
        let mut job = report::merge(outcomes);
        let has_fault = self.add_notes(&mut job);
        if occasion == Occasion::Fault && !has_fault {
            eprintln!("warpscope: the driver has announced a GPU fault, but did not show it");
        }
        print_aside(self.options.output.as_deref(), &job, self.options.json).map(|()| has_fault)
    }

    /// Returns whether there is a fault.
    fn add_notes(&self, job: &mut JobReport) -> bool {
        for report in &mut job.processes {
            let note = report.fault.as_ref().and_then(|fault| match (fault.lane, self.options.blame) {
                (None, _) => Some(NOTICED_LATE),
                (Some(_), blames) => (!blames).then_some(ASYNCHRONOUS),
            });
            report.notes.extend(note.map(String::from));
        }
        job.processes.iter().any(|report| report.fault.is_some())
    }

    fn end(&mut self) {
        // Stopped first, so that none starts another, or tells of the others' deaths.
        for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
            let family = descendants(Tid::own()).into_iter().filter(|&pid| pid == self.root);
            send(family.flat_map(|root| [vec![root], descendants(root)]).flatten().collect(), signal);
        }
        self.watchers.drain(..).for_each(Watcher::end);
    }
}
