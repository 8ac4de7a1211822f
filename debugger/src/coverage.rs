//! Keeps the driver from letting blocks through a breakpoint, and notices when it may have.
//!
//! To take warps past a breakpoint, `resumeDevice` lifts the breakpoints and steps their SMs. An SM with room
//! to spare starts waiting blocks meanwhile, and those run unwatched. So such SMs are filled first, by moving
//! one of their warps while a breakpoint at the kernel's entry holds the newcomers.

use std::collections::{BTreeMap, HashSet};

use warpscope_backend::{Dim3, GridId, Live, ModuleId, WARP_SIZE, Warp};

use crate::Result;
use crate::breakpoints::Site;
use crate::code::CodeAddress;
use crate::run::Step;
use crate::session::Session;

#[derive(Clone, Default)]
struct Launch {
    size: u64,
    started: HashSet<Dim3>,
    /// The SMs that have been filled since the whole GPU last ran.
    filled: HashSet<u32>,
    /// Whether the last block has been seen.
    has_all_started: bool,
    /// The most of its warps that one SM has held.
    capacity: usize,
    was_resumed_early: bool,
    hit: BTreeMap<CodeAddress, HashSet<Dim3>>,
}

#[derive(Clone, Default)]
pub(crate) struct Coverage {
    running: BTreeMap<GridId, Launch>,
    ended: Vec<Launch>,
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

    /// Starts more blocks on one SM that would otherwise do so unwatched. False if there is none.
    pub(crate) fn fill_an_sm(&mut self, live: &Live) -> Result<bool> {
        if !self.breakpoints.counts_lanes() {
            return Ok(false);
        }
        let warps = self.gpu().warps()?;
        let mut shares: BTreeMap<_, Vec<&Warp>> = BTreeMap::new();
        warps.values().for_each(|warp| shares.entry((warp.grid, warp.id.sm)).or_default().push(warp));
        let mut with_room = Vec::new();
        for (&(grid, sm), share) in &shares {
            let grid = self.gpu().grid(grid)?;
            let launch = self.control.coverage.running.entry(grid.id).or_default();
            launch.capacity = launch.capacity.max(share.len());
            launch.has_all_started |=
                share.iter().any(|warp| grid.size.index_of(warp.block).wrapping_add(1) == grid.size.volume());
            with_room.push((
                grid.id,
                sm,
                share.len() + grid.block_size.volume().div_ceil(WARP_SIZE.into()) as usize,
            ));
        }
        with_room.retain(|&(grid, sm, with_one_more)| {
            let launch = &self.control.coverage.running[&grid];
            !launch.has_all_started && !launch.filled.contains(&sm) && with_one_more <= launch.capacity
        });
        let is_at_breakpoint =
            |warp: &&&Warp| warp.is_broken && self.breakpoints.at((warp.id.device, warp.pc())).is_some();
        let Some(&warp) =
            with_room.iter().find_map(|&(grid, sm, _)| shares[&(grid, sm)].iter().find(is_at_breakpoint))
        else {
            return Ok(false);
        };
        self.control.coverage.running.entry(warp.grid).or_default().filled.insert(warp.id.sm);
        let lane = self.lane_of(warp, warp.leader())?;
        let Some(at) = lane.address_of(warp.pc()).filter(|_| !lane.is_at_barrier()) else { return Ok(false) };
        self.note_hit(warp);
        self.move_warp(
            live,
            warp,
            warp.leader(),
            Some(&Step::Range(at..CodeAddress { offset: at.offset.next(), ..at })),
            &|_| false,
        )?;
        tracing::debug!(
            sm = warp.id.sm,
            candidates = with_room.len(),
            before = shares[&(warp.grid, warp.id.sm)].len(),
            after = self.gpu().warps()?.keys().filter(|id| id.sm == warp.id.sm).count(),
            "filled"
        );
        Ok(true)
    }

    /// For just before the whole GPU runs.
    pub(crate) fn note_coverage(&mut self) -> Result<()> {
        let warps = self.gpu().warps()?;
        let mut running = std::mem::take(&mut self.control.coverage.running);
        let resident: HashSet<GridId> = warps.values().map(|warp| warp.grid).collect();
        let ended: Vec<GridId> = running.keys().filter(|grid| !resident.contains(grid)).copied().collect();
        self.control.coverage.ended.extend(ended.iter().filter_map(|grid| running.remove(grid)));
        for warp in warps.values() {
            let launch = running.entry(warp.grid).or_default();
            launch.size = self.gpu().grid(warp.grid)?.size.volume();
            launch.started.insert(warp.block);
        }
        self.control.coverage.running = running;
        warps.values().for_each(|warp| self.note_hit(warp));
        for launch in self.control.coverage.running.values_mut() {
            launch.filled.clear();
            launch.was_resumed_early |= !launch.hit.is_empty() && (launch.started.len() as u64) < launch.size;
        }
        Ok(())
    }

    fn note_hit(&mut self, warp: &Warp) {
        if let Some((address, _)) =
            self.breakpoints.at((warp.id.device, warp.pc())).filter(|_| warp.is_broken)
        {
            let launch = self.control.coverage.running.entry(warp.grid).or_default();
            launch.hit.entry(address).or_default().insert(warp.block);
        }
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
