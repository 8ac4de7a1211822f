//! The real recordings that the tests play. `scripts/make-recordings` makes them.

use crate::support::Exchange;

/// One warp of 8 lanes, at every instruction of the kernel.
pub const PARTITION: &str = "demo/partition.warps";
/// Warps 0 and 1 of block (2,0,0), by lines, up to `smooth.cu:46`. Warp 1 is the first to leave the barrier.
pub const SMOOTH: &str = "tests/recordings/smooth-two-warps.warps";
/// Block (2,0,0), from `fault.cu:23` to the fault.
pub const FAULT: &str = "tests/recordings/fault-wild.warps";

/// What every gdb says at either end of a recording.
pub const NO_HISTORY: &str = " history";

pub fn borrowed(dialogue: &[(String, String)]) -> Vec<Exchange<'_>> {
    dialogue.iter().map(|(command, answer)| (&**command, &**answer)).collect()
}
