//! One GPU thread at rest.

use std::fmt;
use std::rc::Rc;

use warpscope_backend::{Dim3, Grid, GridId, LaneId, LaneMask, Pc, Register, RegisterFile, Warp};
use warpscope_cubin::sass::{Flow, INSTRUCTION_SIZE, Instruction};
use warpscope_cubin::{Cubin, Function};

use crate::inspect::{Frame, Machine, block_of};
use crate::program::CodeAddress;
use crate::{Error, Result};

/// A thread by its coordinates, which stay the same when the hardware moves it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GpuThread {
    pub grid: GridId,
    pub block: Dim3,
    pub thread: Dim3,
}

impl fmt::Display for GpuThread {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "block {} thread {}", self.block, self.thread)
    }
}

#[derive(Clone)]
pub struct Lane<'s> {
    pub machine: &'s Machine,
    pub warp: Warp,
    pub grid: Grid,
    pub index: u32,
    /// Lanes whose registers are fetched along with this one's.
    companions: LaneMask,
}

impl<'s> Lane<'s> {
    pub(crate) fn new(machine: &'s Machine, warp: Warp, grid: Grid, index: u32) -> Self {
        Self { machine, warp, grid, index, companions: LaneMask::default() }
    }

    /// For when the same question will be put to all of `lanes`: one message then fetches a register for all.
    pub fn along_with(self, lanes: LaneMask) -> Self {
        Self { companions: lanes, ..self }
    }

    /// Another lane of the same warp.
    pub fn sibling(&self, index: u32) -> Self {
        Self { index, ..self.clone() }
    }

    pub fn id(&self) -> LaneId {
        LaneId { warp: self.warp.id, index: self.index }
    }

    pub fn thread(&self) -> GpuThread {
        let thread = self.grid.block_size.point_at(self.warp.first_thread.wrapping_add(self.index));
        GpuThread { grid: self.grid.id, block: self.warp.block, thread }
    }

    pub fn is_active(&self) -> bool {
        self.warp.active.contains(self.index)
    }

    /// Whether the driver's own code has the lane's registers.
    pub(crate) fn is_in_driver(&self) -> bool {
        self.warp.lanes_in_driver().contains(self.index)
    }

    /// The next instruction, or the barrier that the lane waits at.
    pub fn pc(&self) -> Pc {
        self.awaited_barrier().map_or(self.hardware_pc(), |(pc, _)| pc)
    }

    pub(crate) fn hardware_pc(&self) -> Pc {
        self.warp.pcs[self.index as usize]
    }

    /// The barrier instruction that the lane waits at. The hardware's pc is already past it, so a warp
    /// there counts as waiting unless one of its block is known to have got through.
    pub fn barrier(&self) -> Option<Flow> {
        self.awaited_barrier().map(|(_, flow)| flow)
    }

    fn awaited_barrier(&self) -> Option<(Pc, Flow)> {
        let pc = self.hardware_pc();
        let earlier = |count: u64| {
            let at = Pc(pc.0.checked_sub(count * INSTRUCTION_SIZE)?);
            let flow = self.instruction_at(at)?.flow();
            matches!(flow, Flow::BlockBarrier { .. } | Flow::ClusterBarrier).then_some((at, flow))
        };
        // In a collective section a warp waits only at the end, after it has restored the barrier's operand.
        let is_at_end = || self.instruction_at(pc).is_some_and(|it| it.opens_collective() == Some(false));
        let barrier = earlier(1).or_else(|| earlier(2).filter(|_| is_at_end()))?;
        let has_passed =
            |warp: &Warp| warp.pc() == pc && (warp.is_broken || self.machine.stepped.contains(&warp.id));
        let warps = self.machine.gpu().warps().ok()?;
        (!block_of(&warps, &self.warp).any(has_passed)).then_some(barrier)
    }

    /// Whether the warp's next instruction is a barrier.
    pub(crate) fn is_at_barrier(&self) -> bool {
        let flow = self.instruction_at(self.warp.pc()).map(|instruction| instruction.flow());
        matches!(flow, Some(Flow::BlockBarrier { .. } | Flow::ClusterBarrier))
    }

    /// Where the lane will be after one instruction, if that can be told without running it.
    pub fn next_pc(&self) -> Option<Pc> {
        let (pc, instruction) = (self.pc(), self.instruction_at(self.pc())?);
        let distance = match instruction.flow() {
            Flow::Next | Flow::Converge => INSTRUCTION_SIZE,
            Flow::Branch { offset, conditional: false } if self.passes(instruction.guard())? => offset as u64,
            Flow::Branch { conditional: false, .. } => INSTRUCTION_SIZE,
            _ => return None,
        };
        Some(Pc(pc.0.wrapping_add(distance)))
    }

    /// Stepping an exit takes the driver a quarter of a second.
    pub(crate) fn is_at_exit(&self) -> bool {
        self.instruction_at(self.warp.pc())
            .is_some_and(|next| next.flow() == Flow::Exit && next.guard().is_always())
    }

    pub fn address_of(&self, pc: Pc) -> Option<CodeAddress> {
        self.machine.resolve(&self.warp, pc).map(|(_, address)| address)
    }

    /// The cubin of the kernel that the lane runs, and that kernel's start.
    pub(crate) fn kernel_code(&self) -> Option<(Rc<Cubin>, CodeAddress)> {
        let entry = self.address_of(self.grid.entry)?;
        Some((self.machine.program.cubin(entry.cubin)?, entry))
    }

    /// What `look` finds out about that kernel.
    pub fn with_kernel<T>(&self, look: impl FnOnce(&Function) -> T) -> Option<T> {
        let (cubin, entry) = self.kernel_code()?;
        cubin.function_at(entry.offset).map(look)
    }

    pub fn instruction_at(&self, pc: Pc) -> Option<Instruction> {
        let address = self.address_of(pc)?;
        self.machine.program.cubin(address.cubin)?.instruction(address.offset)
    }

    /// How many registers of each file the lane has now.
    pub fn register_files(&self) -> [(RegisterFile, u8); 4] {
        let general =
            self.with_kernel(|kernel| kernel.registers).flatten().unwrap_or(255).clamp(2, 255) as u8;
        let count =
            |file, usual| (file, self.machine.gpu().register_count(self.id(), file, usual).unwrap_or(usual));
        [
            count(RegisterFile::General, general),
            (RegisterFile::Predicate, 7),
            count(RegisterFile::Uniform, 63),
            (RegisterFile::UniformPredicate, 7),
        ]
    }

    pub fn register(&self, register: Register) -> Result<u32> {
        let key = |index| (LaneId { warp: self.warp.id, index }, register);
        if let Some(&value) = self.machine.readings.borrow().registers.get(&key(self.index)) {
            return Ok(value);
        }
        // The last register of each file is a constant.
        let end = register.number.checked_add(1).ok_or(Error::Missing("that register".into()))?;
        let lanes: LaneMask = self.companions.iter().chain([self.index]).collect();
        let values =
            self.machine.gpu().registers(self.warp.id, lanes, register.file, register.number..end)?;
        let mut readings = self.machine.readings.borrow_mut();
        readings.registers.extend(lanes.iter().map(key).zip(values));
        readings.registers.get(&key(self.index)).copied().ok_or(Error::Missing("that register".into()))
    }

    pub fn set_register(&self, register: Register, value: u32) -> Result<()> {
        self.machine.forget_readings();
        self.machine.gpu().set_register(self.id(), register, value)
    }

    /// Innermost first, and ending in the kernel.
    pub fn return_addresses(&self) -> Result<Rc<[Pc]>> {
        if let Some(known) = self.machine.readings.borrow().return_addresses.get(&self.id()) {
            return Ok(known.clone());
        }
        let is_in_kernel = |pc| {
            let address = self.address_of(pc)?;
            self.machine
                .program
                .cubin(address.cubin)?
                .function_at(address.offset)
                .map(|function| function.is_kernel)
        };
        let mut addresses = Vec::new();
        if self.machine.live().is_some_and(|live| live.is_in_stub(self.id())) {
            // Without its callers, the lane can still be examined.
            addresses = self.unwind().unwrap_or(vec![Pc(0)]);
        } else if is_in_kernel(self.hardware_pc()) != Some(true) {
            addresses = self.machine.gpu().return_addresses(self.id())?;
            // A kernel's own copy of a function returns to an offset in a register. The driver goes by that even
            // where its own handler has overwritten it.
            let is_made_up =
                |&pc: &Pc| self.is_in_driver() && self.is_in_kernels_section(pc) && !self.follows_call(pc);
            if let Some(first) = addresses.iter().position(is_made_up) {
                addresses.splice(first.., [Pc(0)]);
            }
            match addresses.iter().position(|&pc| is_in_kernel(pc) == Some(true)) {
                Some(kernel) => addresses.truncate(kernel + 1),
                // The driver loses its way where a stack has overflowed.
                None => addresses = self.unwind().unwrap_or(addresses),
            }
        }
        let addresses: Rc<[Pc]> = addresses.into();
        self.machine.readings.borrow_mut().return_addresses.insert(self.id(), addresses.clone());
        Ok(addresses)
    }

    /// In a kernel, or in its own copy of a function.
    fn is_in_kernels_section(&self, pc: Pc) -> bool {
        let has_kernel =
            |at: CodeAddress| Some(self.machine.program.cubin(at.cubin)?.kernel_around(at.offset).is_some());
        self.address_of(pc).and_then(has_kernel) == Some(true)
    }

    pub(super) fn follows_call(&self, pc: Pc) -> bool {
        self.instruction_at(Pc(pc.0.wrapping_sub(INSTRUCTION_SIZE))).is_some_and(|it| it.flow() == Flow::Call)
    }

    /// Level 0 is the innermost. Inlined calls do not count.
    pub fn frame(&self, level: usize) -> Result<Frame<'_>> {
        let pc = match level.checked_sub(1) {
            None => self.pc(),
            Some(call) => *self.return_addresses()?.get(call).ok_or(Error::Missing("that frame".into()))?,
        };
        Ok(Frame::new(self, level, pc))
    }

    pub fn frames(&self) -> Result<Vec<Frame<'_>>> {
        (0..=self.return_addresses()?.len()).map(|level| self.frame(level)).collect()
    }
}
