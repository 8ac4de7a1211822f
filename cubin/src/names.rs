//! C++ names as people read them.

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

/// Template libraries such as CUB nest far deeper than the demangler's default allows.
const RECURSION_LIMIT: u32 = 256;

/// Optimized code names its private copy of a function `$kernel$function`, and `-rdc` names a static one
/// `__nv_static_LENGTH_MODULE_function`. This is the last part.
pub fn own_name(name: &str) -> &str {
    let name = name.strip_prefix('$').and_then(|rest| rest.split_once('$')).map_or(name, |(_, own)| own);
    let without_module = || {
        let (length, rest) = name.strip_prefix("__nv_static_")?.split_once('_')?;
        rest.get(length.parse::<usize>().ok()?..)?.strip_prefix('_')
    };
    without_module().unwrap_or(name)
}

/// Whether the host's symbol `stub` is the one that launches `kernel`. Only the stub's name says if it is static,
/// and it has a wrapper in the place of each lambda.
pub fn is_host_stub_of(stub: &str, kernel: &str) -> bool {
    if stub.contains("__nv_dl_wrapper_t") || stub.contains("__nv_hdl_wrapper_t") {
        return without_arguments(&short_name(stub)) == without_arguments(&short_name(kernel));
    }
    demangle(stub) == demangle(kernel)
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

/// Up to this length, a name leaves room on a line for arguments and a place.
const ROOMY: usize = 80;

/// What to show of a name whose signature is too long: no parameters, and if need be no template arguments.
pub fn abridged(name: &str) -> Option<String> {
    if !own_name(name).starts_with("_Z") || demangle(name).len() <= ROOMY {
        return None;
    }
    let name = short_name(name);
    let name = if name.len() <= ROOMY { name } else { without_arguments(&name) };
    // One that could not be demangled.
    Some(name.char_indices().nth(2 * ROOMY).map_or(name.clone(), |(end, _)| format!("{}...", &name[..end])))
}

/// `f`, for a name such as `void a<b>::f<c>(d) const`.
pub fn bare_name(name: &str) -> String {
    let name = without_arguments(name).replace("<...>", "").replace("(...)", "").replace("()", "");
    let name = name.trim_matches(['\'', ' ']).trim_end_matches(" const").trim_end();
    name.rsplit([':', ' ']).next().unwrap_or_default().to_owned()
}

/// Leaves out what is between angle brackets, and the parameters of a function that a lambda is named after.
fn without_arguments(name: &str) -> String {
    let (mut kept, mut open, mut rest) = (String::new(), Vec::new(), name);
    while let Some(letter) = rest.chars().next() {
        let operator = ["<=>", "<<=", ">>=", "<<", ">>", "<=", ">=", "->", "()", "<", ">"]
            .into_iter()
            .find(|sign| rest.starts_with(sign) && name[..name.len() - rest.len()].ends_with("operator"));
        let word = operator.or(Some("(anonymous namespace)").filter(|word| rest.starts_with(word)));
        let token = word.unwrap_or(&rest[..letter.len_utf8()]);
        rest = &rest[token.len()..];
        match (word, letter, open.last()) {
            (None, '>', Some('<')) | (None, ')', Some('(')) => drop(open.pop()),
            // Within parentheses, it can be a comparison.
            (None, '<', Some('(')) => continue,
            (None, '<' | '(', _) => {
                if open.is_empty() {
                    kept.extend([token, if rest.starts_with(')') { "" } else { "..." }]);
                }
                open.push(letter);
            }
            _ => {}
        }
        if open.is_empty() {
            kept.push_str(token);
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn private_copies_and_plain_names() {
        assert_eq!(demangle("_Z5blendPKff"), "blend(float const*, float)");
        assert_eq!(short_name("$_Z7scatterPii4Kind$_Z3putPii"), "put");
        assert_eq!(short_name("i"), "i");
        assert_eq!(demangle("__nv_static_21__479c501e_4_a_cu_main__Z2skPi"), "sk(int*)");
    }

    #[test]
    fn a_host_overload_of_a_kernel_is_not_its_stub() {
        assert!(is_host_stub_of("_ZL5scalePi", "_Z5scalePi"));
        assert!(!is_host_stub_of("_ZL5scalePii", "_Z5scalePi"));
    }

    #[test]
    fn arguments_are_left_out_but_not_operators() {
        for (whole, short) in [
            ("a::b<c<(int)1>, d>::e<f>", "a::b<...>::e<...>"),
            ("a<b>::operator<< <c>", "a<...>::operator<< <...>"),
            ("a<b<(c>(1))> >::operator->", "a<...>::operator->"),
            (
                "(anonymous namespace)::a(b<c>&)::{lambda()#1}::operator()",
                "(anonymous namespace)::a(...)::{lambda()#1}::operator()",
            ),
        ] {
            assert_eq!(without_arguments(whole), short);
        }
        assert_eq!(abridged("_Z5blendPKff"), None);
        assert_eq!(["'void a<b>::f<c>(d) const'", "a<...>::f<...>", "f()"].map(bare_name), ["f"; 3]);
    }
}
