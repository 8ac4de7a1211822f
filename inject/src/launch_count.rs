//! Counts launches for `warpscope run --stall`, in a mapping that it finds by its name.

use std::sync::LazyLock;

use crate::sys::{self, PerProcess};

pub static IS_WANTED: LazyLock<bool> = LazyLock::new(|| std::env::var_os("WARPSCOPE_STALL").is_some());

struct Count(Option<&'static mut [u8; 8]>);

impl Default for Count {
    fn default() -> Self {
        Self(sys::named_memory("warpscope-launches", 8).ok().and_then(<[u8]>::first_chunk_mut))
    }
}

pub fn add_one() {
    static COUNT: PerProcess<Count> = PerProcess::new();
    if *IS_WANTED && let Count(Some(count)) = &mut *COUNT.lock() {
        **count = u64::from_ne_bytes(**count).wrapping_add(1).to_ne_bytes();
    }
}
