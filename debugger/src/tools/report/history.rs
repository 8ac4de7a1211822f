//! What led up to a report. Under `run --history`, our library in the process has written it down.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt::{self, Formatter};
use std::time::{SystemTime, UNIX_EPOCH};

use indexmap::IndexMap;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use warpscope_cubin::short_name;

use super::allocation::{Allocation, Ledger, Span};
use super::model::{Location, Report};
use super::origin::{Origin, OriginId};
use super::text::{brief, clipped, row, shape, source};
use crate::inspect::{FaultReport, Lane, Machine};
use crate::program::with_commas;

const MAPPING: &str = "/memfd:warpscope-history";
/// The JSON has all of each.
const LINES: usize = 6;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct History {
    /// The last calls that launch, the latest first. The GPU may not have got that far.
    pub launches: Vec<Launch>,
    /// Those of the faulting kernel with its shape: from each Python line the latest, and the latest of these first.
    /// If the warp has exited, they are of each shape.
    #[serde(default)]
    pub faulting_launches: Vec<Launch>,
    /// NVTX's, the oldest first.
    pub open_ranges: Vec<OpenRange>,
    /// The one nearest to the fault's address. If that is not known, a freed one that the kernel was given.
    pub allocation: Option<Allocation>,
    /// Those that the faulting kernel's arguments point into.
    #[serde(default)]
    pub arguments: Vec<Allocation>,
    /// With `--guard`, one whose end has been written past without a fault. Its `offset` is that of the first such byte.
    pub overrun: Option<Allocation>,
    /// `--guard` alone keeps no launches.
    #[serde(default)]
    pub has_only_allocations: bool,
    /// The driver's functions that could not be watched. What they did is missing.
    pub unwatched: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Launch {
    /// The process's first is 1.
    pub number: u64,
    /// Missing for a graph, as are the sizes.
    pub kernel: Option<String>,
    pub grid_size: Option<[u32; 3]>,
    pub block_size: Option<[u32; 3]>,
    /// Its handle, in hexadecimal.
    pub stream: String,
    pub thread: u32,
    /// The NVTX ranges that the thread was in, as `outer > inner`.
    pub ranges: Option<String>,
    /// The driver's code, if the call failed.
    pub error: Option<u32>,
    pub milliseconds_ago: u64,
    /// Only Python's is noted.
    pub line: Option<Location>,
    /// Among `faulting_launches`, how many launches it is the latest of.
    pub times: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OpenRange {
    pub name: String,
    pub thread: u32,
    pub milliseconds_ago: u64,
}

/// As `inject/src/history` writes them. Times are in nanoseconds.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Record {
    Started { missed: String, has_launches: bool },
    Overrun { address: u64, offset: u64 },
    Launch(LaunchRecord),
    Range { name: String, thread: u32, time: u64 },
    Origin { id: OriginId, origin: Origin },
}

#[derive(Deserialize)]
struct LaunchRecord {
    number: u64,
    /// With one, this is the latest of its kind, and its texts are cut.
    times: Option<u64>,
    is_graph: bool,
    kernel: String,
    /// Of the kernel's whole name.
    length: usize,
    grid: [u32; 3],
    block: [u32; 3],
    stream: u64,
    device: Option<u32>,
    ranges: String,
    origin: Option<Origin>,
    thread: u32,
    status: u32,
    time: u64,
}

impl LaunchRecord {
    /// Without a lane, its shape is not known.
    fn may_have_started(&self, lane: Option<&Lane>, kernel: &str) -> bool {
        let has_shape =
            |lane: &Lane| (self.grid, self.block) == (lane.grid.size.into(), lane.grid.block_size.into());
        lane.is_none_or(has_shape) && self.length == kernel.len() && kernel.starts_with(&self.kernel)
    }

    fn launch(&self, machine: &Machine, kernel: &str, now: u64) -> Launch {
        let is_kernel = !self.is_graph;
        Launch {
            number: self.number,
            kernel: is_kernel.then(|| short_name(if kernel.is_empty() { "unknown kernel" } else { kernel })),
            grid_size: is_kernel.then_some(self.grid),
            block_size: is_kernel.then_some(self.block),
            stream: format!("{:#x}", self.stream),
            thread: self.thread,
            ranges: Some(self.ranges.clone()).filter(|ranges| !ranges.is_empty()),
            error: Some(self.status).filter(|&status| status != 0),
            milliseconds_ago: milliseconds_between(self.time, now),
            line: self.origin.as_ref().and_then(|origin| origin.locate(machine)),
            times: self.times,
        }
    }
}

/// Of times in nanoseconds.
pub(super) fn milliseconds_between(then: u64, now: u64) -> u64 {
    now.saturating_sub(then) / 1_000_000
}

/// `None` if the process keeps no history.
fn read_records(machine: &Machine) -> Option<Vec<Record>> {
    let mappings = machine.read_mappings(MAPPING).filter(|all| !all.is_empty())?;
    // The process may have been stopped while it wrote one.
    let texts =
        mappings.iter().flat_map(|bytes| bytes.split(|&byte| byte == 0)).filter(|text| !text.is_empty());
    Some(texts.filter_map(|text| serde_json::from_slice(text).ok()).collect())
}

/// Its mangled name. A lane's can be empty, since its shape still tells something.
fn faulting_kernel(machine: &Machine, fault: Option<&FaultReport>, culprit: Option<&Lane>) -> Option<String> {
    if let Some(lane) = culprit {
        return Some(lane.with_kernel(|kernel| kernel.name.clone()).unwrap_or_default());
    }
    let address = fault?.address?;
    Some(machine.program.cubin(address.cubin)?.kernel_around(address.offset)?.name.clone())
}

/// `culprit` is a lane of the faulting warp.
pub(super) fn add_history(
    machine: &Machine,
    report: &mut Report,
    fault: Option<&FaultReport>,
    culprit: Option<&Lane>,
) {
    let Some(records) = read_records(machine) else { return };
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
    let (mut history, mut origins, mut ranges, mut launches) =
        (History::default(), HashMap::new(), vec![], vec![]);
    let mut overrun = None;
    for record in records {
        match record {
            Record::Started { missed, has_launches } => {
                history.unwatched = Some(missed).filter(|missed| !missed.is_empty());
                history.has_only_allocations = !has_launches;
            }
            Record::Overrun { address, offset } => overrun = Some((address, offset)),
            Record::Launch(launch) => launches.push(launch),
            Record::Range { name, thread, time } => ranges.push((time, name, thread)),
            Record::Origin { id, origin } => _ = origins.insert(id, origin),
        }
    }
    launches.sort_by_key(|launch| Reverse(launch.number));
    let (last, mut kinds): (Vec<_>, Vec<_>) = launches.iter().partition(|launch| launch.times.is_none());
    history.launches = last.iter().map(|it| it.launch(machine, &it.kernel, now)).collect();
    let kernel = faulting_kernel(machine, fault, culprit);
    kinds.retain(|it| kernel.as_ref().is_some_and(|kernel| it.may_have_started(culprit, kernel)));
    let kernel = kernel.unwrap_or_default();
    history.faulting_launches = kinds.iter().map(|it| it.launch(machine, &kernel, now)).collect();
    ranges.sort();
    let open_range =
        |(time, name, thread)| OpenRange { name, thread, milliseconds_ago: milliseconds_between(time, now) };
    history.open_ranges = ranges.into_iter().map(open_range).collect();
    let ledger = Ledger {
        spans: Span::read_all(machine),
        now,
        last_launch: last.iter().map(|launch| launch.time).max(),
        device: kinds.iter().map(|launch| launch.device).all_equal_value().ok().flatten(),
        locate: &|id| origins.get(&id)?.locate(machine),
    };
    if let Some((found, fault)) = fault.zip(report.fault.as_mut()).filter(|_| culprit.is_none())
        && let Some(overrun) = machine.overrun_in_past_launches(found, ledger.guarded_slots())
    {
        fault.adopt(overrun);
    }
    history.allocation = ledger.nearest_to_fault(report);
    history.overrun = overrun.and_then(|(address, offset)| ledger.overrun(address, offset));
    history.arguments = ledger.explain_arguments(report);
    report.history = Some(history);
}

impl Launch {
    fn describe(&self) -> String {
        let mut text = match (&self.kernel, self.grid_size.zip(self.block_size)) {
            (Some(name), Some((grid, block))) => {
                format!("{}<<<{}, {}>>>", clipped(&brief(name)), shape(grid), shape(block))
            }
            _ => "a graph".into(),
        };
        text.extend(self.error.map(|code| format!(", which returned error {code}")));
        text + &self.whereabouts()
    }

    fn whereabouts(&self) -> String {
        let line = self.line.as_ref().map(|line| format!(" at {}", line.position()));
        line.into_iter()
            .chain(self.ranges.as_ref().map(|ranges| format!(" in {}", clipped(ranges))))
            .collect()
    }
}

impl History {
    fn write_faulting_launches(&self, out: &mut Formatter) -> fmt::Result {
        let count: u64 = self.faulting_launches.iter().filter_map(|launch| launch.times).sum();
        let is_one_shape = self.faulting_launches.iter().map(|it| (it.grid_size, it.block_size)).all_equal();
        let shape = if is_one_shape { " and shape" } else { "" };
        let doubt = format!("in one of {} launches of this kernel{shape}:", with_commas(count));
        row(out, "Faulted", (count > 1).then_some(doubt))?;
        self.faulting_launches.iter().take(LINES).try_for_each(|launch| {
            let (label, which) = match launch.times.unwrap_or(1) {
                _ if count == 1 => ("Faulted", "in".into()),
                1 => ("", "one,".into()),
                times => ("", format!("{}, the latest", with_commas(times))),
            };
            let [number, ago] = [launch.number, launch.milliseconds_ago].map(with_commas);
            row(out, label, [format!("{which} launch {number}, {ago} ms ago{}", launch.whereabouts())])?;
            launch.line.iter().try_for_each(|line| source(out, line))
        })
    }
}

impl fmt::Display for History {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        writeln!(out)?;
        self.allocation
            .iter()
            .try_for_each(|allocation| allocation.write(out, !self.has_only_allocations))?;
        for (index, allocation) in self.arguments.iter().take(2 * LINES).enumerate() {
            row(out, if index == 0 { "Pointers" } else { "" }, [allocation.in_brief()])?;
        }
        self.write_faulting_launches(out)?;
        let mut threads: IndexMap<u32, Vec<&str>> = IndexMap::new();
        for range in &self.open_ranges {
            threads.entry(range.thread).or_default().push(&range.name);
        }
        for (index, (thread, names)) in threads.iter().take(LINES).enumerate() {
            let innermost = &names[names.len().saturating_sub(LINES)..];
            let gap = if innermost.len() < names.len() { "... > " } else { "" };
            let label = if index == 0 { "In ranges" } else { "" };
            row(out, label, [format!("{gap}{} (thread {thread})", innermost.join(" > "))])?;
        }
        let count = |last: &Launch| format!("{} so far, the latest first:", with_commas(last.number));
        let launches = self.launches.first().map_or("none".into(), count);
        row(out, "Launches", (!self.has_only_allocations).then_some(launches))?;
        for equals in self.launches.chunk_by(|one, next| one.describe() == next.describe()).take(LINES) {
            let times = if equals.len() > 1 { format!(", {} times", equals.len()) } else { String::new() };
            let ago = with_commas(equals[0].milliseconds_ago);
            row(out, "", [format!("{ago} ms ago: {}{times}", equals[0].describe())])?;
        }
        let unwatched = |names| format!("In this driver, warpscope cannot watch {names}.");
        row(out, "", self.unwatched.as_ref().map(unwatched))
    }
}
