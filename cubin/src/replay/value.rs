//! A word on paper, with what it was computed from.

/// The highest `N` of some positions in a list, each plus 1, with 0 for none.
#[derive(Clone, Copy)]
pub(super) struct Latest<const N: usize>(pub [u32; N]);

impl<const N: usize> Default for Latest<N> {
    fn default() -> Self {
        Self([0; N])
    }
}

impl<const N: usize> Latest<N> {
    pub fn add(&mut self, number: u32) {
        if let Some(at) = self.0.iter().position(|&own| own <= number).filter(|&at| self.0[at] != number) {
            self.0[at..].rotate_right(1);
            self.0[at] = number;
        }
    }

    pub fn among<T>(self, list: &[T]) -> impl Iterator<Item = &T> {
        self.0.into_iter().filter_map(|number| list.get(number.checked_sub(1)? as usize))
    }
}

/// A position in a lane's list. The greatest explains a result: the latest NaN, or else the latest infinity.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct OddityId {
    pub is_nan: bool,
    pub index: u32,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Lineage {
    /// A bit for each of the first pointer arguments.
    pub pointers: u64,
    pub parameter: Option<u32>,
    pub loads: Latest<2>,
    pub comparisons: Latest<3>,
    pub oddity: Option<OddityId>,
    /// The true value of a product or a sum that has become negative in 32 bits.
    pub wrapped: Option<i64>,
    /// It is a step of a division, and the GPU's own can differ.
    pub is_estimate: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Value {
    pub bits: u32,
    pub lineage: Lineage,
    /// The fault can have cut the load short.
    pub is_just_loaded: bool,
}
