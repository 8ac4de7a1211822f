//! The names of a kernel's parameters, from its source.

use std::path::Path;

use crate::cubin::{Cubin, Function};
use crate::kernels::split_list;
use crate::names::{bare_name, short_name};

/// The line table's first line for a kernel is that of its name, of its brace, or of its first statement.
const LINES_BEFORE: usize = 60;
const LINES_AFTER: usize = 200;
/// Triton passes up to this many scratch pointers behind the arguments.
pub(crate) const HIDDEN: usize = 2;
const TYPE_WORDS: [&str; 11] = [
    "bool",
    "char",
    "short",
    "int",
    "long",
    "unsigned",
    "float",
    "double",
    "const",
    "__restrict__",
    "size_t",
];

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

fn without_comments(line: &str, is_python: bool) -> &str {
    line.split(if is_python { "#" } else { "//" }).next().unwrap_or_default()
}

fn without_block_comments(text: &str) -> String {
    let mut parts = text.split("/*");
    let first = parts.next().into_iter();
    first
        .chain(parts.map(|part| part.split_once("*/").map_or("", |(_, after)| after)))
        .collect::<Vec<_>>()
        .join(" ")
}

/// `None` for a parameter that has a type alone.
fn declared_name(declaration: &str) -> Option<&str> {
    let declaration = declaration.split(['=', '[']).next()?.trim_end();
    let name = declaration.rsplit(|letter| !is_in_word(letter)).next()?;
    let before = declaration[..declaration.len() - name.len()].trim_end();
    let has_type = !before.is_empty() && before != "const" && !before.ends_with(':');
    Some(name).filter(|name| has_type && !name.is_empty() && !TYPE_WORDS.contains(name))
}

/// Of the last definition of `function` that starts on or before `line`. Triton's constants are left out.
fn names_in(source: &str, line: usize, function: &str, is_python: bool) -> Option<Vec<Option<String>>> {
    let lines =
        source.lines().skip(line.saturating_sub(LINES_BEFORE)).map(|it| without_comments(it, is_python));
    let lines: Vec<&str> = lines.take(line.min(LINES_BEFORE) + LINES_AFTER).collect();
    let clean =
        |lines: &[&str]| if is_python { lines.join("\n") } else { without_block_comments(&lines.join("\n")) };
    let (head, text) = (clean(lines.get(..line.min(LINES_BEFORE))?).len(), clean(&lines));
    let list = |(at, _): (usize, &str)| {
        let (before, after) = (&text[..at], text[at + function.len()..].trim_start());
        let after = after.strip_prefix('<').map_or(after, |arguments| split_list(arguments).1.trim_start());
        let (parameters, rest) = split_list(after.strip_prefix('(')?);
        let is_definition =
            if is_python { before.trim_end().ends_with("def") } else { rest.trim_start().starts_with('{') };
        (is_definition && !before.ends_with(is_in_word)).then_some(parameters)
    };
    let parameters = text.get(..head)?.rmatch_indices(function).find_map(list)?;
    let name = |declaration: &str| match is_python {
        true => declaration.split([':', '=']).next().map(|name| name.trim().to_owned()),
        false => declared_name(declaration).map(String::from),
    };
    Some(parameters.into_iter().filter(|it| !is_python || !it.contains("constexpr")).map(name).collect())
}

impl Cubin {
    /// Empty unless they are sure to fit. `trailing_nulls` is how many of the last arguments are null pointers.
    pub fn parameter_names<S: AsRef<str>>(
        &self,
        kernel: &Function,
        trailing_nulls: usize,
        read: impl FnOnce(&Path) -> Option<S>,
    ) -> Vec<Option<String>> {
        let names = || {
            let first = *self.source_frames(kernel.range.start).last()?;
            let is_python = first.file.extension().is_some_and(|extension| extension == "py");
            let name = Some(bare_name(&short_name(&kernel.name))).filter(|name| !name.is_empty())?;
            let names = names_in(read(first.file)?.as_ref(), first.line as usize, &name, is_python)?;
            // Triton also drops an argument that is 1 or None, and then nothing tells which.
            let hidden = if is_python { trailing_nulls.min(HIDDEN) } else { 0 };
            Some(names).filter(|names| names.len() + hidden == kernel.parameters.len())
        };
        names().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn names(source: &str, line: usize, is_python: bool) -> Option<String> {
        let names = names_in(source, line, "add", is_python)?;
        Some(names.iter().map(|name| name.as_deref().unwrap_or("?")).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn names_as_people_write_them() {
        let source = "__global__ void add(int);\r\n\
                      template <class T> __global__ void __launch_bounds__(256, 2)\r\n\
                      add(const T *__restrict__ in, // a, b\r\n\
                      \tPair<T, 2> pair /* (x, y */, float scale = max(1, 2),\r\n\
                      \tunsigned int, Tag, ns::Tag, int shape[3])\r\n\
                      {\r\n  readd(1);\r\n}\r\n__global__ void add(int other) {}";
        for line in 3..=7 {
            assert_eq!(names(source, line, false).as_deref(), Some("in pair scale ? ? ? shape"));
        }
        assert_eq!(names(source, 1, false), None);
        assert_eq!(names(source, 9, false).as_deref(), Some("other"));
        let triton = "@triton.jit\ndef add(x_ptr,  # (a, b\n  n: tl.int32, BLOCK: tl.constexpr = 4, eps=1e-5,\n):\n  pass";
        assert_eq!(names(triton, 2, true).as_deref(), Some("x_ptr n eps"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_source_gives_words_or_nothing(source in r"(add|def |/\*|\*/|//|é|\n|[-(){}<>,=#:* a\[])*", line in 0..6_usize) {
            let names = names_in(&source, line, "add", false).into_iter().flatten().flatten();
            prop_assert!(names.into_iter().all(|name| name.chars().all(is_in_word)));
            names_in(&source, line, "add", true);
        }
    }
}
