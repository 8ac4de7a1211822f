//! A terminal emulator around the real binary.

use std::io::{Read, Write};
use std::process::{Child, Command};

use nix::pty::{PtyMaster, ptsname_r};
use nix::sys::termios::{LocalFlags, tcgetattr};
use nix::unistd::{Pid, tcgetpgrp};

use crate::harness::in_new_terminal;
use crate::support::*;

pub const SMALL: (u16, u16) = (80, 24);
pub const LARGE: (u16, u16) = (200, 60);
/// The end of a synchronized update.
const END_OF_FRAME: &[u8] = b"\x1b[?2026l";

pub struct Screen {
    master: PtyMaster,
    child: Child,
    pub emulator: vt100::Parser,
    unread: Vec<u8>,
}

/// `warpscope tui` with the workloads' sources.
pub fn show(target: &[&str], size: (u16, u16)) -> Screen {
    Screen::start(Command::new(binary()).args(["tui", "-d", WORKLOADS]).args(target), size)
}

impl Screen {
    pub fn start(command: &Command, (columns, rows): (u16, u16)) -> Self {
        let (master, mut session) = in_new_terminal(command.get_program());
        session.args(command.get_args()).env_remove("NO_COLOR");
        session.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        set_size(&master, (columns, rows));
        let emulator = vt100::Parser::new(rows.try_into().unwrap(), columns.try_into().unwrap(), 0);
        Self { master, child: session.spawn().unwrap(), emulator, unread: Vec::new() }
    }

    pub fn text(&self) -> String {
        let screen = self.emulator.screen();
        screen.rows(0, screen.size().1.get()).map(|row| row.trim_end().to_owned() + "\n").collect()
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.master.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Clicks the first character of `text`.
    #[track_caller]
    pub fn click(&mut self, text: &str) -> &mut Self {
        let (column, row) = self.find(text);
        self.press(&format!("\x1b[<0;{};{}M", column + 1, row + 1))
    }

    #[track_caller]
    pub fn find(&self, text: &str) -> (usize, usize) {
        let place = |(row, line): (usize, &str)| Some((line.split_once(text)?.0.chars().count(), row));
        self.text()
            .lines()
            .enumerate()
            .find_map(place)
            .unwrap_or_else(|| panic!("no `{text}` in\n{}", self.text()))
    }

    pub fn resize(&mut self, size: (u16, u16)) -> &mut Self {
        self.emulator.screen_mut().set_size(size.1.try_into().unwrap(), size.0.try_into().unwrap());
        set_size(&self.master, size);
        self
    }

    pub fn pid(&self) -> Pid {
        tcgetpgrp(&self.master).unwrap()
    }

    /// False once the terminal has closed.
    fn read(&mut self) -> bool {
        let mut bytes = [0; 1 << 14];
        let count = self.master.read(&mut bytes).unwrap_or(0);
        self.unread.extend(&bytes[..count]);
        count > 0
    }

    /// Waits for a frame that passes `test`.
    #[track_caller]
    pub fn until(&mut self, wish: &str, test: impl Fn(&str) -> bool) -> &mut Self {
        loop {
            match self.unread.windows(END_OF_FRAME.len()).position(|window| window == END_OF_FRAME) {
                Some(end) => self.emulator.process(self.unread.drain(..end + END_OF_FRAME.len()).as_slice()),
                None if self.read() => continue,
                None => panic!(
                    "it ended without showing `{wish}`:\n{}{}",
                    self.text(),
                    self.unread.escape_ascii()
                ),
            }
            if test(&self.text()) {
                return self;
            }
        }
    }

    /// Waits for a frame that has `text`, and no spinner. Any run of spaces matches one.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Self {
        self.until(text, |screen| {
            squeezed(screen).contains(text) && !screen.contains(|c| ('⠀'..='⣿').contains(&c))
        })
    }

    #[track_caller]
    pub fn has(&mut self, text: &str) -> &mut Self {
        assert!(squeezed(&self.text()).contains(text), "no `{text}` in\n{}", self.text());
        self
    }

    /// Waits for the end, and checks that the terminal is as it was. Returns the exit status.
    #[track_caller]
    pub fn end(&mut self) -> Option<i32> {
        while self.read() {}
        self.emulator.process(&self.unread);
        let screen = self.emulator.screen();
        assert!(!screen.alternate_screen() && !screen.hide_cursor());
        assert_eq!(screen.mouse_protocol_mode(), vt100::MouseProtocolMode::None);
        let modes = tcgetattr(&self.master).unwrap().local_flags;
        assert!(modes.contains(LocalFlags::ECHO | LocalFlags::ICANON | LocalFlags::ISIG), "{modes:?}");
        self.child.wait().unwrap().code()
    }

    #[track_caller]
    pub fn quit(&mut self) {
        assert_eq!(self.press("q").end(), Some(0), "{}", self.text());
    }
}

fn squeezed(text: &str) -> String {
    text.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

fn set_size(terminal: &PtyMaster, (columns, rows): (u16, u16)) {
    let size = format!("cols {columns} rows {rows}");
    assert!(
        Command::new("stty")
            .args(["-F", &ptsname_r(terminal).unwrap()])
            .args(size.split(' '))
            .status()
            .unwrap()
            .success()
    );
}
