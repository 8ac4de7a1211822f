//! Jobs of several processes. In `family.cu`, rank R stores `1000 * R + 100 * round + threadIdx.x` in each of three
//! rounds, from `32 * (R + 1)` threads.

use std::io::Write;
use std::process::Command;

use crate::checking::check;
use crate::report::report;
use crate::support::*;
use crate::tmux::Tmux;
use crate::{build, debug_build};

const SCRIPT: &str = r#"
[[break]]
at = "@store"
assert = "value == 1000 * rank + 100 * round + threadIdx.x"
"#;
const BOTH_RANKS: &str = "96 hits in rank 0, 192 hits in rank 1";
const DONE: &str = "the job is done, with 0";
/// 128 and the number of SIGKILL, in octal.
const ENDS_AFTER_KILL: &str = "exited with code 0211";
const KILLED: &str = "rank 1 was ended by SIGKILL";

fn at(tag: &str) -> String {
    format!("family.cu:{}", line_of("family.cu", tag))
}

fn in_shell(program: &str) -> [String; 4] {
    ["--".into(), "sh".into(), "-c".into(), format!("'{program}' work 0; '{program}' work 1; echo {DONE}")]
}

fn in_python(method: &str) -> [String; 5] {
    let library = build("family", "-g -G -shared -Xcompiler=-fPIC");
    ["--".into(), "python3".into(), format!("{WORKLOADS}/family.py"), library, method.into()]
}

fn words(target: &[String]) -> Vec<&str> {
    target.iter().map(String::as_str).collect()
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_check_counts_the_hits_of_every_rank_however_it_is_started() {
    let program = debug_build("family");
    let own = ["fork", "exec", "spawn", "nested"].map(|way| vec!["--".into(), program.clone(), way.into()]);
    let python = ["spawn", "fork", "forkserver"].map(|method| in_python(method).to_vec());
    for target in own.into_iter().chain(python).chain([in_shell(&program).to_vec()]) {
        let checked = check(SCRIPT, &words(&target));
        checked.exits(0).has(BOTH_RANKS).has("rank 0 has 231").has("rank 1 has 1263").has(DONE);
        assert_eq!(checked.result(0)["hits"], 3 * 32 + 3 * 64);
    }
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_launcher_can_have_kernels_and_children_without_cuda() {
    let program = debug_build("family");
    let own = check(SCRIPT, &["--", &program, "own"]);
    own.exits(0)
        .has("the data is loaded")
        .has_in_order(&format!("320 hits\n32 hits in process \n{BOTH_RANKS}"));
    let early = check(format!("exit = 3\n{SCRIPT}"), &["--", &program, "early"]);
    early.exits(0).has(BOTH_RANKS).has("the job is done, with 3");
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_check_keeps_to_the_chosen_ranks() {
    let program = debug_build("family");
    for target in [&["--".into(), program.clone(), "own".into()][..], &in_python("fork")] {
        let checked = check(SCRIPT, &[vec!["--rank", "1"], words(target)].concat());
        checked.exits(0).has("note: 192 hits in rank 1\n").has("rank 0 has 231").has(DONE);
    }
    check(SCRIPT, &["--rank", "5", "--", &program, "exec"])
        .exits(1)
        .has("no process with CUDA had rank 5")
        .has(DONE);
    check(SCRIPT, &["--no-children", "--", &program, "exec"]).exits(1).has("never bound").has(DONE);
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_failure_and_a_fault_name_their_rank() {
    let program = debug_build("family");
    let checked =
        check("[[break]]\nat = '@store'\nassert = 'value != 5 && value != 1005'", &["--", &program, "exec"]);
    checked
        .exits(1)
        .has_in_order("rank 0 \nthread (5,0,0): value = 5\nrank 1 \nthread (5,0,0): value = 1005");
    assert_eq!(checked.result(0)["failures"][0]["lanes"][1]["rank"], 1);
    debug_in_one_gdb(&[checked.snapshot(0)], &[("cuda thread 5", ""), ("print value", "= 5$")]);
    check(SCRIPT, &["--", &program, "fault"])
        .exits(1)
        .has_in_order("illegal address\n, in rank 1")
        .lacks(DONE);
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn gdb_stops_in_the_first_launch_of_each_rank() {
    let stop = format!("break {}", at("store"));
    let after = format!("{}\t", line_of("family.cu", "after"));
    let dialogue = [
        (&*stop, ""),
        ("run", "has started CUDA\nrank 0: block (0,0,0) thread (0,0,0)"),
        ("print round", "= 0$"),
        ("next", &after),
        ("continue", "rank=0, round=1"),
        ("continue", "rank=0, round=2"),
        ("continue", "rank 1: block (0,0,0) thread ("),
        ("cuda thread 40", ""),
        ("print round", "= 0$"),
        ("info cuda ranks", "no context\n*    1 \n2 warps"),
        ("run", "rank 0: block (0,0,0) thread (0,0,0)"),
        ("delete", ""),
        ("continue", "rank 1 has 1263\nthe job is done\nexited normally"),
    ];
    for said in debug(&in_shell(&debug_build("family")), &dialogue) {
        said.lacks("rror").lacks("never bound");
    }
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn gdb_stops_only_in_the_chosen_rank() {
    let stop = format!("break {} if threadIdx.x == 7", at("store"));
    let dialogue = [
        (&*stop, ""),
        ("run", "rank 1: block (0,0,0) thread (7,0,0)"),
        ("print value", "= 1007$"),
        ("continue", "rank=1, round=1"),
        ("continue", "rank=1, round=2"),
        ("continue", "the job is done, with 0\nexited normally"),
    ];
    let program = debug_build("family");
    for target in
        [&["--".into(), program.clone(), "own".into()][..], &in_python("spawn"), &in_shell(&program)]
    {
        for said in debug(&[vec!["--rank", "1"], words(target)].concat(), &dialogue) {
            said.has("rank 0 has 231").lacks("rank 0 (").lacks("Python Exception");
        }
    }
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn gdb_names_a_rank_that_is_killed_at_its_stop_and_the_job_goes_on() {
    let stop = format!("break {}", at("store"));
    let by_steps = [
        ("stepi", "has ended since its stop"),
        ("set scheduler-locking on", ""),
        ("continue", "the rest of the job is stopped"),
        ("inferior 1", ""),
        ("continue", ENDS_AFTER_KILL),
    ];
    for ending in [&[("continue", ENDS_AFTER_KILL)][..], &by_steps] {
        let start = [
            (&*stop, ""),
            ("run", "rank 1: block (0,0,0) thread ("),
            (KILL_THE_PROGRAM, ""),
            ("info cuda ranks", "*    1 \nended$"),
        ];
        for said in debug(&["--rank", "1", "--", &debug_build("family"), "exec"], &[&start, ending].concat())
        {
            said.has(KILLED);
        }
    }
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_job_goes_on_after_a_rank_is_killed_while_gdb_sets_it_up() {
    let kill =
        KILL_THE_PROGRAM.strip_prefix("python ").unwrap().replace("selected_inferior()", "inferiors()[1]");
    for event in ["new_thread", "new_objfile"] {
        let trap = format!(
            "python gdb.events.{event}.connect(lambda _, due=[1]: due and gdb.inferiors()[1:] and due.pop() and exec({kill:?}))"
        );
        let dialogue = [(&*trap, ""), ("continue", ENDS_AFTER_KILL)];
        for said in debug(&["--rank", "1", "--", &debug_build("family"), "exec"], &dialogue) {
            said.has(KILLED);
        }
    }
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn gdb_says_that_a_rank_never_came() {
    let dialogue = [("continue", "no process with CUDA had rank 5\nexited normally")];
    debug_in_one_gdb(&["--rank", "5", "--", &debug_build("family"), "exec"], &dialogue).has(DONE);
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_timeout_reports_on_a_rank_and_not_on_its_launcher() {
    let job = staying_job();
    check("timeout = '1s'\nexit = 0", &["--pid", &job.pid()])
        .exits(124)
        .has_in_order("timed out\nstay\nthe report is of rank 0");
    finish(job);
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_command_in_the_launcher_outlasts_the_coming_and_going_of_ranks() {
    let done = format!("{}\t", line_of("family.cu", "done"));
    let (wait, print) =
        (format!("tbreak family.cu:{}", line_of("family.cu", "done") - 1), format!("break {}", at("print")));
    let dialogue = [
        (&*wait, ""),
        ("run", "wait_for_all()"),
        ("next", &done),
        ("print sum", "= 0$"),
        // On the host of a rank.
        (&print, ""),
        ("condition 2 rank == 1", ""),
        ("run", "launch (rank=1, round=0"),
        ("print last", "= 1063$"),
    ];
    debug(&["--", &debug_build("family"), "spawn"], &dialogue);
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn gdb_follows_a_fork_into_its_kernels() {
    let stop = format!("break {}", at("store"));
    let dialogue = [
        ("set follow-fork-mode child", ""),
        (&*stop, ""),
        ("run", "rank 0: block (0,0,0) thread (0,0,0)"),
        ("continue", "rank=0, round=1"),
        ("delete", ""),
        ("continue", "rank 0 has 231\nexited normally"),
    ];
    for way in ["fork", "spawn"] {
        for said in debug(&["--", &debug_build("family"), way], &dialogue) {
            said.has("rank 1 has 1263").has(DONE).lacks("rank 1:");
        }
    }
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_gdb_without_the_script_is_told_of_the_ranks_that_run_free() {
    let connect =
        format!("target remote | '{}' serve -- '{}' exec", binary().display(), debug_build("family"));
    let dialogue = [(&*connect, ""), ("continue", "runs free\nruns free\nexited normally")];
    converse(with_time_limit(&gdbs()[0]), &dialogue, &["-q"]).has("rank 1 (process").has(DONE);
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn gdb_has_each_hit_of_ranks_that_run_side_by_side() {
    let log = format!("dprintf {},\"value %d\\n\", value", at("store"));
    let run = ("run fork", "exited normally");
    let dialogue = [(&*log, ""), ("condition 1 threadIdx.x == 3", ""), run, run];
    for said in debug(&["--", &debug_build("family"), "fork"], &dialogue) {
        for answer in &said.answers()[2..] {
            let mut values: Vec<u32> =
                answer.lines().filter_map(|line| line.strip_prefix("value ")?.parse().ok()).collect();
            values.sort();
            assert_eq!(values, [3, 103, 203, 1003, 1103, 1203]);
        }
    }
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn gdb_stops_at_a_fault_of_a_rank() {
    let dialogue =
        [("run", "illegal address\n, in rank 1"), ("print rank", "= 1$"), ("cuda rank", "rank 1 (process")];
    debug(&["--", &debug_build("family"), "fault"], &dialogue);
}

/// Rank 0 has a context, and rank 1 has not started CUDA.
fn waiting_job() -> Background {
    let mut job = Background::start(Command::new(debug_build("family")).arg("wait"));
    job.wait_for("ready");
    job.wait_for("ready");
    job
}

fn release(job: &Background) -> String {
    format!("shell echo > /proc/{}/fd/0", job.pid())
}

#[track_caller]
fn has_finished(mut job: Background) {
    let rest = job.read_until("never printed");
    assert!(["rank 0 has 131", "rank 1 has 1163", DONE].iter().all(|line| rest.contains(line)), "{rest}");
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_launchers_pid_reaches_its_ranks_and_they_run_on() {
    for gdb in gdbs() {
        let job = waiting_job();
        let (stop, release) = (format!("break {} if rank == 1", at("store")), release(&job));
        let dialogue = [
            ("cuda rank", "rank 0 (process"),
            ("info inferiors", "family\nfamily"),
            (&stop, ""),
            (&release, ""),
            ("continue", "rank 1: block (0,0,0) thread (0,0,0)"),
            ("print value", "= 1100$"),
        ];
        converse(warpscope_gdb(&gdb), &dialogue, &["--pid", &job.pid()]);
        has_finished(job);
    }
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn an_attached_job_outlives_a_killed_warpscope() {
    let job = waiting_job();
    let mut server = Command::new("sh");
    server.args(["-c", r#"exec "$0" serve --listen 0 --pid "$1" 2>&1"#]).arg(binary()).arg(job.pid());
    let mut server = Background::start(&mut server);
    server.wait_for("listening on");
    server.signal(nix::sys::signal::Signal::SIGKILL);
    // The workers hold the output open until they have let go.
    server.read_until("never printed");
    writeln!(job.child.stdin.as_ref().unwrap()).unwrap();
    has_finished(job);
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_recording_is_of_the_chosen_rank() {
    let folder = tempfile::tempdir_in(scratch()).unwrap();
    let file = folder.path().join("rank.warps").display().to_string();
    let mut record = warpscope();
    record.args(["record", "--rank", "1", "--warps", "1", "--from", &at("store"), "-o", &file]);
    record.args(["--", &debug_build("family"), "exec"]);
    assert_eq!(Transcript::of(record).has("recording in rank 1").status, Some(0));
    debug_in_one_gdb(&[file], &[("print value", "= 1032$")]);
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn the_view_stops_in_the_chosen_rank() {
    let tmux = Tmux::show(&["--rank", "1", "--", &debug_build("family"), "exec"]);
    tmux.press("", "Not started");
    let screen = tmux
        .press(&format!("B{} if threadIdx.x == 9\rr", at("store")), "hit by block (0,0,0) thread (9,0,0)");
    assert!(screen.contains("rank 1  block") && screen.contains(" 1009 "), "{screen}");
    tmux.press("n", &format!("Stepped to number at {}", at("after")));
    tmux.press("c", " 1109 ");
    tmux.press("r", " 1009 ");
    tmux.press("Ld4", "None. b sets one");
    tmux.press("c", "exited with status 0");
    tmux.quit();
}

fn staying_job() -> Background {
    let mut job = Background::start(Command::new(debug_build("family")).arg("stay"));
    job.wait_for("all are in their kernels");
    job
}

fn finish(mut job: Background) {
    job.signal(nix::sys::signal::Signal::SIGUSR1);
    job.wait_for(DONE);
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_report_names_the_ranks_that_processes_have_given_themselves() {
    // As under srun with one task for each machine, whose number is no rank of theirs.
    for launchers in [None, Some(("SLURM_PROCID", "5"))] {
        let mut job = Background::start(Command::new(debug_build("family")).arg("stay").envs(launchers));
        job.wait_for("all are in their kernels");
        report(&["--pid", &job.pid()]).has("== ranks 0, 1 ==");
        finish(job);
    }
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn the_view_switches_between_ranks() {
    let job = staying_job();
    let tmux = Tmux::show(&["--pid", &job.pid()]);
    tmux.press("", "rank 0  block");
    let screen = tmux.press(">", "rank 1  block");
    assert!(screen.contains("(64,1,1)"), "{screen}");
    tmux.press(">", &format!("In process {}", job.pid()));
    tmux.press(":rank 5\r", "no process has rank 5");
    tmux.press(":rank 0\r", "rank 0  block");
    tmux.wait("c", |screen| screen.contains("RUNNING"));
    tmux.press("\x03", "Interrupted");
    tmux.press("D", "The job runs on");
    finish(job);
    tmux.quit();
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn gdb_switches_between_ranks_and_attaches_to_the_chosen_ones() {
    let job = staying_job();
    let dialogue = [
        ("info cuda ranks", "no context\n*    0 \n1 warp$\n    1 \n2 warps"),
        ("cuda rank 1", "stay ("),
        ("cuda thread 40", "rank=1"),
        ("next", ""),
        ("cuda rank 0", "rank=0"),
        ("cuda thread 40", "fails: No lane"),
        ("cuda rank 5", "fails: No process has rank 5"),
        ("info threads", "rank 0: block (\nrank 1: block (0,0,0) thread (40,0,0)"),
    ];
    debug(&["--pid", &job.pid()], &dialogue);
    let chosen = [("print rank", "= 1$"), ("cuda rank 0", "fails: No process has rank 0")];
    debug(&["--rank", "1", "--pid", &job.pid()], &chosen);
    finish(job);
}
