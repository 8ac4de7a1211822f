//! A result: its type and its bytes, and how they are printed.

use std::fmt::{self, Write};

use super::arithmetic::{Number, low_bits};
use super::types::{Member, Type};
use super::{ExpressionError, NamedValue, Result};
use crate::inspect::Lane;
use crate::program::printable;

/// The most bytes that one value may have.
pub(super) const MAX_SIZE: u64 = 1 << 16;
const MAX_PRINTED_PARTS: usize = 200;
const MAX_NESTING: usize = 20;
const MAX_BASE_NESTING: usize = 8;

#[derive(Clone, derive_more::Debug)]
#[debug("{self}")]
pub struct Value {
    pub(super) of: Type,
    pub(super) bytes: Vec<u8>,
}

impl From<Number> for Value {
    fn from(number: Number) -> Self {
        match number {
            Number::Whole(value, kind) => Self::from_bits(Type::Whole(kind), value),
            Number::Float(value) => Self::from_bits(Type::Float, value.to_bits().into()),
            Number::Double(value) => Self::from_bits(Type::Double, value.to_bits().into()),
        }
    }
}

impl From<bool> for Value {
    fn from(truth: bool) -> Self {
        Self::from_bits(Type::Bool, truth.into())
    }
}

fn bits_of(bytes: &[u8]) -> i128 {
    bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | i128::from(byte))
}

fn child(name: String, value: Result<Value>) -> NamedValue {
    NamedValue { name, is_argument: false, value }
}

impl Value {
    pub(super) fn from_bits(of: Type, bits: i128) -> Self {
        Self { bytes: bits.to_le_bytes()[..of.size().min(16) as usize].to_vec(), of }
    }

    /// The value of `member`, from the bytes of its extent.
    pub(super) fn of_member(member: &Member, bytes: Vec<u8>) -> Self {
        let Some((lowest, width)) = member.bits else { return Self { of: member.of.clone(), bytes } };
        let is_signed = member.of.integer().is_some_and(|kind| kind.is_signed);
        Self::from_bits(member.of.clone(), low_bits(bits_of(&bytes) >> lowest, width, is_signed))
    }

    pub(super) fn bits(&self) -> i128 {
        bits_of(&self.bytes)
    }

    pub(super) fn number(&self) -> Option<Number> {
        let bits = || self.bits();
        Some(match &self.of {
            Type::Narrow(format) => Number::Float(format.decode(bits() as u16)),
            Type::Float => Number::Float(f32::from_bits(bits() as u32)),
            Type::Double => Number::Double(f64::from_bits(bits() as u64)),
            other => other.integer().map(|kind| Number::whole(bits(), kind))?,
        })
    }

    /// `of` is no narrow float.
    pub(super) fn cast(number: Number, of: &Type) -> Self {
        match of {
            Type::Bool => number.is_true().into(),
            Type::Float => Number::Float(number.to_f32()).into(),
            Type::Double => Number::Double(number.to_f64()).into(),
            _ => Self::from_bits(of.clone(), number.truncated()),
        }
    }

    pub(super) fn converted_to(&self, of: &Type) -> Result<Self> {
        let is_castable = matches!(of, Type::Float | Type::Double) || of.integer().is_some();
        match self.number() {
            _ if self.of.is_same(of) && self.of.size() == of.size() => Ok(self.clone()),
            Some(number) if is_castable => Ok(Self::cast(number, of)),
            _ => Err(ExpressionError::WrongType {
                action: "convert that to",
                of: format!("a `{}`", of.name()),
            }),
        }
    }

    pub fn type_name(&self) -> String {
        self.of.name()
    }

    /// Whether it is an array, a struct, or a pointer that can be followed.
    pub fn has_children(&self) -> bool {
        match &self.of {
            Type::Pointer(target) | Type::Reference(target) => {
                !matches!(**target, Type::Void) && self.bits() != 0
            }
            other => matches!(other, Type::Array(..) | Type::Record(_)),
        }
    }

    /// Its elements, its members or what it points to, each named by an expression that starts from `name`.
    pub fn children(&self, name: &str, lane: &Lane) -> Vec<NamedValue> {
        let (Type::Pointer(target) | Type::Reference(target)) = &self.of else {
            return self.members(name, ".", 0);
        };
        let is_pointer = matches!(self.of, Type::Pointer(_));
        match self.pointed_to(target, lane) {
            Ok(record @ Self { of: Type::Record(_), .. }) => {
                record.members(name, if is_pointer { "->" } else { "." }, 0)
            }
            other if is_pointer => vec![child(format!("{name}[0]"), other)],
            other => vec![child(format!("(&{name})[0]"), other)],
        }
    }

    /// The members of base classes count as the record's own.
    fn members(&self, name: &str, dot: &str, nesting: usize) -> Vec<NamedValue> {
        let of_part = |(index, (member, part)): (usize, (Option<&str>, Self))| match (member, &self.of) {
            (_, Type::Array(..)) => vec![child(format!("{name}[{index}]"), Ok(part))],
            (Some(member), _) => vec![child(format!("{name}{dot}{}", printable(member)), Ok(part))],
            (None, _) => part.members(name, dot, nesting + 1),
        };
        self.parts().filter(|_| nesting < MAX_BASE_NESTING).enumerate().flat_map(of_part).collect()
    }

    fn pointed_to(&self, of: &Type, lane: &Lane) -> Result<Self> {
        let address = self.bits() as u64;
        if of.size() > MAX_SIZE {
            return Err(ExpressionError::TooLarge(of.size()));
        }
        let bytes = lane.read_exact(address, of.size() as usize);
        Ok(Self { of: of.clone(), bytes: bytes.map_err(|_| ExpressionError::Unreadable(address))? })
    }

    /// Of a pointer, an array of the first `limit` elements, or of as many as can be read. An untyped one
    /// points to words. Any other value stays as it is.
    pub fn as_array(&self, lane: &Lane, limit: u64) -> Result<Self> {
        let Type::Pointer(target) = &self.of else { return Ok(self.clone()) };
        let element = if matches!(**target, Type::Void) { Type::UNSIGNED } else { Type::clone(target) };
        let read = |length| self.pointed_to(&element.clone().array(length), lane);
        read(limit).or_else(|_| {
            let readable = Vec::from_iter(1..limit).partition_point(|&length| read(length).is_ok());
            read(readable.max(1) as u64)
        })
    }

    /// The numbers in it, in rows: one for each element of an array of arrays or structs, and otherwise one.
    pub fn rows(&self) -> Vec<Vec<Self>> {
        let mut budget = 4 * MAX_SIZE;
        match &self.of {
            Type::Array(element, _) if matches!(**element, Type::Array(..) | Type::Record(_)) => {
                self.parts().map(|(_, row)| row.numbers(0, &mut budget)).collect()
            }
            _ => vec![self.numbers(0, &mut budget)],
        }
    }

    /// The budget is as in [`Self::has_number`].
    fn numbers(&self, nesting: usize, budget: &mut u64) -> Vec<Self> {
        *budget = budget.saturating_sub(1);
        match self.number() {
            Some(_) => vec![self.clone()],
            None if *budget == 0 || nesting > MAX_NESTING => Vec::new(),
            None => self.parts().flat_map(|(_, part)| part.numbers(nesting + 1, budget)).collect(),
        }
    }

    /// Cheap, and may deny it for equal values whose types were found at different instructions.
    pub(super) fn is_same(&self, other: &Self) -> bool {
        self.bytes == other.bytes && self.of.is_same(&other.of)
    }

    /// `None` for an array or a struct.
    pub fn as_f64(&self) -> Option<f64> {
        self.number().map(Number::to_f64)
    }

    /// `Some` for an integer, a character, a truth value, an enumerator or a pointer.
    pub fn as_i128(&self) -> Option<i128> {
        self.of.integer().and(self.number()).map(Number::truncated)
    }

    /// Of an array that is a whole number of them.
    pub(crate) fn as_words(&self) -> Option<Vec<u64>> {
        let (Type::Array(..), (words, [])) = (&self.of, self.bytes.as_chunks()) else { return None };
        Some(words.iter().map(|&word| u64::from_le_bytes(word)).collect())
    }

    /// Looks at every element and member, also those that are not printed.
    pub fn has_nan(&self) -> bool {
        self.has_number(f64::is_nan, 0, &mut { 4 * MAX_SIZE })
    }

    pub fn has_infinity(&self) -> bool {
        self.has_number(f64::is_infinite, 0, &mut { 4 * MAX_SIZE })
    }

    /// The budget ends the search in a type that damage has made endless.
    fn has_number(&self, test: fn(f64) -> bool, nesting: usize, budget: &mut u64) -> bool {
        if *budget == 0 || nesting > MAX_NESTING {
            return false;
        }
        *budget -= 1;
        match self.as_f64() {
            Some(number) => test(number),
            None => self.parts().any(|(_, part)| part.has_number(test, nesting + 1, budget)),
        }
    }

    pub(super) fn slice(&self, offset: u64, length: u64) -> Option<&[u8]> {
        self.bytes.get(usize::try_from(offset).ok()?..)?.get(..usize::try_from(length).ok()?)
    }

    /// An array's elements, or a record's members with their names.
    fn parts(&self) -> Box<dyn Iterator<Item = (Option<&str>, Self)> + '_> {
        match &self.of {
            Type::Array(element, _) => Box::new(
                (self.bytes.chunks_exact(element.size().max(1) as usize))
                    .map(|bytes| (None, Self { of: Type::clone(element), bytes: bytes.to_vec() })),
            ),
            Type::Record(record) => Box::new(record.members().iter().filter_map(|member| {
                let bytes = self.slice(member.offset, member.extent())?.to_vec();
                Some((member.name.as_deref(), Self::of_member(member, bytes)))
            })),
            _ => Box::new(std::iter::empty()),
        }
    }

    fn print(&self, out: &mut fmt::Formatter, nesting: usize, budget: &mut usize) -> fmt::Result {
        match (&self.of, self.number()) {
            (Type::Void, _) => out.write_str("<unknown type>"),
            (_, Some(Number::Float(value))) => print_real(out, value),
            (_, Some(Number::Double(value))) => print_real(out, value),
            (of, Some(Number::Whole(value, kind))) => match of {
                Type::Bool if value <= 1 => write!(out, "{}", value == 1),
                Type::Char(_) if (32..127).contains(&value) => {
                    write!(out, "{value} {:?}", value as u8 as char)
                }
                Type::Pointer(_) => write!(out, "{value:#x}"),
                Type::Reference(_) => write!(out, "@{value:#x}"),
                Type::Enumeration(_, all) => match all.iter().find(|(_, known)| *known == value) {
                    Some((name, _)) => out.write_str(&printable(name)),
                    None => write!(out, "{value}"),
                },
                _ if kind.is_signed => write!(out, "{value}"),
                _ => write!(out, "{}", value as u128),
            },
            (_, None) => self.print_parts(out, nesting, budget),
        }
    }

    fn print_parts(&self, out: &mut fmt::Formatter, nesting: usize, budget: &mut usize) -> fmt::Result {
        out.write_char('{')?;
        for (index, (name, part)) in self.parts().enumerate() {
            out.write_str(if index == 0 { "" } else { ", " })?;
            if *budget == 0 || nesting > MAX_NESTING {
                return out.write_str("...}");
            }
            *budget -= 1;
            if let Some(name) = name {
                write!(out, "{} = ", printable(name))?;
            }
            part.print(out, nesting + 1, budget)?;
        }
        out.write_char('}')
    }
}

/// The fewest digits that read back as the same number.
fn print_real<T: Copy + Into<f64> + fmt::Display + fmt::LowerExp>(
    out: &mut fmt::Formatter,
    value: T,
) -> fmt::Result {
    match value.into().abs() {
        magnitude if magnitude.is_nan() => out.write_str("nan"),
        0.0 | 1e-5..1e16 => write!(out, "{value}"),
        _ => write!(out, "{value:e}"),
    }
}

/// A precision, as in `{:.8}`, is the most elements and members to print.
impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut budget = out.precision().unwrap_or(MAX_PRINTED_PARTS);
        self.print(out, 0, &mut budget)
    }
}
