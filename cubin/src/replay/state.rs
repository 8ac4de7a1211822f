//! One lane's registers on paper, and what an instruction does to them.

use std::collections::HashMap;

use super::code::Step;
use super::detours::Effects;
use super::local::Local;
use super::value::{Latest, Lineage, OddityId, Value};
use super::{BadAddress, Comparison, Load, Oddity, Replay, Sources, Story};
use crate::cubin::CodeOffset;
use crate::sass::{
    Access, AccessKind, Accesses, Cell, Flow, Guard, Inputs, Instruction, Number, Outcome, Real, Space,
    Special,
};

pub(super) struct State<'r> {
    replay: &'r Replay<'r>,
    lane: u32,
    cells: Vec<Option<Value>>,
    /// Those that have not returned.
    pub calls: Vec<CodeOffset>,
    local: Local,
    /// `None` once the count is lost.
    shuffles: Option<HashMap<CodeOffset, u32>>,
    loads: Vec<Load>,
    /// `None` if nobody will ask.
    pub comparisons: Option<Vec<Comparison>>,
    /// The same. With it, reals are computed even where that is not exact.
    pub oddities: Option<Vec<Oddity>>,
    /// The spaces that still hold what the lane read.
    pub readable: &'r [Space],
    /// Of what has been read for the current instruction, and how many values that was.
    used: (Lineage, u32),
    /// Of the last branch that could have gone either way.
    decision: Lineage,
}

fn index_of(cell: Cell) -> usize {
    match cell {
        Cell::Register(number) => number.into(),
        Cell::Uniform(number) => 256 + usize::from(number),
        Cell::Predicate(number) => 512 + usize::from(number % 8),
        Cell::UniformPredicate(number) => 520 + usize::from(number % 8),
    }
}

fn words_of(address: u64, size: u8) -> impl Iterator<Item = u64> {
    (0..size.div_ceil(4)).map(move |word| (address & !3).wrapping_add(4 * u64::from(word)))
}

impl Inputs for State<'_> {
    fn cell(&mut self, cell: Cell) -> Option<u32> {
        let Value { bits, mut lineage, .. } = self.cells[index_of(cell)]?;
        if matches!(cell, Cell::Predicate(_) | Cell::UniformPredicate(_)) {
            lineage = Lineage {
                comparisons: lineage.comparisons,
                is_estimate: lineage.is_estimate,
                ..Lineage::default()
            };
        }
        self.note_use(lineage);
        Some(bits)
    }

    fn constant(&mut self, bank: u8, offset: u32) -> Option<u32> {
        let parameter = (bank == 0).then_some(offset);
        self.note_use(Lineage { pointers: self.pointer_bit(parameter), parameter, ..Lineage::default() });
        self.replay.warp.constant(bank, offset)
    }

    fn special(&mut self, special: Special) -> Option<u32> {
        self.replay.warp.special(self.lane, special)
    }
}

impl<'r> State<'r> {
    pub fn new(replay: &'r Replay<'r>, lane: u32) -> Self {
        let (calls, local, loads, comparisons, used, decision) = Default::default();
        let (cells, shuffles, readable) = (vec![None; 528], Some(HashMap::new()), &[]);
        Self {
            replay,
            lane,
            cells,
            calls,
            local,
            shuffles,
            loads,
            comparisons,
            oddities: None,
            readable,
            used,
            decision,
        }
    }

    pub fn get(&self, cell: Cell) -> Option<u32> {
        self.cells[index_of(cell)].map(|value| value.bits)
    }

    pub fn set(&mut self, cell: Cell, bits: Option<u32>) {
        self.cells[index_of(cell)] = bits.map(|bits| Value { bits, ..Value::default() });
    }

    /// False if the cell is known to hold something else.
    pub fn learn(&mut self, cell: Cell, bits: u32) -> bool {
        match self.cells[index_of(cell)] {
            Some(value) if !value.lineage.is_estimate => value.bits == bits,
            _ => {
                self.set(cell, Some(bits));
                true
            }
        }
    }

    pub fn forget(&mut self, effects: &Effects) {
        effects.cells.iter().for_each(|&cell| self.set(cell, None));
        if effects.stores_locally {
            self.local.clear();
        }
        self.shuffles.take_if(|_| effects.shuffles);
    }

    /// Whether the real lane has the same in its own registers, but for those that `since` can have changed.
    pub fn agrees_with_lane(&self, since: &Effects) -> bool {
        (0..u8::MAX).map(Cell::Register).filter(|cell| !since.cells.contains(cell)).all(|cell| {
            let value = self.cells[index_of(cell)].filter(|it| !it.is_just_loaded && !it.lineage.is_estimate);
            value.is_none_or(|value| self.replay.warp.register(self.lane, cell) == Some(value.bits))
        })
    }

    fn note_use(&mut self, other: Lineage) {
        let (own, count) = &mut self.used;
        own.pointers |= other.pointers;
        own.parameter = own.parameter.or(other.parameter);
        own.wrapped = own.wrapped.or(other.wrapped);
        own.is_estimate |= other.is_estimate;
        other.loads.0.into_iter().for_each(|load| own.loads.add(load));
        other.comparisons.0.into_iter().for_each(|comparison| own.comparisons.add(comparison));
        own.oddity = own.oddity.max(other.oddity);
        *count += 1;
    }

    /// The result of `read`, and the lineage of what it has read.
    fn tracing<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> (T, Lineage) {
        self.used = Default::default();
        (read(self), self.used.0)
    }

    fn sources(&self, lineage: Lineage) -> Sources {
        let only = lineage.pointers.is_power_of_two().then(|| lineage.pointers.ilog2() as usize);
        Sources {
            pointer: only.map(|index| self.replay.pointers[index]),
            parameter: lineage.parameter,
            loads: lineage.loads.among(&self.loads).copied().collect(),
            wrapped_index: lineage.wrapped,
        }
    }

    /// Whether the lane runs the instruction, or takes the branch.
    pub fn decide(&mut self, step: &Step) -> Option<bool> {
        let (verdict, lineage) = self.tracing(|state| step.instruction.takes_effect(state));
        match verdict {
            _ if step.flow == Flow::Next => {}
            // An earlier branch must not pass for the one that has decided.
            None => self.decision = Lineage::default(),
            Some(_) if self.used.1 > 0 => self.decision = lineage,
            Some(_) => {}
        }
        verdict
    }

    /// The comparisons that decided the last branch, in the order in which they were made.
    pub fn deciding_comparisons(&self) -> Vec<Comparison> {
        let all = self.comparisons.as_deref().unwrap_or_default();
        let mut found: Vec<_> = self.decision.comparisons.among(all).cloned().collect();
        found.reverse();
        found
    }

    fn address(&mut self, access: Access) -> Option<(Space, u64, Lineage)> {
        let (address, lineage) = self.tracing(|state| access.address.evaluate(|it| state.cell(it.into())));
        let (space, address) = if access.space == Space::Generic {
            self.replay.warp.resolve(address?)
        } else {
            (access.space, address?)
        };
        Some((space, address, lineage))
    }

    /// For an instruction that the lane is about to run.
    pub fn bad_address(&mut self, step: &Step) -> Option<BadAddress> {
        (step.instruction.addressing_lanes() >> self.lane & 1 == 1).then_some(())?;
        step.instruction.guarded_accesses().into_iter().find_map(|(access, guard): (Access, Guard)| {
            let flag = if guard.predicate == Guard::ALWAYS.predicate {
                1
            } else {
                self.get(Cell::Predicate(guard.predicate))?
            };
            let (space, address, lineage) = self.address(access).filter(|_| (flag != 0) != guard.negated)?;
            let is_bad = self.replay.warp.is_bad(self.lane, space, address, access.size);
            is_bad.then(|| BadAddress {
                lane: self.lane,
                access,
                space,
                address,
                sources: self.sources(lineage),
            })
        })
    }

    /// Of all but the flow of control. `runs` is what [`Self::decide`] has said.
    pub fn run(&mut self, pc: CodeOffset, step: &Step, runs: Option<bool>) {
        let results = match step.accesses {
            _ if runs == Some(false) => return,
            Accesses::One(access) if access.kind != AccessKind::Load => {
                self.store(step.instruction, access, runs)
            }
            _ if runs.is_none() || step.is_relocated => None,
            Accesses::One(access) if step.instruction.is_plain_load() => self.load(step.instruction, access),
            Accesses::None if step.instruction.is_shuffle() => self.shuffle(pc, step.instruction),
            Accesses::None if self.oddities.is_some() && step.instruction.real_result().is_some() => {
                self.estimate(pc, step.instruction).or_else(|| self.compute(step.instruction))
            }
            Accesses::None => self.compute(step.instruction),
            _ => None,
        };
        self.shuffles.take_if(|_| runs.is_none() && step.instruction.is_shuffle());
        step.writes.iter().for_each(|&cell| self.set(cell, None));
        results.into_iter().flatten().for_each(|(cell, value)| self.cells[index_of(cell)] = Some(value));
    }

    fn compute(&mut self, instruction: Instruction) -> Option<Vec<(Cell, Value)>> {
        let (outcome, mut lineage) = self.tracing(|state| instruction.compute(state));
        let outcome = outcome.filter(|_| lineage.is_estimate || !instruction.is_approximate())?;
        let is_copy = instruction.as_copy().is_some() || instruction.is_constant_load();
        lineage.parameter.take_if(|_| !is_copy);
        lineage.is_estimate |= instruction.starts_division();
        lineage.wrapped = outcome.wrapped.or(lineage.wrapped.filter(|_| outcome.compared.is_none()));
        if !instruction.is_logic() && !is_copy {
            lineage.comparisons = Latest::default();
        }
        if self.comparisons.is_some() {
            self.note_comparison(instruction, &outcome, &mut lineage);
        }
        let value = |((cell, bits), word): ((Cell, u32), u32)| {
            let parameter = lineage.parameter.map(|first| first + 4 * word);
            // One load of a constant can bring two arguments.
            let pointers = if parameter.is_some() { self.pointer_bit(parameter) } else { lineage.pointers };
            (cell, Value { bits, lineage: Lineage { parameter, pointers, ..lineage }, is_just_loaded: false })
        };
        Some(instruction.results(&outcome).zip(0..).map(value).collect())
    }

    fn estimate(&mut self, pc: CodeOffset, instruction: Instruction) -> Option<Vec<(Cell, Value)>> {
        let (found, mut lineage) = self.tracing(|state| instruction.calculate(state));
        let (calculations, outcome) = found?;
        let odd =
            calculations.into_iter().filter(|it| !it.result.is_finite()).max_by_key(|it| it.result.is_nan());
        match odd {
            None => lineage.oddity = None,
            // An infinity does not explain a NaN that another operand has brought.
            Some(calculation)
                if calculation.is_birth()
                    || lineage.oddity.is_none_or(|it| !it.is_nan && calculation.result.is_nan()) =>
            {
                let is_odd = |load: &&Load| {
                    let formats = [Real::Half, Real::BFloat16, Real::Float, Real::Double].into_iter();
                    formats
                        .filter(|it| it.size() == load.size)
                        .any(|it| !it.decode(load.value as u64).is_finite())
                };
                let inherited_from = lineage.loads.among(&self.loads).find(is_odd).copied();
                let stack = [pc].into_iter().chain(self.calls.iter().rev().copied()).collect();
                lineage.oddity =
                    self.note_oddity(Oddity { lane: self.lane, stack, calculation, inherited_from });
            }
            Some(_) => {}
        }
        let lineage = Lineage { is_estimate: true, parameter: None, pointers: 0, ..lineage };
        Some(
            instruction
                .results(&outcome)
                .map(|(cell, bits)| (cell, Value { bits, lineage, is_just_loaded: false }))
                .collect(),
        )
    }

    fn note_oddity(&mut self, oddity: Oddity) -> Option<OddityId> {
        let all = self.oddities.as_mut()?;
        let id = OddityId { is_nan: oddity.calculation.result.is_nan(), index: all.len() as u32 };
        all.push(oddity);
        Some(id)
    }

    fn oddity_of(&self, value: Value) -> Option<&Oddity> {
        self.oddities.as_ref()?.get(value.lineage.oddity?.index as usize)
    }

    /// For a lane that is about to store `cell`.
    pub fn story_of(&mut self, step: &Step, cell: Cell) -> Story {
        let accesses = step.instruction.guarded_accesses();
        let address = accesses.first().and_then(|(access, _)| self.address(*access));
        let (all, stored) = (self.oddities.as_deref().unwrap_or_default(), self.cells[index_of(cell)]);
        let traced = stored.and_then(|it| self.oddity_of(it));
        let is_constant = stored.is_some_and(|it| !it.lineage.is_estimate && it.lineage.loads.0[0] == 0);
        Story {
            oddity: traced.or(all.iter().rfind(|it| is_constant && it.lane == self.lane)).cloned(),
            is_traced: traced.is_some(),
            sources: address.map(|(.., lineage)| self.sources(lineage)).unwrap_or_default(),
        }
    }

    fn pointer_bit(&self, parameter: Option<u32>) -> u64 {
        let mut starts = self.replay.pointers.iter().take(64);
        parameter
            .and_then(|offset| starts.position(|&start| offset & !7 == start))
            .map_or(0, |index| 1 << index)
    }

    fn note_comparison(
        &mut self,
        instruction: Instruction,
        outcome: &Outcome,
        lineage: &mut Lineage,
    ) -> Option<()> {
        let numbers = outcome.compared?;
        let sides = [0, 1].map(|side| self.tracing(|state| instruction.read_compared(side, state)).1);
        // A test of a truth value only passes on the comparison that made it.
        (sides[0].comparisons.0[0] == 0
            || numbers[1] != Number::Signed(0) && numbers[1] != Number::Unsigned(0))
        .then_some(())?;
        let mut comparison = [0, 1].map(|side| (numbers[side], self.sources(sides[side])));
        let (lower, all) = (instruction.lower_comparison(), self.comparisons.as_ref()?);
        let replaced =
            lower.and_then(|cell| self.cells[index_of(cell)]).map_or(0, |it| it.lineage.comparisons.0[0]);
        if lower.is_some() {
            for ((upper, sources), (low, low_sources)) in
                comparison.iter_mut().zip(all.get(replaced.checked_sub(1)? as usize)?)
            {
                (*upper, *sources) = (upper.above(*low), low_sources.clone());
            }
        }
        let joined = self.tracing(|state| instruction.read_compared(2, state)).1;
        let all = self.comparisons.as_mut()?;
        all.push(comparison);
        lineage.comparisons = joined.comparisons;
        lineage.comparisons.add(all.len() as u32);
        Some(())
    }

    fn load(&mut self, instruction: Instruction, access: Access) -> Option<Vec<(Cell, Value)>> {
        let ((first, _), (space, address, from)) = (access.result?, self.address(access)?);
        let cells = (first..u8::MAX).map(Cell::Register);
        if !self.readable.contains(&space) {
            let stored = |(cell, word): (Cell, u64)| {
                let value = self.local.load(word + address % 4, access.size.min(4))?;
                Some((cell, Value { bits: instruction.widened(value.bits), ..value }))
            };
            return (space == Space::Local)
                .then(|| cells.zip(words_of(address, access.size)).filter_map(stored).collect());
        }
        if space == Space::Global {
            let mut exchange = self.replay.exchange.borrow_mut();
            (!words_of(address, access.size).any(|word| exchange.stored.contains(&word))).then_some(())?;
            exchange.read.extend(words_of(address, access.size));
        }
        let (mut bytes, size) = ([0; 16], access.size);
        self.replay.warp.read(self.lane, space, address, bytes.get_mut(..size.into())?)?;
        let words = bytes.as_chunks().0.iter().map(|&word| instruction.widened(u32::from_le_bytes(word)));
        let words: Vec<u32> = words.take(size.div_ceil(4).into()).collect();
        let value =
            if size >= 8 { i64::from_le_bytes(*bytes.first_chunk()?) } else { words[0].cast_signed().into() };
        self.loads.push(Load { space, address, size, value, pointer: self.sources(from).pointer });
        let mut lineage = Lineage::default();
        lineage.loads.add(self.loads.len() as u32);
        Some(
            cells
                .zip(words)
                .map(|(cell, bits)| (cell, Value { bits, lineage, is_just_loaded: true }))
                .collect(),
        )
    }

    /// Also an atomic, whose result is never known.
    fn store(
        &mut self,
        instruction: Instruction,
        access: Access,
        runs: Option<bool>,
    ) -> Option<Vec<(Cell, Value)>> {
        match self.address(access) {
            Some((Space::Global, address, _)) => {
                let exchange = &mut *self.replay.exchange.borrow_mut();
                for word in words_of(address, access.size) {
                    exchange.is_outdated |= exchange.stored.insert(word) && exchange.read.contains(&word);
                }
            }
            Some((Space::Local, address, _)) => {
                let is_plain = runs.is_some() && access.kind == AccessKind::Store && access.size <= 16;
                for (word, at) in (0..).zip(words_of(address, access.size)) {
                    let value = instruction
                        .stored_cell(word)
                        .map_or(Some(Value::default()), |it| self.cells[index_of(it)]);
                    self.local.store(at + address % 4, access.size.min(4), value.filter(|_| is_plain));
                }
            }
            None if matches!(access.space, Space::Local | Space::Generic) => self.local.clear(),
            _ => {}
        }
        None
    }

    fn shuffle(&mut self, pc: CodeOffset, instruction: Instruction) -> Option<Vec<(Cell, Value)>> {
        let shuffle = instruction.as_shuffle(self)?;
        let count = self.shuffles.as_mut()?.entry(pc).or_default();
        let (turn, exchange) =
            (std::mem::replace(count, *count + 1), &mut *self.replay.exchange.borrow_mut());
        if let Some(offer) = shuffle.offered.map_or(Some(Value::default()), |cell| self.cells[index_of(cell)])
        {
            // The other lanes have lists of their own.
            let (loads, comparisons, oddity) = Default::default();
            let lineage = Lineage { loads, comparisons, oddity, ..offer.lineage };
            let value = Value { lineage, is_just_loaded: true, ..offer };
            exchange.offers.insert((pc, turn, self.lane), (value, self.oddity_of(offer).cloned()));
            exchange.is_outdated |= exchange.wanted.remove(&(pc, turn, self.lane));
        }
        let (wanted, result) =
            ((pc, turn, shuffle.from?), instruction.results(&Outcome::default()).next()?.0);
        let offer = exchange.offers.get(&wanted).cloned();
        exchange.wanted.extend(offer.is_none().then_some(wanted));
        let (mut value, oddity) = offer.filter(|_| matches!(result, Cell::Register(_)))?;
        value.lineage.oddity = oddity.and_then(|it| self.note_oddity(it));
        Some(vec![(result, value)])
    }
}
