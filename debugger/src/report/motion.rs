//! Tells a slow job from a stuck one, by letting it run between two looks.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use warpscope_backend::host::{self, Signal};
use warpscope_backend::{Dim3, Event, GridId, Live, Pc, RegisterFile, Watching};

use super::model::{Motion, Verdict};
use crate::place::Place;
use crate::session::Session;
use crate::{Error, Result};

/// Of each loop, this many warps have their registers compared.
const WITNESSES: usize = 8;

type WarpName = (GridId, Dim3, u32);

#[derive(Default)]
struct Look {
    places: BTreeSet<(WarpName, Place)>,
    /// For each loop that is not known to poll, the pcs and registers of some of its warps.
    loops: Vec<Vec<(WarpName, Pc, Vec<u32>)>>,
}

impl Session {
    fn look(&self) -> Result<Look> {
        let mut look = Look::default();
        for standstill in self.standstills()? {
            let name = |warp: &warpscope_backend::Warp| (warp.grid, warp.block, warp.first_thread);
            let (group, mut witnesses) = (&standstill.group, Vec::new());
            look.places.extend(group.members.iter().map(|(warp, _)| (name(warp), group.places[0].clone())));
            if standstill.repeats.is_some_and(|repeats| !repeats.is_polling) {
                for (warp, _) in group.members.iter().take(WITNESSES) {
                    let lane = self.lane_of(warp, warp.leader())?;
                    let (only, count) =
                        (warpscope_backend::LaneMask::only(lane.index), lane.register_files()[0].1);
                    let registers = self.gpu().registers(warp.id, only, RegisterFile::General, 0..count)?;
                    witnesses.push((name(warp), warp.pc(), registers));
                }
                look.loops.push(witnesses);
            }
        }
        Ok(look)
    }

    /// Lets a live job run for `time`, or until it launches a kernel. The next report says what it did.
    pub fn watch_motion(&mut self, time: Duration) -> Result<()> {
        let live = self.live().cloned().ok_or(Error::ReadOnly)?;
        if self.fault()?.is_some() {
            return Ok(());
        }
        let before = self.look()?;
        let (has_launched, elapsed) = self.run_briefly(&live, time, before.places.is_empty())?;
        let after = self.look()?;
        // A warp that is back at an instruction with the same registers has got nowhere.
        let repeats = |witnesses: &Vec<_>| {
            witnesses.iter().any(|now| before.loops.iter().flatten().any(|then| then == now))
        };
        let verdict = match () {
            () if has_launched || before.places != after.places => Verdict::Progressing,
            () if after.places.is_empty() => Verdict::Idle,
            () if after.loops.iter().all(repeats) => Verdict::Stuck,
            () => Verdict::Looping,
        };
        self.motion = Some(Motion { verdict, milliseconds: elapsed.as_millis() as u64 });
        Ok(())
    }

    /// Short kernels end while the host is stopped, so a busy job's GPU looks idle but for its launches.
    fn run_briefly(
        &mut self,
        live: &Live,
        time: Duration,
        watches_launches: bool,
    ) -> Result<(bool, Duration)> {
        live.watch(Watching { launches: watches_launches, ..Watching::default() })?;
        live.pass_signals(&(1..=64).map(Signal).collect::<Vec<_>>())?;
        self.forget_readings();
        live.resume_gpu()?;
        live.resume_host(&host::Resume { actions: Vec::new(), others: true })?;
        let (start, mut has_launched) = (Instant::now(), false);
        while let Some(event) = live.wait_for_event(start + time)? {
            match event {
                Event::Launch { .. } => has_launched = true,
                Event::Changed { unloaded, is_held, ends_context, .. } => {
                    unloaded.into_iter().for_each(|module| self.code.borrow_mut().forget(module));
                    if has_launched {
                        live.watch(Watching::default())?;
                    }
                    is_held.then(|| live.release()).transpose()?;
                    if has_launched || ends_context {
                        break;
                    }
                }
                Event::Host(host::Event::Exited(_)) => {
                    return Err(Error::Host {
                        message: "the program has ended".into(),
                        is_wrong_call: false,
                    });
                }
                _ => break,
            }
        }
        let elapsed = start.elapsed();
        live.stop_host()?;
        live.watch(Watching::default())?;
        Ok((has_launched, elapsed))
    }
}
