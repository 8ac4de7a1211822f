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
    /// As often as the user launches it. Another tool's library keeps its place, unless stubs were asked for.
    pub fn equip(self, launch: &mut Launch) -> anyhow::Result<()> {
        let (injection, value) = match self {
            Self::Untried => (Some(Injection::new(&[DRIVER])?), UNTRIED),
            Self::On => (Injection::new(&[DRIVER]).ok(), "on"),
            Self::Off => return Ok(()),
        };
        let variables = injection
            .map(|it| Box::leak(Box::new(it)).variables().chain([(PATCHING_VARIABLE, value.into())]));
        launch
            .own_env
            .extend(variables.into_iter().flatten().map(|(name, value)| (name.into(), value.into())));
        Ok(())
    }
}
