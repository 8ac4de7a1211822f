//! Triton's variables at every instruction of `triton_scalars.py`, which `scripts/make-triton-cubin` has compiled.

use std::collections::BTreeMap;
use std::process::Command;

use warpscope_debugger::inspect::Target;
use warpscope_debugger::job::Job;
use warpscope_simulator::sass::Space;

use super::thread::{OUT, Thread};
use super::{SEED, recorder};
use crate::support::*;
use crate::toolchain::Build;

const SOURCE: &str = "triton_scalars.py";
const LETTER: i64 = b'w' as i64;
const BASE: i64 = (SEED ^ 1) * 3 + LETTER;
const STEPS: [i64; 3] = [(BASE * 7) ^ LETTER, ((BASE + 1) * 7) ^ LETTER, ((BASE + 2) * 7) ^ LETTER];
const TOTAL: i64 = SEED + STEPS[0] + STEPS[1] + STEPS[2];
const LAST: i64 = (STEPS[2] + TOTAL) ^ BASE;

/// What `name` can hold at the start of a line, in any round.
fn possible(name: &str, line: usize) -> Vec<f64> {
    let (head, after) = (line_of(SOURCE, "loop"), line_of(SOURCE, "last"));
    let by_part = |before: i64, within: &[i64], last: i64| match line {
        _ if line < head => vec![before],
        _ if line < after => [&[before], within].concat(),
        _ => vec![last],
    };
    let whole = match name {
        "half" => return vec![(BASE + 2) as f64 / 2.0],
        "out_ptr" => vec![OUT as i64],
        "letter" => vec![LETTER],
        "big" => vec![0x7_0000_0070],
        "start" => vec![0],
        "base" => vec![BASE],
        "count" => vec![3],
        "k" => vec![0, 1, 2],
        "step" => STEPS.to_vec(),
        "best" => by_part(BASE ^ 5, &STEPS, STEPS[2]),
        "seed" => by_part(SEED, &[SEED + STEPS[0], TOTAL - STEPS[2], TOTAL], TOTAL),
        "last" => vec![LAST],
        other => panic!("{other} is not a name of the kernel's"),
    };
    whole.into_iter().map(|value| value as f64).collect()
}

#[test]
#[ignore = "needs nvdisasm"]
fn each_name_shows_once_and_only_with_its_value() {
    check_every_instruction("triton_scalars");
}

#[test]
#[ignore = "needs nvdisasm"]
fn arguments_that_triton_does_not_describe_are_named_from_the_source() {
    check_every_instruction("triton_scalars-3.6");
}

fn check_every_instruction(name: &str) {
    let cubin = scratch().join(format!("{name}.cubin"));
    let packed = &format!("tests/offline/architectures/{name}.cubin.xz");
    std::fs::write(&cubin, Command::new("xz").args(["-dc", packed]).output().unwrap().stdout).unwrap();
    let build = Build { toolkit: (0, 0), sm: 90, fatbin: cubin.clone(), cubin };
    let mut thread = Thread::at_launch(&build, "scalars");
    let mut moments = vec![vec![thread.state()]];
    while thread.step() {
        moments.push(vec![thread.state()]);
    }
    // This shows that the simulator is right.
    assert_eq!(thread.line((Space::Global, OUT)), ((LAST + (BASE + 2) / 2 + 0x70 + 3) as i32).to_le_bytes());

    let recording = recorder::record(&build, &thread, &moments);
    let job = Job::open(&Target::File(recording.clone()), false).unwrap();
    let (thread, mut shown) = (job.machine().most_telling_thread().unwrap(), BTreeMap::<_, Vec<f64>>::new());
    for step in 1..moments.len() {
        let lane = job.machine().lane(thread).unwrap().unwrap();
        let frame = lane.frame(0).unwrap();
        let line = frame.places().pop().unwrap().line.unwrap().1 as usize;
        let variables = frame.variables().pop().unwrap();
        for (index, variable) in variables.iter().enumerate() {
            let name = &variable.name;
            assert!(variables[..index].iter().all(|other| other.name != *name), "{name} is there twice");
            let Some(value) = variable.value.as_ref().ok().and_then(|it| it.as_f64()) else { continue };
            assert!(possible(name, line).contains(&value), "{name} = {value} at line {line}");
            shown.entry(name.clone()).or_default().push(value);
        }
        job.process.seek(step);
    }
    shown.values_mut().for_each(Vec::dedup);
    assert_eq!(shown["step"], STEPS.map(|value| value as f64));

    let stop = |tag| format!("tbreak {SOURCE}:{}", line_of(SOURCE, tag));
    let arguments =
        format!("(out_ptr={OUT:#x}, seed=<optimized out>, letter={LETTER}, big={})", 0x7_0000_0070_i64);
    let dialogue = [
        (&*format!("{} if step == {}", stop("add"), STEPS[1]), ""),
        ("continue", &format!("{arguments}\n@add")),
        ("print step", &format!("= {}$", STEPS[1])),
        ("print base", &format!("= {BASE}$")),
        ("print best", ""),
        (&stop("store"), ""),
        ("continue", "@store"),
        ("info locals", "count = 3$"),
        ("print last", &format!("= {LAST}$")),
        ("print half", &format!("= {}$", (BASE + 2) as f64 / 2.0)),
    ];
    for transcript in debug(&[&recording], &dialogue) {
        assert_eq!(transcript.answer("info locals").matches("count = ").count(), 1);
        assert!(!transcript.answer("print best").contains(&(BASE ^ 5).to_string()));
    }
}
