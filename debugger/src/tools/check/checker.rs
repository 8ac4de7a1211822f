//! Runs a program, plays a recording or looks through a dump, and brings each warp to its checks.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Instant;

use warpscope_backend::host::{Cause, Exit, Signal};
use warpscope_backend::warps::Writer;
use warpscope_cubin::sass::Flow;

use super::evidence::{BreakpointLocation, has_variables};
use super::outcome::{Ending, Outcome};
use super::program::Expectations;
use super::script::{Flaw, Script};
use super::tally::{Tally, Visit};
use super::unbound::ambiguity;
use super::verdict::Circumstances;
use crate::control::{Action, Breakpoint, BreakpointId, Notice, Scope, Stop};
use crate::inspect::expression::Memo;
use crate::inspect::{GpuThread, Lane, Machine, launch_order};
use crate::job::Job;
use crate::program::{Binding, printable};
use crate::tools::record::{DEFAULT_BUDGET, save_snapshot};
use crate::tools::report::Report;
use crate::{Error, Result};

const SIGINT: Signal = Signal(nix::libc::SIGINT);

pub struct Options {
    /// The start of each snapshot's path. Its folder is made when it is needed.
    pub snapshot_stem: PathBuf,
    pub deadline: Instant,
}

impl Options {
    pub(super) fn save(
        &self,
        machine: &Machine,
        title: &str,
        lanes: &[GpuThread],
        report: &Report,
    ) -> Result<PathBuf> {
        let path = self.path_for(title)?;
        save_snapshot(machine, &path, lanes, DEFAULT_BUDGET, report).map(|()| path)
    }

    fn save_lane(&self, machine: &Machine, title: &str, lane: GpuThread) -> Result<PathBuf> {
        self.save(machine, title, &[lane], &Report::default())
    }

    fn copy(&self, snapshot: &Path, title: &str) -> Result<PathBuf> {
        let path = self.path_for(title)?;
        // It refuses to replace what is no snapshot.
        drop(Writer::create(&path)?);
        std::fs::copy(snapshot, &path)
            .map_err(|error| Error::File { path: path.clone(), problem: error.into() })?;
        Ok(path)
    }

    fn path_for(&self, title: &str) -> Result<PathBuf> {
        let mut path = self.snapshot_stem.clone().into_os_string();
        path.push(format!("-{title}.warps"));
        let path = PathBuf::from(path);
        if let Some(folder) = path.parent() {
            std::fs::create_dir_all(folder)
                .map_err(|error| Error::File { path: folder.into(), problem: error.into() })?;
        }
        Ok(path)
    }
}

pub struct Checker {
    /// Each is shared with its breakpoint's action.
    tallies: Vec<Rc<RefCell<Tally>>>,
    /// The index of each breakpoint's check.
    breakpoints: BTreeMap<BreakpointId, usize>,
    expectations: Expectations,
    warnings: Vec<String>,
    options: Rc<Options>,
}

/// A dump, or a `.warps` file of one moment.
pub(super) fn is_still(machine: &Machine) -> bool {
    !machine.is_live() && machine.recording().is_none_or(|recording| recording.steps() == 0)
}

/// Tests a whole warp. True if that takes the check to its limit.
fn visit(
    tally: &mut Tally,
    index: usize,
    leader: &Lane,
    location: BreakpointLocation,
    save: impl FnOnce(&str, GpuThread) -> Result<PathBuf>,
) -> bool {
    if tally.is_at_limit() {
        return false;
    }
    tally.test(&Visit { leader, location, memo: &Memo::default() });
    // Warps come in launch order, so the first lane changes at most once at each stop of the GPU.
    let saved = tally.snapshot.as_ref().map(|(thread, _)| *thread);
    if let Some(first) = tally.first_failure().filter(|&first| Some(first) != saved) {
        tally.snapshot = Some((first, save(&format!("check{}", index + 1), first.1)));
    }
    tally.is_at_limit()
}

impl Checker {
    /// Refuses a script that the code which can be seen before the program starts shows to be wrong.
    pub fn new(machine: &Machine, script: Script, options: Options) -> std::result::Result<Self, Vec<Flaw>> {
        let (program, cubins, mut flaws) = (&machine.program, machine.foreseeable_cubins(), Vec::new());
        for check in &script.checks {
            let (mut binding, (location, origin)) = (Binding::default(), &check.at);
            binding.add(program, location, &cubins);
            flaws.extend(
                ambiguity(&binding, location).map(|message| Flaw { origin: *origin, message: message + "." }),
            );
            let locations: Vec<_> =
                binding.entrances.into_iter().filter(|&location| has_variables(program, location)).collect();
            // A copy of a template that lacks a name may never run.
            flaws.extend(check.clauses().filter_map(|(clause, is_condition)| {
                let mistakes = locations
                    .iter()
                    .map(|&location| clause.expression.mistake_at(program, location, is_condition));
                Some(Flaw::of(mistakes.collect::<Option<Vec<_>>>()?.first()?, clause.origin))
            }));
        }
        if !flaws.is_empty() {
            return Err(flaws);
        }
        Ok(Self {
            expectations: Expectations { exit: script.exit, fault: script.fault },
            tallies: script.checks.into_iter().map(|check| Rc::new(Tally::new(check).into())).collect(),
            breakpoints: BTreeMap::new(),
            warnings: Vec::new(),
            options: Rc::new(options),
        })
    }

    /// It can be cancelled.
    pub async fn run(&mut self, job: &mut Job) -> Ending {
        let breakpoints = self.tallies.iter().cloned().enumerate().map(|(index, tally)| {
            let (spec, options) = (tally.borrow().check.at.0.clone(), self.options.clone());
            let filters = Tally::filter(&tally).into_iter().collect();
            let test = Action::Decide(Rc::new(move |leader, address, depth| {
                let save = |title: &str, lane| options.save_lane(leader.machine, title, lane);
                leader.warp.fault.is_none()
                    && (visit(&mut tally.borrow_mut(), index, leader, (address, depth), save)
                        || Instant::now() >= options.deadline)
            }));
            Breakpoint { filters, ..Breakpoint::new(spec, Scope::EveryWarp, Vec::new(), test) }
        });
        self.breakpoints = job.add_breakpoints(breakpoints).into_iter().zip(0..).collect();
        let deadline = self.options.deadline.into();
        let ending =
            tokio::time::timeout_at(deadline, self.follow(job)).await.unwrap_or(Ok(Ending::TimedOut));
        ending.unwrap_or_else(Ending::Broken)
    }

    async fn follow(&mut self, job: &mut Job) -> Result<Ending> {
        if is_still(job.machine()) {
            self.copy_bindings(job);
            self.look_through(job.machine())?;
            return Ok(job.machine().fault()?.map_or(Ending::EndOfFile, Ending::Fault));
        }
        job.process.arrive_at_start()?;
        job.allow_job_control()?;
        while !self.is_late() {
            job.resume(job.onwards())?;
            match self.next_stop(job).await {
                Stop::Exited(exit) => return Ok(Ending::Exited(exit)),
                Stop::EndOfRecording(_) => return Ok(Ending::EndOfFile),
                Stop::GpuUnusable(_, error) | Stop::Failed(error) | Stop::Lost(error) => return Err(error),
                // A launched program has the terminal, so it is the one that gets a Ctrl-C.
                Stop::Host(_, Cause::Signal(SIGINT)) if !job.machine().is_attached() => {
                    return Ok(Ending::Interrupted(SIGINT));
                }
                Stop::Fault(fault) => {
                    // Other warps may have reached checks at the same stop.
                    while !self.is_late() && job.test_waiting_hits()? {}
                    return Ok(Ending::Fault(fault));
                }
                Stop::Trap(thread) => {
                    self.warnings.push(format!("{thread} ran into __brkpt(), and was let go on"))
                }
                Stop::Breakpoint(..) if self.has_nothing_to_wait_for(job.machine()) => {
                    job.interrupt();
                    return Ok(if let Stop::Fault(fault) = self.next_stop(job).await {
                        Ending::Fault(fault)
                    } else {
                        Ending::Limits
                    });
                }
                Stop::Breakpoint(..) => {
                    self.copy_bindings(job);
                    let done = self
                        .breakpoints
                        .iter()
                        .filter(|(_, index)| self.tallies[**index].borrow().is_at_limit());
                    done.for_each(|(&id, _)| job.remove_breakpoint(id));
                }
                _ => {}
            }
        }
        Ok(Ending::TimedOut)
    }

    async fn next_stop(&mut self, job: &mut Job) -> Stop {
        job.next_stop(|notice| self.hear(notice)).await
    }

    fn hear(&mut self, notice: Notice) {
        match notice {
            Notice::LostHits(lost) => {
                let mut tally = self.tallies[self.breakpoints[&lost.breakpoint]].borrow_mut();
                tally.lost_hits.get_or_insert(lost);
            }
            Notice::Progress { .. } | Notice::Joined(_) | Notice::Ended(_, Exit::Code(0)) => {}
            other => self.warnings.push(other.to_string()),
        }
    }

    fn is_late(&self) -> bool {
        Instant::now() >= self.options.deadline
    }

    fn has_nothing_to_wait_for(&self, machine: &Machine) -> bool {
        machine.is_attached()
            && self.expectations.exit.is_none()
            && self.expectations.fault.is_none()
            && self.tallies.iter().all(|tally| tally.borrow().is_at_limit())
    }

    fn copy_bindings(&self, job: &Job) {
        for (id, breakpoint) in job.breakpoints().iter() {
            let mut tally = self.tallies[self.breakpoints[&id]].borrow_mut();
            (tally.binding, tally.was_armed) = (breakpoint.binding.clone(), breakpoint.was_armed);
        }
    }

    /// Nothing moves, so a warp counts wherever in the line or the function it stands.
    fn look_through(&self, machine: &Machine) -> Result<()> {
        let warps = machine.gpu().warps()?;
        let mut ordered: Vec<_> = warps.values().filter(|warp| warp.active.count() > 0).collect();
        ordered.sort_by_key(|warp| launch_order(warp));
        let mut depths = HashMap::new();
        for warp in ordered {
            let leader = machine.lane_of(warp, warp.leader())?;
            let Some(address) = leader.address_of(leader.pc()) else { continue };
            let Some(cubin) = machine.program.cubin(address.cubin) else { continue };
            // The end of a branch has the line before it, also for the lanes that never ran that line.
            if cubin.instruction(address.offset).is_some_and(|next| next.flow() == Flow::Converge) {
                continue;
            }
            // It takes a pass over the whole GPU, and is the same for each check that fails in this warp.
            let mut snapshot: Option<PathBuf> = None;
            let mut save = |title: &str, lane| match &snapshot {
                Some(same) => self.options.copy(same, title),
                None => {
                    self.options.save_lane(machine, title, lane).inspect(|it| snapshot = Some(it.clone()))
                }
            };
            for (index, tally) in self.tallies.iter().enumerate() {
                let find = || {
                    tally.borrow().binding.specs.iter().find_map(|spec| spec.depth_at(&cubin, address.offset))
                };
                if let Some(depth) = *depths.entry((index, address)).or_insert_with(find) {
                    visit(&mut tally.borrow_mut(), index, &leader, (address, depth), &mut save);
                }
            }
        }
        Ok(())
    }

    /// Leaves the job.
    pub fn finish(mut self, job: &mut Job, ending: Ending) -> Outcome {
        job.halt();
        job.follow_no_more(None);
        if matches!(ending, Ending::TimedOut) {
            job.focus_on_gpu();
        }
        self.copy_bindings(job);
        job.in_each(|job| job.tell_of_hits(true, true));
        job.take_notices().into_iter().chain(job.missing_rank()).for_each(|notice| self.hear(notice));
        // A report tells slow from stuck by letting the program run, which no breakpoint may cut short.
        job.replace_breakpoints(Vec::new(), None);
        let tallies: Vec<Tally> =
            self.tallies.into_iter().filter_map(Rc::into_inner).map(RefCell::into_inner).collect();
        let has_seen_lanes = tallies.iter().any(|tally| tally.arrived > 0);
        let circumstances = Circumstances {
            machine: job.machine(),
            ending: &ending,
            has_seen_lanes,
            whereabouts: OnceCell::new(),
        };
        let mut cases: Vec<_> = tallies.into_iter().map(|tally| circumstances.judge(tally)).collect();
        cases.extend(self.expectations.judge(job, &ending, &self.options, self.warnings, cases.is_empty()));
        let notices =
            job.leave(job.process.usual_departure()).into_iter().map(|notice| printable(&notice.to_string()));
        cases.last_mut().into_iter().for_each(|program| program.notes.extend(notices.clone()));
        Outcome { cases, ending }
    }
}
