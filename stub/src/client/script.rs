//! The gdb script, and the commands that it and `monitor` send.

use std::collections::{BTreeMap, BTreeSet};

use warpscope_debugger::control::Filter;
use warpscope_debugger::cubin::bare_name;
use warpscope_debugger::inspect::CallPath;
use warpscope_debugger::inspect::expression::Expression;
use warpscope_debugger::program::{CodeAddress, LocationSpec};
use warpscope_debugger::tools::commands::COMMANDS;

use crate::client::family::Origin;
use crate::client::inferior::Inferior;
use crate::client::logpoints;
use crate::view::layout::{self, Record, Region};
use crate::view::threads::Thread;

const NEEDS_WHOLE_NAMES: &str = "in a file, a breakpoint on the whole name of a function that is shown shortened \
                                 needs --whole-names";

/// Python for gdb, which adds the `cuda` commands.
pub fn gdb_script() -> String {
    let commands: Vec<_> =
        COMMANDS.iter().map(|help| (help.name, help.arguments, help.summary, help.words)).collect();
    let parts = [
        include_str!("../../warpscope.py"),
        include_str!("../../dprintfs.py"),
        include_str!("../../breakpoints.py"),
        include_str!("../../habits.py"),
        include_str!("../../libraries.py"),
        include_str!("../../logpoints.py"),
        include_str!("../../ranks.py"),
        include_str!("../../floats.py"),
        include_str!("../../tensors.py"),
        include_str!("../../functions.py"),
    ];
    // The texts are ASCII, so Rust and Python quote them alike.
    format!(
        "{}\n\ninstall({commands:?})\ninstall_breakpoints()\ninstall_habits()\ninstall_logpoints()\ninstall_ranks()\n",
        parts.join("\n\n")
    )
}

/// What the script knows of gdb's breakpoints and the protocol does not say.
#[derive(Clone, Default)]
pub struct Hints {
    /// Where every lane counts. A lane can be passed over if there are conditions and none holds.
    pub every_lane: BTreeMap<u64, Option<Vec<Expression>>>,
    /// One for each breakpoint at an address, and `None` for one that needs every stop.
    pub filters: BTreeMap<u64, Vec<Option<Filter>>>,
    pub plain: Vec<u64>,
    /// Breakpoints without GPU code so far, by number.
    pub unbound: Vec<(u64, LocationSpec)>,
    /// Functions that have breakpoints, which may also be in cubins that gdb has not been told of.
    pub named: Vec<LocationSpec>,
    /// The bare names of those that are given with template arguments or parameters.
    pub whole: BTreeSet<String>,
}

impl Hints {
    /// Each line is `lanes ADDRESS [CONDITION]`, `logs ADDRESS [CONDITION, FORMAT, [VALUE, ...]]` in JSON,
    /// `plain ADDRESS`, `named NUMBER FUNCTION`, `whole NUMBER FUNCTION` or `unbound NUMBER PLACE`.
    pub fn parse(report: &str) -> Self {
        let mut hints = Self::default();
        for line in report.lines() {
            let mut words = line.splitn(3, ' ');
            let (kind, number) = (words.next(), words.next().and_then(|word| word.parse().ok()));
            let rest = words.next().unwrap_or_default();
            match (kind, number) {
                (Some("lanes"), Some(address)) => {
                    hints.add(address, rest, Expression::parse(rest).ok().map(Filter::stopping))
                }
                (Some("logs"), Some(address)) => {
                    let (condition, format, values): (String, String, Vec<String>) =
                        serde_json::from_str(rest).unwrap_or_default();
                    hints.add(address, &condition, logpoints::filter(&condition, &format, &values));
                }
                (Some("named"), _) => hints.named.push(LocationSpec::Function(rest.into())),
                (Some("whole"), _) => drop(hints.whole.insert(bare_name(rest))),
                (Some("plain"), Some(address)) => hints.plain.push(address),
                (Some("unbound"), Some(number)) => {
                    hints.unbound.extend(rest.parse().ok().map(|spec| (number, spec)))
                }
                _ => {}
            }
        }
        for &address in &hints.plain {
            hints.every_lane.entry(address).and_modify(|conditions| *conditions = None);
            hints.filters.entry(address).or_default().push(None);
        }
        hints
    }

    fn add(&mut self, address: u64, condition: &str, filter: Option<Filter>) {
        let known = self.every_lane.remove(&address).unwrap_or(Some(Vec::new()));
        let both = known.zip(Expression::parse(condition).ok());
        self.every_lane.insert(address, both.map(|(known, new)| [known, vec![new]].concat()));
        self.filters.entry(address).or_default().push(filter);
    }
}

impl Inferior {
    /// The script's own questions, which can come at stops that the user does not see. It tells of the
    /// selected `call` before a command.
    pub fn answer_script(&mut self, line: &str, call: &mut Option<CallPath>) -> Option<String> {
        let (name, argument) = line.split_once(' ').unwrap_or((line, ""));
        Some(match name {
            "select" => {
                self.show_stop();
                let numbers: Vec<u64> = argument.split(' ').map_while(|word| word.parse().ok()).collect();
                self.intent.select(self.lanes.lane_of(Thread::from_number(*numbers.first()? as usize)));
                *call = numbers.get(1).zip(numbers.get(2)).and_then(|(&stack, &inlined)| {
                    let Region::Window { record: Record::AtDepth(depth), .. } = layout::region_of(stack)
                    else {
                        return None;
                    };
                    Some(CallPath { callers: depth.checked_sub(1)?, inlined: inlined as usize })
                });
                String::new()
            }
            "next" => {
                self.intent.is_next_due = true;
                String::new()
            }
            "new-watchpoint" => {
                self.intent.note_new_watchpoint();
                String::new()
            }
            "sass" => layout::code_at(argument.parse().ok()?)
                .map_or("(no code)".into(), |address| self.sass_at(address)),
            "is-untouched" => {
                let is_untouched = !self.has_run && !self.job.machine().is_attached();
                if is_untouched { "yes" } else { "no" }.into()
            }
            "is-rank" => if self.origin == Origin::Root { "no" } else { "yes" }.into(),
            "unread-vdso" => {
                self.jit.take_unread_vdso().map_or(String::new(), |address| format!("{address:#x}"))
            }
            "can-watch" => {
                if self.can_watch_on_gpu(argument.parse().ok()?, self.intent.focus()) { "yes" } else { "no" }
                    .into()
            }
            "why-stopped" => self.intent.explanation.clone().unwrap_or_default(),
            "fault-address" => self.fault_address().unwrap_or_default(),
            "find-source" => self.find_source(argument).unwrap_or_default(),
            _ => return None,
        })
    }

    fn sass_at(&self, address: CodeAddress) -> String {
        let start = self.job.program().function_start(address).unwrap_or(address);
        self.job.program().sass_at(address, layout::code_address(start))
    }

    pub fn take_hints(&mut self, hints: Hints) {
        self.jit.keep_whole(&hints.whole);
        if self.jit.outdated().is_some() && !self.job.machine().is_live() {
            self.hint(NEEDS_WHOLE_NAMES);
        }
        self.breakpoints.hints = hints;
        self.follow_cubins(self.job.machine().loaded_cubins());
    }
}
