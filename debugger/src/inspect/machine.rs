//! One process or file under examination.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;
use std::rc::Rc;

use warpscope_backend::host::{Launch, Tid};
use warpscope_backend::warps::Recording;
use warpscope_backend::{
    Gpu, GridId, Host, LaneId, Live, Pc, Register, SavedState, Start, WARP_SIZE, Warp, WarpId,
};

use super::frame::Unwound;
use super::modules::Modules;
use crate::inspect::{FaultingAccess, GpuThread, Lane, Member, StoredNan};
use crate::program::Program;
use crate::{Error, Result};

/// What to debug.
#[derive(Clone, Debug)]
pub enum Target {
    Program(Launch),
    Pid(Tid),
    /// It runs at full speed, without the debugger API, until it is taken over.
    Monitored(Tid),
    File(PathBuf),
    /// The contents of a `.warps` file.
    Bytes(&'static [u8]),
}

enum Backend {
    Live(Rc<Live>),
    Saved(SavedState),
}

/// What has been read since the GPU last moved.
#[derive(Default)]
pub(crate) struct Readings {
    pub registers: HashMap<(LaneId, Register), u32>,
    pub return_addresses: HashMap<LaneId, Rc<[Pc]>>,
    pub unwound: HashMap<LaneId, Vec<Rc<Unwound>>>,
    pub faulting: HashMap<WarpId, Option<FaultingAccess>>,
    /// The one that has stopped the program.
    pub nan: Option<StoredNan>,
    /// Of global memory, what recomputations have read.
    pub recomputed_from: BTreeSet<u64>,
}

pub struct Machine {
    backend: Backend,
    pub program: Rc<Program>,
    /// Set once it has to be told from other processes.
    pub member: Option<Member>,
    pub(super) modules: RefCell<Modules>,
    pub(super) readings: RefCell<Readings>,
    /// Warps that have been stepped since the whole GPU last ran. They have passed the barrier that they stand behind.
    pub(crate) stepped: HashSet<WarpId>,
    last_found: Cell<Option<WarpId>>,
}

impl Machine {
    /// A live program is left stopped. With `host_only`, its use of the GPU is ignored.
    pub fn open(target: &Target, host_only: bool, program: Rc<Program>) -> Result<Self> {
        let live = |start| Live::start(start, host_only).map(|live| Backend::Live(Rc::new(live)));
        let backend = match target {
            Target::Program(launch) => live(Start::Launch(launch.clone()))?,
            Target::Pid(pid) => live(Start::Attach(*pid))?,
            Target::Monitored(pid) => live(Start::Monitor(*pid))?,
            Target::File(path) => Backend::Saved(SavedState::open(path)?),
            Target::Bytes(file) => {
                let recording = Recording::parse(file)
                    .map_err(|problem| Error::File { path: "the built-in recording".into(), problem })?;
                Backend::Saved(SavedState::Recording(Box::new(recording)))
            }
        };
        Ok(Self::of(backend, program))
    }

    pub(crate) fn of_live(live: Live, program: Rc<Program>) -> Self {
        Self::of(Backend::Live(Rc::new(live)), program)
    }

    fn of(backend: Backend, program: Rc<Program>) -> Self {
        let (member, modules, readings, stepped, last_found) = Default::default();
        let machine = Self { backend, program, member, modules, readings, stepped, last_found };
        machine.program.process.set(machine.host().map(|host| host.pid()));
        machine.program.sources.borrow_mut().stored =
            machine.recording().map_or(&[][..], Recording::sources).into();
        machine
    }

    pub fn gpu(&self) -> &dyn Gpu {
        match &self.backend {
            Backend::Live(live) => &**live,
            Backend::Saved(SavedState::Dump(dump)) => &**dump,
            Backend::Saved(SavedState::Recording(recording)) => &**recording,
        }
    }

    /// For `control`, which alone moves it.
    pub fn live(&self) -> Option<&Rc<Live>> {
        match &self.backend {
            Backend::Live(live) => Some(live),
            Backend::Saved(_) => None,
        }
    }

    /// `None` for a file.
    pub fn host(&self) -> Option<Host<'_>> {
        self.live().map(|live| live.host())
    }

    /// False for a file.
    pub fn host_has_ended(&self) -> bool {
        self.host().is_some_and(|host| host.has_ended())
    }

    pub fn is_live(&self) -> bool {
        self.live().is_some()
    }

    pub fn is_attached(&self) -> bool {
        self.live().is_some_and(|live| live.is_attached())
    }

    pub fn recording(&self) -> Option<&Recording> {
        match &self.backend {
            Backend::Saved(SavedState::Recording(recording)) => Some(recording),
            _ => None,
        }
    }

    /// The launches that have resident warps. A kernel's number is its place here.
    pub(crate) fn kernels(&self) -> Result<Vec<GridId>> {
        Ok(self.gpu().warps()?.values().map(|warp| warp.grid).collect::<BTreeSet<_>>().into_iter().collect())
    }

    pub fn lane_of(&self, warp: &Warp, index: u32) -> Result<Lane<'_>> {
        let mut grid = self.gpu().grid(warp.grid)?;
        if grid.cluster_size.volume() > 0 {
            grid.cluster_size = self.gpu().cluster_size(warp).unwrap_or(grid.cluster_size);
        }
        Ok(Lane::new(self, warp.clone(), grid, index))
    }

    /// `None` without a thread, or if it has exited or has not started.
    pub fn lane(&self, thread: impl Into<Option<GpuThread>>) -> Result<Option<Lane<'_>>> {
        let Some(thread) = thread.into() else { return Ok(None) };
        let warps = self.gpu().warps()?;
        let in_block = |warp: &&Warp| warp.grid == thread.grid && warp.block == thread.block;
        let hint = self.last_found.get().and_then(|id| warps.get(&id));
        let Some(sibling) = hint.into_iter().chain(warps.values()).find(in_block) else { return Ok(None) };
        self.last_found.set(Some(sibling.id));
        let size = self.gpu().grid(thread.grid)?.block_size;
        let position = size.index_of(thread.thread) as u32;
        let (first, index) = (position - position % WARP_SIZE, position % WARP_SIZE);
        let found =
            block_of(&warps, sibling).find(|warp| warp.first_thread == first && warp.valid.contains(index));
        found.filter(|_| size.contains(thread.thread)).map(|warp| self.lane_of(warp, index)).transpose()
    }

    /// Where to start looking: at a fault, else at a breakpoint, else at the first thread.
    pub fn most_telling_thread(&self) -> Result<Option<GpuThread>> {
        if let Some(thread) = self.fault()?.and_then(|fault| fault.thread) {
            return Ok(Some(thread));
        }
        let warps = self.gpu().warps()?;
        let first = warps.values().min_by_key(|warp| (!warp.is_broken, launch_order(warp)));
        first.map(|warp| Ok(self.lane_of(warp, warp.leader())?.thread())).transpose()
    }

    pub(crate) fn note_nan(&self, nan: StoredNan) {
        self.readings.borrow_mut().nan = Some(nan);
    }

    /// Until the GPU moves.
    pub(crate) fn nan(&self) -> Option<StoredNan> {
        self.readings.borrow().nan.clone()
    }

    pub(crate) fn forget_readings(&self) {
        self.readings.take();
    }
}

pub(crate) fn launch_order(warp: &Warp) -> impl Ord + use<> {
    (warp.grid, warp.block, warp.first_thread)
}

/// The resident warps of `warp`'s block, which all share its SM.
pub(crate) fn block_of<'a>(
    warps: &'a warpscope_backend::Warps,
    warp: &'a Warp,
) -> impl Iterator<Item = &'a Warp> {
    let slots = WarpId { slot: 0, ..warp.id }..=WarpId { slot: u32::MAX, ..warp.id };
    warps
        .range(slots)
        .map(|(_, other)| other)
        .filter(|other| other.grid == warp.grid && other.block == warp.block)
}
