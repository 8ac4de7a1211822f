//! JUnit XML, JSON lines, GitHub's annotations and the schema.

use std::process::Command;

use super::at;
use super::checking::*;
use crate::harness::{dump, run};
use crate::recordings::SMOOTH;
use crate::support::*;

const ODD_NAME: &str = r#"name = "a<b & \"c\" ]]> \u001b[31m\u0001\n::error::d, 100%""#;
const AS_PRINTED: &str = "a<b & \"c\" ]]> \u{fffd}[31m\u{fffd}\u{fffd}::error::d, 100%";

#[test]
fn odd_names_stay_text_in_xml() {
    let script =
        at("@odd", &format!("{ODD_NAME}\nassert = 'i < 0 && (i & 1)'\nlog = 'i<0'")) + &at("smooth", "");
    for target in [SMOOTH, &dump("smooth-odd")] {
        let checked = check(&script, &[target]);
        checked.exits(1).lacks("\x1b");
        let suite = checked.junit();
        assert_eq!((suite.tests, suite.failures, suite.cases[0].line), (2, 1, Some(2)));
        assert_eq!(suite.cases[0].original_name, AS_PRINTED);
        let failure = suite.cases[0].status.failure_as_ref();
        assert!(
            failure.message.starts_with("assert `i < 0 && (i & 1)` fails")
                && failure.failure_type == "assert"
        );
        assert!(failure.text.contains("value = -value; // @odd"));
    }
    // Expat, unlike that parser, refuses every character that XML forbids.
    let checked = check(
        at("@odd", &format!("log = 'i<0'\n{}", r#"name = "\u0000\u000b\uffff\ufffe\r\t'""#)),
        &[SMOOTH],
    );
    let mut expat = Command::new("python3");
    let program = "import sys, xml.etree.ElementTree as E
\
                   case = E.parse(sys.argv[1]).find('*/testcase')
\
                   print(ascii(case.get('name')), case.findtext('system-out'))";
    expat.args(["-c", program]).arg(checked.xml_file());
    Transcript::of(expat).has(&format!("\"{}'\"", r"\ufffd".repeat(6))).has("thread (1,0,0): i<0 = false");
}

#[test]
fn annotations_point_at_the_source_or_else_the_script() {
    let (mut command, _folder) =
        prepare(at("@odd", &format!("{ODD_NAME}\nassert = 'i % 2 == 0'")) + &at("nothing", ""));
    command.args(["--github", SMOOTH]).env("GITHUB_WORKSPACE", WORKLOADS);
    let said = Transcript::of(command);
    let commands: Vec<_> = said.text.lines().filter(|line| line.trim_start().starts_with("::")).collect();
    assert_eq!(commands.len(), 2);
    assert!(commands[0].starts_with("::error file=smooth.cu,line=42,title=a<b & "));
    assert!(commands[0].contains("%3A%3Aerror%3A%3Ad%2C 100%25::"));
    assert!(commands[0].contains("`i %25 2 == 0` fails in 32 of 32 lanes%0A  block (2,0,0) thread (1,0,0)"));
    assert!(commands[1].contains("script.toml,line=6,col=6,title=nothing::"));
}

#[test]
fn a_format_on_standard_output_has_it_alone() {
    let (_, folder) = prepare("exit = 0");
    let mut command = warpscope();
    command.arg("check").arg(folder.path().join("script.toml")).args(["--json", "-", "--", "echo", "noise"]);
    let output = command.output().unwrap();
    let lines = String::from_utf8(output.stdout).unwrap();
    let kinds =
        lines.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()["type"].clone());
    assert_eq!(kinds.collect::<Vec<_>>(), ["result", "summary"]);
    assert!(String::from_utf8(output.stderr).unwrap().starts_with("noise\nPASS program"));
}

#[test]
fn an_output_never_replaces_an_input() {
    let (_, folder) = prepare("exit = 0");
    let script = folder.path().join("script.toml");
    let path = script.to_str().unwrap();
    assert_eq!(
        run(&["check", path, "--junit", &format!("/.{path}"), "--", "true"]).has("cannot write it").status,
        Some(2)
    );
    assert_eq!(
        run(&["check", path, "--json", &format!("{path}/x"), "--", "echo", "ran"]).lacks("ran\n").status,
        Some(2)
    );
    assert_eq!(std::fs::read_to_string(&script).unwrap(), "exit = 0");
}

#[test]
fn the_schema_in_the_docs_is_current() {
    let file = "docs/schemas/check.json";
    let printed = run(&["check", "--schema"]).text;
    assert!(printed == std::fs::read_to_string(file).unwrap(), "run `warpscope check --schema > {file}`");
}

#[test]
fn the_scripts_in_the_docs_are_sound() {
    let page = std::fs::read_to_string("docs/check.md").unwrap();
    let scripts: Vec<_> =
        page.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    assert!(scripts.contains(&SMOOTH_SCRIPT));
    for script in scripts {
        assert!(matches!(check(script, &[SMOOTH]).said.status, Some(0 | 1)));
    }
}
