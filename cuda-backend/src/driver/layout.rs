//! Declares packed C structs, together with checks of their layout against NVIDIA's headers.

/// Each struct and field names its counterpart in C. A struct may stop short of the C one's end.
macro_rules! c_structs {
    ($($name:ident = $c_name:literal { $($field:ident: $type:ty = $c_field:literal,)* })*) => {
        $(
            #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
            #[repr(C, packed)]
            pub(crate) struct $name { $(pub $field: $type,)* }
        )*

        #[cfg(test)]
        fn layout_checks() -> Vec<String> {
            vec![$($(
                format!("offsetof({}, {}) == {}", $c_name, $c_field, std::mem::offset_of!($name, $field)),
            )*)*]
        }
    };
}
pub(crate) use c_structs;

/// Has a C compiler confirm each of `checks`.
#[cfg(test)]
pub(crate) fn compile_checks(header: &str, checks: &[String]) {
    let headers = std::env::var("WARPSCOPE_TEST_HEADERS").expect("scripts/test sets WARPSCOPE_TEST_HEADERS");
    let mut source = format!("#include <stddef.h>\n#include <{header}>\n");
    source.extend(checks.iter().map(|check| format!("_Static_assert({check}, \"{check}\");\n")));
    let file = tempfile::NamedTempFile::with_suffix(".c").unwrap();
    std::fs::write(&file, source).unwrap();
    let mut compiler = std::process::Command::new("cc");
    let output = compiler.args(["-fsyntax-only", "-I", &headers]).arg(file.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
