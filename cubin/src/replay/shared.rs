//! Tells which of a lane's loads from shared memory would still give the same.
//!
//! Unless they race, other warps change what this one has read only after it has come to a barrier.

use std::collections::HashSet;
use std::rc::Rc;

use super::code::{Callee, Code};
use super::detours::{Edges, leading_to};
use crate::cubin::CodeOffset;
use crate::sass::{Accesses, Flow, Space};

impl Code<'_> {
    fn can_change_shared(&self, pc: CodeOffset) -> bool {
        self.with_callees([pc]).into_iter().filter_map(|pc| self.at(pc)).any(|step| match step.callee {
            None => step.can_change(Space::Shared),
            Some(callee) => callee == Callee::Unknown,
        })
    }

    fn find_lasting_loads(&self, position: CodeOffset) -> Option<HashSet<CodeOffset>> {
        let mut predecessors = Edges::new();
        // A function that is called again runs what is before `position` after it too.
        for (pc, instruction) in
            self.cubin.code_of(self.cubin.function_at(position).filter(|it| it.is_kernel)?)
        {
            (instruction.flow() != Flow::IndirectBranch).then_some(())?;
            self.successors(pc).into_iter().for_each(|next| predecessors.entry(next).or_default().push(pc));
        }
        let before = leading_to([position], &predecessors);
        let outdated =
            leading_to(before.iter().copied().filter(|&pc| self.can_change_shared(pc)), &predecessors);
        let is_of_shared = |&pc: &CodeOffset| {
            let accesses = self.at(pc).filter(|step| step.instruction.is_plain_load()).map(|it| it.accesses);
            matches!(accesses, Some(Accesses::One(access)) if access.space == Space::Shared)
        };
        Some(before.difference(&outdated).copied().filter(is_of_shared).collect())
    }

    /// Those from which no way to `position` has a barrier or a store to shared memory.
    pub fn lasting_loads(&self, position: CodeOffset) -> Rc<HashSet<CodeOffset>> {
        let find = || Rc::new(self.find_lasting_loads(position).unwrap_or_default());
        self.lasting_loads.borrow_mut().entry(position).or_insert_with(find).clone()
    }
}
