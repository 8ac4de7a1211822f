//! Runs one thread of portable.cu, as built with `-G`, from nvdisasm's text. It knows no debug information.

use std::collections::BTreeMap;

use crate::toolchain::{Listed, ListedFunction};

/// The generic addresses of each kind of memory.
pub const LOCAL: u64 = 0x7f01_0000_0000;
pub const SHARED: u64 = 0x7f02_0000_0000;
pub const BANK_0: u64 = 0x7f03_0000_0000;
pub const BANK_3: u64 = 0x7f04_0000_0000;
pub const TOTAL: u64 = 0x7f05_0000_0000;
pub const OUT: u64 = TOTAL + 0x40;
pub const STACK_TOP: u64 = 0x200;
pub const KEY: u32 = 0x5000;
const GARBAGE: u8 = 0xcd;

/// A function's index in the listing, and an instruction's in the function.
pub type Position = (usize, usize);

#[derive(Clone)]
pub struct Thread {
    /// Where each call stands, the kernel first.
    pub stack: Vec<Position>,
    pub registers: [u32; 64],
    predicates: [bool; 8],
    memory: BTreeMap<u64, u8>,
}

fn number(text: &str) -> Option<u64> {
    let magnitude = u64::from_str_radix(text.trim_start_matches('-').strip_prefix("0x")?, 16).ok()?;
    Some(if text.starts_with('-') { magnitude.wrapping_neg() } else { magnitude })
}

fn register(text: &str) -> Option<usize> {
    text.strip_prefix('R')?.trim_end_matches(".64").parse().ok()
}

/// What `LOP3` and `PLOP3` compute.
fn look_up(table: u64, [a, b, c]: [u64; 3]) -> u64 {
    let row = |bit: u64| (a >> bit & 1) << 2 | (b >> bit & 1) << 1 | c >> bit & 1;
    (0..32).map(|bit| (table >> row(bit) & 1) << bit).sum()
}

impl Thread {
    pub fn at_launch(sm: u32, kernel: usize) -> Self {
        let (registers, predicates) = ([u32::from_le_bytes([GARBAGE; 4]); 64], [true; 8]);
        let mut thread = Self { stack: vec![(kernel, 0)], registers, predicates, memory: BTreeMap::new() };
        // Where the code looks in bank 0 for its parameters, their generic address, and the rest.
        let (parameters, generic, stack, local, bank_3) = match sm {
            ..90 => (0x160, 0x40, 0x28, 0x20, 0x50),
            90 => (0x210, 0x198, 0x28, 0x20, 0xd0),
            _ => (0x380, 0x348, 0x37c, 0x2f8, 0x120),
        };
        let generic = (generic, if sm < 90 { BANK_0 } else { BANK_0 + parameters });
        let driver = [generic, (stack, STACK_TOP), (local, LOCAL), (bank_3, BANK_3)];
        let arguments = [OUT, (b'w' as u64) << 32 | 0x1000, 0x7_0000_0070, 0x9999, 0x70_0000_0700];
        let words =
            driver.into_iter().chain([(0x18, SHARED)]).chain((parameters..).step_by(8).zip(arguments));
        words.for_each(|(offset, word)| thread.store(BANK_0 + offset, word, 8));
        thread.store(BANK_3, KEY.into(), 4);
        thread.store(TOTAL, 0, 4);
        thread
    }

    pub fn bytes(&self, address: u64, size: u64) -> Vec<u8> {
        (address..address + size).map(|at| self.memory.get(&at).copied().unwrap_or(GARBAGE)).collect()
    }

    pub fn load(&self, address: u64, size: u64) -> u64 {
        self.bytes(address, size).into_iter().rev().fold(0, |high, byte| high << 8 | u64::from(byte))
    }

    fn store(&mut self, address: u64, value: u64, size: u64) {
        self.memory.extend((address..address + size).zip(value.to_le_bytes()));
    }

    fn address(&self, operand: &str) -> u64 {
        let terms = operand.rsplit('[').next().unwrap().trim_end_matches(']').split('+');
        terms.map(|term| self.value(term, term.ends_with(".64"))).fold(0, u64::wrapping_add)
    }

    fn value(&self, operand: &str, is_wide: bool) -> u64 {
        match (operand, register(operand)) {
            (_, Some(low)) if is_wide => {
                u64::from(self.registers[low + 1]) << 32 | u64::from(self.registers[low])
            }
            (_, Some(index)) => self.registers[index].into(),
            ("PT", _) => 1,
            ("SR_SWINHI", _) => SHARED >> 32,
            ("32@hi(total)", _) => TOTAL >> 32,
            // The other symbols are return addresses, which `stack` stands in for.
            ("RZ" | "!PT" | "SR_CgaCtaId" | "SR_LMEMHIOFF", _) => 0,
            _ if operand.starts_with("32@") => 0,
            _ if operand.starts_with("c[0x0]") => self.load(BANK_0 + self.address(operand), 4),
            _ if operand.starts_with('P') => self.predicates[operand[1..].parse::<usize>().unwrap()].into(),
            _ => number(operand).unwrap_or_else(|| panic!("what is {operand}?")),
        }
    }

    fn set(&mut self, operand: &str, value: u64, is_wide: bool) {
        if let Some(index) = register(operand) {
            let words = [value as u32, (value >> 32) as u32];
            self.registers[index..=index + usize::from(is_wide)].copy_from_slice(&words[..=is_wide.into()]);
        } else if let Some(Ok(index)) = operand.strip_prefix('P').map(str::parse::<usize>) {
            self.predicates[index] = value & 1 == 1;
        }
    }

    /// Returns false at the end.
    pub fn step(&mut self, code: &[ListedFunction]) -> bool {
        let (function, index) = self.stack.pop().unwrap();
        let Listed { text, target, .. } = &code[function].instructions[index];
        let guarded = text.strip_prefix('@').and_then(|rest| rest.split_once(' '));
        let (guard, text) = guarded.unwrap_or(("PT", text));
        let (name, operands) = text.split_once(' ').unwrap_or((text, ""));
        match name.split('.').next().unwrap() {
            _ if self.value(guard, false) == 0 => self.stack.push((function, index + 1)),
            "EXIT" => return false,
            "BRA" => self.stack.push((function, target.unwrap() as usize / 16)),
            "CALL" => {
                let callee = code.iter().position(|callee| operands == format!("`({})", callee.name));
                self.stack.extend([(function, index + 1), (callee.unwrap(), 0)]);
            }
            "RET" => {}
            _ => {
                self.compute(name, &operands.split(", ").collect::<Vec<_>>());
                self.stack.push((function, index + 1));
            }
        }
        true
    }

    fn compute(&mut self, name: &str, operands: &[&str]) {
        let is_wide = name.ends_with(".64");
        let size =
            [(".64", 8), (".S16", 2), (".S8", 1)].into_iter().find(|(suffix, _)| name.ends_with(suffix));
        let size = size.map_or(4, |(_, size)| size);
        let value = |index: usize| self.value(operands[index], is_wide);
        let word = |index: usize| value(index) & 0xffff_ffff;
        let (result, carry) = match name.trim_end_matches(".64") {
            "MOV" | "S2R" => (value(1), 0),
            "IADD" => (value(1).wrapping_add(value(2)), 0),
            "IADD3" | "IADD3.X" => {
                let first = operands[1..].iter().take_while(|operand| operand.starts_with('P')).count() + 1;
                let sum: u64 = (first..operands.len()).map(word).sum();
                (sum, sum >> 32)
            }
            "LEA" => ((word(1) << value(3)) + word(2), 0),
            "LOP3.LUT" => (look_up(value(4), [1, 2, 3].map(word)), 0),
            "PLOP3.LUT" => (look_up(value(5), [2, 3, 4].map(word)), 0),
            "ISETP.GE.U32.AND" => ((word(2) >= word(3)).into(), 0),
            "ISETP.LT.AND" => (((word(2) as i32) < word(3) as i32).into(), 0),
            "SHF.R.S32.HI" => ((word(3) as i32 as i64 >> value(2)) as u64, 0),
            "SHF.R.S64" => (((word(3) << 32 | word(1)) as i64 >> value(2)) as u64, 0),
            "PRMT" => {
                let bytes = (word(3) << 32 | word(1)).to_le_bytes();
                let pick = |choice: u64| (bytes[choice as usize & 7] as i8 >> (7 * (choice >> 3 & 1))) as u8;
                (u32::from_le_bytes([0, 4, 8, 12].map(|shift| pick(value(2) >> shift))).into(), 0)
            }
            "LDC" | "LDC.S8" => (self.load(BANK_0 + self.address(operands[1]), size), 0),
            "LDL" | "LDL.LU" => (self.load(LOCAL + self.address(operands[1]), size), 0),
            "LD.E" => (self.load(self.address(operands[1]), size), 0),
            "STL" | "STL.S16" => return self.store(LOCAL + self.address(operands[0]), value(1), size),
            "ST.E" => return self.store(self.address(operands[0]), value(1), size),
            // Uniform registers hold only cache policies here.
            "R2UR" | "ERRBAR" | "CGAERRBAR" | "MEMBAR.SC.VC" => return,
            "NOP" | "WARPSYNC" | "WARPSYNC.ALL" | "BAR.SYNC.DEFER_BLOCKING" => return,
            _ => panic!("the interpreter does not know {name}"),
        };
        self.set(operands[0], result, is_wide);
        if name == "IADD3" && operands[1].starts_with('P') {
            self.set(operands[1], carry, false);
        }
    }
}
