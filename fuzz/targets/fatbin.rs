#![no_main]

use warpscope_debugger::cubin::fatbin;

libfuzzer_sys::fuzz_target!(|section: &[u8]| {
    for entry in fatbin::containers_with_ptx(&section.to_vec().into()).into_iter().flatten() {
        let _ = (entry.unpack(), entry.toolkit(), entry.runs_on(90));
    }
});
