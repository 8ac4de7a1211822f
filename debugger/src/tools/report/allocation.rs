//! The allocations that a fault has to do with, of those in a process's history.

use std::cmp::Reverse;
use std::fmt::{self, Formatter};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::history::milliseconds_between;
use super::model::{BadAccess, Distance, Location, Pointee, Report, Variable};
use super::origin::OriginId;
use super::text::{row, source};
use crate::inspect::{Certainty, Flaw, GuardedSlot, Machine, leading_address};
use crate::program::{counted, with_commas};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Allocation {
    /// In hexadecimal.
    pub address: String,
    pub bytes: u64,
    /// The driver's function that made it.
    pub function: String,
    pub milliseconds_ago: u64,
    /// Missing if it is still allocated.
    pub freed: Option<Freed>,
    /// The kernel's argument that points into it. Missing if it is the fault's address that does, or comes near.
    pub argument: Option<String>,
    /// Of that argument or address, from its start.
    pub offset: i64,
    /// The innermost of the user's own that made it.
    pub line: Option<Location>,
    /// If it is not the one that the faulting kernel was launched on, as the program counts them.
    pub other_device: Option<u32>,
    /// No other allocation is anywhere near the address.
    #[serde(default)]
    pub is_guarded: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Freed {
    pub milliseconds_ago: u64,
    /// The host runs ahead, so it may well free memory after a kernel has faulted.
    pub is_before_last_launch: bool,
    pub line: Option<Location>,
}

/// Times are in nanoseconds.
#[derive(Default)]
pub(super) struct Span {
    address: u64,
    bytes: u64,
    function: String,
    device: Option<u32>,
    /// Of a guarded one, the addresses that are its alone.
    slot: Option<(u64, u64)>,
    made: u64,
    made_by: OriginId,
    freed: Option<u64>,
    freed_by: OriginId,
}

impl Span {
    /// As `inject/src/history/allocations.rs` writes them.
    pub fn read_all(machine: &Machine) -> Vec<Self> {
        let mappings = machine.read_mappings("/memfd:warpscope-allocations").unwrap_or_default();
        mappings.iter().flat_map(|bytes| bytes.as_chunks().0).filter_map(Self::parse).collect()
    }

    fn parse(entry: &[u8; 96]) -> Option<Self> {
        let [made, made_by, freed, freed_by, address, bytes, start, end, device] =
            std::array::from_fn(|index| u64::from_le_bytes(entry.as_chunks().0[index]));
        (made != 0).then(|| Self {
            address,
            bytes,
            function: String::from_utf8_lossy(&entry[72..]).trim_end_matches('\0').into(),
            device: (device as u32).checked_sub(1),
            slot: (end != 0).then_some((start, end)),
            made,
            made_by: OriginId(made_by),
            freed: (freed != 0).then_some(freed),
            freed_by: OriginId(freed_by),
        })
    }

    fn guards(&self, address: u64) -> bool {
        self.slot.is_some_and(|(start, end)| (start..end).contains(&address))
    }

    fn distance(&self, address: u64) -> u64 {
        let last = self.address.saturating_add(self.bytes.saturating_sub(1));
        address.abs_diff(address.clamp(self.address, last))
    }
}

pub(super) struct Ledger<'a> {
    pub spans: Vec<Span>,
    pub now: u64,
    pub last_launch: Option<u64>,
    /// Of the faulting launch.
    pub device: Option<u32>,
    pub locate: &'a dyn Fn(OriginId) -> Option<Location>,
}

impl Ledger<'_> {
    /// Addresses are used again, so of equally near ones it is the one that lives, or was freed last.
    fn nearest(&self, address: u64) -> Option<&Span> {
        let rank = |span: &&Span| {
            let distance = if span.guards(address) { 0 } else { span.distance(address) };
            (distance, Reverse(span.freed.unwrap_or(u64::MAX)))
        };
        self.spans.iter().min_by_key(rank)
    }

    fn around(&self, value: Option<&str>) -> Option<(&Span, u64)> {
        let address = leading_address(value?)?;
        Some((self.nearest(address).filter(|span| span.distance(address) == 0)?, address))
    }

    fn allocation(&self, (span, address): (&Span, u64), argument: Option<&str>) -> Allocation {
        let freed = |time| Freed {
            milliseconds_ago: milliseconds_between(time, self.now),
            is_before_last_launch: Some(time) < self.last_launch,
            line: (self.locate)(span.freed_by),
        };
        Allocation {
            address: format!("{:#x}", span.address),
            bytes: span.bytes,
            function: span.function.clone(),
            milliseconds_ago: milliseconds_between(span.made, self.now),
            freed: span.freed.map(freed),
            argument: argument.map(String::from),
            offset: address.wrapping_sub(span.address).cast_signed(),
            line: (self.locate)(span.made_by),
            other_device: span.device.filter(|&own| self.device.is_some_and(|kernels| kernels != own)),
            is_guarded: span.guards(address),
        }
    }

    pub fn guarded_slots(&self) -> Vec<GuardedSlot> {
        let slot = |span: &Span| {
            let (start, end) = span.slot?;
            let allocation = span.address..span.address.saturating_add(span.bytes);
            Some(GuardedSlot { slot: start..end, allocation, made: span.made, freed: span.freed })
        };
        self.spans.iter().filter_map(slot).collect()
    }

    pub fn overrun(&self, address: u64, offset: u64) -> Option<Allocation> {
        Some(self.allocation((self.nearest(address)?, address.checked_add(offset)?), None))
    }

    pub fn nearest_to_fault(&self, report: &Report) -> Option<Allocation> {
        let fault = report.fault.as_ref()?;
        let dangling = |argument: &Variable| {
            let found = self.around(argument.value.as_deref())?;
            (found.0.freed? < self.last_launch?).then(|| self.allocation(found, Some(&argument.name)))
        };
        match &fault.access {
            None | Some(BadAccess { certainty: Certainty::UpperHalf, .. }) => {
                report.kernels.get(fault.kernel?)?.arguments.iter().find_map(dangling)
            }
            Some(access) if access.space != "global" || access.flaw == Flaw::Impossible => None,
            Some(access) => {
                access.address().and_then(|at| Some(self.allocation((self.nearest(at)?, at), None)))
            }
        }
    }

    /// Also marks those that are freed, or another device's.
    pub fn explain_arguments(&self, report: &mut Report) -> Vec<Allocation> {
        let kernel = report.fault.as_ref().and_then(|fault| report.kernels.get_mut(fault.kernel?));
        let pointers =
            kernel.into_iter().flat_map(|it| &mut it.parameters).filter(|it| it.points_to.is_some());
        let explained = pointers.filter_map(|parameter| {
            let allocation = self.allocation(self.around(parameter.value.as_deref())?, Some(&parameter.name));
            match (&allocation.freed, allocation.other_device, parameter.points_to) {
                (Some(_), _, Some(Pointee::Unmapped | Pointee::Host)) => {
                    parameter.points_to = Some(Pointee::Freed)
                }
                (None, Some(_), _) => parameter.points_to = Some(Pointee::OtherDevice),
                _ => {}
            }
            Some(allocation)
        });
        explained.collect()
    }
}

impl Allocation {
    pub(super) fn holds_address(&self) -> bool {
        self.argument.is_none() && u64::try_from(self.offset).is_ok_and(|offset| offset < self.bytes)
    }

    pub(super) fn in_brief(&self) -> String {
        let (name, size) = (self.argument.as_deref().unwrap_or_default(), counted(self.bytes, "byte"));
        let within = if self.offset == 0 {
            String::new()
        } else {
            format!("byte {} of ", with_commas(self.offset.unsigned_abs()))
        };
        let origin = self.line.as_ref().map_or(self.function.clone(), Location::position);
        let device = self.other_device.map_or(String::new(), |device| format!(" on device {device}"));
        format!(
            "{name}: {within}{size}{device} from {origin}{}",
            if self.freed.is_some() { ", freed" } else { "" }
        )
    }

    /// `right at its end`
    pub(super) fn place(&self) -> String {
        match u64::try_from(self.offset) {
            Ok(0) => "at its start".into(),
            Ok(inside) if inside < self.bytes => format!("{} into it", counted(inside, "byte")),
            Ok(beyond) => {
                Distance { from: "its end".into(), bytes: (beyond - self.bytes).cast_signed() }.to_string()
            }
            Err(_) => Distance { from: "its start".into(), bytes: self.offset }.to_string(),
        }
    }

    pub(super) fn write(&self, out: &mut Formatter, knows_launches: bool) -> fmt::Result {
        let Self { address, bytes, function, .. } = self;
        let state = self.freed.as_ref().map_or("not freed".into(), |freed| {
            let order = if freed.is_before_last_launch { "before" } else { "after" };
            let order = if knows_launches { format!(", {order} the last launch") } else { String::new() };
            format!("freed {} ms ago{order}", with_commas(freed.milliseconds_ago))
        });
        row(out, "Allocation", [format!("{} at {address} from {function}", counted(*bytes, "byte")), state])?;
        let subject = self.argument.as_ref().map_or("the address is".into(), |name| format!("{name} points"));
        row(out, "", [format!("{subject} {}", self.place())])?;
        let freeing = self.freed.as_ref().and_then(|freed| freed.line.as_ref());
        for (label, line) in [("Allocated", self.line.as_ref()), ("Freed", freeing)] {
            let Some(line) = line else { continue };
            row(out, label, [format!("in {line}")])?;
            source(out, line)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::super::History;
    use super::*;

    /// The last launch was at 2 ms, and it is 10 now.
    fn text_for(access: Value, arguments: &[u64]) -> Option<String> {
        let arguments: Vec<_> =
            arguments.iter().map(|at| json!({ "name": "table", "value": format!("{at:#x}") })).collect();
        let kernel = json!({
            "name": "", "device": 0, "grid_size": [1, 1, 1], "block_size": [1, 1, 1], "resident_blocks": 1,
            "arguments": arguments,
        });
        let fault =
            json!({ "kind": "", "stack": [], "kernel": 0, "suspects": 1, "frames": [], "access": access });
        let report = Report {
            fault: from_value(fault).unwrap(),
            kernels: vec![from_value(kernel).unwrap()],
            ..Report::default()
        };
        let spans = [
            (0x1000, 0x800, Some(1_000_000)),
            (0x1000, 0x100, None),
            (0x1000, 0x400, Some(3_000_000)),
            (0x9000, 0x100, None),
        ]
        .map(|(address, bytes, freed)| Span {
            address,
            bytes,
            function: "cuMemAlloc".into(),
            freed,
            ..Span::default()
        });
        let ledger = Ledger {
            spans: spans.into(),
            now: 10_000_000,
            last_launch: Some(2_000_000),
            device: None,
            locate: &|_| None,
        };
        let allocation = Some(ledger.nearest_to_fault(&report)?);
        Some(History { allocation, ..History::default() }.to_string())
    }

    #[test]
    fn the_nearest_allocation_is_the_latest_at_its_address() {
        for (address, allocation, place) in [
            (0x1010, "256 bytes at 0x1000 from cuMemAlloc, not freed", "is 16 bytes into it"),
            (0x1100, "1,024 bytes at 0x1000 from cuMemAlloc, freed 7 ms ago, after", "is 256 bytes into it"),
            (
                0x1804,
                "2,048 bytes at 0x1000 from cuMemAlloc, freed 9 ms ago, before",
                "is 4 bytes above its end",
            ),
            (0x8ff8, "256 bytes at 0x9000", "is 8 bytes below its start"),
            (0x9100, "256 bytes at 0x9000", "is right at its end"),
        ] {
            let access = json!({
                "operation": "load", "bytes": 4, "space": "global", "address": format!("{address:#x}"),
                "flaw": "unmapped", "certainty": "certain", "arguments": [],
            });
            let text = text_for(access, &[]).unwrap();
            assert!(text.contains(allocation) && text.contains(place), "{address:#x}: {text}");
        }
    }

    #[test]
    fn without_an_address_only_an_argument_that_dangled_at_its_launch_counts() {
        assert_eq!(text_for(Value::Null, &[0x1000, 0x1100, 0x1900, 0x9000]), None);
        assert!(
            text_for(Value::Null, &[0x1000, 0x1400]).unwrap().contains("table points 1,024 bytes into it")
        );
    }
}
