//! Tells a slow job from a stuck one, by letting it run between two looks.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use warpscope_backend::host::Signal;
use warpscope_backend::{Dim3, GridId, Pc, RegisterFile};
use warpscope_cubin::short_name;

use super::model::{Liveness, Verdict};
use super::nccl::is_nccls;
use crate::control::{Resume, Stop};
use crate::inspect::Machine;
use crate::job::{Event, Job};
use crate::program::SourceLocation;
use crate::{Error, Result};

/// Of each loop, this many warps have their registers compared.
const WITNESSES: usize = 8;
/// Resuming a full GPU takes longer than the usual interval, which counts from then on.
const LONGEST_START: Duration = Duration::from_secs(5);

type WarpName = (GridId, Dim3, u32);

#[derive(Default)]
struct Look {
    places: BTreeSet<(WarpName, SourceLocation)>,
    /// NCCL's warps spin through many places, so only its launches are compared.
    collectives: BTreeSet<GridId>,
    /// For each loop that is not known to poll, the pcs and registers of some of its warps.
    loops: Vec<Vec<(WarpName, Pc, Vec<u32>)>>,
}

fn look(machine: &Machine) -> Result<Look> {
    let mut look = Look::default();
    for wait_group in machine.wait_groups()? {
        let name = |warp: &warpscope_backend::Warp| (warp.grid, warp.block, warp.first_thread);
        let (group, mut witnesses) = (&wait_group.group, Vec::new());
        let (first, _) = &group.members[0];
        if machine.lane_of(first, first.leader())?.with_kernel(|it| is_nccls(&short_name(&it.name)))
            == Some(true)
        {
            look.collectives.insert(group.grid);
            continue;
        }
        look.places.extend(group.members.iter().map(|(warp, _)| (name(warp), group.places[0].clone())));
        if wait_group.repeats.is_some_and(|repeats| !repeats.is_polling) {
            for (warp, _) in group.members.iter().take(WITNESSES) {
                let lane = machine.lane_of(warp, warp.leader())?;
                let (only, count) =
                    (warpscope_backend::LaneMask::only(lane.index), lane.register_files()[0].1);
                let registers = machine.gpu().registers(warp.id, only, RegisterFile::General, 0..count)?;
                witnesses.push((name(warp), warp.pc(), registers));
            }
            look.loops.push(witnesses);
        }
    }
    Ok(look)
}

/// Lets a live job run for `time`, or until it launches a kernel. `None` if it has faulted. What the user should hear
/// of goes to `notes`.
pub fn measure_liveness(job: &mut Job, time: Duration, notes: &mut Vec<String>) -> Result<Option<Liveness>> {
    if job.machine().fault()?.is_some() {
        return Ok(None);
    }
    let before = look(job.machine())?;
    let pid = job.process.pid().ok_or(Error::ReadOnly)?;
    job.pass_signals((1..=64).map(Signal).collect())?;
    // Short kernels end while the host is stopped, so a busy job's GPU looks idle but for its launches.
    job.resume(Resume {
        until_launch: before.places.is_empty() && before.collectives.is_empty(),
        until_teardown: true,
        ..Resume::everything()
    })?;
    let mut start = Instant::now();
    let (mut has_started, mut has_launched) = (false, false);
    while let Some(event) = job.wait(start + if has_started { time } else { time.max(LONGEST_START) }) {
        match event {
            Event::Running if !std::mem::replace(&mut has_started, true) => start = Instant::now(),
            Event::Running | Event::CodeLoaded(_) => {}
            Event::Notice(notice) => notes.push(notice.sentence()),
            Event::Stopped(Stop::Failed(error) | Stop::Lost(error)) => return Err(error),
            Event::Stopped(Stop::Exited(_)) => return Err(Error::ended()),
            Event::Stopped(stop) => {
                has_launched = matches!(stop, Stop::Launching);
                break;
            }
        }
    }
    let milliseconds = start.elapsed().as_millis() as u64;
    job.focus_on(pid);
    job.process.halt()?;
    job.halt();
    let after = look(job.machine())?;
    // A warp that is back at an instruction with the same registers has got nowhere.
    let repeats = |witnesses: &Vec<_>| {
        witnesses.iter().any(|now| before.loops.iter().flatten().any(|then| then == now))
    };
    let verdict = match () {
        () if has_launched || before.places != after.places || before.collectives != after.collectives => {
            Verdict::Progressing
        }
        () if after.places.is_empty() && after.collectives.is_empty() => Verdict::Idle,
        () if after.places.is_empty() => Verdict::Waiting,
        () if after.loops.iter().all(repeats) => Verdict::Stuck,
        () => Verdict::Looping,
    };
    Ok(Some(Liveness { verdict, milliseconds }))
}
