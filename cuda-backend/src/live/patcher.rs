//! Gives orders to the part of our library that stores patches. `inject/src/patches` is the other side.

use super::Live;
use crate::error::{Error, Result};
use crate::host::{HostAddress, Registers, Tid, own_library};
use crate::model::ContextId;

/// Its launches are none of the program's.
pub const WRITER_KERNEL: &str = "warpscope_write";

#[derive(Clone, Copy, Debug)]
pub struct Patcher {
    /// A thread that is about to launch comes here for each order, while its context is idle.
    pub meeting_point: HostAddress,
    wish: HostAddress,
    presence: HostAddress,
}

/// Whether the debugger API is in use, as a word of our library's that both sides change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Staying = 0,
    WouldLeave = 1,
    /// The library has seen nothing new for a while. No thread launches until this is answered.
    Dismissed = 2,
    Away = 3,
    /// The same, for something new.
    Called = 4,
}

impl Presence {
    pub(crate) const SYMBOL: &str = "warpscope_patch_presence";
}

/// Each has a result, which is 0 after a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// This one and the next end the meeting.
    Done,
    /// Before its next launch, or the first one after a second.
    AskAgain {
        at_once: bool,
    },
    /// So many zeros. The result is their address.
    Allocate(u64),
    /// The result is its address.
    MakeBell,
    KeepPageTable(u64),
    Write {
        list: u64,
        count: u64,
    },
    /// What is to be written if we leave.
    KeepUndo {
        list: u64,
        count: u64,
    },
}

/// A thread at the meeting point.
pub struct Meeting {
    pub context: ContextId,
    pub last_result: u64,
    /// Then the thread has only come to the breakpoint again.
    pub has_order: bool,
    order: HostAddress,
}

impl Patcher {
    /// `None` unless the process has loaded our library.
    pub fn find(live: &Live) -> Option<Self> {
        let library = own_library(live.pid())?;
        Some(Self {
            meeting_point: library.symbol("warpscope_patch_point")?,
            wish: library.symbol("warpscope_patch_wish")?,
            presence: library.symbol(Presence::SYMBOL)?,
        })
    }

    /// Each context comes once for each new number, from 1 on.
    pub fn ask_for_meetings(&self, live: &Live, number: u32) -> Result<()> {
        live.host().write(self.wish, &number.to_le_bytes())
    }

    pub fn announce(&self, live: &Live, presence: Presence) -> Result<()> {
        live.host().write(self.presence, &(presence as u32).to_le_bytes())
    }

    pub fn has_presence(&self, live: &Live, presence: Presence) -> bool {
        live.host().read(self.presence, 4).is_ok_and(|word| word == (presence as u32).to_le_bytes())
    }

    /// Each context restores its code before its next launch.
    pub fn take_leave(&self, live: &Live) -> Result<()> {
        self.ask_for_meetings(live, u32::MAX)
    }
}

impl Meeting {
    pub fn with(live: &Live, tid: Tid) -> Result<Self> {
        let address = live.host().registers(tid)?.general[Registers::RDI];
        let bytes = live.host().read(HostAddress(address), 24)?;
        let [context, last_result, verb] =
            bytemuck::try_pod_read_unaligned(&bytes).map_err(|_| Error::missing("the order"))?;
        Ok(Self {
            context: ContextId(context),
            last_result,
            has_order: verb != 0,
            order: HostAddress(address + 16),
        })
    }

    pub fn give(&self, live: &Live, order: Order) -> Result<()> {
        let words = match order {
            Order::Done => [6, 0, 0],
            Order::AskAgain { at_once } => [1, at_once.into(), 0],
            Order::Allocate(bytes) => [2, bytes, 0],
            Order::MakeBell => [7, 0, 0],
            Order::KeepPageTable(address) => [3, address, 0],
            Order::Write { list, count } => [4, list, count],
            Order::KeepUndo { list, count } => [5, list, count],
        };
        live.host().write(self.order, bytemuck::bytes_of(&words))
    }
}
