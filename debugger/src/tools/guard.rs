//! Has our library put each allocation of a job against unmapped addresses. `inject/src/guard` does the work.

use warpscope_backend::host::Launch;

use super::inject::{DRIVER, Injection};
use crate::control::GUARD_VARIABLE;

/// With these, each tensor is an allocation of the driver's.
const WITHOUT_CACHES: [(&str, &str); 3] = [
    ("PYTORCH_NO_CUDA_MEMORY_CACHING", "1"),
    ("XLA_PYTHON_CLIENT_ALLOCATOR", "platform"),
    ("NUMBA_CUDA_MAX_PENDING_DEALLOCS_COUNT", "0"),
];

#[derive(Clone, Copy)]
pub struct Guard {
    /// Rather than their ends.
    pub guards_starts: bool,
    pub alignment: u32,
}

impl Guard {
    pub(super) fn variables(self) -> impl Iterator<Item = (&'static str, String)> {
        let setting = format!("{} {}", if self.guards_starts { "before" } else { "after" }, self.alignment);
        WITHOUT_CACHES
            .into_iter()
            .map(|(name, value)| (name, value.into()))
            .chain([(GUARD_VARIABLE, setting)])
    }

    /// For a program that is launched under the debugger, as often as the user likes.
    pub fn equip(self, launch: &mut Launch) -> anyhow::Result<()> {
        let injection = Box::leak(Box::new(Injection::new(&[DRIVER])?));
        let variables = injection.variables().chain(self.variables());
        launch.own_env.extend(variables.map(|(name, value)| (name.into(), value.into())));
        Ok(())
    }
}
