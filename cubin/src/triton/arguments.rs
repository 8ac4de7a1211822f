//! Triton 3.6 describes a kernel's variables and leaves its arguments out.

use std::path::Path;

use crate::cubin::{Cubin, Function};
use crate::dies::{DebugInfo, Value};
use crate::signature::HIDDEN;

/// With its type in C++, where the PTX tells it.
type Argument = (String, Option<String>);

/// Where the source's names do not fit, they are `param0` and so on.
pub(crate) fn arguments_of(
    cubin: &Cubin,
    kernel: &Function,
    read: impl FnOnce(&Path) -> Option<String>,
) -> Vec<Argument> {
    let mut names = Vec::from_iter(cubin.parameter_names(kernel, HIDDEN, read).into_iter().flatten());
    if names.is_empty() {
        names.extend((0..kernel.parameters.len()).map(|number| format!("param{number}")));
    }
    names.into_iter().zip(cubin.parameter_types(kernel)).collect()
}

/// Adds them without locations, unless the function has some.
pub(crate) fn declare(info: &mut DebugInfo, function: &Function, arguments: Vec<Argument>) -> Option<()> {
    let own = info.subprogram(function.range.start)?;
    let unit = info[own].parent?;
    info[own].children.iter().all(|&id| info[id].tag != gimli::DW_TAG_formal_parameter).then_some(())?;
    for ((name, spelled), passed) in arguments.into_iter().zip(&function.parameters) {
        let base = |name: &str, encoding: gimli::DwAte| {
            let attributes = vec![
                (gimli::DW_AT_name, Value::Text(name.into())),
                (gimli::DW_AT_encoding, Value::Unsigned(encoding.0.into())),
                (gimli::DW_AT_byte_size, Value::Unsigned(passed.size.into())),
            ];
            (gimli::DW_TAG_base_type, attributes)
        };
        let (tag, attributes) = match spelled.as_deref() {
            Some("void*") => (gimli::DW_TAG_pointer_type, Vec::new()),
            Some(real) => base(real, gimli::DW_ATE_float),
            None => base("int", gimli::DW_ATE_signed),
        };
        let of = info.add(unit, tag, attributes);
        let attributes = vec![(gimli::DW_AT_name, Value::Text(name)), (gimli::DW_AT_type, Value::Entry(of))];
        info.add(own, gimli::DW_TAG_formal_parameter, attributes);
    }
    Some(())
}
