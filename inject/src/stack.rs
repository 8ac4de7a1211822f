//! The calls that have led here. Unwinding takes longer than most allocations, and a job makes those in the same places
//! again and again. So a stack is known again by the return addresses that lie in it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{c_int, c_void};
use std::thread::LocalKey;

const MOST_DEPTHS: usize = 4096;
const MOST_AT_ONE_DEPTH: usize = 64;

/// Where a return address lies, and that address.
type Call = (*const usize, usize);
/// What each of a thread's stacks has been taken to mean, by the stack pointer.
pub type Known<T> = RefCell<HashMap<usize, Vec<(Vec<Call>, T)>>>;

struct Walk {
    bottom: usize,
    most: usize,
    calls: Vec<Call>,
}

#[allow(improper_ctypes, reason = "the unwinder only passes the walk on")]
unsafe extern "C" {
    fn _Unwind_Backtrace(visit: extern "C" fn(*mut c_void, &mut Walk) -> c_int, walk: &mut Walk) -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
    fn _Unwind_GetCFA(context: *mut c_void) -> usize;
}

extern "C" fn visit(context: *mut c_void, walk: &mut Walk) -> c_int {
    // SAFETY: the context is the unwinder's own.
    let (address, above) = unsafe { (_Unwind_GetIP(context), _Unwind_GetCFA(context)) };
    let slot = above.wrapping_sub(size_of::<usize>());
    walk.calls.extend((slot > walk.bottom && address != 0).then_some((slot as *const usize, address)));
    (walk.calls.len() >= walk.most).into()
}

/// Each call that is still there fixes the size of its caller's frame, and so the place of the next.
fn is_current(calls: &[Call]) -> bool {
    // SAFETY: they have lain in this thread's stack, above where it is now.
    calls.iter().all(|&(slot, address)| unsafe { slot.read_volatile() } == address)
}

/// What `interpret` makes, or once made, of the `most` nearest return addresses. It gets the innermost first.
#[inline(never)]
pub fn recall<T: Clone>(known: &'static LocalKey<Known<T>>, most: usize, interpret: fn(&[usize]) -> T) -> T {
    let mut walk = Walk { bottom: 0, most, calls: Vec::new() };
    walk.bottom = (&raw const walk).addr();
    let look_up = |known: &Known<T>| {
        let known = known.try_borrow().ok()?;
        known.get(&walk.bottom)?.iter().find(|(calls, _)| is_current(calls)).map(|(_, it)| it.clone())
    };
    if let Ok(Some(meaning)) = known.try_with(look_up) {
        return meaning;
    }
    // SAFETY: `visit` gets the same walk back.
    unsafe { _Unwind_Backtrace(visit, &mut walk) };
    let meaning = interpret(&walk.calls.iter().map(|&(_, address)| address).collect::<Vec<_>>());
    // The frame of a signal's handler keeps its address elsewhere.
    let _ = known.try_with(|known| {
        let mut known = known.try_borrow_mut().ok().filter(|_| is_current(&walk.calls))?;
        if known.len() >= MOST_DEPTHS {
            known.clear();
        }
        let here = known.entry(walk.bottom).or_default();
        here.truncate(MOST_AT_ONE_DEPTH);
        here.insert(0, (walk.calls, meaning.clone()));
        Some(())
    });
    meaning
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    thread_local!(static KNOWN: super::Known<Vec<usize>> = Default::default());

    unsafe extern "C" {
        fn backtrace(addresses: *mut usize, room: i32) -> i32;
    }

    /// Each bit chooses one of two calls, so all ways end at the same depth.
    #[inline(never)]
    fn descend(way: u32, depth: u32) {
        if depth == 0 {
            let mut theirs = [0; 7];
            // SAFETY: it is told how much room there is.
            assert_eq!(unsafe { backtrace(theirs.as_mut_ptr(), 7) }, 7);
            assert_eq!(super::recall(&KNOWN, 7, <[usize]>::to_vec)[1..], theirs[1..]);
        } else if way & 1 == 0 {
            descend(way >> 1, depth - 1);
            black_box("left");
        } else {
            descend(way >> 1, depth - 1);
            black_box(("right", way));
        }
    }

    #[test]
    fn stacks_of_one_depth_are_those_of_the_c_library() {
        (0..256).for_each(|round| descend(black_box(round * 7 % 32), 5));
    }
}
