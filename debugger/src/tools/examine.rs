//! Makes the reports on the processes and files of a job.

use std::path::{Path, PathBuf};
use std::time::Duration;

use itertools::Itertools;
use warpscope_backend::host::{Tid, has_context, rank_of};
use warpscope_backend::warps::Writer;

use super::report::{
    Communicator, Failure, JobReport, Process, Report, ask_ras, measure_liveness, report_host, report_on,
};
use crate::control::{Departure, Notice};
use crate::inspect::Target;
use crate::job::Job;
use crate::tools::record::save_snapshot;
use crate::{Error, Result};

/// Each has a worker, or a file of hundreds of megabytes.
const AT_ONCE: usize = 16;

/// How closely each process is looked at.
#[derive(Clone)]
pub struct Options {
    pub save: Option<PathBuf>,
    pub budget: u64,
    /// Between two looks at a live process. Zero looks once.
    pub interval: Duration,
    pub source_folders: Vec<PathBuf>,
    /// What NCCL has just said of the job. [`Self::for_each`] asks it.
    pub communicators: Vec<Communicator>,
}

/// It has both if only the host could be examined.
pub struct Outcome {
    pub report: Option<Report>,
    pub failure: Option<(Process, Error)>,
}

/// `job.warps` becomes `job.rank2.warps`, or `job.node7.4242.warps`.
pub fn own_path(path: &Path, process: &Process, position: usize, has_unique_rank: bool) -> PathBuf {
    let label = match (process.rank.filter(|_| has_unique_rank), process.pid) {
        (Some(rank), _) => format!("rank{rank}"),
        (None, Some(pid)) => {
            format!("{}.{pid}", process.machine.as_deref().unwrap_or("pid").replace('/', ""))
        }
        (None, None) => position.to_string(),
    };
    path.with_extension(format!("{label}.{}", path.extension().unwrap_or("warps".as_ref()).display()))
}

impl Options {
    /// A file that cannot be written shows before the job is touched.
    pub fn check(&self) -> Result<()> {
        self.save.iter().try_for_each(|path| Writer::create(path).map(drop))
    }

    /// The same for each of `processes`, with a snapshot file of its own.
    pub(super) fn for_each(&self, processes: &[Process], may_have_peers: bool) -> Vec<Self> {
        // Under a launcher, other machines write to the same folder.
        let is_one_of_many = processes.len() > 1 || may_have_peers || rank_of(Tid::own()).is_some();
        let communicators = ask_ras(&processes.iter().filter_map(|it| it.pid.map(Tid)).collect::<Vec<_>>());
        let ranks = processes.iter().counts_by(|process| process.rank);
        let own = |(position, process): (usize, &Process)| {
            let has_unique_rank = ranks[&process.rank] == 1;
            let path = |path: &PathBuf| {
                if is_one_of_many { own_path(path, process, position, has_unique_rank) } else { path.clone() }
            };
            Self { save: self.save.as_ref().map(path), communicators: communicators.clone(), ..self.clone() }
        };
        processes.iter().enumerate().map(own).collect()
    }

    /// `refusal` is why the job has no GPU, if the process has one. Whatever fails there, the host is reported.
    pub(super) fn examine(&self, job: &mut Job, process: Process, refusal: Option<Error>) -> Outcome {
        job.program().set_source_folders(self.source_folders.clone());
        match refusal.map_or_else(|| self.examine_whole(job, &process), Err) {
            Ok(report) => Outcome { report: Some(report), failure: None },
            Err(error) => Outcome {
                report: report_host(process.clone(), job.machine()),
                failure: Some((process, error)),
            },
        }
    }

    /// A snapshot that cannot be saved does not cost the report.
    fn examine_whole(&self, job: &mut Job, process: &Process) -> Result<Report> {
        let mut notes = Vec::new();
        let can_run =
            job.machine().is_live() && !job.machine().gpu().contexts().is_empty() && !self.interval.is_zero();
        let liveness = if can_run { measure_liveness(job, self.interval, &mut notes)? } else { None };
        let mut report = report_on(process.clone(), job.machine(), liveness)?;
        // What is left of it would read as a process without a context.
        if report.fault.is_none() && job.machine().host_has_ended() {
            return Err(Error::ended());
        }
        report.notes.extend(notes);
        if job.machine().is_live() && !report.collectives.is_empty() {
            report.communicators.clone_from(&self.communicators);
        }
        if let Some(path) = &self.save {
            match save_snapshot(
                job.machine(),
                path,
                job.machine().nan().map(|it| it.thread).as_slice(),
                self.budget,
                &report,
            ) {
                Ok(()) => report.process.saved = Some(path.to_string_lossy().into_owned()),
                Err(error) => report.notes.push(format!("No snapshot was saved: {error}.")),
            }
        }
        Ok(report)
    }

    /// Leaves a live process running.
    pub(super) fn visit(&self, target: &Target, process: Process) -> Outcome {
        // There is nothing to see without a context, and driver 580 does not survive two such visits.
        let (opened, refusal) =
            match Job::open(target, matches!(target, &Target::Pid(pid) if !has_context(pid))) {
                Err(refusal @ Error::GpuUnusable(_)) => (Job::open(target, true), Some(refusal)),
                opened => (opened, None),
            };
        let mut job = match opened {
            Ok(job) => job,
            Err(error) => {
                return Outcome { report: None, failure: Some((process, refusal.unwrap_or(error))) };
            }
        };
        // Of a recording, the question is how it ended.
        job.process.seek(usize::MAX);
        let file = process.file.clone();
        let mut outcome = self.examine(&mut job, process, refusal);
        let notices = job.leave(Departure::Detach);
        if let Some(report) = &mut outcome.report {
            report.process.file = file;
            report.notes.extend(notices.iter().map(Notice::sentence));
        }
        outcome
    }

    /// `may_have_peers` if other machines can be saving snapshots under the same name.
    pub fn visit_all(&self, targets: Vec<(Target, Process)>, may_have_peers: bool) -> Vec<Outcome> {
        let processes: Vec<_> = targets.iter().map(|(_, process)| process.clone()).collect();
        let visits: Vec<_> = self.for_each(&processes, may_have_peers).into_iter().zip(targets).collect();
        let visit_batch = |batch: &[(Self, (Target, Process))]| {
            std::thread::scope(|scope| {
                let threads: Vec<_> = batch
                    .iter()
                    .map(|(own, (target, process))| scope.spawn(|| own.visit(target, process.clone())))
                    .collect();
                let outcomes = threads.into_iter().map(|thread| thread.join());
                outcomes
                    .map(|it| it.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                    .collect::<Vec<_>>()
            })
        };
        visits.chunks(AT_ONCE).flat_map(visit_batch).collect()
    }
}

pub fn merge(outcomes: Vec<Outcome>) -> JobReport {
    let (mut reports, mut failures) = (Vec::new(), Vec::new());
    for Outcome { report, failure } in outcomes {
        reports.extend(report);
        failures.extend(failure.map(|(process, error)| Failure { process, error: error.to_string() }));
    }
    JobReport::new(reports, failures)
}
