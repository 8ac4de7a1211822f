//! C++ names as people read them.

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

/// Template libraries such as CUB nest far deeper than the demangler's default allows.
const RECURSION_LIMIT: u32 = 256;

/// Optimized code names its private copy of a function `$kernel$function`. This is the last part.
pub fn own_name(name: &str) -> &str {
    name.strip_prefix('$').and_then(|rest| rest.split_once('$')).map_or(name, |(_, own)| own)
}

fn demangle_with(name: &str, options: DemangleOptions) -> String {
    let name = own_name(name);
    if !name.starts_with("_Z") {
        return name.to_owned();
    }
    Symbol::new_with_options(name, &ParseOptions::default().recursion_limit(RECURSION_LIMIT))
        .ok()
        .and_then(|symbol| symbol.demangle_with_options(&options.recursion_limit(RECURSION_LIMIT)).ok())
        .unwrap_or_else(|| name.to_owned())
}

/// The whole signature, or the name itself if it is not mangled.
pub fn demangle(name: &str) -> String {
    demangle_with(name, DemangleOptions::new())
}

/// The qualified name, without parameters and return type.
pub fn short_name(name: &str) -> String {
    demangle_with(name, DemangleOptions::new().no_params().no_return_type())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn private_copies_and_plain_names() {
        assert_eq!(demangle("_Z5blendPKff"), "blend(float const*, float)");
        assert_eq!(short_name("$_Z7scatterPii4Kind$_Z3putPii"), "put");
        assert_eq!(short_name("i"), "i");
    }
}
