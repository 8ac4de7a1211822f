//! Runs the warp in focus by itself, while the rest of the GPU stays where it is.

use std::collections::BTreeSet;

use warpscope_backend::{Live, ModuleId, Pc, Warp, WarpId};
use warpscope_cubin::sass::{Flow, INSTRUCTION_SIZE};
use warpscope_cubin::{CodeOffset, CodeRange};

use crate::Result;
use crate::breakpoints::Site;
use crate::code::CodeAddress;
use crate::frontier::{Company, frontier};
use crate::lane::Lane;
use crate::plan::{Resume, Step};
use crate::session::Session;

/// Temporary breakpoints.
pub(crate) type Goals = Vec<(Site, ModuleId)>;

/// Tells the instructions to stop before, besides those that have a breakpoint.
pub(crate) type Stops<'a> = &'a dyn Fn(CodeAddress) -> bool;

impl Resume {
    /// Whether the step is over for a lane that is now at `address`.
    pub(crate) fn is_step_over(&self, address: Option<CodeAddress>, has_moved: bool) -> bool {
        match &self.step {
            None => false,
            Some(Step::Range(range)) => has_moved && address.is_none_or(|address| !range.contains(&address)),
            Some(Step::Instruction) => has_moved,
        }
    }
}

impl Lane<'_> {
    fn sites(&self, base: Pc, offsets: impl IntoIterator<Item = CodeOffset>) -> Goals {
        let Some((module, address)) = self.session.resolve(&self.warp, base) else { return Goals::new() };
        let site = |offset| (self.warp.id.device, Pc(base.0.wrapping_add(offset - address.offset)));
        offsets.into_iter().map(|offset| (site(offset), module)).collect()
    }

    /// Where lanes that start at `pc` are to be caught. They stay in the step's range if this lane is among
    /// them, and otherwise in their function.
    fn frontier_from(&self, pc: Pc, step: Option<&Step>, company: Company, also: Stops) -> Goals {
        let plan = || {
            let start = self.address_of(pc)?;
            let cubin = self.session.cubin(start.cubin)?;
            let function = &cubin.function_at(start.offset)?.range;
            let range: CodeRange = match step {
                None => function.clone(),
                Some(Step::Instruction) => start.offset..start.offset.next(),
                Some(Step::Range(range)) => {
                    range.start.offset.max(function.start)..range.end.offset.min(function.end)
                }
            };
            let parked = self.parked();
            let is_stop = |offset: CodeOffset| {
                let here = Pc(pc.0.wrapping_add(offset - start.offset));
                let has_waiting_lanes = company == Company::Alone && parked.contains(&here);
                let address = CodeAddress { offset, ..start };
                has_waiting_lanes || self.session.breakpoints.contains(address) || also(address)
            };
            Some(frontier(&cubin, start.offset, &range, company, is_stop))
        };
        self.sites(pc, plan().unwrap_or_default())
    }

    /// Where the warp's other lanes wait. It can switch to them at any convergence barrier.
    fn parked(&self) -> BTreeSet<Pc> {
        let pcs = self.warp.valid.iter().map(|lane| self.warp.pcs[lane as usize]);
        pcs.filter(|&pc| pc != self.warp.pc()).collect()
    }

    fn is_plain(&self) -> bool {
        self.instruction_at(self.warp.pc()).is_some_and(|instruction| instruction.flow() == Flow::Next)
    }

    fn parked_goals(&self) -> Goals {
        let site =
            |pc| self.session.resolve(&self.warp, pc).map(|(module, _)| ((self.warp.id.device, pc), module));
        self.parked().into_iter().filter_map(site).collect()
    }

    /// Empty if the next operation has to be a single step.
    fn solo_goals(&self, step: Option<&Step>, also: Stops) -> Goals {
        let own_step = step.filter(|_| self.hardware_pc() == self.warp.pc());
        // A single step onto a convergence barrier runs the other lanes all the way to it.
        if matches!(own_step, Some(Step::Instruction))
            && self.warp.active == self.warp.valid
            && self.is_plain()
        {
            return Goals::new();
        }
        let mut goals = self.frontier_from(self.warp.pc(), own_step, Company::Alone, also);
        // A lane that waits at a convergence barrier has already run it, and goes on from behind it.
        if !goals.is_empty() && step.is_some() && own_step.is_none() {
            goals.extend(self.frontier_from(self.hardware_pc(), step, Company::Alone, also));
            goals.retain(|((_, pc), _)| *pc != self.warp.pc());
        }
        goals
    }

    /// Where to catch this lane while the whole GPU runs.
    pub(crate) fn goals_in_company(&self, plan: &Resume) -> Goals {
        let pc = self.hardware_pc();
        let here = || self.sites(pc, self.address_of(pc).map(|address| address.offset));
        match &plan.step {
            Some(_) if self.barrier().is_some() => here(),
            Some(step) => Some(self.frontier_from(pc, Some(step), Company::Everyone, &|_| false))
                .filter(|goals| !goals.is_empty())
                .unwrap_or_else(here),
            None if plan.until_exit => self.exits().unwrap_or_default(),
            None => Goals::new(),
        }
    }

    fn exits(&self) -> Option<Goals> {
        let entry = self.address_of(self.grid.entry)?;
        let cubin = self.session.cubin(entry.cubin)?;
        let range = &cubin.function_at(entry.offset)?.range;
        let instructions =
            std::iter::successors(Some(range.start), |pc| Some(pc.next())).take_while(|&pc| pc < range.end);
        Some(self.sites(
            self.grid.entry,
            instructions.filter(|&pc| cubin.instruction(pc).is_some_and(|i| i.flow() == Flow::Exit)),
        ))
    }

    /// Whether the warp's next move depends on others, which may never come. A driver call that waits for
    /// them cannot be interrupted, and so is risked only at a fresh barrier of a program that we launched.
    pub(crate) fn needs_company(&self, live: &Live) -> bool {
        let leader = Lane::new(self.session, self.warp.clone(), self.grid, self.warp.leader());
        leader.barrier().is_some() || self.is_at_barrier() && live.is_attached()
    }

    /// Whether the warp's next instruction is a barrier.
    pub(crate) fn is_at_barrier(&self) -> bool {
        let flow = self.instruction_at(self.warp.pc()).map(|instruction| instruction.flow());
        matches!(flow, Some(Flow::BlockBarrier { .. } | Flow::ClusterBarrier))
    }

    /// Where the lane will be after one instruction, if that can be told without running it.
    pub fn next_pc(&self) -> Option<Pc> {
        let (pc, instruction) = (self.pc(), self.instruction_at(self.pc())?);
        let distance = match instruction.flow() {
            Flow::Next | Flow::Converge => INSTRUCTION_SIZE,
            Flow::Branch { offset, conditional: false } if self.passes(instruction.guard())? => offset as u64,
            Flow::Branch { conditional: false, .. } => INSTRUCTION_SIZE,
            _ => return None,
        };
        Some(Pc(pc.0.wrapping_add(distance)))
    }

    /// Stepping an exit takes the driver a quarter of a second.
    pub(crate) fn is_at_exit(&self) -> bool {
        self.instruction_at(self.warp.pc())
            .is_some_and(|next| next.flow() == Flow::Exit && next.guard().is_always())
    }

    /// Whether the next instruction is one that only a single step can follow.
    pub(crate) fn is_at_jump(&self) -> bool {
        self.is_active()
            && self.barrier().is_none()
            && self.frontier_from(self.warp.pc(), None, Company::Everyone, &|_| false).is_empty()
    }
}

impl Session {
    pub(crate) fn note_move(&mut self, warp: WarpId) {
        self.forget_readings();
        self.stepped.insert(warp);
        self.control.hits.warp_moved(warp);
    }

    /// One operation of the driver on the warp of lane `index`.
    pub(crate) fn move_warp(
        &mut self,
        live: &Live,
        warp: &Warp,
        index: u32,
        step: Option<&Step>,
        also: Stops,
    ) -> Result<()> {
        let lane = self.lane_of(warp, index)?;
        let (id, goals) = (lane.id(), lane.solo_goals(step, also));
        let parked = lane.parked_goals();
        tracing::debug!(?id, pc = warp.pc().0, active = warp.active.0, ?goals, "moving");
        // The driver plants its own breakpoint at the one goal that it is told of.
        let until = goals.iter().map(|(site, _)| *site).find(|&site| self.breakpoints.at(site).is_none());
        let until = until.or(goals.first().map(|(site, _)| *site));
        let mut extra: Goals = goals.into_iter().filter(|(site, _)| Some(*site) != until).collect();
        extra.extend(parked.into_iter().filter(|(site, _)| Some(*site) != until));
        self.breakpoints.plant(live, &extra, Some((warp.id.device, warp.pc())))?;
        self.note_move(warp.id);
        match until {
            Some((_, pc)) => live.run_warp_until(id, pc),
            None => live.step_warp(warpscope_backend::LaneId {
                index: if warp.active.contains(index) { index } else { warp.leader() },
                ..id
            }),
        }
    }
}
