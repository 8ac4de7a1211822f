//! Random expressions over the variables of `operands.cu`, and what `check` makes of them.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngAlgorithm, TestRng, TestRunner};
use serde_json::Value;

use crate::checking::check;
use crate::support::*;

const COUNT: usize = 60;
const WHOLES: &str = "c us i u l ul b row->uc row->s row[0].i stack[3] stack[u&3] *to_stack primes[i&3] settings.scale \
                      threadIdx.x blockIdx.x blockDim.x gridDim.x (row-rows) 0 1 3 -7 5u 1000 10000000000 sizeof(*row)";
const REALS: &str =
    "f d row->g row->h row->bf row->pair.y tile[1] to_tile[b] settings.table[us&3] 0.5f 3.0 -0.1 1e20f";

fn words(text: &'static str) -> impl Strategy<Value = String> {
    select(Vec::from_iter(text.split_whitespace())).prop_map(String::from)
}

fn fill(
    pattern: impl Strategy<Value = &'static str> + 'static,
    parts: [BoxedStrategy<String>; 3],
) -> BoxedStrategy<String> {
    let filled = |(pattern, [a, b, c]): (&str, [String; 3])| {
        format!("({})", pattern.replace('A', &a).replace('B', &b).replace('C', &c))
    };
    (pattern, parts).prop_map(filled).boxed()
}

/// Integers, and numbers of any type.
fn formulas(depth: u32) -> [BoxedStrategy<String>; 2] {
    let leaves = [words(WHOLES).boxed(), prop_oneof![words(WHOLES), words(REALS)].boxed()];
    let Some([whole, any]) = depth.checked_sub(1).map(formulas) else { return leaves };
    let of_wholes = [
        "A + B",
        "A - B",
        "A * B",
        "A / B",
        "A % B",
        "A % 1024",
        "A / 8",
        "A & B",
        "A | B",
        "A ^ B",
        "~A",
        "A << (B & 31)",
        "A >> (B & 31)",
        "(short)A",
        "C ? A : B",
    ];
    let to_wholes = [
        "A < B",
        "A <= B",
        "A == B",
        "A != B",
        "A >= B",
        "A > B",
        "!A",
        "A && B",
        "A || B",
        "isnan(A)",
        "isinf(A)",
        "isfinite(A)",
        "isclose(A, B, 0.5, 1)",
        "(int)A",
        "(unsigned char)A",
        "(long)A",
        "(bool)A",
        "isnan(row->pair) + !A",
    ];
    let to_any = ["A + B", "A - B", "A * B", "A / B", "- A", "abs(A)", "(float)A", "(double)A", "C ? A : B"];
    let wholes = prop_oneof![
        1 => leaves[0].clone(),
        3 => fill(select(of_wholes.to_vec()), [(); 3].map(|()| whole.clone())),
        3 => fill(select(to_wholes.to_vec()), [(); 3].map(|()| any.clone())),
    ];
    let wholes = wholes.boxed();
    [
        wholes.clone(),
        prop_oneof![1 => wholes, 2 => fill(select(to_any.to_vec()), [(); 3].map(|()| any.clone()))].boxed(),
    ]
}

/// The source with its marked line repeated, without its extension.
pub fn repeated_source() -> String {
    let path = made_once("repeated/operands.cu", |path| {
        let source = std::fs::read_to_string(format!("{WORKLOADS}/operands.cu")).unwrap();
        let marked = source.lines().find(|line| line.ends_with("@repeated")).unwrap();
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, source.replace(marked, &[marked; COUNT].join("\n"))).unwrap();
    });
    path.trim_end_matches(".cu").into()
}

/// Each copy of the line gets a condition and a value to log.
pub fn random_script(seed: u8) -> String {
    let runner = &mut TestRunner::new_with_rng(
        Default::default(),
        TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]),
    );
    let (first, [_, any]) = (line_of("operands.cu", "repeated"), formulas(3));
    let mut next = || any.new_tree(runner).unwrap().current();
    let one = |line| {
        format!("[[break]]\nat = 'operands.cu:{line}'\nwhen = '{} || !b'\nlog = ['{}']\n", next(), next())
    };
    (first..first + COUNT).map(one).collect()
}

/// All that it says, but for the paths of files and the numbers of launches, among which ours count too.
pub fn results(script: &str, program: &str, patching: &str) -> Vec<Value> {
    fn tidy(value: &mut Value) {
        match value {
            Value::Array(all) => all.iter_mut().for_each(tidy),
            Value::Object(fields) => {
                fields.retain(|name, _| !["launch", "script", "snapshot", "notes"].contains(&name.as_str()));
                fields.values_mut().for_each(tidy);
            }
            _ => {}
        }
    }
    let mut checked = check(script, &["--patching", patching, "--", program]);
    checked.said.lacks("the GPU stops for each warp");
    checked.json.iter_mut().for_each(tidy);
    checked.json
}

#[track_caller]
pub fn assert_same(evaluated: &[Value], compiled: &[Value]) {
    assert!(evaluated.len() > 20 * COUNT, "only {} lines", evaluated.len());
    evaluated.iter().zip(compiled).for_each(|(evaluated, compiled)| assert_eq!(compiled, evaluated));
    assert_eq!(compiled.len(), evaluated.len());
}
