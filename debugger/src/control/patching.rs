//! Which breakpoints are to be tested by stubs in the kernel, and why the others are tested by stopping.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::rc::Rc;

use warpscope_backend::host::current_environment;
use warpscope_backend::{ContextId, ModuleId, Patcher};
use warpscope_patch::{Code, Site, TRIED, Test, Unpatchable};

use super::filters::{PlacedFilter, compile};
use super::locations::DeviceAddress;
use super::meetings::Arena;
use super::process::Process;
use crate::control::Notice;
use crate::inspect::expression::{Logged, Lowering, Uncompilable};
use crate::program::CodeAddress;

/// In the program's environment. Our library reads it too.
pub const PATCHING_VARIABLE: &str = "WARPSCOPE_PATCHING";
/// Its value that allows architectures on which stubs have not been run.
pub const UNTRIED: &str = "untried";
/// Some seconds' worth.
const LANES_BETWEEN_NOTICES: u64 = 1 << 17;

/// Why the GPU has to stop for a test.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Hindrance {
    #[error("patching is off")]
    Off,
    #[error("only a program that warpscope has launched can be patched")]
    Attached,
    #[error("stubs have not been run on sm_{0}. --patching=untried allows them")]
    Untried(u32),
    #[error("it cannot be compiled: {0}")]
    Uncompilable(#[from] Uncompilable),
    #[error("the code cannot be patched there: {0}")]
    Unpatchable(#[from] Unpatchable),
    #[error("a kernel is patched only before a launch, while its context is idle")]
    Waiting,
    #[error("the program could not {0}")]
    Failed(&'static str),
    #[error("there is no room for more stubs")]
    Full,
}

pub(super) struct Compiled {
    pub site: Site,
    pub test: Test,
    pub layouts: Vec<Vec<Logged>>,
}

/// Equal for two stubs of a site that would do the same.
pub(super) type Key = (Vec<(String, Option<usize>)>, Option<Rc<str>>);

pub(super) struct Wish {
    pub key: Key,
    pub module: ModuleId,
    pub context: ContextId,
    pub address: CodeAddress,
    pub filters: Vec<PlacedFilter>,
    pub outcome: Result<Compiled, Hindrance>,
}

#[derive(Default)]
pub(super) struct Patching {
    /// Of the locations at which every breakpoint has some.
    pub filters: BTreeMap<CodeAddress, Vec<PlacedFilter>>,
    /// Once it is known. With whether untried architectures are allowed.
    patcher: Option<Result<(Patcher, bool), Hindrance>>,
    pub wishes: BTreeMap<DeviceAddress, Wish>,
    pub arenas: HashMap<ContextId, Arena>,
    /// The contexts that have yet to come to a meeting, and how often any has been asked to.
    pub invited: HashSet<ContextId>,
    pub invitations: u32,
    /// How many lanes have been tested by stopping, at each location.
    slow_lanes: HashMap<CodeAddress, u64>,
    /// A line has many locations.
    told: HashSet<(String, String)>,
}

impl Patching {
    /// Once a stub has been asked for.
    pub fn known_patcher(&self) -> Option<Patcher> {
        Some(self.patcher.as_ref()?.as_ref().ok()?.0)
    }
}

impl Process {
    /// For a process that has started CUDA.
    pub(super) fn patcher(&mut self) -> Result<(Patcher, bool), Hindrance> {
        let find = || {
            let live = self.machine.live().filter(|live| !live.is_attached()).ok_or(Hindrance::Attached)?;
            let setting = current_environment(live.pid()).remove(OsStr::new(PATCHING_VARIABLE));
            let allows_untried = setting.ok_or(Hindrance::Off)? == UNTRIED;
            Ok((Patcher::find(live).ok_or(Hindrance::Failed("load our library"))?, allows_untried))
        };
        self.patching.patcher.get_or_insert_with(find).clone()
    }

    fn compile(
        &mut self,
        module: ModuleId,
        address: CodeAddress,
        filters: &[PlacedFilter],
    ) -> Result<Compiled, Hindrance> {
        let cubin = self.machine.program.cubin(address.cubin).ok_or(Unpatchable::Unmovable)?;
        let device_of = |module| {
            self.machine.gpu().modules().into_iter().find(|it| it.id == module).map(|it| it.context.device)
        };
        let device = self
            .machine
            .gpu()
            .devices()
            .ok()
            .and_then(|all| all.into_iter().find(|it| Some(it.id) == device_of(module)));
        let sm = device.map_or(cubin.sm(), |it| it.architecture);
        let (_, allows_untried) = self.patcher()?;
        if !allows_untried && !TRIED.contains(&sm) {
            return Err(Hindrance::Untried(sm));
        }
        let site = Site::at(&cubin, address.offset)?;
        let data_address = |data| self.machine.placed(module, |_, placement| placement.data_address(data));
        let kernel = cubin.function_at(address.offset).filter(|it| it.is_kernel);
        let mut lowering =
            Lowering::new(Code::new(sm), (&self.machine.program, address), kernel, &data_address);
        let stops = self.sweeps.test(&mut lowering.code, address, site.instruction);
        let (mut test, layouts) = compile(lowering, filters, stops)?;
        test.passes_if_finite = self.sweeps.nans.only_reasons_to_stop(address);
        test.fits(&site)?;
        Ok(Compiled { site, test, layouts })
    }

    /// For each change of the armed locations.
    pub(super) fn update_wishes(&mut self) {
        let mut earlier = std::mem::take(&mut self.patching.wishes);
        let has_any = !self.patching.filters.is_empty() || !self.locations.swept.is_empty();
        let modules =
            if has_any && self.machine.is_live() { self.machine.gpu().modules() } else { Vec::new() };
        let contexts: HashMap<_, _> = modules.iter().map(|it| (it.id, it.context.id)).collect();
        for (at, (module, address)) in self.locations.armed.clone() {
            let filters = self.patching.filters.get(&address).cloned().unwrap_or_default();
            let is_plain = filters.is_empty() && self.locations.at(at).is_some()
                || self.locations.launches.contains_key(&address);
            let Some(&context) = contexts.get(&module).filter(|_| !is_plain) else { continue };
            let sweep = self.locations.swept.contains(&address).then(|| self.sweeps.key.clone());
            let key = (filters.iter().map(|(filter, depth)| (filter.key(), *depth)).collect(), sweep);
            let known = earlier.remove(&at).filter(|it| it.key == key && it.module == module);
            let outcome = known.map_or_else(|| self.compile(module, address, &filters), |it| it.outcome);
            self.patching.wishes.insert(at, Wish { key, module, context, address, filters, outcome });
        }
        self.choose_filtered();
        let failure = (!self.is_gone()).then(|| self.invite().err()).flatten();
        self.notices.extend(failure.map(|error| Notice::Failed("asking for patches", error)));
    }

    /// Tells [`Self::locations`] which stubs do what is wanted.
    pub(super) fn choose_filtered(&mut self) {
        self.give_up_unpatchable_stores();
        let Patching { wishes, arenas, .. } = &mut self.patching;
        let is_installed = |(at, wish): &(&DeviceAddress, &Wish)| {
            let installed = arenas.get_mut(&wish.context).and_then(|arena| arena.installed.get_mut(at));
            installed.filter(|it| it.key == wish.key).map(|it| it.listen_for(&wish.filters)).is_some()
        };
        self.locations.filtered = wishes.iter().filter(is_installed).map(|(&at, _)| at).collect();
        self.locations.patched = arenas.values().flat_map(|arena| arena.installed.keys().copied()).collect();
    }

    /// For lanes that have been tested at a stop. Says why, once it takes long or the user has asked for stubs.
    pub(super) fn note_slow_lanes(&mut self, at: DeviceAddress, count: u32) {
        let Some(wish) = self.patching.wishes.get(&at).filter(|_| !self.locations.filtered.contains(&at))
        else {
            return;
        };
        let is_expected = matches!(self.patching.patcher, Some(Ok((_, true))));
        let lanes = self.patching.slow_lanes.entry(wish.address).or_default();
        let before = std::mem::replace(lanes, *lanes + u64::from(count));
        let (rounds, is_round) =
            (*lanes / LANES_BETWEEN_NOTICES, *lanes / LANES_BETWEEN_NOTICES > before / LANES_BETWEEN_NOTICES);
        let place = || self.machine.program.place(wish.address).position();
        if if is_expected { before == 0 } else { is_round && rounds == 1 } {
            let why = wish.outcome.as_ref().err().cloned().unwrap_or(Hindrance::Waiting);
            let is_news = self.patching.told.insert((place(), why.to_string()));
            self.notices.extend(is_news.then(|| Notice::TestedByStopping { place: place(), why }));
        }
        self.notices.extend(is_round.then(|| Notice::Progress { place: place(), lanes: *lanes }));
    }
}
