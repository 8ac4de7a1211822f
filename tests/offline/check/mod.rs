//! `warpscope check` on real dumps, recordings and host programs, and plain gdb scripts in CI.

#[path = "../../support/checking.rs"]
mod checking;
mod claims;
mod endings;
mod formats;
mod gdb_scripts;
mod places;
mod scripts;

/// A script with one check.
fn at(place: &str, rest: &str) -> String {
    format!("[[break]]\nat = '{place}'\n{rest}\n")
}
