//! Hides the stubs in a live GPU's code. A lane in one is shown at the stub's site, with the program's own registers.
//!
//! The driver takes no single step in a stub, and nobody knows what its breakpoint on a rewritten instruction leaves
//! behind. So a stub stands in for a breakpoint on its site, and a step through it is a run to the next instruction.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use warpscope_patch::arena::Mode;
use warpscope_patch::{Borrowed, Stub, Ticket, WAITING_ROOM};

use super::Live;
use super::protocol::GpuRequest;
use crate::error::{Error, Result};
use crate::gpu::{Gpu, Memory, Register, RegisterFile, Warps};
use crate::model::{DeviceId, LaneId, LaneMask, ModuleId, Pc, Warp, WarpId};

const INSTRUCTION_SIZE: u64 = 16;
/// More take longer than letting the warps stop again, after which the driver takes them past.
const MOST_STEPS_OFF_LANDINGS: usize = 16;

type At = (DeviceId, Pc);

/// A site that jumps to a stub.
#[derive(Clone, Copy, Debug)]
pub struct Patch {
    pub device: DeviceId,
    pub module: ModuleId,
    pub site: Pc,
    pub landing: Pc,
    pub arena: u64,
    pub stub: Pc,
    /// The address of its [`Mode`], which starts as [`Mode::Pass`].
    pub mode: u64,
}

struct Site {
    patch: Patch,
    is_testing: bool,
    has_breakpoint: bool,
    written: Mode,
}

struct Placed {
    arena: u64,
    borrowed: Vec<Borrowed>,
    /// With the index of each copy of its own instruction. A dispatcher has none.
    site: Option<(Pc, Vec<usize>)>,
}

#[derive(Default)]
pub(super) struct Patches {
    sites: HashMap<At, Site>,
    landings: HashMap<At, Patch>,
    /// For each landing, the sites that send warps to its waiting room.
    rooms: HashMap<At, BTreeMap<Pc, Borrowed>>,
    /// By their starts.
    stubs: BTreeMap<At, Placed>,
    /// The warps as the driver gave them last, and as they are shown.
    shown: Option<[Warps; 2]>,
}

/// Of a lane in our code.
#[derive(Clone, Copy)]
enum Whereabouts {
    Before(Pc),
    After(Pc),
    /// Its ticket tells, with the arena that it counts in.
    Landed(u64),
}

fn next(pc: Pc) -> Pc {
    Pc(pc.0 + INSTRUCTION_SIZE)
}

/// Where on its stack a lane has the program's value of a register, and for a predicate in which bit.
fn home_of(borrowed: Borrowed, Register { file, number }: Register) -> Option<(i32, Option<u8>)> {
    match file {
        RegisterFile::General if borrowed.has_register(number) => Some((Borrowed::home_of(number), None)),
        RegisterFile::Predicate if borrowed.has_predicates() => {
            Some((Borrowed::HOME_OF_PREDICATES, Some(number)))
        }
        _ => None,
    }
}

impl Patches {
    fn find(&self, (device, pc): At) -> Option<(Whereabouts, Borrowed)> {
        if self.stubs.is_empty() {
            return None;
        }
        if let Some(found) = self.find_in_padding((device, pc)) {
            return Some(found);
        }
        let (&(_, start), stub) = self.stubs.range((device, Pc(0))..=(device, pc)).next_back()?;
        let index = ((pc.0 - start.0) / INSTRUCTION_SIZE) as usize;
        let whereabouts = match &stub.site {
            Some((site, displaced)) if displaced.iter().any(|it| it + 1 == index) => {
                Whereabouts::After(*site)
            }
            Some((site, _)) => Whereabouts::Before(*site),
            None => Whereabouts::Landed(stub.arena),
        };
        Some((whereabouts, *stub.borrowed.get(index)?))
    }

    fn find_in_padding(&self, (device, pc): At) -> Option<(Whereabouts, Borrowed)> {
        let landing = |back| self.landings.get(&(device, Pc(pc.0.wrapping_sub(back * INSTRUCTION_SIZE))));
        let (back, patch) = (0..WAITING_ROOM.end).find_map(|back| Some((back, landing(back)?)))?;
        let landed = Whereabouts::Landed(patch.arena);
        if !WAITING_ROOM.contains(&back) {
            return Some((landed, Borrowed::default()));
        }
        let sites = self.rooms.get(&(device, patch.landing))?;
        let (&site, &borrowed) = sites.first_key_value()?;
        // That spares us the tickets of a full GPU.
        Some((if sites.len() == 1 { Whereabouts::Before(site) } else { landed }, borrowed))
    }

    fn remove_site(&mut self, (device, site): At) {
        if let Some(Site { patch, .. }) = self.sites.remove(&(device, site)) {
            self.rooms.entry((device, patch.landing)).and_modify(|sites| _ = sites.remove(&site));
        }
    }

    /// Where a warp ends up that is to stop at `pc`.
    fn stand_in(&self, at: At) -> Pc {
        self.sites.get(&at).map_or(at.1, |site| site.patch.landing)
    }

    pub fn forget_warp(&mut self, warp: Option<WarpId>) {
        match (&mut self.shown, warp) {
            (Some([as_given, _]), Some(warp)) => drop(Rc::make_mut(as_given).remove(&warp)),
            _ => self.shown = None,
        }
    }
}

impl Live {
    /// It replaces an earlier one of its site, on which there must be no breakpoint.
    pub fn add_patch(&self, patch: Patch, stub: Stub) -> Result<()> {
        let Patch { device, site, landing, arena, .. } = patch;
        if !self.patches.borrow().landings.contains_key(&(device, landing)) {
            self.set_true_breakpoint(device, landing, true)?;
        }
        let patches = &mut *self.patches.borrow_mut();
        patches.remove_site((device, site));
        patches.landings.insert((device, landing), patch);
        if let Some(borrowed) = stub.in_room {
            patches.rooms.entry((device, landing)).or_default().insert(site, borrowed);
        }
        let placed = Placed { arena, borrowed: stub.borrowed, site: Some((site, stub.displaced)) };
        patches.stubs.insert((device, patch.stub), placed);
        patches.sites.insert(
            (device, site),
            Site { patch, is_testing: false, has_breakpoint: false, written: Mode::Pass },
        );
        Ok(())
    }

    /// For a driver that has been left since.
    pub(super) fn plant_landings(&self) -> Result<()> {
        let landings = Vec::from_iter(self.patches.borrow().landings.keys().copied());
        landings.into_iter().try_for_each(|(device, pc)| self.set_true_breakpoint(device, pc, true))
    }

    pub fn add_dispatcher(&self, at: At, arena: u64, stub: Stub) {
        self.patches.borrow_mut().stubs.insert(at, Placed { arena, borrowed: stub.borrowed, site: None });
    }

    /// For a site that has its own instruction again, and no breakpoint.
    pub fn remove_patch(&self, site: At) {
        self.patches.borrow_mut().remove_site(site);
    }

    /// For a module that has been unloaded.
    pub fn forget_patches_of(&self, module: ModuleId) {
        let patches = &mut *self.patches.borrow_mut();
        patches.sites.retain(|_, site| site.patch.module != module);
        patches.landings.retain(|_, patch| patch.module != module);
        patches.rooms.retain(|landing, _| patches.landings.contains_key(landing));
    }

    /// For the arena of a context that has ended.
    pub fn forget_stubs_in(&self, arena: u64) {
        self.patches.borrow_mut().stubs.retain(|_, stub| stub.arena != arena);
    }

    /// Whether the stub of a site without a breakpoint stops the warps that match, or none.
    pub fn set_patch_testing(&self, site: At, is_testing: bool) -> Result<()> {
        self.change_site(site, |site| site.is_testing = is_testing).map(drop)
    }

    pub fn set_gpu_breakpoint(&self, device: DeviceId, pc: Pc, wanted: bool) -> Result<()> {
        match self.change_site((device, pc), |site| site.has_breakpoint = wanted)? {
            true => Ok(()),
            false => self.set_true_breakpoint(device, pc, wanted),
        }
    }

    /// False if it is none.
    fn change_site(&self, at: At, change: impl FnOnce(&mut Site)) -> Result<bool> {
        let mut patches = self.patches.borrow_mut();
        let Some(site) = patches.sites.get_mut(&at) else { return Ok(false) };
        change(site);
        let mode = match (site.has_breakpoint, site.is_testing) {
            (true, _) => Mode::Stop,
            (false, true) => Mode::Test,
            (false, false) => Mode::Pass,
        };
        if mode != site.written {
            self.write(Memory::Global, site.patch.mode, &(mode as u32).to_le_bytes())?;
            site.written = mode;
        }
        Ok(true)
    }

    /// Must come before a detach, or a warp that matches would wait for ever to be seen.
    pub fn let_stubs_pass(&self) -> Result<()> {
        let sites = Vec::from_iter(self.patches.borrow().sites.keys().copied());
        let pass = |at| self.change_site(at, |site| (site.is_testing, site.has_breakpoint) = (false, false));
        sites.into_iter().try_for_each(|at| pass(at).or_else(|_| pass(at)).map(drop))
    }

    pub(super) fn has_stubs(&self) -> bool {
        !self.patches.borrow().stubs.is_empty()
    }

    fn whereabouts_of(&self, lane: LaneId) -> Result<Option<(Whereabouts, Borrowed)>> {
        if !self.has_stubs() {
            return Ok(None);
        }
        let pc = self.true_warps()?.get(&lane.warp).map(|warp| warp.pcs[lane.index as usize]);
        Ok(pc.and_then(|pc| self.patches.borrow().find((lane.warp.device, pc))))
    }

    /// Then the driver cannot unwind its stack.
    pub fn is_in_stub(&self, lane: LaneId) -> bool {
        self.whereabouts_of(lane).is_ok_and(|found| found.is_some())
    }

    fn on_stack(&self, lane: LaneId, offset: i32) -> Result<u64> {
        let pointer =
            self.true_registers(lane.warp, LaneMask::only(lane.index), RegisterFile::General, 1..2)?;
        Ok(pointer.first().ok_or(Error::missing("that register"))?.wrapping_add_signed(offset).into())
    }

    fn read_stack(&self, lane: LaneId, offset: i32) -> Result<u32> {
        let bytes = self.read(Memory::Local(lane), self.on_stack(lane, offset)?, 4)?;
        bytes.try_into().map(u32::from_le_bytes).map_err(|_| Error::missing("that word of the stack"))
    }

    fn write_stack(&self, lane: LaneId, offset: i32, word: u32) -> Result<()> {
        self.write(Memory::Local(lane), self.on_stack(lane, offset)?, &word.to_le_bytes())
    }

    /// The pc that a fault is shown at.
    pub(super) fn site_of_fault(&self, device: DeviceId, pc: Pc) -> Pc {
        match self.patches.borrow().find((device, pc)) {
            Some((Whereabouts::Before(site) | Whereabouts::After(site), _)) => site,
            _ => pc,
        }
    }

    /// `ticket` is the lane's, if it has been read already.
    fn shown_pc(&self, lane: LaneId, pc: Pc, ticket: Option<Ticket>) -> Result<Pc> {
        let find =
            |pc| self.patches.borrow().find((lane.warp.device, pc)).map(|(whereabouts, _)| whereabouts);
        let whereabouts = match find(pc) {
            Some(Whereabouts::Landed(arena)) => {
                let read = || self.read_stack(lane, Ticket::HOME).map(Ticket);
                find(Pc(arena + ticket.map_or_else(read, Ok)?.offset()))
            }
            other => other,
        };
        Ok(match whereabouts {
            Some(Whereabouts::Before(site)) => site,
            Some(Whereabouts::After(site)) => next(site),
            _ => pc,
        })
    }

    fn shown_warp(&self, warp: &Warp) -> Result<Warp> {
        let (mut shown, mut last) = (warp.clone(), None);
        let ticket =
            (warp.is_broken && self.is_at_landing(warp)).then(|| self.ticket_of(warp)).transpose()?;
        for index in warp.valid.iter() {
            // Active lanes have come the same way.
            let key = (warp.pcs[index as usize], warp.active.contains(index).then_some(()).ok_or(index));
            let known = last.filter(|(other, _)| *other == key).map(|(_, pc)| Ok(pc));
            let (lane, ticket) = (LaneId { warp: warp.id, index }, ticket.filter(|_| index == warp.leader()));
            let pc = known.unwrap_or_else(|| self.shown_pc(lane, key.0, ticket))?;
            (shown.pcs[index as usize], last) = (pc, Some((key, pc)));
        }
        // A resume can have left it there, and that is no new hit.
        shown.is_broken &= !ticket.is_some_and(Ticket::is_stamped);
        if let Some(pc) = shown.fault.as_mut().and_then(|fault| fault.pc.as_mut()) {
            *pc = self.site_of_fault(warp.id.device, *pc);
        }
        Ok(shown)
    }

    pub(super) fn shown_warps(&self) -> Result<Warps> {
        let warps = self.true_warps()?;
        if !self.has_stubs() {
            return Ok(warps);
        }
        let [as_given, as_shown] = self.patches.borrow().shown.clone().unwrap_or_default();
        if Rc::ptr_eq(&as_given, &warps) {
            return Ok(as_shown);
        }
        let show = |(id, warp): (&WarpId, &Warp)| match as_shown
            .get(id)
            .filter(|_| as_given.get(id) == Some(warp))
        {
            Some(known) => Ok((*id, known.clone())),
            None => Ok((*id, self.shown_warp(warp)?)),
        };
        let shown = Rc::new(warps.iter().map(show).collect::<Result<BTreeMap<_, _>>>()?);
        self.patches.borrow_mut().shown = Some([warps, shown.clone()]);
        Ok(shown)
    }

    fn borrowed_by(&self, lane: LaneId) -> Result<Borrowed> {
        Ok(self.whereabouts_of(lane)?.map(|(_, borrowed)| borrowed).unwrap_or_default())
    }

    /// The program's values of those among `wanted` that a stub has borrowed. It takes one read, since a full GPU
    /// can be in stubs.
    pub(super) fn borrowed_registers(
        &self,
        lane: LaneId,
        wanted: impl Iterator<Item = Register>,
    ) -> Result<Vec<(Register, u32)>> {
        let borrowed = self.borrowed_by(lane)?;
        let homes = Vec::from_iter(wanted.filter_map(|it| Some((it, home_of(borrowed, it)?))));
        let Some(lowest) = homes.iter().map(|(_, (home, _))| *home).min() else { return Ok(Vec::new()) };
        let stack = self.read(Memory::Local(lane), self.on_stack(lane, lowest)?, -lowest as usize)?;
        let value = |(register, (home, bit)): (Register, (i32, Option<u8>))| {
            let bytes = stack.get((home - lowest) as usize..).and_then(|rest| rest.first_chunk());
            let word = u32::from_le_bytes(*bytes.ok_or(Error::missing("that word of the stack"))?);
            Ok((register, bit.map_or(word, |bit| word >> bit & 1)))
        };
        homes.into_iter().map(value).collect()
    }

    /// False if it is not borrowed.
    pub(super) fn set_borrowed_register(&self, lane: LaneId, register: Register, value: u32) -> Result<bool> {
        let Some((home, bit)) = home_of(self.borrowed_by(lane)?, register) else { return Ok(false) };
        let word = match bit {
            Some(bit) => self.read_stack(lane, home)? & !(1 << bit) | u32::from(value != 0) << bit,
            None => value,
        };
        self.write_stack(lane, home, word).map(|()| true)
    }

    fn is_at_landing(&self, warp: &Warp) -> bool {
        self.patches.borrow().landings.contains_key(&(warp.id.device, warp.pc()))
    }

    fn ticket_of(&self, warp: &Warp) -> Result<Ticket> {
        self.read_stack(LaneId { warp: warp.id, index: warp.leader() }, Ticket::HOME).map(Ticket)
    }

    fn stamp_ticket(&self, warp: &Warp) -> Result<()> {
        self.write_stack(
            LaneId { warp: warp.id, index: warp.leader() },
            Ticket::HOME,
            self.ticket_of(warp)?.stamped().0,
        )
    }

    /// Lets the warps go on that have stopped at a landing. Any that the driver takes past one unseen come again.
    pub(super) fn stamp_tickets(&self) -> Result<()> {
        if self.patches.borrow().landings.is_empty() || !self.is_gpu_suspended() {
            return Ok(());
        }
        let warps = self.true_warps()?;
        let landed = Vec::from_iter(warps.values().filter(|warp| warp.is_broken && self.is_at_landing(warp)));
        landed.iter().try_for_each(|it| self.stamp_ticket(it))?;
        if self.gpu.has_overtaken_driver.take() && landed.len() <= MOST_STEPS_OFF_LANDINGS {
            landed.into_iter().try_for_each(|it| self.step_off_landing(it))?;
        }
        Ok(())
    }

    fn step_off_landing(&self, warp: &Warp) -> Result<()> {
        self.move_warp(warp.id, GpuRequest::Step(LaneId { warp: warp.id, index: warp.leader() }))
    }

    /// The warp as it is and as it is shown, if its next instruction is ours.
    fn detoured(&self, id: WarpId) -> Result<Option<(Warp, Pc)>> {
        if !self.has_stubs() {
            return Ok(None);
        }
        let Some((warp, shown)) =
            self.true_warps()?.get(&id).cloned().zip(self.warps()?.get(&id).map(Warp::pc))
        else {
            return Ok(None);
        };
        let is_ours = warp.pc() != shown || self.patches.borrow().sites.contains_key(&(id.device, shown));
        Ok(is_ours.then_some((warp, shown)))
    }

    fn is_behind_site(&self, warp: &Warp) -> bool {
        matches!(self.patches.borrow().find((warp.id.device, warp.pc())), Some((Whereabouts::After(_), _)))
    }

    /// Runs one instruction of the lane's warp. At a barrier the driver also runs the warps that it waits for.
    pub fn step_warp(&self, lane: LaneId) -> Result<()> {
        if let Some((_, pc)) = self.detoured(lane.warp)?.filter(|(warp, _)| self.is_behind_site(warp)) {
            self.run_to(lane.warp, pc)?;
        }
        match self.detoured(lane.warp)? {
            Some((_, site)) => self.run_through(lane, next(site)),
            None => self.move_warp(lane.warp, GpuRequest::Step(lane)),
        }
    }

    /// Takes the warp past the site that it stands at, if it does, and on to `goal`.
    pub(super) fn run_through(&self, lane: LaneId, goal: Pc) -> Result<()> {
        // By way of the landing, since the stub would test and count lanes that have been dealt with.
        if let Some((warp, site)) = self.detoured(lane.warp)?
            && self.patches.borrow().sites.contains_key(&(lane.warp.device, site))
        {
            let has_ticket = matches!(
                self.patches.borrow().find((lane.warp.device, warp.pc())),
                Some((Whereabouts::Landed(_), _))
            );
            if !has_ticket {
                self.run_to(lane.warp, site)?;
            }
            let Some((warp, _)) = self.detoured(lane.warp)?.filter(|(_, now)| *now == site) else {
                return Ok(());
            };
            self.stamp_ticket(&warp)?;
            if self.is_at_landing(&warp) {
                self.step_off_landing(&warp)?;
            }
        }
        self.run_to(lane.warp, goal)
    }

    fn run_to(&self, warp: WarpId, goal: Pc) -> Result<()> {
        let (at, mut had_breakpoint) = ((warp.device, goal), false);
        self.change_site(at, |site| had_breakpoint = std::mem::replace(&mut site.has_breakpoint, true))?;
        let stand_in = self.patches.borrow().stand_in(at);
        let result = self.move_warp(warp, GpuRequest::RunUntil(warp, stand_in));
        self.change_site(at, |site| site.has_breakpoint = had_breakpoint).and(result)
    }
}
