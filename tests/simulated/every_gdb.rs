//! What one gdb shows of a live lane, the others show too.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::process::Stdio;

use crate::attach::{hang, release};
use crate::support::*;
use crate::{debug_build, optimized_build};

/// After the first stop reply, gdb 18 reads the registers of thread 0, which stands for the one that has stopped.
#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn an_attach_starts_with_the_frames_of_a_lane() {
    let program = hang();
    debug(&["--pid", &program.pid()], &[("bt", "exchange (flag=\n<kernel launch>")]);
    release(program);
}

#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn a_stop_names_its_lane() {
    let dialogue = [("break smooth.cu:48 if i == 700", ""), ("run", "block (2,0,0) thread (188,0,0)")];
    debug(&["--", &debug_build("smooth")], &dialogue);
}

#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn a_logpoints_line_is_one_write_which_the_jobs_output_cannot_split() {
    let log = format!("dprintf {},\"row %d\\n\", threadIdx.x", crate::inlined::place("end"));
    for gdb in gdbs() {
        // Each write is one datagram.
        let (ours, theirs) = UnixDatagram::pair().unwrap();
        let mut command = warpscope_gdb(&gdb);
        add_commands(&mut command, [&*log, "condition 1 threadIdx.x == 37 && blockIdx.x == 1", "run"]);
        command.args(["--", &optimized_build("layers")]).stderr(OwnedFd::from(theirs.try_clone().unwrap()));
        let writes = std::thread::scope(|scope| {
            scope.spawn(move || {
                command.stdout(Stdio::null()).status().unwrap();
                theirs.send(&[]).unwrap();
            });
            let mut buffer = [0; 4096];
            let receive = || {
                Some(ours.recv(&mut buffer).unwrap())
                    .filter(|&size| size > 0)
                    .map(|size| String::from_utf8_lossy(&buffer[..size]).into_owned())
            };
            Vec::from_iter(std::iter::from_fn(receive))
        });
        assert!(writes.iter().any(|write| write == "row 37\n"), "{writes:?}");
    }
}
