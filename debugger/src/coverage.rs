//! Keeps late blocks from passing a breakpoint unseen, and notices when they still can have.
//!
//! The driver lifts every breakpoint while it takes a warp past one. If an SM has room then, waiting blocks start
//! there and run free. That cannot happen to a launch whose blocks have all started.

use std::collections::{BTreeMap, HashSet};

use warpscope_backend::{Dim3, GridId, LaneId, Live, Warp};

use crate::Result;
use crate::code::CodeAddress;
use crate::lane::Lane;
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
    /// Whether waiting blocks have had their chance to start since the whole GPU last ran.
    is_filled: bool,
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
    /// Steps a warp that is at no breakpoint. All of them stay in force, so waiting blocks fill the GPU and stop in
    /// good order. Without such a warp, a step of any other still loses fewer than a resume would. False if there
    /// is nothing to do.
    pub(crate) fn fill_gpu(&mut self, live: &Live, is_resuming: bool) -> Result<bool> {
        if !self.breakpoints.is_any_armed() || std::mem::replace(&mut self.control.coverage.is_filled, true) {
            return Ok(false);
        }
        self.note_blocks()?;
        if self.control.coverage.running.values().all(|launch| launch.has_all_started) {
            return Ok(false);
        }
        let (warps, focus) =
            (self.gpu().warps()?, self.lane(self.control.plan.focus)?.map(|lane| lane.warp.id));
        let candidates = || warps.values().filter(|warp| Some(warp.id) != focus && self.can_step_alone(warp));
        let is_clear =
            |warp: &&Warp| !warp.is_broken && self.breakpoints.at((warp.id.device, warp.pc())).is_none();
        let fallback = || candidates().find(|warp| is_resuming && warp.is_broken);
        let Some(warp) = candidates().find(is_clear).or_else(fallback).cloned() else { return Ok(false) };
        tracing::debug!(warp.is_broken, "filling the GPU");
        drop(warps);
        self.let_pass(&warp);
        self.breakpoints.plant(live, &[], None)?;
        self.note_move(warp.id);
        live.step_warp(LaneId { warp: warp.id, index: warp.leader() }).map(|()| true)
    }

    /// Whether its next instruction waits for no other warp.
    fn can_step_alone(&self, warp: &Warp) -> bool {
        let is_free = |lane: Lane| {
            lane.instruction_at(warp.pc()).is_some_and(|next| next.is_arithmetic())
                && lane.barrier().is_none()
        };
        warp.fault.is_none() && self.lane_of(warp, warp.leader()).is_ok_and(is_free)
    }

    /// For just before the whole GPU runs.
    pub(crate) fn note_coverage(&mut self) -> Result<()> {
        self.control.coverage.is_filled = false;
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
