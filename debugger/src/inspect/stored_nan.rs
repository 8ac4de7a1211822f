//! A NaN or an infinity that a lane is about to store, and how it has come about.

use std::fmt;

use itertools::Itertools;
use warpscope_backend::Memory;
use warpscope_cubin::StoredReal;
use warpscope_cubin::replay::{Load, Oddity};
use warpscope_cubin::sass::{Guard, Instruction, Real};

use super::frame::general;
use crate::inspect::{GpuThread, Lane, PARAMETER_WINDOW};
use crate::program::{CodeAddress, SourceLocation};

#[derive(Clone, Debug)]
pub struct StoredNan {
    pub thread: GpuThread,
    pub place: SourceLocation,
    pub format: Real,
    pub value: f64,
    pub is_shared: bool,
    /// Not known where a warp stores a matrix together.
    pub address: Option<u64>,
    /// As `element 300 of out`.
    pub element: Option<String>,
    /// As `the square root of -1`, and where that is.
    pub origin: Option<(String, SourceLocation)>,
}

impl StoredNan {
    pub fn kind(&self) -> &'static str {
        if self.value.is_nan() { "NaN" } else { "infinity" }
    }

    pub fn space(&self) -> &'static str {
        if self.is_shared { "shared" } else { "global" }
    }
}

impl fmt::Display for StoredNan {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { thread, place, format, value, element, origin, .. } = self;
        let target = element.clone().unwrap_or(format!("{} memory", self.space()));
        write!(out, "{thread} is about to store {value} as a {} to {target}, in {place}", format.name())?;
        origin.iter().try_for_each(|(how, place)| write!(out, ". It is {how}, at {}", place.position()))
    }
}

/// A float's digits are all that most numbers have.
fn number(value: f64) -> String {
    let is_plain = value == 0.0 || (1e-4..1e9).contains(&value.abs()) || !value.is_finite();
    match (f64::from(value as f32) == value, is_plain) {
        (true, true) => (value as f32).to_string(),
        (true, false) => format!("{:e}", value as f32),
        (false, true) => value.to_string(),
        (false, false) => format!("{value:e}"),
    }
}

impl Lane<'_> {
    /// The first of `reals` for which `is_odd`, if the lane is about to store it where others can see it.
    pub(crate) fn odd_real(
        &self,
        store: Instruction,
        reals: &[StoredReal],
        is_odd: impl Fn(f64) -> bool,
    ) -> Option<(StoredReal, f64)> {
        let (access, _) = *store.guarded_accesses().first()?;
        let value_of = |&real: &StoredReal| {
            let word = |index| self.register(general(real.register.0 + index)).ok().map(u64::from);
            let high = if real.format == Real::Double { word(1)? } else { 0 };
            Some((real, real.format.decode((high << 32 | word(0)?) >> (8 * real.register.1))))
        };
        let found = reals.iter().filter_map(value_of).find(|&(_, value)| is_odd(value))?;
        (self.passes(store.guard())? && !matches!(self.operand_of(access)?.0, Memory::Local(_)))
            .then_some(found)
    }

    pub(crate) fn stored_nan(
        &self,
        store: Instruction,
        (real, value): (StoredReal, f64),
    ) -> Option<StoredNan> {
        let (here, (access, _)) = (self.address_of(self.pc())?, *store.guarded_accesses().first()?);
        let (memory, _) = self.operand_of(access)?;
        let target = self.target_of(store, (access, Guard::ALWAYS)).filter(|_| !store.moves_matrices());
        let address = target.map(|(_, start)| start + u64::from(real.offset));
        let story = self.story_of_store(real.register.0);
        let origin = story.as_ref().and_then(|story| {
            let oddity = story.oddity.as_ref()?;
            let place_of = |&offset| self.machine.program.users_place(CodeAddress { offset, ..here });
            let place = oddity.stack.iter().map(place_of).find_or_first(SourceLocation::is_users)?;
            Some((self.explain(oddity, story.is_traced), place))
        });
        let element = story.zip(address).and_then(|(story, address)| {
            self.element_at(story.sources.pointer?, address, real.format.size())
        });
        let (place, is_shared) = (self.machine.program.users_place(here), memory != Memory::Global);
        Some(StoredNan {
            thread: self.thread(),
            place,
            format: real.format,
            value,
            is_shared,
            address,
            element,
            origin,
        })
    }

    /// `pointer` is an offset among the kernel's parameters.
    fn element_at(&self, pointer: u32, address: u64, size: u8) -> Option<String> {
        let start = u64::from_le_bytes(
            self.read_exact(PARAMETER_WINDOW + u64::from(pointer), 8).ok()?.try_into().ok()?,
        );
        let parameters = self.with_kernel(|kernel| kernel.parameters.clone())?;
        let index = parameters.iter().rposition(|it| it.offset <= pointer)?;
        let name = self.described_arguments().into_iter().nth(index)?.name.unwrap_or(format!("param{index}"));
        let base = match pointer - parameters[index].offset {
            0 if parameters[index].size == 8 => name,
            offset => format!("the pointer at byte {offset} of {name}"),
        };
        Some(format!("element {} of {base}", address.checked_sub(start)? / u64::from(size)))
    }

    fn explain(&self, Oddity { lane, calculation, inherited_from, .. }: &Oddity, is_traced: bool) -> String {
        // A square root starts with its reciprocal, which is not what the user wrote.
        let pattern = match calculation.pattern.strip_prefix("1 / the") {
            Some(_) if calculation.result.is_nan() => &calculation.pattern[4..],
            _ => calculation.pattern,
        };
        let fill = |letter: char| match "ABC".find(letter) {
            Some(index) => number(calculation.operands[index]),
            None => letter.into(),
        };
        let text: String = pattern.chars().map(fill).collect();
        let loaded = |&Load { address, size, pointer, .. }: &Load| {
            pointer.and_then(|it| self.element_at(it, address, size)).unwrap_or(format!("{address:#x}"))
        };
        let text = match (calculation.is_birth(), inherited_from) {
            (true, _) if calculation.result.is_nan() => text,
            (true, _) => format!("{text}, which no {} can hold", calculation.format.name()),
            (false, Some(load)) => {
                format!("{text}, with an input from {} that was like that already", loaded(load))
            }
            (false, None) => format!("{text}, with an input that was like that already"),
        };
        let text = match *lane == self.index {
            true => text,
            false => format!("{text}, in thread {}", self.sibling(*lane).thread().thread),
        };
        if is_traced { text } else { format!("probably {text}") }
    }
}
