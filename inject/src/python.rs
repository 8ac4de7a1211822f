//! The Python interpreter of the process, and the line that this thread is at.
//!
//! PyTorch calls the driver without the GIL, and taking it under an allocator's lock can deadlock. So this only
//! reads: no other thread changes a thread's frames, and they keep their code alive.

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_int};
use std::sync::{LazyLock, OnceLock};

use crate::sys::{self, Library};

/// Not the user's own, as in `debugger/src/program/sources.rs`.
const INSTALLED: [&str; 5] = ["/site-packages/", "/dist-packages/", "/lib/python3", "<frozen ", "<shim>"];
const DEEPEST: usize = 200;
const TYPE_OF_OBJECT: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Instruction {
    code: usize,
    /// It tells a function from the one that it replaces when a module is loaded again.
    first_line: c_int,
    offset: c_int,
}

pub struct Frame<'a> {
    pub function: Cow<'a, str>,
    pub file: Cow<'a, str>,
    pub instruction: Instruction,
    interpreter: &'a Interpreter,
}

impl Frame<'_> {
    /// It reads the function's table from the start.
    pub fn line(&self) -> c_int {
        (self.interpreter.line_of)(self.instruction.code, self.instruction.offset)
    }
}

#[derive(Clone, Copy)]
enum Position {
    /// An `int` that counts units of this many bytes.
    Index(c_int),
    /// A pointer into the instructions, which are at this offset in the code object.
    Pointer(usize),
}

/// Offsets, from CPython's headers.
struct Layout {
    /// The pointers that lead from a thread's state to its innermost frame.
    top: &'static [usize],
    caller: usize,
    code: usize,
    position: (usize, Position),
    /// The function's name follows it.
    file: usize,
    /// Where the letters of an ASCII string start, and those of any other.
    letters: [usize; 2],
}

impl Layout {
    fn of(minor: u32) -> Option<Self> {
        use Position::{Index, Pointer};
        let (top, caller, code, position): (&[usize], _, _, _) = match minor {
            9 => (&[24], 24, 32, (104, Index(1))),
            10 => (&[24], 24, 32, (96, Index(2))),
            11 => (&[56, 8], 48, 32, (56, Pointer(184))),
            12 => (&[56, 0], 8, 0, (56, Pointer(192))),
            13 => (&[72], 8, 0, (56, Pointer(200))),
            14 => (&[72], 8, 0, (56, Pointer(208))),
            _ => return None,
        };
        let (file, letters) =
            (if minor < 11 { 104 } else { 112 }, if minor < 12 { [48, 72] } else { [40, 56] });
        Some(Self { top, caller, code, position, file, letters })
    }
}

struct Interpreter {
    layout: Layout,
    code_type: usize,
    string_type: usize,
    is_initialized: extern "C" fn() -> c_int,
    thread_state: extern "C" fn() -> usize,
    line_of: extern "C" fn(usize, c_int) -> c_int,
    /// The first folder of installed code that was seen. Most frames are in it, and need no search.
    installed: OnceLock<String>,
}

/// # Safety
/// `object` is zero, or has a `T` at `offset`.
unsafe fn field<T>(object: usize, offset: usize) -> Option<T> {
    // SAFETY: the caller's promise.
    (object != 0).then(|| unsafe { ((object + offset) as *const T).read_unaligned() })
}

impl Interpreter {
    fn find() -> Option<Self> {
        let program = Library::program()?;
        // SAFETY: the types are those of Python's headers, and the version's text is static.
        unsafe {
            let version = sys::text(program.get::<extern "C" fn() -> *const c_char>(c"Py_GetVersion")?());
            // Such builds have other layouts.
            let is_special =
                version.contains("free-threading") || program.get::<usize>(c"_Py_NegativeRefcount").is_some();
            let minor = version.strip_prefix("3.")?.split('.').next()?.parse().ok();
            Some(Self {
                layout: Layout::of(minor.filter(|_| !is_special)?)?,
                code_type: program.get(c"PyCode_Type")?,
                string_type: program.get(c"PyUnicode_Type")?,
                is_initialized: program.get(c"Py_IsInitialized")?,
                thread_state: program.get(c"PyGILState_GetThisThreadState")?,
                line_of: program.get(c"PyCode_Addr2Line")?,
                installed: OnceLock::new(),
            })
        }
    }

    /// # Safety
    /// `object` is a live one.
    unsafe fn string(&self, object: usize) -> Option<Cow<'_, str>> {
        const IS_COMPACT: u32 = 1 << 5;
        const IS_ASCII: u32 = 1 << 6;
        // SAFETY: a compact string's letters follow its header.
        unsafe {
            (field::<usize>(object, TYPE_OF_OBJECT)? == self.string_type).then_some(())?;
            let (length, state) = (field::<usize>(object, 16)?, field::<u32>(object, 32)?);
            (state & IS_COMPACT != 0).then_some(())?;
            let width = (state >> 2 & 7) as usize;
            let start = object + self.layout.letters[usize::from(state & IS_ASCII == 0)];
            let bytes = std::slice::from_raw_parts(start as *const u8, length * width);
            if state & IS_ASCII != 0 {
                return Some(str::from_utf8_unchecked(bytes).into());
            }
            let number = |letter: &[u8]| letter.iter().rfold(0, |sum, &byte| sum << 8 | u32::from(byte));
            Some(bytes.chunks(width.max(1)).map(|it| char::from_u32(number(it)).unwrap_or('?')).collect())
        }
    }

    fn is_installed(&self, file: &str) -> bool {
        if self.installed.get().is_some_and(|folder| file.starts_with(folder)) {
            return true;
        }
        let Some(part) = INSTALLED.iter().find(|&part| file.contains(part)) else { return false };
        if part.starts_with('/') {
            self.installed.get_or_init(|| file.split_inclusive(part).take(1).collect());
        }
        true
    }

    fn frame(&self) -> Option<Frame<'_>> {
        let Layout { top, caller, code, position: (position, kind), file, .. } = self.layout;
        ((self.is_initialized)() != 0).then_some(())?;
        // SAFETY: the layout is that of this version, and these frames wait for us to return.
        unsafe {
            let top = top.iter().try_fold((self.thread_state)(), |object, &offset| field(object, offset));
            let frames = std::iter::successors(top, |&frame| field(frame, caller)).take(DEEPEST);
            let mut calls = frames.filter_map(|frame| {
                // From 3.14 on, the lowest bits are a tag.
                let code = field::<usize>(frame, code)? & !3;
                (field::<usize>(code, TYPE_OF_OBJECT)? == self.code_type).then_some(())?;
                Some((frame, code, self.string(field(code, file)?)?))
            });
            let innermost = calls.next()?;
            let is_users = |(.., file): &(_, _, Cow<str>)| !self.is_installed(file);
            let (frame, code, path) =
                if is_users(&innermost) { innermost } else { calls.find(is_users).unwrap_or(innermost) };
            let offset = match kind {
                Position::Index(unit) => field::<c_int>(frame, position)?.saturating_mul(unit),
                Position::Pointer(start) => {
                    field::<usize>(frame, position)?.wrapping_sub(code + start) as c_int
                }
            };
            let function = self.string(field(code, file + 8)?)?;
            let instruction = Instruction { code, first_line: (self.line_of)(code, -1), offset };
            Some(Frame { function, file: path, instruction, interpreter: self })
        }
    }
}

/// The innermost of the user's own, or else the innermost. `None` if this thread runs no Python that we know.
pub fn with_frame<T>(work: impl FnOnce(&Frame) -> T) -> Option<T> {
    static INTERPRETER: OnceLock<Option<Interpreter>> = OnceLock::new();
    INTERPRETER.get_or_init(Interpreter::find).as_ref()?.frame().map(|frame| work(&frame))
}

pub fn is_here() -> bool {
    static IS_HERE: LazyLock<bool> = LazyLock::new(|| {
        // SAFETY: only the address is taken.
        Library::program().and_then(|it| unsafe { it.get::<usize>(c"Py_IsInitialized") }).is_some()
    });
    *IS_HERE
}

/// The main thread runs it between two of its own instructions.
pub fn run_soon(code: &'static CStr) {
    type Run = extern "C" fn(*const c_char) -> c_int;
    extern "C" fn run(code: *const c_char) -> c_int {
        // SAFETY: the type is that of Python's header.
        Library::program()
            .and_then(|it| unsafe { it.get::<Run>(c"PyRun_SimpleString") })
            .map(|run| run(code));
        0
    }
    // SAFETY: likewise. This one needs no GIL.
    let add = Library::program()
        .and_then(|it| unsafe { it.get::<extern "C" fn(Run, *const c_char) -> c_int>(c"Py_AddPendingCall") });
    add.map(|add| add(run, code.as_ptr()));
}
