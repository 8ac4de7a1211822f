//! Follows a NaN or an infinity on paper, from where it comes about to where it is stored.

use super::{Load, Sources};
use crate::cubin::CodeOffset;
use crate::sass::Calculation;

/// Where a warp has first met a number that is not finite.
#[derive(Clone, Debug, PartialEq)]
pub struct Oddity {
    pub lane: u32,
    /// The instruction, and then each call that has led there.
    pub stack: Vec<CodeOffset>,
    pub calculation: Calculation,
    /// Where an operand that was like that already came from, if it is a load's and has not been changed.
    pub inherited_from: Option<Load>,
}

/// How a lane has come to the store that it stands at.
#[derive(Clone, Debug)]
pub struct Story {
    pub oddity: Option<Oddity>,
    /// False if the stored value is a constant, and `oddity` merely the lane's last. Libraries return a NaN so.
    pub is_traced: bool,
    /// Of the address.
    pub sources: Sources,
}

impl Calculation {
    /// Whether the result is stranger than each operand: a NaN from none, or an infinity from finite ones.
    pub fn is_birth(&self) -> bool {
        let strangeness = |value: &f64| u8::from(!value.is_finite()) + u8::from(value.is_nan());
        self.operands.iter().all(|operand| strangeness(operand) < strangeness(&self.result))
    }
}
