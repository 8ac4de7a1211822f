//! One GPU: its SMs, the launches that wait for it, and how it comes to a stop.

mod block;
mod stepping;

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;

pub use self::block::{Block, Hold, Launch, Outside, Resident};
use crate::Config;
use crate::ids::{ContextId, Pc, Slot};
use crate::machine::Fault;

/// An SM of an H100 has room for this much.
pub const WARPS_ON_AN_SM: usize = 64;
const BLOCKS_ON_AN_SM: usize = 32;
pub const SHARED_ON_AN_SM: usize = 228 << 10;
/// How many instructions a warp runs before the next one does.
const QUANTUM: Range<u32> = 256..768;
/// How many turns each warp still gets once one has stopped. A real stop takes milliseconds.
const TURNS_IN_A_STOP: usize = 40;
/// In a stop, one turn in this many on a crowded SM is its warp's last.
const STRAGGLER_ODDS: u32 = 48;
/// Hits were seen to be lost only in launches that put at least this many blocks on an SM.
const BLOCKS_OF_A_LAGGING_SM: usize = 8;

#[derive(Default)]
pub struct Sm {
    pub blocks: Vec<Block>,
    /// The first since the device was last resumed. It outlives its warp.
    pub fault: Option<(Fault, Arc<Launch>)>,
    /// Since the debugger last asked.
    pub has_lost_a_block: bool,
}

/// What a device is doing, the least urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    /// Nothing that it could do by itself.
    Idle,
    /// Every warp that runs reads the host's memory or the clock.
    Polling,
    Busy,
    /// It has just suspended itself.
    Stopped,
}

pub struct Device {
    pub sms: Vec<Sm>,
    /// One runs at a time.
    pub launches: VecDeque<Arc<Launch>>,
    /// How many blocks of the first launch have started.
    started: u64,
    pub is_suspended: bool,
    /// Whether anything can have happened since the debugger last asked for the warps.
    pub has_run: bool,
    pub breakpoints: BTreeSet<Pc>,
    /// A kernel that is running does not come to a new breakpoint until it has been stopped.
    in_force: Vec<Pc>,
    /// This SM takes no blocks until the debugger's next move, so it has room at the next stop.
    lagging: Option<usize>,
    has_stragglers: bool,
    random: Rng,
}

impl Sm {
    pub fn residents(&self) -> impl Iterator<Item = &Resident> {
        self.blocks.iter().flat_map(|block| &block.warps).filter(|resident| resident.warp.valid != 0)
    }

    /// Takes note of faults, and makes the room of finished blocks free.
    fn tidy(&mut self) {
        for block in &mut self.blocks {
            self.fault = self.fault.take().or(block.fault.take().map(|fault| (fault, block.launch.clone())));
        }
        self.has_lost_a_block |= self.blocks.extract_if(.., |block| block.is_done()).count() > 0;
    }
}

impl Launch {
    fn blocks_on_an_sm(&self) -> usize {
        (WARPS_ON_AN_SM / self.grid.warps_in_a_block())
            .min(SHARED_ON_AN_SM / self.grid.shared_size)
            .min(BLOCKS_ON_AN_SM)
    }
}

impl Device {
    pub fn new(config: &Config, random: Rng) -> Self {
        Self {
            sms: std::iter::repeat_with(Sm::default).take(config.sms).collect(),
            launches: VecDeque::new(),
            started: 0,
            is_suspended: false,
            has_run: true,
            breakpoints: BTreeSet::new(),
            in_force: Vec::new(),
            lagging: None,
            has_stragglers: config.has_stragglers,
            random,
        }
    }

    pub fn residents(&self) -> impl Iterator<Item = &Resident> {
        self.sms.iter().flat_map(Sm::residents)
    }

    pub fn residents_mut(&mut self) -> impl Iterator<Item = &mut Resident> {
        self.sms.iter_mut().flat_map(|sm| &mut sm.blocks).flat_map(|block| &mut block.warps)
    }

    /// The block of the warp in `slot`, and the warp's place in that.
    pub fn find(&mut self, slot: Slot) -> Option<(&mut Block, usize)> {
        let is_it = |resident: &Resident| resident.slot == slot.index && resident.warp.valid != 0;
        let mut blocks = self.sms.get_mut(slot.sm)?.blocks.iter_mut();
        blocks.find_map(|block| block.warps.iter().position(is_it).map(|index| (block, index)))
    }

    pub fn fault(&self) -> Option<&(Fault, Arc<Launch>)> {
        self.sms.iter().find_map(|sm| sm.fault.as_ref())
    }

    /// `None` if there was none.
    pub fn remove_breakpoint(&mut self, pc: Pc) -> Option<()> {
        self.in_force.retain(|&other| other != pc);
        self.breakpoints.remove(&pc).then_some(())
    }

    pub fn has_work_of(&self, context: ContextId) -> bool {
        self.launches.iter().any(|launch| launch.context == context)
    }

    /// Drops the launches and the faults of a context.
    pub fn abandon(&mut self, context: ContextId) {
        if self.launches.front().is_some_and(|launch| launch.context == context) {
            self.abandon_launch();
            self.has_run = true;
        }
        self.launches.retain(|launch| launch.context != context);
        self.sms.iter_mut().for_each(|sm| _ = sm.fault.take_if(|(_, launch)| launch.context == context));
    }

    fn abandon_launch(&mut self) {
        self.sms.iter_mut().for_each(|sm| sm.blocks.clear());
        self.launches.pop_front();
        self.started = 0;
    }

    /// For the start of a launch, and for each resume.
    fn set_off(&mut self) {
        self.in_force = self.breakpoints.iter().copied().collect();
        let can_lag = self.launches.front().is_some_and(|launch| {
            let (each, sms) = (launch.blocks_on_an_sm(), self.sms.len());
            each >= BLOCKS_OF_A_LAGGING_SM && sms > 1 && launch.grid.blocks.volume() > (each * sms) as u64
        });
        self.lagging = (can_lag && !self.in_force.is_empty()).then(|| self.random.usize(..self.sms.len()));
    }

    /// Deals out waiting blocks, one to each SM in turn. Returns whether any started.
    fn start_blocks(&mut self) -> bool {
        let Some(launch) = self.launches.front() else { return false };
        let (blocks, room, before) = (launch.grid.blocks, launch.blocks_on_an_sm(), self.started);
        for count in 0..room {
            for (index, sm) in self.sms.iter_mut().enumerate() {
                if self.started < blocks.volume() && sm.blocks.len() == count && self.lagging != Some(index) {
                    let taken = sm.blocks.iter().flat_map(|block| &block.warps);
                    let taken = taken.fold(0u64, |slots, resident| slots | 1 << resident.slot);
                    let free = (0..u64::BITS).filter(|slot| taken >> slot & 1 == 0);
                    sm.blocks.push(Block::new(launch.clone(), blocks.point_at(self.started), free));
                    self.started += 1;
                }
            }
        }
        self.started > before
    }

    fn end_launch_if_done(&mut self, outside: &mut Outside) -> bool {
        if let Some(launch) = self.launches.front()
            && self.started == launch.grid.blocks.volume()
            && self.sms.iter().all(|sm| sm.blocks.is_empty())
        {
            outside.memory.free(launch.grid.banks[0]);
            self.abandon_launch();
            return true;
        }
        false
    }

    /// Gives each warp a turn. Returns how many instructions that were. The first warp to stop starts the
    /// suspension, and the others run on while that takes effect.
    fn round(&mut self, outside: &mut Outside) -> (u64, Activity) {
        self.start_blocks();
        let (mut total, mut activity, first) = (0, Activity::Idle, self.random.usize(..self.sms.len()));
        let (earlier, later) = self.sms.split_at_mut(first);
        for sm in later.iter_mut().chain(earlier) {
            let has_stragglers = self.has_stragglers && sm.residents().count() > WARPS_ON_AN_SM / 2;
            for block in &mut sm.blocks {
                for index in 0..block.warps.len() {
                    if !block.warps[index].can_run() {
                        continue;
                    }
                    let is_late =
                        has_stragglers && self.is_suspended && self.random.u32(..STRAGGLER_ODDS) == 0;
                    let (count, has_stalled) =
                        block.turn(index, self.random.u32(QUANTUM), &self.in_force, outside);
                    let hold = &mut block.warps[index].hold;
                    self.is_suspended |= hold.is_some();
                    // It may then stand at a breakpoint without having hit it.
                    if is_late && *hold != Some(Hold::Faulted) {
                        *hold = Some(Hold::Overtaken);
                    }
                    total += u64::from(count);
                    activity = activity.max(if has_stalled { Activity::Polling } else { Activity::Busy });
                }
            }
            sm.tidy();
        }
        (total, activity)
    }

    /// Runs about `budget` instructions, unless it stops or has nothing to do.
    pub fn run(&mut self, mut budget: u64, outside: &mut Outside) -> Activity {
        while !self.is_suspended && !self.launches.is_empty() {
            if self.started == 0 {
                self.set_off();
            }
            self.has_run = true;
            let (count, activity) = self.round(outside);
            // A warp can also have faulted as it was taken past a breakpoint.
            let is_held = self.residents().any(|resident| resident.hold.is_some());
            self.is_suspended |= is_held;
            if self.is_suspended {
                self.come_to_a_stop(outside);
                return Activity::Stopped;
            }
            // Warps that were taken past a breakpoint can have been the last of their blocks or their launch.
            let has_made_room = self.end_launch_if_done(outside) || self.start_blocks();
            let activity = if has_made_room { Activity::Busy } else { activity };
            budget = budget.saturating_sub(count);
            if activity != Activity::Busy || budget == 0 {
                return activity;
            }
        }
        Activity::Idle
    }

    fn come_to_a_stop(&mut self, outside: &mut Outside) {
        for _ in 0..TURNS_IN_A_STOP {
            if self.round(outside).1 != Activity::Busy {
                break;
            }
        }
        self.start_blocks();
    }
}
