//! The core dumps that the driver writes.

mod correction;
mod rows;
mod sections;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use bytes::Bytes;

pub(crate) use self::correction::correct;
use self::rows::{BacktraceRow, BlockRow, ContextRow, DeviceRow, GridRow, LaneRow, SmRow, WarpRow};
pub(crate) use self::sections::{HEADER_SIZE, table_size, table_start};
use self::sections::{Kind, Row, Section, Sections};
use crate::error::{Error, FileProblem, Result};
use crate::exception::Exception;
use crate::file::unpack;
use crate::gpu::{Gpu, Image, Memory, RegisterFile, Warps, is_usual_allocation};
use crate::model::*;

/// A GPU as it was when the driver wrote a core dump.
#[derive(Default)]
pub struct Dump {
    sections: Sections,
    devices: Vec<Device>,
    device_rows: HashMap<DeviceId, DeviceRow>,
    contexts: Vec<Context>,
    modules: Vec<Module>,
    module_rows: HashMap<ModuleId, Row>,
    grids: HashMap<GridId, (Grid, Row, u64)>,
    sm_faults: Vec<SmFault>,
    warps: Warps,
    /// The rows of each warp's block and of the warp itself.
    warp_rows: HashMap<WarpId, (Row, Row)>,
    /// Only those that are not their launch's.
    cluster_sizes: HashMap<(GridId, Dim3), Dim3>,
    /// By start address.
    global_memory: BTreeMap<u64, Section>,
}

impl Dump {
    /// Opens a plain or a compressed dump.
    pub fn open(path: &Path) -> Result<Self> {
        unpack(path).and_then(Self::parse).map_err(|problem| Error::File { path: path.to_owned(), problem })
    }

    pub fn parse(file: Bytes) -> std::result::Result<Self, FileProblem> {
        let sections = Sections::parse(file)?;
        let allocations =
            [Kind::GlobalMemory, Kind::ManagedMemory].iter().flat_map(|&kind| sections.all(kind));
        let global_memory = allocations.map(|section| (section.address, *section)).collect();
        let mut dump = Self { global_memory, sections, ..Self::default() };
        let devices: Vec<(Row, DeviceRow)> =
            dump.sections.rows(dump.sections.all(Kind::Devices).first()).collect();
        if devices.is_empty() {
            return Err(FileProblem::Damaged("it lists no device".into()));
        }
        for (row, device) in devices {
            let id = DeviceId(device.id);
            dump.device_rows.insert(id, device);
            let device = Device {
                id,
                name: dump.sections.string(device.name),
                architecture: device.major.wrapping_mul(10).wrapping_add(device.minor),
                sms: device.sms,
                warps_per_sm: device.warps_per_sm,
            };
            dump.devices.push(device.checked().map_err(FileProblem::Absurd)?);
            dump.add_launches(id, row);
            dump.add_warps(id, row)?;
        }
        Ok(dump)
    }

    fn add_launches(&mut self, device: DeviceId, device_row: Row) {
        let mut windows = HashMap::new();
        for (row, entry) in self.sections.children::<ContextRow>(Kind::Contexts, device_row) {
            let context = Context { id: ContextId(entry.id), device };
            windows.insert(context.id, Windows { shared: entry.shared_window, local: entry.local_window });
            self.contexts.push(context);
            for (row, handle) in self.sections.children::<u64>(Kind::Modules, row) {
                let size =
                    self.sections.child(Kind::RelocatedImage, row).map_or(0, |image| image.size as u64);
                self.modules.push(Module { id: ModuleId(handle), context, size, is_system: false });
                self.module_rows.entry(ModuleId(handle)).or_insert(row);
            }
        }
        for (row, entry) in self.sections.children::<GridRow>(Kind::Grids, device_row) {
            let context = ContextId(entry.context);
            let grid = Grid {
                id: GridId { device, number: entry.id },
                context,
                module: ModuleId(entry.module),
                entry: Pc(entry.entry),
                size: entry.size,
                block_size: entry.block_size,
                cluster_size: entry.cluster_size,
                windows: windows.get(&context).copied(),
            };
            self.grids.insert(grid.id, (grid, row, entry.parameters_offset));
        }
    }

    fn add_warps(&mut self, device: DeviceId, device_row: Row) -> std::result::Result<(), FileProblem> {
        let warps = Rc::make_mut(&mut self.warps);
        for (sm_row, sm) in self.sections.children::<SmRow>(Kind::Sms, device_row) {
            if let Some(exception) = Exception::from_code(sm.exception) {
                let fault = Fault { exception, pc: (sm.has_error_pc != 0).then_some(Pc(sm.error_pc)) };
                self.sm_faults.push(SmFault { device, sm: sm.id, fault });
            }
            for (block_row, block) in self.sections.children::<BlockRow>(Kind::Blocks, sm_row) {
                let (grid, ..) = (self.grids.get(&GridId { device, number: block.grid }))
                    .ok_or_else(|| FileProblem::Damaged("a block belongs to no grid".into()))?;
                require_inside("block", block.index, grid.size)?;
                if block.cluster_size.volume() > 0 && { block.cluster_size } != grid.cluster_size {
                    self.cluster_sizes.insert((grid.id, block.index), block.cluster_size);
                }
                for (warp_row, entry) in self.sections.children::<WarpRow>(Kind::Warps, block_row) {
                    let id = WarpId { device, sm: sm.id, slot: entry.slot };
                    let lanes = self.sections.children(Kind::Lanes, warp_row).map(|(_, lane)| lane);
                    let warp = read_warp(id, grid, block.index, &entry, lanes)?;
                    if warp.valid.count() > 0 {
                        warps.insert(id, warp);
                        self.warp_rows.insert(id, (block_row, warp_row));
                    }
                }
            }
        }
        Ok(())
    }

    fn of_block(&self, kind: Kind, warp: WarpId) -> Option<&Section> {
        self.sections.child(kind, self.warp_rows.get(&warp)?.0)
    }

    fn of_warp(&self, kind: Kind, warp: WarpId) -> Option<&Section> {
        self.sections.child(kind, self.warp_rows.get(&warp)?.1)
    }

    fn of_lane(&self, kind: Kind, lane: LaneId) -> Option<&Section> {
        let mut lanes = self.sections.rows::<LaneRow>(self.of_warp(Kind::Lanes, lane.warp));
        self.sections.child(kind, lanes.find(|(_, row)| row.lane == lane.index)?.0)
    }

    /// The section that may hold an address, and the address of its first byte.
    fn memory(&self, memory: Memory, address: u64) -> Option<(&Section, u64)> {
        let section = match memory {
            Memory::Global | Memory::Generic(_) => self.global_memory.range(..=address).next_back()?.1,
            Memory::Shared(warp) => self.of_block(Kind::SharedMemory, warp)?,
            Memory::Local(lane) => self.of_lane(Kind::LocalMemory, lane)?,
            Memory::Parameters(warp) => {
                let &(_, row, offset) = self.grids.get(&self.warps.get(&warp)?.grid)?;
                return Some((self.sections.child(Kind::Parameters, row)?, offset));
            }
        };
        Some((section, section.address))
    }
}

fn read_warp(
    id: WarpId,
    grid: &Grid,
    block: Dim3,
    row: &WarpRow,
    lanes: impl Iterator<Item = LaneRow>,
) -> std::result::Result<Warp, FileProblem> {
    let mut warp = Warp {
        id,
        grid: grid.id,
        block,
        first_thread: 0,
        valid: LaneMask(0),
        active: LaneMask(0),
        in_driver: LaneMask(0),
        pcs: Default::default(),
        is_broken: row.is_broken != 0,
        fault: None,
    };
    for lane in lanes.filter(|lane| LaneMask(row.valid).contains(lane.lane)) {
        require_inside("thread", lane.thread, grid.block_size)?;
        warp.valid.0 |= 1 << lane.lane;
        warp.in_driver.0 |= u32::from(lane.driver_depth > 0) << lane.lane;
        warp.pcs[lane.lane as usize] = Pc(lane.pc);
        warp.first_thread = grid.block_size.index_of(lane.thread) as u32 / WARP_SIZE * WARP_SIZE;
        if let Some(exception) = Exception::from_code(lane.exception) {
            warp.fault = Some(Fault { exception, pc: (row.has_error_pc != 0).then_some(Pc(row.error_pc)) });
        }
    }
    warp.active = LaneMask(row.active & warp.valid.0);
    Ok(warp)
}

fn require_inside(kind: &str, index: Dim3, size: Dim3) -> std::result::Result<(), FileProblem> {
    let outside = || FileProblem::Damaged(format!("it has a {kind} {index} in a launch with {size} {kind}s"));
    size.contains(index).then_some(()).ok_or_else(outside)
}

impl Gpu for Dump {
    fn devices(&self) -> Result<Vec<Device>> {
        Ok(self.devices.clone())
    }

    fn pci_slot(&self, device: DeviceId) -> Option<PciSlot> {
        self.device_rows.get(&device).map(|row| PciSlot { bus: row.pci_bus, device: row.pci_device })
    }

    fn contexts(&self) -> Vec<Context> {
        self.contexts.clone()
    }

    fn modules(&self) -> Vec<Module> {
        self.modules.clone()
    }

    fn image(&self, module: ModuleId, image: Image) -> Result<Bytes> {
        let of_kind = |kind| self.sections.child(kind, *self.module_rows.get(&module)?);
        let original = of_kind(Kind::Image).filter(|_| image == Image::Original);
        let section =
            original.or(of_kind(Kind::RelocatedImage)).ok_or(Error::missing("the module's image"))?;
        Ok(self.sections.data(section))
    }

    fn warps(&self) -> Result<Warps> {
        Ok(self.warps.clone())
    }

    fn grid(&self, grid: GridId) -> Result<Grid> {
        self.grids.get(&grid).map(|(grid, ..)| *grid).ok_or(Error::missing("that launch"))
    }

    fn cluster_size(&self, warp: &Warp) -> Option<Dim3> {
        self.cluster_sizes.get(&(warp.grid, warp.block)).copied()
    }

    fn register_count(&self, lane: LaneId, file: RegisterFile, expected: u8) -> Option<u8> {
        let count = match file {
            RegisterFile::General => {
                let count = (self.of_lane(Kind::Registers, lane)?.size / 4).min(255) as u32;
                (!is_usual_allocation(expected, count)).then_some(count)?
            }
            RegisterFile::Uniform => self.device_rows.get(&lane.warp.device)?.uniform_registers,
            RegisterFile::Predicate | RegisterFile::UniformPredicate => return None,
        };
        u8::try_from(count).ok().filter(|&count| count >= 2)
    }

    fn sm_faults(&self) -> Result<Vec<SmFault>> {
        Ok(self.sm_faults.clone())
    }

    fn registers(
        &self,
        warp: WarpId,
        lanes: LaneMask,
        file: RegisterFile,
        numbers: Range<u8>,
    ) -> Result<Vec<u32>> {
        let mut values = Vec::new();
        for index in lanes.iter() {
            let section = match file {
                RegisterFile::General => self.of_lane(Kind::Registers, LaneId { warp, index }),
                RegisterFile::Predicate => self.of_lane(Kind::Predicates, LaneId { warp, index }),
                RegisterFile::Uniform => self.of_warp(Kind::UniformRegisters, warp),
                RegisterFile::UniformPredicate => self.of_warp(Kind::UniformPredicates, warp),
            };
            let data = section.map(|section| self.sections.data(section)).unwrap_or_default();
            let words = data.as_chunks().0.get(numbers.start.into()..numbers.end.into());
            let words = words.ok_or(Error::missing("that register"))?;
            values.extend(words.iter().copied().map(u32::from_le_bytes));
        }
        Ok(values)
    }

    fn return_addresses(&self, lane: LaneId) -> Result<Vec<Pc>> {
        let mut calls: Vec<_> =
            self.sections.rows::<BacktraceRow>(self.of_lane(Kind::Backtrace, lane)).collect();
        calls.sort_by_key(|(_, call)| call.level);
        Ok(calls.iter().map(|(_, call)| Pc(call.address)).collect())
    }

    fn convergence_waits(&self, warp: WarpId) -> Result<Waits> {
        let lanes: Vec<(Row, LaneRow)> = self.sections.rows(self.of_warp(Kind::Lanes, warp)).collect();
        let row_of = |lane| lanes.iter().find(|(_, row)| row.lane as usize == lane);
        Ok(std::array::from_fn(|lane| Wait::from_state(row_of(lane)?.1.convergence_state)))
    }

    fn read(&self, memory: Memory, address: u64, length: usize) -> Result<Vec<u8>> {
        let rest = self.memory(memory, address).and_then(|(section, start)| {
            let offset = address.checked_sub(start).filter(|&offset| offset < section.size as u64)?;
            Some(self.sections.data(section).slice(offset as usize..))
        });
        let rest = rest.ok_or(Error::missing("that memory"))?;
        Ok(rest[..length.min(rest.len())].to_vec())
    }
}
