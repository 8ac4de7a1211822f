//! What the lanes of a warp learn from each other, in one round over them or several.

use std::collections::{HashMap, HashSet};

use super::Oddity;
use super::value::Value;
use crate::cubin::CodeOffset;

#[derive(Default)]
pub(super) struct Exchange {
    /// Words of global memory. One that the warp has stored to no longer has the value that it read before.
    pub stored: HashSet<u64>,
    pub read: HashSet<u64>,
    /// By the shuffle, how often the lane had run it before, and the lane. With the origin of a value that is not finite.
    pub offers: HashMap<(CodeOffset, u32, u32), (Value, Option<Oddity>)>,
    pub wanted: HashSet<(CodeOffset, u32, u32)>,
    /// A result so far has used something stale, or has lacked something that is known now.
    pub is_outdated: bool,
}

impl Exchange {
    pub fn has_read_stale_memory(&self) -> bool {
        !self.read.is_disjoint(&self.stored)
    }

    /// For another round over all lanes. Offers stay unless they can have come from stale memory.
    pub fn start_round(&mut self) {
        if self.has_read_stale_memory() {
            self.offers.clear();
        }
        self.read.clear();
        self.is_outdated = false;
    }
}
