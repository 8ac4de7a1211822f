//! Places in the source as users name them.

use std::convert::Infallible;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use warpscope_cubin::{CodeOffset, Cubin, Function, short_name};

use crate::code::{CodeAddress, CubinId};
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

impl Spot {
    fn offsets_in(&self, cubin: &Cubin, function: &Function) -> Vec<CodeOffset> {
        match self {
            // Demangling the 20,000 functions of a large job takes a second.
            Self::Function(wanted)
                if !function.name.contains(
                    wanted.split('<').next().and_then(|name| name.rsplit("::").next()).unwrap_or_default(),
                ) =>
            {
                Vec::new()
            }
            Self::Function(wanted) => {
                let name = short_name(&function.name);
                let plain = name.split('<').next().unwrap_or_default();
                let is_named = [&function.name[..], &name, plain].contains(&&wanted[..])
                    || plain.ends_with(&format!("::{wanted}"));
                is_named.then(|| cubin.body_start(function)).into_iter().collect()
            }
            Self::Line(file, line) => {
                let Ok(lines) = cubin.lines() else { return Vec::new() };
                let is_on_line = |pc| {
                    cubin
                        .source_frames(pc)
                        .iter()
                        .any(|frame| frame.line == *line && frame.file.ends_with(file))
                };
                let starts = lines.rows(&function.range).iter().map(|row| row.address);
                starts.filter(|&pc| is_on_line(pc) && !is_on_line(pc.previous())).collect()
            }
        }
    }
}

impl Session {
    /// Every instruction of `cubin` at which `spot` is entered.
    pub fn addresses_of(&self, spot: &Spot, id: CubinId) -> Vec<CodeAddress> {
        let Some(cubin) = self.cubin(id) else { return Vec::new() };
        let offsets = cubin.functions().iter().flat_map(|function| spot.offsets_in(&cubin, function));
        offsets.map(|offset| CodeAddress { cubin: id, offset }).collect()
    }

    /// The same in every module of the program's that is loaded.
    pub fn loaded_addresses_of(&self, spot: &Spot) -> Vec<CodeAddress> {
        let cubins = self
            .gpu()
            .modules()
            .into_iter()
            .filter(|module| !module.is_system)
            .filter_map(|module| self.cubin_of(module));
        cubins.flat_map(|cubin| self.addresses_of(spot, cubin)).collect()
    }

    /// Why a breakpoint at `spot` found no GPU code in anything that the program has loaded.
    pub fn why_unbound(&self, spot: &Spot) -> String {
        let cubins: Vec<_> = (0..)
            .map_while(|id| self.cubin(CubinId(id)))
            .filter(|cubin| !cubin.functions().is_empty())
            .collect();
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
