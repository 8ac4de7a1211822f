//! Notices when the driver may have let blocks through a breakpoint.
//!
//! While `resumeDevice` takes warps past a breakpoint, blocks that have waited for room can start and run
//! past it too. That cannot happen to a launch whose blocks have all started.

use std::collections::{BTreeMap, HashSet};

use warpscope_backend::{Dim3, GridId};

use crate::Result;
use crate::code::CodeAddress;
use crate::session::Session;

#[derive(Clone, Default)]
struct Launch {
    size: u64,
    started: HashSet<Dim3>,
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
            if let Some((address, _)) =
                self.breakpoints.at((warp.id.device, warp.pc())).filter(|_| warp.is_broken)
            {
                launch.hit.entry(address).or_default().insert(warp.block);
            }
        }
        for launch in running.values_mut() {
            launch.was_resumed_early |= !launch.hit.is_empty() && (launch.started.len() as u64) < launch.size;
        }
        self.control.coverage.running = running;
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
