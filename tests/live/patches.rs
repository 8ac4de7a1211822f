//! Conditions, logpoints and watchpoints that stubs test inside the kernel.

use std::process::Command;

use crate::checking::check;
use crate::support::*;
use crate::{IS_SIMULATED, build, debug_build, formulas};

const SLOW: &str = "the GPU stops for each warp";

/// Asked for like this, it says at once where it cannot patch.
fn patched(command: &[&str]) -> Vec<String> {
    ["--patching=untried", "--"].iter().chain(command).map(|word| word.to_string()).collect()
}

fn at(tag: &str) -> String {
    format!("needle.cu:{}", line_of("needle.cu", tag))
}

/// What `needle` prints for a launch.
fn sum_of(launch: u32) -> String {
    let sum: u32 = (0..256).map(|i| launch + 10 + i % 4 + 2 * i + i % 5 + 1).sum();
    format!("launch {launch}: cudaSuccess, sum {sum}")
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn one_lane_of_a_huge_launch_is_found() {
    let (blocks, i): (u32, u32) = if IS_SIMULATED { (1 << 12, 1_000_007) } else { (1 << 22, 1_000_000_007) };
    let x = (i % 1024) as f32 / 4.0 + (i >> 20) as f32 * 256.0;
    for condition in [format!("i == {i}"), format!("x == {x:?}f && (i >> 10) % 1024 == {}", (i >> 10) % 1024)]
    {
        let dialogue = [
            (&*format!("break {} if {condition}", at("probe")), ""),
            ("run", "hit Breakpoint 1"),
            ("cuda block thread", &format!("block ({},0,0) thread ({},0,0)", i / 256, i % 256)),
            ("print i", &format!("= {i}$")),
            ("continue", &format!("{}\nexited normally", sum_of(0))),
        ];
        debug_in_one_gdb(&patched(&[&debug_build("needle"), &blocks.to_string()]), &dialogue)
            .lacks(SLOW)
            .lacks("missed");
    }
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn each_of_several_lanes_of_a_full_gpu_stops_once() {
    let (blocks, apart): (u32, u32) = if IS_SIMULATED { (1 << 10, 100_003) } else { (1 << 22, 400_000_009) };
    let dialogue = [
        (&*format!("break {} if i % {apart} == 77", at("probe")), ""),
        ("run", "thread (77,0,0)"),
        ("continue", &format!("thread ({},0,0)", (apart + 77) % 256)),
        ("continue", &format!("thread ({},0,0)", (2 * apart + 77) % 256)),
        ("continue", "exited normally"),
    ];
    debug_in_one_gdb(&patched(&[&debug_build("needle"), &blocks.to_string()]), &dialogue).lacks(SLOW);
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn warps_that_come_after_a_match_in_a_large_launch_wait_before_the_line() {
    let (blocks, i): (u32, u32) = if IS_SIMULATED { (1 << 12, 25_607) } else { (1 << 22, 500_000_007) };
    let row = format!(r"(\d+) +block \S+ thread \S+ +block \((\d+)\S+ thread \((\d+).*{}", at("probe"));
    let listing = "gdb.execute('info cuda threads', to_string=True)";
    // With a second stub in the function, only a warp's ticket tells which has sent it to the waiting room.
    for other in ["info breakpoints", &format!("break {} if launch == 1", at("call"))] {
        let dialogue = [
            (&*format!("break {} if i == {i}", at("probe")), ""),
            (other, ""),
            ("run", "hit Breakpoint 1"),
            (&format!("python import re; rows = re.findall(r'{row}', {listing})"), ""),
            (
                "python warps, block, thread = max([*map(int, row)] for row in rows); print(warps > 4096)",
                "True",
            ),
            ("python gdb.execute(f'cuda block {block} thread {thread}')", "@probe"),
            ("python print(gdb.parse_and_eval('i') == 256 * block + thread)", "True"),
            ("next", "@second"),
            ("next", ""),
            ("print result - i % 4", "= 10$"),
            ("continue", &format!("{}\nexited normally", sum_of(0))),
        ];
        debug_in_one_gdb(&patched(&[&debug_build("needle"), &blocks.to_string()]), &dialogue).lacks(SLOW);
    }
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn stacks_steps_and_code_show_no_stub() {
    let dialogue = [
        (&*format!("break {} if i == 133 && *own == 3", at("inner")), ""),
        (&format!("break {} if result == -1", at("store")), ""),
        ("run", "hit Breakpoint 1"),
        (
            "backtrace",
            &format!(
                "#0  inner (i=133\n{}\n#1  \nouter (i=133\n{}\n#2  \nsearch\n{}",
                at("inner"),
                at("outer"),
                at("call")
            ),
        ),
        ("print twice", "= 266$"),
        ("set $before = (long) $pc", ""),
        ("x/i $pc", "=> "),
        ("stepi", ""),
        ("print (long) $pc - $before", "= 16$"),
        ("finish", "= 269"),
        ("finish", "= 270"),
        ("next", "@store"),
        ("print result", "= 281$"),
        ("next", ""),
        ("print out[133]", "= 281$"),
        ("continue", &format!("{}\nexited normally", sum_of(0))),
    ];
    for transcript in debug(&patched(&[&debug_build("needle"), "4"]), &dialogue) {
        assert!(!transcript.answer("x/i $pc").contains("BRA"));
        transcript.lacks(SLOW);
    }
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_stub_in_an_optimized_function_has_its_callers() {
    let dialogue = [
        (&*format!("break {} if threadIdx.x == 133", at("inner")), ""),
        ("run", "hit Breakpoint 1"),
        ("backtrace", &format!("#0  \ninner\n#1  \nouter\n{}\n#2  \nsearch\n{}", at("outer"), at("call"))),
    ];
    debug_in_one_gdb(&patched(&[&build("needle", "-O3 -lineinfo"), "1"]), &dialogue).lacks(SLOW);
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_condition_can_change_and_go_between_launches() {
    let dialogue = [
        (&*format!("break {} if i >= 700 && launch == 0", at("probe")), ""),
        ("run", "hit Breakpoint 1"),
        ("condition 1 i == 900 && launch < 2", ""),
        ("continue", &format!("{SLOW}\nonly before a launch\nhit Breakpoint 1")),
        ("print i + launch", "= 900$"),
        ("continue", "hit Breakpoint 1"),
        ("print i + launch", "= 901$"),
        ("delete", ""),
        (&format!("tbreak {} if launch == 2", at("print")), ""),
        ("continue", &format!("{}\nTemporary breakpoint 2", sum_of(1))),
        // An ordinary breakpoint, on the instruction that has been restored.
        (&format!("tbreak {}", at("probe")), ""),
        ("continue", &format!("{}\nTemporary breakpoint 3", sum_of(2))),
        ("continue", &format!("{}\nexited normally", sum_of(3))),
    ];
    debug(&patched(&[&debug_build("needle"), "4", "4"]), &dialogue)
        .iter()
        .for_each(|it| _ = it.lacks("missed"));
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_program_runs_on_after_a_detach_with_warps_that_match() {
    let mut gdb = warpscope_gdb(&gdbs()[0]);
    add_commands(&mut gdb, [&*format!("break {} if i % 100 == 0", at("probe")), "run", "detach"]);
    gdb.args(patched(&[&debug_build("needle"), "4096", "3"]));
    Transcript::of(gdb).has_in_order(&format!(
        "hit Breakpoint 1\n{}\n{}\n{}",
        sum_of(0),
        sum_of(1),
        sum_of(2)
    ));
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_bad_pointer_in_a_condition_is_an_error_and_no_fault() {
    let dialogue = [
        (&*format!("break {} if i > 500 && link->next->value == 0", at("probe")), ""),
        ("run", "Cannot access memory at address 0xdead0000"),
        ("print i", "= 503$"),
        ("delete", ""),
        ("continue", &format!("{}\nexited normally", sum_of(0))),
    ];
    debug(&patched(&[&debug_build("needle"), "4"]), &dialogue);
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn what_cannot_be_compiled_is_tested_by_stopping_and_says_why() {
    let dialogue = [
        (&*format!("break {} if clusterIdx.x == 2 && i == 600", at("probe")), ""),
        (
            "run",
            &format!(
                "{SLOW} at {}, which is slow: it cannot be compiled: it uses clusters\nhit Breakpoint 1",
                at("probe")
            ),
        ),
        ("print i", "= 600$"),
    ];
    debug_in_one_gdb(&patched(&[&debug_build("needle"), "4"]), &dialogue);
}

/// Together they are longer than any packet. Only a condition that has arrived can be said to be slow.
#[test]
#[ignore = "needs a GPU, real or simulated"]
fn the_last_of_very_many_conditions_arrives() {
    // The blanks make the list longer than a packet, and cost nothing to compile.
    let never = format!("break {} if x =={}-1.5", at("probe"), " ".repeat(260));
    let dialogue = [
        (&*format!("python [gdb.execute('{never}', to_string=True) for _ in range(300)]"), ""),
        ("python print(sum(len(it.condition) for it in gdb.breakpoints()))", "80400$"),
        (&format!("break {} if clusterIdx.x == 0 && i == 6", at("store")), ""),
        ("run", "it uses clusters\nhit Breakpoint 301"),
    ];
    debug_in_one_gdb(&patched(&[&debug_build("needle"), "1"]), &dialogue);
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn logpoints_print_what_gdb_would() {
    let commands = [
        format!(
            "dprintf {},\"log %5d|%-4u|%hx|%.2f %g %e 100%%\\n\", i, -i, i, x, x / 3, (double) link->value",
            at("probe")
        ),
        "condition 1 i % 97 == 3".into(),
        format!(
            "break {} if (i == 600) && $_warpscope_log(\"log {{i + 1}} and {{link->value}}%\")",
            at("second")
        ),
    ];
    let lines_with = |patching: &str| {
        let mut dialogue = Vec::from_iter(commands.iter().map(|command| (command.as_str(), "")));
        dialogue.extend([("run", "exited normally"), ("info breakpoints", "")]);
        let transcript = debug_in_one_gdb(&[patching, "--", &debug_build("needle"), "4", "2"], &dialogue);
        let mut lines = Vec::from_iter(
            transcript.lacks(SLOW).text.lines().filter(|it| it.starts_with("log ")).map(String::from),
        );
        lines.sort();
        (lines, transcript.text.contains("already hit"))
    };
    let ((by_gdb, has_stopped), (by_stubs, has_stopped_with_stubs)) =
        (lines_with("--patching=off"), lines_with("--patching=untried"));
    assert_eq!(by_gdb.len(), 2 * (11 + 1));
    assert_eq!((by_stubs, has_stopped, has_stopped_with_stubs), (by_gdb, true, false));
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn check_counts_every_hit_of_a_launch_that_does_not_fit() {
    let command = patched(&[&debug_build("waves"), "2048", "256", "0"]);
    for _ in 0..if IS_SIMULATED { 1 } else { 10 } {
        let script = "break = [{ at = '@visit', hits = 524288, assert = 'i / 256 == blockIdx.x' }]";
        check(script, &Vec::from_iter(command.iter().map(String::as_str)))
            .exits(0)
            .has(": 524288 hits")
            .lacks("lower bound");
    }
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn check_finds_the_few_lanes_that_fail_among_very_many() {
    let lanes: u32 = if IS_SIMULATED { 1 << 20 } else { 100_000_000 };
    let script = format!(
        "[[break]]\nat = '@probe'\nassert = 'i % {} != 4321'\n[[break]]\nat = '@second'\nwhen = 'i >= {}'\nlog = ['i', 'x']",
        lanes / 4,
        lanes - 3
    );
    let command = patched(&[&debug_build("needle"), &(lanes / 256).to_string()]);
    let checked = check(script, &Vec::from_iter(command.iter().map(String::as_str)));
    checked.exits(1).has("fails in 4 of").has("block (16,0,0) thread (225,0,0)").lacks(SLOW);
    assert_eq!((&checked.result(0)["hits"], &checked.result(1)["hits"]), (&lanes.into(), &3.into()));
    let logged = checked.lines("log").into_iter().map(|row| row["values"]["i"].as_u64().unwrap() as u32);
    assert!(logged.eq(lanes - 3..lanes));
    // The snapshot has the program's own code and registers.
    debug_in_one_gdb(
        &[checked.snapshot(0)],
        &[("cuda block 16 thread 225", "@probe"), ("print i", "= 4321$")],
    );
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_watchpoint_finds_the_lane_that_writes() {
    let line = |tag| format!("scribble.cu:{}", line_of("scribble.cu", tag));
    let runs =
        [("-g -O3 -lineinfo", "untried", 1000), ("-g -G", "untried", 20), ("-g -O3 -lineinfo", "off", 4)];
    for (flags, patching, launches) in runs {
        let dialogue = [
            (&*format!("tbreak {}", line("ready")), ""),
            ("run", ""),
            ("watch -l victim[5]", "Hardware watchpoint 2"),
            ("continue", "does not see copies\nOld value = 0\nNew value = 7\nspread"),
            ("cuda block thread", "block (3,0,0) thread (77,0,0)"),
            ("continue", "cudaSuccess, and the victim has 7\nexited normally"),
        ];
        let target = ["--patching", patching, "--", &build("scribble", flags), &launches.to_string()];
        debug_in_one_gdb(&target, &dialogue).lacks(SLOW);
    }
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_watchpoint_on_shared_memory_is_for_one_block() {
    let dialogue = [
        (
            &*format!(
                "tbreak scribble.cu:{} if blockIdx.x == 2 && threadIdx.x == 5",
                line_of("scribble.cu", "clear")
            ),
            "",
        ),
        ("run", "Temporary breakpoint 1"),
        ("watch -l tile[5]", "Hardware watchpoint 2"),
        ("set var tile[5] = 1", ""),
        ("continue", "New value = 0"),
        ("continue", "Old value = 0\nNew value = 2250"),
        ("cuda block thread", "block (2,0,0) thread (250,0,0)"),
        ("delete", ""),
        ("continue", "exited normally"),
    ];
    debug(&patched(&[&debug_build("scribble"), "0"]), &dialogue).iter().for_each(|it| _ = it.lacks("missed"));
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn compiled_expressions_have_the_evaluators_values() {
    let (program, script) =
        (build(&formulas::repeated_source(), "-g -G -DREPEATED"), formulas::random_script(0));
    let [evaluated, compiled] =
        ["off", "untried"].map(|patching| formulas::results(&script, &program, patching));
    formulas::assert_same(&evaluated, &compiled);
}

/// A command that puts a condition which is never true on every instruction of the lane's function. Those that cannot
/// be moved would be tested by stopping, and are left out.
pub fn break_everywhere() -> String {
    r#"python block = gdb.block_for_pc(gdb.selected_frame().pc()); \
outermost = lambda it: it if it.superblock.function is None and it.function else outermost(it.superblock); \
block = outermost(block); \
code = gdb.selected_inferior().architecture().disassemble(block.start & ~15, (block.end & ~15) - 16); \
unmovable = "BRA|BRX|BSSY|BSYNC|BREAK|BMOV|BAR|BPT|CALL|RET|EXIT|LEPC|NOP|WARP|YIELD|SLEEP|GMMA|MAXREG|@lo|@hi"; \
addresses = [it["addr"] for it in code[1:] if not re.search(unmovable, it["asm"])]; \
[gdb.execute(f"break *{it} if threadIdx.x * 3 + blockIdx.x % 7 == 0xfffffff", to_string=True) for it in addresses]"#
    .replace("\\\n", "")
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_condition_on_every_instruction_changes_no_result() {
    for program in [debug_build("needle"), build("needle", "-O3 -lineinfo")] {
        let dialogue = [
            (&*format!("tbreak {}", at("probe")), ""),
            ("run", ""),
            (&break_everywhere(), ""),
            ("print $bpnum > 20", "= true$"),
            ("continue", &format!("{}\n{}\n{}", sum_of(0), sum_of(1), sum_of(2))),
        ];
        // The launch that runs already is tested by stopping.
        debug_in_one_gdb(&patched(&[&program, "1", "3"]), &dialogue).lacks("hit Breakpoint");
    }
}

/// The kernel's own code has room for stubs, although its calls have no known depth.
#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_condition_on_every_instruction_leaves_a_recursion_the_same() {
    assert_same_with_conditions_everywhere(&[&debug_build("factorials")], "factorials");
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_condition_on_every_instruction_leaves_cubs_reduction_the_same() {
    assert_same_with_conditions_everywhere(&[&build("repeats", "-O3 -lineinfo"), "reduce"], "reduce");
}

/// They are set in a first run and tested in a second, since a launch that has begun cannot be patched.
pub fn assert_same_with_conditions_everywhere(command: &[&str], kernel: &str) {
    let mut alone = Command::new(command[0]);
    alone.args(&command[1..]);
    let expected = Transcript::of(alone).text;
    let dialogue = [
        (&*format!("tbreak {kernel}"), ""),
        ("run", "Temporary breakpoint 1"),
        (&break_everywhere(), ""),
        ("print $bpnum > 20", "= true$"),
        ("run", &format!("{expected}exited normally")),
    ];
    debug_in_one_gdb(&patched(command), &dialogue)
        .lacks("hit Breakpoint")
        .lacks("only before a launch")
        .lacks("all of its stack");
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_fault_in_a_moved_instruction_is_shown_in_its_own_place() {
    let program = debug_build("fault");
    let fault_with = |commands: &[&str]| {
        let dialogue = Vec::from_iter(commands.iter().chain(&["run", "bt"]).map(|command| (*command, "")));
        let transcript = debug_in_one_gdb(&patched(&[&program, "wild"]), &dialogue);
        let line = transcript.text.lines().rfind(|line| line.contains("GPU fault: illegal address"));
        line.unwrap().to_owned()
    };
    assert_eq!(fault_with(&["run", &break_everywhere()]), fault_with(&[]));
}
