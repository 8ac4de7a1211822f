//! The machine being debugged: a live program, a core dump or a recording.

pub mod host;
