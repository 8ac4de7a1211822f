//! Which instructions make a real number, of what format, and roughly what they compute. That is enough to tell
//! where a NaN or an infinity comes from.

use half::{bf16, f16};

use super::inputs::{Inputs, Operands, Outcome, Slot};
use super::{Cell, Instruction};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Real {
    Half,
    BFloat16,
    Float,
    Double,
}

impl Real {
    pub fn size(self) -> u8 {
        [2, 2, 4, 8][self as usize]
    }

    pub fn name(self) -> &'static str {
        ["half", "bfloat16", "float", "double"][self as usize]
    }

    /// The bits of +inf. A NaN's magnitude is greater.
    pub fn infinity(self) -> u64 {
        self.encode(f64::INFINITY)
    }

    /// From the lowest bits.
    pub fn decode(self, bits: u64) -> f64 {
        match self {
            Self::Half => f16::from_bits(bits as u16).into(),
            Self::BFloat16 => bf16::from_bits(bits as u16).into(),
            Self::Float => f32::from_bits(bits as u32).into(),
            Self::Double => f64::from_bits(bits),
        }
    }

    fn encode(self, value: f64) -> u64 {
        match self {
            Self::Half => f16::from_f64(value).to_bits().into(),
            Self::BFloat16 => bf16::from_f64(value).to_bits().into(),
            Self::Float => (value as f32).to_bits().into(),
            Self::Double => value.to_bits(),
        }
    }

    /// As a conversion names it.
    pub(super) fn of_field(field: u64) -> Option<Self> {
        [None, Some(Self::Half), Some(Self::Float), Some(Self::Double), Some(Self::BFloat16)]
            .get(field as usize)
            .copied()?
    }
}

/// One number that an instruction computes.
#[derive(Clone, Debug, PartialEq)]
pub struct Calculation {
    /// With `A`, `B` and `C` for the operands.
    pub pattern: &'static str,
    pub operands: Vec<f64>,
    pub format: Real,
    pub result: f64,
}

const MUFU: u64 = 0x108;
const SIGN_MASKS: [u64; 6] = [0x8000_0000, 0x7fff_ffff, 0x8000_8000, 0x7fff_7fff, 0x8000, 0x7fff];
const HMMA: u64 = 0x3c;
const HGMMA: u64 = 0x1f0;
const QGMMA: u64 = 0x1f3;

impl Instruction {
    /// The format of its result, and how many registers that fills. `None` for a constant.
    pub(crate) fn real_result(&self) -> Option<(Real, u8)> {
        let of_halves = if self.bit(85) { Real::BFloat16 } else { Real::Half };
        let format = match self.operation() {
            _ if !self.is_decoded() || self.is_uniform() || self.as_copy().is_some() => return None,
            0x09 | 0x20 | 0x21 | 0x23 => Real::Float,
            0x28 | 0x29 | 0x2b => Real::Double,
            // The others give the upper word of a double.
            MUFU if !matches!(self.field(74..78), 6 | 7) => {
                [Real::Float, Real::Half].get(self.field(72..74) as usize).copied()?
            }
            0x104 | 0x107 | 0x110 | 0x113 => Real::of_field(self.field(75..78))?,
            0x106 => Real::of_field(self.field(75..78)).filter(|&it| it == Real::Half)?,
            0x3e => [Real::Half, Real::BFloat16].get(self.field(76..79) as usize).copied()?,
            0x30 if self.bit(78) => Real::Float,
            0x30..=0x32 | 0x40 => of_halves,
            0x35 if self.sm < 100 => of_halves,
            HMMA => return Some(if self.bit(76) { (Real::Float, 4) } else { (Real::Half, 2) }),
            HGMMA | QGMMA if self.sm == 90 => {
                let format = if self.bit(75) { Real::Float } else { Real::Half };
                // A lane has four numbers of every eight columns.
                return Some((format, (self.field(53..58) as u8 + 1) * format.size()));
            }
            _ => return None,
        };
        Some((format, format.size().div_ceil(4)))
    }

    /// The registers that it passes on to its result with at most a new sign, and whether it can move their halves.
    pub(crate) fn passed_on(&self) -> Option<(Vec<Cell>, bool)> {
        let [a, b, c] = self.slots();
        let (slots, moves_halves) = match self.operation() {
            _ if self.is_uniform() => return None,
            0x07 | 0x08 if !self.is_wide_selection() => (vec![a, b], false),
            0x16 => (vec![a, c], true),
            // As in `copysign`.
            0x12 if self.is_immediate(Slot::Varied) && SIGN_MASKS.contains(&self.field(32..64)) => {
                (vec![a, b, c], false)
            }
            _ if self.is_shuffle() => (vec![a], false),
            _ => return None,
        };
        let registers = slots.into_iter().filter(|&slot| slot != Slot::Varied || self.form() == 1);
        Some((registers.filter_map(|slot| self.word_cell(false, slot as u32, 0)).collect(), moves_halves))
    }

    pub(crate) fn is_integer_arithmetic(&self) -> bool {
        match self.operation() {
            0x35 => self.sm >= 100,
            operation => matches!(
                operation,
                0x10..=0x13 | 0x17 | 0x19 | 0x24 | 0x25 | 0x27 | 0x36 | 0x48 | 0x105 | 0x111
            ),
        }
    }

    /// An integer division starts from a float's reciprocal, and scales that by adding to its bits.
    pub(crate) fn reciprocal_of_divisor(&self) -> Option<Cell> {
        let is_scaling = self.is_integer_arithmetic()
            && self.is_immediate(Slot::Varied)
            && matches!(self.field(32..64), 0x0fff_fffe | 0x1fff_fffe);
        self.word_cell(false, self.slots()[0] as u32, 0).filter(|_| is_scaling)
    }

    /// One for each number of its result, lowest first. The last bits can differ from the GPU's.
    pub(crate) fn calculate(&self, inputs: &mut dyn Inputs) -> Option<(Vec<Calculation>, Outcome)> {
        let ((format, _), mut operands) = (self.real_result()?, Operands { it: *self, inputs });
        let count = if matches!(self.operation(), 0x30..=0x32 | 0x35 | 0x3e) { 4 / format.size() } else { 1 };
        let (mut all, mut bits) = (Vec::new(), 0);
        for index in 0..count {
            let (pattern, operands, exact) = operands.calculate(format, index)?;
            let encoded = format.encode(exact);
            bits |= encoded << (16 * index);
            all.push(Calculation { pattern, operands, format, result: format.decode(encoded) });
        }
        Some((all, bits.into()))
    }
}

impl Operands<'_> {
    /// For number `index` of a packed result.
    pub(super) fn part_of(&mut self, slot: Slot, format: Real, index: u8) -> Option<f64> {
        let it = self.it;
        let (bits, [negation, magnitude]) = match (format, slot) {
            (Real::Float, _) => return self.real(slot).map(f64::from),
            (Real::Double, _) if it.is_immediate(slot) => {
                return Some(f64::from_bits(it.field(32..64) << 32));
            }
            (Real::Double, Slot::Last) => (self.pair(slot)?, [75, 74]),
            (Real::Double, _) => (self.pair(slot)?, if slot == Slot::First { [72, 73] } else { [63, 62] }),
            _ if it.is_immediate(slot) => return Some(format.decode(it.field(32..64) >> (16 * index))),
            _ => {
                let (swizzle, signs) = [(74, [72, 73]), (60, [63, 62]), (81, [84, 83])][slot as usize / 32];
                let half = [Some(index), None, Some(0), Some(1)][it.field(swizzle..swizzle + 2) as usize]?;
                ((self.word(slot)? >> (16 * half)).into(), signs)
            }
        };
        let value = if it.bit(magnitude) { format.decode(bits).abs() } else { format.decode(bits) };
        Some(if it.bit(negation) { -value } else { value })
    }

    fn calculate(&mut self, format: Real, index: u8) -> Option<(&'static str, Vec<f64>, f64)> {
        type Formula = fn(&[f64]) -> f64;
        let (it, [a, b, c]) = (self.it, self.it.slots());
        let (sum, conversion): ((_, Formula), (_, Formula)) =
            (("A + B", |it| it[0] + it[1]), ("the conversion of A", |it| it[0]));
        let ((pattern, formula), slots, from): ((_, Formula), &[Slot], _) = match it.operation() {
            0x30 if format == Real::Float => (sum, &[a, Slot::Varied], Real::Half),
            0x21 | 0x30 => (sum, &[a, Slot::Varied], format),
            0x29 => (sum, &[a, c], format),
            0x20 | 0x28 | 0x32 => (("A * B", |it| it[0] * it[1]), &[a, b], format),
            0x23 | 0x2b | 0x31 | 0x35 => {
                (("A * B + C", |it| it[0].mul_add(it[1], it[2])), &[a, b, c], format)
            }
            0x3e => (conversion, &[if index == 0 { b } else { a }], Real::Float),
            0x104 | 0x110 => (conversion, &[Slot::Varied], Real::of_field(it.field(84..87))?),
            MUFU if format == Real::Float => {
                let function: (_, Formula) = match it.field(74..78) {
                    2 => ("2 to the power of A", |it| it[0].exp2()),
                    3 => ("the logarithm of A", |it| it[0].log2()),
                    4 => ("1 / A", |it| it[0].recip()),
                    5 => ("1 / the square root of A", |it| it[0].sqrt().recip()),
                    8 => ("the square root of A", |it| it[0].sqrt()),
                    9 => ("tanh of A", |it| it[0].tanh()),
                    _ => return None,
                };
                (function, &[Slot::Varied], format)
            }
            _ => return None,
        };
        let operands =
            slots.iter().map(|&slot| self.part_of(slot, from, index)).collect::<Option<Vec<_>>>()?;
        let result = formula(&operands);
        Some((pattern, operands, result))
    }
}
