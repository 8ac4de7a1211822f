//! The quick way through a stub that only looks for NaNs. A job stores billions of numbers, and nearly all are finite.

use warpscope_cubin::sass::Real;

use super::{Assembler, Borrowed, WORD};
use crate::code::{Kind, Outcomes};
use crate::encoding::{Register, Sass, ZERO};
use crate::generate::from_stack;

/// The first of a number's registers, and its format. A register of halves stands for both.
pub type Number = (u8, Real);

impl Assembler {
    /// Sets P0 if any active lane may have a NaN or an infinity among `numbers`. It needs only [`WORD`].
    ///
    /// Zero times a number is NaN exactly if the number is not finite, and a sum of such products keeps some bit set.
    pub(super) fn suspect(&mut self, numbers: &[Number]) {
        // The upper word of a double that is not finite is such a float too.
        let words = numbers.iter().map(|&(first, format)| match format {
            Real::Double => (Register(first).high(), Real::Float),
            _ => (Register(first), format),
        });
        let mut words = Vec::from_iter(words);
        // WORD goes first, before it has the sum.
        words.sort_by_key(|&(register, _)| register);
        words.dedup();
        let mut sum = ZERO;
        for (register, format) in words {
            if register == WORD {
                self.emit(from_stack(WORD, Borrowed::home_of(WORD.0)));
            }
            self.emit(Sass::MultiplyAddReals(WORD, [register, ZERO, sum], format));
            sum = WORD;
        }
        let outcomes = Outcomes::DIFFERENT;
        self.emit(Sass::Compare { from: [sum, ZERO], of: Kind::U32, outcomes, is_upper: false });
        self.emit(Sass::VoteAny);
    }
}
