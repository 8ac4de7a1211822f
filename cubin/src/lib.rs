//! Fatbins, cubins, their debug information and SASS: bytes in, facts out.

pub mod sass;
