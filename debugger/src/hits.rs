//! Decides which of the warps that stand at breakpoints stop the program. One stop of the GPU can hold
//! thousands of them, and each is looked at before the GPU runs again.

use std::collections::{BTreeMap, HashMap, HashSet};

use warpscope_backend::warps::Direction;
use warpscope_backend::{GridId, LaneMask, Pc, Warp, WarpId};
use warpscope_cubin::sass::{Flow, INSTRUCTION_SIZE};

use crate::Result;
use crate::breakpoints::Mode;
use crate::code::CodeAddress;
use crate::expression::Expression;
use crate::lane::GpuThread;
use crate::plan::{Condition, Stop};
use crate::session::{Session, block_of, launch_order};

/// How many warps are tested in order, a millisecond each, before the likeliest of the rest come first.
const IN_ORDER: usize = 128;

#[derive(Clone, Default)]
pub(crate) struct Hits {
    /// The breakpoints' conditions, which serve only to choose the order of the search.
    guides: Vec<Expression>,
    /// How far from one of them each warp is, if it has not moved since that was read.
    distances: HashMap<WarpId, f64>,
    /// The lanes that have been dealt with, for each warp that has not moved since.
    settled: HashMap<WarpId, LaneMask>,
    /// The way that a recording ran when they were.
    direction: Direction,
    /// Launches that have had their stop at a breakpoint.
    reported: HashSet<(CodeAddress, GridId)>,
    /// Lanes that were let through a breakpoint because their launch had had its stop.
    passed: BTreeMap<CodeAddress, u64>,
}

impl Hits {
    pub fn warp_moved(&mut self, warp: WarpId) {
        self.settled.remove(&warp);
        self.distances.remove(&warp);
    }

    pub fn settle(&mut self, warp: WarpId, lanes: LaneMask) {
        self.settled.entry(warp).or_default().0 |= lanes.0;
    }

    /// A breakpoint that is set again later starts afresh.
    pub fn keep_only(&mut self, is_set: impl Fn(CodeAddress) -> bool) {
        self.reported.retain(|&(address, _)| is_set(address));
    }
}

impl Session {
    /// A warp that merely stands before a breakpoint will run into it later.
    fn has_arrived(&self, warp: &Warp) -> bool {
        warp.is_broken && self.recording().is_none() || self.stepped.contains(&warp.id)
    }

    /// On turning round at a breakpoint, the lanes behind the one in focus are the ones ahead.
    pub(crate) fn face(&mut self, direction: Direction, focus: Option<GpuThread>) -> Result<()> {
        if std::mem::replace(&mut self.control.hits.direction, direction) != direction
            && let Some(lane) = self.lane(focus)?
        {
            let (id, active) = (lane.id(), lane.warp.active);
            self.control.hits.settled.entry(id.warp).and_modify(|settled| {
                *settled = active.without(*settled).iter().chain([id.index]).collect();
            });
        }
        Ok(())
    }

    /// Lets a search of a live GPU start with the warps that are nearest to meeting one of `conditions`.
    pub fn guide_search(&mut self, conditions: impl IntoIterator<Item = Expression>) {
        self.control.hits.guides = conditions.into_iter().filter(|_| self.live().is_some()).collect();
        self.control.hits.distances.clear();
    }

    /// The next hit in any warp. Without a guide, they come in the order of blocks and threads.
    pub(crate) fn next_hit(&mut self, condition: Condition) -> Result<Option<Stop>> {
        let warps = self.gpu().warps()?;
        let is_waiting = |warp: &&Warp| self.has_arrived(warp) && self.untested_lanes(warp) > 0;
        let mut arrived: Vec<&Warp> = warps.values().filter(is_waiting).collect();
        arrived.sort_by_key(|warp| launch_order(warp));
        let mut rest = arrived.split_off(arrived.len().min(IN_ORDER));
        if let Some(stop) = self.first_hit_among(&arrived, condition)? {
            return Ok(Some(stop));
        }
        // The bits of distances, which are never negative, sort as they do.
        rest.sort_by_cached_key(|warp| self.distance_of(warp).to_bits());
        self.first_hit_among(&rest, condition)
    }

    fn first_hit_among(&mut self, warps: &[&Warp], condition: Condition) -> Result<Option<Stop>> {
        warps.iter().find_map(|warp| self.next_hit_in(warp, None, condition).transpose()).transpose()
    }

    /// Of its last lane, since the test of the first one fetches the registers of all.
    fn distance_of(&mut self, warp: &Warp) -> f64 {
        let measure = || {
            let lane = self.lane_of(warp, warp.active.iter().last()?).ok()?;
            self.control.hits.guides.iter().filter_map(|guide| guide.distance(&lane)).reduce(f64::min)
        };
        let distance = self.control.hits.distances.get(&warp.id).copied().or_else(measure);
        *self.control.hits.distances.entry(warp.id).or_insert(distance.unwrap_or(f64::INFINITY))
    }

    /// `focus` is the lane in focus, if it is one of this warp's.
    pub(crate) fn next_hit_in(
        &mut self,
        warp: &Warp,
        focus: Option<u32>,
        condition: Condition,
    ) -> Result<Option<Stop>> {
        let settled = self.control.hits.settled.get(&warp.id).copied().unwrap_or_default();
        let waiting = warp.active.without(settled);
        if waiting.count() == 0 || !self.has_arrived(warp) {
            return Ok(None);
        }
        let Some((address, mode)) = self.breakpoints.at((warp.id.device, warp.pc())) else {
            return self.trap_in(warp);
        };
        let is_due = mode == Mode::EveryLane
            || settled.count() == 0
                && (focus.is_some()
                    || self.recording().is_some()
                    || !self.control.hits.reported.contains(&(address, warp.grid)));
        if !is_due {
            return Ok(None);
        }
        self.control.coverage.note_hit(warp, address);
        let mut lane = self.lane_of(warp, 0)?;
        let mut tested = LaneMask::default();
        let mut ahead: Vec<u32> = waiting.iter().collect();
        if self.control.hits.direction == Direction::Backwards {
            ahead.reverse();
        }
        let mut order = focus.filter(|&index| waiting.contains(index)).into_iter().chain(ahead);
        let mut hit: Option<GpuThread> = None;
        while hit.is_none()
            && let Some(index) = order.next()
        {
            lane.index = index;
            // A condition on coordinates and a variable often reads the variable of one lane only.
            lane = lane.along_with(if tested.count() == 0 { waiting } else { LaneMask::default() });
            tested.0 |= 1 << index;
            hit = condition(&lane, address).then(|| lane.thread());
        }
        self.control.hits.settle(warp.id, tested);
        let Some(thread) = hit else { return Ok(None) };
        let is_launch = self.control.hits.reported.insert((address, warp.grid)) && self.take_launch(address);
        Ok(match self.breakpoints.contains(address) {
            true => Some(Stop::Breakpoint(thread, address)),
            false => is_launch.then_some(Stop::Launch(thread)),
        })
    }

    /// A warp can also be broken at a breakpoint that has since been removed.
    fn trap_in(&mut self, warp: &Warp) -> Result<Option<Stop>> {
        let lane = self.lane_of(warp, warp.leader())?;
        let before = lane.instruction_at(Pc(warp.pc().0.wrapping_sub(INSTRUCTION_SIZE)));
        let is_after_trap = before.is_some_and(|trap| trap.flow() == Flow::Trap && trap.guard().is_always());
        let is_ours = self.stepped.contains(&warp.id) || warp.fault.is_some();
        let stop = (is_after_trap && !is_ours).then(|| Stop::Trap(lane.thread()));
        if stop.is_some() {
            self.control.hits.settle(warp.id, warp.active);
        }
        Ok(stop)
    }

    /// Deals with the hits in the rest of a warp's block, which a step over a barrier takes along.
    pub(crate) fn settle_block(
        &mut self,
        warp: &Warp,
        may_stop: bool,
        condition: Condition,
    ) -> Result<Option<Stop>> {
        let warps = self.gpu().warps()?;
        let others = || block_of(&warps, warp).filter(|other| other.id != warp.id);
        for other in others().filter(|_| may_stop) {
            if let Some(stop) = self.next_hit_in(other, None, condition)? {
                return Ok(Some(stop));
            }
        }
        others().for_each(|other| self.let_pass(other));
        Ok(None)
    }

    /// Does the books just before the whole GPU runs.
    pub(crate) fn let_hits_pass(&mut self) -> Result<()> {
        let warps = self.gpu().warps()?;
        warps.values().for_each(|warp| self.let_pass(warp));
        // A graph's kernels have the same ids in each of its launches.
        let running: HashSet<GridId> = warps.values().map(|warp| warp.grid).collect();
        self.control.hits.reported.retain(|(_, grid)| running.contains(grid));
        self.control.hits.settled.clear();
        self.control.hits.distances.clear();
        Ok(())
    }

    pub(crate) fn let_pass(&mut self, warp: &Warp) {
        let is_settled = self.control.hits.settled.remove(&warp.id).is_some();
        if let Some((address, _)) =
            self.breakpoints.at((warp.id.device, warp.pc())).filter(|_| warp.is_broken && !is_settled)
        {
            *self.control.hits.passed.entry(address).or_default() += u64::from(warp.active.count());
        }
    }

    /// How many of the active lanes of a warp at a breakpoint have yet to be tested.
    pub fn untested_lanes(&self, warp: &Warp) -> u32 {
        warp.active.without(self.control.hits.settled.get(&warp.id).copied().unwrap_or_default()).count()
    }

    /// How many lanes of other warps went through each plain breakpoint since this was last asked.
    pub fn take_passed_lanes(&mut self) -> BTreeMap<CodeAddress, u64> {
        std::mem::take(&mut self.control.hits.passed)
    }
}
