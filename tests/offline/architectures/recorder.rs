//! Writes the states of interpreted threads as a `.warps` file.

use std::path::PathBuf;

use object::{Object, ObjectSection, ObjectSymbol};
use warpscope_debugger::backend::warps::{Change, Chunk, LINE_SIZE, Moment, Writer};
use warpscope_debugger::backend::*;

use super::interpreter::{BANK_0, BANK_3, LOCAL, Position, SHARED, STACK_TOP, TOTAL, Thread};
use crate::toolchain::{Build, ListedFunction};

const CODE: u64 = 0x7f06_0000_0000;
const CONTEXT: Context = Context { id: ContextId(1), device: DeviceId(0) };
const GRID: GridId = GridId { device: CONTEXT.device, number: 1 };

/// A cubin with the addresses that a driver might give it.
struct Loaded {
    image: Vec<u8>,
    sections: Vec<(usize, Pc)>,
    /// The address of each listed function.
    starts: Vec<u64>,
}

impl Loaded {
    fn new(build: &Build, code: &[ListedFunction]) -> Self {
        const SYMBOL_SIZE: usize = 24;
        let original = std::fs::read(&build.cubin).unwrap();
        let (elf, mut image) = (object::File::parse(&*original).unwrap(), original.clone());
        let symbols = elf.section_by_name(".symtab").unwrap().file_range().unwrap().0 as usize;
        for (name, address) in [("total", TOTAL), ("key", BANK_3)] {
            let value = symbols + elf.symbol_by_name(name).unwrap().index().0 * SYMBOL_SIZE + 8;
            image[value..value + 8].copy_from_slice(&address.to_le_bytes());
        }
        let place = |function: &ListedFunction| {
            let section = elf.symbol_by_name(&function.name).unwrap().section_index().unwrap().0;
            let base = CODE + ((section as u64) << 16);
            ((section, Pc(base)), base + function.instructions[0].offset)
        };
        let (sections, starts) = code.iter().map(place).unzip();
        Self { image, sections, starts }
    }

    fn pc(&self, (function, index): Position) -> Pc {
        Pc(self.starts[function] + 16 * index as u64)
    }

    /// Each block has one thread.
    fn state(&self, block: u32, thread: &Thread) -> Vec<Change> {
        let id = WarpId { device: CONTEXT.device, sm: block, slot: 0 };
        let lane = LaneId { warp: id, index: 0 };
        let mut pcs = thread.stack.iter().rev().map(|&position| self.pc(position));
        let warp = Warp {
            id,
            grid: GRID,
            block: Dim3 { x: block, y: 0, z: 0 },
            first_thread: 0,
            valid: LaneMask::only(0),
            active: LaneMask::only(0),
            in_driver: LaneMask::default(),
            pcs: [pcs.next().unwrap(); 32],
            is_broken: true,
            fault: None,
        };
        let mut changes =
            vec![Change::Warp(id, Some(warp.into())), Change::ReturnAddresses(lane, Some(pcs.collect()))];
        for (number, value) in (0..).zip(thread.registers) {
            let register = Register { file: RegisterFile::General, number };
            changes.push(Change::Register(id, register, Some([value; 32].into())));
        }
        for (memory, base, offsets) in [
            (Memory::Local(lane), LOCAL, 0..STACK_TOP),
            (Memory::Shared(id), SHARED, 0..0x440),
            (Memory::Parameters(id), BANK_0, 0x140..0x3c0),
            (Memory::Global, 0, BANK_0 + 0x140..BANK_0 + 0x3c0),
            (Memory::Global, 0, BANK_3..BANK_3 + 1),
            (Memory::Global, 0, TOTAL..TOTAL + 0x80),
        ] {
            let line = |at| Change::Line(memory, at, Some(thread.bytes(base + at, LINE_SIZE).into()));
            changes.extend(offsets.step_by(LINE_SIZE as usize).map(line));
        }
        changes
    }
}

/// Each moment has the thread of each block.
pub fn record(build: &Build, code: &[ListedFunction], moments: &[Vec<Thread>]) -> PathBuf {
    let (loaded, blocks) = (Loaded::new(build, code), moments[0].len() as u32);
    let mut state = warps::State::default();
    let moments = moments.iter().enumerate().map(|(time, threads)| {
        let changes = (0..).zip(threads).flat_map(|(block, thread)| loaded.state(block, thread));
        let mover = (time > 0).then_some(WarpId { device: CONTEXT.device, sm: 0, slot: 0 });
        Moment { mover, changes: changes.filter_map(|it| state.update(it)).collect(), ..Moment::default() }
    });
    let device =
        Device { id: GRID.device, name: "none".into(), architecture: build.sm, sms: blocks, warps_per_sm: 1 };
    let module =
        Module { id: ModuleId(1), context: CONTEXT, size: loaded.image.len() as u64, is_system: false };
    let grid = Grid {
        id: GRID,
        context: CONTEXT.id,
        module: module.id,
        entry: loaded.pc((code.iter().position(|function| function.is_kernel).unwrap(), 0)),
        size: Dim3 { x: blocks, y: 1, z: 1 },
        block_size: Dim3 { x: 1, y: 1, z: 1 },
        cluster_size: Dim3::default(),
        windows: Some(Windows { shared: SHARED, local: LOCAL }),
    };
    let (relocated_image, loaded_sections) = (loaded.image.clone().into(), loaded.sections.clone());
    let path = build.cubin.with_extension("warps");
    let mut writer = Writer::create(&path).unwrap();
    for chunk in [
        Chunk::Device(device),
        Chunk::Grid(grid),
        Chunk::Module { module, relocated_image, loaded_sections },
        Chunk::Moments(moments.collect()),
        Chunk::End { reason: "the interpreter is done".into(), sm_faults: Vec::new() },
    ] {
        writer.add(&chunk).unwrap();
    }
    writer.finish().unwrap();
    path
}
