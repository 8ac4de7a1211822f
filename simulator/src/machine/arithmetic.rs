//! Instructions that only compute.

use std::cmp::Ordering;

use half::{bf16, f16};

use super::execute::Execution;
use super::registers::{Row, row};
use crate::ids::{WARP_SIZE, lanes_where};
use crate::sass::{Comparison, Float, Integer, Number, Part, Predicate};

type Wide = [u64; WARP_SIZE];

fn wide(value: impl FnMut(usize) -> u64) -> Wide {
    std::array::from_fn(value)
}

fn packed(halves: [f64; 2], is_bfloat: bool) -> u32 {
    let bits = |it| if is_bfloat { bf16::from_f64(it).to_bits() } else { f16::from_f64(it).to_bits() };
    halves.into_iter().rfold(0, |word, half| word << 16 | u32::from(bits(half)))
}

/// What `LOP3` and `PLOP3` compute: `table` has the result for each choice of three bits.
#[inline]
fn look_up(table: u64, [a, b, c]: [u32; 3]) -> u32 {
    let choose = |by: u32, one: u32, zero: u32| by & one | !by & zero;
    let entry = |row: u32| (table as u32 >> row & 1).wrapping_neg();
    let by_c = |row| choose(c, entry(row + 1), entry(row));
    choose(a, choose(b, by_c(6), by_c(4)), choose(b, by_c(2), by_c(0)))
}

impl Execution<'_, '_> {
    /// An integer with its signs applied.
    #[inline]
    fn signed_words(&self, index: usize) -> Row {
        let (words, signs) = (self.words(index), self.operands[index].signs());
        match signs.negates || signs.inverts {
            true => row(|lane| (!words[lane]).wrapping_add(signs.negates.into())),
            false => words,
        }
    }

    /// A term of a sum. The negation of 0 carries.
    fn addends(&self, index: usize) -> Wide {
        let (operand, words) = (self.operands[index], self.signed_words(index));
        wide(|lane| u64::from(words[lane]) | u64::from(operand.signs().negates && words[lane] == 0) << 32)
    }

    fn signed_pairs(&self, index: usize) -> Wide {
        let negates = self.operands[index].signs().negates;
        self.pairs(index).map(|value| if negates { value.wrapping_neg() } else { value })
    }

    /// The inputs of a sum come after its result and the predicates for its carries.
    #[inline]
    fn first_input(&self) -> usize {
        1 + self.operands[1..].iter().take_while(|operand| operand.is_predicate()).count()
    }

    /// Adds the operands from `first` on, of which predicates are carries, and writes the result and its carries.
    fn finish_sum(&mut self, mut sums: Wide, first: usize) {
        for (index, &operand) in self.operands.iter().enumerate().skip(first) {
            let terms = match operand.is_predicate() {
                true => wide(|lane| u64::from(self.truth(operand) >> lane & 1)),
                false => self.addends(index),
            };
            sums = wide(|lane| sums[lane] + terms[lane]);
        }
        self.set(0, &row(|lane| sums[lane] as u32));
        for index in 1..self.first_input() {
            self.set_predicate(index, lanes_where(|lane| sums[lane] >> 32 >= index as u64));
        }
    }

    pub(super) fn integer(&mut self, operation: Integer) {
        let first = self.first_input();
        // Most sums have no carries, and those are worth the shorter way.
        let is_plain = self.operands.len() == 4 && first == 1 && !self.operands[3].is_predicate();
        let inputs = || [1, 2, 3].map(|index| self.signed_words(index));
        let result = match operation {
            Integer::Add if is_plain => {
                let [a, b, c] = inputs();
                row(|lane| a[lane].wrapping_add(b[lane]).wrapping_add(c[lane]))
            }
            Integer::MultiplyAdd if is_plain => {
                let [a, b, c] = inputs();
                row(|lane| a[lane].wrapping_mul(b[lane]).wrapping_add(c[lane]))
            }
            Integer::Add => return self.finish_sum([0; WARP_SIZE], first),
            Integer::MultiplyAdd => {
                let (a, b) = (self.signed_words(first), self.signed_words(first + 1));
                return self.finish_sum(wide(|lane| a[lane].wrapping_mul(b[lane]).into()), first + 2);
            }
            Integer::AddWide => {
                let (a, b) = (self.signed_pairs(1), self.signed_pairs(2));
                return self.set_pairs(0, &wide(|lane| a[lane].wrapping_add(b[lane])));
            }
            Integer::MultiplyAddWide(number, part) => return self.multiply_add_wide(number, part),
            Integer::ShiftAdd(_) | Integer::ShiftAddWidened => return self.shift_add(operation),
            Integer::Logic => return self.logic(),
            Integer::Shift { is_left, of, part } => self.shift(is_left, of, part),
            Integer::Permute => {
                let [low, choices, high] = inputs();
                row(|lane| {
                    let bytes = (u64::from(high[lane]) << 32 | u64::from(low[lane])).to_le_bytes();
                    let pick =
                        |choice: u32| (bytes[choice as usize & 7] as i8 >> (7 * (choice >> 3 & 1))) as u8;
                    u32::from_le_bytes([0, 4, 8, 12].map(|shift| pick(choices[lane] >> shift)))
                })
            }
            Integer::ExtendSign => {
                let unused = 32 - self.number(2);
                self.words(1).map(|word| ((word as i32) << unused >> unused) as u32)
            }
            Integer::Absolute => self.words(1).map(|word| (word as i32).unsigned_abs()),
            Integer::Extreme(number) => {
                let (orders, wants_less) = (self.orders(number, 1), self.truth(self.operands[3]));
                let (a, b) = (self.words(1), self.words(2));
                let takes_first =
                    |lane: usize| (orders[lane] == Some(Ordering::Less)) == (wants_less >> lane & 1 == 1);
                row(|lane| if takes_first(lane) { a[lane] } else { b[lane] })
            }
        };
        self.set(0, &result);
    }

    fn multiply_add_wide(&mut self, number: Number, part: Part) {
        assert_eq!(self.operands.len(), 4, "the simulator knows no wide product with a carry");
        let widen = |word: u32| if number == Number::S32 { word as i32 as u64 } else { word.into() };
        let (a, b, c) = (self.signed_words(1), self.signed_words(2), self.signed_pairs(3));
        let sums = wide(|lane| widen(a[lane]).wrapping_mul(widen(b[lane])).wrapping_add(c[lane]));
        match part {
            Part::Whole => self.set_pairs(0, &sums),
            Part::High => self.set(0, &row(|lane| (sums[lane] >> 32) as u32)),
        }
    }

    /// The inputs are the lower word, the addend, the upper word if it is needed, the shift, and a carry.
    fn shift_add(&mut self, operation: Integer) {
        let first = self.first_input();
        let (low, addends) = (self.signed_words(first), self.addends(first + 1));
        let (high, shift_at, skipped) = match operation {
            Integer::ShiftAdd(Part::High) => (self.signed_words(first + 2), first + 3, 32),
            Integer::ShiftAddWidened => (low.map(|word| (word as i32 >> 31) as u32), first + 2, 32),
            _ => ([0; WARP_SIZE], first + 2, 0),
        };
        let shift = self.number(shift_at);
        let shifted =
            |lane: usize| ((u64::from(high[lane]) << 32 | u64::from(low[lane])) << shift >> skipped) as u32;
        self.finish_sum(wide(|lane| u64::from(shifted(lane)) + addends[lane]), shift_at + 1);
    }

    fn shift(&self, is_left: bool, of: Number, part: Part) -> Row {
        let (low, counts, high) = (self.words(1), self.words(2), self.words(3));
        let most = if matches!(of, Number::S64 | Number::U64) { 63 } else { 32 };
        row(|lane| {
            let (both, count) = (u64::from(high[lane]) << 32 | u64::from(low[lane]), counts[lane].min(most));
            let shifted = match of {
                _ if is_left => both << count,
                Number::S32 | Number::S64 => (both as i64 >> count) as u64,
                _ => both >> count,
            };
            (if part == Part::High { shifted >> 32 } else { shifted }) as u32
        })
    }

    /// A predicate before the result tells whether that is not 0.
    fn logic(&mut self) {
        let at = usize::from(self.operands[0].is_predicate());
        let ([a, b, c], table) = ([1, 2, 3].map(|index| self.words(at + index)), self.number(at + 4));
        let result = row(|lane| look_up(table, [a[lane], b[lane], c[lane]]));
        if at == 1 {
            self.set_predicate(0, lanes_where(|lane| result[lane] != 0) | self.truth(self.operands[6]));
        }
        self.set(at, &result);
    }

    #[inline]
    pub(super) fn predicate_logic(&mut self) {
        let inputs =
            [self.truth(self.operands[2]), self.truth(self.operands[3]), self.truth(self.operands[4])];
        for index in 0..2 {
            self.set_predicate(index, look_up(self.number(5 + index), inputs));
        }
    }

    /// The last operand is a mask of them.
    pub(super) fn save_predicates(&mut self) {
        let (mask, others) = (self.number(3) as u32, self.words(2));
        let bit = |number: u8, lane: usize| {
            (self.warp.registers.predicate(Predicate::General(number)) >> lane & 1) << number
        };
        self.set(
            0,
            &row(|lane| (0..7).map(|number| bit(number, lane)).sum::<u32>() & mask | others[lane] & !mask),
        );
    }

    pub(super) fn restore_predicates(&mut self) {
        let (mask, words) = (self.number(2), self.words(1));
        for number in (0..7).filter(|number| mask >> number & 1 == 1) {
            let values = lanes_where(|lane| words[lane] >> number & 1 == 1);
            self.warp.registers.set_predicate(Predicate::General(number), values, self.lanes);
        }
    }

    /// A first register gets the lanes for which it holds.
    pub(super) fn vote_any(&mut self) {
        let last = self.operands.len() - 1;
        let lanes = self.truth(self.operands[last]) & self.lanes;
        self.set_predicate(last - 1, if lanes == 0 { 0 } else { self.lanes });
        if last == 2 {
            self.set(0, &[lanes; WARP_SIZE]);
        }
    }

    /// The last operand has the last lane of a segment, and above that the bits that name the segment.
    pub(super) fn shuffle(&mut self, neighbour: fn(usize, usize) -> usize) {
        let [values, distances, limits] = [2, 3, 4].map(|index| self.words(index));
        let source = |lane: usize| {
            let (last, segment) = (limits[lane] as usize & 31, limits[lane] as usize >> 8 & 31);
            Some(neighbour(lane, distances[lane] as usize & 31))
                .filter(|&it| it <= lane & segment | last & !segment)
        };
        self.set_predicate(0, lanes_where(|lane| source(lane).is_some()));
        self.set(1, &std::array::from_fn(|lane| values[source(lane).unwrap_or(lane)]));
    }

    /// Only the selection of floats has signs.
    pub(super) fn select(&mut self) {
        const SIGN: u32 = 1 << 31;
        let [a, b] = [1, 2].map(|index| {
            let signs = self.operands[index].signs();
            let (cleared, flipped) = (SIGN * u32::from(signs.is_absolute), SIGN * u32::from(signs.negates));
            self.words(index).map(|word| word & !cleared ^ flipped)
        });
        let wants_first = self.truth(self.operands[3]);
        self.set(0, &row(|lane| if wants_first >> lane & 1 == 1 { a[lane] } else { b[lane] }));
    }

    /// How the operand at `first` compares with the next.
    #[inline]
    fn orders(&self, number: Number, first: usize) -> [Option<Ordering>; WARP_SIZE] {
        fn each<T: Copy, U: PartialOrd>(
            [a, b]: [[T; WARP_SIZE]; 2],
            key: impl Fn(T) -> U,
        ) -> [Option<Ordering>; WARP_SIZE] {
            std::array::from_fn(|lane| key(a[lane]).partial_cmp(&key(b[lane])))
        }
        let both = [first, first + 1];
        match number {
            Number::S32 => each(both.map(|index| self.words(index)), u32::cast_signed),
            Number::U32 => each(both.map(|index| self.words(index)), |word| word),
            Number::S64 => each(both.map(|index| self.pairs(index)), u64::cast_signed),
            Number::U64 => each(both.map(|index| self.pairs(index)), |pair| pair),
            Number::F32 | Number::F64 => each(both.map(|index| self.reals(number, index)), |real| real),
        }
    }

    pub(super) fn compare(&mut self, number: Number, comparison: Comparison) {
        let orders = self.orders(number, 2);
        let of_lower_halves = comparison.is_extended.then(|| self.truth(self.operands[5]));
        let holds = lanes_where(|lane| match orders[lane] {
            Some(Ordering::Less) => comparison.less,
            Some(Ordering::Equal) => of_lower_halves.map_or(comparison.equal, |it| it >> lane & 1 == 1),
            Some(Ordering::Greater) => comparison.greater,
            None => comparison.unordered,
        });
        let other = self.truth(self.operands[4]);
        for (index, lanes) in [holds, !holds].into_iter().enumerate() {
            self.set_predicate(index, if comparison.is_joined_by_or { lanes | other } else { lanes & other });
        }
    }

    /// A double holds a float exactly, and a sum or a product of floats rounds the same by way of it.
    fn reals(&self, number: Number, index: usize) -> [f64; WARP_SIZE] {
        let values = match number {
            Number::F32 => self.words(index).map(|word| f32::from_bits(word).into()),
            Number::S32 => self.words(index).map(|word| word.cast_signed().into()),
            Number::U32 => self.words(index).map(f64::from),
            Number::F64 => self.pairs(index).map(f64::from_bits),
            Number::S64 => self.pairs(index).map(|pair| pair.cast_signed() as f64),
            Number::U64 => self.pairs(index).map(|pair| pair as f64),
        };
        let signs = self.operands[index].signs();
        let magnitudes = values.map(|value| if signs.is_absolute { value.abs() } else { value });
        magnitudes.map(|value| if signs.negates { -value } else { value })
    }

    /// Of a register, lowest first.
    fn halves(&self, index: usize, is_bfloat: bool) -> [[f64; 2]; WARP_SIZE] {
        let (signs, words) = (self.operands[index].signs(), self.warp.registers.get(self.register(index)));
        let value =
            |bits| if is_bfloat { bf16::from_bits(bits).to_f64() } else { f16::from_bits(bits).to_f64() };
        let half = |word: u32, at: u8| value((word >> (16 * signs.half.unwrap_or(at))) as u16);
        let signed = |value: f64| if signs.is_absolute { value.abs() } else { value } * if signs.negates { -1.0 } else { 1.0 };
        words.map(|word| [0, 1].map(|at| signed(half(word, at))))
    }

    pub(super) fn float(&mut self, operation: Float) {
        let combine = |number, count: usize, formula: fn([f64; 3]) -> f64| {
            let [a, b, c] = [1, 2, 3].map(|index| self.reals(number, index.min(count)));
            (number, std::array::from_fn(|lane| formula([a[lane], b[lane], c[lane]])))
        };
        let (number, values): (_, [f64; WARP_SIZE]) = match operation {
            Float::Add(number) => combine(number, 2, |[a, b, _]| a + b),
            Float::Multiply(number) => combine(number, 2, |[a, b, _]| a * b),
            Float::MultiplyAdd(Number::F64) => combine(Number::F64, 3, |[a, b, c]| a.mul_add(b, c)),
            Float::MultiplyAdd(number) => {
                combine(number, 3, |[a, b, c]| (a as f32).mul_add(b as f32, c as f32).into())
            }
            Float::Reciprocal => combine(Number::F32, 1, |[a, ..]| a.recip()),
            Float::ReciprocalRoot => combine(Number::F32, 1, |[a, ..]| a.sqrt().recip()),
            Float::Halves { multiplies, to_float } => {
                let (a, b) = (self.halves(1, false), self.halves(2, false));
                let exact = |lane: usize| {
                    [0, 1].map(
                        |at| if multiplies { a[lane][at] * b[lane][at] } else { a[lane][at] + b[lane][at] },
                    )
                };
                return self.set(
                    0,
                    &row(|lane| {
                        if to_float { (exact(lane)[0] as f32).to_bits() } else { packed(exact(lane), false) }
                    }),
                );
            }
            Float::MultiplyAddHalves { is_bfloat } => {
                let [a, b, c] = [1, 2, 3].map(|index| self.halves(index, is_bfloat));
                let exact = |lane: usize| [0, 1].map(|at| a[lane][at].mul_add(b[lane][at], c[lane][at]));
                return self.set(0, &row(|lane| packed(exact(lane), is_bfloat)));
            }
            Float::PackHalves { is_bfloat } => {
                let (high, low) = (self.reals(Number::F32, 1), self.reals(Number::F32, 2));
                return self.set(0, &row(|lane| packed([low[lane], high[lane]], is_bfloat)));
            }
            Float::Convert { to: Number::F32, from, rounds_up: true } => {
                let round_up = |exact: f64| {
                    if f64::from(exact as f32) < exact { (exact as f32).next_up() } else { exact as f32 }
                };
                (Number::F32, self.reals(from, 1).map(|exact| round_up(exact).into()))
            }
            // By way of a double it would be rounded twice.
            Float::Convert { to: Number::F32, from: Number::S64, .. } => {
                (Number::F32, self.pairs(1).map(|pair| (pair.cast_signed() as f32).into()))
            }
            Float::Convert { to: Number::F32, from: Number::U64, .. } => {
                (Number::F32, self.pairs(1).map(|pair| (pair as f32).into()))
            }
            Float::Convert { to, from, .. } => (to, self.reals(from, 1)),
        };
        match number {
            Number::F32 => self.set(0, &values.map(|value| (value as f32).to_bits())),
            Number::S32 => self.set(0, &values.map(|value| value as i32 as u32)),
            Number::U32 => self.set(0, &values.map(|value| value as u32)),
            Number::F64 => self.set_pairs(0, &values.map(f64::to_bits)),
            Number::S64 => self.set_pairs(0, &values.map(|value| value as i64 as u64)),
            Number::U64 => self.set_pairs(0, &values.map(|value| value as u64)),
        }
    }
}
