//! The host layer against real ptrace, on the programs of `programs/host_scenes.c`.

mod attach;
mod call;
mod control;
mod launch;
mod libraries;
mod lifetimes;
mod support;
