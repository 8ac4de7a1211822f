//! Turns [`Code`] into instructions, with few registers. Each value has a pair to itself, or waits on the stack.

use std::collections::{BTreeSet, HashMap};

use warpscope_cubin::sass::Real;

use crate::code::{Binary, Code, Kind, Operation, Outcomes, Space, Value};
use crate::encoding::{Register, STACK_POINTER, Sass, ZERO};
use crate::stub::Borrowed;

/// An instruction, and whether it runs only where P0 holds.
pub(crate) type Guarded = (Sass, bool);

/// Three operands and a result.
pub(crate) const FEWEST_PAIRS: usize = 4;
const SCRATCH: Register = Register(0);

pub(crate) struct Generated {
    /// They end with P0 set to the result.
    pub instructions: Vec<Guarded>,
    pub changed: BTreeSet<Register>,
    /// How many bytes below the stack pointer they use.
    pub depth: u32,
}

struct Generator<'c> {
    code: &'c Code,
    arena: u64,
    /// Whose own values are on the stack.
    borrowed: &'c BTreeSet<Register>,
    /// Each pair, with the value that it has.
    pairs: Vec<(Register, Option<usize>)>,
    /// For each value, the operations that still need it, the last one first.
    uses: Vec<Vec<usize>>,
    /// The offsets from the stack pointer of the values that have been put there.
    spilled: HashMap<usize, i32>,
    result: Generated,
}

/// `pairs` are those that may be changed, and `borrowed` the registers that will have been saved by then.
pub(crate) fn generate(
    code: &Code,
    result: Value,
    pairs: &[Register],
    borrowed: &BTreeSet<Register>,
    arena: u64,
) -> Generated {
    let count = code.operations.len();
    let mut uses = vec![Vec::new(); count];
    uses[result.index].push(count);
    for (index, (operation, _)) in code.operations.iter().enumerate().rev() {
        if operation.has_effect() || !uses[index].is_empty() {
            operation.operands().iter().for_each(|operand| uses[operand.index].push(index));
        }
    }
    let mut generator = Generator {
        code,
        arena,
        borrowed,
        pairs: pairs.iter().map(|&pair| (pair, None)).collect(),
        uses,
        spilled: HashMap::new(),
        result: Generated { instructions: Vec::new(), changed: BTreeSet::new(), depth: Borrowed::DEPTH },
    };
    for (index, &(operation, kind)) in code.operations.iter().enumerate() {
        if operation.has_effect() || !generator.uses[index].is_empty() && !generator.is_cheap(index) {
            generator.compute(index, operation, kind);
        }
    }
    let result = generator.fetch(result, &[]);
    generator.test(result);
    generator.result
}

impl Generator<'_> {
    fn emit(&mut self, instruction: Sass) {
        self.result.instructions.push((instruction, false));
    }

    /// Sets P0 to a truth value.
    fn test(&mut self, truth: Register) {
        self.emit(Sass::Compare {
            from: [truth, ZERO],
            of: Kind::U32,
            outcomes: Outcomes::DIFFERENT,
            is_upper: false,
        });
    }

    fn emit_if(&mut self, (only_if, truth): (Value, Register), instruction: Sass) {
        let is_guarded = self.code.as_constant(only_if) != Some(1);
        if is_guarded {
            self.test(truth);
        }
        self.result.instructions.push((instruction, is_guarded));
    }

    /// Such a value is made again whenever it is needed.
    fn is_cheap(&self, index: usize) -> bool {
        self.code.operations[index].0.operands().is_empty()
    }

    fn halves(pair: Register, kind: Kind) -> impl Iterator<Item = Register> {
        [pair, pair.high()].into_iter().take(kind.bits() as usize / 32)
    }

    /// Finds a pair for value `index`, but none that has one of `kept`.
    fn allocate(&mut self, index: usize, kept: &[Value]) -> Register {
        let is_kept = |held: &Option<usize>| kept.iter().any(|it| Some(it.index) == *held);
        let next_use =
            |held: Option<usize>| held.and_then(|it| self.uses[it].last().copied()).unwrap_or(usize::MAX);
        let candidates = self.pairs.iter().enumerate().rev().filter(|(_, (_, held))| !is_kept(held));
        let (at, &(pair, held)) =
            candidates.max_by_key(|(_, (_, held))| next_use(*held)).expect("there are enough pairs");
        if let Some(old) = held
            .filter(|&it| !self.uses[it].is_empty() && !self.is_cheap(it) && !self.spilled.contains_key(&it))
        {
            self.spill(old, pair);
        }
        self.pairs[at].1 = Some(index);
        self.result.changed.extend(Self::halves(pair, self.code.operations[index].1));
        pair
    }

    fn spill(&mut self, index: usize, pair: Register) {
        let dead = self.spilled.keys().copied().filter(|&it| self.uses[it].is_empty()).min();
        let offset = dead.and_then(|it| self.spilled.remove(&it)).unwrap_or_else(|| {
            self.result.depth += 8;
            -self.result.depth.cast_signed()
        });
        self.spilled.insert(index, offset);
        for (half, offset) in Self::halves(pair, self.code.operations[index].1).zip([offset, offset + 4]) {
            self.emit(Sass::StoreLocal((STACK_POINTER, offset), half));
        }
    }

    fn fetch(&mut self, value: Value, kept: &[Value]) -> Register {
        let (operation, kind) = self.code.operations[value.index];
        if let Some(&(pair, _)) = self.pairs.iter().find(|(_, held)| *held == Some(value.index)) {
            return pair;
        }
        if operation == Operation::Constant(0) {
            return ZERO;
        }
        let pair = self.allocate(value.index, kept);
        for (half, index) in Self::halves(pair, kind).zip([0, 1]) {
            self.emit(match operation {
                Operation::Constant(bits) => Sass::MoveImmediate(half, (bits >> (32 * index)) as u32),
                Operation::Arena => Sass::MoveImmediate(half, (self.arena >> (32 * index)) as u32),
                Operation::Register(number) if self.borrowed.contains(&Register(number)) => {
                    from_stack(half, Borrowed::home_of(number))
                }
                Operation::Register(number) => Sass::Move(half, Register(number)),
                Operation::Uniform(number) => Sass::MoveUniform(half, number),
                Operation::Predicates => from_stack(half, Borrowed::HOME_OF_PREDICATES),
                Operation::Special(number) => Sass::MoveSpecial(half, number),
                _ => from_stack(half, self.spilled[&value.index] + 4 * index),
            });
        }
        pair
    }

    fn compute(&mut self, index: usize, operation: Operation, kind: Kind) {
        let operands = operation.operands();
        let mut from = [ZERO; 3];
        for (register, &operand) in from.iter_mut().zip(&operands) {
            *register = self.fetch(operand, &operands);
        }
        let (to, [a, b, c]) = (self.allocate(index, &operands), from);
        operands.iter().for_each(|operand| _ = self.uses[operand.index].pop());
        match operation {
            Operation::Binary(operator, _) => self.binary(operator, to, [a, b], kind),
            Operation::MultiplyAddDouble(_) => self.emit(Sass::MultiplyAddReals(to, from, Real::Double)),
            Operation::Reciprocal(_) => self.emit(Sass::Reciprocal(to, a)),
            Operation::Convert(value) => self.emit(Sass::Convert { to: (to, kind), from: (a, value.kind) }),
            Operation::Half(_, is_upper) => self.emit(Sass::Move(to, if is_upper { a.high() } else { a })),
            Operation::Pair(_) => {
                [(to, a), (to.high(), b)].into_iter().for_each(|(to, from)| self.emit(Sass::Move(to, from)))
            }
            Operation::Compare(outcomes, [left, _]) => {
                self.compare([a, b], left.kind, outcomes);
                self.keep_truth(to);
            }
            Operation::AnyLane(_) => {
                self.test(a);
                self.emit(Sass::VoteAny);
                self.keep_truth(to);
            }
            Operation::Select(_) => {
                self.test(a);
                let sources = [[b, c], [b.high(), c.high()]];
                Self::halves(to, kind).zip(sources).for_each(|(to, from)| self.emit(Sass::Select(to, from)));
            }
            Operation::Load { space, bytes, only_if, .. } => {
                Self::halves(to, kind).for_each(|half| self.emit(Sass::Move(half, ZERO)));
                self.emit_if(
                    (only_if, b),
                    Sass::Load { to, space, at: (a, 0), bytes, is_signed: kind.is_signed() },
                );
            }
            Operation::Count { only_if, .. } => {
                [(to, 1), (to.high(), 0)]
                    .into_iter()
                    .for_each(|(half, bits)| self.emit(Sass::MoveImmediate(half, bits)));
                self.emit_if((only_if, b), Sass::AtomicAdd(to, [a, to]));
            }
            Operation::Store { offset, only_if, .. } => {
                self.emit_if((only_if, c), Sass::StoreGlobal((a, offset), b))
            }
            _ => unreachable!("what has no operands is fetched"),
        }
    }

    /// From P0.
    fn keep_truth(&mut self, to: Register) {
        self.emit(Sass::MoveImmediate(to, 1));
        self.emit(Sass::Select(to, [to, ZERO]));
    }

    fn compare(&mut self, from: [Register; 2], of: Kind, outcomes: Outcomes) {
        if of.is_real() || !of.is_wide() {
            return self.emit(Sass::Compare { from, of, outcomes, is_upper: false });
        }
        self.emit(Sass::Compare { from, of: Kind::U32, outcomes, is_upper: false });
        self.emit(Sass::Compare { from: from.map(Register::high), of, outcomes, is_upper: true });
    }

    fn binary(&mut self, operator: Binary, to: Register, [a, b]: [Register; 2], of: Kind) {
        let halves = Self::halves(to, of).zip([([a, b], false), ([a.high(), b.high()], true)]);
        let logic = |table| halves.map(move |(to, (from, _))| Sass::Logic(to, from, table)).collect();
        let instructions: Vec<Sass> = match operator {
            Binary::Add if of.is_real() => vec![Sass::AddReal(to, [a, b], of)],
            Binary::Multiply if of.is_real() => vec![Sass::MultiplyReal(to, [a, b], of)],
            Binary::Add | Binary::Subtract => {
                let add = |to, from, is_upper| Sass::Add {
                    to,
                    from,
                    subtracts: operator == Binary::Subtract,
                    is_upper,
                };
                let both = [add(to, [a, b], false), add(to.high(), [a.high(), b.high()], true)];
                both[..of.bits() as usize / 32].into()
            }
            Binary::Multiply if of.is_wide() => vec![
                Sass::MultiplyWide(to, [a, b]),
                Sass::MultiplyAdd(SCRATCH, [a.high(), b, to.high()]),
                Sass::MultiplyAdd(to.high(), [a, b.high(), SCRATCH]),
            ],
            Binary::Multiply => vec![Sass::MultiplyAdd(to, [a, b, ZERO])],
            Binary::And => logic(0xc0),
            Binary::Or => logic(0xfc),
            Binary::Xor => logic(0x3c),
            Binary::ShiftLeft | Binary::ShiftRight => {
                let is_left = operator == Binary::ShiftLeft;
                let of = Kind::whole(of.is_wide(), of.is_signed() && !is_left);
                let shift = |to, [low, high]: [Register; 2], is_upper| Sass::Shift {
                    to,
                    low,
                    count: b,
                    high,
                    is_left,
                    of,
                    is_upper,
                };
                match (of.is_wide(), is_left) {
                    (true, _) => vec![shift(to, [a, a.high()], false), shift(to.high(), [a, a.high()], true)],
                    (false, true) => vec![shift(to, [a, ZERO], false)],
                    (false, false) => vec![shift(to, [ZERO, a], true)],
                }
            }
        };
        instructions.into_iter().for_each(|instruction| self.emit(instruction));
    }
}

pub(crate) fn from_stack(to: Register, offset: i32) -> Sass {
    Sass::Load { to, space: Space::Local, at: (STACK_POINTER, offset), bytes: 4, is_signed: false }
}
