//! Runs a program, plays a recording or looks through a dump, and brings each warp to its checks.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::time::Instant;

use warpscope_backend::host::{Cause, Signal};
use warpscope_backend::{Grid, GridId};
use warpscope_cubin::sass::Flow;

use super::binding::{Binding, has_variables};
use super::outcome::{Ending, Outcome};
use super::program::Expectations;
use super::script::{Flaw, Script};
use super::tally::{Tally, Visit};
use super::verdict::Circumstances;
use crate::expression::Memo;
use crate::plan::{Progress, Resume, Stop};
use crate::record::DEFAULT_BUDGET;
use crate::report::Report;
use crate::session::{Session, launch_order};
use crate::{CodeAddress, CubinId, Error, GpuThread, Lane, Mode, Result};

const SIGINT: Signal = Signal(nix::libc::SIGINT);

pub struct Options {
    /// The start of each snapshot's path. Its folder is made when it is needed.
    pub snapshot_stem: PathBuf,
    pub deadline: Instant,
}

impl Options {
    pub(super) fn save_snapshot(
        &self,
        session: &Session,
        title: &str,
        lanes: &[GpuThread],
        report: &Report,
    ) -> Result<PathBuf> {
        let mut path = self.snapshot_stem.clone().into_os_string();
        path.push(format!("-{title}.warps"));
        let path = PathBuf::from(path);
        if let Some(folder) = path.parent() {
            std::fs::create_dir_all(folder)
                .map_err(|error| Error::File { path: folder.into(), problem: error.into() })?;
        }
        session.save_snapshot(&path, lanes, DEFAULT_BUDGET, report).map(|()| path)
    }
}

pub enum Pace {
    Working,
    /// For the program's event source, or the deadline.
    Waiting,
    Over(Ending),
}

pub struct Checker {
    tallies: RefCell<Vec<Tally>>,
    /// Each launch that has reached a check, with the start of its kernel.
    launches: RefCell<HashMap<GridId, (Grid, Option<CodeAddress>)>>,
    expectations: Expectations,
    warnings: Vec<String>,
    options: Options,
    has_started: bool,
}

/// A dump, or a `.warps` file of one moment.
pub(super) fn is_still(session: &Session) -> bool {
    session.live().is_none() && session.recording().is_none_or(|recording| recording.steps() == 0)
}

pub(super) fn is_attached(session: &Session) -> bool {
    session.live().is_some_and(|live| live.is_attached())
}

impl Checker {
    /// Refuses a script that the code which can be seen before the program starts shows to be wrong.
    pub fn new(session: &Session, script: Script, options: Options) -> std::result::Result<Self, Vec<Flaw>> {
        let cubins = session.foreseeable_cubins();
        let mut flaws = Vec::new();
        for check in &script.checks {
            let (mut binding, (location, origin)) = (Binding::default(), &check.at);
            binding.add(session, location, &cubins);
            flaws.extend(
                binding.ambiguity(location).map(|message| Flaw { origin: *origin, message: message + "." }),
            );
            let sites: Vec<_> =
                binding.entrances.into_iter().filter(|&site| has_variables(session, site)).collect();
            // A copy of a template that lacks a name may never run.
            flaws.extend(check.clauses().filter_map(|(clause, is_condition)| {
                let mistakes =
                    sites.iter().map(|&site| clause.expression.mistake_at(session, site, is_condition));
                Some(Flaw::of(mistakes.collect::<Option<Vec<_>>>()?.first()?, clause.origin))
            }));
        }
        if !flaws.is_empty() {
            return Err(flaws);
        }
        Ok(Self {
            expectations: Expectations { exit: script.exit, fault: script.fault },
            tallies: RefCell::new(script.checks.into_iter().map(Tally::new).collect()),
            launches: RefCell::default(),
            warnings: Vec::new(),
            options,
            has_started: false,
        })
    }

    /// Never waits for the program.
    pub fn advance(&mut self, session: &mut Session) -> Pace {
        self.work(session).unwrap_or_else(|error| {
            Pace::Over(session.take_exit().map_or(Ending::Broken(error), Ending::Exited))
        })
    }

    fn work(&mut self, session: &mut Session) -> Result<Pace> {
        if !std::mem::replace(&mut self.has_started, true) {
            self.bind(session, &session.loaded_cubins());
            if is_still(session) {
                self.look_through(session)?;
                return Ok(Pace::Over(session.fault()?.map_or(Ending::EndOfFile, Ending::Fault)));
            }
            session.arrive_at_start()?;
            session.resume(Resume::everything())?;
        }
        if self.is_late() {
            return Ok(Pace::Over(Ending::TimedOut));
        }
        let stop = match session.advance(&|lane, address| self.meet(lane, address))? {
            Progress::Waiting => return Ok(Pace::Waiting),
            Progress::Working => return Ok(Pace::Working),
            Progress::Warning(text) => {
                self.warnings.push(text);
                return Ok(Pace::Working);
            }
            Progress::CodeChanged { loaded } => {
                self.bind(session, &session.own_cubins(&loaded));
                return Ok(Pace::Working);
            }
            Progress::Stopped(stop) => stop,
        };
        match stop {
            Stop::Exited(exit) => return Ok(Pace::Over(Ending::Exited(exit))),
            Stop::EndOfRecording(_) => return Ok(Pace::Over(Ending::EndOfFile)),
            Stop::GpuUnusable(_, error) => return Err(error),
            // A launched program has the terminal, so it is the one that gets a Ctrl-C.
            Stop::Host(_, Cause::Signal(SIGINT)) if !is_attached(session) => {
                return Ok(Pace::Over(Ending::Interrupted(SIGINT)));
            }
            Stop::Fault(fault) => {
                // Other warps may have reached checks at the same stop.
                while !self.is_late()
                    && session.next_hit(&|lane, address| self.meet(lane, address))?.is_some()
                {
                }
                return Ok(Pace::Over(Ending::Fault(fault)));
            }
            Stop::Trap(thread) => {
                self.warnings.push(format!("{thread} ran into __brkpt(), and was let go on"))
            }
            Stop::Breakpoint(..) if self.has_nothing_to_wait_for(session) => {
                return Ok(Pace::Over(Ending::Limits));
            }
            Stop::Breakpoint(..) => self.bind(session, &[]),
            _ => {}
        }
        session.resume(Resume::everything_after(&stop)).map(|()| Pace::Working)
    }

    fn is_late(&self) -> bool {
        Instant::now() >= self.options.deadline
    }

    fn has_nothing_to_wait_for(&self, session: &Session) -> bool {
        is_attached(session)
            && self.expectations.exit.is_none()
            && self.expectations.fault.is_none()
            && self.tallies.borrow().iter().all(Tally::is_at_limit)
    }

    /// Sets the breakpoints of new code, and removes those of checks that have reached their limits.
    fn bind(&mut self, session: &mut Session, cubins: &[CubinId]) {
        let mut wanted = BTreeMap::new();
        for tally in self.tallies.get_mut().iter_mut().filter(|tally| !tally.is_at_limit()) {
            tally.binding.add(session, &tally.check.at.0, cubins);
            wanted.extend(tally.binding.entrances.keys().map(|&address| (address, Mode::EveryLane)));
        }
        session.set_breakpoints(wanted);
        session.arm_breakpoints();
        for tally in self.tallies.get_mut().iter_mut().filter(|tally| !tally.was_armed) {
            tally.was_armed =
                tally.binding.entrances.keys().any(|&address| session.breakpoints.is_armed(address));
        }
    }

    /// A warp is tested whole when its first lane comes. True asks for a stop.
    fn meet(&self, lane: &Lane, address: CodeAddress) -> bool {
        lane.index == lane.warp.leader()
            && lane.warp.fault.is_none()
            && (self.visit(lane, address, |_, binding| binding.entrances.get(&address).copied())
                || self.is_late())
    }

    /// `depth` tells whether a check, given with its number, is at this instruction. True if one has reached its limit.
    fn visit(
        &self,
        leader: &Lane,
        address: CodeAddress,
        mut depth: impl FnMut(usize, &Binding) -> Option<usize>,
    ) -> bool {
        let kernel = || (leader.grid, leader.address_of(leader.grid.entry));
        self.launches.borrow_mut().entry(leader.grid.id).or_insert_with(kernel);
        let (memo, mut has_reached_limit) = (Memo::default(), false);
        for (index, tally) in self.tallies.borrow_mut().iter_mut().enumerate() {
            let Some(depth) = depth(index, &tally.binding).filter(|_| !tally.is_at_limit()) else { continue };
            tally.test(&Visit { leader, site: (address, depth), memo: &memo });
            has_reached_limit |= tally.is_at_limit();
            // Warps come in launch order, so the first lane changes at most once at each stop of the GPU.
            let saved = tally.snapshot.as_ref().map(|(thread, _)| *thread);
            if let Some(first) = tally.first_failure().filter(|&first| Some(first) != saved) {
                let title = format!("check{}", index + 1);
                let saved =
                    self.options.save_snapshot(leader.session(), &title, &[first], &Report::default());
                tally.snapshot = Some((first, saved));
            }
        }
        has_reached_limit
    }

    /// Nothing moves, so a warp counts wherever in the line or the function it stands.
    fn look_through(&self, session: &Session) -> Result<()> {
        let warps = session.gpu().warps()?;
        let mut ordered: Vec<_> = warps.values().filter(|warp| warp.active.count() > 0).collect();
        ordered.sort_by_key(|warp| launch_order(warp));
        let mut depths = HashMap::new();
        for warp in ordered {
            let leader = session.lane_of(warp, warp.leader())?;
            let Some(address) = leader.address_of(leader.pc()) else { continue };
            let Some(cubin) = session.cubin(address.cubin) else { continue };
            // The end of a branch has the line before it, also for the lanes that never ran that line.
            if cubin.instruction(address.offset).is_some_and(|next| next.flow() == Flow::Converge) {
                continue;
            }
            self.visit(&leader, address, |index, binding| {
                let find = || binding.spots.iter().find_map(|spot| spot.depth_at(&cubin, address.offset));
                *depths.entry((index, address)).or_insert_with(find)
            });
        }
        Ok(())
    }

    /// Leaves a live program stopped.
    pub fn finish(self, session: &mut Session, ending: Ending) -> Outcome {
        // A program that has ended, or a driver that has failed, has nothing left to stop.
        let _ = session.halt();
        let (launches, tallies) = (self.launches.into_inner(), self.tallies.into_inner());
        let risky =
            session.take_risky_launches().iter().filter_map(|grid| launches.get(grid).copied()).collect();
        let program =
            self.expectations.judge(session, &ending, &self.options, self.warnings, tallies.is_empty());
        let circumstances = Circumstances {
            session,
            ending: &ending,
            risky,
            has_seen_lanes: tallies.iter().any(|tally| !tally.arrivals.is_empty()),
        };
        let cases = tallies.into_iter().map(|tally| circumstances.judge(tally)).chain(program).collect();
        Outcome { cases, ending }
    }
}
