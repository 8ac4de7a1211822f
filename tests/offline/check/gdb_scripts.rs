//! `warpscope gdb -batch -x FILE` in CI.

use crate::harness::{dump, scenes};
use crate::support::*;

/// In every gdb. The output is read to its end, so no process that holds it has stayed behind.
#[track_caller]
fn ends_with(status: i32, scripts: &[&str], target: &[&str]) {
    let folder = tempfile::tempdir().unwrap();
    for gdb in gdbs() {
        let mut command = warpscope_gdb(&gdb);
        command.args(["-batch", "-nx"]);
        for (index, script) in scripts.iter().enumerate() {
            let path = folder.path().join(format!("script {index}.gdb"));
            std::fs::write(&path, script).unwrap();
            command.arg("-x").arg(path);
        }
        command.args(target);
        assert_eq!(Transcript::of(command).status, Some(status), "{scripts:?}");
    }
}

#[test]
fn the_program_gives_the_status_unless_the_script_does() {
    let exits_with_7 = ["--", "sh", "-c", "exit 7"];
    ends_with(0, &["run"], &["--", "true"]);
    ends_with(7, &["run\nquit"], &exits_with_7);
    ends_with(7, &["run\nif 0\nquit 1\nend\nquit"], &exits_with_7);
    ends_with(0, &["run\nquit $_exitcode != 7"], &exits_with_7);
    ends_with(4, &["run\nquit 4"], &exits_with_7);
    ends_with(128 + 11, &["run\nbt"], &["--", &scenes(), "crash"]);
}

#[test]
fn an_error_in_any_file_fails() {
    let target = [&dump("fault-wild")[..]];
    ends_with(0, &["bt", "print 1"], &target);
    ends_with(1, &["print no_such_name\nquit 0"], &target);
    ends_with(1, &["print no_such_name", "print 1", "print 2"], &target);
}

#[test]
fn a_program_that_is_left_stopped_ends_with_its_children() {
    ends_with(0, &["run"], &["--", "sh", "-c", "sleep 1000 & kill -USR1 $$"]);
}
