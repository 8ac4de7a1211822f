//! A kernel's arguments, and values and addresses in terms of them.

use itertools::Itertools;
use warpscope_backend::Memory;
use warpscope_backend::host::HostAddress;
use warpscope_cubin::replay::{Comparison, Load, Sources};
use warpscope_cubin::sass::{Number, Space};

use super::PARTS;
use super::model::{Compared, Loaded, Parameter, Pointee};
use crate::inspect::expression::{Argument, Value};
use crate::inspect::{Lane, Machine, PARAMETER_WINDOW, looks_like_pointer};

fn pointee(machine: &Machine, pointer: u64) -> Option<Pointee> {
    if pointer == 0 {
        return Some(Pointee::Null);
    }
    match machine.is_mapped(Memory::Global, pointer) {
        // A snapshot also keeps what the host has read for it.
        Some(true) => machine.recording().is_none().then_some(Pointee::Gpu),
        Some(false) => {
            let is_hosts = machine.host()?.is_host_memory(HostAddress(pointer)).ok()?;
            Some(if is_hosts { Pointee::Host } else { Pointee::Unmapped })
        }
        None => None,
    }
}

pub(super) struct Arguments<'l> {
    lane: &'l Lane<'l>,
    all: Vec<Argument>,
    places: Vec<warpscope_cubin::Parameter>,
}

impl<'l> Arguments<'l> {
    pub fn of(lane: &'l Lane<'l>) -> Self {
        let places = lane.with_kernel(|kernel| kernel.parameters.clone()).unwrap_or_default();
        Self { lane, all: lane.described_arguments(), places }
    }

    fn name(&self, number: usize) -> String {
        self.all.get(number).and_then(|it| it.name.clone()).unwrap_or_else(|| format!("param{number}"))
    }

    /// A struct of unknown layout is a list of ints, two of which can point to the GPU. `None` if it has none.
    fn with_pointers(&self, value: &Value) -> Option<String> {
        let words = value.as_words()?;
        // Padding often holds what is left of a host pointer.
        let as_pointer = |&word: &u64| {
            let is_gpus = looks_like_pointer(word) && pointee(self.lane.machine, word) == Some(Pointee::Gpu);
            is_gpus.then(|| format!("{word:#x} ({})", Pointee::Gpu))
        };
        let pointers = words.iter().take(PARTS / 2).map(as_pointer).collect_vec();
        pointers.iter().any(Option::is_some).then_some(())?;
        let as_ints = |word: &u64| format!("{}, {}", *word as u32, word >> 32);
        let mut parts =
            pointers.into_iter().zip(&words).map(|(pointer, word)| pointer.unwrap_or_else(|| as_ints(word)));
        Some(format!("{{{}{}}}", parts.join(", "), if words.len() > PARTS / 2 { "..." } else { "" }))
    }

    pub fn parameters(&self) -> Vec<Parameter> {
        let parameter = |(number, it): (usize, &Argument)| Parameter {
            name: self.name(number),
            type_name: it.type_name.clone(),
            value: it
                .value
                .as_ref()
                .map(|value| self.with_pointers(value).unwrap_or_else(|| format!("{value:.PARTS$}"))),
            points_to: it.pointer.and_then(|pointer| pointee(self.lane.machine, pointer)),
            is_hidden: it.is_hidden,
        };
        self.all.iter().enumerate().map(parameter).collect()
    }

    /// The number of the argument that holds this byte of constant bank 0, and the byte's offset in it.
    pub fn at(&self, offset: u32) -> Option<(usize, u32)> {
        let within = |(number, it): (usize, &warpscope_cubin::Parameter)| {
            offset.checked_sub(it.offset).filter(|&within| within < it.size).map(|within| (number, within))
        };
        self.places.iter().enumerate().find_map(within)
    }

    /// What to call the `size` bytes at this offset of constant bank 0.
    pub fn part_at(&self, offset: u32, size: u32) -> Option<String> {
        Some(match self.at(offset)? {
            (number, 0) if self.places[number].size <= size => self.name(number),
            (number, within) => format!("byte {within} of {}", self.name(number)),
        })
    }

    pub fn pointer_at(&self, offset: u32) -> Option<u64> {
        let bytes = self.lane.read_exact(PARAMETER_WINDOW + u64::from(offset), 8).ok()?;
        Some(u64::from_le_bytes(*bytes.first_chunk()?))
    }

    pub fn pointee_at(&self, offset: u32) -> Option<Pointee> {
        pointee(self.lane.machine, self.pointer_at(offset)?)
    }

    /// As an element of the array that its address was computed from.
    fn element(&self, load: &Load, type_name: &str) -> Option<String> {
        let ((number, within), size) = (self.at(load.pointer?)?, i64::from(load.size));
        let distance = load.address.wrapping_sub(self.pointer_at(load.pointer?)?).cast_signed();
        let (name, argument) = (self.name(number), self.all.get(number)?);
        let array = match self.places[number].size {
            8 if argument.name.is_some() && argument.element_size == Some(load.size.into()) => name,
            8 => format!("(({type_name} *){name})"),
            _ => format!("(*({type_name} **)((char *)&{name} + {within}))"),
        };
        (distance % size == 0).then(|| format!("{array}[{}]", distance / size))
    }

    pub fn loaded(&self, sources: &Sources) -> Vec<Loaded> {
        let loaded = |load: &Load| {
            let type_name = ["char", "short", "int", "long"][load.size.ilog2().min(3) as usize];
            let from = self.element(load, type_name).unwrap_or_else(|| match load.space {
                Space::Shared => format!("shared memory at {:#x}", load.address),
                Space::Local => format!("local memory at {:#x}", load.address),
                _ => format!("*({type_name} *){:#x}", load.address),
            });
            let is_address =
                looks_like_pointer(load.value.cast_unsigned()) || load.value.unsigned_abs() >> 48 != 0;
            Loaded {
                value: if is_address { format!("{:#x}", load.value) } else { load.value.to_string() },
                from,
            }
        };
        // Nothing tells which part of a vector went in.
        sources.loads.iter().filter(|load| load.size <= 8).map(loaded).collect()
    }

    pub fn compared(&self, comparison: &Comparison) -> [Compared; 2] {
        comparison.each_ref().map(|(number, sources)| {
            let mut loaded = self.loaded(sources);
            let value = match *number {
                Number::Signed(value) => value.to_string(),
                // `0 <= i && i < n` becomes one comparison without signs.
                Number::Unsigned(value) => {
                    let is_same = |load: &&Load| {
                        load.value.cast_unsigned() == value
                            || u64::from(load.value as u32) == value && load.size <= 4
                    };
                    sources
                        .loads
                        .iter()
                        .find(is_same)
                        .map_or(value.to_string(), |load| load.value.to_string())
                }
                Number::Float(value) => {
                    let is_same = |it: &&mut Loaded| it.value == value.to_bits().cast_signed().to_string();
                    for it in loaded.iter_mut().filter(is_same) {
                        *it =
                            Loaded { value: value.to_string(), from: it.from.replace("(int *", "(float *") };
                    }
                    value.to_string()
                }
            };
            Compared { value, argument: sources.parameter.and_then(|offset| self.part_at(offset, 8)), loaded }
        })
    }
}
