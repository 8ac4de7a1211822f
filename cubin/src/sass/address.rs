//! The address that a memory operand computes.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Register(u8),
    Uniform(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AddressOperand {}

impl AddressOperand {
    pub fn evaluate(&self, _read: impl FnMut(Operand) -> Option<u32>) -> Option<u64> {
        None
    }

    pub fn registers(&self) -> impl Iterator<Item = Operand> + use<> {
        std::iter::empty()
    }
}
