//! Everything that is known at one moment of a recording.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::rc::Rc;

use bytes::Bytes;

use super::format::{Change, LINE_SIZE};
use crate::gpu::{Memory, Register};
use crate::model::{LaneId, Pc, WARP_SIZE, Warp, WarpId};

#[derive(Default)]
pub struct State {
    pub(super) warps: Rc<BTreeMap<WarpId, Warp>>,
    pub(super) registers: HashMap<(WarpId, Register), Box<[u32; WARP_SIZE as usize]>>,
    pub(super) return_addresses: HashMap<LaneId, Vec<Pc>>,
    lines: HashMap<(Memory, u64), Bytes>,
}

fn swap<K: Eq + Hash, V>(map: &mut HashMap<K, V>, key: K, value: &mut Option<V>) {
    *value = match value.take() {
        Some(new) => map.insert(key, new),
        None => map.remove(&key),
    };
}

impl State {
    /// Makes a change, and turns it into the one that undoes it.
    pub(super) fn swap(&mut self, change: &mut Change) {
        match change {
            Change::Warp(id, warp) => {
                let warps = Rc::make_mut(&mut self.warps);
                let old = match warp.take().filter(|warp| warp.id == *id) {
                    Some(new) => warps.insert(*id, *new),
                    None => warps.remove(id),
                };
                *warp = old.map(Box::new);
            }
            Change::Register(warp, register, values) => swap(&mut self.registers, (*warp, *register), values),
            Change::ReturnAddresses(lane, addresses) => swap(&mut self.return_addresses, *lane, addresses),
            Change::Line(memory, address, bytes) => swap(&mut self.lines, (*memory, *address), bytes),
        }
    }

    /// Makes a change, and returns it if it changed anything.
    pub fn update(&mut self, change: Change) -> Option<Change> {
        let mut undo = change.clone();
        self.swap(&mut undo);
        (undo != change).then_some(change)
    }

    pub fn warp(&self, id: WarpId) -> Option<&Warp> {
        self.warps.get(&id)
    }

    pub(super) fn read(&self, memory: Memory, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        while bytes.len() < length {
            let at = address.wrapping_add(bytes.len() as u64);
            let line = self.lines.get(&(memory, at - at % LINE_SIZE));
            let Some(rest) =
                line.and_then(|line| line.get((at % LINE_SIZE) as usize..)).filter(|rest| !rest.is_empty())
            else {
                break;
            };
            bytes.extend(rest.iter().take(length - bytes.len()));
        }
        bytes
    }
}
