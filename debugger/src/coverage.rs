//! Notices when the driver may have let blocks through a breakpoint.
//!
//! When the GPU resumes from a breakpoint, runs of newly started blocks can pass every breakpoint. That cannot
//! happen to a launch whose blocks have all started. `docs/breakpoints.md` lists what does not prevent it.

use std::collections::{BTreeMap, HashSet};

use warpscope_backend::{Dim3, GridId, Live, Warp};

use crate::Result;
use crate::code::CodeAddress;
use crate::plan::Step;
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
    ended: Vec<(GridId, Launch)>,
    /// Whether a warp has been stepped since the whole GPU last ran.
    is_primed: bool,
}

/// A breakpoint that some blocks of a launch may have passed unseen.
pub struct Doubt {
    pub address: CodeAddress,
    pub blocks_seen: usize,
    pub blocks: u64,
}

impl Coverage {
    pub fn note_hit(&mut self, warp: &Warp, address: CodeAddress) {
        self.running.entry(warp.grid).or_default().hit.entry(address).or_default().insert(warp.block);
    }

    fn take_risky(&mut self, is_over: bool) -> impl Iterator<Item = (GridId, Launch)> {
        if is_over {
            self.ended.extend(std::mem::take(&mut self.running));
        }
        self.ended.drain(..).filter(|(_, launch)| launch.was_resumed_early)
    }
}

impl Session {
    /// Steps one warp off its breakpoint, during which waiting blocks start and stop again in good order.
    /// Fewer are then lost in the resume. False if there is nothing to do.
    pub(crate) fn prime(&mut self, live: &Live) -> Result<bool> {
        if std::mem::replace(&mut self.control.coverage.is_primed, true) {
            return Ok(false);
        }
        self.note_blocks()?;
        let is_fit = |warp: &&Warp| {
            let is_hit = warp.is_broken && self.breakpoints.at((warp.id.device, warp.pc())).is_some();
            is_hit && !self.control.coverage.running[&warp.grid].has_all_started
        };
        let Some(warp) = self.gpu().warps()?.values().find(is_fit).cloned() else { return Ok(false) };
        if self.lane_of(&warp, warp.leader())?.next_pc().is_none() {
            return Ok(false);
        }
        self.let_pass(&warp);
        self.move_warp(live, &warp, warp.leader(), Some(&Step::Instruction), &|_| false)?;
        Ok(true)
    }

    /// For just before the whole GPU runs.
    pub(crate) fn note_coverage(&mut self) -> Result<()> {
        self.control.coverage.is_primed = false;
        self.note_blocks()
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
                self.control.coverage.note_hit(warp, address);
            }
        }
        for launch in self.control.coverage.running.values_mut() {
            launch.was_resumed_early |= !launch.hit.is_empty() && !launch.has_all_started;
        }
        self.control.coverage.ended.extend(earlier);
        Ok(())
    }

    /// The launches in which hits can have been lost, once the program has ended.
    pub(crate) fn take_risky_launches(&mut self) -> Vec<GridId> {
        self.control.coverage.take_risky(true).map(|(grid, _)| grid).collect()
    }

    /// Of the launches that have ended since this was last asked. With `is_over`, all have.
    pub fn take_doubts(&mut self, is_over: bool) -> Vec<Doubt> {
        let doubts = self.control.coverage.take_risky(is_over).flat_map(|(_, launch)| {
            launch.hit.into_iter().map(move |(address, blocks)| Doubt {
                address,
                blocks_seen: blocks.len(),
                blocks: launch.size,
            })
        });
        doubts.filter(|doubt| (doubt.blocks_seen as u64) < doubt.blocks).collect()
    }
}
