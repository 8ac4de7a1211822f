//! A cubin's instructions, decoded once for all the lanes that run them.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use super::detours::Detour;
use crate::cubin::{CodeOffset, Cubin};
use crate::register_map::Slot;
use crate::sass::{AccessKind, Accesses, Cell, Flow, Instruction, Space};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Callee {
    Function(CodeOffset),
    /// Compilers also jump with a call.
    Jump(CodeOffset),
    /// The driver's, or through a pointer.
    Unknown,
    /// A failed assertion.
    NeverReturns,
}

pub(super) struct Step {
    pub instruction: Instruction,
    pub flow: Flow,
    pub accesses: Accesses,
    /// Without those of a callee that is known.
    pub writes: Vec<Cell>,
    pub callee: Option<Callee>,
    /// The driver fills in an operand.
    pub is_relocated: bool,
}

impl Step {
    /// Whether it can change that kind of memory: by a store, or as a barrier behind which other warps do.
    pub fn can_change(&self, space: Space) -> bool {
        match self.accesses {
            Accesses::One(access) => {
                access.kind != AccessKind::Load && [space, Space::Generic].contains(&access.space)
            }
            Accesses::None => {
                self.flow == Flow::Call
                    || space == Space::Shared
                        && matches!(self.flow, Flow::BlockBarrier { .. } | Flow::ClusterBarrier)
            }
            Accesses::Copy { .. } | Accesses::Unknown => space == Space::Shared,
        }
    }
}

pub(super) struct Code<'a> {
    pub cubin: &'a Cubin,
    steps: RefCell<HashMap<CodeOffset, Rc<Step>>>,
    /// By the branch, the goal and the lane's position.
    pub detours: RefCell<HashMap<[CodeOffset; 3], Rc<Detour>>>,
    /// By the lane's position.
    pub lasting_loads: RefCell<HashMap<CodeOffset, Rc<HashSet<CodeOffset>>>>,
}

impl<'a> Code<'a> {
    pub fn new(cubin: &'a Cubin) -> Self {
        let (steps, detours, lasting_loads) = Default::default();
        Self { cubin, steps, detours, lasting_loads }
    }

    pub fn at(&self, pc: CodeOffset) -> Option<Rc<Step>> {
        if let Some(known) = self.steps.borrow().get(&pc) {
            return Some(known.clone());
        }
        let instruction = self.cubin.instruction(pc)?;
        let (flow, accesses) = (instruction.flow(), instruction.accesses());
        let callee = (flow == Flow::Call).then(|| self.callee(pc));
        let is_changed = |cell: &Cell| match (callee, *cell) {
            (Some(Callee::Unknown), Cell::Register(number)) => !Slot::Register(number).survives_calls(),
            _ => matches!(callee, None | Some(Callee::Unknown)),
        };
        let writes = instruction.writes().filter(is_changed).collect();
        let is_relocated = self.cubin.relocation_at(pc).is_some();
        let step = Rc::new(Step { instruction, flow, accesses, writes, callee, is_relocated });
        self.steps.borrow_mut().insert(pc, step.clone());
        Some(step)
    }

    fn callee(&self, pc: CodeOffset) -> Callee {
        let target = self.cubin.callee_at(pc);
        match target.and_then(|target| Some((target, self.cubin.function_at(target)?.range.start))) {
            _ if self.cubin.is_assertion_call(pc) => Callee::NeverReturns,
            Some((target, start)) if target == start => Callee::Function(target),
            Some((target, _)) => Callee::Jump(target),
            None if self.cubin.assertion_at(pc).is_some() => Callee::NeverReturns,
            None => Callee::Unknown,
        }
    }

    /// Within the function.
    pub fn successors(&self, pc: CodeOffset) -> Vec<CodeOffset> {
        let Some(step) = self.at(pc) else { return Vec::new() };
        let unless_taken = (!step.instruction.guard().is_always()).then_some(pc.next());
        match step.callee {
            Some(Callee::Jump(target)) => unless_taken.into_iter().chain([target]).collect(),
            Some(Callee::NeverReturns) => unless_taken.into_iter().collect(),
            _ => self.cubin.successors(pc),
        }
    }

    /// `places`, and every instruction that the calls among them can run.
    pub fn with_callees(&self, places: impl IntoIterator<Item = CodeOffset>) -> BTreeSet<CodeOffset> {
        let (mut all, mut open) = (BTreeSet::new(), Vec::from_iter(places));
        let mut entered = BTreeSet::new();
        while let Some(pc) = open.pop() {
            all.insert(pc);
            if let Some(Callee::Function(start)) = self.at(pc).and_then(|step| step.callee)
                && let Some(function) = self.cubin.function_at(start).filter(|_| entered.insert(start))
            {
                open.extend(self.cubin.code_of(function).map(|(pc, _)| pc));
            }
        }
        all
    }
}
