//! Turns a line of nvdisasm's text into an instruction that is quick to run.

mod operand;
mod operation;

use half::f16;

pub use self::operand::{Address, Operand, Predicate, Register, Signs, Special};
pub use self::operation::{Comparison, Float, Flow, Integer, Number, Operation, Part, Space, Width};

/// Gives the address of a label or a symbol.
pub type Names<'a> = &'a dyn Fn(&str) -> Option<u64>;

#[derive(Clone, Debug, PartialEq)]
pub struct Instruction {
    pub guard: Operand,
    pub operation: Operation,
    /// As in the text, so results come first.
    pub operands: Box<[Operand]>,
}

impl Instruction {
    /// `None` if any part of it is unknown.
    pub fn parse(text: &str, names: Names) -> Option<Self> {
        let (guard, text) =
            text.strip_prefix('@').and_then(|rest| rest.split_once(' ')).unwrap_or(("PT", text));
        let (mnemonic, rest) = text.split_once(' ').unwrap_or((text, ""));
        // Only these have no comma between their operands.
        let separator = if mnemonic.starts_with("RET") || mnemonic == "BRX" { " " } else { ", " };
        let words = rest.split(separator).map(str::trim).filter(|word| !word.is_empty());
        let mut operands = words.map(|word| Operand::parse(word, names)).collect::<Option<Box<_>>>()?;
        // Without a descriptor, only the modifier says that an address has 64 bits.
        for operand in
            operands.iter_mut().filter(|_| mnemonic.split('.').any(|it| it == "E") && !rest.contains(".U32"))
        {
            if let Operand::Memory(Address { registers: [(_, is_pair), _], .. }) = operand {
                *is_pair = true;
            }
        }
        let guard = Operand::parse(guard, names)?;
        if let Some(operands) = pair_of_halves(&operands).filter(|_| mnemonic.starts_with("HFMA2")) {
            return Some(Self { guard, operation: Operation::Move(1), operands });
        }
        let operation = match (Operation::parse(mnemonic)?, &*operands) {
            // Half of all that `-G` emits.
            (Operation::Move(_), [to, from]) if to == from => Operation::Nothing,
            (Operation::Flow(Flow::Branch), [_, _, ..]) => return None,
            (operation, _) => operation,
        };
        Some(Self { guard, operation, operands })
    }
}

/// The compiler loads small constants with a multiplication of halves that adds them to zero.
fn pair_of_halves(operands: &[Operand]) -> Option<Box<[Operand]>> {
    use Operand::{Float, Register as Of};
    let [result, Of(Register::Zero, _), Of(Register::Zero, _), Float(high), Float(low)] = *operands else {
        return None;
    };
    let bits = |value| u64::from(f16::from_f64(value).to_bits());
    Some([result, Operand::Integer(bits(high) << 16 | bits(low))].into())
}

#[test]
fn an_unknown_name_modifier_or_operand_is_never_guessed_at() {
    let parse = |text| Instruction::parse(text, &|_| None);
    assert!(parse("@!P0 ISETP.GE.U32.AND P0, PT, R1, c[0x0][0x28], PT").is_some());
    for text in
        ["HMMA.16816.F32 R4, R8, R2, R4", "FADD.SAT R0, R1, R2", "S2R R0, SR_CLOCKLO", "BRA `(nowhere)"]
    {
        assert_eq!(parse(text), None, "{text}");
    }
}
