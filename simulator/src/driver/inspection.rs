//! The debugger API: the warps, registers and memory of a suspended device.

use super::debugger_calls::Result;
use super::wire::{Reply, Request};
use crate::Config;
use crate::constants::{ApiError, Exception, LaneState};
use crate::device::{Block, Device, Hold, Outside, Resident, Sm};
use crate::ids::{GridId, Lanes, Pc, Slot, WARP_SIZE, lanes_of};
use crate::machine::{Fault, GlobalMemory, Location, Surroundings, Wait, Warp};
use crate::sass::{Predicate, Register, Space};

const REGISTERS: u32 = 255;

pub fn access_global(memory: &mut GlobalMemory, request: &Request) -> Result<Reply> {
    let [address, size, ..] = request.words;
    (!memory.is_pinned(address)).then_some(()).ok_or(ApiError::NotInDeviceMemory)?;
    let mut bytes = vec![0; size as usize];
    let result = match &*request.name {
        "readGlobalMemory" => memory.read(address, &mut bytes),
        "writeGlobalMemory" => memory.write(address, &request.bytes),
        other => panic!("the simulator does not know the call `{other}`"),
    };
    result.map(|()| Reply::bytes(bytes)).ok_or(ApiError::InvalidMemoryAccess)
}

/// The exception, and its pc or 0. That of an assertion is in the driver's own code, and is not given.
fn fault_words(fault: Option<Fault>) -> [u64; 2] {
    fault.map_or([0; 2], |it| {
        [it.exception as u64, if it.exception == Exception::Assertion { 0 } else { it.pc.0 }]
    })
}

fn slots_where(sm: &Sm, test: impl Fn(&Resident) -> bool) -> u64 {
    sm.residents().filter(|resident| test(resident)).fold(0, |slots, resident| slots | 1 << resident.slot)
}

fn flagged_slots(sm: &Sm) -> u64 {
    slots_where(sm, |resident| resident.hold == Some(Hold::Broken { is_flagged: true }))
}

fn lanes_in_driver(warp: &Warp) -> Lanes {
    if warp.fault.is_some_and(|fault| fault.exception == Exception::Assertion) { warp.active } else { 0 }
}

fn warp_words(block: &Block, warp: &Warp) -> impl Iterator<Item = u64> {
    let first_thread = block.launch.grid.threads.point_at(warp.first_thread.into());
    let lanes = [warp.valid, warp.active, lanes_in_driver(warp)];
    let small = [block.index.0, first_thread.0, lanes].into_iter().flatten().map(u64::from);
    let pcs = lanes_of(warp.valid).map(|lane| warp.pc_of(lane).0);
    [block.launch.grid_id.0].into_iter().chain(small).chain(fault_words(warp.fault)).chain(pcs)
}

/// Only what has changed since the last call. After a step, an SM whose last warp has exited is not listed.
fn changes(device: &mut Device) -> Reply {
    let (is_all, mut words) = (std::mem::take(&mut device.has_run), Vec::new());
    for (number, sm) in device.sms.iter().enumerate() {
        let valid = slots_where(sm, |_| true);
        let has_changed =
            sm.blocks.iter().flat_map(|block| &block.warps).any(|resident| resident.has_changed);
        if valid == 0 || !(is_all || has_changed || sm.has_lost_a_block) {
            continue;
        }
        let changed = slots_where(sm, |resident| is_all || resident.has_changed);
        words.extend([number as u64, valid, flagged_slots(sm), changed]);
        let mut warps: Vec<_> =
            sm.blocks.iter().flat_map(|block| block.warps.iter().map(move |it| (block, it))).collect();
        warps.retain(|(_, resident)| changed >> resident.slot & 1 == 1);
        warps.sort_by_key(|(_, resident)| resident.slot);
        words.extend(warps.into_iter().flat_map(|(block, resident)| warp_words(block, &resident.warp)));
    }
    device.residents_mut().for_each(|resident| resident.has_changed = false);
    device.sms.iter_mut().for_each(|sm| sm.has_lost_a_block = false);
    Reply { words: vec![is_all.into()], ..Reply::list(words) }
}

pub fn answer(
    device: &mut Device,
    outside: &mut Outside,
    request: &Request,
    config: &Config,
) -> Result<Reply> {
    let [first, second, ..] = request.words;
    let sm = device.sms.get(first as usize).ok_or(ApiError::InvalidSm);
    let launch =
        device.launches.iter().find(|launch| launch.grid_id == GridId(first)).ok_or(ApiError::InvalidGrid);
    Ok(match &*request.name {
        "getDeviceInfo" => changes(device),
        "readValidWarps" => Reply::words([slots_where(sm?, |_| true)]),
        "readBrokenWarps" => Reply::words([flagged_slots(sm?)]),
        "readDeviceExceptionState" => Reply::list(device.sms.iter().map(|sm| sm.fault.is_some().into())),
        "readSmException" => Reply::words(fault_words(sm?.fault.as_ref().map(|(fault, _)| *fault))),
        "getGridInfo120" => {
            let launch = launch?;
            let sizes = [launch.grid.blocks.0, launch.grid.threads.0].into_iter().flatten().map(u64::from);
            Reply::words([launch.context.0, launch.module.0, launch.grid.entry.0].into_iter().chain(sizes))
        }
        "getConstBankAddress" => {
            let address = *launch?.grid.banks.get(second as usize).ok_or(ApiError::InvalidArguments)?;
            Reply::words([address, outside.memory.size_at(address).ok_or(ApiError::InvalidArguments)?])
        }
        _ => {
            let slot = Slot { sm: first as usize, index: second as u32 };
            let (block, index) = device.find(slot).ok_or(ApiError::InvalidWarp)?;
            if request.name == "readWarpState120" {
                let (warp, threads) = (&block.warps[index].warp, block.launch.grid.threads);
                let position = |lane| u64::from(warp.first_thread) + lane as u64;
                let points = lanes_of(warp.valid).flat_map(|lane| threads.point_at(position(lane)).0);
                return Ok(Reply::list(warp_words(block, warp).chain(points.map(u64::from))));
            }
            let (warp, mut around) = block.open(index, outside.memory, outside.output);
            answer_for_warp(warp, &mut around, request, config)?
        }
    })
}

/// The words are the SM, the slot, the lane, and then the call's own.
fn answer_for_warp(
    warp: &mut Warp,
    around: &mut Surroundings,
    request: &Request,
    config: &Config,
) -> Result<Reply> {
    let [_, _, lane, start, count, ..] = request.words;
    let (is_uniform, name) = (request.name.contains("Uniform"), &*request.name);
    let is_for_lane =
        !is_uniform && !["Shared", "Param", "Cbu", "Resources"].iter().any(|part| name.contains(part));
    let lane = if is_for_lane { lane as usize } else { warp.valid.trailing_zeros() as usize };
    lanes_of(warp.valid).find(|&valid| valid == lane).ok_or(ApiError::InvalidLane)?;
    let allocated = config.registers.map(|of_warp| of_warp(warp.first_thread));
    let register = |number: u64| match is_uniform {
        true => (number < config.uniform_registers.into()).then_some(Register::Uniform(number as u8)),
        false => (number < allocated.unwrap_or(REGISTERS).into()).then_some(Register::General(number as u8)),
    };
    let predicate = |number: u8| match number {
        7.. => Predicate::True,
        _ if is_uniform => Predicate::Uniform(number),
        _ => Predicate::General(number),
    };
    Ok(match name {
        "readRegister" | "readRegisterRange60" | "readUniformRegisterRange" => {
            let values =
                (start..start + count).map(|number| Some(warp.registers.get(register(number)?)[lane]));
            let values = values.collect::<Option<Vec<u32>>>().ok_or(ApiError::InvalidArguments)?;
            Reply::bytes(values.into_iter().flat_map(u32::to_ne_bytes).collect())
        }
        "writeRegister" | "writeUniformRegister" => {
            let register = register(start).ok_or(ApiError::InvalidArguments)?;
            warp.registers.set(register, &[count as u32; WARP_SIZE], 1 << lane);
            Reply::default()
        }
        "readPredicates" | "readUniformPredicates" => {
            let values =
                (0..count as u8).map(|number| warp.registers.predicate(predicate(number)) >> lane & 1);
            Reply::bytes(values.flat_map(u32::to_ne_bytes).collect())
        }
        "writePredicates" | "writeUniformPredicates" => {
            for (number, value) in (0..).zip(request.bytes.as_chunks::<4>().0) {
                let lanes = if *value == [0; 4] { 0 } else { Lanes::MAX };
                warp.registers.set_predicate(predicate(number), lanes, 1 << lane);
            }
            Reply::default()
        }
        // The real driver unwinds by the rules for the pc, and there are none for a stub or for padding.
        _ if (name.contains("ReturnAddress") || name == "readCallDepth")
            && is_astray(warp.pc_of(lane), around) =>
        {
            return Err(ApiError::Internal);
        }
        // It reads the return address from where the call failed to save it.
        "readAllVirtualReturnAddresses" if warp.has_overflowed_stack(lane) => Reply::list([0]),
        // A kernel's own copy of a function has it in a register, as an offset, which a failed assertion overwrites.
        "readAllVirtualReturnAddresses"
            if lanes_in_driver(warp) >> lane & 1 == 1
                && warp.return_addresses[lane]
                    .last()
                    .is_some_and(|&back| around.global.are_in_one_section([back, warp.pc_of(lane)])) =>
        {
            Reply::list([around.grid.entry.0])
        }
        "readAllVirtualReturnAddresses" => {
            Reply::list(warp.return_addresses[lane].iter().rev().map(|pc| pc.0))
        }
        "readCallDepth" => Reply::words([warp.return_addresses[lane].len() as u64]),
        "readSyscallCallDepth" => Reply::words([(lanes_in_driver(warp) >> lane & 1).into()]),
        "readVirtualReturnAddress" => {
            let mut calls = warp.return_addresses[lane].iter().rev();
            Reply::words([calls.nth(start as usize).ok_or(ApiError::InvalidArguments)?.0])
        }
        "readWarpResources" => Reply::words([allocated.ok_or(ApiError::NotSupported)?.into()]),
        "getCbuWarpState" => convergence(warp),
        _ => {
            let (at, mut bytes) = (location(around, name, start)?, vec![0; count as usize]);
            let result = match name.starts_with("read") {
                true => warp.read(around, at, lane, &mut bytes),
                false => warp.write(around, at, lane, &request.bytes),
            };
            // The real driver has another code for local memory than for the rest.
            let error =
                if name.contains("Local") { ApiError::InvalidAddress } else { ApiError::InvalidMemoryAccess };
            result.map(|()| Reply::bytes(bytes)).or(Err(error))?
        }
    })
}

fn is_astray(pc: Pc, around: &Surroundings) -> bool {
    around.global.is_data(pc)
        || [pc, pc.next()].iter().any(|&pc| {
            around.global.is_jump_stored_at(pc)
                && around.grid.module.listed(pc).is_some_and(|it| it.text == "NOP")
        })
}

fn location(around: &Surroundings, call: &str, address: u64) -> Result<Location> {
    Ok(match call.trim_start_matches("read").trim_start_matches("write") {
        "SharedMemory" => (Space::Shared, address),
        "LocalMemory" => (Space::Local, address),
        "GenericMemory" if around.global.is_pinned(address) => return Err(ApiError::NotInDeviceMemory),
        "GenericMemory" => (Space::Generic, address),
        // It reaches the parameters only, and not the rest of their bank.
        "ParamMemory" if around.grid.parameters.contains(&address) => {
            (Space::Constant, around.grid.banks[0] + address)
        }
        "ParamMemory" => return Err(ApiError::InvalidMemoryAccess),
        _ => panic!("the simulator does not know the call `{call}`"),
    })
}

/// The active lanes, those that have exited, the lanes of each barrier, and the state of each lane.
fn convergence(warp: &Warp) -> Reply {
    let state = |lane: usize| match warp.waits[lane] {
        _ if warp.valid >> lane & 1 == 0 => LaneState::Exited as u64,
        Some(Wait::Convergence(number)) => LaneState::WaitsAtFirstBarrier as u64 + number as u64,
        Some(Wait::Lanes(_)) => LaneState::WaitsForLanes as u64,
        Some(Wait::BlockBarrier(..)) | None => LaneState::Ready as u64,
    };
    let masks = [warp.active, !warp.valid].into_iter().chain(warp.expected).map(u64::from);
    Reply::list(masks.chain((0..WARP_SIZE).map(state)))
}
