//! Reads the whole machine.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use warpscope_debugger::backend::{WARP_SIZE, WarpId};
use warpscope_debugger::cubin::short_name;
use warpscope_debugger::report::brief;
use warpscope_debugger::{Activity, GpuThread, Place, Result, Session, printable};

use crate::view::{Crowd, GroupSummary, Overview, WarpState, WarpSummary};

/// A group is odd if it has at most one warp in so many. The report's first group is its prime suspect.
const RARITY_OF_FIRST: usize = 8;
const RARITY_OF_OTHERS: usize = 1000;

pub fn read(session: &Session) -> Result<Overview> {
    let gpu = session.gpu();
    let (groups, membership) = groups(session)?;
    let mut overview =
        Overview { groups, contexts: gpu.contexts(), devices: gpu.devices()?, ..Overview::default() };
    overview.devices.iter_mut().for_each(|device| device.name = printable(&device.name));
    overview.fault_line = session.fault()?.and_then(|fault| fault.place?.line);
    let mut kernels = BTreeMap::new();
    for warp in gpu.warps()?.values() {
        let lane = session.lane_of(warp, warp.leader())?;
        kernels.entry(warp.grid).or_insert_with(|| {
            let name = lane.with_kernel(|kernel| printable(&brief(&short_name(&kernel.name))));
            (lane.grid, name.unwrap_or("unknown kernel".into()))
        });
        let state = match lane.activity() {
            Activity::Faulted => WarpState::Faulted,
            Activity::AtBarrier(_) | Activity::AtClusterBarrier => WarpState::AtBarrier,
            _ if lane.is_at_breakpoint() => WarpState::AtBreakpoint,
            _ if warp.active != warp.valid => WarpState::Diverged,
            _ => WarpState::Active,
        };
        let (number, lanes) = (warp.first_thread / WARP_SIZE, warp.valid.count());
        let summary =
            |&group| WarpSummary { id: warp.id, leader: lane.thread(), number, lanes, state, group };
        overview.warps.extend(membership.get(&warp.id).map(summary));
    }
    overview.warps.sort_by_key(|warp| warp.leader);
    overview.slots = overview.warps.iter().enumerate().map(|(index, warp)| (warp.id, index)).collect();
    overview.kernels = kernels.into_values().collect();
    overview.modules = gpu.modules();
    let is_running = |id| overview.kernels.iter().any(|(grid, _)| grid.module == id);
    overview.modules.retain(|module| !module.is_system || is_running(module.id));
    for lanes in session.groups(|warp| Ok(warp.valid))? {
        let Some(&group) = membership.get(&lanes.members[0].0.id) else { continue };
        for (path, line) in BTreeSet::from_iter(lanes.places.iter().filter_map(|place| place.line.clone())) {
            let crowd =
                overview.crowds.entry(path).or_default().entry(line).or_insert(Crowd { lanes: 0, group });
            crowd.lanes += lanes.lane_count();
        }
    }
    Ok(overview)
}

/// With the index of each warp's. A diverged warp counts for the first of its groups.
fn groups(session: &Session) -> Result<(Vec<GroupSummary>, HashMap<WarpId, usize>)> {
    let (mut groups, mut membership) = (Vec::new(), HashMap::new());
    let (total, standstills) = (session.gpu().warps()?.len(), session.standstills()?);
    for (index, standstill) in standstills.iter().enumerate() {
        let group = &standstill.group;
        for (warp, _) in &group.members {
            membership.entry(warp.id).or_insert(index);
        }
        let rarity = if index == 0 { RARITY_OF_FIRST } else { RARITY_OF_OTHERS };
        groups.push(GroupSummary {
            place: Place { function: brief(&group.places[0].function), ..group.places[0].clone() },
            doing: standstill.state(),
            warps: group.members.len(),
            lanes: group.lane_count(),
            first: group.ends(session)?[0],
            is_odd: group.activity == Activity::Faulted || group.members.len() * rarity <= total,
            rank: 0,
        });
    }
    let mut by_size: Vec<_> = groups.iter_mut().rev().collect();
    by_size.sort_by_key(|group| (group.is_odd, Reverse(group.warps)));
    by_size.into_iter().enumerate().for_each(|(rank, group)| group.rank = rank);
    Ok((groups, membership))
}

/// The lane of a fault, else one that has hit a breakpoint, else the oddest.
pub fn most_telling_thread(session: &Session, overview: &Overview) -> Result<Option<GpuThread>> {
    if overview.warps.iter().any(|warp| warp.state <= WarpState::AtBreakpoint) {
        return session.most_telling_thread();
    }
    Ok(overview.groups.first().map(|group| group.first))
}
