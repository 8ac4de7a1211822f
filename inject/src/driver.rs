//! What we ask the driver.

use std::borrow::Cow;
use std::ffi::{CStr, c_char};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::contexts::asked;
use crate::sys::{self, Library};

/// `None` in a driver that lacks it.
///
/// # Safety
/// `F` is its type in the driver's header.
pub unsafe fn function<F>(name: &CStr) -> Option<F> {
    // SAFETY: the caller's promise.
    unsafe { Library::loaded(c"libcuda.so.1")?.get(name) }
}

/// Declares functions of `cuda.h`. Each gives the driver's status, or 801, "not supported", if the driver lacks it.
macro_rules! calls {
    ($($visibility:vis fn $ours:ident = $name:literal($($argument:ident: $kind:ty),*);)*) => {$(
        $visibility fn $ours($($argument: $kind),*) -> u32 {
            type Function = extern "C" fn($($kind),*) -> u32;
            // SAFETY: the type is that of the driver's header.
            static FOUND: std::sync::LazyLock<Option<Function>> = std::sync::LazyLock::new(|| unsafe { $crate::driver::function($name) });
            FOUND.map_or(801, |function| function($($argument),*))
        }
    )*};
}
pub(crate) use calls;

calls! {
    fn get_kernel_name = c"cuKernelGetName"(name: &mut *const c_char, kernel: u64);
    fn get_function_name = c"cuFuncGetName"(name: &mut *const c_char, function: u64);
    fn get_kernel_parameter = c"cuKernelGetParamInfo"(kernel: u64, index: usize, offset: &mut usize, size: &mut usize);
    fn get_function_parameter = c"cuFuncGetParamInfo"(function: u64, index: usize, offset: &mut usize, size: &mut usize);
    fn get_device = c"cuCtxGetDevice"(device: &mut i32);
    fn get_pointer_attribute = c"cuPointerGetAttribute"(value: &mut i32, attribute: u32, pointer: u64);
}

/// The runtime passes kernels, and other callers pass functions.
pub struct Kernel {
    handle: u64,
    pub is_function: bool,
    /// It lives as long as the kernel.
    pub name: *const c_char,
}

impl Kernel {
    pub fn of(handle: u64) -> Option<Self> {
        // The driver logs each call that fails, so the one that last worked is tried first.
        static WAS_FUNCTION: AtomicBool = AtomicBool::new(false);
        let first = WAS_FUNCTION.load(Ordering::Relaxed);
        let kernel = Self::of_kind(handle, first).or_else(|| Self::of_kind(handle, !first))?;
        WAS_FUNCTION.store(kernel.is_function, Ordering::Relaxed);
        Some(kernel)
    }

    pub fn of_kind(handle: u64, is_function: bool) -> Option<Self> {
        let mut name = std::ptr::null();
        let status = (if is_function { get_function_name } else { get_kernel_name })(&mut name, handle);
        (status == 0 && !name.is_null()).then_some(Self { handle, is_function, name })
    }

    /// Its bytes among those of all parameters.
    pub fn parameter(&self, index: usize) -> Option<Range<usize>> {
        let (mut offset, mut size) = (0, 0);
        let ask = if self.is_function { get_function_parameter } else { get_kernel_parameter };
        (ask(self.handle, index, &mut offset, &mut size) == 0).then(|| offset..offset.saturating_add(size))
    }
}

pub fn name_of<'a>(kernel: u64) -> Cow<'a, str> {
    // SAFETY: the kernel is being launched.
    Kernel::of(kernel).map(|it| unsafe { sys::text(it.name) }).unwrap_or_default()
}

pub fn current_device() -> Option<i32> {
    asked(get_device)
}

pub fn device_of(pointer: u64) -> Option<i32> {
    const DEVICE_ORDINAL: u32 = 9;
    asked(|device| get_pointer_attribute(device, DEVICE_ORDINAL, pointer))
}
