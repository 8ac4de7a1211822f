//! What we write down is JSON, one record after another, with zeros between them.

use std::fmt::{Display, Formatter, Result, Write};
use std::sync::atomic::{Ordering, compiler_fence};
use std::time::{SystemTime, UNIX_EPOCH};

/// `record!(mark { name: Text("a"), time: 1 })` is `{"mark":{"name":"a","time":1}}`.
macro_rules! record {
    ($kind:ident { $first:ident: $first_value:expr $(, $field:ident: $value:expr)* $(,)? }) => {{
        use std::fmt::Write;
        let mut record = String::with_capacity(256);
        let _ = write!(
            record,
            concat!(
                "{{\"", stringify!($kind), "\":{{\"", stringify!($first), "\":{}",
                $(",\"", stringify!($field), "\":{}",)*
                "}}}}"
            ),
            $first_value $(, $value)*
        );
        record
    }};
}
pub(crate) use record;

/// In bytes. Mangled names of templates reach some thousands.
pub const LONGEST_TEXT: usize = 16_000;

pub struct Text<'a>(pub &'a str);

impl Display for Text<'_> {
    fn fmt(&self, out: &mut Formatter) -> Result {
        let is_special = |byte: u8| byte < b' ' || byte == b'"' || byte == b'\\';
        let mut rest = shortened(self.0, LONGEST_TEXT);
        out.write_char('"')?;
        while let Some(at) = rest.bytes().position(is_special) {
            write!(out, "{}\\u{:04x}", &rest[..at], rest.as_bytes()[at])?;
            rest = &rest[at + 1..];
        }
        write!(out, "{rest}\"")
    }
}

pub fn shortened(text: &str, bytes: usize) -> &str {
    (0..=bytes.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}

pub struct Triple(pub [u32; 3]);

impl Display for Triple {
    fn fmt(&self, out: &mut Formatter) -> Result {
        let [x, y, z] = self.0;
        write!(out, "[{x},{y},{z}]")
    }
}

pub struct OrNull<T>(pub Option<T>);

impl<T: Display> Display for OrNull<T> {
    fn fmt(&self, out: &mut Formatter) -> Result {
        match &self.0 {
            Some(value) => value.fmt(out),
            None => out.write_str("null"),
        }
    }
}

/// In nanoseconds, on CUPTI's clock.
pub fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}

/// `place` holds zeros. The process may be stopped or killed at any point, and a record without its
/// last byte is not JSON, so no reader takes a part for the whole.
pub fn put(record: &str, place: &mut [u8]) {
    if let (Some((last, most)), Some((last_place, place))) =
        (record.as_bytes().split_last(), place.get_mut(..record.len()).and_then(<[u8]>::split_last_mut))
    {
        place.copy_from_slice(most);
        compiler_fence(Ordering::SeqCst);
        *last_place = *last;
    }
}
