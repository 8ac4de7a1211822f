//! The run control of one process: breakpoints, watchpoints, steps, faults and lost hits. Only this floor moves the
//! machine.

mod absence;
mod breakpoints;
mod census;
mod children;
mod cuda_start;
mod faults;
mod filters;
mod hits;
mod host_stubs;
mod limits;
mod locations;
mod lost_hits;
mod meetings;
mod nans;
mod notice;
mod patching;
mod playback;
mod process;
mod resume;
mod settings;
mod steering;
mod step_targets;
mod stepping;
mod sweeps;
mod warp_step;
mod watchpoints;

pub use breakpoints::{Action, Breakpoint, BreakpointId, Breakpoints, Scope};
pub use cuda_start::{GUARD_VARIABLE, unstarted_cuda};
pub use filters::{Census, Counted, Filter};
pub use lost_hits::LostHits;
pub use nans::{KernelChoice, NanStops};
pub use notice::Notice;
pub use patching::{Hindrance, PATCHING_VARIABLE, UNTRIED};
pub use playback::Bookmark;
pub(crate) use process::Progress;
pub use process::{Departure, Process};
pub(crate) use resume::Condition;
pub use resume::{Refusal, Resume, Step, Stop};
pub use settings::Settings;
pub use stepping::StepKind;
pub(crate) use stepping::Stepper;
pub use watchpoints::{Watched, Watchpoint};
