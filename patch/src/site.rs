//! Whether an instruction can be replaced by a jump to a stub, and what such a stub may use.

use warpscope_cubin::sass::{Flow, Instruction, Operand};
use warpscope_cubin::{CodeOffset, Cubin, Function};

use crate::encoding::{Register, STACK_POINTER, Sass, unawaited_constant};
use crate::generate::FEWEST_PAIRS;
use crate::stub::Borrowed;

/// What each thread has unless its kernel needs more.
const USUAL_STACK: u32 = 1024;

/// Each continues "the code cannot be patched there, since".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unpatchable {
    #[error("stubs cannot be written for sm_{0}")]
    Architecture(u32),
    #[error("its first instruction works only in its own place")]
    Unmovable,
    #[error("the warp is in the middle of a collective operation there")]
    Collective,
    #[error("the kernel has no stack pointer yet there")]
    NoStackYet,
    #[error("the kernel may need all of its stack")]
    NoStackRoom,
    #[error("the kernel has too few registers to borrow")]
    NoRegisters,
    #[error("the function has no padding for a breakpoint")]
    NoPadding,
    #[error("it logs more than {} bytes", 4 * crate::arena::RECORD_VALUES)]
    TooMuchToLog,
}

#[derive(Clone, Debug)]
pub struct Site {
    pub instruction: Instruction,
    /// A NOP for the driver's breakpoint. The one after it is for a jump to the dispatcher.
    pub landing: CodeOffset,
    /// How many NOPs there are from there on.
    pub(crate) padding: u64,
    pub(crate) pairs: Vec<Register>,
    /// How many bytes below the stack pointer are sure to exist.
    pub(crate) stack_room: u32,
    /// A kernel that never uses its stack pointer does not wait for it, so a stub has to load it again.
    pub(crate) load_of_stack_pointer: Option<Sass>,
}

impl Site {
    pub fn at(cubin: &Cubin, pc: CodeOffset) -> Result<Self, Unpatchable> {
        (80..=121).contains(&cubin.sm()).then_some(()).ok_or(Unpatchable::Architecture(cubin.sm()))?;
        let (function, instruction) =
            cubin.function_at(pc).zip(cubin.instruction(pc)).ok_or(Unpatchable::Unmovable)?;
        if !instruction.is_movable() || cubin.relocation_at(pc).is_some() {
            return Err(Unpatchable::Unmovable);
        }
        let before = || cubin.code_of(function).take_while(|(at, _)| *at < pc).map(|(_, it)| it);
        let follows_warpgroup = cubin.instruction(pc.previous()).is_some_and(|it| it.needs_warpgroup());
        if follows_warpgroup
            || instruction.needs_warpgroup()
            || before().filter_map(|it| it.opens_collective()).last() == Some(true)
        {
            return Err(Unpatchable::Collective);
        }
        let sets_stack_pointer = |it: Instruction| {
            it.guard().is_always() && it.names_as_result(Operand::Register(STACK_POINTER.0))
        };
        let setting = before().take_while(|it| it.flow() == Flow::Next).find(|&it| sets_stack_pointer(it));
        let setting = function.is_kernel.then(|| setting.ok_or(Unpatchable::NoStackYet)).transpose()?;
        let kernels = kernels_that_can_run(cubin, function);
        let deepest = kernels.iter().map(|kernel| kernel.stack_size.unwrap_or(u32::MAX)).max();
        // However deep its calls go, a kernel itself has only its frame, unless it has an `alloca`.
        let is_fixed = || cubin.frame_rules(pc).is_some_and(|it| it.frame_address.0 == STACK_POINTER.0);
        let own = function.frame_size.filter(|_| function.is_kernel && is_fixed());
        let stack = own.or(deepest).unwrap_or(u32::MAX);
        let pairs = pairs_to_borrow(cubin, function, &kernels)?;
        let (landing, padding) = padding_after(cubin, pc)?;
        Ok(Self {
            instruction,
            landing,
            padding,
            pairs,
            stack_room: USUAL_STACK.saturating_sub(stack),
            load_of_stack_pointer: setting.and_then(|it| unawaited_constant(it.bytes())),
        })
    }
}

/// A function in a kernel's section is that kernel's own copy.
fn kernels_that_can_run<'c>(cubin: &'c Cubin, function: &Function) -> Vec<&'c Function> {
    let kernels = cubin.functions().iter().filter(|it| it.is_kernel);
    let section = cubin.section_at(function.range.start).unwrap_or(function.range.clone());
    let owner = cubin.function_at(section.start).filter(|it| it.is_kernel);
    owner.map_or_else(|| kernels.collect(), |owner| vec![owner])
}

fn pairs_to_borrow(
    cubin: &Cubin,
    function: &Function,
    kernels: &[&Function],
) -> Result<Vec<Register>, Unpatchable> {
    let of_kernels = kernels.iter().map(|kernel| kernel.registers.unwrap_or(0)).min();
    // A warp gets them in eights and at least 16, and the hardware keeps two. `setmaxnreg` leaves at least 24.
    let usable = of_kernels.max(function.registers).unwrap_or(0).next_multiple_of(8).max(16) - 2;
    // No scoreboard tells when a warpgroup's product is done with its registers.
    let in_flight = cubin.code_of(function).filter_map(|(_, it)| it.lowest_register_in_flight()).min();
    let end = usable.min(in_flight.unwrap_or(u8::MAX).min(Borrowed::REGISTERS).into()) as u8;
    let pairs = Vec::from_iter((2..end.saturating_sub(1)).step_by(2).map(Register));
    (pairs.len() >= FEWEST_PAIRS).then_some(pairs).ok_or(Unpatchable::NoRegisters)
}

/// Its start, and its length in instructions.
fn padding_after(cubin: &Cubin, pc: CodeOffset) -> Result<(CodeOffset, u64), Unpatchable> {
    let end = cubin.section_at(pc).ok_or(Unpatchable::NoPadding)?.end;
    let places = std::iter::successors(Some(end.previous()), |at| Some(at.previous()));
    let padding = places.take_while(|&at| at > pc && cubin.instruction(at).is_some_and(|it| it.is_nop()));
    // The landing takes the first two, since instructions are fetched ahead.
    padding.zip(1..).skip(1).last().ok_or(Unpatchable::NoPadding)
}
