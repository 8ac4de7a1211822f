//! Why a job crashed, or where it hangs.

mod allocation;
mod arguments;
mod barriers;
mod cause;
mod devices;
mod fault;
mod fault_text;
mod history;
mod host;
mod job;
mod liveness;
mod model;
mod nan;
mod nccl;
mod neighbour;
mod origin;
mod pipeline;
mod tensor_map;
mod text;
mod warp_sync;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use warpscope_backend::host::dead_neighbours;
use warpscope_backend::{GridId, Warp};

pub use self::allocation::{Allocation, Freed};
use self::arguments::Arguments;
use self::barriers::barrier_of;
use self::cause::cause_of;
use self::fault::{explain_fault, place_among_arguments};
use self::history::add_history;
pub use self::history::{History, Launch, OpenRange};
use self::host::host_lines;
pub(super) use self::host::is_launching;
pub use self::job::{Failure, JobReport};
pub use self::liveness::measure_liveness;
pub use self::model::*;
use self::nccl::{Collective, collectives};
pub use self::nccl::{Communicator, ask_ras};
use self::pipeline::{pipelines, write_pipelines};
use self::tensor_map::TensorMap;
pub use self::text::brief;
pub(super) use self::text::{cut_after, shape};
pub use self::warp_sync::WarpSync;
use crate::Result;
use crate::inspect::expression::NamedValue;
use crate::inspect::host_stacks::HostStack;
pub use crate::inspect::{Certainty, Flaw};
use crate::inspect::{GpuThread, Machine, WaitGroup};
use crate::program::SourceLocation;

/// Of an array or a struct, a report shows this many elements and members.
const PARTS: usize = 8;

/// The part of a report that a snapshot's GPU state would not give again.
#[derive(Serialize, Deserialize)]
struct Observations {
    process: Process,
    motion: Option<Liveness>,
    host: Vec<HostStack>,
    host_lines: Vec<Location>,
    /// Judging an address takes all of the GPU's memory.
    access: Option<BadAccess>,
    /// Once the driver has placed a module, its symbols no longer lead to their texts.
    assertion: Option<Assertion>,
    history: Option<History>,
    #[serde(default)]
    gpu: GpuUse,
    /// Whose `access` it is, and how many lanes had one like it. Older snapshots lack this.
    culprit: Option<(Coordinates, u32)>,
    /// Of each kernel's arguments.
    #[serde(default)]
    pointees: Vec<Vec<Option<Pointee>>>,
    /// They are of more warps than it keeps.
    pipelines: Option<Vec<Pipeline>>,
    /// It lacks NCCL's code, and with that these kernels' names.
    #[serde(default)]
    collectives: Vec<(Collective, String)>,
    #[serde(default)]
    communicators: Vec<Communicator>,
    #[serde(default)]
    dead_ranks: Vec<u32>,
    #[serde(default)]
    devices: Vec<devices::Device>,
    nan: Option<nan::Nan>,
}

impl Report {
    pub(crate) fn observations(&self) -> String {
        let Self { process, motion, host, host_lines, fault, history, gpu, kernels, .. } = self.clone();
        let culprit = fault.as_ref().and_then(|fault| Some((fault.lane?, fault.suspects)));
        let (access, assertion) = fault.map(|fault| (fault.access, fault.assertion)).unwrap_or_default();
        let pointees =
            kernels.iter().map(|kernel| kernel.parameters.iter().map(|it| it.points_to).collect()).collect();
        let observations = Observations {
            process,
            motion,
            host,
            host_lines,
            access,
            assertion,
            history,
            gpu,
            culprit,
            pointees,
            pipelines: Some(self.pipelines.clone()),
            collectives: self
                .collectives
                .iter()
                .map(|it| (it.clone(), kernels[it.kernel].name.clone()))
                .collect(),
            communicators: self.communicators.clone(),
            dead_ranks: self.dead_ranks.clone(),
            devices: self.devices.clone(),
            nan: self.nan.clone(),
        };
        serde_json::to_string(&observations).expect("a report holds only plain data")
    }

    fn recall(&mut self, observations: Observations) {
        let Observations {
            process,
            motion,
            host,
            host_lines,
            access,
            assertion,
            history,
            gpu,
            culprit,
            pointees,
            pipelines,
            devices,
            nan,
            collectives,
            communicators,
            dead_ranks,
        } = observations;
        (self.communicators, self.dead_ranks) = (communicators, dead_ranks);
        for (collective, name) in collectives {
            let Some(kernel) = self.kernels.get_mut(collective.kernel) else { continue };
            kernel.name = name;
            self.collectives.retain(|it| it.kernel != collective.kernel);
            self.collectives.push(collective);
        }
        (self.devices, self.nan) = (devices, nan);
        self.pipelines = pipelines.unwrap_or(std::mem::take(&mut self.pipelines));
        (self.history, self.gpu) = (history, gpu);
        (self.process, self.motion, self.host, self.host_lines) = (process, motion, host, host_lines);
        for (kernel, pointees) in self.kernels.iter_mut().zip(pointees) {
            kernel.parameters.iter_mut().zip(pointees).for_each(|(it, pointee)| it.points_to = pointee);
        }
        let Some(fault) = &mut self.fault else { return };
        fault.assertion = assertion;
        match (culprit, access, fault.access.take()) {
            (Some((lane, suspects)), Some(access), _) => {
                fault.frames.retain(|_| fault.lane == Some(lane));
                (fault.lane, fault.suspects, fault.access) = (Some(lane), suspects, Some(access));
            }
            // An older release could not recompute, but it could ask the driver.
            (_, Some(noted), Some(found)) if noted.address == found.address => {
                fault.access = Some(BadAccess { flaw: noted.flaw, mapped: noted.mapped, ..found })
            }
            (_, noted, found) => {
                fault.access = found.filter(|it| it.base.is_some() || it.is_recomputed).or(noted)
            }
        }
    }

    pub(crate) fn overrun(&self) -> Option<&Allocation> {
        self.history.as_ref()?.overrun.as_ref()
    }

    fn sign(&mut self) {
        let whereabouts = |stack: &[Location]| match stack {
            [] => "unknown code".into(),
            [only] => only.to_string(),
            [first, .., last] => format!("{first} from {}", last.position()),
        };
        self.signature = match (&self.fault, self.groups.first()) {
            (Some(Fault { kind, stack, .. }), _) => {
                format!("{kind} in {}", whereabouts(&stack[..stack.len().min(1)]))
            }
            _ if self.nan.is_some() => {
                self.nan.iter().map(|it| format!("{} in {}", it.kind, whereabouts(&it.stack))).collect()
            }
            _ if self.overrun().is_some() => {
                let line = self.overrun().and_then(|allocation| allocation.line.as_ref());
                format!(
                    "overrun of an allocation{}",
                    line.map_or(String::new(), |line| format!(" in {line}"))
                )
            }
            _ if self.motion.is_some_and(|motion| motion.verdict == Verdict::Progressing) => {
                "making progress".into()
            }
            _ if self.is_waiting() => {
                format!(
                    "waiting in {}",
                    self.collectives.iter().map(|it| it.call.with_article()).join(" and ")
                )
            }
            (None, Some(group)) => format!("{} in {}", group.state, whereabouts(&group.stack)),
            (None, None) => {
                let gpu = if self.gpu == GpuUse::Unknown { "the GPU not examined" } else { "no kernel" };
                self.host_lines.last().map_or(gpu.into(), |line| format!("{gpu}, and the host in {line}"))
            }
        };
    }
}

impl From<GpuThread> for Coordinates {
    fn from(thread: GpuThread) -> Self {
        Self { block: thread.block.into(), thread: thread.thread.into() }
    }
}

impl From<NamedValue> for Variable {
    fn from(named: NamedValue) -> Self {
        Self { name: named.name, value: named.value.ok().map(|value| format!("{value:.PARTS$}")) }
    }
}

/// Of the moment at which the GPU stands. A live host must be stopped.
pub fn report(machine: &Machine, liveness: Option<Liveness>) -> Result<Report> {
    report_on(machine.host().map(|host| Process::of(host.pid())).unwrap_or_default(), machine, liveness)
}

/// The same for a process that was looked up before it was stopped, which is when a suspension shows.
pub(super) fn report_on(process: Process, machine: &Machine, liveness: Option<Liveness>) -> Result<Report> {
    let wait_groups = machine.wait_groups()?;
    let warps = wait_groups.iter().map(|wait_group| &wait_group.group.members[0].0);
    let first_warps = warps.unique_by(|warp| warp.grid).collect_vec();
    let grids = first_warps.iter().map(|warp| warp.grid).collect_vec();
    let groups = wait_groups.iter().map(|wait_group| describe(machine, wait_group, &wait_groups, &grids));
    let finding = machine.find_fault()?;
    let fault = finding.as_ref().map(|it| it.report.clone());
    let culprit = machine.lane(fault.as_ref().and_then(|it| it.thread))?;
    let mut report = Report {
        kernels: first_warps.iter().map(|warp| kernel_of(machine, warp)).try_collect()?,
        devices: devices::devices_of(machine, fault.as_ref().map(|it| it.device)),
        groups: groups.collect::<Result<_>>()?,
        pipelines: pipelines(machine, &wait_groups, &grids),
        fault: finding.map(|it| explain_fault(machine, it, culprit.as_ref(), &grids)).transpose()?,
        collectives: collectives(machine, &first_warps)?,
        nan: machine.nan().map(|it| nan::Nan::of(machine, it, &grids)).transpose()?,
        motion: liveness,
        process,
        ..Report::default()
    };
    if let Err(error) = add_host(machine, &mut report) {
        report.notes.push(format!("The host's stacks cannot be read: {error}."));
    }
    let limit = warpscope_backend::Limit::FaultsOfExitedWarps;
    if report.fault.is_none() && machine.live().is_some_and(|live| live.first_meets(limit)) {
        report.notes.push(crate::control::Notice::Limit(limit).sentence());
    }
    if machine.is_live() {
        report.gpu = if machine.gpu().contexts().is_empty() { GpuUse::None } else { GpuUse::Examined };
        add_history(machine, &mut report, fault.as_ref(), culprit.as_ref());
    }
    match machine.recording().and_then(|file| file.observations()).map(serde_json::from_str) {
        Some(Ok(observations)) => {
            report.recall(observations);
            let access = report.fault.as_mut().and_then(|fault| fault.access.as_mut());
            culprit.iter().zip(access).for_each(|(lane, access)| place_among_arguments(lane, access));
        }
        Some(Err(error)) => {
            report.notes.push(format!("The snapshot's part on the host is damaged: {error}."))
        }
        None => {}
    }
    let cause = cause_of(&report, culprit.as_ref());
    report.fault.iter_mut().for_each(|fault| fault.cause = cause.clone());
    if machine.recording().is_some_and(|file| file.ending().is_none()) {
        report.notes.push("The file is cut short or damaged. This is what comes before the damage.".into());
    }
    report.sign();
    Ok(report)
}

/// The table of mbarriers, with the place of each group that it names. Empty if no warp waits for one.
pub fn mbarrier_table(machine: &Machine) -> Result<String> {
    let (groups, mut text) = (machine.wait_groups()?, String::new());
    let all = pipelines(machine, &groups, &machine.kernels()?);
    let _ = write_pipelines(&mut text, &all);
    let named = all.iter().flat_map(|it| &it.mbarriers).flat_map(|it| &it.waiters).map(|it| it.group);
    let place = |group: usize| {
        let place = &groups[group].group.places[0];
        format!(
            "Group {} is in {}.\n",
            group + 1,
            SourceLocation { function: brief(&place.function), ..place.clone() }
        )
    };
    Ok(text + &named.sorted().dedup().map(place).join(""))
}

/// For a live program whose GPU cannot be examined.
pub(super) fn report_host(process: Process, machine: &Machine) -> Option<Report> {
    let mut report = Report { process, gpu: GpuUse::Unknown, ..Report::default() };
    machine.host().and_then(|_| add_host(machine, &mut report).ok())?;
    report.sign();
    Some(report)
}

fn add_host(machine: &Machine, report: &mut Report) -> Result<()> {
    if let Some(host) = machine.host() {
        report.dead_ranks = if report.is_waiting() { dead_neighbours(host.pid()) } else { Vec::new() };
    }
    report.host = machine.host_stacks()?;
    if report.fault.is_some() || report.nan.is_some() {
        report.host.sort_by_key(|stack| !is_launching(stack));
    }
    report.host_lines = host_lines(machine, &report.host);
    Ok(())
}

fn location(machine: &Machine, place: SourceLocation) -> Location {
    let source = place.line.as_ref().and_then(|(file, line)| machine.program.source_line(file, *line));
    let (file, line) = place.line.map(|(file, line)| (file.to_string_lossy().into_owned(), line)).unzip();
    Location { function: place.function, file, line, offset: place.offset, source }
}

fn kernel_of(machine: &Machine, warp: &Warp) -> Result<Kernel> {
    let (lane, warps) = (machine.lane_of(warp, warp.leader())?, machine.gpu().warps()?);
    let blocks = warps.values().filter(|other| other.grid == lane.grid.id).unique_by(|other| other.block);
    let name = lane.with_kernel(|kernel| warpscope_cubin::short_name(&kernel.name));
    let arguments = Arguments::of(&lane);
    Ok(Kernel {
        name: name.unwrap_or("unknown kernel".into()),
        device: lane.grid.id.device.0,
        grid_size: lane.grid.size.into(),
        block_size: lane.grid.block_size.into(),
        resident_blocks: blocks.count() as u64,
        arguments: lane.kernel_arguments().into_iter().map(Variable::from).collect(),
        parameters: arguments.parameters(),
        tensor_maps: TensorMap::all_of(&lane, &arguments),
    })
}

fn describe(
    machine: &Machine,
    wait_group: &WaitGroup,
    all: &[WaitGroup],
    grids: &[GridId],
) -> Result<WarpGroup> {
    let group = &wait_group.group;
    let [first, last] = group.ends(machine)?.map(Coordinates::from);
    Ok(WarpGroup {
        kernel: grids.iter().position(|&grid| grid == group.grid).unwrap_or_default(),
        state: wait_group.state(),
        stack: group.places.iter().map(|place| location(machine, place.clone())).collect(),
        last_line_of_loop: wait_group.repeats.as_ref().and_then(|repeats| repeats.last_line),
        warps: group.members.len() as u64,
        lanes: group.lane_count(),
        followers: wait_group.followers,
        blocks: group.members.chunk_by(|(one, _), (next, _)| one.block == next.block).count() as u64,
        first,
        last,
        barrier: barrier_of(machine, wait_group, all)?,
        warp_sync: warp_sync::warp_sync_of(machine, wait_group),
    })
}

impl Location {
    fn place(&self) -> SourceLocation {
        let line = self.file.as_ref().map(Into::into).zip(self.line);
        SourceLocation { function: text::brief(&self.function), line, offset: self.offset }
    }

    /// `fault.cu:11`, or else `put+0x40`.
    pub fn position(&self) -> String {
        self.place().position()
    }
}
