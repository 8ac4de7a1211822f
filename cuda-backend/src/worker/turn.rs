//! Has the workers of a machine take turns at suspending and resuming a GPU that their programs share.
//!
//! With driver 580, a suspend that overlaps another process's suspend or resume can lose sight of running warps: the
//! call succeeds after 5 s without them, and later attaches miss them too.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

use itertools::Itertools;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};

use crate::model::PciSlot;

/// Every user of a GPU may write to it, and nothing is left behind. Each GPU has one byte of it to lock.
const CONTROL_DEVICE: &str = "/dev/nvidiactl";
/// Enough for sixteen others to suspend a full GPU. A worker that has stopped in its turn must not freeze more jobs.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_millis(1);

/// It ends when it is dropped, or with the worker.
pub(super) struct Turn {
    _locked: File,
}

impl Turn {
    /// Without a known slot, the turn is for every GPU. `None` is no reason to leave a GPU as it is.
    pub fn wait(slots: impl Iterator<Item = PciSlot>) -> Option<Self> {
        Self::wait_at(CONTROL_DEVICE.as_ref(), slots, LONGEST_WAIT)
    }

    fn wait_at(path: &Path, slots: impl Iterator<Item = PciSlot>, patience: Duration) -> Option<Self> {
        let file = File::options().write(true).open(path).ok()?;
        // One range for all of them, so that no two workers wait for each other.
        let bytes = slots.map(|slot| i64::from(slot.bus) << 8 | i64::from(slot.device)).minmax();
        let (l_start, l_len) = bytes.into_option().map_or((0, 0), |(first, last)| (first, last - first + 1));
        let (l_type, l_whence) = (libc::F_WRLCK as _, libc::SEEK_SET as _);
        let lock = libc::flock { l_type, l_whence, l_start, l_len, l_pid: 0 };
        let deadline = Instant::now() + patience;
        loop {
            match fcntl(&file, FcntlArg::F_OFD_SETLK(&lock)) {
                Ok(_) => return Some(Self { _locked: file }),
                Err(Errno::EAGAIN) if Instant::now() < deadline => std::thread::sleep(RETRY_AFTER),
                Err(error) => {
                    tracing::warn!("going on without a turn at the GPU: {error}");
                    return None;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_buses(file: &Path, buses: &[u32], patience: Duration) -> Option<Turn> {
        Turn::wait_at(file, buses.iter().map(|&bus| PciSlot { bus, device: 0 }), patience)
    }

    #[test]
    fn a_turn_keeps_out_only_those_who_may_need_the_same_gpu() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let is_free = |buses: &[u32]| on_buses(file.path(), buses, Duration::ZERO).is_some();
        let _turn = on_buses(file.path(), &[0x3b], Duration::ZERO).unwrap();
        assert!(!is_free(&[0x3b]) && !is_free(&[0x5e, 0x3b]) && !is_free(&[]));
        assert!(is_free(&[0x3a]) && is_free(&[0x3c, 0x5e]));
    }

    #[test]
    fn everyone_gets_a_turn_and_has_it_alone() {
        let (file, gpu) = (tempfile::NamedTempFile::new().unwrap(), std::sync::Mutex::new(()));
        let take_turn = || {
            let _turn = on_buses(file.path(), &[1], Duration::from_secs(60)).unwrap();
            let _alone = gpu.try_lock().unwrap();
            std::thread::yield_now();
        };
        std::thread::scope(|scope| {
            (0..8).for_each(|_| _ = scope.spawn(|| (0..50).for_each(|_| take_turn())))
        });
    }
}
