//! portable.cu, built for each architecture by each nvcc, in the debugger and in real gdb. The simulator stands in
//! for the GPU, and the expected values are the program's arithmetic.

mod recorder;
mod thread;
mod triton;

use std::collections::BTreeMap;
use std::path::Path;

use warpscope_debugger::inspect::Target;
use warpscope_debugger::job::Job;
use warpscope_simulator::sass::Space;

use self::thread::{KEY, OUT, State, Thread};
use crate::support::*;
use crate::toolchain::{self, Build, DEBUG, ListedFunction, OPTIMIZED, file_name};

const SOURCE: &str = "portable.cu";
const SEED: i64 = 0x1000;
const SUM: i64 = SEED + 0x20 + 1 + 2;
const SECOND: i64 = 0x77_0000_0770;
const NARROW: i64 = SUM + 3;
const WIDE: i64 = SECOND ^ 0x1_0000_1001;
const FLIPPED: i64 = (NARROW + 0x100) ^ 0xf0;
const ANSWER: i64 = (FLIPPED + 0x3000) + ((WIDE >> 32) ^ 0x100) + SUM + 4;
/// Of `a ^ b ^ c ^ d ^ e ^ f`, the low word of the masks is left.
const RESULT: i64 = ANSWER + 7 + 2 * SUM + 3;

/// Every value that each scalar has once it is assigned.
fn scalars() -> BTreeMap<&'static str, Vec<i64>> {
    let constant = [
        ("out", OUT as i64),
        ("seed", SEED),
        ("letter", b'w'.into()),
        ("big", 0x7_0000_0070),
        ("FIXED", 77),
        ("literal", 0x4242),
        ("result", RESULT),
        ("start", SUM),
        ("low", SUM + 1),
        ("high", SUM + 2),
        ("answer", ANSWER),
        ("narrow", NARROW),
        ("wide", WIDE),
        ("tiny", SUM + 4),
        ("inner", FLIPPED + 0x3000),
        ("wider", WIDE ^ 0x100_0000_0001),
        ("plain", NARROW),
        ("twisted", FLIPPED),
        ("bits", NARROW + 0x100),
        ("flipped", FLIPPED),
    ];
    let spilled = ["a", "b", "c", "d", "e", "f"].into_iter().zip((1..).map(|n| SECOND ^ (n * 0x1_0000_0001)));
    let changing = [("sum", vec![SUM - 3, SUM - 2, SUM]), ("round", vec![1, 2, 3])];
    constant.into_iter().chain(spilled).map(|(name, value)| (name, vec![value])).chain(changing).collect()
}

fn for_each_build(flags: &str, check: impl Fn(&Build, &[ListedFunction], Thread)) {
    let (source, flags) = (Path::new(WORKLOADS).join(SOURCE), format!("{flags} -maxrregcount=24"));
    for build in toolchain::builds(&source, &flags, &scratch().join("portable")) {
        println!("{build}");
        let code = toolchain::nvdisasm(&build.cubin);
        check(&build, &code, Thread::at_launch(&build, &code.iter().find(|it| it.is_kernel).unwrap().name));
    }
}

/// Over all instructions and frames, each scalar shows every value that it has, and no other.
fn check_every_moment(recording: &Path, steps: usize) {
    let job = Job::open(&Target::File(recording.into()), false).unwrap();
    let (thread, scalars) = (job.machine().most_telling_thread().unwrap(), scalars());
    let mut shown = BTreeMap::<_, Vec<_>>::new();
    for step in 1..=steps {
        for frame in job.machine().lane(thread).unwrap().unwrap().frames().unwrap() {
            for variable in frame.variables().into_iter().flatten() {
                let value = variable.value.ok().and_then(|value| value.as_i128());
                let Some(((&name, right), value)) = scalars.get_key_value(&*variable.name).zip(value) else {
                    continue;
                };
                assert!(right.contains(&(value as i64)), "{name} = {value:#x} at {:x?}", frame.pc);
                let values = shown.entry(name).or_default();
                values.push(value as i64);
                values.dedup();
            }
        }
        job.process.seek(step);
    }
    assert_eq!(shown, scalars);
}

fn check_in_gdb(recording: &Path) {
    let stop = |tag| format!("tbreak {SOURCE}:{}", line_of(SOURCE, tag));
    let stack = [
        format!("#0  flip (bits={})\nflipped = {FLIPPED}$", NARROW + 0x100),
        format!("#1  twist (plain={NARROW})"),
        format!("#2  leaf (narrow={NARROW}, wide={WIDE}, tiny={})", SUM + 4),
        format!("#3 \nmiddle (start={SUM}, \nf = {}$", SECOND ^ 0x6_0000_0006),
        format!("#4 \nportable (out={OUT:#x}, seed={SEED}, letter=119 'w', "),
        format!("pair = {{first = {}, second = {SECOND}}}$", SEED + 0x10),
        "#5 \n<kernel launch>".into(),
    ];
    let dialogue = [
        (&*stop("barrier"), ""),
        ("continue", "@barrier"),
        ("print pair", &format!("{{first = {}, second = {SECOND}}}", SEED + 0x10)),
        ("print given", &format!("{{first = {}, second = {}}}", 0x9999, 0x70_0000_0700_i64)),
        ("print cells[1]", &format!("= {}$", SEED + 0x30)),
        ("print key", &format!("= {KEY}$")),
        ("print total", &format!("= {}$", SEED + i64::from(KEY))),
        ("next", "for (int round"),
        ("next", "@loop"),
        ("next", "for (int round"),
        ("print sum", &format!("= {}$", SUM - 2)),
        (&stop("flip"), ""),
        ("continue", "@flip"),
        ("bt -full", &stack.join("\n")),
        ("frame 2", "twist(narrow)"),
        ("finish", &format!("middle (\nValue returned\n= {ANSWER}$")),
        ("finish", &format!("portable (\nValue returned\n= {RESULT}$")),
        ("next", "@store"),
        ("print result", &format!("= {RESULT}$")),
    ];
    debug(&[recording], &dialogue);
}

#[test]
#[ignore = "needs nvcc, nvdisasm and cuobjdump"]
fn debug_builds_show_the_programs_values() {
    for_each_build(DEBUG, |build, _, mut thread| {
        let mut moments = vec![vec![thread.state()]];
        while thread.step() {
            moments.push(vec![thread.state()]);
        }
        // This shows that the simulator is right.
        let stored = RESULT + i64::from(b'w') + 0x4242 + 77 + SEED + 0x30;
        assert_eq!(thread.line((Space::Global, OUT)), (stored as i32).to_le_bytes());
        let recording = recorder::record(build, &thread, &moments);
        check_every_moment(&recording, moments.len() - 1);
        check_in_gdb(&recording);
    });
}

#[test]
#[ignore = "needs nvcc, nvdisasm and cuobjdump"]
fn optimized_builds_show_inlined_calls_and_parameters() {
    for_each_build(OPTIMIZED, |build, code, mut thread| {
        let launched = thread.state();
        let (mut threads, mut chains) = (Vec::new(), Vec::new());
        for function in code {
            for listed in function.instructions.iter().filter(|it| it.is_chain_fresh) {
                threads.push(State {
                    stack: vec![thread.address_of(function, listed.offset)],
                    ..launched.clone()
                });
                chains.push(&listed.chain);
            }
        }
        assert!(chains.iter().any(|chain| chain.len() > 1), "nothing is inlined");
        let recording = recorder::record(build, &thread, &[threads]);
        let switches: Vec<_> = (0..chains.len()).map(|block| format!("cuda block {block}")).collect();
        let mut dialogue: Vec<_> = switches.iter().flat_map(|switch| [(&**switch, ""), ("bt", "")]).collect();
        let parameters =
            "param0 = 0x7f0500000040$\nparam1 = 4096$\nparam2 = 119\nparam3 = 0x700000070$\n0x7000000700}";
        dialogue.extend([("cuda block 0", ""), ("info args", parameters)]);
        for transcript in debug(&[&recording], &dialogue) {
            for (stack, chain) in transcript.answers().chunks(2).zip(&chains) {
                let frames = stack[1].lines().filter_map(|frame| frame.rsplit_once(" at "));
                let places = Vec::from_iter(frames.map(|(_, place)| file_name(place)));
                let (own, callers) = places.split_at(chain.len());
                assert_eq!(own, **chain);
                // These lanes have no return addresses, but `leaf` and `middle` are each called in one place.
                let calls = ["portable.cu:33", "portable.cu:48"];
                let line = own.last().and_then(|place| place.rsplit(':').next()?.parse().ok());
                let inferred = match line {
                    Some(21..=25) => &calls[..],
                    Some(28..=35) => &calls[1..],
                    _ => &[],
                };
                assert_eq!(callers, inferred);
            }
        }
    });
}

#[test]
#[ignore = "needs nvcc"]
fn a_line_that_calls_an_inlined_constructor_has_one_place_to_stop() {
    let place = format!("thrust_cub.cu:{}", line_of("thrust_cub.cu", "reduce"));
    let dialogue = [(&*format!("break {place} if own == 1"), ""), ("info breakpoints", "in add_up")];
    for transcript in debug(&["--", &cuda_program("thrust_cub", "-arch=sm_90 -g -G")], &dialogue) {
        transcript.has(&place).lacks("<MULTIPLE>").lacks("BlockReduce");
    }
}
