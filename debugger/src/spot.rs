//! Places in the source as users name them.

use std::collections::HashSet;
use std::convert::Infallible;
use std::fmt;
use std::path::PathBuf;
use std::rc::Rc;
use std::str::FromStr;

use warpscope_cubin::{CodeOffset, Cubin, Function, short_name};

use crate::code::{CodeAddress, CubinId};
use crate::expression::call_at;
use crate::place::{printable, short_line};
use crate::session::Session;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Spot {
    /// The file is matched by the end of its path.
    Line(PathBuf, u32),
    Function(String),
}

impl FromStr for Spot {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        let line = text.trim().rsplit_once(':').and_then(|(file, line)| Some((file, line.parse().ok()?)));
        Ok(line.map_or_else(
            || Self::Function(text.trim().into()),
            |(file, line)| Self::Line(file.trim_start_matches("./").into(), line),
        ))
    }
}

impl fmt::Display for Spot {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Line(file, line) => write!(out, "{}:{line}", file.display()),
            Self::Function(name) => out.write_str(name),
        }
    }
}

fn is_named(symbol: &str, wanted: &str) -> bool {
    // Demangling the 20,000 functions of a large job takes a second.
    if !symbol
        .contains(wanted.split('<').next().and_then(|name| name.rsplit("::").next()).unwrap_or_default())
    {
        return false;
    }
    let name = short_name(symbol);
    let plain = name.split('<').next().unwrap_or_default();
    [symbol, &name, plain].contains(&wanted) || plain.ends_with(&format!("::{wanted}"))
}

impl Spot {
    /// Without the file's folders, and safe to print: `smooth.cu:42`.
    pub fn short(&self) -> String {
        printable(&match self {
            Self::Line(file, line) => short_line(file, *line),
            Self::Function(name) => name.clone(),
        })
    }

    /// Saves looking at every row of a cubin that has nothing from this place's file.
    fn may_be_in(&self, cubin: &Cubin) -> bool {
        let Self::Line(file, _) = self else { return true };
        cubin.lines().is_ok_and(|lines| lines.files().iter().any(|known| known.ends_with(file)))
    }

    /// Which of the calls that are under way at an instruction is at this place, from the innermost inlined one.
    pub(crate) fn depth_at(&self, cubin: &Cubin, pc: CodeOffset) -> Option<usize> {
        let frames = cubin.source_frames(pc);
        match self {
            Self::Line(file, line) => {
                frames.iter().position(|frame| frame.line == *line && frame.file.ends_with(file))
            }
            Self::Function(wanted) if frames.is_empty() => {
                is_named(&cubin.function_at(pc)?.name, wanted).then_some(0)
            }
            Self::Function(wanted) => frames.iter().position(|frame| is_named(frame.function, wanted)),
        }
    }

    /// The first instruction of each copy of this place, with its depth, so that a lane meets one each time it
    /// comes by. Unlike [`Session::addresses_of`], it leaves out the returns to a line, and finds inlined functions.
    pub(crate) fn entrances(&self, cubin: &Rc<Cubin>) -> Vec<(CodeOffset, usize)> {
        let Some(lines) = cubin.lines().ok().filter(|_| self.may_be_in(cubin)) else { return Vec::new() };
        let mut found = Vec::new();
        for function in cubin.functions() {
            if matches!(self, Self::Function(wanted) if is_named(&function.name, wanted)) {
                let start = cubin.body_start(function);
                found.push((start, cubin.source_frames(start).len().saturating_sub(1)));
                continue;
            }
            let mut copies = HashSet::new();
            for row in lines.rows(&function.range) {
                let Some(depth) = self.depth_at(cubin, row.address) else { continue };
                let optimized = std::iter::successors(row.inlined, |&id| lines.call(id).caller).nth(depth);
                if copies.insert((optimized, call_at(cubin, row.address, depth))) {
                    found.push((row.address, depth));
                }
            }
        }
        found
    }

    fn offsets_in(&self, cubin: &Cubin, function: &Function) -> Vec<CodeOffset> {
        match self {
            Self::Function(wanted) => {
                is_named(&function.name, wanted).then(|| cubin.body_start(function)).into_iter().collect()
            }
            Self::Line(..) => {
                let Ok(lines) = cubin.lines() else { return Vec::new() };
                let is_on_line = |pc| self.depth_at(cubin, pc).is_some();
                let starts = lines.rows(&function.range).iter().map(|row| row.address);
                starts.filter(|&pc| is_on_line(pc) && !is_on_line(pc.previous())).collect()
            }
        }
    }
}

impl Session {
    /// Every instruction of `cubin` at which `spot` is entered.
    pub fn addresses_of(&self, spot: &Spot, id: CubinId) -> Vec<CodeAddress> {
        let Some(cubin) = self.cubin(id).filter(|cubin| spot.may_be_in(cubin)) else { return Vec::new() };
        let offsets = cubin.functions().iter().flat_map(|function| spot.offsets_in(&cubin, function));
        offsets.map(|offset| CodeAddress { cubin: id, offset }).collect()
    }

    /// The same in every module of the program's that is loaded.
    pub fn loaded_addresses_of(&self, spot: &Spot) -> Vec<CodeAddress> {
        self.loaded_cubins().into_iter().flat_map(|cubin| self.addresses_of(spot, cubin)).collect()
    }

    /// Those of the program's own modules.
    pub fn loaded_cubins(&self) -> Vec<CubinId> {
        let own = self.gpu().modules().into_iter().filter(|module| !module.is_system);
        own.filter_map(|module| self.cubin_of(module)).collect()
    }

    /// The code that is loaded, and the code that the executable will load.
    pub fn foreseeable_cubins(&self) -> Vec<CubinId> {
        [self.loaded_cubins(), self.embedded_cubins()].concat()
    }

    /// All that have been read so far.
    pub(crate) fn cubins_with_code(&self) -> Vec<Rc<Cubin>> {
        (0..).map_while(|id| self.cubin(CubinId(id))).filter(|cubin| !cubin.functions().is_empty()).collect()
    }

    /// Why a breakpoint at `spot` found no GPU code in anything that the program has loaded.
    pub fn why_unbound(&self, spot: &Spot) -> String {
        let cubins = self.cubins_with_code();
        let without_lines = cubins.iter().filter(|cubin| !cubin.has_lines()).count();
        match spot {
            _ if cubins.is_empty() => "the program loaded no GPU code".into(),
            Spot::Function(name) => {
                format!("no GPU function is named {name}. If it is inlined, build with -G or -lineinfo")
            }
            Spot::Line(file, line) => {
                let files: Vec<&PathBuf> = cubins
                    .iter()
                    .filter_map(|cubin| cubin.lines().ok())
                    .flat_map(|lines| lines.files())
                    .collect();
                if files.iter().any(|known| known.ends_with(file)) {
                    format!("the GPU code from {} has no instruction for line {line}", file.display())
                } else if without_lines > 0 {
                    format!(
                        "no GPU code names {} as its source, and {without_lines} of {} modules have no line information. \
                         Build with -G or -lineinfo (in Numba, debug=True or lineinfo=True)",
                        file.display(),
                        cubins.len()
                    )
                } else {
                    let known = files
                        .first()
                        .map_or(String::new(), |known| format!(". Its sources include {}", known.display()));
                    format!("none of the loaded GPU code comes from {}{known}", file.display())
                }
            }
        }
    }
}
