//! The description of a memory access.

use super::AddressOperand;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accesses {
    /// Includes loads from constant banks.
    None,
    One(Access),
    /// `LDGSTS`, from global to shared memory. See also [`super::Instruction::source_guard`].
    Copy {
        from: Access,
        to: Access,
    },
    /// Touches memory in a way that is not decoded: TMA, textures, surfaces, ...
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub kind: AccessKind,
    pub space: Space,
    /// Bytes at each lane's address. A copy that fills with zeros may read fewer.
    pub size: u8,
    pub address: AddressOperand,
    /// The first register that the instruction overwrites, and how many. These may be the address registers.
    ///
    /// A 256-bit load has two destinations; this spans both and whatever lies between them.
    pub result: Option<(u8, u8)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessKind {
    Load,
    Store,
    Atomic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Generic,
    Global,
    Shared,
    Local,
}
