//! `warpscope report` on running jobs.

use crate::attach::{hang, release};
use crate::support::*;

pub fn report(arguments: &[&str]) -> Transcript {
    let mut command = warpscope();
    command.arg("report").args(arguments);
    let transcript = Transcript::of(command);
    assert_eq!(transcript.status, Some(0));
    transcript
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_hang_is_reported_and_saved_and_then_finishes() {
    let (program, file) = (hang(), scratch().join("hang.warps").display().to_string());
    let expected = "Stuck\n1. 1 warp in a loop in wait_for_peer\nblock (3,0,0) thread (64,0,0)\n2. 264 warps\nhang.cu:19\n\
                    3. 8,183 warps at barrier 0\nhang.cu:22\nThe host is in main at hang.cu:44";
    report(&["--pid", &program.pid(), "--save", &file]).has_in_order(expected);
    release(program);
    report(&[&file]).has_in_order(expected);
    assert!(std::fs::metadata(&file).unwrap().len() < 5_000_000);
    debug(
        &[&file],
        &[
            ("cuda block (3,0,0) thread (64,0,0)", ""),
            ("bt", "wait_for_peer (\nhang.cu:17"),
            // The lane can be in the loop's call of `__nanosleep`.
            ("frame function wait_for_peer", ""),
            ("print *flag", "= 0$"),
        ],
    );
}
