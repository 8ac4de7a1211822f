//! Plans a step. Every operation of the driver is slow, whether it runs one instruction or
//! many, so a warp is sent as far as it can safely go in one.

use std::collections::{BTreeSet, HashSet};

use warpscope_cubin::sass::Flow;
use warpscope_cubin::{CodeOffset, CodeRange, Cubin};

/// Who else runs meanwhile.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Company {
    /// Nobody, and the call cannot be interrupted: the way must have no loop and no barrier.
    Alone,
    Everyone,
}

/// The instructions at which a lane that starts at `start` must be caught, so that it neither leaves `range`
/// nor passes one that `is_stop`. Empty if the first instruction has to be single-stepped.
pub(crate) fn frontier(
    cubin: &Cubin,
    start: CodeOffset,
    range: &CodeRange,
    company: Company,
    is_stop: impl Fn(CodeOffset) -> bool,
) -> BTreeSet<CodeOffset> {
    let (mut stops, mut visited, mut open) = (BTreeSet::new(), HashSet::from([start]), vec![start]);
    while let Some(pc) = open.pop() {
        // A breakpoint at the start would catch the warp before it has moved.
        let next = successors(cubin, pc, company)
            .filter(|next| company == Company::Everyone || !next.contains(&start));
        let Some(next) = next else {
            stops.extend((pc != start).then_some(pc));
            continue;
        };
        for target in next {
            let closes_loop = target <= pc && company == Company::Alone;
            if closes_loop || !range.contains(&target) || is_stop(target) {
                stops.insert(target);
            } else if visited.insert(target) {
                open.push(target);
            }
        }
    }
    stops
}

/// `None` where the code does not tell.
fn successors(cubin: &Cubin, pc: CodeOffset, company: Company) -> Option<Vec<CodeOffset>> {
    let instruction = cubin.instruction(pc)?;
    match instruction.flow() {
        Flow::Next | Flow::Converge => Some(vec![pc.next()]),
        Flow::BlockBarrier { .. } | Flow::ClusterBarrier if company == Company::Everyone => {
            Some(vec![pc.next()])
        }
        Flow::Branch { offset, conditional } => {
            let may_fall_through = conditional || !instruction.guard().is_always();
            Some([pc + offset as u64].into_iter().chain(may_fall_through.then_some(pc.next())).collect())
        }
        _ => None,
    }
}
