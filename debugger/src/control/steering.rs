//! Puts a plan to a live GPU: looks for faults, tests hits, steps the warp in focus, and then lets all run.

use std::collections::HashMap;
use std::ops::Range;

use warpscope_backend::{Gpu, LaneMask, Live, Pc, WARP_SIZE, Warp};
use warpscope_cubin::sass::Instruction;

use super::process::Process;
use super::warp_step::StepTargets;
use crate::Result;
use crate::control::{Condition, Progress, Resume, Step, Stop};
use crate::inspect::{GpuThread, Lane};
use crate::program::CodeAddress;

/// How many operations the warp in focus gets by itself before the whole GPU runs. More would keep other
/// warps in place through longer loops, at tens of milliseconds each.
const OPERATIONS_ALONE: u32 = 32;

/// How often one command may start a segment at the same instruction before the whole GPU runs. A step over a loop
/// with a call in it has ever new segments, and the loop may be waiting for another warp.
const ROUNDS_ALONE: u32 = 4;

/// How many pieces of a line, which its calls cut it into, are stepped before the rest is run as one.
const PIECES_ALONE: u32 = 4;

#[derive(Default)]
pub(super) struct Steering {
    /// Where the lane in focus was at the start of its step, until it has moved.
    origin: Option<Pc>,
    has_moved: bool,
    operations_left: u32,
    /// Where the segments of this command have started since the whole GPU last ran, and how often.
    rounds: HashMap<Pc, u32>,
    /// The line that this command steps over, and how many pieces of it have been started.
    pieces: Option<(Range<CodeAddress>, u32)>,
    /// Where the warp in focus stood before each of its operations in this segment.
    trail: Vec<(LaneMask, [Pc; WARP_SIZE as usize])>,
    /// Where the lane in focus is to be caught while the whole GPU runs.
    pub targets: StepTargets,
}

impl Steering {
    pub fn start(&mut self, plan: &Resume) {
        let is_alone = plan.focus_leads && !matches!(plan.step, Some(Step::OverCalls { .. }));
        let operations_left = if is_alone { OPERATIONS_ALONE } else { 0 };
        let (rounds, pieces) = (std::mem::take(&mut self.rounds), self.pieces.take());
        *self = Self { operations_left, rounds, pieces, ..Self::default() };
    }

    /// Whether the warp has got no further by itself, or is back at an mbarrier. The driver takes a quarter of a second
    /// to give up on a warp that waits for others.
    fn is_held_up(&self, lane: &Lane) -> bool {
        let now = (lane.warp.active, lane.warp.pcs);
        self.trail.last() == Some(&now)
            || lane.is_at(Instruction::is_mbarrier_test) && self.trail.contains(&now)
    }
}

fn stopped(stop: Stop) -> Result<Option<Progress>> {
    Ok(Some(Progress::Stopped(stop)))
}

impl Process {
    /// The resumes from here on serve one command of the user's, or one line of a command with a count.
    pub fn begin_command(&mut self) {
        (self.steering.rounds, self.steering.pieces) = Default::default();
    }

    /// The next piece of a step over `line`. Each call on it costs several operations, and there can be thousands.
    pub fn step_over(&mut self, line: Range<CodeAddress>) -> Step {
        // Only a kernel is sure not to call itself.
        let kernel = self.machine.program.cubin(line.start.cubin).and_then(|cubin| {
            let code = &cubin.function_at(line.start.offset).filter(|it| it.is_kernel)?.range;
            Some(
                CodeAddress { offset: code.start, ..line.start }..CodeAddress {
                    offset: code.end,
                    ..line.start
                },
            )
        });
        let Some(kernel) = kernel.filter(|_| self.machine.is_live()) else { return Step::Range(line) };
        let earlier = self.steering.pieces.take().filter(|(known, _)| *known == line).map_or(0, |it| it.1);
        self.steering.pieces = Some((line.clone(), earlier + 1));
        if earlier < PIECES_ALONE { Step::Range(line) } else { Step::OverCalls { line, kernel } }
    }

    /// Runs one instruction of the lane, and nothing else. A fault that it raises is left for the next resume to find.
    pub(crate) fn step_at_once(&mut self, thread: GpuThread, condition: Condition) -> Result<()> {
        let step = Some(Step::Instruction);
        self.resume(Resume { focus: Some(thread), focus_leads: true, step, ..Resume::default() })?;
        let (live, faults) = (self.live()?, self.faults.clone());
        while matches!(self.steer(&live, condition)?, Some(Progress::Working)) {}
        self.faults = faults;
        self.halt()
    }

    /// `None` once the GPU has been left as the plan wants it.
    pub(super) fn steer(&mut self, live: &Live, condition: Condition) -> Result<Option<Progress>> {
        let plan = self.plan.clone();
        // A change of breakpoints takes a stop and a resume, or a kernel that is running would not come to them.
        if !plan.focus_leads && (!plan.whole_gpu || live.is_gpu_running() && self.locations.is_planted()) {
            return Ok(None);
        }
        self.look_at_blocks()?;
        if let Some(fault) = self.new_fault_of_resident_warp()? {
            return stopped(Stop::Fault(fault));
        }
        if let Some(progress) = self.steer_focus(live, &plan, condition)? {
            return Ok(Some(progress));
        }
        if let Some(fault) = self.new_fault()? {
            return stopped(Stop::Fault(fault));
        }
        if plan.whole_gpu
            && let Some(stop) = self.next_hit(condition)?
        {
            return stopped(stop);
        }
        if plan.whole_gpu
            && let Some(progress) = self.sweep_warps(live, condition)?
        {
            return Ok(Some(progress));
        }
        self.run_whole_gpu(live, condition)
    }

    /// `None` when the warp in focus has nothing more to do by itself.
    fn steer_focus(&mut self, live: &Live, plan: &Resume, condition: Condition) -> Result<Option<Progress>> {
        let Some(focus) = plan.focus else { return Ok(None) };
        let is_awaited = plan.step.is_some() || plan.until_exit;
        let Some(lane) = self.machine.lane(focus)? else {
            return Ok((is_awaited || !plan.whole_gpu).then_some(Progress::Stopped(Stop::LaneExited(focus))));
        };
        let (warp, index, pc) = (lane.warp.clone(), lane.index, lane.pc());
        let has_moved = self.steering.has_moved || self.steering.origin.is_some_and(|origin| origin != pc);
        let is_step_over = plan.is_step_over(lane.address_of(pc), has_moved);
        let must_move = is_awaited && lane.is_at_jump() || !plan.whole_gpu;
        let is_circling = self.steering.rounds.values().any(|&rounds| rounds > ROUNDS_ALONE);
        if lane.is_at(Instruction::needs_warpgroup) || self.steering.is_held_up(&lane) {
            self.steering.operations_left = 0;
        }
        let has_turn =
            self.steering.operations_left > 0 && !is_circling && (is_awaited || !lane.is_at_exit());
        let may_move = !lane.waits_for_other_warps() && (has_turn || must_move);
        let (is_at_barrier, is_active) = (lane.is_at_barrier(), lane.is_active());
        self.steering.has_moved = has_moved;
        self.steering.origin.get_or_insert(pc);

        // A step leaves its breakpoint behind, with whatever other lanes match there.
        if plan.step.is_none() || has_moved || !is_active {
            if is_step_over && is_active {
                self.machine.stepped.insert(warp.id);
            }
            if plan.whole_gpu
                && let Some(stop) = self.next_hit_in(&warp, Some(index), condition)?
            {
                return stopped(stop);
            }
        }
        let is_at_breakpoint = has_moved && self.locations.at((warp.id.device, pc)).is_some();
        if is_step_over || is_at_breakpoint && !plan.whole_gpu {
            self.hits.settle(warp.id, LaneMask::only(index));
            return stopped(Stop::Stepped(focus));
        }
        if !may_move {
            return Ok(None);
        }
        if let Some(progress) = self.sweep_warp(live, &warp, condition)? {
            return Ok(Some(progress));
        }
        if warp.is_broken && self.fill_gpu(live, false, condition)? {
            return Ok(Some(Progress::Working));
        }
        if is_at_barrier && let Some(stop) = self.settle_block(&warp, condition)? {
            return stopped(stop);
        }
        if self.steering.operations_left > 0 {
            self.steering.operations_left -= 1;
            self.steering.trail.push((warp.active, warp.pcs));
        }
        if !has_moved && is_active {
            *self.steering.rounds.entry(pc).or_default() += 1;
        }
        // A branch to itself, or a wait for other lanes, leaves the pc as it was.
        self.steering.has_moved |= is_active && !matches!(plan.step, Some(Step::Instruction));
        self.count_missed_lanes(&warp, condition);
        self.move_warp(&warp, index, plan.step.as_ref(), &|_| false).map(|()| Some(Progress::Working))
    }

    fn run_whole_gpu(&mut self, live: &Live, condition: Condition) -> Result<Option<Progress>> {
        if self.fill_gpu(live, true, condition)? {
            return Ok(Some(Progress::Working));
        }
        // The driver takes only broken warps past a breakpoint. One that we stepped onto it would hit it again.
        let warps = live.warps()?;
        let is_stuck =
            |warp: &&Warp| !warp.is_broken && self.locations.is_under(warp) && !self.is_at_quick_stub(warp);
        let stuck = self.machine.stepped.iter().filter_map(|id| warps.get(id)).find(is_stuck).cloned();
        drop(warps);
        if let Some(warp) = stuck {
            self.count_missed_lanes(&warp, condition);
            self.move_warp(&warp, warp.leader(), Some(&Step::Instruction), &|_| false)?;
            return Ok(Some(Progress::Working));
        }
        let lane = self.machine.lane(self.plan.focus)?;
        let targets =
            lane.map(|lane| lane.targets_with_others(&self.plan, &|at| self.locations.contains(at)));
        self.steering.targets = targets.unwrap_or_default();
        self.locations.plant(live, &self.steering.targets, None)?;
        self.close_books()?;
        self.let_hits_pass(condition)?;
        self.machine.stepped.clear();
        self.steering.rounds.clear();
        self.machine.forget_readings();
        live.resume_gpu().map(|()| None)
    }
}
