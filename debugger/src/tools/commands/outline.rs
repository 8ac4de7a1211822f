//! What an editor's view of the GPU shows, as JSON. `editors/vscode/src/protocol.ts` has the types.

use serde_json::{Value, json};
use warpscope_backend::{LaneMask, WARP_SIZE, Warp};

use super::CommandError;
use super::lists::{Listing, kernel_name};
use crate::inspect::{GpuThread, Group, Lane, Machine};

/// `outline` gives the kernels and their groups, and `outline GROUP START COUNT` some warps of a group.
pub(super) fn run(machine: &Machine, focus: Option<&Lane>, words: &[&str]) -> Result<String, CommandError> {
    let listing = Listing::new(machine, focus, "")?;
    let groups = machine.groups(|warp| Ok(warp.valid))?;
    let numbers: Result<Vec<usize>, _> = words.iter().map(|word| word.parse()).collect();
    let answer = match numbers.as_deref() {
        Ok([]) => listing.outline(&groups)?,
        Ok(&[group, start, count]) => {
            let members = groups.get(group).map_or(&[][..], |group| &group.members);
            let page = members.iter().skip(start).take(count);
            page.map(|(warp, lanes)| listing.warp(warp, *lanes)).collect::<crate::Result<_>>()?
        }
        _ => return Err(CommandError::Usage("outline", "[GROUP START COUNT]")),
    };
    Ok(answer.to_string())
}

/// `situation`: what is being debugged, and its fault. It is cheap enough to be asked at every stop.
pub(super) fn situation(machine: &Machine) -> crate::Result<String> {
    let kind = match (machine.host(), machine.recording()) {
        (Some(_), _) => "live",
        (_, Some(recording)) if recording.steps() == 0 => "snapshot",
        (_, Some(_)) => "recording",
        _ => "dump",
    };
    let fault = machine.fault()?.map(|fault| {
        let place = fault.place.as_ref().and_then(|place| {
            let (file, line) = place.line.as_ref()?;
            Some(json!({ "function": place.function, "file": file.to_string_lossy(), "line": line }))
        });
        let variables = machine.lane(fault.suspect()).ok().flatten().and_then(|lane| lane.variables_at_fault());
        let variable = |(name, value): (_, Option<_>)| json!({ "name": name, "value": value.as_ref().map(ToString::to_string) });
        json!({
            "exception": fault.exception.to_string(),
            "summary": fault.to_string(),
            "place": place,
            "variables": variables.into_iter().flatten().map(variable).collect::<Value>(),
        })
    });
    Ok(json!({ "kind": kind, "fault": fault }).to_string())
}

impl Listing<'_> {
    /// As the `cuda` command takes them.
    fn coordinates(&self, thread: GpuThread) -> String {
        format!("kernel {} {thread}", self.number_of(thread.grid))
    }

    fn outline(&self, groups: &[Group]) -> crate::Result<Value> {
        let numbered: Vec<_> = groups.iter().enumerate().collect();
        let kernel = |groups: &[(usize, &Group)]| {
            let warp = &groups[0].1.members[0].0;
            let lane = self.machine.lane_of(warp, warp.leader())?;
            let groups = groups.iter().map(|&(index, group)| self.group(index, group));
            Ok(json!({
                "name": kernel_name(&lane),
                "gridDim": lane.grid.size.to_string(),
                "blockDim": lane.grid.block_size.to_string(),
                "groups": groups.collect::<crate::Result<Value>>()?,
            }))
        };
        numbered.chunk_by(|a, b| a.1.grid == b.1.grid).map(kernel).collect()
    }

    fn group(&self, index: usize, group: &Group) -> crate::Result<Value> {
        Ok(json!({
            "index": index,
            "place": group.whereabouts(),
            "state": group.activity.to_string(),
            "warps": group.members.len(),
            "lanes": group.lane_count(),
            "coordinates": self.coordinates(group.ends(self.machine)?[0]),
            "hasFocus": self.focus.is_some_and(|focus| group.contains(focus)),
        }))
    }

    fn warp(&self, warp: &Warp, lanes: LaneMask) -> crate::Result<Value> {
        let lane = |index| {
            let lane = self.machine.lane_of(warp, index)?;
            Ok(json!({
                "index": index,
                "thread": lane.thread().thread.to_string(),
                "coordinates": self.coordinates(lane.thread()),
                "hasFocus": self.focus.is_some_and(|focus| focus.id() == lane.id()),
            }))
        };
        Ok(json!({
            "block": warp.block.to_string(),
            "index": warp.first_thread / WARP_SIZE,
            "lanes": lanes.iter().map(lane).collect::<crate::Result<Value>>()?,
        }))
    }
}
