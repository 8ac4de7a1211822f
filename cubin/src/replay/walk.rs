//! Runs lanes again on paper, from the start of their kernel.

use super::code::Callee;
use super::detours::Effects;
use super::state::State;
use super::{BadAddress, Comparison, Findings, Replay, Story};
use crate::cubin::CodeOffset;
use crate::sass::{Cell, Flow, Space};

/// For all lanes and rounds together, which keeps a report within a fraction of a second.
const MAX_STEPS: u32 = 3 << 20;
/// Each shuffle whose value goes into the next can take a round.
const MAX_ROUNDS: usize = 4;
/// A reduction has five, and a softmax two reductions.
const MAX_ROUNDS_OF_SECOND_TRY: usize = 24;
const MAX_CALLS: usize = 1024;

#[derive(Clone, Copy)]
enum Goal {
    BadAccess(CodeOffset),
    Call(CodeOffset),
    /// Of this register.
    Store(CodeOffset, Cell),
}

enum Arrival {
    /// With how often the lane had run the instruction before.
    BadAddress(u32, BadAddress),
    Call(Vec<Comparison>),
    Store(Story),
    /// It has come to where it is by another way.
    Never,
}

impl Replay<'_> {
    /// The bad addresses of the first run of the access at `fault` that has any. That of a lane without a position
    /// is not checked against its registers, and counts only if the lane cannot have exited before.
    pub fn from_entry(&self, entry: CodeOffset, fault: CodeOffset, lanes: &[u32]) -> Findings {
        let (mut all, mut bystanders) = (Vec::new(), Vec::new());
        for (arrival, &lane) in self.walk_all(entry, Goal::BadAccess(fault), lanes).into_iter().zip(lanes) {
            match arrival {
                Some(Arrival::BadAddress(turn, bad)) => all.push((turn, bad)),
                Some(Arrival::Never) => bystanders.push(lane),
                _ => {}
            }
        }
        let first = all.iter().map(|(turn, _)| *turn).min();
        let bad = all.into_iter().filter(|(turn, _)| Some(*turn) == first).map(|(_, bad)| bad).collect();
        Findings { bad, bystanders }
    }

    /// The comparisons that have sent the first of `lanes` to `call`, which never returns.
    pub fn comparisons_before(&self, entry: CodeOffset, call: CodeOffset, lanes: &[u32]) -> Vec<Comparison> {
        match self.walk_all(entry, Goal::Call(call), lanes).into_iter().next() {
            Some(Some(Arrival::Call(comparisons))) => comparisons,
            _ => Vec::new(),
        }
    }

    /// How the first of `lanes` has got what it is about to store from `cell`.
    pub fn story_before(
        &self,
        entry: CodeOffset,
        (store, cell): (CodeOffset, Cell),
        lanes: &[u32],
    ) -> Option<Story> {
        let Arrival::Store(story) =
            self.walk_all(entry, Goal::Store(store, cell), lanes).into_iter().next()??
        else {
            return None;
        };
        Some(story)
    }

    fn walk_all(&self, entry: CodeOffset, goal: Goal, lanes: &[u32]) -> Vec<Option<Arrival>> {
        let (mut left, mut arrivals) = (MAX_STEPS, Vec::new());
        let rounds = if self.is_second_try { MAX_ROUNDS_OF_SECOND_TRY } else { MAX_ROUNDS };
        for _ in 0..rounds {
            self.exchange.borrow_mut().start_round();
            let (share, mut longest) = (left / 32, 0);
            let mut walk = |&lane: &u32| {
                let mut steps = 0..share;
                let arrival = self.walk(entry, goal, lane, &mut steps);
                left = left.saturating_sub(steps.start);
                longest = longest.max(if arrival.is_some() { steps.start } else { 0 });
                arrival
            };
            arrivals = lanes.iter().map(&mut walk).collect();
            // In a round that is cut short, nothing would arrive.
            if !self.exchange.borrow().is_outdated || left / 32 < longest {
                break;
            }
        }
        if self.exchange.borrow().has_read_stale_memory() { Vec::new() } else { arrivals }
    }

    fn walk(
        &self,
        entry: CodeOffset,
        goal: Goal,
        lane: u32,
        steps: &mut std::ops::Range<u32>,
    ) -> Option<Arrival> {
        let (Goal::BadAccess(target) | Goal::Call(target) | Goal::Store(target, _)) = goal;
        // The driver's handler has taken the registers of a lane that has made the call.
        let position = match goal {
            Goal::Call(_) | Goal::Store(..) => target,
            Goal::BadAccess(_) => self.warp.position(lane).unwrap_or_default(),
        };
        let (mut state, mut pc) = (State::new(self, lane), entry);
        let (mut found, mut turn) = (None, 0);
        let is_imagined = matches!(goal, Goal::BadAccess(_)) && self.warp.position(lane).is_none();
        state.comparisons = matches!(goal, Goal::Call(_)).then(Vec::new);
        state.oddities = matches!(goal, Goal::Store(..)).then(Vec::new);
        let lasting_loads = self.is_second_try.then(|| self.code.lasting_loads(position));
        loop {
            let step = steps.next().and_then(|_| self.code.at(pc))?;
            let runs = state.decide(&step);
            if let Goal::Store(_, cell) = goal {
                if pc == target && state.agrees_with_lane(&Effects::default()) {
                    return Some(Arrival::Store(state.story_of(&step, cell)));
                }
            } else if pc == target && runs == Some(true) && found.is_none() {
                if let Goal::Call(_) = goal {
                    return Some(Arrival::Call(state.deciding_comparisons()));
                }
                found = state.bad_address(&step).map(|bad| Arrival::BadAddress(turn, bad));
                if found.is_some() && is_imagined {
                    return found;
                }
            }
            turn += u32::from(pc == target);
            if pc == position
                && matches!(goal, Goal::BadAccess(_))
                && state.agrees_with_lane(&Effects::default())
            {
                return found.or((turn == 0).then_some(Arrival::Never));
            }
            pc = match (step.flow, step.callee, runs) {
                (Flow::Exit, _, None) if is_imagined => return None,
                // The lane is still there, so it has taken no exit.
                (.., Some(false))
                | (Flow::Exit | Flow::Trap, _, None)
                | (_, Some(Callee::NeverReturns), None) => pc.next(),
                (Flow::Branch { .. } | Flow::Call, _, None) => {
                    let detour =
                        self.code.detour(pc, if found.is_some() { position } else { target }, position);
                    if detour.to_position.as_ref().is_some_and(|since| state.agrees_with_lane(since)) {
                        return found;
                    }
                    let (join, effects) =
                        detour.join.as_ref().filter(|_| !(is_imagined && detour.can_exit))?;
                    state.forget(effects);
                    *join
                }
                (Flow::Branch { offset, .. }, ..) => pc + offset as u64,
                (_, Some(Callee::Jump(to)), _) => to,
                (_, Some(Callee::Function(start)), _) if state.calls.len() < MAX_CALLS => {
                    state.calls.push(pc);
                    start
                }
                (_, Some(Callee::Unknown), _) => {
                    state.forget(&self.code.effects([pc]));
                    pc.next()
                }
                (Flow::Return, _, Some(true)) => state.calls.pop()?.next(),
                (Flow::Exit | Flow::Trap | Flow::IndirectBranch | Flow::Call | Flow::Return, ..) => {
                    return None;
                }
                _ => {
                    state.readable = match () {
                        // Loads behind a fault can bring anything.
                        () if found.is_some() => &[],
                        () if lasting_loads.as_ref().is_some_and(|all| all.contains(&pc)) => &[Space::Shared],
                        () => &[Space::Global],
                    };
                    state.run(pc, &step, runs);
                    pc.next()
                }
            };
        }
    }
}
