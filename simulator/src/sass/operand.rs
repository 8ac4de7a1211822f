//! The operands of an instruction.

use super::Names;

/// A general register, or a uniform one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Register {
    Zero,
    General(u8),
    Uniform(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Predicate {
    True,
    General(u8),
    Uniform(u8),
}

/// What is done to a value as it is read. The meaning depends on the instruction's type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Signs {
    pub negates: bool,
    pub inverts: bool,
    pub is_absolute: bool,
    /// `.H0_H0` or `.H1_H1`: the half that stands for both.
    pub half: Option<u8>,
}

/// The sum between brackets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    /// Each with whether it is a pair.
    pub registers: [(Register, bool); 2],
    pub offset: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Special {
    ThreadIndex(usize),
    BlockIndex(usize),
    Lane,
    /// The block's place in its cluster.
    ClusterRank,
    /// The upper half of the generic address of shared memory.
    SharedWindow,
    SharedSize,
    StackLimit,
    Clock,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operand {
    Register(Register, Signs),
    /// With whether it is negated.
    Predicate(Predicate, bool),
    Integer(u64),
    Float(f64),
    Constant(u8, Address, Signs),
    Memory(Address),
    Special(Special),
    ConvergenceBarrier(usize),
    /// `PR`
    AllPredicates,
}

impl Register {
    /// For the later words of a wide value.
    pub fn plus(self, words: usize) -> Self {
        match self {
            Self::Zero => Self::Zero,
            Self::General(number) => Self::General(number + words as u8),
            Self::Uniform(number) => Self::Uniform(number + words as u8),
        }
    }
}

fn register(text: &str) -> Option<Register> {
    Some(match text {
        "RZ" | "URZ" | "SRZ" => Register::Zero,
        _ if text.starts_with("UR") => Register::Uniform(text[2..].parse().ok()?),
        _ => Register::General(text.strip_prefix('R')?.parse().ok()?),
    })
}

fn predicate(text: &str) -> Option<Predicate> {
    Some(match text {
        "PT" | "UPT" => Predicate::True,
        _ if text.starts_with("UP") => Predicate::Uniform(text[2..].parse().ok()?),
        _ => Predicate::General(text.strip_prefix('P')?.parse().ok()?),
    })
}

fn integer(text: &str) -> Option<u64> {
    let magnitude = u64::from_str_radix(text.trim_start_matches('-').strip_prefix("0x")?, 16).ok()?;
    Some(if text.starts_with('-') { magnitude.wrapping_neg() } else { magnitude })
}

fn address(text: &str) -> Option<Address> {
    let mut address = Address { registers: [(Register::Zero, false); 2], offset: 0 };
    let mut free = address.registers.iter_mut();
    for term in text.split('+') {
        match register(term.trim_end_matches(".64")) {
            Some(register) => *free.next()? = (register, term.ends_with(".64")),
            None => address.offset = integer(term)?,
        }
    }
    Some(address)
}

fn special(name: &str) -> Option<Special> {
    let axis = |letter| ["X", "Y", "Z"].iter().position(|&axis| axis == letter);
    Some(match name.split_once('.') {
        Some(("TID", letter)) => Special::ThreadIndex(axis(letter)?),
        Some(("CTAID", letter)) => Special::BlockIndex(axis(letter)?),
        _ if name == "LANEID" => Special::Lane,
        _ if name == "CgaCtaId" => Special::ClusterRank,
        _ if name == "SWINHI" => Special::SharedWindow,
        _ if name == "SMEMSZ" => Special::SharedSize,
        _ if name == "GLOBALTIMERLO" => Special::Clock,
        _ if name == "LMEMHIOFF" => Special::StackLimit,
        _ => return None,
    })
}

/// `(name)`, or `((function + .L_x_0@srel))`, which is the label's address.
fn named(text: &str, names: Names) -> Option<u64> {
    let inner = text.trim_matches(['(', ')']);
    match inner.split_once(" + ") {
        Some((_, label)) if label.ends_with("@srel") => names(label.trim_end_matches("@srel")),
        Some((name, offset)) => Some(names(name)? + integer(offset)?),
        None => names(inner),
    }
}

impl Operand {
    pub fn parse(text: &str, names: Names) -> Option<Self> {
        let half = [".H0_H0", ".H1_H1"].iter().position(|suffix| text.contains(suffix)).map(|it| it as u8);
        let text = &[".reuse", ".H0_H0", ".H1_H1"]
            .iter()
            .fold(text.to_owned(), |text, suffix| text.replace(suffix, ""))[..];
        let bare = text.trim_start_matches(['-', '~', '!']).trim_matches('|');
        let signs = Signs {
            negates: text.starts_with('-'),
            inverts: text.starts_with('~'),
            is_absolute: text.ends_with('|'),
            half,
        };
        Some(if let Some(register) = register(bare) {
            Self::Register(register, signs)
        } else if text == "PR" {
            Self::AllPredicates
        } else if let Some(predicate) = predicate(bare) {
            Self::Predicate(predicate, text.starts_with('!'))
        } else if let Some(value) = integer(text) {
            Self::Integer(value)
        } else if let Some(name) = text.strip_prefix('`') {
            Self::Integer(named(name, names)?)
        } else if let Some(name) = text.strip_prefix("32@lo") {
            Self::Integer(named(name, names)? & 0xffff_ffff)
        } else if let Some(name) = text.strip_prefix("32@hi") {
            Self::Integer(named(name, names)? >> 32)
        } else if let Some((bank, rest)) = bare.strip_prefix("c[").and_then(|rest| rest.split_once("][")) {
            Self::Constant(integer(bank)? as u8, address(rest.strip_suffix(']')?)?, signs)
        } else if let Some((_cache_policy, sum)) = text.strip_suffix(']').and_then(|it| it.rsplit_once('[')) {
            Self::Memory(address(sum)?)
        } else if let Some(name) = text.strip_prefix("SR_") {
            Self::Special(special(name)?)
        } else if let Some(number) = text.strip_prefix('B') {
            Self::ConvergenceBarrier(number.parse().ok()?)
        } else {
            Self::Float(text.replace("QNAN", "NAN").parse().ok()?)
        })
    }

    pub fn signs(self) -> Signs {
        match self {
            Self::Register(_, signs) | Self::Constant(.., signs) => signs,
            _ => Signs::default(),
        }
    }

    pub fn is_predicate(&self) -> bool {
        matches!(self, Self::Predicate(..))
    }
}
