//! The driver dumps a lane that is in a stub as it finds it. This puts it where the program's own code has it.

use std::collections::HashMap;
use std::fs::File;
use std::mem::offset_of;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use warpscope_patch::Borrowed;

use super::Dump;
use super::rows::{DeviceRow, LaneRow, SmRow, WarpRow};
use super::sections::{Kind, Row};
use crate::error::{Error, Result};
use crate::gpu::{Gpu, Register, RegisterFile};
use crate::model::{LaneId, Pc, SmFault, Warp};

/// The last one is always true.
const PREDICATES: u8 = 7;

/// Bytes, with their place in the file.
type Edit = (usize, Vec<u8>);
type Values = Vec<(Register, u32)>;

/// Rewrites the plain dump at `path` by what is `shown` of the same moment. `borrowed` gives the program's values of
/// those among some registers that a stub has borrowed.
pub(crate) fn correct(
    path: &Path,
    shown: &dyn Gpu,
    borrowed: impl Fn(LaneId, &[Register]) -> Result<Values>,
) -> Result<()> {
    let (dump, warps) = (Dump::open(path)?, shown.warps()?);
    let name = |warp: &Warp| (warp.grid, warp.block, warp.first_thread);
    let by_name: HashMap<_, _> = warps.values().map(|warp| (name(warp), warp)).collect();
    let mut edits =
        if dump.sm_faults.is_empty() { Vec::new() } else { dump.edits_of_sms(&shown.sm_faults()?) };
    for dumped in dump.warps.values() {
        let Some(warp) = by_name.get(&name(dumped)) else { continue };
        edits.extend(dump.edits_of_warp(dumped, warp, &borrowed)?);
    }
    drop(dump);
    let write = |file: File| edits.iter().try_for_each(|(at, bytes)| file.write_all_at(bytes, *at as u64));
    let written = File::options().write(true).open(path).and_then(write);
    written.map_err(|error| Error::File { path: path.to_owned(), problem: error.into() })
}

/// `None` if the row is too short to have that field.
fn edit_of_pc(row: Range<usize>, field: usize, pc: Pc) -> Option<Edit> {
    (field + size_of::<Pc>() <= row.len()).then(|| (row.start + field, pc.0.to_le_bytes().into()))
}

impl Dump {
    fn edits_of_sms(&self, faults: &[SmFault]) -> Vec<Edit> {
        let mut edits = Vec::new();
        for (parent, device) in self.sections.rows::<DeviceRow>(self.sections.all(Kind::Devices).first()) {
            for (row, sm) in self.sections.children::<SmRow>(Kind::Sms, parent) {
                let fault = faults.iter().find(|it| (it.device.0, it.sm) == (device.id, sm.id));
                let Some(pc) = fault.and_then(|it| it.fault.pc).filter(|_| sm.has_error_pc != 0) else {
                    continue;
                };
                let place = self.sections.place_of_row(Kind::Sms, parent, row);
                edits.extend(edit_of_pc(place, offset_of!(SmRow, error_pc), pc));
            }
        }
        edits
    }

    fn edits_of_warp(
        &self,
        dumped: &Warp,
        shown: &Warp,
        borrowed: impl Fn(LaneId, &[Register]) -> Result<Values>,
    ) -> Result<Vec<Edit>> {
        let ((block_row, warp_row), mut edits) = (self.warp_rows[&dumped.id], Vec::new());
        if let [Some(_), Some(pc)] = [dumped, shown].map(|warp| warp.fault?.pc) {
            let place = self.sections.place_of_row(Kind::Warps, block_row, warp_row);
            edits.extend(edit_of_pc(place, offset_of!(WarpRow, error_pc), pc));
        }
        for (row, LaneRow { lane: index, pc, .. }) in self.sections.children(Kind::Lanes, warp_row) {
            if shown.valid.contains(index) && shown.pcs[index as usize] != Pc(pc) {
                let place = self.sections.place_of_row(Kind::Lanes, warp_row, row);
                edits.extend(edit_of_pc(place, offset_of!(LaneRow, pc), shown.pcs[index as usize]));
                let lane = LaneId { warp: shown.id, index };
                edits.extend(self.edits_of_registers(row, |wanted| borrowed(lane, wanted))?);
            }
        }
        Ok(edits)
    }

    fn edits_of_registers(
        &self,
        lane: Row,
        borrowed: impl Fn(&[Register]) -> Result<Values>,
    ) -> Result<Vec<Edit>> {
        let mut places = HashMap::new();
        for (kind, file, count) in [
            (Kind::Registers, RegisterFile::General, Borrowed::REGISTERS),
            (Kind::Predicates, RegisterFile::Predicate, PREDICATES),
        ] {
            let place = self.sections.child(kind, lane).map(|section| section.place()).unwrap_or_default();
            let words = place.clone().step_by(4).filter(|at| at + 4 <= place.end);
            places.extend((0..count).map(|number| Register { file, number }).zip(words));
        }
        let values = borrowed(&Vec::from_iter(places.keys().copied()))?;
        Ok(values.into_iter().map(|(it, value)| (places[&it], value.to_le_bytes().into())).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::LaneMask;

    /// A real dump stands for the GPU as it is shown, and a copy with other pcs and registers for what the driver wrote.
    #[test]
    fn lanes_and_faults_in_stubs_are_put_back() {
        const STUB: Pc = Pc(0x7f00_0060_0330);
        for name in ["smooth-odd", "fault-wild"] {
            let packed = format!("{}/../tests/dumps/{name}.nvcudmp.xz", env!("CARGO_MANIFEST_DIR"));
            let original = crate::file::unpack(packed.as_ref()).unwrap();
            let shown = Dump::parse(original.clone()).unwrap();
            let warp = shown.warps.values().max_by_key(|warp| warp.fault.is_some()).unwrap();
            let mut in_stub = warp.clone();
            in_stub.pcs.iter_mut().step_by(2).for_each(|pc| *pc = STUB);
            let mut faults = shown.sm_faults.clone();
            let all_faults = faults.iter_mut().map(|it| &mut it.fault).chain(&mut in_stub.fault);
            all_faults.for_each(|fault| fault.pc = Some(STUB));
            let spoiled = |_, all: &[Register]| Ok(all.iter().map(|&it| (it, 0xbad)).collect());
            let mut damage = shown.edits_of_warp(warp, &in_stub, spoiled).unwrap();
            damage.extend(shown.edits_of_sms(&faults));
            let mut bytes = original.to_vec();
            damage.iter().for_each(|(at, new)| bytes[*at..][..new.len()].copy_from_slice(new));
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, &bytes).unwrap();

            let as_written = Dump::parse(bytes.into()).unwrap();
            let first =
                |dump: &Dump, file| dump.registers(warp.id, LaneMask::only(0), file, 0..1).unwrap()[0];
            assert_eq!((&as_written.warps[&warp.id], &as_written.sm_faults), (&in_stub, &faults));
            assert_eq!(
                [RegisterFile::General, RegisterFile::Predicate].map(|it| first(&as_written, it)),
                [0xbad; 2]
            );

            let borrowed = |lane: LaneId, all: &[Register]| {
                let read = |&it: &Register| {
                    let numbers = it.number..it.number + 1;
                    Ok((it, shown.registers(lane.warp, LaneMask::only(lane.index), it.file, numbers)?[0]))
                };
                all.iter().map(read).collect()
            };
            correct(file.path(), &shown, borrowed).unwrap();
            assert!(std::fs::read(&file).unwrap() == original, "{name}");
        }
    }
}
