//! Runs a job under the debugger until a kernel stores a NaN.

use std::pin::pin;
use std::time::Duration;

use itertools::Itertools;
use nix::libc::SIGTRAP;
use warpscope_backend::host::{Cause, Exit, Launch, Signal, Tid};

use super::examine::{self, merge};
use super::launch::Signals;
use super::relay::Relay;
use super::report::{JobReport, Process, report};
use super::supervise::Ending;
use crate::Error;
use crate::control::{Departure, KernelChoice, NanStops, Notice, Settings, Stop};
use crate::inspect::Target;
use crate::job::{Event, Job, Reach};

pub struct Options<'a> {
    /// With what patching needs.
    pub launch: Launch,
    pub stops: NanStops,
    pub kernels: KernelChoice,
    pub timeout: Option<Duration>,
    pub no_save: bool,
    pub examine: examine::Options,
    /// For a line to the user.
    pub tell: fn(&str),
    pub publish: &'a dyn Fn(&JobReport),
}

/// Each that ends the hunt.
async fn next_stop(
    job: &mut Job,
    root: Tid,
    signals: &Signals,
    tell: &impl Fn(Notice),
) -> anyhow::Result<Stop> {
    let (mut relay, mut signal) = (Relay::to(root), pin!(signals.next()));
    job.resume(job.onwards())?;
    loop {
        let event = tokio::select! {
            biased;
            received = &mut signal => {
                relay.pass_on(job, received?);
                signal.set(signals.next());
                continue;
            }
            event = job.next_event() => event,
        };
        relay.reach_orphans(job);
        match event {
            Event::Stopped(Stop::GpuUnusable(_, error) | Stop::Failed(error) | Stop::Lost(error)) => {
                return Err(error.into());
            }
            Event::Stopped(stop @ (Stop::Nan(_) | Stop::Fault(_) | Stop::Exited(_))) => return Ok(stop),
            // That is how `--guard` tells a debugger.
            Event::Stopped(stop @ Stop::Host(_, Cause::Signal(Signal(SIGTRAP))))
                if report(job.machine(), None).is_ok_and(|it| it.overrun().is_some()) =>
            {
                return Ok(stop);
            }
            Event::Stopped(_) => job.resume(job.onwards())?,
            Event::Notice(notice) => tell(notice),
            Event::Running | Event::CodeLoaded(_) => {}
        }
    }
}

fn report_on(job: &mut Job, pids: Vec<Tid>, examine: &examine::Options) -> JobReport {
    let processes: Vec<_> = pids.iter().copied().map(Process::of).collect();
    let orders = examine.for_each(&processes, false).into_iter().zip(processes).zip(pids);
    let outcomes = orders.filter_map(|((examine, process), pid)| {
        job.focus_on(pid);
        // It can have ended while another was looked at.
        (job.process.pid() == Some(pid) && !job.process.is_gone())
            .then(|| examine.examine(job, process, None))
    });
    merge(outcomes.collect())
}

pub async fn run(options: Options<'_>) -> anyhow::Result<Ending> {
    let Options { mut launch, stops, kernels, timeout, no_save, mut examine, tell, publish } = options;
    // So that the host stands at the launch.
    if std::env::var_os("CUDA_LAUNCH_BLOCKING").is_none() {
        launch.own_env.push(("CUDA_LAUNCH_BLOCKING".into(), "1".into()));
    }
    launch.randomize_addresses = true;
    let tell = |notice: Notice| {
        if !matches!(notice, Notice::Joined(_) | Notice::Ended(_, Exit::Code(0))) {
            tell(&notice.to_string());
        }
    };
    let signals = Signals::take()?;
    let mut job = Job::open(&Target::Program(launch), false)?;
    job.process.choose_kernels_for_nans(kernels);
    job.process.apply(Settings { nan: stops, ..Settings::default() })?;
    job.pass_signals((1..=64).filter(|&signal| signal != SIGTRAP).map(Signal).collect())?;
    job.follow(&Reach { children: true, ranks: Vec::new() })?;
    let root = job.process.pid().ok_or_else(Error::ended)?;

    let stop =
        tokio::time::timeout(timeout.unwrap_or(Duration::MAX), next_stop(&mut job, root, &signals, &tell))
            .await;
    let ending = match stop.ok().transpose()? {
        Some(Stop::Exited(Exit::Code(code))) => {
            Ending::Exited { status: code as u8, may_have_faulted: false }
        }
        Some(Stop::Exited(Exit::Signal(signal))) => {
            Ending::Exited { status: 128 + signal.0 as u8, may_have_faulted: false }
        }
        Some(_) => {
            examine.interval = Duration::ZERO;
            Ending::Fault
        }
        None => {
            job.halt();
            job.focus_on_gpu();
            Ending::TimedOut
        }
    };
    if let (false, Some(pid)) = (job.process.is_gone(), job.process.pid()) {
        let peers =
            job.processes().into_iter().filter(|it| matches!(ending, Ending::TimedOut) && it.has_context());
        let pids = [pid].into_iter().chain(peers.filter_map(|it| it.pid())).unique().collect();
        examine.save = examine.save.or((!no_save).then(|| format!("warpscope-{root}.warps").into()));
        publish(&report_on(&mut job, pids, &examine));
    }
    job.leave(Departure::Kill).into_iter().for_each(tell);
    Ok(ending)
}
