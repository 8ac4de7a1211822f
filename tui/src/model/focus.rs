//! Reads the lane in focus.

use std::collections::BTreeSet;

use warpscope_debugger::Result;
use warpscope_debugger::cubin::sass::INSTRUCTION_SIZE;
use warpscope_debugger::inspect::expression::{Expression, ExpressionError, NamedValue, Value};
use warpscope_debugger::inspect::{Call, Frame, GpuThread, Lane};
use warpscope_debugger::model::Register;
use warpscope_debugger::program::{CodeAddress, printable};

use super::lanes;
use crate::panes::Pane;
use crate::request::Query;
use crate::view::{Focus, Instruction, Quality, Reading, Table, Variable};

/// Of an array or a struct on one line.
const PRINTED_PARTS: usize = 16;
/// How far the memory pane follows a pointer.
const ELEMENTS: u64 = 4096;
/// How many instructions are shown on either side of the lane's.
const INSTRUCTIONS: u64 = 512;

pub fn read(lane: &Lane, calls: Vec<Call>, call: usize, query: &Query) -> Result<Focus> {
    let (frame, inlined) = (lane.frame(calls[call].level)?, calls[call].inlined);
    let mut declared = frame.variables().swap_remove(inlined);
    let (lanes, columns) = lanes::read(lane, &calls[call..], &query.watches, &declared, culprit(lane)?)?;
    if declared.is_empty() && call + 1 == calls.len() {
        declared = lane.raw_parameters();
    }
    let mut variables = Vec::new();
    list_variables(&mut variables, declared, ("", 0), lane, &query.expanded);
    let shows = |pane| query.visible.contains(&pane);
    let has_no_source = shows(Pane::Source) && calls[call].place.line.is_none();
    let table = |text: &String| table(text, &frame, inlined).map_err(|error| printable(&error.to_string()));
    let shows_sass = shows(Pane::Sass) || has_no_source;
    Ok(Focus {
        thread: lane.thread(),
        warp: lane.warp.id,
        lane: lane.index as usize,
        lanes,
        columns,
        variables,
        registers: if shows(Pane::Registers) { registers(&frame) } else { Vec::new() },
        instructions: shows_sass.then(|| instructions(&frame)).flatten().unwrap_or_default(),
        memory: query.memory.as_ref().filter(|_| shows(Pane::Memory)).map(table),
        calls,
        call,
    })
}

fn culprit(lane: &Lane) -> Result<Option<GpuThread>> {
    let fault = lane.warp.fault.map(|_| lane.machine.fault()).transpose()?.flatten();
    let guilty =
        lane.machine.lane(fault.filter(|fault| fault.suspects == 1).and_then(|fault| fault.suspect()))?;
    Ok(guilty.filter(|guilty| guilty.warp.id == lane.warp.id).map(|guilty| guilty.thread()))
}

impl Reading {
    pub fn of(value: std::result::Result<&Value, &ExpressionError>) -> Self {
        let missing = |text| Self { text, quality: Quality::Missing };
        let value = match value {
            Ok(value) => value,
            Err(ExpressionError::OptimizedOut(_)) => return missing("optimized out".into()),
            Err(ExpressionError::NoSymbol(_)) => return missing("not in scope".into()),
            Err(other) => return missing(printable(&other.to_string())),
        };
        let quality = match value.as_f64() {
            _ if value.has_nan() => Quality::Nan,
            _ if value.has_infinity() => Quality::Infinite,
            Some(number) => Quality::Number(number),
            None => Quality::Compound,
        };
        Self { text: format!("{value:.PRINTED_PARTS$}"), quality }
    }
}

fn list_variables(
    list: &mut Vec<Variable>,
    values: Vec<NamedValue>,
    (parent, depth): (&str, usize),
    lane: &Lane,
    expanded: &BTreeSet<String>,
) {
    for NamedValue { name, value, .. } in values {
        let expression = printable(&name);
        list.push(Variable {
            depth,
            label: expression.strip_prefix(parent).unwrap_or(&expression).to_owned(),
            type_name: value.as_ref().map(Value::type_name).unwrap_or_default(),
            reading: Reading::of(value.as_ref()),
            has_children: value.as_ref().is_ok_and(Value::has_children),
            expression: expression.clone(),
        });
        if let Some(value) = value.ok().filter(|_| expanded.contains(&expression)) {
            list_variables(list, value.children(&expression, lane), (&expression, depth + 1), lane, expanded);
        }
    }
}

/// An outer frame has only those that its callees keep.
fn registers(frame: &Frame) -> Vec<(String, u32)> {
    let files = frame.lane.register_files().into_iter();
    let all = files.flat_map(|(file, count)| (0..count).map(move |number| Register { file, number }));
    let name = |register: Register| format!("{}{}", register.file.prefix(), register.number);
    all.filter_map(|register| Some((name(register), frame.register(register).ok()?))).collect()
}

fn instructions(frame: &Frame) -> Option<Vec<Instruction>> {
    let (lane, here) = (frame.lane, frame.position()?);
    let machine = lane.machine;
    let range = machine.program.cubin(here.cubin)?.function_at(here.offset)?.range.clone();
    let address_of = |index| lane.address_of(machine.lane_of(&lane.warp, index).ok()?.pc());
    let stands: Vec<CodeAddress> = lane.warp.valid.iter().filter_map(address_of).collect();
    let (position, reach) = (here.offset.aligned() - range.start, INSTRUCTIONS * INSTRUCTION_SIZE);
    let offsets = position.saturating_sub(reach)..(range.end - range.start).min(position + reach);
    let instruction = |offset| {
        let address = CodeAddress { offset: range.start + offset, ..here };
        Instruction {
            offset,
            line: machine.program.places(address).pop().and_then(|place| place.line).map(|(_, line)| line),
            text: machine.program.sass_at(address, 0),
            lanes: stands.iter().filter(|&&stand| stand == address).count(),
            is_current: offset == position,
        }
    };
    Some(offsets.step_by(INSTRUCTION_SIZE as usize).map(instruction).collect())
}

fn table(text: &str, frame: &Frame, inlined: usize) -> std::result::Result<Table, ExpressionError> {
    let expression = Expression::parse(text)?;
    let value = expression.evaluate_in(frame, inlined).or_else(|error| match error {
        ExpressionError::NoSymbol(_) => expression.evaluate_where_visible(frame.lane),
        other => Err(other),
    });
    let array = value?.as_array(frame.lane, ELEMENTS)?;
    let row = |row: &Vec<Value>| row.iter().map(|number| Reading::of(Ok(number))).collect();
    Ok(Table { type_name: array.type_name(), rows: array.rows().iter().map(row).collect() })
}
