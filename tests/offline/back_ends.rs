//! The inspection that `tests/live` makes of a program, on a dump and on a recording.

use crate::harness::dump;
use crate::inspection::{APPROACH, INSPECTION};
use crate::recordings::SMOOTH;
use crate::support::debug;

#[test]
fn a_dump_passes_the_inspection() {
    debug(&[dump("smooth-odd")], INSPECTION);
}

#[test]
fn a_recording_passes_the_inspection() {
    debug(&[SMOOTH], &[APPROACH, INSPECTION].concat());
}
