//! The library that is loaded into each process of a job: by the driver, through `CUDA_INJECTION64_PATH`,
//! and by NVTX, through `NVTX_INJECTION64_PATH`.
//!
//! A panic here would end the user's job, and so nothing here may panic.
#![allow(unsafe_code)]

mod abi;
mod callers;
mod contexts;
mod detour;
mod driver;
mod entry_points;
mod guard;
mod history;
mod launch_count;
mod nvtx;
mod origin;
mod patches;
mod python;
mod record;
mod refusals;
mod stack;
mod supervisor;
mod sys;
mod trace;

use std::ffi::c_int;
use std::sync::Once;

/// After any other answer than this, driver 580 never completes a debugger's attach.
const NO_TOOL: c_int = 0;

/// The driver calls this from `cuInit`, before it reads its own variables. Under a debugger it does not, and
/// `cuda-backend/src/worker/injection.rs` stands in.
#[unsafe(no_mangle)]
pub extern "C" fn InitializeInjection() -> c_int {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        trace::start();
        if supervisor::socket().is_some() || guard::is_wanted() || *patches::IS_WANTED {
            let missed = entry_points::watch();
            history::start(&missed);
            guard::start(&missed);
            patches::start(&missed);
        }
    });
    supervisor::ask_to_be_watched();
    NO_TOOL
}
