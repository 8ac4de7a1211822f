//! Names the cause of a fault where the evidence shows it, and the cure.

use warpscope_backend::Memory;

use super::model::{BadAccess, Cause, Fault, Kernel, Location, Parameter, Pointee, Report};
use crate::inspect::{Flaw, Lane, STACK_POINTER, USUAL_SHARED, general, leading_address};
use crate::program::{counted, with_commas};

/// No GPU gives a block more, so a greater offset is a bad index whatever the launch gave.
const MOST_SHARED: u64 = 228 << 10;

fn cause(kind: &str, evidence: String, cure: &str) -> Option<Cause> {
    Some(Cause { kind: kind.into(), evidence, cure: cure.into() })
}

/// A word that the driver puts into constant bank 0 before sm_100.
fn launch_word(lane: &Lane, offset: u64) -> Option<u64> {
    let sm = lane.kernel_code()?.0.sm();
    let bytes =
        lane.machine.gpu().read(Memory::Parameters(lane.warp.id), offset, 4).ok().filter(|_| sm < 100)?;
    Some(u32::from_le_bytes(*bytes.first_chunk()?).into())
}

/// The end or the start of the memory that the access has missed.
fn edge_of(access: &BadAccess) -> Option<u64> {
    access.address()?.checked_add_signed(-access.mapped.as_ref()?.bytes)
}

/// The addresses of freed GPU memory go back to the system, and the host's next mapping can take them.
fn host_pointer(report: &Report, argument: &Parameter, subject: &str) -> Option<Cause> {
    const GPU_ALIGNMENT: u64 = 512;
    let allocation = report.history.as_ref().and_then(|history| history.allocation.as_ref());
    allocation.is_none_or(|it| it.freed.is_none() || !it.holds_address()).then_some(())?;
    let address = argument.value.as_deref().and_then(leading_address);
    let doubt = if report.history.is_none() && address.is_some_and(|it| it.is_multiple_of(GPU_ALIGNMENT)) {
        " It is aligned like GPU memory, so it may have been freed, and its addresses used again. --history tells."
    } else {
        ""
    };
    cause(
        "host_pointer",
        format!("{subject} points into the host's memory, and the address was computed from it.{doubt}"),
        "Copy the data to the GPU, or allocate it with cudaMallocManaged or cudaMallocHost.",
    )
}

fn bad_argument(report: &Report, access: &BadAccess, kernel: &Kernel) -> Option<Cause> {
    let base = kernel.parameters.get(access.base?)?;
    let (name, verb) = (&base.name, if base.points_to.is_none() { " has a pointer that" } else { "" });
    match (access.base_points_to?, access.flaw) {
        (Pointee::Host, Flaw::HostMemory) => host_pointer(report, base, &format!("{name}{verb}")),
        (Pointee::Null, _) => cause(
            "null_argument",
            format!("{name} is null, and the address was computed from it."),
            "Check that its allocation was made, and has succeeded.",
        ),
        _ => None,
    }
}

fn stack_overflow(access: &BadAccess, fault: &Fault, lane: &Lane) -> Option<Cause> {
    const TOP_OF_STACK: u64 = 0x28;
    let bottom = edge_of(access).filter(|_| access.space == "local")?;
    let stack_pointer = u64::from(lane.register(general(STACK_POINTER)).ok()?);
    (stack_pointer < bottom && access.address()? < bottom).then_some(())?;
    let size = launch_word(lane, TOP_OF_STACK).and_then(|top| top.checked_sub(bottom));
    let size = size.map_or(String::new(), |size| format!(" of {}", counted(size, "byte")));
    let depth = counted(fault.stack.len().saturating_sub(1), "call");
    cause(
        "stack_overflow",
        format!("A stack overflow: {depth} deep, the lane's stack pointer has left its stack{size}."),
        "Raise the limit with cudaDeviceSetLimit(cudaLimitStackSize, BYTES), or recurse less.",
    )
}

fn too_little_shared_memory(access: &BadAccess, lane: &Lane) -> Option<Cause> {
    const DYNAMIC_SIZE: u64 = 0x2c;
    let (cubin, entry) =
        lane.kernel_code().filter(|_| access.space == "shared" && access.flaw == Flaw::Unmapped)?;
    let (start, fixed) = cubin.static_shared_memory(cubin.function_at(entry.offset)?)?;
    let given = launch_word(lane, DYNAMIC_SIZE).or_else(|| edge_of(access)?.checked_sub(start))?;
    let needed = access.extent.or(access.address()?.checked_add(access.bytes.into()))?.checked_sub(start)?;
    // A kernel that has arrays of its own, and was given none, may well have overrun one of those.
    (given < needed && needed <= MOST_SHARED && (fixed == 0 || given > 0)).then_some(())?;
    let attribute = if needed > USUAL_SHARED.into() {
        " Over 48 KiB, first raise cudaFuncAttributeMaxDynamicSharedMemorySize."
    } else {
        ""
    };
    cause(
        "too_little_shared_memory",
        format!(
            "The launch gave {} of dynamic shared memory, and the block uses at least {}.",
            counted(given, "byte"),
            with_commas(needed)
        ),
        &format!("If the index is right, give the size in bytes: kernel<<<grid, block, BYTES>>>.{attribute}"),
    )
}

fn wrapped_index(access: &BadAccess) -> Option<Cause> {
    let (index, below) = (access.wrapped_index?, access.base.and(access.arguments.first())?.bytes);
    let negative = i64::from(index as i32);
    // The address lies as many elements of some size below its array, or nearly so.
    let size = (below as f64 / negative as f64).round();
    (below < 0 && size >= 1.0 && (below as f64 / negative as f64 - size).abs() < 0.01).then_some(())?;
    cause(
        "wrapped_index",
        format!(
            "An index of {} does not fit 32 bits with a sign, and became {negative}.",
            with_commas(index.cast_unsigned())
        ),
        "Compute it in 64 bits: cast a factor to size_t or int64_t, or in Triton to tl.int64.",
    )
}

fn wrong_allocation(report: &Report) -> Option<Cause> {
    let allocation = report.history.as_ref()?.allocation.as_ref()?;
    let at =
        |line: &Option<Location>| line.as_ref().map_or(String::new(), |it| format!(" at {}", it.position()));
    let memory = format!("The address lies in memory that was allocated{}", at(&allocation.line));
    let is_reused = report.fault.as_ref()?.access.as_ref()?.flaw == Flaw::HostMemory;
    let reuse = if is_reused { " The host has used those addresses since." } else { "" };
    match (&allocation.freed, allocation.other_device) {
        _ if !allocation.holds_address() => allocation.is_guarded.then_some(()).and(cause(
            "out_of_bounds",
            format!(
                "{} were allocated{}, and the address is {}.",
                counted(allocation.bytes, "byte"),
                at(&allocation.line),
                allocation.place().replace("its", "their")
            ),
            "Check the index or the mask against the size.",
        )),
        (Some(freed), _) if freed.is_before_last_launch || allocation.is_guarded => cause(
            "use_after_free",
            format!("{memory} and freed{}.{reuse}", at(&freed.line)),
            "Free it only when the kernels that use it have finished.",
        ),
        (None, Some(device)) => cause(
            "other_device",
            format!("{memory} on device {device}, and the kernel ran on another."),
            "Launch on that device, copy the data, or call cudaDeviceEnablePeerAccess.",
        ),
        _ => None,
    }
}

pub(super) fn cause_of(report: &Report, lane: Option<&Lane>) -> Option<Cause> {
    let fault = report.fault.as_ref()?;
    let access = fault.access.as_ref()?;
    let Some(lane) = lane else { return wrong_allocation(report) };
    let kernel = report.kernels.get(fault.kernel?)?;
    (access.flaw != Flaw::Misaligned).then_some(())?;
    (bad_argument(report, access, kernel).or_else(|| stack_overflow(access, fault, lane)))
        .or_else(|| too_little_shared_memory(access, lane))
        .or_else(|| wrapped_index(access))
        .or_else(|| wrong_allocation(report))
}
