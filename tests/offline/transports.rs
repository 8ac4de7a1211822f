//! Plain gdb, with no script of ours, on each of the ways to reach `warpscope serve`.

use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;

use crate::harness::*;
use crate::support::*;

fn inspect_dump(gdb: &Path, connect: &str) {
    plain_gdb(
        gdb,
        &[
            ("directory tests/workloads", ""),
            (connect, ""),
            ("bt", "blend (window=<optimized out>, gain=2)\nsmooth.cu:22$\nsmooth.cu:39$"),
            ("monitor cuda", "block (0,0,0) thread (0,0,0)"),
            ("monitor cuda block (3,0,0) thread (255,0,0)", "block (3,0,0) thread (255,0,0)"),
            // A monitor command cannot select a thread in gdb.
            ("info threads", ""),
            ("thread 2", "return sum * gain;"),
            ("print sum", "= 1022.75$"),
            ("monitor cuda block (9,0,0) thread (0,0,0)", "No lane"),
        ],
    );
}

#[test]
fn over_standard_streams() {
    for gdb in gdbs() {
        for mode in ["remote", "extended-remote"] {
            let server = format!("'{}' serve --stdio '{}'", binary().display(), dump("smooth-blend"));
            inspect_dump(&gdb, &format!("target {mode} | {server}"));
        }
    }
}

#[test]
fn over_a_socket_that_only_its_user_can_open() {
    for gdb in gdbs() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("socket");
        let (server, address) = Job::serve(&["--socket", path.to_str().unwrap(), &dump("smooth-blend")]);
        let socket = path.metadata().unwrap();
        assert!(socket.file_type().is_socket());
        assert_eq!(socket.permissions().mode() & 0o077, 0);
        inspect_dump(&gdb, &format!("target remote {address}"));
        assert_eq!(server.finish().status, Some(0));
        assert!(!path.exists());
    }
}

#[test]
fn over_loopback_when_given_a_port_alone() {
    for gdb in gdbs() {
        let (server, address) = Job::serve(&["--listen", "0", &dump("smooth-blend")]);
        assert!(address.starts_with("127.0.0.1:"), "{address}");
        inspect_dump(&gdb, &format!("target extended-remote {address}"));
        assert_eq!(server.finish().status, Some(0));
    }
}

#[test]
fn the_list_of_threads_names_each_lane() {
    let connect = format!("target remote | '{}' serve '{}'", binary().display(), dump("recurse"));
    for gdb in gdbs() {
        plain_gdb(&gdb, &[(&connect, ""), ("info threads", "block (0,0,0) thread (6,0,0)")]);
    }
}

#[test]
fn allowing_anyone_prints_a_warning() {
    let arguments = ["serve", "--listen", "127.0.0.1:0", "--allow-anyone"];
    let mut server = Job::start(std::process::Command::new(binary()).args(arguments));
    assert!(server.wait_for("warning: ").contains("can run any program as you"));
}
