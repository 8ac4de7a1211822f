//! Scripts with mistakes, and scripts as Windows saves them.

use super::at;
use super::checking::*;
use crate::harness::{dump, run};
use crate::recordings::SMOOTH;

#[test]
fn a_mistake_gets_its_place_and_a_suggestion_before_the_program_starts() {
    for (script, place, advice) in [
        (at("f", "asert = 'i'"), "3:1: Unknown key `asert`", "Did you mean `assert`?"),
        (at("f", "  Asserts = 'i'"), "3:3: ", "Did you mean `assert`?"),
        (at("f", "condition = 'i'"), "3:1: ", "The keys here are assert, at,"),
        (at("f", "timeout = 5"), "3:1: ", "It belongs above the first [[break]]"),
        ("[[breakpoint]]\nat = 'f'".into(), "1:3: ", "Did you mean `break`?"),
        ("[break]\nat = 'f'".into(), "1:1: ", "double brackets"),
        ("[[break]]\nhits = 1".into(), "1:1: ", "missing field `at`"),
        (at("f", "when = i > 0"), "3:8: ", "quoted"),
        (at("f", "assert = ['i > 0', 'é = 1']"), "3:21: ", "expected a value"),
        (at("f", "name = 'é'\nassert = [\n  'i > 0',\n  '  i = 1',\n]"), "6:8: ", "expected `==`"),
        (at("f", "assert = '''\ni > 0 &&\n  isnam(i)'''"), "5:3: ", "Did you mean `isnan`?"),
        (at("f", "when = 'i > 0 and i < 9'"), "3:15: ", "Did you mean `&&`?"),
        (at("f", "log = '(i + 1'"), "3:14: ", "ends where `)` should follow"),
        (at("f", "assert = true"), "3:10: ", "an expression in quotes"),
        (at("f", "hits = '1..5'"), "3:8: ", "{ min = 1, max = 128 }"),
        (at("f", "hits = { mn = 1 }"), "3:8: ", "{ min = 1, max = 128 }"),
        (at("f", "hits = { min = 2, max = 1 }"), "3:8: ", "`min` is above `max`"),
        (at("f", "hits = 0\nassert = 'i'"), "3:8: ", "would test nothing"),
        (at("f", "hits = 9\nlimit = 8"), "3:8: ", "`limit`"),
        (at("f", "limit = 0"), "3:9: ", "would test nothing"),
        (at("f", "when =\u{a0}'i'"), "3:", "U+00A0"),
        (at("f", "when = “i”"), "3:8: ", "U+201C"),
        (at("smooth.cu:4x", ""), "2:6: ", "Expected FILE:LINE"),
        ("exit = 0\ntimeout = 'soon'".into(), "2:11: ", "\"90s\""),
        ("exit = 300".into(), "1:8: ", "from 0 to 255"),
        ("exit = 1\nfault = true".into(), "1:8: ", "Keep `exit` or `fault`"),
        ("# nothing\n".into(), "1:1: ", "tests nothing"),
        (at("f", &format!("when = '{}'", "(".repeat(200))), "3:", "nests more than 100"),
    ] {
        let checked = check(&script, &["--", "echo", "the program ran"]);
        checked.exits(2).has(&format!("script.toml:{place}")).has(advice).lacks("the program ran");
    }
}

#[test]
fn an_unknown_name_is_marked_in_its_line() {
    let script = at(
        "@odd",
        "assert = ['i > 0 || params.gian == 2', 'window[1] == j']\nlog = 'threadidx.x + qqq'\nuniform = 'qqq'",
    );
    for target in [SMOOTH, &dump("smooth-odd")] {
        check(&script, &[target])
            .exits(2)
            .has("3:28: There is no member `gian` in a `Params`. Did you mean `gain`?")
            .has("3:54: No symbol `j` is in scope.")
            .has("4:8: No symbol `threadidx` is in scope. Did you mean `threadIdx`?\n    4 | log = 'threadidx.x + qqq'\n      |        ^\n")
            .has("The variables here are in, out, params,");
    }
}

#[test]
fn scripts_saved_on_windows_give_the_same_result() {
    let saved = |text: &str| {
        let text = text.replace('\n', "\r\n");
        let marked = format!("\u{feff}{text}");
        let western = [text.as_bytes(), b"# caf\xe9\r\n"].concat();
        [
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.into_bytes(),
            western,
            text.into_bytes(),
        ]
    };
    for script in saved(SMOOTH_SCRIPT) {
        let checked = check(script, &[&dump("smooth-odd")]);
        checked.exits(0);
        checked.has_logged_smooth();
    }
    for script in saved(&format!("exti = 0\n{SMOOTH_SCRIPT}hit = 1\n")) {
        check(script, &[SMOOTH]).exits(2).has("script.toml:1:1: ").has("script.toml:8:1: ");
    }
}

#[test]
fn a_wrong_call_names_its_cause() {
    for (arguments, cause) in [
        (&["check", SMOOTH, "tests/checks/smooth.toml"][..], "The script comes first"),
        (&["check", "no-such.toml", SMOOTH], "no-such.toml: cannot read the script"),
        (&["check", "tests/checks/smooth.toml"], "what to check"),
    ] {
        assert_eq!(run(arguments).has(cause).status, Some(2));
    }
    check(SMOOTH_SCRIPT, &["--", "./no-such-program"]).exits(2).has("no-such-program");
}
