//! Brings a large launch to rest before a warp stops in it.
//!
//! The driver takes up to seconds to suspend a GPU on which blocks are starting and ending, and a fraction of one
//! otherwise. So a warp that matches notes the time and waits a moment, and those that come meanwhile are held until
//! the GPU is full of them. All waits end by the clock, so nobody has to release them.
//!
//! They wait in a room behind the landing, since the driver takes 90 µs to list a warp in code that it does not know.
//! They do not sleep, which could let a warp's other lanes go past a point where they should wait.

use std::ops::Range;

use warpscope_cubin::sass::INSTRUCTION_SIZE;

use super::{Assembler, LENGTH_OF_THE_WAY_IN, PAIR, Places, WORD, branch};
use crate::arena;
use crate::code::{Kind, Outcomes, Space};
use crate::encoding::{Sass, ZERO};
use crate::site::Site;

/// In instructions from the landing.
pub const WAITING_ROOM: Range<u64> = 2..8;
/// About as many as any GPU has room for.
const FEWEST_BLOCKS: u32 = 1 << 12;
/// From the last match. Short blocks that were past the site have ended by then.
const NANOSECONDS_TO_SETTLE: u32 = 200_000;
/// The debugger looks at the bell several times in that.
const NANOSECONDS_TO_HOLD: u32 = 50_000_000;

#[derive(Clone, Copy)]
pub(super) struct Hold {
    /// The address of a word with the time of the stub's last match, or 0 once that hold is over.
    last_match: u64,
    room: u64,
}

impl Hold {
    /// `None` if the function has no place for a room.
    pub(super) fn at(site: &Site, places: &Places) -> Option<Self> {
        let room = places.landing + WAITING_ROOM.start * INSTRUCTION_SIZE;
        // It can take all of the padding, so what is fetched ahead of it must be in the same page.
        let fits = site.padding >= WAITING_ROOM.end && room >> 16 == (room + 512) >> 16;
        fits.then_some(Self { last_match: places.arena + places.data + arena::LAST_MATCH, room })
    }
}

/// The same for all stubs of a landing. A warp leaves it by its ticket.
pub fn waiting_room(landing: u64, arena: u64, sm: u32) -> Vec<(u64, [u8; 16])> {
    let mut out = Assembler::new(landing + WAITING_ROOM.start * INSTRUCTION_SIZE, sm);
    out.branch_if_early(out.start);
    out.emit(branch(out.here(), arena + arena::DISPATCHER + LENGTH_OF_THE_WAY_IN * INSTRUCTION_SIZE));
    debug_assert_eq!(out.here(), landing + WAITING_ROOM.end * INSTRUCTION_SIZE);
    let places = (out.start..).step_by(INSTRUCTION_SIZE as usize);
    places.zip(out.stub.bytes.as_chunks().0.iter().copied()).collect()
}

impl Assembler {
    /// A branch to [`Self::obey_hold`].
    pub(super) fn branch_if_held(&mut self, hold: Hold) -> u64 {
        self.load_last_match(hold);
        self.branch_if_any_word_is(Outcomes::DIFFERENT, 0)
    }

    /// Sends a warp that has its ticket to the room, or ends the hold and sends it to `again`.
    pub(super) fn obey_hold(&mut self, hold: Hold, again: u64) {
        self.load_last_match(hold);
        self.emit(Sass::MoveImmediate(PAIR.high(), NANOSECONDS_TO_HOLD));
        self.branch_if_early(hold.room);
        self.point_at(hold.last_match);
        self.emit(Sass::StoreGlobal((PAIR, 0), ZERO));
        self.emit(branch(self.here(), again));
    }

    /// `grid_size` is an offset in constant bank 0.
    pub(super) fn start_hold(&mut self, hold: Hold, grid_size: u32) {
        self.emit(Sass::MoveImmediate(WORD, 1));
        for axis in 0..3 {
            let at = (ZERO, grid_size.cast_signed() + 4 * axis);
            self.emit(Sass::Load { to: PAIR, space: Space::Bank, at, bytes: 4, is_signed: false });
            self.emit(Sass::MultiplyAdd(WORD, [WORD, PAIR, ZERO]));
        }
        let is_small = self.branch_if_any_word_is(Outcomes::LESS, FEWEST_BLOCKS);
        self.emit(Sass::ReadClock(WORD));
        self.point_at(hold.last_match);
        self.emit(Sass::StoreGlobal((PAIR, 0), WORD));
        let wait = self.here();
        self.load_last_match(hold);
        self.emit(Sass::MoveImmediate(PAIR.high(), NANOSECONDS_TO_SETTLE));
        self.branch_if_early(wait);
        self.aim_here(is_small);
    }

    fn load_last_match(&mut self, hold: Hold) {
        self.point_at(hold.last_match);
        self.emit(Sass::LoadUncached(WORD, PAIR));
    }

    /// [`WORD`] has the start of a wait, and the upper half of [`PAIR`] its length.
    fn branch_if_early(&mut self, to: u64) {
        self.emit(Sass::ReadClock(PAIR));
        self.emit(Sass::Add { to: PAIR, from: [PAIR, WORD], subtracts: true, is_upper: false });
        let from = [PAIR, PAIR.high()];
        self.emit(Sass::Compare { from, of: Kind::U32, outcomes: Outcomes::LESS, is_upper: false });
        self.emit(Sass::VoteAny);
        self.emit_guarded((branch(self.here(), to), true));
    }

    /// The vote keeps the lanes together, whatever each has read.
    fn branch_if_any_word_is(&mut self, outcomes: Outcomes, bits: u32) -> u64 {
        self.compare_word(outcomes, bits);
        self.emit(Sass::VoteAny);
        self.branch_ahead()
    }
}
