//! Recomputes what a warp's registers have lost by the time that it stops for a fault.
//!
//! There are two ways. [`Replay::from_entry`] runs each lane again on paper, from its coordinates and the kernel's
//! arguments, and counts only if it ends with the registers that the lane really has. [`Replay::from_registers`]
//! works backwards from those registers, through the code just before and after the fault. Both read memory as it is
//! now. Whatever cannot be worked out stays unknown, and is never guessed.

mod code;
mod detours;
mod exchange;
mod local;
mod oddities;
mod shared;
mod slice;
mod state;
mod value;
mod walk;

use std::cell::RefCell;

use self::code::Code;
use self::exchange::Exchange;
pub use self::oddities::{Oddity, Story};
use crate::cubin::{CodeOffset, Cubin};
use crate::sass::{Access, Cell, Number, Space, Special};

/// A warp at rest. Each answer is `None` where it is not known.
pub trait StoppedWarp {
    /// The lane's next instruction.
    fn position(&self, lane: u32) -> Option<CodeOffset>;
    fn register(&self, lane: u32, cell: Cell) -> Option<u32>;
    fn special(&self, lane: u32, special: Special) -> Option<u32>;
    /// The word at an aligned offset.
    fn constant(&self, bank: u8, offset: u32) -> Option<u32>;
    /// The space that a generic address lies in, and its offset there.
    fn resolve(&self, address: u64) -> (Space, u64);
    fn read(&self, lane: u32, space: Space, address: u64, bytes: &mut [u8]) -> Option<()>;
    /// Whether an access to `address` can have raised the fault. `space` is never generic.
    fn is_bad(&self, lane: u32, space: Space, address: u64, size: u8) -> bool;
}

/// What a lane has read from memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Load {
    pub space: Space,
    pub address: u64,
    pub size: u8,
    /// Its first eight bytes, with their sign.
    pub value: i64,
    /// As in [`Sources`], of its address.
    pub pointer: Option<u32>,
}

/// What a value was computed from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sources {
    /// The offset in constant bank 0 of the one pointer argument that went into it.
    pub pointer: Option<u32>,
    /// The same of the word that it is a plain copy of.
    pub parameter: Option<u32>,
    /// The last two that went into it, the latest first.
    pub loads: Vec<Load>,
    /// It has an index that became negative when 32 bits could not hold it. This is the true one.
    pub wrapped_index: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct BadAddress {
    pub lane: u32,
    pub access: Access,
    /// Never generic.
    pub space: Space,
    pub address: u64,
    pub sources: Sources,
}

pub struct Findings {
    pub bad: Vec<BadAddress>,
    /// The lanes that have never come to the instruction. Its registers hold something else in them.
    pub bystanders: Vec<u32>,
}

/// The two sides of a comparison.
pub type Comparison = [(Number, Sources); 2];

pub struct Replay<'a> {
    code: Code<'a>,
    warp: &'a dyn StoppedWarp,
    /// The offsets of the kernel's pointer arguments.
    pointers: &'a [u32],
    exchange: RefCell<Exchange>,
    is_second_try: bool,
}

impl<'a> Replay<'a> {
    pub fn new(cubin: &'a Cubin, warp: &'a dyn StoppedWarp, pointers: &'a [u32]) -> Self {
        Self { code: Code::new(cubin), warp, pointers, exchange: RefCell::default(), is_second_try: false }
    }

    /// For when a walk from the entry has failed. Lanes then also read the shared memory that they have loaded since
    /// their last barrier, and take the rounds that a reduction needs. `None` if neither can help lanes at `positions`.
    ///
    /// This is not the first try, since a race in shared memory would spoil a result that does not depend on it.
    pub fn second_try(self, positions: impl IntoIterator<Item = CodeOffset>) -> Option<Self> {
        let can_help = !self.exchange.borrow().wanted.is_empty()
            || positions.into_iter().any(|position| !self.code.lasting_loads(position).is_empty());
        can_help.then(|| Self { exchange: RefCell::default(), is_second_try: true, ..self })
    }
}
