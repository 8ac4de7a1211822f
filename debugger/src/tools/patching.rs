//! Has a launched program load the part of our library that stores patches.

use warpscope_backend::host::Launch;

use super::inject::{DRIVER, Injection};
use crate::control::{PATCHING_VARIABLE, UNTRIED};

#[derive(Clone, Copy, PartialEq)]
pub enum Patching {
    Off,
    /// Where stubs have been run.
    On,
    Untried,
}

impl Patching {
    /// Of [`PATCHING_VARIABLE`].
    pub(super) fn value(self) -> Option<&'static str> {
        match self {
            Self::Off => None,
            Self::On => Some("on"),
            Self::Untried => Some(UNTRIED),
        }
    }

    /// As often as the user launches it. Another tool's library keeps its place, unless stubs were asked for.
    pub fn equip(self, launch: &mut Launch) -> anyhow::Result<()> {
        let Some(value) = self.value() else { return Ok(()) };
        let injection = Injection::new(&[DRIVER]);
        let injection = if self == Self::Untried { Some(injection?) } else { injection.ok() };
        let variables = injection
            .map(|it| Box::leak(Box::new(it)).variables().chain([(PATCHING_VARIABLE, value.into())]));
        launch
            .own_env
            .extend(variables.into_iter().flatten().map(|(name, value)| (name.into(), value.into())));
        Ok(())
    }
}
