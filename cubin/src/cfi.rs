//! `.debug_frame`: where a function keeps its caller's registers.
//!
//! gimli cannot read it, because NVIDIA's register numbers (`class << 24 | n`) do not fit in 16 bits.
//! Only the general registers are followed here.

use std::ops::Range;

use gimli::Reader as _;

use crate::cubin::{CodeOffset, CodeRange};
use crate::error::Result;
use crate::register_map::Slot;
use crate::{Reader, reader};

/// Where the caller's value of a register is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RegisterRule {
    Lost,
    InRegister(u8),
    /// In local memory, at this distance from the frame address.
    Saved(i64),
}

/// The unwinding rules at one instruction.
#[derive(Clone, Debug)]
pub struct FrameRules {
    /// The frame address (CFA) is this register plus this offset. It is an offset in local memory.
    pub frame_address: (u8, i64),
    /// Where the caller's R1 is, unless it equals the frame address.
    pub stack_pointer: Option<RegisterRule>,
    pub registers: [RegisterRule; 256],
    /// The caller's value of this register, and the next, is the return address. In a kernel's own copy of a
    /// function, this one alone is an offset in the kernel.
    pub return_address: Option<u8>,
}

#[derive(Clone)]
struct Common {
    code_alignment: u64,
    data_alignment: i64,
    return_address: Option<u8>,
    instructions: Range<usize>,
}

struct Description {
    code: CodeRange,
    common: Common,
    instructions: Range<usize>,
}

pub(crate) struct FrameTable {
    section: Vec<u8>,
    descriptions: Vec<Description>,
}

impl FrameTable {
    pub fn parse(section: Vec<u8>) -> Result<Self> {
        let whole = reader(&section);
        let span = |rest: Reader| rest.offset_from(whole)..rest.offset_from(whole) + rest.len();
        let (mut input, mut latest, mut descriptions) = (whole, None, Vec::new());
        while !input.is_empty() {
            let (length, format) = input.read_initial_length()?;
            let mut entry = input.split(length)?;
            let id = entry.read_offset(format)?;
            if id as u32 == u32::MAX {
                entry.skip(1)?;
                entry.read_null_terminated_slice()?;
                let (code_alignment, data_alignment) = (entry.read_uleb128()?, entry.read_sleb128()?);
                let return_address = general_register(&mut entry).flatten();
                latest = Some(Common {
                    code_alignment,
                    data_alignment,
                    return_address,
                    instructions: span(entry),
                });
            } else if let Some(common) = latest.clone() {
                // nvlink writes wrong CIE pointers for sm_90, but each FDE always follows its own CIE.
                let start = CodeOffset(entry.read_u64()?);
                let code = start..start + entry.read_u64()?;
                descriptions.push(Description { code, common, instructions: span(entry) });
            }
        }
        descriptions.sort_by_key(|description| description.code.start);
        Ok(Self { section, descriptions })
    }

    pub fn rules_at(&self, pc: CodeOffset) -> Option<FrameRules> {
        let index = self.descriptions.partition_point(|description| description.code.start <= pc);
        let description = self.descriptions[..index].last().filter(|found| found.code.contains(&pc))?;
        let common = &description.common;
        let bytes = |range: &Range<usize>| reader(&self.section[range.clone()]);
        let blank = FrameRules {
            frame_address: (1, 0),
            stack_pointer: None,
            registers: [RegisterRule::Lost; 256],
            return_address: common.return_address,
        };
        let initial = run(bytes(&common.instructions), common, &blank, u64::MAX)?;
        run(bytes(&description.instructions), common, &initial, pc - description.code.start)
    }
}

/// Follows instructions up to `offset` into the function. Gives up on one that it does not know, since
/// a guess would show wrong values.
fn run(mut input: Reader, common: &Common, initial: &FrameRules, offset: u64) -> Option<FrameRules> {
    let mut rules = initial.clone();
    let (mut position, mut is_reached) = (0u64, true);
    // ptxas describes every spill and reload as if it were a save and a restore. Only the first store of a
    // register that the callee must keep is of the caller's value, and only the last load brings that back.
    let mut saves: [Option<RegisterRule>; 256] = [None; 256];
    while let Ok(opcode) = input.read_u8() {
        let opcode = gimli::DwCfa(opcode);
        let (register, rule) = match opcode {
            gimli::DW_CFA_nop => continue,
            gimli::DW_CFA_advance_loc4 => {
                let distance = u64::from(input.read_u32().ok()?).checked_mul(common.code_alignment)?;
                // The assembler relies on 32-bit wrap-around to move backwards.
                position = position.wrapping_add(distance) & u64::from(u32::MAX);
                is_reached &= position <= offset;
                continue;
            }
            gimli::DW_CFA_def_cfa => {
                let rule = (general_register(&mut input)??, input.read_uleb128().ok()? as i64);
                rules.frame_address = if is_reached { rule } else { rules.frame_address };
                continue;
            }
            gimli::DW_CFA_undefined => (general_register(&mut input)?, RegisterRule::Lost),
            gimli::DW_CFA_same_value => {
                let register = general_register(&mut input)?;
                (register, register.map_or(RegisterRule::Lost, RegisterRule::InRegister))
            }
            gimli::DW_CFA_register => {
                let register = general_register(&mut input)?;
                (register, general_register(&mut input)?.map_or(RegisterRule::Lost, RegisterRule::InRegister))
            }
            gimli::DW_CFA_offset_extended => {
                let register = general_register(&mut input)?;
                let distance = (input.read_uleb128().ok()? as i64).wrapping_mul(common.data_alignment);
                (register, RegisterRule::Saved(distance))
            }
            gimli::DW_CFA_restore_extended => {
                let register = general_register(&mut input)?;
                (register, register.map_or(RegisterRule::Lost, |n| initial.registers[usize::from(n)]))
            }
            gimli::DW_CFA_expression | gimli::DW_CFA_val_expression => {
                let register = general_register(&mut input)?;
                let length = input.read_uleb128().ok()?;
                let expression = input.split(length as usize).ok()?;
                if register.is_none() && rules.return_address.is_none() {
                    rules.return_address = offset_in_kernel(expression);
                }
                (register, RegisterRule::Lost)
            }
            _ if is_reached => return None,
            _ => break,
        };
        let Some(number) = register else { continue };
        let (current, save) = (&mut rules.registers[usize::from(number)], &mut saves[usize::from(number)]);
        match rule {
            // It is yet to be stored or loaded again, so the caller's value is not back in it.
            _ if !is_reached => *current = save.unwrap_or(*current),
            RegisterRule::Saved(_) if Slot::Register(number).survives_calls() => {
                *current = *save.get_or_insert(rule)
            }
            RegisterRule::Saved(_) => *current = RegisterRule::Lost,
            _ => *current = rule,
        }
    }
    Some(rules)
}

/// A kernel's own copy of a function returns to `addr KERNEL; bregx REGISTER 0; plus`. Gives that register.
fn offset_in_kernel(mut expression: Reader) -> Option<u8> {
    (expression.read_u8().ok()? == gimli::DW_OP_addr.0).then_some(())?;
    expression.skip(8).ok()?;
    (expression.read_u8().ok()? == gimli::DW_OP_bregx.0).then_some(())?;
    general_register(&mut expression)?
}

/// Reads a register number. The inner `None` is a register of another class.
fn general_register(input: &mut Reader) -> Option<Option<u8>> {
    const GENERAL: u64 = 5 << 24;
    Some(input.read_uleb128().ok()?.checked_sub(GENERAL).and_then(|number| u8::try_from(number).ok()))
}
