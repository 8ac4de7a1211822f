//! Gets stubs into a context and out of it again. A thread of the program does the work, before a launch.

use std::collections::{BTreeMap, HashSet};

use itertools::Itertools;
use warpscope_backend::host::{HostAddress, Tid};
use warpscope_backend::{ContextId, Gpu, Live, Meeting, Memory, ModuleId, Order, Patch, Pc};
use warpscope_cubin::sass::INSTRUCTION_SIZE;
use warpscope_patch::arena::{self, write_order};
use warpscope_patch::{Places, Stub, dispatcher, jump, waiting_room};

use super::census::{Installed, Log};
use super::locations::DeviceAddress;
use super::patching::{Hindrance, Wish};
use super::process::Process;
use crate::Result;
use crate::control::Notice;

/// As many as fit the list that restores them. Landings need orders too, and a batch has half as many.
const MOST_SITES: usize = ((arena::UNDO.end - arena::UNDO.start) / arena::ORDER_SIZE) as usize;

/// Our memory in one context, and what has been done with it.
#[derive(Default)]
pub(super) struct Arena {
    pub address: Option<u64>,
    pub log: Option<Log>,
    pub bell: Option<u64>,
    pub installed: BTreeMap<DeviceAddress, Installed>,
    /// How many bytes have been given out. None is given twice, since instructions are cached.
    code: u64,
    data: u64,
    landings: HashSet<(ModuleId, Pc)>,
    /// Those that have a waiting room.
    rooms: HashSet<(ModuleId, Pc)>,
    last_order: Option<Order>,
    /// What the last order writes.
    batch: Batch,
    failure: Option<Hindrance>,
}

#[derive(Default)]
struct Batch {
    added: Vec<(Patch, Stub, Installed)>,
    restored: Vec<DeviceAddress>,
}

impl Arena {
    fn lacks(&self, at: &DeviceAddress, wish: &Wish) -> bool {
        wish.outcome.is_ok() && self.installed.get(at).is_none_or(|it| it.key != wish.key)
    }

    /// `None` if it is full.
    fn place(
        &mut self,
        live: &Live,
        (device, site): DeviceAddress,
        wish: &Wish,
    ) -> Result<Option<(Patch, Stub, Installed)>> {
        let (Some(base), Ok(compiled)) = (self.address, &wish.outcome) else { return Ok(None) };
        let landing = Pc(site.0 + (compiled.site.landing - wish.address.offset));
        let (code, data, log) =
            (arena::STUBS.start + self.code, arena::DATA.start + self.data, self.log.as_ref());
        let places = Places {
            site: site.0,
            landing: landing.0,
            arena: base,
            log: log.map_or(0, |it| it.address),
            bell: self.bell,
            code,
            data,
        };
        let Ok(stub) = compiled.test.stub(&compiled.site, &places) else { return Ok(None) };
        let data_size = (arena::FIRST_COUNT + 8 * compiled.test.counts.len() as u64)
            .next_multiple_of(arena::DATA_ALIGNMENT);
        let is_full = self.installed.len() + self.batch.added.len() >= MOST_SITES;
        if is_full || code + stub.bytes.len() as u64 > arena::STUBS.end || data + data_size > arena::DATA.end
        {
            return Ok(None);
        }
        if self.code == 0 {
            let stub = dispatcher(base, compiled.test.code.sm());
            live.write(Memory::Global, base + arena::DISPATCHER, &stub.bytes)?;
            live.add_dispatcher((device, Pc(base + arena::DISPATCHER)), base, stub);
        }
        (self.code, self.data) = (self.code + stub.bytes.len() as u64, self.data + data_size);
        let patch = Patch {
            device,
            module: wish.module,
            site,
            landing,
            arena: base,
            stub: Pc(base + code),
            mode: base + data,
        };
        Ok(Some((patch, stub, Installed::new(wish, compiled, data))))
    }
}

impl Process {
    /// Whether the context has stubs to gain or to lose.
    fn has_work(&self, context: ContextId) -> bool {
        let (wishes, empty) = (&self.patching.wishes, Arena::default());
        let arena = self.patching.arenas.get(&context).unwrap_or(&empty);
        let is_unwanted = |at| wishes.get(at).is_none_or(|wish| wish.outcome.is_err());
        arena.failure.is_none()
            && (arena.installed.keys().any(is_unwanted)
                || wishes.iter().any(|(at, it)| it.context == context && arena.lacks(at, it)))
    }

    /// Asks the contexts that have work to come before their next launch.
    pub(super) fn invite(&mut self) -> Result<()> {
        let (Some(patcher), Some(live)) = (self.patching.known_patcher(), self.machine.live()) else {
            return Ok(());
        };
        for wish in self.patching.wishes.values_mut().filter(|it| it.outcome.is_ok()) {
            if let Some(failure) = self.patching.arenas.get(&wish.context).and_then(|it| it.failure.clone()) {
                wish.outcome = Err(failure);
            }
        }
        let contexts =
            live.contexts().into_iter().map(|it| it.id).filter(|it| !self.patching.invited.contains(it));
        let new = contexts.filter(|&it| self.has_work(it)).collect_vec();
        if new.is_empty() {
            return Ok(());
        }
        if self.patching.invitations == 0 {
            live.host().set_breakpoint(patcher.meeting_point, true)?;
        }
        self.patching.invitations += 1;
        patcher.ask_for_meetings(live, self.patching.invitations).map(|()| self.patching.invited.extend(new))
    }

    pub(super) fn is_at_meeting_point(&self, live: &Live, tid: Tid) -> bool {
        let is_there = |point| live.host().registers(tid).is_ok_and(|it| it.pc() == point);
        self.patching.known_patcher().is_some_and(|patcher| is_there(patcher.meeting_point))
    }

    /// Whether a kernel that starts now is ours.
    pub(super) fn is_in_meeting(&self) -> bool {
        self.patching.arenas.values().any(|arena| arena.last_order.is_some())
    }

    /// Gives the thread its next order.
    pub(super) fn meet(&mut self, live: &Live, tid: Tid) -> Result<()> {
        let meeting = Meeting::with(live, tid)?;
        if meeting.has_order {
            return Ok(());
        }
        let context = meeting.context;
        let order = self.next_order(live, &meeting).unwrap_or_else(|error| {
            self.notices.push(Notice::Failed("patching", error));
            self.give_up(context, "be patched");
            Order::Done
        });
        let is_over = matches!(order, Order::Done | Order::AskAgain { .. });
        self.patching.arenas.entry(context).or_default().last_order = (!is_over).then_some(order);
        if is_over {
            self.locations.withheld.clear();
            self.patching.invited.remove(&context);
            self.invite()?;
            self.choose_filtered();
            // The launch comes next, and may be quicker than our next look.
            self.locations.plant(live, &self.steering.targets, None)?;
        }
        if !live.is_gpu_running() {
            self.steer_again();
        }
        meeting.give(live, order)
    }

    fn give_up(&mut self, context: ContextId, what: &'static str) {
        let arena = self.patching.arenas.entry(context).or_default();
        (arena.failure, arena.batch) = (Some(Hindrance::Failed(what)), Batch::default());
    }

    fn next_order(&mut self, live: &Live, &Meeting { context, last_result, .. }: &Meeting) -> Result<Order> {
        let arena = self.patching.arenas.entry(context).or_default();
        match (arena.last_order, last_result, arena.address) {
            // Our kernel would wait for ever.
            (None, ..) if !self.plan.whole_gpu => return Ok(Order::AskAgain { at_once: true }),
            (None, ..) => self.collect_census_of(live, context, true)?,
            (Some(Order::Allocate(_)), 0, _) => {
                self.give_up(context, "load our kernel, or allocate memory for stubs")
            }
            (Some(Order::Allocate(_)), address, None) => {
                arena.address = Some(address);
                return Ok(Order::MakeBell);
            }
            (Some(Order::MakeBell), bell, Some(base)) => {
                arena.bell = Some(bell).filter(|&it| it != 0 && live.add_bell(context, HostAddress(it)));
                return Ok(Order::KeepPageTable(base + arena::PAGE_TABLE));
            }
            (Some(Order::Allocate(_)), address, Some(_)) => arena.log = Some(Log::at(address)),
            (Some(Order::Write { .. }), 0, _) => self.give_up(context, "run our kernel"),
            (Some(Order::Write { .. }), _, Some(base)) => return self.finish_batch(live, context, base),
            _ => {}
        }
        let (has_work, arena) = (self.has_work(context), &self.patching.arenas[&context]);
        let logs = |wish: &Wish| {
            wish.context == context && wish.outcome.as_ref().is_ok_and(|it| !it.layouts.is_empty())
        };
        let has_logs = arena.failure.is_none() && self.patching.wishes.values().any(logs);
        Ok(match arena.address {
            // Logs are read in a meeting, so that they come while the program runs.
            _ if !has_work && has_logs => Order::AskAgain { at_once: false },
            _ if !has_work => Order::Done,
            None => Order::Allocate(arena::SIZE),
            Some(_) if has_logs && arena.log.is_none() => {
                Order::Allocate(arena::LOG_RECORDS * arena::RECORD_SIZE)
            }
            Some(base) => self.start_batch(live, context, base)?,
        })
    }

    fn start_batch(&mut self, live: &Live, context: ContextId, base: u64) -> Result<Order> {
        let (wishes, arena) = (&mut self.patching.wishes, self.patching.arenas.entry(context).or_default());
        let (first_stub, mut code, mut orders) =
            (base + arena::STUBS.start + arena.code, Vec::new(), Vec::new());
        for (at, wish) in wishes.iter_mut().filter(|(_, wish)| wish.context == context) {
            if !arena.lacks(at, wish) || orders.len() >= MOST_SITES / 2 {
                continue;
            }
            let (Some((patch, stub, installed)), Ok(compiled)) =
                (arena.place(live, *at, wish)?, &wish.outcome)
            else {
                wish.outcome = Err(Hindrance::Full);
                continue;
            };
            let mut add_jump =
                |from, to| orders.push(write_order(from, jump(from, to, compiled.test.code.sm())));
            add_jump(patch.site.0, patch.stub.0);
            if arena.landings.insert((patch.module, patch.landing)) {
                add_jump(patch.landing.0 + INSTRUCTION_SIZE, base + arena::DISPATCHER);
            }
            if stub.in_room.is_some() && arena.rooms.insert((patch.module, patch.landing)) {
                let room = waiting_room(patch.landing.0, base, compiled.test.code.sm());
                orders.extend(room.into_iter().map(|(at, instruction)| write_order(at, instruction)));
            }
            code.extend(&stub.bytes);
            arena.batch.added.push((patch, stub, installed));
        }
        let unwanted =
            arena.installed.iter().filter(|(at, _)| wishes.get(at).is_none_or(|wish| wish.outcome.is_err()));
        for (&at, installed) in unwanted.take(MOST_SITES - orders.len()) {
            orders.push(write_order(at.1.0, installed.original));
            arena.batch.restored.push(at);
        }
        let added = arena.batch.added.iter().map(|(patch, ..)| (patch.device, patch.site));
        self.locations.withheld = added.chain(arena.batch.restored.iter().copied()).collect();
        self.locations.plant(live, &self.steering.targets, None)?;
        for (address, bytes) in [(first_stub, code), (base + arena::ORDERS.start, orders.concat())] {
            (!bytes.is_empty()).then(|| live.write(Memory::Global, address, &bytes)).transpose()?;
        }
        Ok(Order::Write { list: base + arena::ORDERS.start, count: orders.len() as u64 })
    }

    fn finish_batch(&mut self, live: &Live, context: ContextId, base: u64) -> Result<Order> {
        let arena = self.patching.arenas.entry(context).or_default();
        let Batch { added, restored } = std::mem::take(&mut arena.batch);
        for at in restored {
            live.remove_patch(at);
            arena.installed.remove(&at);
        }
        for (patch, stub, installed) in added {
            arena.installed.insert((patch.device, patch.site), installed);
            live.add_patch(patch, stub)?;
        }
        let undo =
            arena.installed.iter().flat_map(|((_, site), it)| write_order(site.0, it.original)).collect_vec();
        (!undo.is_empty())
            .then(|| live.write(Memory::Global, base + arena::UNDO.start, &undo))
            .transpose()?;
        Ok(Order::KeepUndo { list: base + arena::UNDO.start, count: arena.installed.len() as u64 })
    }

    /// For modules that have been unloaded, perhaps with their context.
    pub(super) fn forget_patches(&mut self, live: &Live, modules: &[ModuleId]) {
        let is_gone = |module| modules.contains(&module);
        if self.patching.arenas.values().flat_map(|it| it.installed.values()).any(|it| is_gone(it.module)) {
            self.collect_census();
        }
        modules.iter().for_each(|&module| live.forget_patches_of(module));
        let contexts = live.contexts();
        self.patching.arenas.retain(|&context, arena| {
            arena.installed.retain(|_, it| !is_gone(it.module));
            arena.landings.retain(|&(module, _)| !is_gone(module));
            arena.rooms.retain(|&(module, _)| !is_gone(module));
            let is_alive = contexts.iter().any(|it| it.id == context);
            arena.address.filter(|_| !is_alive).inspect(|&address| live.forget_stubs_in(address));
            is_alive
        });
        self.patching.invited.retain(|context| contexts.iter().any(|it| it.id == *context));
    }

    /// For a program that runs on without us.
    pub(super) fn leave_patches(&mut self, live: &Live) -> Result<()> {
        let Some(patcher) = self.patching.known_patcher() else { return Ok(()) };
        live.let_stubs_pass().and(patcher.take_leave(live))
    }
}
