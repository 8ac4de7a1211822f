//! Where the parts of an address lie in an instruction.

use super::address::Term;
use super::{AddressOperand, Instruction, Operand};

pub(super) const RZ: u8 = 255;

/// Set when the address has a uniform register, be it a summand or a descriptor.
pub(super) const HAS_UNIFORM: u32 = 91;

/// The first bit of the uniform register in loads, and in instructions whose data register takes that place.
pub(super) const LOAD_UNIFORM: u32 = 32;
pub(super) const STORE_UNIFORM: u32 = 64;

/// The positions that differ among the instructions with a 64-bit address.
#[derive(Clone, Copy)]
pub(super) struct WideLayout {
    pub uniform: u32,
    /// Set for `R2.64`, clear for `R2.U32`.
    pub base_is_pair: u32,
    /// Set for `desc[UR4][R2.64]`, where the uniform register holds a cache policy and is not added.
    pub is_descriptor: u32,
}

impl Instruction {
    /// Blackwell widens uniform register fields from six bits to eight, which displaces their neighbours.
    pub(super) fn has_wide_uniform_fields(&self) -> bool {
        self.sm >= 100
    }

    pub(super) fn register_at(&self, first_bit: u32) -> u8 {
        self.field(first_bit..first_bit + 8) as u8
    }

    pub(super) fn register_term(&self, first_bit: u32) -> Term {
        Term::single(Operand::Register(self.register_at(first_bit)), Operand::Register(RZ))
    }

    pub(super) fn base_pair(&self) -> Term {
        Term::pair(Operand::Register(self.register_at(24)), Operand::Register(RZ))
    }

    pub(super) fn uniform_term(&self, first_bit: u32) -> Term {
        let (register, zero) = self.uniform_and_zero(first_bit);
        Term::single(register, zero)
    }

    pub(super) fn uniform_at(&self, first_bit: u32) -> Operand {
        self.uniform_and_zero(first_bit).0
    }

    fn uniform_and_zero(&self, first_bit: u32) -> (Operand, Operand) {
        let (width, zero) = if self.has_wide_uniform_fields() { (8, 255) } else { (6, 63) };
        (Operand::Uniform(self.field(first_bit..first_bit + width) as u8), Operand::Uniform(zero))
    }

    /// The immediate of most instructions.
    pub(super) fn offset(&self) -> i64 {
        self.signed_field(40..64)
    }

    /// `[R2.64+UR4+0x10]`, `[R2.U32+UR4+0x10]`, `desc[UR4][R2.64+0x10]`, or `[R2+0x10]` where R2 starts a pair.
    pub(super) fn wide_address(&self, layout: WideLayout, offset: i64) -> AddressOperand {
        // Turing has no descriptors and uses the bit for something else.
        let is_descriptor = self.sm >= 80 && self.bit(layout.is_descriptor);
        if !self.bit(HAS_UNIFORM) || is_descriptor {
            return AddressOperand::wide(self.base_pair(), Term::default(), offset);
        }
        let base = if self.bit(layout.base_is_pair) { self.base_pair() } else { self.register_term(24) };
        let (uniform, zero) = self.uniform_and_zero(layout.uniform);
        AddressOperand::wide(base, Term::pair(uniform, zero), offset)
    }

    /// `[R2+UR4+0x10]`
    pub(super) fn narrow_address(&self, uniform: u32) -> AddressOperand {
        self.narrow_sum(self.bit(HAS_UNIFORM).then_some(uniform))
    }

    /// `[R2.X4+UR4+0x10]`
    pub(super) fn scaled_address(&self, uniform: u32) -> AddressOperand {
        AddressOperand { scale: [1, 4, 8, 16][self.field(78..80) as usize], ..self.narrow_address(uniform) }
    }

    /// `[R1+UR4+0x10]` or `desc[UR4][R1+0x10]`
    pub(super) fn local_address(&self, uniform: u32) -> AddressOperand {
        let is_descriptor = self.sm >= 80 && self.bit(76);
        self.narrow_sum((self.bit(HAS_UNIFORM) && !is_descriptor).then_some(uniform))
    }

    fn narrow_sum(&self, uniform: Option<u32>) -> AddressOperand {
        let base = self.register_term(24);
        // An immediate that stands alone is an address, not a distance.
        let offset =
            if base.is_zero() && !self.bit(HAS_UNIFORM) { self.field(40..64) as i64 } else { self.offset() };
        AddressOperand::narrow(base, uniform.map_or_else(Term::default, |bit| self.uniform_term(bit)), offset)
    }
}
