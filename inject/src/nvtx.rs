//! Takes NVTX's ranges and marks. That needs no CUPTI, and works before CUDA has started.

use std::cell::RefCell;
use std::collections::HashSet;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU64, Ordering};

use crate::abi::{self, Attributes, Callbacks};
use crate::record::{Text, now, record};
use crate::sys::{self, PerProcess, thread_id};
use crate::{history, trace};

/// NVTX's handle of a domain or of a registered string.
type Name = Option<&'static String>;

/// The form of a message that is none of NVTX's types of text.
const ATTRIBUTES: u32 = 0;

struct Pushed {
    domain: Name,
    id: u64,
    name: String,
}

thread_local!(static STACK: RefCell<Vec<Pushed>> = const { RefCell::new(Vec::new()) });

/// The ranges that this thread has pushed, the outermost first.
pub fn path() -> String {
    with_stack(|stack| stack.iter().map(|range| &*range.name).collect::<Vec<_>>().join(" > "))
        .unwrap_or_default()
}

/// `None` in a thread that is ending.
fn with_stack<T>(work: impl FnOnce(&mut Vec<Pushed>) -> T) -> Option<T> {
    STACK.try_with(|stack| Some(work(&mut *stack.try_borrow_mut().ok()?))).ok()?
}

/// Each library that was built with NVTX calls this once.
///
/// # Safety
/// `export_table` is NVTX's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn InitializeInjectionNvtx2(
    export_table: extern "C" fn(u32) -> *const Callbacks,
) -> c_int {
    use abi::{NARROW, WIDE};
    macro_rules! addresses {
        ($($function:expr),*) => { &[0, $($function as *const () as usize),*][..] };
    }
    const NONE: *const () = std::ptr::null();
    // In the order of NvtxCallbackIdCore and NvtxCallbackIdCore2.
    #[rustfmt::skip]
    let modules = [
        (abi::CORE, addresses![
            mark::<ATTRIBUTES>, mark::<NARROW>, mark::<WIDE>,
            start::<ATTRIBUTES>, start::<NARROW>, start::<WIDE>, end,
            push::<ATTRIBUTES>, push::<NARROW>, push::<WIDE>, pop
        ]),
        (abi::DOMAINS, addresses![
            mark_in::<ATTRIBUTES>, start_in::<ATTRIBUTES>, end_in, push_in::<ATTRIBUTES>, pop_in,
            NONE, NONE, NONE, NONE,
            register_in::<NARROW>, register_in::<WIDE>, register::<NARROW>, register::<WIDE>
        ]),
    ];
    // SAFETY: NVTX hands out a table of `size` places, each of which is null or takes a function.
    unsafe {
        let Some(callbacks) = export_table(abi::CALLBACKS).as_ref() else { return 0 };
        for (module, functions) in modules {
            let (mut table, mut size) = (std::ptr::null(), 0);
            if (callbacks.table_of)(module, &mut table, &mut size) != 0 {
                let places = std::slice::from_raw_parts(table, size as usize);
                for (place, &function) in places.iter().zip(functions).filter(|(_, function)| **function != 0)
                {
                    place.as_mut().into_iter().for_each(|place| *place = function);
                }
            }
        }
    }
    1
}

/// What a call of NVTX's was given. Its form is one of NVTX's types of text, or `ATTRIBUTES`.
#[repr(transparent)]
struct Message<const FORM: u32>(*const c_void);

impl<const FORM: u32> Message<FORM> {
    fn name(&self, domain: Name) -> String {
        // SAFETY: a message comes only from NVTX, through a function of its form.
        let text = unsafe {
            let (form, message) = match self.0.cast::<Attributes>() {
                attributes if FORM == ATTRIBUTES && !attributes.is_null() => {
                    ((*attributes).message_type, (*attributes).message)
                }
                _ => (FORM, self.0),
            };
            match form {
                _ if message.is_null() => String::new(),
                abi::NARROW => sys::text(message.cast()).into_owned(),
                abi::WIDE => {
                    let units =
                        (0..).map(|index| *message.cast::<u32>().add(index)).take_while(|&unit| unit != 0);
                    units.map(|unit| char::from_u32(unit).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
                }
                abi::REGISTERED => (*message.cast::<String>()).clone(),
                _ => String::new(),
            }
        };
        domain.map(|domain| format!("{domain}: {text}")).unwrap_or(text)
    }
}

fn open(name: &str, is_pushed: bool) -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    let id = LAST.fetch_add(1, Ordering::Relaxed) + 1;
    trace::write(|| {
        record!(open { id: id, name: Text(name), is_pushed: is_pushed, thread: thread_id(), time: now() })
    });
    history::open_range(id, name);
    id
}

extern "C" fn end(id: u64) {
    trace::write(|| record!(close { id: id, time: now() }));
    history::close_range(id);
}

extern "C" fn end_in(_: Name, id: u64) {
    end(id)
}

extern "C" fn mark_in<const FORM: u32>(domain: Name, message: Message<FORM>) {
    trace::write(|| record!(mark { name: Text(&message.name(domain)), thread: thread_id(), time: now() }));
}

extern "C" fn start_in<const FORM: u32>(domain: Name, message: Message<FORM>) -> u64 {
    open(&message.name(domain), false)
}

/// Both this and `pop_in` return the range's depth in its domain.
extern "C" fn push_in<const FORM: u32>(domain: Name, message: Message<FORM>) -> c_int {
    let name = message.name(domain);
    let push = |stack: &mut Vec<Pushed>| {
        let depth = depth_of(domain, stack);
        stack.push(Pushed { domain, id: open(&name, true), name });
        depth
    };
    with_stack(push).unwrap_or(-1)
}

extern "C" fn pop_in(domain: Name) -> c_int {
    let pop = |stack: &mut Vec<Pushed>| {
        end(stack.remove(stack.iter().rposition(|range| range.domain == domain)?).id);
        Some(depth_of(domain, stack))
    };
    with_stack(pop).flatten().unwrap_or(-1)
}

fn depth_of(domain: Name, stack: &[Pushed]) -> c_int {
    stack.iter().filter(|range| range.domain == domain).count() as c_int
}

extern "C" fn mark<const FORM: u32>(message: Message<FORM>) {
    mark_in(None, message)
}

extern "C" fn start<const FORM: u32>(message: Message<FORM>) -> u64 {
    start_in(None, message)
}

extern "C" fn push<const FORM: u32>(message: Message<FORM>) -> c_int {
    push_in(None, message)
}

extern "C" fn pop() -> c_int {
    pop_in(None)
}

/// Of a string or a domain. Each text is kept once, however often it is registered.
extern "C" fn register<const FORM: u32>(message: Message<FORM>) -> Name {
    static NAMES: PerProcess<HashSet<&'static String>> = PerProcess::new();
    let (mut names, name) = (NAMES.lock(), message.name(None));
    let name = names.get(&name).copied().unwrap_or_else(|| Box::leak(Box::new(name)));
    names.insert(name);
    Some(name)
}

extern "C" fn register_in<const FORM: u32>(_: Name, message: Message<FORM>) -> Name {
    register(message)
}
