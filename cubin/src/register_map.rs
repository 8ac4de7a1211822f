//! `.nv_debug_info_reg_sass`: where each PTX virtual register lives, instruction by instruction.

use std::collections::HashMap;

use gimli::Reader as _;

use crate::error::Result;
use crate::location::PtxRegister;
use crate::reader;
use crate::sass::Operand;

/// A home of one 32-bit word of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    Register(u8),
    /// The upper 16 bits of a register.
    UpperHalf(u8),
    Uniform(u8),
    /// Local memory, at a register's value plus an offset.
    Stack {
        base: u8,
        offset: u16,
    },
}

impl Slot {
    fn decode(location: u32) -> Option<Self> {
        let payload = location & 0xff_ffff;
        match location >> 24 {
            4 if payload % 2 == 1 => Some(Self::UpperHalf((payload / 2).try_into().ok()?)),
            4 => Some(Self::Register((payload / 2).try_into().ok()?)),
            5 => Some(Self::Register(payload.try_into().ok()?)),
            7 => Some(Self::Stack { base: (payload >> 16) as u8, offset: payload as u16 }),
            11 => Some(Self::Uniform(payload.try_into().ok()?)),
            _ => None,
        }
    }

    pub(crate) fn register(self) -> Option<Operand> {
        match self {
            Self::Register(number) | Self::UpperHalf(number) => Some(Operand::Register(number)),
            Self::Uniform(number) => Some(Operand::Uniform(number)),
            Self::Stack { .. } => None,
        }
    }

    /// Whether the calling convention keeps this home's value across a call.
    pub(crate) fn survives_calls(self) -> bool {
        match self {
            Self::Register(n) | Self::UpperHalf(n) => matches!(n, 1 | 2 | 16..=31) || (n >= 32 && n & 4 != 0),
            Self::Uniform(_) => false,
            Self::Stack { .. } => true,
        }
    }
}

/// One word of a PTX register, from the instruction that writes it to the last one that may read it.
/// Both are offsets from the start of the function.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Residence {
    pub word: usize,
    pub slot: Slot,
    pub first: u64,
    pub last: u64,
}

pub(crate) struct RegisterMaps(HashMap<String, HashMap<PtxRegister, Vec<Residence>>>);

impl RegisterMaps {
    pub fn parse(section: &[u8]) -> Result<Self> {
        let mut input = reader(section);
        let mut functions = HashMap::new();
        while !input.is_empty() {
            let function = input.read_null_terminated_slice()?.to_string_lossy().into_owned();
            let mut map: HashMap<_, Vec<_>> = HashMap::new();
            for _ in 0..input.read_u32()? {
                let word = input.read_u32()? as usize & 3;
                let register = PtxRegister::named(&input.read_null_terminated_slice()?);
                let slot = Slot::decode(input.read_u32()?);
                let (first, last) = (input.read_u32()?.into(), input.read_u32()?.into());
                if let (Some(register), Some(slot)) = (register, slot) {
                    map.entry(register).or_default().push(Residence { word, slot, first, last });
                }
            }
            functions.insert(function, map);
        }
        Ok(Self(functions))
    }

    pub fn residences(&self, function: &str, register: PtxRegister) -> &[Residence] {
        self.0.get(function).and_then(|map| map.get(&register)).map_or(&[], Vec::as_slice)
    }
}
