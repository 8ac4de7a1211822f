//! The breakpoints that are wanted in GPU code, and those that the driver has been given.
//!
//! gdb removes and inserts its breakpoints at every stop. The driver hears only of the difference, just
//! before something runs.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use warpscope_backend::{DeviceId, Live, ModuleId, Pc};

use crate::Result;
use crate::code::CodeAddress;
use crate::session::Session;
use crate::spot::Spot;

/// Which of the lanes that reach a breakpoint stop the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    /// The first warp of each launch, and after that only the warp in focus.
    OncePerLaunch,
    /// Each lane for which the condition holds.
    EveryLane,
}

/// An instruction in a device's memory.
pub(crate) type Site = (DeviceId, Pc);

#[derive(Default)]
pub(crate) struct Breakpoints {
    wanted: BTreeMap<CodeAddress, Mode>,
    /// Those that are set by their place in the source, with the instructions that each has bound to so far.
    spots: Vec<(Spot, Mode, BTreeSet<CodeAddress>)>,
    /// The starts of kernels that `break_on_launch` waits for, and how many launches of each.
    pub launches: BTreeMap<CodeAddress, u32>,
    /// The loaded copies of the wanted ones.
    armed: HashMap<Site, (ModuleId, CodeAddress)>,
    planted: HashMap<Site, ModuleId>,
}

impl Breakpoints {
    pub fn addresses(&self) -> impl Iterator<Item = CodeAddress> {
        self.wanted.keys().copied()
    }

    pub fn contains(&self, address: CodeAddress) -> bool {
        self.wanted.contains_key(&address)
    }

    pub fn at(&self, site: Site) -> Option<(CodeAddress, Mode)> {
        let (_, address) = self.armed.get(&site)?;
        let for_launch = self.launches.contains_key(address).then_some(Mode::OncePerLaunch);
        Some((*address, self.wanted.get(address).copied().or(for_launch)?))
    }

    /// Whether the instruction is in a device's memory now.
    pub fn is_armed(&self, address: CodeAddress) -> bool {
        self.armed.values().any(|&(_, armed)| armed == address)
    }

    pub fn is_any_armed(&self) -> bool {
        !self.armed.is_empty()
    }

    /// Whether the driver has the armed breakpoints and no others.
    pub fn is_planted(&self) -> bool {
        self.armed.len() == self.planted.len()
            && self.armed.keys().all(|site| self.planted.contains_key(site))
    }

    pub fn forget_module(&mut self, module: ModuleId) {
        self.planted.retain(|_, holder| *holder != module);
    }

    /// Gives the driver the armed breakpoints and `extra`, all but the one at `lifted`.
    pub fn plant(&mut self, live: &Live, extra: &[(Site, ModuleId)], lifted: Option<Site>) -> Result<()> {
        let armed = self.armed.iter().map(|(&site, &(module, _))| (site, module));
        let needed: HashMap<_, _> =
            armed.chain(extra.iter().copied()).filter(|(site, _)| Some(*site) != lifted).collect();
        let surplus: HashSet<Site> =
            self.planted.keys().filter(|site| !needed.contains_key(site)).copied().collect();
        for site in surplus {
            live.set_gpu_breakpoint(site.0, site.1, false)?;
            self.planted.remove(&site);
        }
        for (site, module) in needed {
            if let Entry::Vacant(absent) = self.planted.entry(site) {
                live.set_gpu_breakpoint(site.0, site.1, true)?;
                absent.insert(module);
            }
        }
        Ok(())
    }
}

impl Session {
    /// Replaces all GPU breakpoints. Each takes effect in every context, as soon as its code is loaded.
    pub fn set_breakpoints(&mut self, wanted: BTreeMap<CodeAddress, Mode>) {
        self.breakpoints.wanted = wanted;
    }

    /// Replaces all GPU breakpoints by ones at these places, in the code that is loaded now or later.
    pub fn break_at(&mut self, spots: impl IntoIterator<Item = (Spot, Mode)>) {
        self.breakpoints.spots =
            spots.into_iter().map(|(spot, mode)| (spot, mode, BTreeSet::new())).collect();
        self.breakpoints.wanted.clear();
        let modules: Vec<ModuleId> = self.gpu().modules().iter().map(|module| module.id).collect();
        self.bind_spots(&modules);
        self.arm_breakpoints();
    }

    /// For each place of [`Self::break_at`], in its order, the instructions that it has bound to so far.
    pub fn bindings(&self) -> impl Iterator<Item = &BTreeSet<CodeAddress>> {
        self.breakpoints.spots.iter().map(|(_, _, addresses)| addresses)
    }

    pub(crate) fn bind_spots(&mut self, modules: &[ModuleId]) {
        if self.breakpoints.spots.is_empty() {
            return;
        }
        let cubins = self.own_cubins(modules);
        let mut spots = std::mem::take(&mut self.breakpoints.spots);
        for (spot, mode, bound) in &mut spots {
            let found: Vec<_> = cubins.iter().flat_map(|&cubin| self.addresses_of(spot, cubin)).collect();
            for address in found {
                bound.insert(address);
                let shared = self.breakpoints.wanted.entry(address).or_insert(*mode);
                *shared = (*shared).max(*mode);
            }
        }
        self.breakpoints.spots = spots;
    }

    /// Arranges to stop at the start of a kernel that is about to run, if the settings ask for that.
    pub(crate) fn expect_launch(&mut self, device: DeviceId, module: ModuleId, entry: Pc) -> Option<()> {
        let is_system = self.gpu().modules().iter().find(|found| found.id == module)?.is_system;
        let is_wanted = if is_system {
            self.settings.break_on_system_launch
        } else {
            self.settings.break_on_application_launch
        };
        is_wanted.then_some(())?;
        let (_, entry) = self.code.borrow_mut().resolve(self.gpu(), device, entry, Some(module))?;
        let cubin = self.cubin(entry.cubin)?;
        let offset = cubin.body_start(cubin.function_at(entry.offset)?);
        *self.breakpoints.launches.entry(CodeAddress { offset, ..entry }).or_default() += 1;
        Some(())
    }

    /// Whether a launch was awaited at `address`, which then counts as having come.
    pub(crate) fn take_launch(&mut self, address: CodeAddress) -> bool {
        let Some(awaited) = self.breakpoints.launches.remove(&address) else { return false };
        self.breakpoints.launches.extend((awaited > 1).then(|| (address, awaited - 1)));
        true
    }

    /// Looks up where the wanted breakpoints are loaded now.
    pub(crate) fn arm_breakpoints(&mut self) {
        let mut armed = HashMap::new();
        for address in self.breakpoints.addresses().chain(self.breakpoints.launches.keys().copied()) {
            let mut code = self.code.borrow_mut();
            for (module, device) in code.modules_of(address.cubin) {
                armed.extend(
                    code.pc_of(self.gpu(), module, address.offset)
                        .map(|pc| ((device, pc), (module, address))),
                );
            }
        }
        self.breakpoints.armed = armed;
    }
}
