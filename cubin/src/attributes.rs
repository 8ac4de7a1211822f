//! The records of `.nv.info`, which every cubin has, with or without debug information.

use std::collections::HashMap;

use gimli::Reader as _;

use crate::{Reader, reader};

/// A kernel parameter's place in constant bank 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter {
    pub offset: u32,
    pub size: u32,
}

const PARAMETER_AREA: u8 = 0x0a;
const PARAMETER: u8 = 0x17;
/// Every parameter of a kernel whose parameters take more than 4 KB is of this kind.
const LARGE_PARAMETER: u8 = 0x45;
pub(crate) const REGISTER_COUNT: u8 = 0x2f;
pub(crate) const FRAME_SIZE: u8 = 0x11;
pub(crate) const STACK_SIZE: u8 = 0x12;

/// The attributes that carry a payload, up to the first damaged record.
fn records(section: &[u8]) -> impl Iterator<Item = (u8, Reader<'_>)> {
    const HAS_PAYLOAD: u8 = 4;
    let mut input = reader(section);
    std::iter::from_fn(move || {
        loop {
            let (format, attribute) = (input.read_u8().ok()?, input.read_u8().ok()?);
            let size = input.read_u16().ok()?;
            if format == HAS_PAYLOAD {
                return Some((attribute, input.split(size.into()).ok()?));
            }
        }
    })
}

/// The parameters that a kernel's own `.nv.info.NAME` section describes, in order.
pub(crate) fn parameters(section: &[u8]) -> Vec<Parameter> {
    let field = |payload: &Reader, at: usize| payload.range_from(at.min(payload.len())..).read_u16().ok();
    let base =
        records(section).find(|record| record.0 == PARAMETER_AREA).and_then(|record| field(&record.1, 4));
    let mut found: Vec<_> = records(section)
        .filter_map(|(attribute, payload)| {
            let size = match attribute {
                PARAMETER => field(&payload, 10)? >> 2,
                LARGE_PARAMETER => field(&payload, 8)?,
                _ => return None,
            };
            Some(Parameter { offset: u32::from(base?) + u32::from(field(&payload, 6)?), size: size.into() })
        })
        .collect();
    found.sort_by_key(|parameter| parameter.offset);
    found
}

/// The number that each function has for `attribute`, by its symbol's index, from the cubin's `.nv.info` section.
pub(crate) fn of_functions(section: &[u8], attribute: u8) -> HashMap<usize, u32> {
    let counts = records(section).filter(|record| record.0 == attribute);
    counts
        .filter_map(|(_, mut payload)| Some((payload.read_u32().ok()? as usize, payload.read_u32().ok()?)))
        .collect()
}
