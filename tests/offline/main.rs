//! Tests that need no GPU: real gdbs, real ptrace, a real terminal and the driver's real dumps.

mod damaged_dumps;
mod dumps;
mod errors;
mod handshakes;
mod harness;
mod lifetimes;
mod like_gdbserver;
mod protocol;
mod stand_in;
#[path = "../support/mod.rs"]
mod support;
mod terminal;
mod transports;
