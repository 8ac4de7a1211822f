//! Compiles a test of a lane to SASS that runs inside a loaded kernel: bytes in, bytes out.
//!
//! ```text
//! kernel                     arena, in the context's own memory
//!
//! site:  BRA ──────────────► stub: borrow registers, test, vote, give them back
//!        ...  ◄───────────────── no lane matches: the site's own instruction
//!        EXIT                      │ some lane does
//! landing: NOP ◄───────────────────┘
//!        BRA ──────────────► dispatcher: on to the site's instruction if the debugger has seen the warp,
//!                                        and otherwise through the stub again
//! ```
//!
//! The driver honours a breakpoint only in code that it knows, so the landing is in the function's padding. It can
//! also let a warp past a breakpoint unseen, which is why the dispatcher asks. And it can take a second to tell of
//! a warp that has stopped, so the stub first rings a bell in the host's memory. In a large launch it also
//! holds up the other warps (`stub/hold.rs`).

pub mod arena;
mod code;
mod encoding;
mod formulas;
mod generate;
mod site;
mod stub;

/// The architectures on which stubs have passed the live tests.
pub const TRIED: &[u32] = &[90];

pub use code::{Binary, Code, Kind, Outcomes, Space, Value};
pub use formulas::{Checked, Coordinates};
pub use site::{Site, Unpatchable};
pub use stub::{Borrowed, Log, Places, Stub, Test, Ticket, WAITING_ROOM, dispatcher, jump, waiting_room};
