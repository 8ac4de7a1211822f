//! The reports of a job's processes, with equal ones folded and the odd one first.

use std::fmt;

use indexmap::IndexMap;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;
use warpscope_backend::host::{Membership, Tid, executable_of, is_suspended};

use super::model::{Process, Report, Verdict};
use super::nccl::StuckJob;
use crate::program::{counted, printable};

/// Past this many, folds get a line each.
const WHOLE_FOLDS: usize = 3;
const NAMED_PROCESSES: usize = 8;

/// What `warpscope report --json` prints.
#[derive(Serialize, JsonSchema)]
pub struct JobReport {
    /// 1. Later versions of warpscope only add fields.
    version: u32,
    /// In the order of `folds`.
    pub processes: Vec<Report>,
    /// Indices into `processes` of those that are in the same state. The odd ones come first.
    folds: Vec<Vec<usize>>,
    pub failures: Vec<Failure>,
    /// One for each job that has ranks waiting in collectives.
    stuck_jobs: Vec<StuckJob>,
}

/// A process or a file that could not be examined.
#[derive(Serialize, JsonSchema)]
pub struct Failure {
    pub process: Process,
    pub error: String,
}

impl Process {
    pub fn of(pid: Tid) -> Self {
        let (program, Membership { rank, world_size, job, .. }) =
            (executable_of(pid).ok(), Membership::of(pid));
        Self {
            pid: Some(pid.0),
            rank,
            world_size,
            job,
            machine: std::fs::read_to_string("/proc/sys/kernel/hostname").ok().map(|name| name.trim().into()),
            program: program.and_then(|path| Some(path.file_name()?.to_string_lossy().into_owned())),
            is_suspended: is_suspended(pid),
            ..Self::default()
        }
    }
}

/// `rank 2 (python3, pid 4242 on node7)`
impl fmt::Display for Process {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let machine = self.machine.as_ref().map_or(String::new(), |machine| format!(" on {machine}"));
        let pid = self.pid.map(|pid| format!("pid {pid}{machine}"));
        let details = printable(&[&self.program, &pid, &self.file].into_iter().flatten().join(", "));
        match self.rank {
            Some(rank) => write!(out, "rank {rank} ({details})"),
            None => out.write_str(&details),
        }
    }
}

impl JobReport {
    pub fn new(mut reports: Vec<Report>, failures: Vec<Failure>) -> Self {
        reports.sort_by_key(|report| (report.process.rank, report.process.pid));
        let state = |report: &Report| {
            let is_busy = report.motion.is_some_and(|motion| motion.verdict == Verdict::Progressing);
            let calls = report.collectives.iter().map(|it| it.call.clone()).filter(|_| report.is_waiting());
            let line = report.host_lines.last().filter(|_| !is_busy && !report.is_waiting());
            (report.signature.clone(), calls.collect_vec(), line.cloned(), report.process.is_suspended)
        };
        let mut folds: IndexMap<_, Vec<Report>> = IndexMap::new();
        for report in reports {
            folds.entry(state(&report)).or_default().push(report);
        }
        let mut folds = folds.into_values().collect_vec();
        folds.sort_by_key(|fold| {
            (
                fold[0].fault.is_none() && fold[0].overrun().is_none(),
                !fold[0].process.is_suspended,
                fold[0].is_waiting(),
                fold.len(),
                fold[0].motion.map(|motion| motion.verdict),
            )
        });
        let mut indices = 0..;
        let numbers = folds.iter().map(|fold| indices.by_ref().take(fold.len()).collect()).collect();
        let processes = folds.into_iter().flatten().collect_vec();
        Self { version: 1, folds: numbers, stuck_jobs: StuckJob::all_of(&processes), processes, failures }
    }
}

/// `ranks 0, 2-5`
pub(super) fn name_ranks(ranks: &[u32]) -> String {
    let span = |run: &[u32]| match run {
        [first, _, .., last] => format!("{first}-{last}"),
        _ => run.iter().join(", "),
    };
    let sorted = ranks.iter().copied().sorted().collect_vec();
    let runs = sorted.chunk_by(|&one, &next| one.wrapping_add(1) == next);
    format!("rank{} {}", if ranks.len() == 1 { "" } else { "s" }, runs.map(span).join(", "))
}

pub(super) fn name_of(reports: &[Report], indices: &[usize]) -> String {
    let processes: Vec<&Process> = indices.iter().map(|&index| &reports[index].process).collect();
    match (&processes[..], processes.iter().map(|process| process.rank).collect::<Option<Vec<_>>>()) {
        ([only], _) => only.to_string(),
        (_, Some(ranks)) => name_ranks(&ranks),
        _ => format!("{} processes: {}", processes.len(), processes.iter().take(NAMED_PROCESSES).join("; ")),
    }
}

impl fmt::Display for JobReport {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.stuck_jobs.iter().try_for_each(|stuck| stuck.write(out, &self.processes))?;
        for Failure { process, error } in &self.failures {
            writeln!(out, "Could not examine {process}: {}\n", printable(error))?;
        }
        for (number, fold) in self.folds.iter().enumerate() {
            let (name, first) = (name_of(&self.processes, fold), &self.processes[fold[0]]);
            let gap = if number == 0 { "" } else { "\n" };
            let has_other_failures = self.failures.iter().any(|it| it.process.pid != first.process.pid);
            match () {
                () if self.processes.len() == 1 && !has_other_failures => {
                    write!(out, "{first}")?;
                    // Under `srun warpscope run`, the reports of all ranks end up in one log.
                    if first.process.rank.is_some() && first.process.world_size != Some(1) {
                        writeln!(out, "\nThis is {name}.")?;
                    }
                }
                _ if number < WHOLE_FOLDS => write!(out, "{gap}== {name} ==\n{first}")?,
                _ => writeln!(out, "{gap}== {name} ==\n{}", printable(&first.signature))?,
            }
        }
        match &self.processes.iter().filter_map(|report| report.process.saved.as_ref()).collect_vec()[..] {
            [] => Ok(()),
            [only] => writeln!(out, "\nSaved a snapshot in {}.", printable(only)),
            [first, rest @ ..] => {
                writeln!(out, "\nSaved {} and {}.", printable(first), counted(rest.len(), "more snapshot"))
            }
        }
    }
}
