//! Makes sense of what Triton describes under `LLVM_EXTRACT_DI_LOCAL_VARIABLES=1`.
//!
//! It gives a statement's name to everything that the statement computes, down to addresses and partial sums, with an
//! entry for each type. An assignment that takes no instruction is not described at all. So a value counts only if the
//! last instruction of its statement makes it, and only for as long as the source says that it holds.

mod arguments;
mod statements;

use std::path::Path;

pub(crate) use self::arguments::{arguments_of, declare};
use self::statements::Statements;
use crate::cubin::{CodeOffset, CodeRange, Function};
use crate::dies::{DebugInfo, DieId, Value};
use crate::lines::{FileId, InlineId, InlinedCall, LineTable};
use crate::location::{Location, Locations};

/// Without parsing: the producer is the first attribute of the first unit.
pub(crate) fn is_tritons(debug_info: &[u8]) -> bool {
    debug_info.get(12..19) == Some(b"triton\0")
}

/// Without its source, a function keeps only its arguments, as they were passed.
pub(crate) fn mend(
    (info, lines): (&mut DebugInfo, &mut LineTable),
    function: &Function,
    read: impl Fn(&Path) -> Option<String>,
) -> Option<()> {
    let own = info.subprogram(function.range.start)?;
    let declaration = info.declaration(own);
    let &Value::File(file) = declaration.attribute(gimli::DW_AT_decl_file)? else { return None };
    let (first, name) = (declaration.number(gimli::DW_AT_decl_line)? as u32, info.name(own)?.to_owned());
    let statements = read(&lines.files()[file.0]).and_then(|source| Statements::of(&source, first, &name));
    let is_own = |at: FileId, line| {
        at == file && (line == 0 || statements.as_ref().map_or(line >= first, |all| all.at(line).is_some()))
    };
    move_calls_to_lines(info, lines, (own, None), &is_own);

    let rows = lines.rows(&function.range);
    let ends = rows.iter().skip(1).map(|row| row.address).chain([function.range.end]);
    let code = rows.iter().zip(ends).map(|(row, end)| {
        let outermost = std::iter::successors(row.inlined, |&id| lines.call(id).caller).last();
        let (at, line) =
            outermost.map_or((row.file, row.line), |id| (lines.call(id).file, lines.call(id).line));
        (row.address..end, statements.as_ref().filter(|_| at == file).and_then(|all| all.at(line)))
    });
    let body = Body { code: code.collect(), statements, function };
    let kept = body.variables(info, own);

    let origin = |id: DieId| info[id].entry(gimli::DW_AT_abstract_origin);
    let declarations =
        origin(own).map(|scope| (scope, kept.iter().filter_map(|(id, _)| origin(*id)).collect()));
    for (scope, children) in declarations.into_iter().chain([(own, kept.iter().map(|it| it.0).collect())]) {
        info[scope].children = children;
    }
    for (id, locations) in kept {
        (info[id].locations, info[id].parent) = (locations, Some(own));
        // A pointer to a type that Triton has no name for would seem to point at zeros.
        let is_blind = |&of: &DieId| info.type_of(of).is_some_and(|target| info.size_of(target) == Some(0));
        if let Some(pointer) = info.type_of(id).filter(|&of| info[of].tag == gimli::DW_TAG_pointer_type) {
            let is_blind = is_blind(&pointer);
            info[pointer].attributes.retain(|(name, _)| *name == gimli::DW_AT_type && !is_blind);
        }
    }
    Some(())
}

/// An inlined call is given as one range, which can hold much of its caller's code too, and as having all of the
/// kernel's variables. Rows of the line table say it better, as they do in other optimized code.
fn move_calls_to_lines(
    info: &DebugInfo,
    lines: &mut LineTable,
    (scope, caller): (DieId, Option<InlineId>),
    is_own: &impl Fn(FileId, u32) -> bool,
) {
    for &child in &info[scope].children {
        let inner = info[child].code.as_ref().zip(info[child].call_site()).map(|(code, (file, line))| {
            let call =
                InlinedCall { function: info.name(child).unwrap_or_default().into(), file, line, caller };
            lines.add_call(call, code, |row| {
                !is_own(row.file, row.line) && (row.file, row.line) != (file, line)
            })
        });
        move_calls_to_lines(info, lines, (child, inner.or(caller)), is_own);
    }
}

struct Body<'a> {
    function: &'a Function,
    statements: Option<Statements>,
    /// Each row, with its statement.
    code: Vec<(CodeRange, Option<usize>)>,
}

impl Body<'_> {
    /// One entry for each name, with the arguments first.
    fn variables(&self, info: &DebugInfo, own: DieId) -> Vec<(DieId, Locations)> {
        let of_kind = |tag| {
            let mut ids: Vec<_> =
                info[own].children.iter().copied().filter(|&id| info[id].tag == tag).collect();
            ids.sort_by_key(|&id| info[id].entry(gimli::DW_AT_abstract_origin));
            ids
        };
        let (arguments, locals) = (of_kind(gimli::DW_TAG_formal_parameter), of_kind(gimli::DW_TAG_variable));
        let copies_of = |id| locals.iter().copied().filter(move |&other| info.name(other) == info.name(id));
        let mut kept = Vec::new();
        let (passed, size) = (&self.function.parameters, |id| info.size_of(info.type_of(id)?));
        let fits = arguments.len() <= passed.len()
            && arguments.iter().zip(passed).all(|(&id, passed)| size(id) == Some(passed.size.into()));
        for (number, &id) in arguments.iter().enumerate() {
            let launched = passed.get(number).filter(|_| fits).map(|it| Location::Parameter(it.offset));
            let name = info.name(id).unwrap_or_default();
            let mut locations = match (launched, &self.statements) {
                (Some(location), Some(all)) if all.ever_assigns(name) => {
                    self.wherever_it_holds(name, 0, (&self.function.range, location))
                }
                (launched, _) => Vec::from_iter(launched.map(|location| (None, location))),
            };
            let copies: Vec<_> = copies_of(id).collect();
            let is_alike = |copy| (Kind::of(info, copy), size(copy)) == (Kind::of(info, id), size(id));
            let later = copies.iter().filter(|&&copy| is_alike(copy));
            locations.extend(later.flat_map(|&copy| self.results(info, copy, &copies)));
            kept.push((id, locations));
        }
        for &id in &locals {
            let name = info.name(id).unwrap_or_default();
            let is_new = kept.iter().all(|&(other, _)| info.name(other) != Some(name));
            if is_new && self.statements.as_ref().is_some_and(|all| all.ever_assigns(name)) {
                let copies: Vec<_> = copies_of(id).collect();
                let best = copies
                    .iter()
                    .copied()
                    .filter(|&copy| size(copy) > Some(0))
                    .max_by_key(|&copy| Kind::of(info, copy));
                kept.extend(best.map(|best| (best, self.results(info, best, &copies))));
            }
        }
        kept
    }

    /// The locations of `id` that hold what a statement has assigned. `copies` are all the entries of its name.
    fn results(&self, info: &DebugInfo, id: DieId, copies: &[DieId]) -> Locations {
        let (Some(all), Some(name)) = (&self.statements, info.name(id)) else { return Vec::new() };
        let others: Vec<_> =
            copies.iter().filter(|&&copy| copy != id).map(|&copy| Kind::of(info, copy)).collect();
        // Beside another type, an integer is mostly an offset or the bits of a float.
        let is_result = |statement| match Kind::of(info, id) {
            _ if !all.assigns(statement, name)
                || all.is_loop(statement)
                || all.mentions(statement, "bitcast") =>
            {
                false
            }
            Kind::Float => true,
            Kind::Integer if all.mentions(statement, "load") => others.iter().all(|&it| it == Kind::Unknown),
            Kind::Integer => others.is_empty(),
            Kind::Unknown | Kind::Other => false,
        };
        let (mut origins, mut found) = (Vec::new(), Vec::new());
        for (range, location) in &info[id].locations {
            let (Some(range), Location::Register(_)) = (range, location) else { continue };
            origins.extend(
                self.statement_that_ends_at(range.start)
                    .filter(|&it| is_result(it))
                    .map(|it| (*location, it)),
            );
            for &(_, origin) in origins.iter().filter(|(register, _)| register == location) {
                found.extend(self.wherever_it_holds(name, origin, (range, *location)));
            }
        }
        found
    }

    fn statement_that_ends_at(&self, pc: CodeOffset) -> Option<usize> {
        let statement = self.code.iter().find(|(code, _)| code.contains(&pc.previous()))?.1;
        self.code.iter().all(|(code, own)| code.end <= pc || *own != statement).then_some(statement?)
    }

    fn wherever_it_holds(
        &self,
        name: &str,
        origin: usize,
        (range, location): (&CodeRange, Location),
    ) -> Locations {
        let holds = |here: &Option<usize>| {
            here.zip(self.statements.as_ref()).is_some_and(|(here, all)| all.holds(name, origin, here))
        };
        let parts = self.code.iter().filter(|(_, here)| holds(here));
        let parts = parts.map(|(code, _)| code.start.max(range.start)..code.end.min(range.end));
        parts.filter(|part| !part.is_empty()).map(|part| (Some(part), location)).collect()
    }
}

/// Of an entry's type, with the likeliest to be the variable's own last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    /// Pointers are among these.
    Unknown,
    Other,
    Integer,
    Float,
}

impl Kind {
    fn of(info: &DebugInfo, id: DieId) -> Self {
        match info.type_of(id).map(|of| (info.name(of), info.size_of(of))) {
            Some((Some("float" | "double"), Some(4 | 8))) => Self::Float,
            Some((Some("int"), Some(4 | 8))) => Self::Integer,
            Some((_, Some(0))) => Self::Unknown,
            _ => Self::Other,
        }
    }
}
