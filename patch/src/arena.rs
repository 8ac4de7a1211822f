//! What lies where in the GPU memory that a context's stubs share. All places are offsets in it.

use std::ops::Range;

const MIB: u64 = 1 << 20;

pub const SIZE: u64 = 32 * MIB;

/// The memory that a stub may read through a pointer. The page of 2 MiB with the number N has entry N % [`PAGES`]:
/// three words with N, and the start and the end of what is in use in it. `inject/` keeps it.
pub const PAGE_TABLE: u64 = 0;
pub(crate) const PAGES: u32 = 1 << 16;
pub(crate) const PAGE_BITS: u32 = 21;
pub(crate) const PAGE_ENTRY_BITS: u32 = 4;

/// The instructions that are about to be stored into kernels, each as a [`write_order`].
pub const ORDERS: Range<u64> = MIB..2 * MIB;
/// The same of those that restore every kernel.
pub const UNDO: Range<u64> = 2 * MIB..3 * MIB;
pub const ORDER_SIZE: u64 = 32;

/// How many records lanes have wanted to log, in 64 bits.
pub const LOG_CURSOR: u64 = 3 * MIB;
/// Each stub has its [`Mode`] here, the time of its last match, and then a count of 64 bits for each of its tallies.
pub const DATA: Range<u64> = 3 * MIB + DATA_ALIGNMENT..5 * MIB;
/// A record's tag is the place of its stub's data, with the log's index in the bits that this leaves.
pub const DATA_ALIGNMENT: u64 = 64;
pub(crate) const LAST_MATCH: u64 = 4;
pub const FIRST_COUNT: u64 = 8;

pub const DISPATCHER: u64 = 6 * MIB;
/// Instructions are fetched ahead, so the last ones stay away from the end.
pub const STUBS: Range<u64> = 6 * MIB + 1024..SIZE - 4096;

/// The log is an allocation of its own, since most contexts need none.
pub const LOG_RECORDS: u64 = 1 << 20;
pub const RECORD_SIZE: u64 = 64;
/// A record has a tag, which is written last, these words, and the values.
pub const RECORD_HEADER: [&str; 4] = ["thread", "block x", "block y and z", "grid"];
pub const RECORD_VALUES: usize = RECORD_SIZE as usize / 4 - 1 - RECORD_HEADER.len();

/// What a stub does with the warps that come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Pass = 0,
    Test = 1,
    Stop = 2,
}

pub fn write_order(address: u64, instruction: [u8; 16]) -> Vec<u8> {
    [&instruction[..], &address.to_le_bytes(), &[0; 8]].concat()
}

/// Where a logged lane was.
pub struct RecordHeader {
    pub thread: [u32; 3],
    pub block: [u32; 3],
    /// The lower half of its id.
    pub grid: u32,
}

impl RecordHeader {
    pub fn read([thread, x, rest, grid]: [u32; 4]) -> Self {
        let thread = [thread & 0x3ff, thread >> 10 & 0x3ff, thread >> 20];
        Self { thread, block: [x, rest & 0xffff, rest >> 16], grid }
    }
}
