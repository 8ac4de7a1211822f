//! gdb's breakpoints and watchpoints, and the conditions that it sends with them.

use std::collections::{BTreeMap, BTreeSet};

use warpscope_debugger::backend::host::{HostAddress, WatchKind, Watchpoint};
use warpscope_debugger::{CodeAddress, Error, Lane, Mode, Result};

use crate::bytecode::{self, Machine};
use crate::inferior::Inferior;
use crate::layout::{self, JIT_FUNCTION, Record, Region, Window};
use crate::registers::{RBX, RIP, RSP};
use crate::script::Hints;
use crate::window::LaneView;

#[derive(Default)]
pub struct Breakpoints {
    /// With the conditions of each, of which one must hold. It has none if gdb could not compile them.
    inserted: BTreeMap<u64, Vec<Vec<u8>>>,
    /// Where gdb has rejected a hit: it has a condition, an ignore count or a `dprintf` of its own there.
    judged_by_gdb: BTreeSet<u64>,
    /// Where the user has seen a stop, as opposed to gdb's own breakpoints.
    pub shown: BTreeSet<u64>,
    pub hints: Hints,
    pub watchpoints: Vec<Watchpoint>,
}

impl Breakpoints {
    pub fn is_inserted(&self, address: u64) -> bool {
        self.inserted.contains_key(&address)
    }

    pub fn in_cubins(&self) -> impl Iterator<Item = CodeAddress> {
        self.inserted.keys().filter_map(|&address| layout::code_at(address))
    }

    pub fn mode(&self, address: u64) -> Mode {
        let has_condition = self.inserted.get(&address).is_some_and(|conditions| !conditions.is_empty());
        if has_condition
            || self.hints.every_lane.contains_key(&address)
            || self.judged_by_gdb.contains(&address)
        {
            Mode::EveryLane
        } else {
            Mode::OncePerLaunch
        }
    }

    /// Those whose condition is gone, or whose ignore count has run out.
    pub fn make_plain_again(&mut self) {
        self.judged_by_gdb.retain(|address| !self.hints.plain.contains(address));
    }

    /// For an exec, after which gdb takes them all to be gone.
    pub fn forget_inserted(&mut self) {
        self.inserted.clear();
        self.watchpoints.clear();
    }

    pub fn note_rejection(&mut self, address: u64) {
        self.judged_by_gdb.insert(address);
    }

    /// For when every breakpoint that gdb has is inserted.
    pub fn forget_deleted(&mut self) {
        self.judged_by_gdb.retain(|address| self.inserted.contains_key(address));
    }

    /// A condition that cannot be worked out counts as true, and gdb then says what is wrong.
    pub fn holds(&self, lane: &Lane, at: CodeAddress) -> bool {
        let view =
            LaneView { lane, show: &|address| address.map_or(layout::UNKNOWN_CODE, layout::code_address) };
        let machine = LaneMachine { view, pc: layout::code_address(at) };
        let conditions = self.inserted.get(&machine.pc).map_or(&[][..], Vec::as_slice);
        let expressions = self.hints.every_lane.get(&machine.pc).and_then(Option::as_ref);
        match expressions {
            Some(all) if all.iter().all(|expression| expression.rules_out(lane)) => false,
            _ if !conditions.is_empty() => {
                conditions.iter().any(|code| bytecode::evaluate(code, &machine) != Some(0))
            }
            Some(all) => lane
                .frame(0)
                .map_or(true, |frame| all.iter().any(|expression| expression.holds(&frame).unwrap_or(true))),
            None => true,
        }
    }
}

struct LaneMachine<'a> {
    view: LaneView<'a>,
    pc: u64,
}

impl Machine for LaneMachine<'_> {
    fn register(&self, number: usize) -> Option<u64> {
        match number {
            RBX => Some(layout::record_address(Window(0), Record::Coordinates)),
            RSP => Some(layout::record_address(Window(0), Record::Innermost)),
            RIP => Some(self.pc),
            _ => None,
        }
    }

    fn load(&self, address: u64, size: usize) -> Option<u64> {
        let bytes = self.view.read(address, size).ok().filter(|bytes| bytes.len() == size)?;
        Some(bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }
}

impl Inferior {
    /// With `None`, removes it. gdb tests the conditions of host breakpoints itself.
    pub fn set_breakpoint(&mut self, address: u64, conditions: Option<Vec<Vec<u8>>>) -> Result<()> {
        match (layout::region_of(address), conditions, self.session.live()) {
            (Region::Code, Some(conditions), _) => {
                drop(self.breakpoints.inserted.insert(address, conditions))
            }
            (Region::Code, None, _) => drop(self.breakpoints.inserted.remove(&address)),
            (Region::Jit, conditions, _) if address == JIT_FUNCTION => {
                self.jit.is_watched = conditions.is_some()
            }
            (Region::Real, conditions, Some(live)) => {
                match live.set_host_breakpoint(HostAddress(address), conditions.is_some()) {
                    // gdb would refuse to resume, and only a resume can tell it of the end.
                    Err(_) if live.has_ended() => {}
                    result => result?,
                }
            }
            _ => return Err(Error::ReadOnly),
        }
        Ok(())
    }

    /// A GPU has no debug registers. A recording needs none.
    pub fn set_watchpoint(&mut self, watchpoint: Watchpoint, wanted: bool) -> Result<()> {
        if wanted && watchpoint.kind != WatchKind::Write && self.session.recording().is_some() {
            return Err(Error::Missing("a record of reads".into()));
        }
        let mut all = self.breakpoints.watchpoints.clone();
        match all.iter().position(|known| *known == watchpoint) {
            Some(index) if !wanted => drop(all.remove(index)),
            _ => all.extend(wanted.then_some(watchpoint)),
        }
        if let Some(live) = self.session.live() {
            if wanted
                && (layout::region_of(watchpoint.address.0) != Region::Real
                    || !live.is_host_memory(watchpoint.address)?)
            {
                return Err(Error::Missing("a hardware watchpoint".into()));
            }
            live.set_watchpoints(&all)?;
        }
        self.breakpoints.watchpoints = all;
        Ok(())
    }
}
