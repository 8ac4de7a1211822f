//! All the variables of a call, for views that nobody has typed a name into.

use super::evaluator::Evaluator;
use super::scope::{Declared, declared_at};
use super::types::Type;
use super::variable::Binding;
use super::{Result, Value};
use crate::inspect::{Frame, Lane, looks_like_pointer};

pub struct NamedValue {
    pub name: String,
    pub is_argument: bool,
    pub value: Result<Value>,
}

/// Of a kernel. What is not known is `None`.
pub(crate) struct Argument {
    pub name: Option<String>,
    pub type_name: Option<String>,
    pub value: Option<Value>,
    pub pointer: Option<u64>,
    pub element_size: Option<u64>,
    /// The compiler has added it.
    pub is_hidden: bool,
}

impl Frame<'_> {
    /// The arguments and locals of each of [`Self::places`]. There are none without `-G`.
    pub fn variables(&self) -> Vec<Vec<NamedValue>> {
        let calls = self.code().map(|(cubin, pc)| declared_at(&cubin, pc)).unwrap_or_default();
        let evaluator = Evaluator::in_frame(self, &[]);
        let read = |Declared { name, is_argument, binding }| NamedValue {
            name,
            is_argument,
            value: evaluator.value_of(&binding),
        };
        let mut calls: Vec<Vec<_>> =
            calls.into_iter().rev().map(|call| call.into_iter().map(read).collect()).collect();
        // With -lineinfo, only the line table knows of inlined calls.
        calls.resize_with(self.places().len(), Vec::new);
        calls.reverse();
        calls
    }
}

impl Lane<'_> {
    /// As they were launched, with their names and types where `-G` gives those.
    pub(crate) fn kernel_arguments(&self) -> Vec<NamedValue> {
        let raw = self.raw_parameters();
        let declared = || {
            let entry = self.address_of(self.grid.entry)?;
            let cubin = self.machine.program.cubin(entry.cubin)?;
            let info = cubin.debug_info().ok()?;
            let children = info[info.subprogram(entry.offset)?].children.iter();
            let parameters = children.filter(|&&id| info[id].tag == gimli::DW_TAG_formal_parameter);
            let describe = |&id| (info.name(id).map(String::from), Type::of_entry(&cubin, info.type_of(id)));
            Some(parameters.map(describe).collect::<Vec<_>>()).filter(|all| all.len() == raw.len())
        };
        let Some(declared) = declared() else { return raw };
        let typed = |(raw, (name, of)): (NamedValue, (Option<String>, Type))| NamedValue {
            name: name.unwrap_or(raw.name),
            value: raw.value.map(|raw| if of.size() == raw.of.size() { Value { of, ..raw } } else { raw }),
            ..raw
        };
        raw.into_iter().zip(declared).map(typed).collect()
    }

    /// The same with what the mangled name, the PTX and the source add.
    pub(crate) fn described_arguments(&self) -> Vec<Argument> {
        let (known, raw) = (self.kernel_arguments(), self.raw_parameters());
        let is_null = |it: &&NamedValue| it.value.as_ref().is_ok_and(|value| value.bytes == [0; 8]);
        let nulls = raw.iter().rev().take_while(is_null).count();
        let from_code = || {
            let entry = self.address_of(self.grid.entry)?;
            let cubin = self.machine.program.cubin(entry.cubin)?;
            let kernel = cubin.function_at(entry.offset)?;
            let names = cubin.parameter_names(kernel, nulls, |file| self.machine.program.source_text(file));
            Some((cubin.parameter_types(kernel), names))
        };
        let (types, names) = from_code().unwrap_or_default();
        let describe = |(number, (known, raw)): (usize, (NamedValue, NamedValue))| {
            let (has_name, type_name) = (known.name != raw.name, types.get(number).cloned().flatten());
            let value = known.value.ok().map(|value| match type_name.as_deref().and_then(Type::spelled) {
                Some(of) if !has_name && of.size() == value.of.size() => Value { of, ..value },
                _ => value,
            });
            // Any eight bytes of unknown type show as a pointer.
            let is_declared = has_name || type_name.as_ref().is_some_and(|name| name.contains('*'));
            let is_pointer = |value: &Value| {
                matches!(value.of, Type::Pointer(_))
                    && (is_declared || looks_like_pointer(value.bits() as u64))
            };
            let pointer = value.as_ref().filter(|value| is_pointer(value));
            Argument {
                name: if has_name { Some(known.name) } else { names.get(number).cloned().flatten() },
                pointer: pointer.map(|value| value.bits() as u64),
                element_size: pointer.and_then(|value| match &value.of {
                    Type::Pointer(target) if !matches!(**target, Type::Void) => Some(target.size()),
                    _ => None,
                }),
                is_hidden: !names.is_empty() && number >= names.len(),
                type_name,
                value,
            }
        };
        known.into_iter().zip(raw).enumerate().map(describe).collect()
    }

    /// The kernel's parameters without types, as `param0` and so on.
    pub fn raw_parameters(&self) -> Vec<NamedValue> {
        let Ok(frame) = self.frame(0) else { return Vec::new() };
        let count = self.with_kernel(|kernel| kernel.parameters.len()).unwrap_or(0);
        let evaluator = Evaluator::in_frame(&frame, &[]);
        let parameter = |number| NamedValue {
            name: format!("param{number}"),
            is_argument: true,
            value: evaluator.value_of(&Binding::RawParameter(number)),
        };
        (0..count).map(parameter).collect()
    }
}
