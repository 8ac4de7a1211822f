//! The terminal is given back however the view ends, and any size and any keys are borne.

use std::process::Command;

use insta::assert_snapshot;
use nix::sys::signal::{Signal, kill};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::screen::*;
use crate::harness::*;
use crate::recordings::{PARTITION, SMOOTH};

#[test]
fn after_a_signal() {
    for signal in [Signal::SIGTERM, Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT] {
        let mut screen = show(&[PARTITION], SMALL);
        kill(screen.expect("partition.cu").pid(), signal).unwrap();
        assert_eq!(screen.end(), Some(128 + signal as i32));
    }
}

/// It runs itself in a terminal, since nothing makes the binary panic.
#[test]
fn after_a_panic() {
    const MARK: &str = "WARPSCOPE_TEST_PANIC";
    if std::env::var_os(MARK).is_some() {
        let options = warpscope_tui::Options {
            title: "doomed".into(),
            source_folders: Vec::new(),
            is_following: false,
        };
        let mut view = warpscope_tui::Tui::open(options).unwrap();
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(view.has_requests());
        panic!("last words");
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", "tui::terminal::after_a_panic"]).env(MARK, "1");
    let mut screen = Screen::start(&command, LARGE);
    assert_eq!(screen.end(), Some(101));
    screen.has("last words");
}

#[test]
fn after_a_wrong_call() {
    let mut screen = show(&[&dump("cut-short")], LARGE);
    assert_eq!(screen.end(), Some(2));
    screen.has("the dump is cut short");
    assert_eq!(run(&["tui", PARTITION]).has("needs a terminal").status, Some(2));
    assert_eq!(run(&["serve", "--tui", PARTITION]).has("--socket").status, Some(2));
}

#[test]
fn the_help_fits_the_smallest_usual_screen() {
    let mut screen = show(&[PARTITION], SMALL);
    screen.expect("partition.cu").press("?").expect("↓ for more");
    assert_snapshot!("help", screen.text());
    screen.press("G").expect("Breakpoints").press("q").expect("4 Source").quit();
}

#[test]
fn any_keys_and_clicks_at_any_size() {
    let key = "[0-9aRHLhjklgGnNsSfFiIbdxz{}\\[\\] \r\t?]|w(i|tile|\\*in)\r|m(tile|params|in)\r|/[a-z]\r";
    let mouse = (prop::sample::select(&[0, 64, 65][..]), 1..150, 1..50);
    let mouse = mouse.prop_map(|(button, column, row)| format!("\x1b[<{button};{column};{row}M"));
    let round = ((1..220u16, 1..70u16), prop::collection::vec(prop_oneof![4 => key, 1 => mouse], 12));
    let mut runner = TestRunner::deterministic();
    let mut screen = show(&[SMOOTH], SMALL);
    screen.expect("smooth.cu");
    for number in 0..40 {
        let (size, keys) = round.new_tree(&mut runner).unwrap().current();
        screen.resize(size).until("a frame", |_| true);
        for key in keys {
            screen.press(&key).until("a frame", |_| true);
        }
        // The first key closes the help or a question, if a click has opened one.
        screen.resize(SMALL).press(&format!("\x03:mark{number}\r")).expect(&format!("`mark{number}`"));
    }
    screen.quit();
}
