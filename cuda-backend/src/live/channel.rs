//! Starts a worker and talks to it, with a deadline on every answer.

use std::io::{ErrorKind, Read};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use bytes::Bytes;
use memmap2::{Advice, MmapMut};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde::de::DeserializeOwned;

use super::protocol::{self, GpuRequest, Message, Notice, Request};
use crate::error::{Error, Result};
use crate::worker;

/// The slowest call measured, attaching to PyTorch, takes about a second.
const DEADLINE: Duration = Duration::from_secs(60);
/// The driver reads memory at 125 MB/s, and a GPU can have 140 GB.
const CORE_DUMP_DEADLINE: Duration = Duration::from_secs(3600);
/// A worker that has to wait for a stuck thread is left to do so.
const LONGEST_EXIT: Duration = Duration::from_secs(2);
const TUNABLES: &str = "GLIBC_TUNABLES";
/// The driver's library copies each module many times. With NCCL's, fresh small pages for that cost a third of a second.
const HUGE_PAGES_REUSED: &str = "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.arena_max=1:\
                                 glibc.malloc.trim_threshold=1073741824";

pub(super) struct Channel {
    socket: UnixStream,
    worker: Child,
    deadline: Duration,
    /// Whether killing the worker, and with it the program, is a fitting way out of a stuck call.
    owns_program: bool,
    /// Once an answer is missing, later ones cannot be matched with their requests.
    failure: Option<Error>,
}

fn lost(error: impl ToString) -> Error {
    Error::Worker(error.to_string())
}

impl Channel {
    pub fn open(owns_program: bool) -> Result<Self> {
        // Another thread's worker must not inherit this one's socket.
        static SPAWNING: Mutex<()> = Mutex::new(());
        let _alone = SPAWNING.lock();
        let (socket, workers_end) = UnixStream::pair().map_err(lost)?;
        // The standard streams are the program's, so the socket goes by its number.
        fcntl(&workers_end, FcntlArg::F_SETFD(FdFlag::empty())).map_err(lost)?;
        let mut command = Command::new(std::env::current_exe().map_err(lost)?);
        command.arg(worker::COMMAND).arg(workers_end.as_raw_fd().to_string());
        command.args(worker::LOG.get().into_iter().flat_map(|log| ["--log".as_ref(), log.as_os_str()]));
        if !owns_program {
            // `kill -9 %1` and `timeout -s KILL` hit a whole group, and the worker must live to resume the GPU.
            command.process_group(0);
            command.env(TUNABLES, std::env::var_os(TUNABLES).unwrap_or(HUGE_PAGES_REUSED.into()));
        }
        let worker = command.spawn().map_err(lost)?;
        Ok(Self { socket, worker, deadline: Duration::ZERO, owns_program, failure: None })
    }

    pub fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    /// Notices that come before the answer are added to `notices`.
    pub fn ask<T: DeserializeOwned>(&mut self, request: &Request, notices: &mut Vec<Notice>) -> Result<T> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let deadline = if matches!(request, Request::Gpu(GpuRequest::CoreDump(_))) {
            CORE_DUMP_DEADLINE
        } else {
            DEADLINE
        };
        if std::mem::replace(&mut self.deadline, deadline) != deadline {
            self.socket.set_read_timeout(Some(deadline)).map_err(lost)?;
        }
        protocol::send(&self.socket, request).map_err(|error| self.give_up(lost(error)))?;
        loop {
            match self.receive()? {
                Message::Reply(bytes) => return postcard::from_bytes(&bytes).map_err(lost)?,
                Message::Notice(notice) => notices.push(notice),
            }
        }
    }

    pub fn is_readable(&self, within: Duration) -> bool {
        let milliseconds =
            PollTimeout::try_from(within.as_micros().div_ceil(1000)).unwrap_or(PollTimeout::MAX);
        poll(&mut [PollFd::new(self.as_fd(), PollFlags::POLLIN)], milliseconds) == Ok(1)
    }

    /// Does not wait.
    pub fn next_notice(&mut self) -> Result<Option<Notice>> {
        self.failure.clone().map_or(Ok(()), Err)?;
        if !self.is_readable(Duration::ZERO) {
            return Ok(None);
        }
        match self.receive()? {
            Message::Notice(notice) => Ok(Some(notice)),
            Message::Reply(_) => Err(self.give_up(lost("it answered without being asked"))),
        }
    }

    /// The bytes that follow an answer.
    pub fn receive_enclosure(&mut self, size: usize) -> Result<Bytes> {
        let read = MmapMut::map_anon(size).and_then(|mut bytes| {
            let _ = bytes.advise(Advice::HugePage);
            self.socket.read_exact(&mut bytes).map(|()| Bytes::from_owner(bytes))
        });
        read.map_err(|error| self.give_up_reading(error))
    }

    fn receive(&mut self) -> Result<Message> {
        protocol::receive(&self.socket).map_err(|error| self.give_up_reading(error))
    }

    fn give_up_reading(&mut self, error: std::io::Error) -> Error {
        self.give_up(match error.kind() {
            ErrorKind::WouldBlock => {
                Error::Timeout { task: "answer".into(), seconds: self.deadline.as_secs() }
            }
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => lost("it was killed or has crashed"),
            _ => lost(error),
        })
    }

    /// The end of its input makes the worker let go of the program. It then closes its own end.
    pub fn hang_up(&self) {
        let _ = self.socket.shutdown(Shutdown::Write);
    }

    pub fn close(&mut self) {
        self.hang_up();
        while self.failure.is_none() && self.receive().is_ok() {}
        let deadline = Instant::now() + LONGEST_EXIT;
        while self.worker.try_wait().is_ok_and(|end| end.is_none()) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    fn give_up(&mut self, error: Error) -> Error {
        // An attached job still has our breakpoints in it. Its worker takes them out, and then ends.
        let _ = self.socket.shutdown(Shutdown::Both);
        if self.owns_program {
            let _ = self.worker.kill();
        }
        self.failure.insert(error).clone()
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.close();
    }
}
