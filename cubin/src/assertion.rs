//! What a failed `assert` says. The driver's handler overwrites the registers that held it, but the
//! arguments of the call are constants, which the instructions before it show.

use crate::cubin::{CodeOffset, Cubin};
use crate::elf::Elf;
use crate::loops::FlowGraph;
use crate::sass::{Flow, Operand, Origin};

/// Where optimized code keeps the addresses of its module's data.
const ADDRESS_BANK: u8 = 4;
/// Setting up the call takes some forty instructions with `-G`.
const MAX_DISTANCE: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assertion {
    pub condition: String,
    pub file: String,
    pub line: u32,
}

impl Cubin {
    /// If the call at `pc` is that of a failed assertion, and of one only.
    pub fn assertion_at(&self, pc: CodeOffset) -> Option<Assertion> {
        (self.instruction(pc)?.flow() == Flow::Call).then_some(())?;
        let (graph, elf) = (self.flow_graph(self.function_at(pc)?), Elf::parse(self.image()).ok()?);
        let text = |register| match self.origin_of(&graph, pc, register)? {
            (_, Origin::Constant { bank: ADDRESS_BANK, offset }) => {
                elf.text_named_at(elf.section_index(".nv.constant4")?, offset.into())
            }
            (at, Origin::Immediate(_)) => {
                let (&section, code) = self.layout.iter().find(|(_, code)| code.range.contains(&at))?;
                elf.text_named_at(section, at - code.range.start)
            }
            _ => None,
        };
        let (_, Origin::Immediate(line)) = self.origin_of(&graph, pc, 8)? else { return None };
        Some(Assertion { condition: text(4)?, file: text(6)?, line })
    }

    /// Follows a register back through copies, to the instruction that gave it a constant.
    fn origin_of(&self, graph: &FlowGraph, pc: CodeOffset, register: u8) -> Option<(CodeOffset, Origin)> {
        let mut wanted = Operand::Register(register);
        for at in std::iter::successors(graph.only_predecessor(pc), |&at| graph.only_predecessor(at))
            .take(MAX_DISTANCE)
        {
            let instruction = self.instruction(at)?;
            match instruction.as_copy().filter(|&(target, _)| target == wanted) {
                Some(_) if !instruction.guard().is_always() => return None,
                Some((_, Origin::Register(source))) => wanted = source,
                Some((_, origin)) => return Some((at, origin)),
                None if instruction.may_write(wanted) => return None,
                None => {}
            }
        }
        None
    }
}
