//! The instructions that stubs are made of, and their bits from sm_80 to sm_121.
//!
//! Their scheduling is that of `-G` code: each waits out the longest fixed latency, and for the two scoreboards
//! that the slow ones set.

use warpscope_cubin::sass::Real;

use crate::code::{Kind, Outcomes, Space};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Register(pub u8);

pub(crate) const ZERO: Register = Register(255);
pub(crate) const STACK_POINTER: Register = Register(1);

impl Register {
    /// The upper half of a pair.
    pub fn high(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

/// Stubs need no predicate but P0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sass {
    /// Waits for all that the program has in flight with a scoreboard.
    Drain,
    /// A load of shared memory in no lane. It ends after the earlier ones.
    EmptySharedLoad,
    Move(Register, Register),
    MoveImmediate(Register, u32),
    MoveUniform(Register, u8),
    MoveSpecial(Register, u8),
    /// The lower half of the nanoseconds, which all SMs share.
    ReadClock(Register),
    SavePredicates(Register),
    RestorePredicates(Register),
    /// The lower half of a sum sets P0 to its carry, and the upper half adds that.
    Add {
        to: Register,
        from: [Register; 2],
        subtracts: bool,
        is_upper: bool,
    },
    MultiplyAdd(Register, [Register; 3]),
    /// Two words without a sign, to a pair.
    MultiplyWide(Register, [Register; 2]),
    /// With the table of results.
    Logic(Register, [Register; 2], u8),
    /// Shifts the pair of `low` and `high`, and keeps one half.
    Shift {
        to: Register,
        low: Register,
        count: Register,
        high: Register,
        is_left: bool,
        of: Kind,
        is_upper: bool,
    },
    /// Sets P0. The upper halves of integers take that of the lower halves into account.
    Compare {
        from: [Register; 2],
        of: Kind,
        outcomes: Outcomes,
        is_upper: bool,
    },
    /// The first if P0 holds.
    Select(Register, [Register; 2]),
    AddReal(Register, [Register; 2], Kind),
    MultiplyReal(Register, [Register; 2], Kind),
    /// Of a double or a float, or of both halves in a register.
    MultiplyAddReals(Register, [Register; 3], Real),
    Reciprocal(Register, Register),
    /// Integers have 64 bits, and only a double becomes one.
    Convert {
        to: (Register, Kind),
        from: (Register, Kind),
    },
    Load {
        to: Register,
        space: Space,
        at: (Register, i32),
        bytes: u8,
        is_signed: bool,
    },
    /// A word of global memory, as another SM has just stored it.
    LoadUncached(Register, Register),
    StoreLocal((Register, i32), Register),
    /// No cache holds it back from the host.
    StoreGlobal((Register, i32), Register),
    /// Of 64 bits. The first gets the old value.
    AtomicAdd(Register, [Register; 2]),
    /// Sets P0 in all active lanes if any has it.
    VoteAny,
    /// From the end of the instruction.
    Branch(i64),
    /// The same, plus a pair.
    BranchBy(Register, i64),
}

const WAIT_BITS: u32 = 116;
const REUSE_BITS: u128 = 0xf << 122;
const OWN_SCOREBOARDS: u128 = 0b11;
const ALL_SCOREBOARDS: u128 = 0b11_1111;
/// Fifteen cycles, and then the scoreboards for the result and the operands. 7 is none.
const FIXED: u128 = 0x0fde << 104;
const SLOW_WITH_RESULT: u128 = 0x021e << 104;
const SLOW_WITHOUT_RESULT: u128 = 0x03de << 104;
const ALWAYS: u128 = 7 << 12;
const NEGATED_GUARD: u128 = 1 << 15;

/// `upper` has the modifiers, from bit 64 on.
fn word(opcode: u16, upper: u32, fields: &[(u32, Register)]) -> u128 {
    let registers = fields.iter().map(|&(bit, register)| u128::from(register.0) << bit);
    registers.fold(u128::from(opcode) | u128::from(upper) << 64, |all, field| all | field)
}

/// The usual places of a result and three operands.
fn usual(opcode: u16, upper: u32, to: Register, from: &[Register]) -> u128 {
    word(opcode, upper, &Vec::from_iter([16, 24, 32, 64].into_iter().zip([to].iter().chain(from).copied())))
}

fn signed(value: i64, bits: std::ops::Range<u32>) -> u128 {
    (value as u128 & ((1 << bits.len()) - 1)) << bits.start
}

fn distance(bytes: i64, sm: u32) -> u128 {
    let words = bytes / 4;
    if sm >= 90 { signed(words, 16..24) | signed(words >> 8, 34..82) } else { signed(words, 34..82) }
}

fn size(bytes: u8, is_signed: bool) -> u32 {
    let code = match bytes {
        1 | 2 => 2 * u32::from(bytes - 1) + u32::from(is_signed),
        4 => 4,
        _ => 5,
    };
    code << 9
}

impl Sass {
    /// A guarded one runs only where P0 holds.
    pub fn encode(self, is_guarded: bool, sm: u32) -> u128 {
        let waits = if self == Self::Drain { ALL_SCOREBOARDS } else { OWN_SCOREBOARDS };
        self.operation(sm) | self.scheduling(sm) | waits << WAIT_BITS | if is_guarded { 0 } else { ALWAYS }
    }

    fn scheduling(self, sm: u32) -> u128 {
        let of_doubles = if sm == 90 || sm == 100 { FIXED } else { SLOW_WITH_RESULT };
        match self {
            Self::AddReal(.., Kind::F64) | Self::MultiplyReal(.., Kind::F64) => of_doubles,
            Self::MultiplyAddReals(.., Real::Double) | Self::Compare { of: Kind::F64, .. } => of_doubles,
            Self::MoveSpecial(..) | Self::Reciprocal(..) | Self::Convert { .. } => SLOW_WITH_RESULT,
            Self::Load { .. } | Self::EmptySharedLoad | Self::AtomicAdd(..) => SLOW_WITH_RESULT,
            Self::LoadUncached(..) => SLOW_WITH_RESULT,
            Self::StoreLocal(..) | Self::StoreGlobal(..) => SLOW_WITHOUT_RESULT,
            _ => FIXED,
        }
    }

    fn operation(self, sm: u32) -> u128 {
        match self {
            Self::Drain => word(0x918, 0, &[]),
            Self::EmptySharedLoad => usual(0x984, size(4, false), ZERO, &[ZERO]) | NEGATED_GUARD,
            Self::Move(to, from) => word(0x202, 0xf00, &[(16, to), (32, from)]),
            Self::MoveImmediate(to, bits) => usual(0x802, 0xf00, to, &[]) | u128::from(bits) << 32,
            Self::MoveUniform(to, from) => word(0xc02, 0x0800_0f00, &[(16, to), (32, Register(from))]),
            Self::MoveSpecial(to, number) => usual(0x919, u32::from(number) << 8, to, &[]),
            Self::ReadClock(to) => usual(0x805, 0x5200, to, &[]),
            Self::SavePredicates(to) => usual(0x803, 0, to, &[ZERO]) | 0x7f << 32,
            Self::RestorePredicates(from) => word(0x804, 0, &[(24, from)]) | 0x7f << 32,
            Self::Add { to, from: [a, b], subtracts, is_upper } => {
                let carries = if is_upper { 0x007f_e400 } else { 0x07f1_e000 };
                usual(0x210, carries, to, &[a, b, ZERO]) | u128::from(subtracts) << 63
            }
            Self::MultiplyAdd(to, from) => usual(0x224, 0x078e_0200, to, &from),
            Self::MultiplyWide(to, [a, b]) => usual(0x225, 0x078e_0000, to, &[a, b, ZERO]),
            Self::Logic(to, [a, b], table) => {
                usual(0x212, 0x078e_0000 | u32::from(table) << 8, to, &[a, b, ZERO])
            }
            Self::Shift { to, low, count, high, is_left, of, is_upper } => {
                let of = u32::from(!of.is_wide()) << 1 | u32::from(!of.is_signed());
                usual(
                    0x219,
                    of << 9 | u32::from(!is_left) << 12 | u32::from(is_upper) << 16,
                    to,
                    &[low, count, high],
                )
            }
            Self::Compare { from: [a, b], of, outcomes, is_upper } => {
                let (opcode, modifiers) = match of {
                    Kind::F32 => (0x20b, 0),
                    Kind::F64 => (0x22a, 0),
                    _ => (0x20c, u32::from(of.is_signed()) << 9 | if is_upper { 0x100 } else { 0x70 }),
                };
                let outcomes = u32::from(outcomes.0 & if of.is_real() { 0xf } else { 0x7 });
                word(opcode, 0x03f0_0000 | outcomes << 12 | modifiers, &[(24, a), (32, b)])
            }
            Self::Select(to, from) => usual(0x207, 0, to, &from),
            Self::AddReal(to, [a, b], Kind::F64) => word(0x229, 0, &[(16, to), (24, a), (64, b)]),
            Self::AddReal(to, from, _) => usual(0x221, 0, to, &from),
            Self::MultiplyReal(to, from, Kind::F64) => usual(0x228, 0, to, &from),
            Self::MultiplyReal(to, from, _) => usual(0x220, 0x0040_0000, to, &from),
            Self::MultiplyAddReals(to, from, format) => match format {
                Real::Half => usual(0x231, 0, to, &from),
                Real::BFloat16 => usual(0x231, 0x0020_0000, to, &from),
                Real::Float => usual(0x223, 0, to, &from),
                Real::Double => usual(0x22b, 0, to, &from),
            },
            Self::Reciprocal(to, from) => word(0x308, 0x1000, &[(16, to), (32, from)]),
            Self::Convert { to, from } => {
                let sizes = (2 + u32::from(from.1.is_wide())) << 20 | (2 + u32::from(to.1.is_wide())) << 11;
                let (opcode, modifiers) = match (to.1.is_real(), from.1.is_real()) {
                    (true, true) => (0x310, 0),
                    (true, false) => (0x312, u32::from(from.1.is_signed()) << 10),
                    (false, _) => (0x311, 0xc000 | u32::from(to.1.is_signed()) << 8),
                };
                word(opcode, sizes | modifiers, &[(16, to.0), (32, from.0)])
            }
            Self::Load { to, space, at: (base, offset), bytes, is_signed } => {
                let (opcode, modifiers, offset_bits) = match space {
                    Space::Generic => (0x980, 0x0010_0100, 32..64),
                    Space::Global => (0x381, 0x001e_0100, 40..64),
                    Space::Shared => (0x984, 0, 40..64),
                    Space::Local => (0x983, 0x0010_0000, 40..64),
                    Space::Bank => (0xb82, 0, 38..54),
                };
                usual(opcode, modifiers | size(bytes, is_signed), to, &[base])
                    | signed(offset.into(), offset_bits)
            }
            Self::LoadUncached(to, base) => usual(0x381, 0x001e_e100 | size(4, false), to, &[base]),
            Self::StoreLocal((base, offset), from) => {
                word(0x387, 0x0010_0800, &[(24, base), (32, from)]) | signed(offset.into(), 40..64)
            }
            Self::StoreGlobal((base, offset), from) => {
                word(0x386, 0x0011_4900, &[(24, base), (32, from)]) | signed(offset.into(), 40..64)
            }
            Self::AtomicAdd(to, from) => {
                usual(0x3a8, if sm >= 100 { 0x001e_f500 } else { 0x001e_e500 }, to, &from)
            }
            Self::VoteAny => usual(0x806, 0x100, ZERO, &[]),
            Self::Branch(bytes) => word(0x947, 0x0380_0000, &[]) | distance(bytes, sm),
            Self::BranchBy(pair, bytes) => word(0x949, 0x0380_0000, &[(24, pair)]) | distance(bytes, sm),
        }
    }
}

/// An instruction of the program's, to run after some of ours. The operands that it would leave in the reuse cache
/// are gone by the time that the next one runs.
pub(crate) fn displaced(instruction: [u8; 16]) -> u128 {
    u128::from_le_bytes(instruction) & !REUSE_BITS | OWN_SCOREBOARDS << WAIT_BITS
}

/// The same load, if it is one of a constant that nothing can wait for.
pub(crate) fn unawaited_constant(instruction: [u8; 16]) -> Option<Sass> {
    let bits = u128::from_le_bytes(instruction);
    let (is_load, has_scoreboard) = (bits & 0xfff == 0xb82, bits >> 110 & 7 != 7);
    let (to, at) =
        (Register((bits >> 16) as u8), (Register((bits >> 24) as u8), i32::from((bits >> 38) as i16)));
    (is_load && !has_scoreboard).then_some(Sass::Load {
        to,
        space: Space::Bank,
        at,
        bytes: 4,
        is_signed: false,
    })
}

/// A jump among the program's instructions, which leaves their loads in flight.
pub(crate) fn without_waiting(instruction: u128) -> u128 {
    instruction & !(ALL_SCOREBOARDS << WAIT_BITS)
}

#[cfg(test)]
mod tests;
