//! Which registers and predicates an instruction changes.

use super::operands::RZ;
use super::{AccessKind, Accesses, Flow, Instruction, Operand, Space};

/// A register of any file. Those that are constants, such as RZ and PT, are none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cell {
    Register(u8),
    Uniform(u8),
    Predicate(u8),
    UniformPredicate(u8),
}

impl From<Operand> for Cell {
    fn from(operand: Operand) -> Self {
        match operand {
            Operand::Register(number) => Self::Register(number),
            Operand::Uniform(number) => Self::Uniform(number),
        }
    }
}

const PT: u8 = 7;
pub(super) const R2P: u64 = 0x04;
/// Where an instruction names the predicates that it sets.
pub(super) const FLAG_FIELDS: [u32; 2] = [81, 84];

impl Instruction {
    /// Whether its operands and its guard are the uniform ones.
    pub(super) fn is_uniform(&self) -> bool {
        match self.opcode() & 0x1ff {
            0x86 | 0xca => false, // VOTEU and R2UR, which read the lanes' own
            0x4a | 0x51 | 0x53..=0x5f => self.sm >= 100,
            operation => matches!(operation, 0x80..=0xff | 0x1ac | 0x1c3),
        }
    }

    /// The low nine bits of the opcode, or of its twin that works on each lane's own registers.
    pub(super) fn operation(&self) -> u64 {
        match self.opcode() & 0x1ff {
            operation if !self.is_uniform() => operation,
            0x4a => 0x48,
            0x51 => 0x08,
            0x54 => 0x21,
            0x55 => 0x23,
            0x56 => 0x20,
            0x5a => 0x106,
            0x5c => 0x105,
            0x5d => 0x107,
            0x5e => 0x45,
            0x53 => 0x0b,
            0x85 if self.sm >= 120 => 0x17,
            0xa6 => 0x27,
            0xb9 | 0xbb | 0x1ac => 0x182,
            0xbf => 0x109,
            0x1c3 => 0x119,
            0xbd => 0x100,
            0xbe => 0x101,
            operation @ (0x82..=0x84 | 0x87 | 0x8c | 0x90..=0x92 | 0x96 | 0x99..=0x9c | 0xa4 | 0xa5) => {
                operation - 0x80
            }
            operation => operation,
        }
    }

    /// Whether the result goes to a uniform register.
    fn has_uniform_result(&self) -> bool {
        self.is_uniform() || matches!(self.opcode() & 0x1ff, 0x2f | 0x86 | 0xca | 0x1c2 | 0x1c4)
    }

    pub(super) fn result_cell(&self, word: u8) -> Option<Cell> {
        self.word_cell(self.has_uniform_result(), 16, word)
    }

    /// The register that lies `word` behind the one named at `bit`.
    pub(super) fn word_cell(&self, is_uniform: bool, bit: u32, word: u8) -> Option<Cell> {
        let (Operand::Register(first) | Operand::Uniform(first)) =
            if is_uniform { self.uniform_at(bit) } else { Operand::Register(self.register_at(bit)) };
        let zero = if is_uniform && !self.has_wide_uniform_fields() { 63 } else { RZ };
        let number = first.checked_add(word).filter(|&number| number < zero)?;
        Some(if is_uniform { Cell::Uniform(number) } else { Cell::Register(number) })
    }

    pub(super) fn flag_cell(&self, is_uniform: bool, bit: u32) -> Option<Cell> {
        let number = Some(self.predicate_at(bit).predicate).filter(|&number| number != PT)?;
        Some(if is_uniform { Cell::UniformPredicate(number) } else { Cell::Predicate(number) })
    }

    /// How many registers and predicates it sets at most. `None` if that can be any.
    pub(super) fn result_sizes(&self) -> Option<(u8, usize)> {
        let aligned = |most: u32| 1 << self.register_at(16).trailing_zeros().min(most.ilog2());
        let words = |is_pair: bool| 1 + u8::from(is_pair);
        Some(match (self.operation(), self.accesses()) {
            _ if !self.is_decoded() || self.flow() == Flow::Call => return None,
            _ if self.flow() != Flow::Next => (0, 0),
            (_, Accesses::Copy { .. }) => (0, 0),
            (_, Accesses::One(access)) => {
                let has_flag = match access.kind {
                    AccessKind::Load => access.space == Space::Global || self.is_mbarrier_test(),
                    AccessKind::Store => false,
                    AccessKind::Atomic => !matches!(self.operation(), 0x18e | 0x1a6 | 0x18c),
                };
                (access.result.map_or(0, |(_, count)| count), has_flag.into())
            }
            // Barriers, fences, cache control and TMA.
            (0x118 | 0x11a | 0x11d | 0x145 | 0x156 | 0x18f | 0x192 | 0x1ab | 0x1af | 0x1b4..=0x1ba, _) => {
                (0, 0)
            }
            (0x2d | 0x2e | 0x1c5..=0x1c7, _) => (0, 0),
            (0x1f0..=0x1f3, _) if self.sm == 90 => (self.real_result().map_or(128, |it| it.1), 0), // warpgroup MMA
            (_, Accesses::Unknown) => return None,
            (R2P, _) => (0, 0),
            (0x0b | 0x0c | 0x1c | 0x2a | 0x34 | 0x102, _) => (0, 2),
            (0x02, _) => (words(self.bit(80) || self.form() == 2), 0),
            (0x05, _) => (words(self.bit(80)), 0),
            (0x07, _) => (words(self.is_wide_selection()), 0),
            (0x10, _) => (1, 2),
            (0x97, _) => (2, 2),
            (0x11 | 0x12 | 0x27 | 0x100 | 0x189, _) => (1, 1),
            (0x25, _) => (2, 1),
            (0x17, _) if self.sm >= 120 => (words(self.bit(74)), 2),
            (0x35, _) if self.sm >= 120 => (words(self.bit(73)), 1),
            (0x48, _) => (1, if self.is_uniform() { 0 } else { 2 }),
            (0x28 | 0x29 | 0x2b | 0x113 | 0x14e, _) => (2, 0),
            (0x110..=0x112, _) => (words(self.field(75..77) == 3), 0),
            (0xca | 0x1c2, _) => (1, 1),
            (0x182, _) => (self.data_size()?.div_ceil(4), 0),
            (0x03 | 0x08..=0x0a | 0x0f | 0x13 | 0x16 | 0x17 | 0x19..=0x1b | 0x20 | 0x21 | 0x23 | 0x24, _)
            | (0x30..=0x32 | 0x35 | 0x36 | 0x3e | 0x45 | 0x46 | 0x101 | 0x104..=0x109 | 0x119 | 0x1c4, _) => {
                (1, 0)
            }
            (0x3f, _) => (8, 0), // DMMA
            // Every other result starts at the same field, and is aligned to its size.
            _ => (aligned(if self.is_arithmetic() { 2 } else { 4 }), 2),
        })
    }

    /// Whether [`Self::writes`] has many that it may leave alone, as for a warpgroup's product of integers.
    pub(crate) fn has_vague_result(&self) -> bool {
        self.lowest_register_in_flight().is_some() && self.real_result().is_none()
            || self.result_sizes().is_none()
    }

    /// Those that `R2P` and `P2R` may move, each with its bit of the register.
    pub(super) fn masked_predicates(&self) -> impl Iterator<Item = (u32, Cell)> + use<> {
        let mask = if self.form() == 4 { self.field(32..40) } else { u64::MAX };
        let cell = if self.is_uniform() { Cell::UniformPredicate } else { Cell::Predicate };
        let first_bit = 8 * self.field(76..78) as u32;
        (0..PT)
            .filter(move |number| mask >> number & 1 == 1)
            .map(move |number| (first_bit + u32::from(number), cell(number)))
    }

    /// The same, but none unless it is `R2P`.
    pub(super) fn restored_predicates(&self) -> impl Iterator<Item = (u32, Cell)> + use<> {
        (self.operation() == R2P).then(|| self.masked_predicates()).into_iter().flatten()
    }

    /// `SEL.64`
    pub(super) fn is_wide_selection(&self) -> bool {
        self.sm >= 120 && (matches!(self.opcode(), 0x407 | 0x607 | 0xe07 | 0x487 | 0xc87))
    }

    /// Never lacks one that it does write. For the common instructions it has no others.
    pub fn writes(&self) -> impl Iterator<Item = Cell> + use<> {
        let (it, sizes) = (*self, self.result_sizes());
        let (words, flags) = sizes.unwrap_or_default();
        let loaded = match self.accesses() {
            Accesses::One(access) => access.result.map(|(first, _)| first),
            _ => None,
        };
        let words = (0..words).filter_map(move |word| match loaded {
            Some(first) => first.checked_add(word).filter(|&number| number != RZ).map(Cell::Register),
            None => it.result_cell(word),
        });
        // A predicate of R2UR is the lanes' own, and the rare instructions can have either kind.
        let files = if (0x80..0x100).contains(&(self.opcode() & 0x1ff)) == self.is_uniform()
            && self.opcode() & 0x1ff < 0x1c0
        {
            [Some(self.is_uniform()), None]
        } else {
            [Some(false), Some(true)]
        };
        let flags = FLAG_FIELDS.into_iter().take(flags).flat_map(move |bit| {
            files.into_iter().flatten().filter_map(move |is_uniform| it.flag_cell(is_uniform, bit))
        });
        let all = |count: u8| 0..if sizes.is_none() { count } else { 0 };
        let everything = (all(RZ).map(Cell::Register).chain(all(RZ).map(Cell::Uniform)))
            .chain(all(PT).map(Cell::Predicate).chain(all(PT).map(Cell::UniformPredicate)));
        words.chain(flags).chain(self.restored_predicates().map(|(_, cell)| cell)).chain(everything)
    }

    pub fn may_write(&self, register: Operand) -> bool {
        self.writes().any(|cell| cell == register.into())
    }

    /// Seldom true for a register that it does not write. A rare instruction without a result has R0 there.
    pub fn names_as_result(&self, register: Operand) -> bool {
        let is_first = self.result_cell(0) == Some(register.into()) && self.register_at(16) != 0;
        is_first && self.flow() == Flow::Next && self.may_write(register)
    }
}
