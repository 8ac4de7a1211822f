//! Keeps the driver from letting blocks through a breakpoint, and notices when it may have.
//!
//! To take warps past a breakpoint, `resumeDevice` lifts the breakpoints and does a step. During any step,
//! each SM with room to spare starts waiting blocks, and those would run unwatched. So the SMs are filled
//! first, by moving one warp while a breakpoint at the kernel's entry holds the newcomers.

use std::collections::{BTreeMap, HashSet};

use warpscope_backend::{Dim3, GridId, Live, ModuleId, Warp};

use crate::Result;
use crate::breakpoints::Site;
use crate::code::CodeAddress;
use crate::run::Step;
use crate::session::Session;

#[derive(Clone, Default)]
struct Launch {
    size: u64,
    /// Whether the last block has been seen.
    has_all_started: bool,
    was_resumed_early: bool,
    hit: BTreeMap<CodeAddress, HashSet<Dim3>>,
}

#[derive(Clone, Default)]
pub(crate) struct Coverage {
    running: BTreeMap<GridId, Launch>,
    ended: Vec<Launch>,
    /// Since the whole GPU last ran.
    is_filled: bool,
}

/// A breakpoint that some blocks of a launch may have passed unseen.
pub struct Doubt {
    pub address: CodeAddress,
    pub blocks_seen: usize,
    pub blocks: u64,
}

impl Session {
    /// A breakpoint that holds the blocks of `grid` that start while one of its warps is moved.
    pub(crate) fn gate_of(&self, grid: GridId) -> Result<Option<(Site, ModuleId)>> {
        let is_needed = self.breakpoints.counts_lanes()
            && !self.control.coverage.running.get(&grid).is_some_and(|launch| launch.has_all_started);
        let grid = self.gpu().grid(grid)?;
        Ok(is_needed.then_some(((grid.id.device, grid.entry), grid.module)))
    }

    /// Starts the blocks that would otherwise start unwatched. False if there is nothing to do.
    pub(crate) fn fill_sms(&mut self, live: &Live) -> Result<bool> {
        if !self.breakpoints.counts_lanes() || std::mem::replace(&mut self.control.coverage.is_filled, true) {
            return Ok(false);
        }
        self.note_blocks()?;
        let warps = self.gpu().warps()?;
        let running = &self.control.coverage.running;
        let is_fit = |warp: &&Warp| {
            let is_hit = warp.is_broken && self.breakpoints.at((warp.id.device, warp.pc())).is_some();
            is_hit && !running[&warp.grid].has_all_started
        };
        let Some(warp) = warps.values().find(is_fit) else { return Ok(false) };
        let lane = self.lane_of(warp, warp.leader())?;
        let Some(at) = lane.address_of(warp.pc()).filter(|_| !lane.is_at_barrier()) else { return Ok(false) };
        let step = Step::Range(at..CodeAddress { offset: at.offset.next(), ..at });
        self.move_warp(live, warp, warp.leader(), Some(&step), &|_| false)?;
        Ok(true)
    }

    /// For just before the whole GPU runs.
    pub(crate) fn note_coverage(&mut self) -> Result<()> {
        self.note_blocks()?;
        self.control.coverage.is_filled = false;
        for launch in self.control.coverage.running.values_mut() {
            launch.was_resumed_early |= !launch.hit.is_empty() && !launch.has_all_started;
        }
        Ok(())
    }

    fn note_blocks(&mut self) -> Result<()> {
        let warps = self.gpu().warps()?;
        let mut earlier = std::mem::take(&mut self.control.coverage.running);
        for warp in warps.values() {
            let size = self.gpu().grid(warp.grid)?.size;
            let launch = self
                .control
                .coverage
                .running
                .entry(warp.grid)
                .or_insert_with(|| earlier.remove(&warp.grid).unwrap_or_default());
            launch.size = size.volume();
            launch.has_all_started |= size.index_of(warp.block).wrapping_add(1) == size.volume();
            if let Some((address, _)) =
                self.breakpoints.at((warp.id.device, warp.pc())).filter(|_| warp.is_broken)
            {
                launch.hit.entry(address).or_default().insert(warp.block);
            }
        }
        self.control.coverage.ended.extend(earlier.into_values());
        Ok(())
    }

    /// Of the launches that have ended since this was last asked. With `is_over`, all have.
    pub fn take_doubts(&mut self, is_over: bool) -> Vec<Doubt> {
        let coverage = &mut self.control.coverage;
        if is_over {
            coverage.ended.extend(std::mem::take(&mut coverage.running).into_values());
        }
        let doubts = coverage.ended.drain(..).filter(|launch| launch.was_resumed_early).flat_map(|launch| {
            launch.hit.into_iter().map(move |(address, blocks)| Doubt {
                address,
                blocks_seen: blocks.len(),
                blocks: launch.size,
            })
        });
        doubts.filter(|doubt| (doubt.blocks_seen as u64) < doubt.blocks).collect()
    }
}
