//! Steers the sockets of NVIDIA's debugger library. What the executable defines goes before the C library's own.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use libc::{sockaddr, sockaddr_in, sockaddr_in6, sockaddr_un, socklen_t};

/// Off in a process that does not load the library, where `serve --listen` means what it says.
static IS_ENFORCED: AtomicBool = AtomicBool::new(false);

pub(super) fn keep_on_loopback() {
    IS_ENFORCED.store(true, Ordering::Relaxed);
}

/// The name of an abstract socket, on which a program gives out the descriptor of its unified memory.
#[derive(Clone, Copy)]
pub(crate) struct MemorySocket {
    /// The inode of the program's PID namespace, and its PID there.
    pub namespace: u64,
    pub pid: i32,
}

const MEMORY_SOCKET: &str = "cuda-uvmfd-";
static PROGRAMS_SOCKET: OnceLock<MemorySocket> = OnceLock::new();

impl MemorySocket {
    pub fn name(self) -> String {
        format!("{MEMORY_SOCKET}{}-{}", self.namespace, self.pid)
    }

    /// The library looks the namespace up in our `/proc`, where that PID is another process. It crashes if it then
    /// cannot connect, and so does the program.
    pub fn correct_connections(self) {
        let _ = PROGRAMS_SOCKET.set(self);
    }

    fn correction_of(self, path: &[u8]) -> Option<Vec<u8>> {
        let rest = path.strip_prefix(b"\0")?.strip_prefix(MEMORY_SOCKET.as_bytes())?;
        rest.ends_with(format!("-{}\0", self.pid).as_bytes())
            .then(|| format!("\0{}\0", self.name()).into_bytes())
    }
}

/// # Safety
///
/// `address` points at `length` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn connect(socket: c_int, address: *const sockaddr, length: socklen_t) -> c_int {
    let family = (libc::AF_UNIX as libc::sa_family_t).to_ne_bytes();
    let is_readable = !address.is_null() && length as usize <= size_of::<sockaddr_un>();
    let correct = |wanted: &MemorySocket| {
        // SAFETY: the caller's promise.
        let bytes = unsafe { std::slice::from_raw_parts(address.cast::<u8>(), length as usize) };
        Some([&family[..], &wanted.correction_of(bytes.strip_prefix(&family)?)?].concat())
    };
    let corrected = PROGRAMS_SOCKET.get().filter(|_| is_readable).and_then(correct);
    let (address, length) =
        corrected.as_ref().map_or((address, length as usize), |it| (it.as_ptr().cast(), it.len()));
    // SAFETY: either is as long as it is said to be.
    unsafe { libc::syscall(libc::SYS_connect, socket, address, length) as c_int }
}

/// The library binds a TCP port on every interface, and no attach completes if that is refused. This keeps it
/// on loopback.
///
/// # Safety
///
/// `address` points at `length` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn bind(socket: c_int, address: *const sockaddr, length: socklen_t) -> c_int {
    let fits = |size| IS_ENFORCED.load(Ordering::Relaxed) && !address.is_null() && length as usize >= size;
    // SAFETY: each read is within `length`, and the system call reads as much of a copy as the copy has.
    unsafe {
        let call = |address: *const sockaddr, size: usize| {
            libc::syscall(libc::SYS_bind, socket, address, size) as c_int
        };
        match fits(size_of::<sockaddr>()).then(|| address.read_unaligned().sa_family.into()) {
            Some(libc::AF_INET) => {
                let mut local = address.cast::<sockaddr_in>().read_unaligned();
                local.sin_addr.s_addr = Ipv4Addr::LOCALHOST.to_bits().to_be();
                call((&raw const local).cast(), size_of_val(&local))
            }
            Some(libc::AF_INET6) if fits(size_of::<sockaddr_in6>()) => {
                let mut local = address.cast::<sockaddr_in6>().read_unaligned();
                local.sin6_addr.s6_addr = Ipv6Addr::LOCALHOST.octets();
                call((&raw const local).cast(), size_of_val(&local))
            }
            _ => call(address, length as usize),
        }
    }
}
