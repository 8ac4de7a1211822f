//! Runs one instruction of a warp.

use super::grid::{Grid, STACK_SIZE, STACK_TOP};
use super::memory::GlobalMemory;
use super::module::Module;
use super::registers::{Row, row};
use super::services::Service;
use super::warp::{Fault, Wait, Warp};
use crate::constants::Exception;
use crate::ids::{Dim3, Lanes, Pc, WARP_SIZE, lanes_of};
use crate::sass::{Flow, Instruction, Operand, Operation, Register, Space, Special};

const NANOSECONDS_OF_A_READ: u32 = 100;

/// What a warp can reach besides its own registers and stack.
pub struct Surroundings<'a> {
    pub grid: &'a Grid,
    pub block: Dim3,
    pub shared: &'a mut [u8],
    pub global: &'a mut GlobalMemory,
    /// What the kernel prints.
    pub output: &'a mut Vec<u8>,
}

/// What the warp's SM has to know after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Ran,
    /// It has used the host's memory or the clock. That takes so long that a warp which polls is mostly found there.
    Stalled,
    /// All of its lanes wait or have exited.
    Stopped,
    /// It has run a `BPT.TRAP`.
    Trapped,
    /// Its fault has come to light.
    Faulted,
}

/// An instruction that is being run for `lanes`.
pub(super) struct Execution<'a, 'b> {
    pub warp: &'a mut Warp,
    pub around: &'a mut Surroundings<'b>,
    pub operands: &'a [Operand],
    pub lanes: Lanes,
}

impl Warp {
    /// The warp must be able to run.
    #[inline]
    pub fn step(&mut self, around: &mut Surroundings) -> Outcome {
        let grid = around.grid;
        let stored = around.global.stored_instruction(self.pc, &grid.module);
        let outcome = match stored.as_deref().or_else(|| grid.module.instruction(self.pc)) {
            Some(instruction) => self.execute(instruction, around),
            None => self.raise(Exception::InvalidPc, self.active.trailing_zeros() as usize),
        };
        match &mut self.fault_delay {
            None => return outcome,
            // The SM keeps the fault, but nothing tells of it.
            Some(_) if self.valid == 0 => return outcome,
            Some(delay @ 1..) if outcome == Outcome::Ran => {
                *delay -= 1;
                return outcome;
            }
            Some(_) => self.fault_delay = None,
        }
        Outcome::Faulted
    }

    /// What the active lanes will wait for, if their next instruction brings lanes together.
    pub fn next_convergence(&self, module: &Module) -> Option<Wait> {
        let next = self.can_run().then(|| module.instruction(self.pc))??;
        match (next.operation, &*next.operands) {
            (Operation::Flow(Flow::Converge), &[Operand::ConvergenceBarrier(number)]) => {
                Some(Wait::Convergence(number))
            }
            (Operation::Flow(Flow::WarpSync { has_mask: false }), _) => Some(Wait::Lanes(Lanes::MAX)),
            _ => None,
        }
    }

    /// A warp runs on after a bad access, and furthest if only the page tables know that it is bad.
    pub(super) fn raise(&mut self, exception: Exception, lane: usize) -> Outcome {
        self.fault.get_or_insert(Fault { exception, pc: self.pc, lane });
        self.fault_delay.get_or_insert(match exception {
            Exception::IllegalAddress => 16,
            Exception::MisalignedAddress | Exception::OutOfRangeAddress => 1,
            _ => 0,
        });
        Outcome::Ran
    }

    #[inline]
    fn execute(&mut self, instruction: &Instruction, around: &mut Surroundings) -> Outcome {
        let mut execution =
            Execution { lanes: self.active, warp: self, around, operands: &instruction.operands };
        execution.lanes &= execution.truth(instruction.guard);
        let mut outcome = Outcome::Ran;
        match instruction.operation {
            _ if execution.lanes == 0 => {}
            Operation::Nothing => {}
            Operation::Flow(flow) => return execution.flow(flow),
            Operation::Move(1) if matches!(execution.operands[1], Operand::Special(Special::Clock)) => {
                outcome = execution.read_clock()
            }
            Operation::Move(1) | Operation::MoveToUniform => execution.set(0, &execution.words(1)),
            Operation::Move(_) => execution.set_pairs(0, &execution.pairs(1)),
            Operation::Select => execution.select(),
            Operation::Integer(operation) => execution.integer(operation),
            Operation::Float(operation) => execution.float(operation),
            Operation::PredicateLogic => execution.predicate_logic(),
            Operation::Compare(number, comparison) => execution.compare(number, comparison),
            Operation::Load(space, width) => outcome = execution.load(space, width),
            Operation::Store(space, width) => outcome = execution.store(space, width),
            Operation::AtomicAdd(space, bytes, has_result) => execution.atomic_add(space, bytes, has_result),
            Operation::SavePredicates => execution.save_predicates(),
            Operation::RestorePredicates => execution.restore_predicates(),
            Operation::VoteAny => execution.vote_any(),
            Operation::ShuffleDown => execution.shuffle(|lane, distance| lane + distance),
            Operation::ShuffleButterfly => execution.shuffle(|lane, mask| lane ^ mask),
        }
        self.pc = self.pc.next();
        outcome
    }
}

impl Execution<'_, '_> {
    #[inline]
    pub fn truth(&self, operand: Operand) -> Lanes {
        let Operand::Predicate(predicate, is_negated) = operand else {
            panic!("{operand:?} is no predicate")
        };
        self.warp.registers.predicate(predicate) ^ if is_negated { Lanes::MAX } else { 0 }
    }

    /// The bits of an operand, before its signs are applied.
    #[inline]
    pub fn words(&self, index: usize) -> Row {
        match self.operands[index] {
            Operand::Register(register, _) => *self.warp.registers.get(register),
            Operand::Integer(value) => [value as u32; WARP_SIZE],
            Operand::Float(value) => [(value as f32).to_bits(); WARP_SIZE],
            Operand::Special(special) => self.special(special),
            _ => [self.constant(index, 4) as u32; WARP_SIZE],
        }
    }

    pub fn pairs(&self, index: usize) -> [u64; WARP_SIZE] {
        match self.operands[index] {
            Operand::Register(low, _) => std::array::from_fn(|lane| self.warp.registers.pair(low, lane)),
            Operand::Integer(value) => [value; WARP_SIZE],
            Operand::Float(value) => [value.to_bits(); WARP_SIZE],
            _ => [self.constant(index, 8); WARP_SIZE],
        }
    }

    fn constant(&self, index: usize, size: usize) -> u64 {
        let (address, mut bytes) = (self.address(index, 0), [0; 8]);
        self.warp.read(self.around, (Space::Constant, address), 0, &mut bytes[..size]).unwrap();
        u64::from_le_bytes(bytes)
    }

    /// Time passes only here, so that a wait ends after the same turns in each run.
    fn read_clock(&mut self) -> Outcome {
        let clock = &mut self.around.global.nanoseconds;
        *clock = clock.wrapping_add(NANOSECONDS_OF_A_READ);
        self.set(0, &self.words(1));
        Outcome::Stalled
    }

    fn special(&self, special: Special) -> Row {
        let (grid, first) = (self.around.grid, u64::from(self.warp.first_thread));
        match special {
            Special::ThreadIndex(axis) => row(|lane| grid.threads.point_at(first + lane as u64).0[axis]),
            Special::BlockIndex(axis) => [self.around.block.0[axis]; WARP_SIZE],
            Special::Lane => row(|lane| lane as u32),
            Special::ClusterRank => [0; WARP_SIZE],
            Special::SharedWindow => [(grid.windows.shared >> 32) as u32; WARP_SIZE],
            Special::SharedSize => [grid.shared_size as u32; WARP_SIZE],
            Special::Clock => [self.around.global.nanoseconds; WARP_SIZE],
            Special::StackLimit => [(STACK_TOP - STACK_SIZE) as u32; WARP_SIZE],
        }
    }

    #[inline]
    pub fn register(&self, index: usize) -> Register {
        let Operand::Register(register, _) = self.operands[index] else { panic!("{:?}", self.operands) };
        register
    }

    #[inline]
    pub fn set(&mut self, index: usize, values: &Row) {
        self.warp.registers.set(self.register(index), values, self.lanes);
    }

    pub fn set_pairs(&mut self, index: usize, values: &[u64; WARP_SIZE]) {
        self.set(index, &row(|lane| values[lane] as u32));
        self.warp.registers.set(
            self.register(index).plus(1),
            &row(|lane| (values[lane] >> 32) as u32),
            self.lanes,
        );
    }

    #[inline]
    pub fn set_predicate(&mut self, index: usize, values: Lanes) {
        let Operand::Predicate(predicate, _) = self.operands[index] else { panic!("{:?}", self.operands) };
        self.warp.registers.set_predicate(predicate, values, self.lanes);
    }

    /// An operand that is the same in all lanes.
    #[inline]
    pub fn number(&self, index: usize) -> u64 {
        match self.operands[index] {
            Operand::Integer(value) => value,
            Operand::ConvergenceBarrier(number) => number as u64,
            _ => self.words(index)[self.lanes.trailing_zeros() as usize].into(),
        }
    }

    fn flow(&mut self, flow: Flow) -> Outcome {
        let (lanes, next) = (self.lanes, self.warp.pc.next());
        match flow {
            Flow::Branch => {
                self.warp.branch(lanes, Pc(self.number(0)));
                return Outcome::Ran;
            }
            Flow::BranchIfDiverged => {
                let is_diverged = self.number(0) as Lanes & self.warp.valid & !self.warp.active != 0;
                self.warp.branch(if is_diverged { lanes } else { 0 }, Pc(self.number(1)));
                return Outcome::Ran;
            }
            Flow::BranchBy => {
                let base = next.0.wrapping_add(self.number(1));
                self.warp.scatter(lanes, self.pairs(0).map(|offset| Pc(base.wrapping_add(offset))));
            }
            Flow::Call => self.call(),
            Flow::Return => {
                lanes_of(lanes).for_each(|lane| _ = self.warp.return_addresses[lane].pop());
                let base = self.number(1);
                self.warp.scatter(lanes, self.pairs(0).map(|offset| Pc(base.wrapping_add(offset))));
            }
            Flow::Exit => {
                let second_condition = self.operands.first().map_or(Lanes::MAX, |&it| self.truth(it));
                self.warp.exit(lanes & second_condition);
            }
            Flow::Converge => self.warp.block(lanes, Wait::Convergence(self.number(0) as usize)),
            Flow::WarpSync { has_mask } => {
                let awaited = if has_mask { self.number(0) as Lanes } else { Lanes::MAX };
                self.warp.block(lanes, Wait::Lanes(awaited));
            }
            Flow::BlockBarrier => {
                let threads = (self.operands.len() > 1).then(|| self.number(1) as u32);
                self.warp.block(lanes, Wait::BlockBarrier(self.number(0) as u32, threads));
            }
            Flow::Trap => {
                self.warp.pc = next;
                return Outcome::Trapped;
            }
            Flow::Fence => {
                self.warp.fault_delay.iter_mut().for_each(|delay| *delay = 0);
                self.warp.pc = next;
            }
            Flow::ExpectConvergence | Flow::LeaveConvergence | Flow::MoveConvergence { .. } => {
                self.change_convergence(flow);
                self.warp.pc = next;
            }
        }
        if self.warp.can_run() { Outcome::Ran } else { Outcome::Stopped }
    }

    fn call(&mut self) {
        let (targets, next) = (self.pairs(0).map(Pc), self.warp.pc.next());
        if let Some(service) = Service::at(targets[self.lanes.trailing_zeros() as usize]) {
            self.serve(service);
            self.warp.pc = next;
        } else {
            lanes_of(self.lanes).for_each(|lane| self.warp.return_addresses[lane].push(next));
            self.warp.scatter(self.lanes, targets);
        }
    }

    fn change_convergence(&mut self, flow: Flow) {
        match (flow, self.operands) {
            (Flow::ExpectConvergence, _) => self.warp.expected[self.number(0) as usize] = self.lanes,
            (Flow::LeaveConvergence, _) => self.warp.expected[self.number(0) as usize] &= !self.lanes,
            (_, &[Operand::ConvergenceBarrier(number), _]) => {
                self.warp.expected[number] = self.number(1) as Lanes
            }
            _ => {
                let number = self.number(1) as usize;
                self.set(0, &[self.warp.expected[number]; WARP_SIZE]);
                if flow == (Flow::MoveConvergence { clears: true }) {
                    self.warp.expected[number] = 0;
                }
            }
        }
    }
}
