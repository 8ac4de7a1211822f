//! Where in the program a call of the driver's was made. A job calls from the same places again and again, so each
//! thread works a place out once.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::{Display, Formatter, Result};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use crate::python::{self, Frame, Instruction};
use crate::record::{OrNull, Text, shortened};
use crate::stack;

/// With these, a record that has an origin fits its place.
const CALLS: usize = 22;
const LONGEST_FILE: usize = 250;
const LONGEST_FUNCTION: usize = 60;
const MOST_LINES: usize = 4096;

#[derive(Clone, PartialEq, Eq)]
pub struct Origin {
    /// A hash of the rest.
    id: u64,
    /// A line of Python, or return addresses, the innermost first, whose lines a report looks up.
    json: Option<Arc<str>>,
}

/// Each launch looks its origin up, so the text is not hashed again.
impl Hash for Origin {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

struct Line {
    file: String,
    function: String,
    origin: Origin,
}

impl Origin {
    fn new(json: String) -> Self {
        Self { id: BuildHasherDefault::<DefaultHasher>::new().hash_one(&json), json: Some(json.into()) }
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn here() -> Self {
        thread_local!(static KNOWN: stack::Known<Origin> = Default::default());
        let native = |addresses: &[usize]| Self::new(format!("{{\"native\":{addresses:?}}}"));
        python::with_frame(Self::recall).unwrap_or_else(|| stack::recall(&KNOWN, CALLS, native))
    }

    /// For a launch, which takes less time than unwinding a stack.
    pub fn in_python() -> Self {
        python::with_frame(Self::recall).unwrap_or(Self { id: 0, json: None })
    }

    fn of(frame: &Frame) -> Self {
        // A source is found by the end of its path.
        let end = (frame.file.len().saturating_sub(LONGEST_FILE)..).find_map(|start| frame.file.get(start..));
        let (function, file) =
            (Text(shortened(&frame.function, LONGEST_FUNCTION)), Text(end.unwrap_or_default()));
        Self::new(format!("{{\"python\":[{function},{file},{}]}}", frame.line().max(0)))
    }

    fn recall(frame: &Frame) -> Self {
        thread_local!(static KNOWN: RefCell<HashMap<Instruction, Line>> = RefCell::default());
        let recalled = KNOWN.try_with(|known| {
            let mut known = known.try_borrow_mut().ok()?;
            // Other code can have come to the same address.
            let is_same = |line: &&Line| line.file == frame.file && line.function == frame.function;
            if let Some(line) = known.get(&frame.instruction).filter(is_same) {
                return Some(line.origin.clone());
            }
            if known.len() >= MOST_LINES {
                known.clear();
            }
            let (file, function, origin) =
                (frame.file.to_string(), frame.function.to_string(), Self::of(frame));
            known.insert(frame.instruction, Line { file, function, origin: origin.clone() });
            Some(origin)
        });
        recalled.ok().flatten().unwrap_or_else(|| Self::of(frame))
    }
}

impl Display for Origin {
    fn fmt(&self, out: &mut Formatter) -> Result {
        OrNull(self.json.as_deref()).fmt(out)
    }
}
