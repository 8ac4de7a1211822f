//! The breakpoints that are wanted in GPU code, and those that the driver has been given.
//!
//! gdb removes and inserts its breakpoints at every stop. The driver hears only of the difference, just
//! before something runs.

use std::collections::{BTreeMap, HashMap, HashSet};

use warpscope_backend::{DeviceId, Live, ModuleId, Pc};

use crate::Result;
use crate::code::CodeAddress;
use crate::session::Session;

/// Which of the lanes that reach a breakpoint stop the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
        Some((*address, *self.wanted.get(address)?))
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
            if !self.planted.contains_key(&site) {
                live.set_gpu_breakpoint(site.0, site.1, true)?;
                self.planted.insert(site, module);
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

    /// Looks up where the wanted breakpoints are loaded now.
    pub(crate) fn arm_breakpoints(&mut self) {
        let mut armed = HashMap::new();
        for address in self.breakpoints.addresses() {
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
