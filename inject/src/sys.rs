//! What we need of the C library.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fs::File;
use std::io::{Error, Result};
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

pub const READ: c_int = 1;
pub const WRITE: c_int = 2;
pub const EXECUTE: c_int = 4;
pub const SHARED: c_int = 1;
pub const PRIVATE: c_int = 2;
pub const ANONYMOUS: c_int = 0x20;
pub const FAILED: *mut u8 = usize::MAX as _;
const RTLD_LAZY: c_int = 1;
const RTLD_NOLOAD: c_int = 4;
const MADV_DONTFORK: c_int = 10;
const MFD_CLOEXEC: u32 = 1;
const SIG_SETMASK: c_int = 2;
const SYS_GETTID: i64 = 186;

unsafe extern "C" {
    pub fn mmap(at: usize, size: usize, access: c_int, flags: c_int, file: c_int, offset: u64) -> *mut u8;
    pub fn munmap(at: *mut u8, size: usize) -> c_int;
    pub fn mprotect(at: usize, size: usize, access: c_int) -> c_int;
    pub safe fn atexit(handler: extern "C" fn()) -> c_int;
    safe fn pthread_atfork(before: usize, in_parent: usize, in_child: extern "C" fn()) -> c_int;
    safe fn pthread_sigmask(how: c_int, new: &[u64; 16], old: &mut [u64; 16]) -> c_int;
    safe fn posix_fallocate(file: c_int, offset: u64, size: usize) -> c_int;
    fn madvise(at: *mut u8, size: usize, advice: c_int) -> c_int;
    fn memfd_create(name: *const c_char, flags: u32) -> c_int;
    fn syscall(number: i64, ...) -> i64;
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    safe fn dlerror() -> *const c_char;
    safe fn dladdr(address: usize, info: &mut [*const c_char; 4]) -> c_int;
    safe fn raise(signal: c_int) -> c_int;
}

/// # Safety
/// `start` is null or ends in a zero, and lives as long as the result.
pub unsafe fn text<'a>(start: *const c_char) -> Cow<'a, str> {
    // SAFETY: the caller's promise.
    if start.is_null() { "".into() } else { unsafe { CStr::from_ptr(start) }.to_string_lossy() }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Its path, or nothing.
pub fn library_at(address: usize) -> String {
    let mut info = [std::ptr::null(); 4];
    dladdr(address, &mut info);
    // SAFETY: the code is on our stack, so its library stays loaded.
    unsafe { text(info[0]) }.into_owned()
}

/// Stops in a debugger, and otherwise ends the program.
pub fn trap() {
    const SIGTRAP: c_int = 5;
    raise(SIGTRAP);
}

/// It is never closed.
pub struct Library(*mut c_void);

impl Library {
    pub fn open(name: &CStr) -> std::result::Result<Self, String> {
        // SAFETY: loading NVIDIA's libraries is what they are for, and dlerror's text is copied at once.
        unsafe { Self::of(dlopen(name.as_ptr(), RTLD_LAZY)).ok_or_else(|| text(dlerror()).into_owned()) }
    }

    pub fn loaded(name: &CStr) -> Option<Self> {
        // SAFETY: this loads nothing.
        Self::of(unsafe { dlopen(name.as_ptr(), RTLD_LAZY | RTLD_NOLOAD) })
    }

    /// The executable, with the libraries that it needs.
    pub fn program() -> Option<Self> {
        // SAFETY: this loads nothing.
        Self::of(unsafe { dlopen(std::ptr::null(), RTLD_LAZY) })
    }

    fn of(handle: *mut c_void) -> Option<Self> {
        (!handle.is_null()).then_some(Self(handle))
    }

    /// # Safety
    /// `F` is a pointer, of the symbol's type.
    pub unsafe fn get<F>(&self, name: &CStr) -> Option<F> {
        // SAFETY: the handle is open, and the rest is the caller's promise.
        unsafe {
            Some(dlsym(self.0, name.as_ptr()))
                .filter(|at| !at.is_null())
                .map(|at| std::mem::transmute_copy(&at))
        }
    }
}

/// Makes `file` a chunk longer, and maps that for this process and no child. Its space is reserved, or a full
/// disk would raise SIGBUS.
pub fn map_chunk(file: &File, size: usize, sharing: c_int) -> Result<&'static mut [u8]> {
    let offset = file.metadata()?.len();
    match posix_fallocate(file.as_raw_fd(), offset, size) {
        0 => {}
        error => return Err(Error::from_raw_os_error(error)),
    }
    // SAFETY: the mapping is new, so nothing else refers to it.
    unsafe {
        match mmap(0, size, READ | WRITE, sharing, file.as_raw_fd(), offset) {
            FAILED => Err(Error::last_os_error()),
            start => {
                madvise(start, size, MADV_DONTFORK);
                Ok(std::slice::from_raw_parts_mut(start, size))
            }
        }
    }
}

/// Zeros, which a report finds by their name.
pub fn named_memory(name: &str, size: usize) -> Result<&'static mut [u8]> {
    map_chunk(&file_in_memory(name)?, size, PRIVATE)
}

fn file_in_memory(name: &str) -> Result<File> {
    let name = CString::new(name)?;
    // SAFETY: the descriptor is new.
    unsafe {
        match memfd_create(name.as_ptr(), MFD_CLOEXEC) {
            -1 => Err(Error::last_os_error()),
            descriptor => Ok(File::from_raw_fd(descriptor)),
        }
    }
}

/// The thread takes none of the program's signals.
pub fn spawn(work: fn()) -> Result<()> {
    let mut usual = [0; 16];
    pthread_sigmask(SIG_SETMASK, &[u64::MAX; 16], &mut usual);
    let thread = std::thread::Builder::new().name("warpscope".into()).spawn(work);
    pthread_sigmask(SIG_SETMASK, &usual, &mut [0; 16]);
    thread.map(drop)
}

/// How many forks lie between this process and the one that first asked.
pub fn generation() -> u32 {
    static FORKS: AtomicU32 = AtomicU32::new(0);
    static REGISTERED: Once = Once::new();
    extern "C" fn count() {
        FORKS.fetch_add(1, Ordering::Relaxed);
    }
    REGISTERED.call_once(|| _ = pthread_atfork(0, 0, count));
    FORKS.load(Ordering::Relaxed)
}

pub fn thread_id() -> u32 {
    thread_local!(static KNOWN: std::cell::Cell<Option<(u32, u32)>> = const { std::cell::Cell::new(None) });
    let known = KNOWN.get().filter(|&(of, _)| of == generation());
    // SAFETY: the call takes no arguments.
    let known = known.unwrap_or_else(|| (generation(), unsafe { syscall(SYS_GETTID) } as u32));
    KNOWN.set(Some(known));
    known.1
}

/// A value of which a forked child gets a new one, since it may have inherited the lock as held.
pub struct PerProcess<T>(AtomicPtr<(u32, Mutex<T>)>);

impl<T: Default + Send> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        loop {
            let present = self.0.load(Ordering::Acquire);
            // SAFETY: what is stored here is never freed.
            if let Some((_, value)) = unsafe { present.as_ref() }.filter(|(of, _)| *of == generation()) {
                return lock(value);
            }
            let new = Box::into_raw(Box::new((generation(), Mutex::default())));
            let _ = self.0.compare_exchange(present, new, Ordering::AcqRel, Ordering::Acquire);
        }
    }
}
