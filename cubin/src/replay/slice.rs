//! Works backwards from the registers that a lane has now, and then forwards to the faulting instruction.

use std::rc::Rc;

use super::code::Step;
use super::state::State;
use super::{BadAddress, Replay};
use crate::cubin::CodeOffset;
use crate::loops::FlowGraph;
use crate::sass::{Accesses, Cell, Space};

/// How many instructions before the fault are looked at.
const MAX_SLICE: usize = 256;

impl State<'_> {
    /// From the state after `step` to that before it.
    fn undo(&mut self, pc: CodeOffset, step: &Step) {
        let after: Vec<_> = step.writes.iter().map(|&cell| (cell, self.get(cell))).collect();
        after.iter().for_each(|&(cell, _)| self.set(cell, None));
        let runs = self.decide(step);
        if runs == Some(false) {
            return after.into_iter().for_each(|(cell, bits)| self.set(cell, bits));
        }
        if runs.is_none() || !step.instruction.is_increment() {
            return;
        }
        // With 0 in its register, it gives what it has added.
        let words: Vec<_> =
            after.iter().filter(|(cell, _)| matches!(cell, Cell::Register(_) | Cell::Uniform(_))).collect();
        words.iter().for_each(|(cell, _)| self.set(*cell, Some(0)));
        self.run(pc, step, runs);
        let join = |sum: u64, word: Option<u32>| Some(sum << 32 | u64::from(word?));
        let added = words.iter().rev().map(|(cell, _)| self.get(*cell)).try_fold(0, join);
        let sum = words.iter().rev().map(|(_, bits)| *bits).try_fold(0, join);
        after.iter().for_each(|&(cell, _)| self.set(cell, None));
        for ((cell, _), shift) in words.into_iter().zip([0, 32]) {
            self.set(*cell, sum.zip(added).map(|(sum, added)| (sum.wrapping_sub(added) >> shift) as u32));
        }
    }
}

impl Replay<'_> {
    /// The bad addresses of each lane's last run of the access at `fault`. `cells` are those to read of a lane.
    pub fn from_registers(&self, fault: CodeOffset, lanes: &[u32], cells: &[Cell]) -> Vec<BadAddress> {
        let Some(function) = self.code.cubin.function_at(fault) else { return Vec::new() };
        let graph = self.code.cubin.flow_graph(function);
        lanes.iter().filter_map(|&lane| self.slice(&graph, fault, lane, cells)).collect()
    }

    fn slice(&self, graph: &FlowGraph, fault: CodeOffset, lane: u32, cells: &[Cell]) -> Option<BadAddress> {
        let with_step = |pc| Some((pc, self.code.at(pc)?));
        let way = graph.way_through(fault, self.warp.position(lane)?)?;
        let since: Vec<(CodeOffset, Rc<Step>)> =
            way.instructions.iter().copied().filter_map(with_step).collect();
        let before = std::iter::successors(graph.only_predecessor(fault), |&pc| graph.only_predecessor(pc));
        let before =
            before.take(MAX_SLICE).map_while(with_step).take_while(|(_, step)| step.callee.is_none());
        let before: Vec<_> = before.collect();

        let mut state = State::new(self, lane);
        cells.iter().for_each(|&cell| state.set(cell, self.warp.register(lane, cell)));
        match way.is_single && since.iter().all(|(_, step)| step.callee.is_none()) {
            true => since.iter().rev().for_each(|(pc, step)| state.undo(*pc, step)),
            false => state.forget(&self.code.effects(way.instructions)),
        }
        let known_after = |(pc, step): &(CodeOffset, Rc<Step>)| {
            let known: Vec<_> =
                step.writes.iter().filter_map(|&cell| Some((cell, state.get(cell)?))).collect();
            state.undo(*pc, step);
            known
        };
        let known: Vec<_> = before.iter().map(known_after).collect();

        for (index, ((pc, step), known)) in before.iter().zip(known).enumerate().rev() {
            let is_kept =
                |space| !before[..index].iter().chain(&since).any(|(_, later)| later.can_change(space));
            state.readable = match step.accesses {
                Accesses::One(access) if is_kept(access.space) => match access.space {
                    Space::Shared => &[Space::Shared],
                    Space::Local => &[Space::Local],
                    Space::Global | Space::Generic => &[Space::Global],
                },
                _ => &[],
            };
            let runs = state.decide(step);
            state.run(*pc, step, runs);
            // Two carries count only as their sum, so predicates may differ.
            let is_flag = |cell| matches!(cell, Cell::Predicate(_) | Cell::UniformPredicate(_));
            known.into_iter().all(|(cell, bits)| state.learn(cell, bits) || is_flag(cell)).then_some(())?;
        }
        let step = self.code.at(fault)?;
        state.decide(&step)?.then(|| state.bad_address(&step))?
    }
}
