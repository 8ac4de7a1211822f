//! The floating-point formats that are narrower than `float`.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Narrow {
    Half,
    BFloat16,
    E4M3,
    E5M2,
}

impl Narrow {
    /// The format behind a class of CUDA, PyTorch or CUTLASS, and how many numbers the class packs.
    pub fn of_class(name: &str) -> Option<(Self, u64)> {
        Some(match name.rsplit("::").next()? {
            "__half" | "half" | "Half" | "half_t" => (Self::Half, 1),
            "__nv_bfloat16" | "nv_bfloat16" | "BFloat16" | "bfloat16_t" => (Self::BFloat16, 1),
            "__nv_fp8_e4m3" | "Float8_e4m3fn" => (Self::E4M3, 1),
            "__nv_fp8_e5m2" | "Float8_e5m2" => (Self::E5M2, 1),
            "__nv_fp8x2_e4m3" => (Self::E4M3, 2),
            "__nv_fp8x2_e5m2" => (Self::E5M2, 2),
            "__nv_fp8x4_e4m3" => (Self::E4M3, 4),
            "__nv_fp8x4_e5m2" => (Self::E5M2, 4),
            _ => return None,
        })
    }

    pub fn size(self) -> u8 {
        if matches!(self, Self::Half | Self::BFloat16) { 2 } else { 1 }
    }

    /// Exact: a `float` can hold every value of these formats.
    pub fn decode(self, bits: u16) -> f32 {
        let (exponent_bits, fraction_bits) = match self {
            Self::BFloat16 => return f32::from_bits(u32::from(bits) << 16),
            Self::Half => (5, 10),
            Self::E4M3 => (4, 3),
            Self::E5M2 => (5, 2),
        };
        let (top_exponent, top_fraction) = ((1 << exponent_bits) - 1, (1 << fraction_bits) - 1);
        let (exponent, fraction) = (i32::from(bits) >> fraction_bits & top_exponent, bits & top_fraction);
        let scaled = |digits: u16, exponent: i32| {
            let power = exponent - top_exponent / 2 - fraction_bits;
            f32::from(digits) * f32::from_bits(((power + 127) as u32) << 23)
        };
        let magnitude = match (exponent == top_exponent, self) {
            // E4M3 gives up infinity, and all NaNs but one, for range.
            (true, Self::E4M3) if fraction == top_fraction => f32::NAN,
            (true, Self::Half | Self::E5M2) if fraction == 0 => f32::INFINITY,
            (true, Self::Half | Self::E5M2) => f32::NAN,
            _ if exponent == 0 => scaled(fraction, 1),
            _ => scaled(fraction | 1 << fraction_bits, exponent),
        };
        if bits >> (exponent_bits + fraction_bits) & 1 == 1 { -magnitude } else { magnitude }
    }
}

#[cfg(test)]
mod tests {
    use super::Narrow::*;

    #[test]
    fn known_values() {
        let known = [
            (Half, 0x3c00, 1.0),
            (Half, 0xc000, -2.0),
            (Half, 0x7bff, 65504.0),
            (Half, 0x0001, 1.0 / 16_777_216.0),
            (Half, 0xfc00, f32::NEG_INFINITY),
            (BFloat16, 0x4049, 3.140625),
            (BFloat16, 0x7f80, f32::INFINITY),
            (E4M3, 0x38, 1.0),
            (E4M3, 0x78, 256.0),
            (E4M3, 0xfe, -448.0),
            (E4M3, 0x01, 1.0 / 512.0),
            (E5M2, 0x7b, 57344.0),
            (E5M2, 0x01, 1.0 / 65536.0),
            (E5M2, 0x7c, f32::INFINITY),
        ];
        for (format, bits, value) in known {
            assert_eq!(format.decode(bits), value, "{format:?} {bits:#x}");
        }
        for (format, bits) in [(Half, 0x7e00), (BFloat16, 0x7fc0), (E4M3, 0x7f), (E4M3, 0xff), (E5M2, 0x7d)] {
            assert!(format.decode(bits).is_nan(), "{format:?} {bits:#x}");
        }
    }

    #[test]
    fn finite_values_rise_with_their_bits_and_mirror_with_the_sign() {
        for (format, largest) in [(Half, 0x7bff), (BFloat16, 0x7f7f), (E4M3, 0x7e), (E5M2, 0x7b)] {
            let sign = 1 << (format.size() * 8 - 1);
            for bits in 1..=largest {
                assert!(format.decode(bits - 1) < format.decode(bits));
                assert_eq!(format.decode(bits | sign), -format.decode(bits));
            }
        }
    }

    #[test]
    fn e5m2_is_the_upper_byte_of_a_half() {
        for bits in 0..=0xff {
            assert_eq!(E5M2.decode(bits).to_bits(), Half.decode(bits << 8).to_bits());
        }
    }
}
