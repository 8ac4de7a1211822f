//! The answer of `getDeviceInfo`: the device, then each SM, its warps and their lanes, but only those that
//! are both valid and changed since the last answer. Flagged attributes follow each record in bit order.

use std::collections::BTreeMap;

use bytemuck::Pod;

use crate::driver::abi::{self, DeviceInfo, InfoSizes, LaneInfo, RecordSizes, SmInfo, WarpInfo};
use crate::error::{Error, Result};
use crate::exception::Exception;
use crate::model::*;

struct Input<'a>(&'a [u8]);

/// The attributes of one record, by bit.
struct Attributes<'a>([Option<&'a [u8]>; 32]);

impl<'a> Input<'a> {
    fn take(&mut self, size: u32) -> Result<&'a [u8]> {
        self.0
            .split_off(..size as usize)
            .ok_or_else(|| Error::Garbled("the list of warps is cut short".into()))
    }

    fn record<T: Pod>(&mut self, sizes: &RecordSizes) -> Result<T> {
        prefix(self.take(sizes.record)?).ok_or_else(|| Error::Garbled("a record is too small".into()))
    }

    fn attributes(&mut self, flags: u32, sizes: &RecordSizes) -> Result<Attributes<'a>> {
        let mut found = [None; 32];
        for bit in LaneMask(flags).iter() {
            found[bit as usize] = Some(self.take(sizes.attributes[bit as usize])?);
        }
        Ok(Attributes(found))
    }
}

fn prefix<T: Pod>(bytes: &[u8]) -> Option<T> {
    bytes.get(..size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

impl Attributes<'_> {
    fn value<T: Pod>(&self, attribute: u32) -> Option<T> {
        prefix(self.0[attribute as usize]?)
    }

    /// A mask that is absent has every bit set.
    fn has_bit(&self, attribute: u32, bit: u32) -> bool {
        let is_set = |mask: &[u8]| mask.get(bit as usize / 8).is_some_and(|byte| byte >> (bit % 8) & 1 == 1);
        self.0[attribute as usize].is_none_or(is_set)
    }
}

/// Brings `warps` up to date.
pub(super) fn apply(
    warps: &mut BTreeMap<WarpId, Warp>,
    device: &Device,
    sizes: &InfoSizes,
    answer: &[u8],
    mut block_size: impl FnMut(GridId) -> Result<Dim3>,
) -> Result<()> {
    let (sm_sizes, warp_sizes, lane_sizes) = (sizes.sm, sizes.warp, sizes.lane);
    let mut input = Input(answer);
    let record: DeviceInfo = input.record(&{ sizes.device })?;
    let masks = input.attributes(record.attributes, &{ sizes.device })?;
    let is_active = |sm| masks.has_bit(abi::DEVICE_ATTRIBUTE_SM_ACTIVE_MASK, sm);
    let is_updated = |sm| masks.has_bit(abi::DEVICE_ATTRIBUTE_SM_UPDATE_MASK, sm);
    // After a step, the mask of active SMs has only the updated ones, whatever the header says.
    warps.retain(|id, _| id.device != device.id || is_active(id.sm) || !is_updated(id.sm));
    for sm in (0..device.sms).filter(|&sm| is_active(sm) && is_updated(sm)) {
        let sm_record: SmInfo = input.record(&sm_sizes)?;
        let sm_masks = input.attributes(sm_record.attributes, &sm_sizes)?;
        for slot in 0..u64::BITS {
            let id = WarpId { device: device.id, sm, slot };
            if sm_record.valid >> slot & 1 == 0 {
                warps.remove(&id);
                continue;
            }
            if sm_masks.has_bit(abi::SM_ATTRIBUTE_WARP_UPDATE_MASK, slot) {
                let pcs = warps.get(&id).map(|known| known.pcs).unwrap_or_default();
                warps
                    .insert(id, read_warp(&mut input, (&warp_sizes, &lane_sizes), id, pcs, &mut block_size)?);
            }
            if let Some(warp) = warps.get_mut(&id) {
                warp.is_broken = sm_record.broken >> slot & 1 == 1;
            }
        }
    }
    warps.retain(|_, warp| warp.valid.count() > 0);
    match input.0.len() {
        0 => Ok(()),
        extra => Err(Error::Garbled(format!("{extra} bytes follow the list of warps"))),
    }
}

fn read_warp(
    input: &mut Input,
    (warp_sizes, lane_sizes): (&RecordSizes, &RecordSizes),
    id: WarpId,
    mut pcs: [Pc; WARP_SIZE as usize],
    block_size: &mut impl FnMut(GridId) -> Result<Dim3>,
) -> Result<Warp> {
    let record: WarpInfo = input.record(warp_sizes)?;
    let attributes = input.attributes(record.attributes, warp_sizes)?;
    let valid = LaneMask(record.valid);
    for lane in valid.iter().filter(|&lane| attributes.has_bit(abi::WARP_ATTRIBUTE_LANE_UPDATE_MASK, lane)) {
        pcs[lane as usize] = Pc(input.record::<LaneInfo>(lane_sizes)?.pc);
        if record.attributes >> abi::WARP_ATTRIBUTE_LANE_ATTRIBUTES & 1 == 1 {
            let flags = bytemuck::pod_read_unaligned(input.take(4)?);
            input.attributes(flags, lane_sizes)?;
        }
    }
    let grid = GridId { device: id.device, number: record.grid };
    let exception = attributes.value(abi::WARP_ATTRIBUTE_EXCEPTION).and_then(Exception::from_code);
    Ok(Warp {
        id,
        grid,
        block: record.block,
        first_thread: block_size(grid)?.index_of(record.first_thread) as u32 / WARP_SIZE * WARP_SIZE,
        valid,
        active: LaneMask(record.active & valid.0),
        in_driver: LaneMask(attributes.value(abi::WARP_ATTRIBUTE_IN_SYSCALL_LANES).unwrap_or(0)),
        pcs,
        is_broken: false,
        fault: exception
            .map(|exception| Fault { exception, pc: attributes.value(abi::WARP_ATTRIBUTE_ERRORPC).map(Pc) }),
    })
}

#[cfg(test)]
mod tests {
    use bytemuck::{Zeroable, bytes_of};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn update(warps: &mut BTreeMap<WarpId, Warp>, answer: &[u8]) -> Result<()> {
        let record = |size: usize, first: &[u32]| {
            let mut sizes = RecordSizes { record: size as u32, attributes: [0; 32] };
            sizes.attributes[..first.len()].copy_from_slice(first);
            sizes
        };
        let sizes = InfoSizes {
            buffer: 0,
            device: record(size_of::<DeviceInfo>(), &[1, 1, 1]),
            sm: record(size_of::<SmInfo>(), &[8]),
            warp: record(size_of::<WarpInfo>(), &[4, 0, 4, 8]),
            lane: record(size_of::<LaneInfo>(), &[]),
        };
        let device =
            Device { id: DeviceId(0), name: String::new(), architecture: 90, sms: 8, warps_per_sm: 64 };
        apply(warps, &device, &sizes, answer, |_| Ok(Dim3 { x: 16, y: 4, z: 1 }))
    }

    #[test]
    fn an_answer_changes_only_what_it_lists() {
        let device = |updated: u8, active: u8| [&[0, 0, 0, 0, 3, 0, 0, 0][..], &[updated, active]].concat();
        let warp = |row, attributes| WarpInfo {
            first_thread: Dim3 { x: 0, y: row, z: 0 },
            valid: 0b11,
            active: 0b11,
            attributes,
            ..WarpInfo::zeroed()
        };
        let (lower, upper, upper_in_part) = (warp(0, 0), warp(2, 0), warp(2, 1));
        let mut warps = BTreeMap::new();
        let first = [
            &device(0xff, 0b100)[..],
            bytes_of(&SmInfo { valid: 0b101, broken: 0b100, attributes: 0 }),
            bytes_of(&lower),
            bytes_of(&[0x100u64, 0x100]),
            bytes_of(&upper),
            bytes_of(&[0x200u64, 0x200]),
        ];
        update(&mut warps, &first.concat()).unwrap();
        let only_lane_1_of_warp_2 = [
            &device(0b100, 0b100)[..],
            bytes_of(&SmInfo { valid: 0b101, broken: 0, attributes: 1 }),
            bytes_of(&0b100u64),
            bytes_of(&upper_in_part),
            bytes_of(&0b10u32),
            bytes_of(&0x210u64),
        ];
        update(&mut warps, &only_lane_1_of_warp_2.concat()).unwrap();
        update(&mut warps, &device(0, 0)).unwrap();
        let seen: Vec<_> =
            warps.values().map(|w| (w.id.sm, w.first_thread, w.pcs[0].0, w.pcs[1].0)).collect();
        assert_eq!(seen, [(2, 0, 0x100, 0x100), (2, 32, 0x200, 0x210)]);
        update(&mut warps, &device(0b100, 0)).unwrap();
        assert!(warps.is_empty());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn any_bytes_give_live_warps_or_an_error(answer in prop::collection::vec(prop_oneof![Just(0u8), any::<u8>()], 0..400)) {
            let mut warps = BTreeMap::new();
            if update(&mut warps, &answer).is_ok() {
                prop_assert!(warps.values().all(|warp| warp.id.sm < 8 && warp.valid.count() > 0));
            }
        }
    }
}
