//! The library that the driver loads, through `CUDA_INJECTION64_PATH`, into each process that starts CUDA.
#![allow(unsafe_code)]

mod guard;

use std::ffi::c_int;

/// After any other answer than this, driver 580 never completes a debugger's attach.
const NO_TOOL: c_int = 0;

/// The driver calls this from `cuInit`, before it reads its own variables.
#[unsafe(no_mangle)]
pub extern "C" fn InitializeInjection() -> c_int {
    guard::ask_to_be_guarded();
    NO_TOOL
}
