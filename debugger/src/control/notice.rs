//! What the user is told on the way, in the same words by every front end.

use std::fmt;

use warpscope_backend::Limit;
use warpscope_backend::host::{Exit, Tid};
use warpscope_cubin::abridged;

use crate::Error;
use crate::control::{Hindrance, LostHits};
use crate::inspect::expression::ExpressionError;
use crate::inspect::{FaultReport, HostCrash, Member, RefusedLaunch};
use crate::program::{CodeAddress, counted, with_commas};

const NO_AUTHOR: &str = "this change has no recorded author: it happened while a barrier let other warps run";
const FORGOTTEN: &str = "under a debugger the driver forgets a fault, so the program may now see cudaSuccess";
const UNSEEN_WRITES: &str = "a watchpoint on the GPU sees the stores and atomics of kernels. It does not see copies and \
                             memsets, cp.async, TMA, surfaces, other processes or the host";
const MISSED_STORES: &str = "a launch that is not patched has more blocks than fit on the GPU. The driver can let a \
                             starting block pass a breakpoint, so stores may be missed";
const NO_GPU: &str = "the program could not start CUDA, so no kernel has run: this machine has no NVIDIA GPU, or no driver for it";
const NOT_STARTED: &str = "the program could not start CUDA, or has not tried to, so no kernel has run here";

#[derive(Clone, Debug)]
pub enum Notice {
    /// Lanes went through a breakpoint because their launch had had its stop.
    PassedLanes {
        address: CodeAddress,
        place: String,
        count: u64,
        is_lower_bound: bool,
    },
    /// Lanes that would have stopped were taken past a breakpoint by a step.
    MissedLanes {
        place: String,
        count: u64,
    },
    LostHits(LostHits),
    /// With the condition.
    Untestable(String, ExpressionError),
    /// No stub tests the lanes there.
    TestedByStopping {
        place: String,
        why: Hindrance,
    },
    Progress {
        place: String,
        lanes: u64,
    },
    /// What a logpoint prints, with its own ends of lines.
    Logged(String),
    /// So many lanes found the log on the GPU full.
    LogOverflow(u64),
    /// The first live watchpoint has been set.
    UnseenWrites,
    /// Blocks may have passed a watchpoint unseen.
    MissedStores,
    /// So many kernels, in whole and for NaNs.
    Watched(usize),
    Unwatched {
        functions: Vec<String>,
        why: String,
    },
    UnreadableCode(Error),
    /// How many recorded lanes have made the change that a watchpoint stops at, unless it is one.
    Authors(usize),
    /// The program goes on after a fault.
    FaultForgotten,
    EndedAfterFault(FaultReport),
    LeftAfterFault {
        fault: FaultReport,
        runs_on: bool,
    },
    FaultsUnknown(Error),
    /// What the driver cannot do has begun to matter.
    Limit(Limit),
    /// The driver of a monitored process will not wait on a fault.
    FaultsUnannounced,
    /// A program with GPU code has ended or crashed without a context.
    CudaNotStarted {
        has_gpu: bool,
    },
    /// The program has ended before any of its processes had started CUDA, and these live on.
    LeftBehind(Vec<Tid>),
    /// A process of a job under `--guard` has started CUDA without our library.
    Unguarded(Tid),
    /// A descendant has started CUDA, and is debugged from there on.
    Joined(Member),
    /// Such a one has ended, and the job goes on.
    Ended(Member, Exit),
    NotFollowed(Member, Error),
    /// The job has ended, and none of its processes had one of these ranks.
    NoSuchRank(Vec<u32>),
    ApiFailure(String),
    DriverError(String),
    LaunchRefused(RefusedLaunch),
    HostCrashed(HostCrash),
    Failed(&'static str, Error),
}

impl Notice {
    pub fn is_of_watched_kernels(&self) -> bool {
        matches!(self, Self::Watched(_) | Self::Unwatched { .. })
    }

    pub(crate) fn left_behind(pids: Vec<Tid>) -> Option<Self> {
        (!pids.is_empty()).then_some(Self::LeftBehind(pids))
    }

    /// With a capital and a full stop.
    pub fn sentence(&self) -> String {
        let mut text = format!("{}.", self.to_string().trim_end_matches('.'));
        text.get_mut(..1).into_iter().for_each(str::make_ascii_uppercase);
        text
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::PassedLanes { place, count, is_lower_bound, .. } => write!(
                out,
                "{}{count} lanes of other warps passed {place}. To stop in one of them, give the breakpoint a condition",
                if *is_lower_bound { "at least " } else { "" }
            ),
            Self::MissedLanes { place, count } => write!(
                out,
                "a step took whole warps past {place}, so it has missed the hits of {}",
                counted(*count, "more lane")
            ),
            Self::LostHits(LostHits { place, blocks_seen, blocks, .. }) => write!(
                out,
                "{place} was reached {}in {blocks_seen} of {blocks} blocks. The driver can let a starting block pass \
                 a breakpoint, so hits may have been missed",
                if blocks_seen == blocks { "unevenly " } else { "" }
            ),
            Self::Untestable(condition, error) => write!(out, "`{condition}` cannot be tested. {error}"),
            Self::TestedByStopping { place, why } => {
                let why = why.to_string();
                write!(
                    out,
                    "the GPU stops for each warp at {place}, which is slow: {}",
                    why.trim_end_matches('.')
                )
            }
            Self::Progress { place, lanes } => {
                write!(out, "{} lanes have been tested at {place}", with_commas(*lanes))
            }
            Self::Logged(text) => out.write_str(text),
            Self::LogOverflow(lanes) => {
                write!(out, "the log on the GPU was full, and lacks {} hits", with_commas(*lanes))
            }
            Self::UnseenWrites => out.write_str(UNSEEN_WRITES),
            Self::MissedStores => out.write_str(MISSED_STORES),
            Self::Watched(count) => {
                write!(out, "every store of a real was watched in {}", counted(*count as u64, "kernel"))
            }
            Self::Unwatched { functions, why } => {
                let names =
                    itertools::join(functions.iter().map(|it| abridged(it).unwrap_or(it.clone())), ", ");
                write!(out, "a NaN can have been missed in {names}: {}", why.trim_end_matches('.'))
            }
            Self::UnreadableCode(error) => write!(out, "breakpoints in some GPU code may be missed: {error}"),
            Self::Authors(0) => out.write_str(NO_AUTHOR),
            Self::Authors(count) => {
                write!(out, "{count} lanes of this warp wrote here in the same instruction")
            }
            Self::FaultForgotten => out.write_str(FORGOTTEN),
            Self::EndedAfterFault(fault) => {
                write!(out, "whatever its exit status, the program had a {fault}")
            }
            Self::LeftAfterFault { fault, runs_on: false } => write!(out, "the program had a {fault}"),
            Self::LeftAfterFault { fault, .. } => write!(
                out,
                "the job had a {fault}. The driver forgets a fault when a debugger leaves, so the job now runs on as if \
                 all were well. Do not trust its results"
            ),
            Self::FaultsUnknown(error) => write!(out, "a GPU fault may have gone unnoticed: {error}"),
            Self::Limit(limit) => out.write_str(&limit.in_full()),
            Self::FaultsUnannounced => write!(
                out,
                "the driver will not wait on a GPU fault, so there will be no report of one. The job has loaded \
                 another tool, or the driver gives its own reason below"
            ),
            Self::CudaNotStarted { has_gpu } => write!(
                out,
                "{}. `warpscope doctor` says what is missing, and `warpscope demo` needs no GPU",
                if *has_gpu { NOT_STARTED } else { NO_GPU }
            ),
            Self::LeftBehind(pids) => write!(
                out,
                "the program has ended before CUDA was started, and left process {}{} running. Kernels there go \
                 unseen: have the program wait for its children, as with `wait` in a shell",
                pids[0],
                if pids.len() > 1 { format!(" and {} more", pids.len() - 1) } else { String::new() }
            ),
            Self::Unguarded(pid) => write!(
                out,
                "nothing is guarded in process {pid}, which has not loaded warpscope's library. It needs the \
                 CUDA_INJECTION64_PATH that it has inherited, and the right to read that file"
            ),
            Self::Joined(member) => write!(out, "{} has started CUDA", member.in_full()),
            Self::Ended(member, Exit::Code(code)) => write!(out, "{member} has exited with status {code}"),
            Self::Ended(member, Exit::Signal(signal)) => write!(out, "{member} was ended by {signal}"),
            Self::NotFollowed(member, error) => {
                write!(out, "{} runs free, so its hits and faults are missed: {error}", member.in_full())
            }
            Self::NoSuchRank(ranks) => write!(
                out,
                "no process with CUDA had rank {}. A rank is read from RANK, or from the variable of MPI or Slurm",
                itertools::join(ranks, " or ")
            ),
            Self::ApiFailure(text) => out.write_str(text),
            Self::DriverError(text) => write!(out, "the driver reports: {text}"),
            Self::LaunchRefused(launch) => launch.fmt(out),
            Self::HostCrashed(crash) => crash.fmt(out),
            Self::Failed(doing, error) => write!(out, "while {doing}: {error}"),
        }
    }
}
