//! The code around a test: it borrows registers, keeps the warp together, and leaves all as it was.

mod hold;
mod shortcut;

use std::collections::BTreeSet;

use warpscope_cubin::sass::INSTRUCTION_SIZE;

use self::hold::Hold;
pub use self::hold::{WAITING_ROOM, waiting_room};
use self::shortcut::Number;
use crate::arena::{self, Mode};
use crate::code::{Binary, Code, Kind, Operation, Outcomes, Space, Value};
use crate::encoding::{self, Register, STACK_POINTER, Sass, ZERO};
use crate::generate::{Guarded, from_stack, generate};
use crate::site::{Site, Unpatchable};

const WORD: Register = Register(0);
const PAIR: Register = Register(2);
const BOTH_OF_PAIR: [Register; 2] = [PAIR, Register(3)];
/// Every stub borrows these and the predicates, and so does the dispatcher.
const ALWAYS_BORROWED: [Register; 3] = [WORD, BOTH_OF_PAIR[0], BOTH_OF_PAIR[1]];
/// The instructions that borrow them.
const LENGTH_OF_THE_WAY_IN: u64 = ALWAYS_BORROWED.len() as u64 + 2;
/// The instructions from where a warp that has been seen goes on, to where one that has not does.
const LENGTH_OF_THE_WAY_ON: u32 = ALWAYS_BORROWED.len() as u32 + 4;

#[derive(Clone, Debug, PartialEq)]
pub struct Log {
    pub only_if: Value,
    pub values: Vec<Value>,
}

/// A warp stops if `stops` holds in any of its active lanes. Otherwise they are counted and logged.
#[derive(Clone, Debug, PartialEq)]
pub struct Test {
    pub code: Code,
    pub stops: Value,
    /// The lanes that each holds in.
    pub counts: Vec<Value>,
    pub logs: Vec<Log>,
    /// Whether a match in a large launch holds up the warps that come after it.
    pub holds_up_warps: bool,
    /// A warp in which all these are finite goes on at once, whatever the stub's [`Mode`].
    pub passes_if_finite: Option<Vec<Number>>,
}

/// Addresses on the GPU.
#[derive(Clone, Copy, Debug)]
pub struct Places {
    pub site: u64,
    pub landing: u64,
    pub arena: u64,
    /// Of no use without logs.
    pub log: u64,
    /// A word of the host's memory, which a warp sets before it stops.
    pub bell: Option<u64>,
    /// These two are offsets in the arena.
    pub code: u64,
    pub data: u64,
}

/// Which of the program's values are on the stack, and not in their registers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Borrowed(u16);

impl Borrowed {
    /// Only those below this one ever are.
    pub const REGISTERS: u8 = 14;
    /// From the stack pointer, of a word with Pn in bit n.
    pub const HOME_OF_PREDICATES: i32 = -8;
    pub(crate) const DEPTH: u32 = 8 + 4 * Self::REGISTERS as u32;
    const PREDICATES: u16 = 1 << 15;

    /// From the stack pointer.
    pub fn home_of(register: u8) -> i32 {
        Self::HOME_OF_PREDICATES - 4 * (1 + i32::from(register))
    }

    pub fn has_register(self, number: u8) -> bool {
        number < Self::REGISTERS && self.0 >> number & 1 == 1
    }

    pub fn has_predicates(self) -> bool {
        self.0 & Self::PREDICATES != 0
    }
}

/// The word on its stack in which a lane at the landing or in the waiting room says where it has come from: an
/// offset in its stub.
#[derive(Clone, Copy, Debug)]
pub struct Ticket(pub u32);

impl Ticket {
    /// From the stack pointer.
    pub const HOME: i32 = -4;
    const SEEN: u32 = 1;

    /// In the arena.
    pub fn offset(self) -> u64 {
        (self.0 & !Self::SEEN).into()
    }

    pub fn is_stamped(self) -> bool {
        self.0 & Self::SEEN != 0
    }

    /// A warp goes on once any of its lanes has this.
    pub fn stamped(self) -> Self {
        Self(self.0 | Self::SEEN)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Stub {
    pub bytes: Vec<u8>,
    /// Before each instruction.
    pub borrowed: Vec<Borrowed>,
    /// The index of each copy of the site's own instruction.
    pub displaced: Vec<usize>,
    /// What a warp has borrowed in the waiting room, if the stub sends any there.
    pub in_room: Option<Borrowed>,
}

struct Assembler {
    sm: u32,
    start: u64,
    now: Borrowed,
    stub: Stub,
}

fn branch(from: u64, to: u64) -> Sass {
    Sass::Branch(to.wrapping_sub(from + INSTRUCTION_SIZE).cast_signed())
}

/// The instruction for a site, or for the place after a landing.
pub fn jump(from: u64, to: u64, sm: u32) -> [u8; 16] {
    encoding::without_waiting(branch(from, to).encode(false, sm)).to_le_bytes()
}

impl Assembler {
    fn new(start: u64, sm: u32) -> Self {
        Self { sm, start, now: Borrowed::default(), stub: Stub::default() }
    }

    fn here(&self) -> u64 {
        self.start + self.stub.bytes.len() as u64
    }

    fn put(&mut self, bytes: [u8; 16]) {
        self.stub.bytes.extend(bytes);
        self.stub.borrowed.push(self.now);
    }

    fn emit_guarded(&mut self, (instruction, is_guarded): Guarded) {
        self.put(instruction.encode(is_guarded, self.sm).to_le_bytes());
    }

    fn emit(&mut self, instruction: Sass) {
        self.emit_guarded((instruction, false));
    }

    /// A branch where P0 holds, whose target [`Self::aim_here`] gives later.
    fn branch_ahead(&mut self) -> u64 {
        self.emit(Sass::Drain);
        self.here() - INSTRUCTION_SIZE
    }

    fn aim_here(&mut self, from: u64) {
        let word = branch(from, self.here()).encode(true, self.sm);
        self.stub.bytes[(from - self.start) as usize..][..16].copy_from_slice(&word.to_le_bytes());
    }

    fn save(&mut self, registers: impl IntoIterator<Item = Register>) {
        for register in registers {
            self.emit(Sass::StoreLocal((STACK_POINTER, Borrowed::home_of(register.0)), register));
            self.now.0 |= 1 << register.0;
        }
    }

    fn restore(&mut self, registers: impl IntoIterator<Item = Register>) {
        for register in registers {
            self.emit(from_stack(register, Borrowed::home_of(register.0)));
            self.now.0 &= !(1 << register.0);
        }
    }

    fn borrow_word_and_predicates(&mut self) {
        self.save([WORD]);
        self.emit(Sass::SavePredicates(WORD));
        self.emit(Sass::StoreLocal((STACK_POINTER, Borrowed::HOME_OF_PREDICATES), WORD));
        self.now.0 |= Borrowed::PREDICATES;
    }

    fn restore_word_and_predicates(&mut self) {
        self.emit(from_stack(WORD, Borrowed::HOME_OF_PREDICATES));
        self.emit(Sass::RestorePredicates(WORD));
        self.now.0 &= !Borrowed::PREDICATES;
        self.restore([WORD]);
    }

    fn leave(&mut self) {
        self.restore(BOTH_OF_PAIR);
        self.restore_word_and_predicates();
    }

    /// Runs the site's own instruction, and returns to the one after it.
    fn go_on(&mut self, site: &Site, places: &Places) {
        self.stub.displaced.push(self.stub.borrowed.len());
        self.put(encoding::displaced(site.instruction.bytes()).to_le_bytes());
        self.put(jump(self.here(), places.site + INSTRUCTION_SIZE, self.sm));
    }

    /// With [`WORD`].
    fn take(&mut self, ticket: Ticket) {
        self.emit(Sass::MoveImmediate(WORD, ticket.0));
        self.emit(Sass::StoreLocal((STACK_POINTER, Ticket::HOME), WORD));
    }

    /// With [`PAIR`].
    fn point_at(&mut self, address: u64) {
        self.emit(Sass::MoveImmediate(PAIR, address as u32));
        self.emit(Sass::MoveImmediate(PAIR.high(), (address >> 32) as u32));
    }

    /// Sets P0 to how [`WORD`] compares with these bits.
    fn compare_word(&mut self, outcomes: Outcomes, bits: u32) {
        self.emit(Sass::MoveImmediate(PAIR, bits));
        self.emit(Sass::Compare { from: [WORD, PAIR], of: Kind::U32, outcomes, is_upper: false });
    }
}

impl Test {
    /// Whether [`Self::stub`] will work, wherever its places are.
    pub fn fits(&self, site: &Site) -> Result<(), Unpatchable> {
        let places = Places {
            site: 0,
            landing: 0,
            arena: 0,
            log: 1 << 40,
            bell: None,
            code: 0,
            data: arena::DATA.start,
        };
        self.stub(site, &places).map(drop)
    }

    /// Every branch in it is taken by all active lanes or by none.
    pub fn stub(&self, site: &Site, places: &Places) -> Result<Stub, Unpatchable> {
        let (code, stops) = self.with_effects(places)?;
        // Which registers it changes does not depend on where it finds the program's.
        let changed = generate(&code, stops, &site.pairs, &BTreeSet::new(), places.arena).changed;
        let borrowed = changed.iter().copied().chain(ALWAYS_BORROWED).collect();
        let body = generate(&code, stops, &site.pairs, &borrowed, places.arena);
        (body.depth <= site.stack_room).then_some(()).ok_or(Unpatchable::NoStackRoom)?;
        let others = Vec::from_iter(changed.into_iter().filter(|it| !ALWAYS_BORROWED.contains(it)));

        let mut out = Assembler::new(places.arena + places.code, code.sm);
        // The second outlasts the products of the tensor cores, which have no scoreboard.
        let drains = [Sass::Drain; 2];
        // Of several loads of shared memory, or several conversions and the like, often only the last has one.
        let followers = [Sass::EmptySharedLoad, Sass::Reciprocal(ZERO, ZERO)];
        drains.into_iter().chain(followers).chain(site.load_of_stack_pointer).for_each(|wait| out.emit(wait));
        out.borrow_word_and_predicates();
        if let Some(numbers) = &self.passes_if_finite {
            out.suspect(numbers);
            let (suspected, borrowed) = (out.branch_ahead(), out.now);
            out.restore_word_and_predicates();
            out.go_on(site, places);
            out.aim_here(suspected);
            out.now = borrowed;
        }
        out.save(BOTH_OF_PAIR);
        let (again, inside, mode) = (out.here(), out.now, places.arena + places.data);
        out.point_at(mode);
        out.emit(Sass::Load { to: WORD, space: Space::Global, at: (PAIR, 0), bytes: 4, is_signed: false });
        let [passing, stopping] = [Mode::Pass, Mode::Stop].map(|mode| {
            out.compare_word(Outcomes::EQUAL, mode as u32);
            out.branch_ahead()
        });
        // A warp that is held is tested again, and must not be counted twice. One that has no counts is tested first,
        // so that a stop has all the matches of that moment to choose the first from.
        let hold = Hold::at(site, places).filter(|_| self.holds_up_warps);
        let has_effects = !self.counts.is_empty() || !self.logs.is_empty();
        let held = hold.filter(|_| has_effects).map(|hold| out.branch_if_held(hold));
        out.save(others.clone());
        body.instructions.into_iter().for_each(|instruction| out.emit_guarded(instruction));
        out.restore(others);
        let matching = out.branch_ahead();
        let held = held.or_else(|| Some(out.branch_if_held(hold?)));

        out.aim_here(passing);
        let way_on = out.here();
        out.leave();
        out.go_on(site, places);
        debug_assert_eq!(out.here() - way_on, u64::from(LENGTH_OF_THE_WAY_ON) * INSTRUCTION_SIZE);
        out.now = inside;
        out.emit(branch(out.here(), again));

        let ticket = Ticket((way_on - places.arena) as u32);
        if let Some((hold, held)) = hold.zip(held) {
            out.aim_here(held);
            out.take(ticket);
            out.obey_hold(hold, again);
            out.stub.in_room = Some(inside);
        }

        out.aim_here(matching);
        hold.inspect(|&hold| out.start_hold(hold, code.offset_of_grid_size()));
        out.aim_here(stopping);
        out.take(ticket);
        if let Some(bell) = places.bell {
            out.point_at(bell);
            out.emit(Sass::StoreGlobal((PAIR, 0), WORD));
        }
        out.leave();
        out.emit(branch(out.here(), places.landing));
        Ok(out.stub)
    }

    /// Also returns whether the warp stops.
    fn with_effects(&self, places: &Places) -> Result<(Code, Value), Unpatchable> {
        let mut code = self.code.clone();
        let stops = code.push(Operation::AnyLane(self.stops), Kind::U32);
        let goes_on = code.not(stops);
        let count = |code: &mut Code, offset: u64, only_if: Value| {
            let address = code.constant(places.arena + offset, Kind::U64);
            code.push(Operation::Count { address, only_if }, Kind::U64)
        };
        for (index, &holds) in (0..).zip(&self.counts) {
            let only_if = code.all(&[goes_on, holds]);
            count(&mut code, places.data + arena::FIRST_COUNT + 8 * index, only_if);
        }
        for (index, log) in (0..).zip(&self.logs) {
            let values = Vec::from_iter(log.values.iter().flat_map(|&value| code.words(value)));
            (values.len() <= arena::RECORD_VALUES && index < arena::DATA_ALIGNMENT)
                .then_some(())
                .ok_or(Unpatchable::TooMuchToLog)?;
            // Two logs under one condition would otherwise be given one record.
            let tag = code.word((places.data | index) as u32);
            let is_own = code.push(Operation::Compare(Outcomes::EQUAL, [tag, tag]), Kind::U32);
            let only_if = code.all(&[goes_on, log.only_if, is_own]);
            let position = count(&mut code, arena::LOG_CURSOR, only_if);
            let has_room = code.compare_with(position, Outcomes::LESS, arena::LOG_RECORDS);
            let (only_if, offset) =
                (code.all(&[only_if, has_room]), code.with(Binary::Multiply, position, arena::RECORD_SIZE));
            let address = code.with(Binary::Add, offset, places.log);
            let fields = (1..).zip(code.record_header().into_iter().chain(values)).chain([(0, tag)]);
            for (field, word) in fields {
                code.push(Operation::Store { address, offset: 4 * field, word, only_if }, Kind::U32);
            }
        }
        Ok((code, stops))
    }
}

/// What follows every landing of a context.
pub fn dispatcher(arena: u64, sm: u32) -> Stub {
    let mut out = Assembler::new(arena + arena::DISPATCHER, sm);
    let (ticket, spare) = (PAIR, PAIR.high());
    out.borrow_word_and_predicates();
    out.save(BOTH_OF_PAIR);
    debug_assert_eq!(out.here() - out.start, LENGTH_OF_THE_WAY_IN * INSTRUCTION_SIZE);
    out.emit(from_stack(ticket, Ticket::HOME));
    out.emit(Sass::MoveImmediate(spare, Ticket::SEEN));
    out.emit(Sass::Logic(WORD, [ticket, spare], 0xc0));
    out.emit(Sass::Logic(ticket, [ticket, WORD], 0x3c));
    out.emit(Sass::Compare {
        from: [WORD, ZERO],
        of: Kind::U32,
        outcomes: Outcomes::DIFFERENT,
        is_upper: false,
    });
    out.emit(Sass::VoteAny);
    out.emit(Sass::MoveImmediate(spare, LENGTH_OF_THE_WAY_ON * INSTRUCTION_SIZE as u32));
    out.emit(Sass::Select(spare, [ZERO, spare]));
    out.emit(Sass::Add { to: ticket, from: [ticket, spare], subtracts: false, is_upper: false });
    out.emit(Sass::Move(spare, ZERO));
    out.emit(Sass::BranchBy(ticket, arena.wrapping_sub(out.here() + INSTRUCTION_SIZE).cast_signed()));
    out.stub
}
