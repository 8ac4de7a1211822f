//! Gets past a branch whose condition is not known, by going to where its ways meet and forgetting what they change.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::rc::Rc;

use super::code::{Callee, Code};
use crate::cubin::CodeOffset;
use crate::sass::{AccessKind, Accesses, Cell, Flow, Space};

/// What a stretch of code can change.
#[derive(Default)]
pub(super) struct Effects {
    pub cells: BTreeSet<Cell>,
    pub stores_locally: bool,
    pub shuffles: bool,
}

pub(super) struct Detour {
    /// The first instruction that lies on every way to the goal.
    pub join: Option<(CodeOffset, Effects)>,
    /// Of the ways that lead to the lane's position without coming to the join.
    pub to_position: Option<Effects>,
    /// Some way ends the lane before the join.
    pub can_exit: bool,
}

pub(super) type Edges = HashMap<CodeOffset, Vec<CodeOffset>>;

/// Whatever leads to one of `ends` in one step or more.
pub(super) fn leading_to(
    ends: impl IntoIterator<Item = CodeOffset>,
    predecessors: &Edges,
) -> HashSet<CodeOffset> {
    let (mut found, mut open) = (HashSet::new(), Vec::from_iter(ends));
    while let Some(pc) = open.pop() {
        open.extend(predecessors.get(&pc).into_iter().flatten().filter(|&&from| found.insert(from)));
    }
    found
}

impl Code<'_> {
    pub fn effects(&self, places: impl IntoIterator<Item = CodeOffset>) -> Effects {
        let mut effects = Effects::default();
        for step in self.with_callees(places).into_iter().filter_map(|pc| self.at(pc)) {
            effects.cells.extend(&step.writes);
            effects.shuffles |= step.instruction.is_shuffle();
            effects.stores_locally |= step.callee == Some(Callee::Unknown)
                || matches!(step.accesses, Accesses::One(access)
                    if access.kind != AccessKind::Load && matches!(access.space, Space::Local | Space::Generic));
        }
        effects
    }

    /// Whether `pc` is `place`, or a call that can get there.
    fn covers(&self, pc: CodeOffset, place: CodeOffset) -> bool {
        let is_call = self.at(pc).is_some_and(|step| matches!(step.callee, Some(Callee::Function(_))));
        pc == place || is_call && self.with_callees([pc]).contains(&place)
    }

    /// The shortest way from behind `branch` to an instruction for which `is_end` holds.
    fn shortest_way(&self, branch: CodeOffset, is_end: impl Fn(CodeOffset) -> bool) -> Vec<CodeOffset> {
        let (mut came_from, mut open) = (HashMap::from([(branch, branch)]), VecDeque::from([branch]));
        while let Some(pc) = open.pop_front() {
            if pc != branch && is_end(pc) {
                let back = std::iter::successors(Some(pc), |pc| came_from.get(pc).copied());
                let mut way: Vec<_> = back.take_while(|&pc| pc != branch).collect();
                way.reverse();
                return way;
            }
            for next in self.successors(pc) {
                came_from.entry(next).or_insert_with(|| {
                    open.push_back(next);
                    pc
                });
            }
        }
        Vec::new()
    }

    fn find_detour(&self, [branch, goal, position]: [CodeOffset; 3]) -> Detour {
        let is_end = |pc| self.covers(pc, goal) || self.at(pc).is_some_and(|step| step.flow == Flow::Return);
        let way = self.shortest_way(branch, is_end);
        let ranks: HashMap<_, _> = way.iter().copied().zip(0..).collect();
        // An instruction of that way is the join if nothing before it leads further.
        let (mut predecessors, mut seen, mut farthest) = (Edges::new(), HashSet::from([branch]), 0);
        let mut explore = |from: CodeOffset| {
            let mut open = vec![from];
            while let Some(pc) = open.pop() {
                for next in self.successors(pc) {
                    predecessors.entry(next).or_default().push(pc);
                    match ranks.get(&next) {
                        Some(&rank) => farthest = farthest.max(rank),
                        None if !seen.insert(next) => {}
                        None => {
                            farthest = if is_end(next) { way.len() } else { farthest };
                            open.push(next);
                        }
                    }
                }
            }
            farthest
        };
        let before = std::iter::once(branch).chain(way.iter().copied());
        let join =
            before.enumerate().find(|&(rank, pc)| explore(pc) == rank).and_then(|(rank, _)| way.get(rank));
        let stops = predecessors.keys().copied().filter(|pc| Some(pc) != join && self.covers(*pc, position));
        let stops: Vec<_> = stops.collect();
        let calls = stops.iter().copied().filter(|&pc| pc != position);
        let to_position = leading_to(stops.iter().copied(), &predecessors).into_iter().chain(calls);
        let is_exit = |&pc: &CodeOffset| self.at(pc).is_some_and(|step| step.flow == Flow::Exit);
        Detour {
            can_exit: predecessors.keys().filter(|&pc| Some(pc) != join).any(is_exit),
            join: join.map(|&join| (join, self.effects(leading_to([join], &predecessors)))),
            to_position: (!stops.is_empty()).then(|| self.effects(to_position)),
        }
    }

    /// For a lane at `branch` that is on its way to `goal`, and has come to `position` by now.
    pub fn detour(&self, branch: CodeOffset, goal: CodeOffset, position: CodeOffset) -> Rc<Detour> {
        let key = [branch, goal, position];
        self.detours.borrow_mut().entry(key).or_insert_with(|| Rc::new(self.find_detour(key))).clone()
    }
}
