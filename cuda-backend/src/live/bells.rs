//! The words of the host's memory that stubs set before they stop a warp. They work without the debugger API too.

use super::Live;
use crate::error::Result;
use crate::host::HostAddress;
use crate::model::ContextId;

impl Live {
    /// False if it is in memory that we cannot reach.
    pub fn add_bell(&self, context: ContextId, bell: HostAddress) -> bool {
        let is_reachable = self.host().write(bell, &[0; 4]).is_ok();
        self.inbox.borrow_mut().bells.extend(is_reachable.then_some((context, bell)));
        is_reachable
    }

    pub fn has_bells(&self) -> bool {
        !self.inbox.borrow().bells.is_empty()
    }

    /// Since the GPU was last resumed.
    pub fn has_rung(&self) -> bool {
        let bells = self.inbox.borrow().bells.clone();
        bells.into_values().any(|bell| self.host().read(bell, 4).is_ok_and(|word| word != [0; 4]))
    }

    /// Sooner than the driver would.
    pub fn suspend_for_bell(&self) -> Result<()> {
        self.gpu.has_overtaken_driver.set(true);
        self.suspend_gpu()
    }

    pub(super) fn silence_bells(&self) {
        let bells = self.inbox.borrow().bells.clone();
        bells.into_values().for_each(|bell| drop(self.host().write(bell, &[0; 4])));
    }
}
