//! Instructions that no cubin has brought: those that a kernel has stored over code, and those in data memory.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::process::Command;
use std::sync::Arc;

use super::memory::GlobalMemory;
use super::module::Module;
use crate::ids::{INSTRUCTION_SIZE, Pc};
use crate::sass::{Flow, Instruction, Operand, Operation};
use crate::toolkit::output_of;

type Word = [u8; INSTRUCTION_SIZE as usize];

#[derive(Default)]
pub struct StoredCode {
    pub(super) sections: Vec<Range<u64>>,
    rewritten: BTreeMap<Pc, Word>,
    /// Data that changes once it has run is not noticed, as with an instruction cache.
    decoded: HashMap<Pc, Arc<Instruction>>,
}

/// nvdisasm is slow, so it gets all at once.
fn decode(words: &[(Pc, Word)]) -> Vec<(Pc, Arc<Instruction>)> {
    /// No target is negative from here.
    const BASE: u64 = 1 << 46;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, Vec::from_iter(words.iter().flat_map(|(_, word)| *word))).unwrap();
    let arguments = ["-b", "SM90", "--base-address", &format!("{BASE:#x}")];
    let output = output_of(Command::new("nvdisasm").args(arguments).arg(file.path()));
    let texts = output.lines().filter_map(|line| line.split_once("*/")?.1.split(';').next());
    let parse = |((&(pc, _), text), listed_at): ((&(Pc, Word), &str), u64)| {
        let mut instruction = Instruction::parse(text.trim(), &|_| None)
            .unwrap_or_else(|| panic!("the simulator does not know the instruction `{}`", text.trim()));
        if let (Operation::Flow(Flow::Branch), [Operand::Integer(target)]) =
            (instruction.operation, &mut *instruction.operands)
        {
            *target = target.wrapping_sub(listed_at).wrapping_add(pc.0);
        }
        (pc, Arc::new(instruction))
    };
    words.iter().zip(texts).zip((BASE..).step_by(INSTRUCTION_SIZE as usize)).map(parse).collect()
}

impl GlobalMemory {
    /// False unless `pc` is in a module's code.
    pub(super) fn rewrite(&mut self, pc: Pc, bytes: &[u8]) -> bool {
        let is_code = self.code.sections.iter().any(|section| section.contains(&pc.0));
        if is_code {
            self.code.rewritten.insert(pc, bytes.try_into().unwrap());
            self.code.decoded.remove(&pc);
        }
        is_code
    }

    /// Whether the last that a kernel has stored there is a branch.
    pub fn is_jump_stored_at(&self, pc: Pc) -> bool {
        self.code.rewritten.get(&pc).is_some_and(|word| word[0] == 0x47 && word[1] & 0xf == 9)
    }

    pub fn are_in_one_section(&self, pcs: [Pc; 2]) -> bool {
        self.code.sections.iter().any(|section| pcs.iter().all(|pc| section.contains(&pc.0)))
    }

    /// Whether `pc` is in an allocation.
    pub fn is_data(&self, pc: Pc) -> bool {
        self.read(pc.0, &mut [0]).is_some()
    }

    /// `None` where the module's own counts, or there is none.
    #[inline]
    pub(super) fn stored_instruction(&mut self, pc: Pc, module: &Module) -> Option<Arc<Instruction>> {
        if self.code.rewritten.is_empty()
            || !self.code.rewritten.contains_key(&pc) && module.instruction(pc).is_some()
        {
            return None;
        }
        if !self.code.decoded.contains_key(&pc) {
            let is_new = |(pc, _): &(Pc, Word)| !self.code.decoded.contains_key(pc);
            let in_data = std::iter::successors(Some(pc), |pc| Some(pc.next())).map_while(|pc| {
                let mut word = Word::default();
                self.read(pc.0, &mut word).filter(|()| word != Word::default()).map(|()| (pc, word))
            });
            let in_code = self.code.rewritten.iter().map(|(&pc, &word)| (pc, word));
            let words = Vec::from_iter(in_data.take_while(is_new).chain(in_code.filter(is_new)));
            self.code.decoded.extend(if words.is_empty() { Vec::new() } else { decode(&words) });
        }
        self.code.decoded.get(&pc).cloned()
    }
}
