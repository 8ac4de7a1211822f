//! Where the breakpoints are in one process, and those that the driver has been given.
//!
//! gdb removes and inserts its breakpoints at every stop. The driver hears only of the difference, just
//! before something runs.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use warpscope_backend::{DeviceId, Live, ModuleId, Pc, Warp};

use super::filters::PlacedFilter;
use super::process::Process;
use crate::Result;
use crate::control::{Notice, Scope, Settings};
use crate::inspect::Lane;
use crate::program::CodeAddress;

/// An instruction in a device's memory.
pub(crate) type DeviceAddress = (DeviceId, Pc);

#[derive(Default)]
pub(crate) struct Locations {
    pub wanted: BTreeMap<CodeAddress, Scope>,
    /// The starts of kernels that `break_on_launch` waits for, and how many launches of each.
    pub launches: BTreeMap<CodeAddress, u32>,
    /// The stores that are watched.
    pub swept: BTreeSet<CodeAddress>,
    /// The loaded copies of all these.
    pub armed: HashMap<DeviceAddress, (ModuleId, CodeAddress)>,
    /// The instructions that jump to a stub. No warp passes one unseen.
    pub patched: HashSet<DeviceAddress>,
    /// Those of them that need no breakpoint, since their stubs stop the warps that matter.
    pub filtered: HashSet<DeviceAddress>,
    /// The instructions that are being rewritten, and must have neither.
    pub withheld: HashSet<DeviceAddress>,
    planted: HashMap<DeviceAddress, ModuleId>,
    testing: HashSet<DeviceAddress>,
}

impl Locations {
    pub fn addresses(&self) -> impl Iterator<Item = CodeAddress> {
        self.wanted.keys().copied()
    }

    pub fn contains(&self, address: CodeAddress) -> bool {
        self.wanted.contains_key(&address)
    }

    pub fn at(&self, at: DeviceAddress) -> Option<(CodeAddress, Scope)> {
        let (_, address) = self.armed.get(&at)?;
        let for_launch = self.launches.contains_key(address).then_some(Scope::OncePerLaunch);
        Some((*address, self.wanted.get(address).copied().or(for_launch)?))
    }

    /// The one that the warp's active lanes stand at.
    pub fn of(&self, warp: &Warp) -> Option<(CodeAddress, Scope)> {
        self.at((warp.id.device, warp.pc()))
    }

    pub fn is_swept(&self, at: DeviceAddress) -> bool {
        self.armed.get(&at).is_some_and(|(_, address)| self.swept.contains(address))
    }

    /// Whether the warp would stop where it stands, for a breakpoint or a watchpoint.
    pub fn is_under(&self, warp: &Warp) -> bool {
        self.of(warp).is_some() || self.is_swept((warp.id.device, warp.pc()))
    }

    /// The armed ones that depend on a breakpoint of the driver's.
    pub fn unpatched(&self) -> impl Iterator<Item = CodeAddress> {
        self.armed.iter().filter(|(at, _)| !self.patched.contains(at)).map(|(_, &(_, address))| address)
    }

    pub fn is_any_unpatched(&self) -> bool {
        self.unpatched().next().is_some()
    }

    /// Whether the driver and the stubs have what is armed, and nothing else.
    pub fn is_planted(&self) -> bool {
        let is_done = |at| {
            self.testing.contains(at) == self.filtered.contains(at)
                && self.planted.contains_key(at) != self.filtered.contains(at)
        };
        self.armed.len() == self.planted.len() + self.testing.len() && self.armed.keys().all(is_done)
    }

    pub fn forget_module(&mut self, module: ModuleId) {
        self.planted.retain(|_, holder| *holder != module);
    }

    /// Beside those of the stubs' landings.
    pub fn has_breakpoints(&self) -> bool {
        !self.planted.is_empty()
    }

    pub fn forget_planted(&mut self) {
        self.planted.clear();
    }

    /// Gives the driver the armed breakpoints and `extra`, all but the one at `lifted`.
    pub fn plant(
        &mut self,
        live: &Live,
        extra: &[(DeviceAddress, ModuleId)],
        lifted: Option<DeviceAddress>,
    ) -> Result<()> {
        let testing = &self.filtered - &self.withheld;
        for &at in &(&testing ^ &self.testing) {
            live.set_patch_testing(at, testing.contains(&at))?;
            if !self.testing.remove(&at) {
                self.testing.insert(at);
            }
        }
        let armed =
            self.armed.iter().filter(|(at, _)| !testing.contains(at)).map(|(&at, &(module, _))| (at, module));
        let is_allowed = |(at, _): &(DeviceAddress, _)| Some(*at) != lifted && !self.withheld.contains(at);
        let needed: HashMap<_, _> = armed.chain(extra.iter().copied()).filter(is_allowed).collect();
        let surplus: HashSet<DeviceAddress> =
            self.planted.keys().filter(|at| !needed.contains_key(at)).copied().collect();
        for at in surplus {
            live.set_gpu_breakpoint(at.0, at.1, false)?;
            self.planted.remove(&at);
        }
        for (at, module) in needed {
            if let Entry::Vacant(absent) = self.planted.entry(at) {
                live.set_gpu_breakpoint(at.0, at.1, true)?;
                absent.insert(module);
            }
        }
        Ok(())
    }
}

impl Process {
    /// Each takes effect in every context, as soon as its code is loaded. The driver hears of it when the GPU next moves.
    pub(crate) fn set_locations(
        &mut self,
        wanted: BTreeMap<CodeAddress, Scope>,
        filters: BTreeMap<CodeAddress, Vec<PlacedFilter>>,
    ) {
        (self.locations.wanted, self.patching.filters) = (wanted, filters);
        self.arm();
    }

    pub(crate) fn is_armed(&self, address: CodeAddress) -> bool {
        self.locations.armed.values().any(|&(_, armed)| armed == address)
    }

    /// The driver also flags a warp that a step has ended in, and only in a dump is that all there is to go by.
    pub fn is_at_breakpoint(&self, lane: &Lane) -> bool {
        if self.machine.is_live() || self.machine.recording().is_some() {
            self.locations.at((lane.warp.id.device, lane.pc())).is_some()
        } else {
            lane.warp.is_broken
        }
    }

    /// Arranges to stop at the start of a kernel that is about to run, if the settings ask for that.
    pub(crate) fn expect_launch(&mut self, device: DeviceId, module: ModuleId, entry: Pc) -> Option<()> {
        let is_system = self.machine.gpu().modules().iter().find(|found| found.id == module)?.is_system;
        let Settings { break_on_system_launch, break_on_application_launch, .. } = self.settings;
        if is_system { break_on_system_launch } else { break_on_application_launch }.then_some(())?;
        let (_, entry) = self.machine.resolve_on(device, entry, Some(module))?;
        let cubin = self.machine.program.cubin(entry.cubin)?;
        let offset = cubin.body_start(cubin.function_at(entry.offset)?);
        *self.locations.launches.entry(CodeAddress { offset, ..entry }).or_default() += 1;
        Some(())
    }

    /// Whether a launch was awaited at `address`, which then counts as having come.
    pub(crate) fn take_launch(&mut self, address: CodeAddress) -> bool {
        let Some(awaited) = self.locations.launches.remove(&address) else { return false };
        self.locations.launches.extend((awaited > 1).then(|| (address, awaited - 1)));
        true
    }

    /// Looks up where the wanted breakpoints are loaded now.
    pub(crate) fn arm(&mut self) {
        self.sweep_new_code();
        let (mut armed, others) =
            (HashMap::new(), self.locations.launches.keys().chain(&self.locations.swept));
        for address in self.locations.addresses().chain(others.copied()) {
            for (module, device) in self.machine.modules_of(address.cubin) {
                let pc = self.machine.placed(module, |_, placement| placement.address_of(address.offset));
                armed.extend(pc.map(|pc| ((device, Pc(pc)), (module, address))));
            }
        }
        self.locations.armed = armed;
        self.update_wishes();
        self.notices.extend(self.machine.take_module_failures().into_iter().map(Notice::UnreadableCode));
    }
}
