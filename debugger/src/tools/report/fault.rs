//! The part of a report that explains a fault.

use warpscope_backend::{ExceptionClass, GridId, Memory};
use warpscope_cubin::sass::{AccessKind, Space};

use super::arguments::Arguments;
use super::location;
use super::model::*;
use super::neighbour::neighbour_of;
use super::tensor_map::TensorAccess;
use crate::Result;
use crate::inspect::{Certainty, FaultingAccess, Finding, Flaw, Lane, Machine, Overrun, leading_address};

/// Farther from mapped memory than this, an address has nothing to do with it.
const NEARBY: u64 = 1 << 30;
const MAX_POINTERS: usize = 16;
const MISNAMED: &str =
    "Despite the name, it is in global memory: a lane used a value as a pointer that can be no address.";

/// `lane` is the finding's, and `grids` are those of the report's kernels.
pub(super) fn explain_fault(
    machine: &Machine,
    finding: Finding,
    lane: Option<&Lane>,
    grids: &[GridId],
) -> Result<Fault> {
    let Finding { report, stack, faulting, assertion } = finding;
    let class = report.exception.class();
    let instruction = report.address.and_then(|at| machine.program.cubin(at.cubin)?.instruction(at.offset));
    let access = instruction.and_then(|it| it.guarded_accesses().first().map(|(access, _)| *access));
    let access = access.filter(|_| matches!(class, ExceptionClass::BadAddress | ExceptionClass::Misaligned));
    let is_misnamed =
        report.exception.is_out_of_range() && access.is_some_and(|it| it.space == Space::Global);
    let compared = lane.filter(|_| class == ExceptionClass::Assertion).and_then(|lane| {
        let arguments = Arguments::of(lane);
        Some(lane.failed_comparisons()?.iter().map(|it| arguments.compared(it)).collect())
    });
    Ok(Fault {
        operation: access.map(|access| Operation {
            kind: name_of(access.kind).into(),
            bytes: access.size,
            space: (access.space != Space::Generic).then(|| format!("{:?}", access.space).to_lowercase()),
        }),
        compared: compared.unwrap_or_default(),
        neighbour: report
            .address
            .and_then(|at| neighbour_of(machine, at))
            .map(|place| location(machine, place)),
        cause: None,
        tensor_access: lane.zip(report.address).and_then(|(lane, at)| TensorAccess::of(lane, at)),
        kind: report.exception.to_string(),
        explanation: is_misnamed
            .then_some(MISNAMED)
            .or(report.exception.explanation())
            .map(String::from)
            .or_else(|| machine.gpu().exception_text(lane.filter(|_| !report.exception.has_name())?.id())),
        stack: stack.into_iter().map(|place| location(machine, place)).collect(),
        kernel: report.thread.and_then(|thread| grids.iter().position(|&grid| grid == thread.grid)),
        lane: report.exited().or(report.thread).map(Coordinates::from),
        suspects: report.suspects,
        access: lane.zip(faulting).map(|(lane, faulting)| bad_access(lane, faulting)),
        assertion: assertion.map(|found| Assertion {
            condition: found.condition,
            file: found.file,
            line: found.line,
        }),
        frames: lane.filter(|_| report.exited().is_none()).map(calls_of).transpose()?.unwrap_or_default(),
    })
}

/// For an access that a snapshot has kept, whose distances an older release may have chosen less well.
pub(super) fn place_among_arguments(lane: &Lane, access: &mut BadAccess) {
    if let Some(address) = access.address().filter(|_| !access.arguments.is_empty() && access.base.is_none())
    {
        access.arguments = from_arguments(lane, address, access.flaw, None);
    }
}

impl Fault {
    /// For one whose warp has exited.
    pub(super) fn adopt(&mut self, Overrun { block, thread, lanes, access, address }: Overrun) {
        self.lane = Some(Coordinates { block: block.into(), thread: thread.into() });
        self.suspects = lanes;
        self.access = Some(BadAccess {
            operation: name_of(access.kind).into(),
            bytes: access.size,
            space: space_of(Memory::Global).into(),
            address: format!("{address:#x}"),
            flaw: Flaw::Unmapped,
            certainty: Certainty::Likely,
            is_recomputed: true,
            arguments: Vec::new(),
            loaded: Vec::new(),
            mapped: None,
            base: None,
            base_points_to: None,
            wrapped_index: None,
            extent: None,
        });
    }
}

impl BadAccess {
    pub(super) fn address(&self) -> Option<u64> {
        leading_address(&self.address)
    }
}

fn calls_of(lane: &Lane) -> Result<Vec<Call>> {
    let frames = lane.frames()?;
    let calls = frames.iter().flat_map(|frame| frame.places().into_iter().zip(frame.variables()));
    let call = |(place, variables): (_, Vec<_>)| Call {
        location: location(lane.machine, place),
        variables: variables.into_iter().map(Variable::from).collect(),
    };
    Ok(calls.map(call).collect())
}

fn space_of(memory: Memory) -> &'static str {
    match memory {
        Memory::Shared(_) => "shared",
        Memory::Local(_) => "local",
        _ => "global",
    }
}

pub(super) fn name_of(kind: AccessKind) -> &'static str {
    match kind {
        AccessKind::Load => "load",
        AccessKind::Store => "store",
        AccessKind::Atomic => "atomic",
    }
}

/// The block's last warp mostly reaches farthest.
fn extent_of(lane: &Lane, faulting: &FaultingAccess) -> Option<u64> {
    let others = lane.warp.fault.and_then(|fault| lane.highest_in_last_warp(fault));
    others.unwrap_or(0).max(faulting.highest).checked_add(faulting.access.size.into())
}

fn bad_access(lane: &Lane, faulting: FaultingAccess) -> BadAccess {
    let FaultingAccess { access, memory, address, flaw, certainty, is_recomputed, ref sources, .. } =
        faulting;
    let arguments = Arguments::of(lane);
    let base = sources.pointer.and_then(|offset| arguments.at(offset)).filter(|_| memory == Memory::Global);
    BadAccess {
        is_recomputed,
        base: base.map(|(number, _)| number),
        base_points_to: base.and(sources.pointer).and_then(|offset| arguments.pointee_at(offset)),
        loaded: arguments.loaded(sources),
        wrapped_index: sources.wrapped_index,
        extent: matches!(memory, Memory::Shared(_)).then(|| extent_of(lane, &faulting)).flatten(),
        operation: name_of(access.kind).into(),
        bytes: access.size,
        space: space_of(memory).into(),
        address: format!("{address:#x}"),
        flaw,
        certainty,
        arguments: if memory == Memory::Global {
            from_arguments(lane, address, flaw, base)
        } else {
            Vec::new()
        },
        mapped: (flaw == Flaw::Unmapped).then(|| from_mapped(lane.machine, memory, address)).flatten(),
    }
}

/// `base` is an argument's number and an offset in it.
fn from_arguments(lane: &Lane, address: u64, flaw: Flaw, base: Option<(usize, u32)>) -> Vec<Distance> {
    let (arguments, sizes) = (lane.kernel_arguments(), lane.with_kernel(|kernel| kernel.parameters.clone()));
    let distance = |((number, offset), pointer): ((usize, u32), u64)| {
        let name = &arguments.get(number)?.name;
        let is_whole = sizes.as_ref()?.get(number)?.size == 8;
        let from = if is_whole { name.clone() } else { format!("the pointer at byte {offset} of {name}") };
        Some((
            Some((number, offset)) != base,
            Distance { from, bytes: address.wrapping_sub(pointer).cast_signed() },
        ))
    };
    let mut pointers = lane.pointer_parameters();
    // Only its type tells that a null or a low one is a pointer.
    let unusual = base.filter(|&base| pointers.iter().all(|(place, _)| *place != base));
    pointers.extend(unusual.and_then(|base| Some((base, lane.described_arguments().get(base.0)?.pointer?))));
    let mut distances: Vec<_> = pointers.into_iter().filter_map(distance).collect();
    // A misaligned address mostly lies inside its array, where the start of the next can be nearer.
    distances.sort_by_key(|(is_other, it)| {
        (*is_other, flaw == Flaw::Misaligned && it.bytes < 0, it.bytes.unsigned_abs())
    });
    distances.into_iter().map(|(_, distance)| distance).take(MAX_POINTERS).collect()
}

/// The API lists no allocations, so this feels its way outwards in doubling steps.
fn from_mapped(machine: &Machine, memory: Memory, address: u64) -> Option<Distance> {
    let is_mapped = |distance: i64| {
        address.checked_add_signed(distance).is_some_and(|at| machine.is_mapped(memory, at) != Some(false))
    };
    let steps =
        std::iter::successors(Some(1), |step| Some(step * 2)).take_while(|&step| step <= NEARBY as i64);
    let start = (memory != Memory::Global).then_some(-address.cast_signed());
    let (mut outside, mut inside) =
        (0, steps.flat_map(|step| [-step, step]).chain(start).find(|&step| is_mapped(step))?);
    while inside.abs_diff(outside) > 1 {
        let middle = inside.midpoint(outside);
        *(if is_mapped(middle) { &mut inside } else { &mut outside }) = middle;
    }
    let (edge, bytes) = if inside < 0 { ("end", -inside - 1) } else { ("start", -inside) };
    let kind = if memory == Memory::Global { "mapped" } else { space_of(memory) };
    let from = format!("the {edge} of {kind} memory at {:#x}", address.wrapping_add_signed(-bytes));
    Some(Distance { from, bytes })
}
