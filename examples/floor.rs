//! The driver's own floor for the jobs of `scripts/bench`: the calls that any debugger must make, with no gdb.
//!
//! usage: floor (stop | step | read) FILE:LINE PROGRAM..., floor run PROGRAM..., or floor attach PID

use std::ffi::OsString;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use warpscope_debugger::backend::host::{Launch, Streams, Tid};
use warpscope_debugger::backend::{Gpu, LaneId, Live, RegisterFile, worker};
use warpscope_debugger::{Mode, Progress, Resume, Session, Stop, Target};

const STEPS: usize = 60;

/// The session, and when the program last loaded code.
fn run_to(place: Option<&str>, command: &[&str]) -> Result<(Session, Instant)> {
    let mut words = command.iter().map(OsString::from);
    let launch = Launch::new(words.next().context("name a program")?, words.collect(), Streams::Inherited);
    let mut session = Session::open(&Target::Program(launch), false)?;
    let spot = place.map(str::parse).transpose().map_err(anyhow::Error::msg)?;
    session.break_at(spot.map(|spot| (spot, Mode::OncePerLaunch)));
    session.resume(Resume::everything())?;
    let mut loaded = Instant::now();
    loop {
        match session.advance(&|_, _| true)? {
            Progress::Stopped(stop @ Stop::Host(..)) => session.resume(Resume::everything_after(&stop))?,
            Progress::Stopped(stop) => {
                println!("floor: {stop:?}");
                return Ok((session, loaded));
            }
            Progress::CodeChanged { .. } => loaded = Instant::now(),
            Progress::Waiting => {
                let live = live_of(&session)?;
                let event = live.wait_for_event(Instant::now() + Duration::from_secs(60))?;
                live.postpone(event.context("nothing happened for a minute")?);
            }
            _ => {}
        }
    }
}

fn live_of(session: &Session) -> Result<&Live> {
    Ok(session.live().context("the program is not live")?)
}

/// One operation for each line, and a look at where it has led.
fn step(live: &Live) -> Result<()> {
    let warp = live.warps()?.values().find(|warp| warp.is_broken).context("no warp has stopped")?.clone();
    live.set_gpu_breakpoint(warp.id.device, warp.pc(), false)?;
    let start = Instant::now();
    for _ in 0..STEPS {
        live.step_warp(LaneId { warp: warp.id, index: warp.leader() })?;
        live.warps()?;
    }
    println!("seconds={}", start.elapsed().as_secs_f64());
    Ok(())
}

/// One register of every lane.
fn read(live: &Live, since: Instant) -> Result<()> {
    for warp in live.warps()?.values() {
        live.registers(warp.id, warp.valid, RegisterFile::General, 2..3)?;
    }
    println!("seconds={}", since.elapsed().as_secs_f64());
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [worker::COMMAND, socket] => Ok(worker::run(socket.parse()?)?),
        ["run", ref command @ ..] => run_to(None, command).map(drop),
        ["stop", place, ref command @ ..] => run_to(Some(place), command).map(drop),
        ["step", place, ref command @ ..] => step(live_of(&run_to(Some(place), command)?.0)?),
        ["read", place, ref command @ ..] => {
            let (session, loaded) = run_to(Some(place), command)?;
            read(live_of(&session)?, loaded)
        }
        ["attach", pid] => {
            let session = Session::open(&Target::Pid(Tid(pid.parse()?)), false)?;
            println!("floor: {} warps", session.gpu().warps()?.len());
            Ok(live_of(&session)?.detach()?)
        }
        _ => bail!("the first lines of examples/floor.rs say how to call this"),
    }
}
