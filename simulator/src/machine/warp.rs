//! A warp: where its lanes are, and which of them run next.

use super::grid::{STACK_SIZE, STACK_TOP};
use super::registers::{Registers, Row};
use crate::constants::Exception;
use crate::ids::{Lanes, Pc, WARP_SIZE, lanes_of, lanes_where};
use crate::sass::Register;

pub const CONVERGENCE_BARRIERS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    pub exception: Exception,
    /// Of the instruction that raised it.
    pub pc: Pc,
    /// The first that is to blame. The hardware does not keep this.
    pub lane: usize,
}

/// What keeps a lane from running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Its pc is that of the `BSYNC` or the `WARPSYNC`.
    Convergence(usize),
    Lanes(Lanes),
    /// Its pc is past the `BAR`. With the number of threads that are expected, unless that is all.
    BlockBarrier(u32, Option<u32>),
}

#[derive(Clone)]
pub struct Warp {
    /// Lane 0's position in its block.
    pub first_thread: u32,
    /// The lanes that have not exited.
    pub valid: Lanes,
    /// Those at `pc`, which run next.
    pub active: Lanes,
    pub pc: Pc,
    /// Of the lanes that are not active.
    parked_at: [Pc; WARP_SIZE],
    pub waits: [Option<Wait>; WARP_SIZE],
    /// The lanes that each convergence barrier waits for.
    pub expected: [Lanes; CONVERGENCE_BARRIERS],
    pub registers: Registers,
    /// Local memory, in words from the top of the stack downwards.
    pub(super) stack: Vec<Row>,
    /// For each lane, outermost first. The real driver finds them by unwinding.
    pub return_addresses: [Vec<Pc>; WARP_SIZE],
    /// The first one.
    pub fault: Option<Fault>,
    /// How many more instructions run before the SM hears of the fault.
    pub(super) fault_delay: Option<u32>,
}

impl Warp {
    pub fn new(first_thread: u32, lanes: Lanes, pc: Pc) -> Self {
        Self {
            first_thread,
            valid: lanes,
            active: lanes,
            pc,
            parked_at: [pc; WARP_SIZE],
            waits: [None; WARP_SIZE],
            expected: [0; CONVERGENCE_BARRIERS],
            registers: Registers::default(),
            stack: Vec::new(),
            return_addresses: Default::default(),
            fault: None,
            fault_delay: None,
        }
    }

    pub fn pc_of(&self, lane: usize) -> Pc {
        if self.active >> lane & 1 == 1 { self.pc } else { self.parked_at[lane] }
    }

    fn waiting_for(&self, wait: Option<Wait>) -> Lanes {
        lanes_where(|lane| self.waits[lane] == wait) & self.valid
    }

    pub fn has_overflowed_stack(&self, lane: usize) -> bool {
        let pointer = self.registers.get(Register::General(1))[lane];
        self.fault.is_some() && u64::from(pointer) < STACK_TOP - STACK_SIZE
    }

    /// The active lanes wait only if all others do too.
    pub fn wait(&self) -> Option<Wait> {
        self.waits[lanes_of(self.active).next()?]
    }

    pub fn can_run(&self) -> bool {
        self.valid != 0 && self.wait().is_none()
    }

    /// Makes `lanes` the active ones, at `pc`. The others stay where they are.
    pub(super) fn switch_to(&mut self, lanes: Lanes, pc: Pc) {
        lanes_of(self.active & !lanes).for_each(|lane| self.parked_at[lane] = self.pc);
        (self.active, self.pc) = (lanes, pc);
    }

    /// Sends some of the active lanes to `target`, and the rest to the next instruction. On an H100 the smaller
    /// group runs first, and in a tie the one that falls through.
    pub(super) fn branch(&mut self, taken: Lanes, target: Pc) {
        let (staying, next) = (self.active & !taken, self.pc.next());
        if staying == 0 || taken == 0 {
            self.pc = if taken == 0 { next } else { target };
            return;
        }
        let [first, second] = match taken.count_ones() < staying.count_ones() {
            true => [(taken, target), (staying, next)],
            false => [(staying, next), (taken, target)],
        };
        self.pc = second.1;
        self.switch_to(first.0, first.1);
    }

    /// Sends each of `lanes` to an address of its own.
    pub(super) fn scatter(&mut self, lanes: Lanes, targets: [Pc; WARP_SIZE]) {
        let (leader, all) = (lanes.trailing_zeros() as usize, self.active);
        self.pc = self.pc.next();
        self.switch_to(lanes & lanes_where(|lane| targets[lane] == targets[leader]), targets[leader]);
        lanes_of(all & lanes & !self.active).for_each(|lane| self.parked_at[lane] = targets[lane]);
    }

    /// The lanes that `wait` is still waiting for.
    pub fn missing(&self, wait: Wait) -> Lanes {
        let awaited = match wait {
            Wait::Convergence(number) => self.expected[number],
            Wait::Lanes(lanes) => lanes,
            Wait::BlockBarrier(..) => Lanes::MAX,
        };
        awaited & self.valid & !self.waiting_for(Some(wait))
    }

    /// Of the active lanes, `lanes` start to wait, and the rest go on.
    pub(super) fn block(&mut self, lanes: Lanes, wait: Wait) {
        lanes_of(lanes).for_each(|lane| self.waits[lane] = Some(wait));
        if matches!(wait, Wait::BlockBarrier(..)) {
            self.pc = self.pc.next();
            self.switch_to(if lanes == self.active { lanes } else { self.active & !lanes }, self.pc);
        } else if lanes != self.active {
            self.switch_to(self.active & !lanes, self.pc.next());
        }
        self.reschedule(self.missing(wait));
    }

    pub(super) fn exit(&mut self, lanes: Lanes) {
        self.valid &= !lanes;
        self.active &= !lanes;
        self.pc = self.pc.next();
        self.reschedule(0);
    }

    /// Finds lanes that can run, if the active ones cannot. It looks among `preferred` first.
    fn reschedule(&mut self, preferred: Lanes) {
        if self.valid == 0 || self.active != 0 && self.wait().is_none() {
            return;
        }
        let is_over = |wait: &Wait| !matches!(wait, Wait::BlockBarrier(..)) && self.missing(*wait) == 0;
        let in_order = lanes_of(self.active).chain(lanes_of(self.valid & !self.active));
        if let Some(wait) = in_order.filter_map(|lane| self.waits[lane]).find(is_over) {
            return self.release(wait);
        }
        let ready = self.waiting_for(None);
        let choices = [ready & preferred, ready, self.active, self.valid];
        let group = choices.into_iter().find(|&lanes| lanes != 0).unwrap();
        let pc = self.pc_of(group.trailing_zeros() as usize);
        self.switch_to(group & lanes_where(|lane| self.pc_of(lane) == pc), pc);
    }

    /// The lanes that wait for `wait` go on.
    pub(super) fn release(&mut self, wait: Wait) {
        let lanes = self.waiting_for(Some(wait));
        self.switch_to(0, self.pc);
        for lane in lanes_of(lanes) {
            self.waits[lane] = None;
            if !matches!(wait, Wait::BlockBarrier(..)) {
                self.parked_at[lane] = self.parked_at[lane].next();
            }
        }
        if let Wait::Convergence(number) = wait {
            self.expected[number] = 0;
        }
        self.reschedule(lanes);
    }
}
