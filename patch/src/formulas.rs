//! What takes several operations: division, narrow numbers, coordinates, and loads that cannot fault.

use warpscope_cubin::sass::{Access, AddressOperand, Guard, Operand, Space as AccessSpace};

use crate::arena::{PAGE_BITS, PAGE_ENTRY_BITS, PAGE_TABLE, PAGES};
use crate::code::Binary::{Add, And, Multiply, Or, ShiftLeft, ShiftRight, Subtract, Xor};
use crate::code::{Code, Kind, Operation, Outcomes, Space, Value};
use crate::encoding::STACK_POINTER;

/// A value that means nothing in the lanes where `is_sure` does not hold.
#[derive(Clone, Copy)]
pub struct Checked {
    pub value: Value,
    pub is_sure: Value,
}

#[derive(Clone, Copy)]
pub enum Coordinates {
    Thread,
    Block,
    BlockSize,
    GridSize,
}

/// The numbers of special registers.
const THREAD_INDEX: u8 = 0x21;
const BLOCK_INDEX: u8 = 0x25;
const SHARED_SIZE: u8 = 0x32;
const CLUSTER_RANK: u8 = 0x88;

/// Offsets in constant bank 0.
struct Bank {
    block_size: u32,
    grid_size: u32,
    shared_window: u32,
    local_window: u32,
    stack_top: u32,
    grid_id: u32,
}

impl Code {
    fn bank(&self) -> Bank {
        let [block_size, grid_size, shared_window, local_window, stack_top, grid_id] = if self.sm < 100 {
            [0, 0xc, 0x18, 0x20, 0x28, 0x30]
        } else {
            [0x360, 0x370, 0x2f0, 0x2f8, 0x37c, 0x140]
        };
        Bank { block_size, grid_size, shared_window, local_window, stack_top, grid_id }
    }

    pub(crate) fn offset_of_grid_size(&self) -> u32 {
        self.bank().grid_size
    }

    fn bank_value(&mut self, offset: u32, kind: Kind) -> Value {
        let (address, always) = (self.word(offset), self.truth(true));
        self.load((Space::Bank, address), (kind.bits() as u8 / 8, kind), always)
    }

    fn special(&mut self, number: u8) -> Value {
        self.push(Operation::Special(number), Kind::U32)
    }

    pub fn coordinates(&mut self, which: Coordinates) -> [Value; 3] {
        [0, 1, 2].map(|axis: u8| match which {
            Coordinates::Thread => self.special(THREAD_INDEX + axis),
            Coordinates::Block => self.special(BLOCK_INDEX + axis),
            Coordinates::BlockSize => {
                self.bank_value(self.bank().block_size + 4 * u32::from(axis), Kind::U32)
            }
            Coordinates::GridSize => self.bank_value(self.bank().grid_size + 4 * u32::from(axis), Kind::U32),
        })
    }

    /// In the order of [`crate::arena::RECORD_HEADER`].
    pub(crate) fn record_header(&mut self) -> [Value; 4] {
        let (thread, block) = (self.coordinates(Coordinates::Thread), self.coordinates(Coordinates::Block));
        let mut pack = |parts: &[Value], width: u64| {
            let join = |upper, lower| {
                let upper = self.with(ShiftLeft, upper, width);
                self.binary(Or, upper, lower)
            };
            parts.iter().rev().copied().reduce(join).expect("there are parts")
        };
        [pack(&thread, 10), block[0], pack(&block[1..], 16), self.bank_value(self.bank().grid_id, Kind::U32)]
    }

    pub fn shared_window(&mut self) -> Value {
        self.bank_value(self.bank().shared_window, Kind::U64)
    }

    pub fn local_window(&mut self) -> Value {
        self.bank_value(self.bank().local_window, Kind::U64)
    }

    /// What the compiler adds to an offset in the block's own shared memory.
    pub fn own_shared_memory(&mut self) -> Value {
        let rank = if self.sm >= 90 { self.special(CLUSTER_RANK) } else { self.word(0) };
        self.with(ShiftLeft, rank, 24)
    }

    pub fn negated(&mut self, number: Value) -> Value {
        if number.kind.is_real() {
            return self.with(Xor, number.bits(), 1 << (number.kind.bits() - 1)).retyped(number.kind);
        }
        let zero = self.constant(0, number.kind);
        self.binary(Subtract, zero, number)
    }

    pub fn magnitude(&mut self, number: Value) -> Value {
        if number.kind.is_real() {
            return self.with(And, number.bits(), !(1 << (number.kind.bits() - 1))).retyped(number.kind);
        }
        let (is_negative, negated) = (self.compare_with(number, Outcomes::LESS, 0), self.negated(number));
        self.select(is_negative, negated, number)
    }

    /// Keeps so many of the lowest bits, and their sign if the kind has one.
    pub fn narrowed(&mut self, whole: Value, bits: u32) -> Value {
        let spare = u64::from(whole.kind.bits() - bits);
        let raised = self.with(ShiftLeft, whole, spare);
        self.with(ShiftRight, raised, spare)
    }

    /// The float that the lower 16 bits of a word stand for.
    pub fn widened_half(&mut self, word: Value) -> Value {
        let magnitude = self.with(And, word, 0x7fff);
        let moved = self.with(ShiftLeft, magnitude, 13);
        let finite = self.with(Multiply, moved.retyped(Kind::F32), 2f32.powi(112).to_bits().into());
        let (is_finite, other) =
            (self.compare_with(magnitude, Outcomes::LESS, 0x7c00), self.with(Or, moved, 0x7f80_0000));
        let (positive, sign) = (self.select(is_finite, finite.bits(), other), self.with(And, word, 0x8000));
        let sign = self.with(ShiftLeft, sign, 16);
        self.binary(Or, positive, sign).retyped(Kind::F32)
    }

    /// Whether a double's magnitude is from 2^`least` to below 2^`most`.
    pub fn is_between_powers(&mut self, double: Value, least: Option<i32>, most: i32) -> Value {
        let magnitude = self.magnitude(double);
        let least = least.map_or(0.0, |power| 2f64.powi(power));
        let large_enough = self.compare_with(magnitude, Outcomes::AT_LEAST, least.to_bits());
        let small_enough = self.compare_with(magnitude, Outcomes::LESS, 2f64.powi(most).to_bits());
        self.all(&[large_enough, small_enough])
    }

    /// Rounded as IEEE says, or truncated as in C.
    pub fn quotient(&mut self, dividend: Value, divisor: Value) -> Checked {
        let is_small_power = |it: &u64| it.is_power_of_two() && *it < 1 << 31 && !dividend.kind.is_real();
        if let Some(power) = self.as_constant(divisor).filter(is_small_power) {
            return Checked { value: self.shifted_quotient(dividend, power), is_sure: self.truth(true) };
        }
        let [a, b] = [dividend, divisor].map(|it| self.convert(it, Kind::F64));
        let (exact, is_zero) = (self.double_quotient(a, b), self.compare_with(a, Outcomes::EQUAL, 0));
        // Doubles hold integers exactly only so far, and the first guess is a float.
        let [of_a, of_b] = if dividend.kind.is_real() { [(-500, 500), (-126, 126)] } else { [(0, 52); 2] };
        let [a_fits, b_fits] =
            [(a, of_a), (b, of_b)].map(|(it, (least, most))| self.is_between_powers(it, Some(least), most));
        let a_fits = self.any(&[a_fits, is_zero]);
        // The correction would lose the sign of a zero.
        let signed_zero = self.binary(Multiply, a, b);
        let value = self.select(is_zero, signed_zero, exact);
        Checked { value: self.convert(value, dividend.kind), is_sure: self.all(&[a_fits, b_fits]) }
    }

    /// A shift rounds down, and C towards zero.
    fn shifted_quotient(&mut self, mut whole: Value, power: u64) -> Value {
        if whole.kind.is_signed() {
            let signs = self.with(ShiftRight, whole, u64::from(whole.kind.bits() - 1));
            let bias = self.with(And, signs, power - 1);
            whole = self.binary(Add, whole, bias);
        }
        self.with(ShiftRight, whole, power.ilog2().into())
    }

    /// Newton's method for the reciprocal, and Markstein's last correction.
    fn double_quotient(&mut self, a: Value, b: Value) -> Value {
        let single = self.convert(b, Kind::F32);
        let guess = self.push(Operation::Reciprocal(single), Kind::F32);
        let mut reciprocal = self.convert(guess, Kind::F64);
        let (one, minus_b) = (self.constant(1f64.to_bits(), Kind::F64), self.negated(b));
        let fused = |code: &mut Self, operands| code.push(Operation::MultiplyAddDouble(operands), Kind::F64);
        for _ in 0..3 {
            let error = fused(self, [minus_b, reciprocal, one]);
            reciprocal = fused(self, [reciprocal, error, reciprocal]);
        }
        let quotient = self.binary(Multiply, a, reciprocal);
        let remainder = fused(self, [minus_b, quotient, a]);
        fused(self, [reciprocal, remainder, quotient])
    }

    pub fn is_aligned(&mut self, address: Value, bytes: u8) -> Value {
        let low = self.words(address)[0];
        let rest = self.with(And, low, u64::from(bytes - 1));
        self.compare_with(rest, Outcomes::EQUAL, 0)
    }

    /// Whether `bytes` at `address` lie from `start` to before `end`. All are of one kind without a sign.
    fn is_within(&mut self, address: Value, bytes: u8, [start, end]: [Value; 2]) -> Value {
        let last = self.with(Add, address, u64::from(bytes - 1));
        let tests =
            [self.compare(address, Outcomes::AT_LEAST, start), self.compare(last, Outcomes::LESS, end)];
        self.all(&tests)
    }

    /// Loads through any pointer. It is sure only of the block's shared memory, the lane's stack, and the device
    /// memory that the program has allocated.
    pub fn load_anywhere(&mut self, address: Value, (bytes, kind): (u8, Kind)) -> Checked {
        let shared = [self.word(0), self.special(SHARED_SIZE)];
        let stack = [self.register(STACK_POINTER.0), self.bank_value(self.bank().stack_top, Kind::U32)];
        let [is_shared, is_local] =
            [(self.shared_window(), shared), (self.local_window(), stack)].map(|(window, range)| {
                let (offset, range) =
                    (self.binary(Subtract, address, window), range.map(|it| self.convert(it, Kind::U64)));
                self.is_within(offset, bytes, range)
            });
        let is_allocated = self.is_allocated(address, bytes);
        // An aligned access cannot wrap around, or straddle two pages.
        let tests = [self.any(&[is_shared, is_local, is_allocated]), self.is_aligned(address, bytes)];
        let is_sure = self.all(&tests);
        Checked { value: self.load((Space::Generic, address), (bytes, kind), is_sure), is_sure }
    }

    fn is_allocated(&mut self, address: Value, bytes: u8) -> Value {
        let page = self.with(ShiftRight, address, PAGE_BITS.into());
        let index = self.with(And, page, u64::from(PAGES - 1));
        let (offset, arena) =
            (self.with(ShiftLeft, index, PAGE_ENTRY_BITS.into()), self.push(Operation::Arena, Kind::U64));
        let (entry, always) = (self.binary(Add, arena, offset), self.truth(true));
        let [owner, start, end] = [0, 4, 8].map(|field| {
            let field = self.with(Add, entry, PAGE_TABLE + field);
            self.load((Space::Global, field), (4, Kind::U32), always)
        });
        let (owner, low) = (self.convert(owner, Kind::U64), self.words(address)[0]);
        let within_page = self.with(And, low, (1 << PAGE_BITS) - 1);
        let tests =
            [self.compare(page, Outcomes::EQUAL, owner), self.is_within(within_page, bytes, [start, end])];
        self.all(&tests)
    }

    /// Of an instruction that is not of the uniform datapath.
    pub fn passes(&mut self, guard: Guard) -> Value {
        let is_constant = guard.predicate == Guard::ALWAYS.predicate;
        let value = if is_constant { self.truth(true) } else { self.predicate(guard.predicate) };
        if guard.negated { self.not(value) } else { value }
    }

    /// Where an access goes, as a generic address with shared memory in the window of the first block of a cluster.
    pub fn target_of(&mut self, access: &Access) -> Value {
        let AddressOperand { base, scale, uniform, offset, mask } = access.address;
        let [base, uniform] = [base, uniform].map(|term| {
            let [low, high] = [term.low, term.high].map(|half| match half {
                Some(Operand::Register(number)) => self.register(number),
                Some(Operand::Uniform(number)) => self.uniform_register(number),
                None => self.word(0),
            });
            self.pair(low, high, Kind::U64)
        });
        let scaled = self.with(Multiply, base, scale.into());
        let sum = self.binary(Add, scaled, uniform);
        let sum = self.with(Add, sum, i64::from(offset).cast_unsigned());
        let (window, mask) = match access.space {
            AccessSpace::Shared => (self.shared_window(), mask & 0xff_ffff),
            AccessSpace::Local => (self.local_window(), mask),
            AccessSpace::Generic | AccessSpace::Global => (self.constant(0, Kind::U64), mask),
        };
        let offset = if mask == u64::MAX { sum } else { self.with(And, sum, mask) };
        self.binary(Add, window, offset)
    }
}
