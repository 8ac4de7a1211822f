//! Watches every store of every loaded kernel. Each is a location, whose stub stops only the warps that matter.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use warpscope_backend::{Dim3, GridId, Live, Memory, ModuleId, WRITER_KERNEL, Warp};
use warpscope_cubin::sass::{Access, AccessKind, Accesses, Guard, Instruction, Operand, Space};
use warpscope_cubin::{CodeOffset, CodeRange, Cubin};
use warpscope_patch::{Binary, Code, Coordinates, Kind, Outcomes, Value as Computed};

use super::nans::{NanStops, Nans};
use super::process::{Process, Progress};
use crate::Result;
use crate::control::{Condition, Notice, Step, Stop, Watched, Watchpoint};
use crate::inspect::{GpuThread, Lane};
use crate::program::{CodeAddress, CubinId};

/// A block's shared memory has offsets below this. The bits above choose a block of the cluster.
const SHARED_OFFSETS: u64 = 1 << 24;

/// The bytes that a live watchpoint is for.
#[derive(Clone, Copy, PartialEq)]
struct Span {
    /// As it was given, with the lane that it was given for.
    origin: (u64, Option<GpuThread>),
    start: u64,
    length: u64,
    /// Whose shared memory it is in, if it is.
    block: Option<(GridId, Dim3)>,
}

#[derive(Default)]
pub(super) struct Sweeps {
    /// In the order of the watchpoints.
    spans: Vec<Span>,
    /// Those that there have been. The lane that tells what an address means may have exited since.
    known: Vec<Span>,
    pub nans: Nans,
    /// Equal whenever the same is watched. gdb takes its watchpoints out for some steps.
    pub key: Rc<str>,
    /// How many sections of each module have been looked through, and where those start.
    modules: HashMap<ModuleId, usize>,
    sections: HashSet<(CubinId, CodeOffset)>,
    has_told_of_copies: bool,
    has_told_of_lost_hits: bool,
}

/// Copies that run beside the warp are not among them.
fn store_of(instruction: Instruction) -> Option<Access> {
    let Accesses::One(access) = instruction.accesses() else { return None };
    (access.kind != AccessKind::Load && access.space != Space::Local).then_some(access)
}

impl Span {
    fn can_be_hit_by(&self, access: &Access) -> bool {
        access.space == Space::Generic || (access.space == Space::Shared) == self.block.is_some()
    }

    fn test(&self, code: &mut Code, access: &Access) -> Computed {
        let mut start = code.constant(self.start, Kind::U64);
        let mut truths = Vec::new();
        if let Some((_, Dim3 { x, y, z })) = self.block {
            let window = code.shared_window();
            start = code.binary(Binary::Add, window, start);
            let axes = code.coordinates(Coordinates::Block).into_iter().zip([x, y, z]);
            truths.extend(axes.map(|(own, wanted)| code.compare_with(own, Outcomes::EQUAL, wanted.into())));
        }
        let (target, reach) = (code.target_of(access), u64::from(access.size) - 1);
        let last = code.with(Binary::Add, target, reach);
        let distance = code.binary(Binary::Subtract, last, start);
        truths.push(code.compare_with(distance, Outcomes::LESS, self.length + reach));
        code.all(&truths)
    }

    /// Where the lane has its bytes, if it is about to write one of them.
    fn place_for(&self, lane: &Lane, instruction: Instruction) -> Option<(Memory, u64)> {
        let access = store_of(instruction).filter(|it| self.can_be_hit_by(it))?;
        (self.block.is_none_or(|block| block == (lane.warp.grid, lane.warp.block))).then_some(())?;
        let (memory, target) = match (lane.target_of(instruction, (access, Guard::ALWAYS))?, self.block) {
            ((memory @ Memory::Global, target), None) => (memory, target),
            ((memory @ Memory::Shared(_), target), Some(_)) => (memory, target % SHARED_OFFSETS),
            _ => return None,
        };
        (target < self.start + self.length && self.start < target.saturating_add(access.size.into()))
            .then_some((memory, self.start))
    }
}

impl Sweeps {
    /// The truths of which any stops a warp at `instruction`.
    pub fn test(&self, code: &mut Code, address: CodeAddress, instruction: Instruction) -> Vec<Computed> {
        let Some(access) = store_of(instruction) else { return Vec::new() };
        // The guard of an instruction without registers of its own can be a uniform predicate.
        let is_guard_plain = access.address.registers().any(|it| matches!(it, Operand::Register(_)));
        let runs = code.passes(if is_guard_plain { instruction.guard() } else { Guard::ALWAYS });
        let test = |span: &Span| {
            let overlaps = span.test(code, &access);
            code.all(&[runs, overlaps])
        };
        let overlaps = Vec::from_iter(self.spans.iter().filter(|span| span.can_be_hit_by(&access)).map(test));
        overlaps.into_iter().chain(self.nans.test(code, address, instruction)).collect()
    }

    pub fn forget_modules(&mut self) {
        self.modules.clear();
    }

    fn is_watched(&self, instruction: Instruction) -> bool {
        store_of(instruction).is_some_and(|access| self.spans.iter().any(|span| span.can_be_hit_by(&access)))
    }

    fn sites_in(&mut self, (id, cubin): (CubinId, &Cubin), section: CodeRange) -> Vec<CodeOffset> {
        let Some(owner) = cubin.function_at(section.start).filter(|it| it.name != WRITER_KERNEL) else {
            return Vec::new();
        };
        let mut sites = Vec::new();
        for function in cubin.functions().iter().filter(|it| section.contains(&it.range.start)) {
            sites.extend(cubin.code_of(function).filter(|&(_, it)| self.is_watched(it)).map(|(pc, _)| pc));
            sites.extend(self.nans.look_through((id, cubin), owner, function));
        }
        sites
    }
}

impl Process {
    /// Whether `address` is in the global memory of a live program, or in the shared memory of `owner`'s block.
    pub fn can_watch(&self, address: u64, owner: Option<GpuThread>) -> bool {
        let space = || Some(self.machine.lane(owner).ok()??.space_of(address).0);
        self.sweeps.known.iter().any(|span| span.origin == (address, owner))
            || match space() {
                None | Some(Memory::Generic(_)) => {
                    self.machine.is_mapped(Memory::Global, address) == Some(true)
                }
                Some(memory) => matches!(memory, Memory::Shared(_)),
            }
    }

    pub(super) fn watch_live(&mut self, watchpoints: &[Watchpoint]) {
        let span_of = |watchpoint: &Watchpoint| {
            let Watched::Memory { address, length } = watchpoint.watched else { return None };
            let (origin, length) = ((address, watchpoint.owner), length as u64);
            let known =
                self.sweeps.known.iter().find(|it| (it.origin, it.length) == (origin, length)).copied();
            let lane = || self.machine.lane(watchpoint.owner).ok().flatten();
            known.or_else(|| {
                match lane().map(|lane| (lane.space_of(address), (lane.warp.grid, lane.warp.block))) {
                    Some(((Memory::Shared(_), start), block)) => {
                        Some(Span { origin, start, length, block: Some(block) })
                    }
                    _ => Some(Span { origin, start: address, length, block: None }),
                }
            })
        };
        let spans: Vec<Span> = watchpoints.iter().filter_map(span_of).collect();
        if spans != self.sweeps.spans {
            let is_first = !std::mem::replace(&mut self.sweeps.has_told_of_copies, true);
            self.notices.extend(is_first.then_some(Notice::UnseenWrites));
            self.sweeps.known.retain(|it| !spans.contains(it));
            self.sweeps.known.extend(&spans);
            self.sweeps.spans = spans;
            self.sweep_afresh();
        }
    }

    pub(super) fn stop_at_nans(&mut self, stops: NanStops) {
        if std::mem::replace(&mut self.sweeps.nans.stops, stops) != stops {
            self.sweep_afresh();
        }
    }

    fn sweep_afresh(&mut self) {
        let spans = Vec::from_iter(self.sweeps.spans.iter().map(|it| (it.start, it.length, it.block)));
        self.sweeps.key = format!("{spans:?} {:?}", self.sweeps.nans.stops).into();
        (self.sweeps.modules, self.sweeps.sections, self.sweeps.nans.stores, self.locations.swept) =
            Default::default();
    }

    /// Leaves the stores alone that only a NaN would stop at, and that no stub can watch.
    pub(super) fn give_up_unpatchable_stores(&mut self) {
        self.patching.wishes.retain(|at, wish| {
            let Some(why) =
                wish.outcome.as_ref().err().filter(|_| self.sweeps.nans.stores.contains_key(&wish.address))
            else {
                return true;
            };
            let store = self
                .machine
                .program
                .cubin(wish.address.cubin)
                .and_then(|it| it.instruction(wish.address.offset));
            if self.locations.at(*at).is_some() || store.is_some_and(|it| self.sweeps.is_watched(it)) {
                return true;
            }
            self.sweeps.nans.give_up(wish.address, why);
            self.locations.swept.remove(&wish.address);
            self.locations.armed.remove(at);
            false
        });
    }

    /// Adds the stores of the code that has been loaded since the last time.
    pub(super) fn sweep_new_code(&mut self) {
        let is_idle = self.sweeps.spans.is_empty() && self.sweeps.nans.stops == NanStops::Off
            || self.role.is_muted
            || !self.machine.is_live();
        let modules = if is_idle { Vec::new() } else { self.machine.gpu().modules() };
        for module in modules.into_iter().filter(|it| !it.is_system) {
            let count = self.machine.gpu().count_loaded_sections(module.id);
            if self.sweeps.modules.insert(module.id, count) == Some(count) {
                continue;
            }
            let Some((id, cubin)) =
                self.machine.cubin_of(module).and_then(|id| Some((id, self.machine.program.cubin(id)?)))
            else {
                continue;
            };
            let sections =
                self.machine.placed(module.id, |_, placement| Some(Vec::from_iter(placement.sections())));
            for section in sections.into_iter().flatten() {
                if self.sweeps.sections.insert((id, section.start)) {
                    let sites = self.sweeps.sites_in((id, &cubin), section);
                    self.locations
                        .swept
                        .extend(sites.into_iter().map(|offset| CodeAddress { cubin: id, offset }));
                }
            }
        }
    }

    /// For just before the driver lifts its breakpoints while blocks wait.
    pub(super) fn mention_missed_stores(&mut self) {
        let is_exposed = self.locations.unpatched().any(|address| self.locations.swept.contains(&address));
        if is_exposed && !std::mem::replace(&mut self.sweeps.has_told_of_lost_hits, true) {
            self.notices.push(Notice::MissedStores);
        }
    }

    /// Looks at each warp that has come to a store, until one has moved or stops the program.
    pub(super) fn sweep_warps(&mut self, live: &Live, condition: Condition) -> Result<Option<Progress>> {
        if self.locations.swept.is_empty() {
            return Ok(None);
        }
        let warps = self.machine.gpu().warps()?;
        let mut arrived = Vec::from_iter(warps.values().filter(|warp| self.has_arrived(warp)));
        arrived.sort_by_key(|warp| crate::inspect::launch_order(warp));
        arrived.into_iter().find_map(|warp| self.sweep_warp(live, warp, condition).transpose()).transpose()
    }

    pub(super) fn sweep_warp(
        &mut self,
        live: &Live,
        warp: &Warp,
        condition: Condition,
    ) -> Result<Option<Progress>> {
        let at = (warp.id.device, warp.pc());
        if !self.locations.is_swept(at) || !self.hits.swept.insert(warp.id) {
            return Ok(None);
        }
        self.note_slow_lanes(at, warp.active.count());
        let leader = self.machine.lane_of(warp, warp.leader())?.along_with(warp.active);
        let Some(instruction) = leader.instruction_at(at.1) else { return Ok(None) };
        if let Some(nan) = self.sweeps.nans.find(&leader, instruction) {
            self.machine.note_nan(nan.clone());
            return Ok(Some(Progress::Stopped(Stop::Nan(Box::new(nan)))));
        }
        let writers = |(index, span): (usize, &Span)| {
            let lanes = warp.active.iter().map(|lane| leader.sibling(lane));
            let found = Vec::from_iter(
                lanes.filter_map(|lane| Some((lane.thread(), span.place_for(&lane, instruction)?))),
            );
            let &(author, (memory, start)) = found.first()?;
            let (length, count) = (span.length as usize, found.len());
            Some((index, author, count, move || {
                warpscope_backend::Gpu::read(live, memory, start, length).ok()
            }))
        };
        let written =
            Vec::from_iter(self.sweeps.spans.iter().enumerate().filter_map(writers).map(|it| (it.3(), it)));
        if written.is_empty() {
            return Ok(None);
        }
        // gdb expects to see the new value, and no stop if there is none.
        self.count_missed_lanes(warp, condition);
        self.move_warp(warp, warp.leader(), Some(&Step::Instruction), &|_| false)?;
        let changed = written.into_iter().find(|(before, (.., read))| read() != *before);
        let Some((_, (index, author, count, _))) = changed else { return Ok(Some(Progress::Working)) };
        self.notices.extend((count > 1).then_some(Notice::Authors(count)));
        Ok(Some(Progress::Stopped(Stop::Watchpoint(index, Some(author)))))
    }
}
