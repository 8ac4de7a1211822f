#![no_main]

use warpscope_debugger::cubin::{Cubin, DieId, short_name};

libfuzzer_sys::fuzz_target!(|image: &[u8]| {
    let Ok(cubin) = Cubin::parse(image.to_vec().into()) else { return };
    let _ = cubin.toolkit();
    for function in cubin.functions() {
        let _ = (short_name(&function.name), cubin.body_start(function));
        let pcs = std::iter::successors(Some(function.range.start), |pc| Some(pc.next()));
        for pc in pcs.take_while(|pc| function.range.contains(pc)).take(100) {
            let _ = (cubin.instruction(pc), cubin.frame_rules(pc));
            let _ = (cubin.source_frames(pc), cubin.relocation_at(pc));
        }
    }
    let Ok(info) = cubin.debug_info() else { return };
    for id in (0..).map(DieId).take_while(|id| info.get(*id).is_some()) {
        let _ = (info.name(id), info.bare_type(id), info.size_of(id), info.dimensions(id).count());
        let _ = cubin.fixed_storage(id);
        for function in cubin.functions().iter().filter(|_| info[id].has_location()).take(10) {
            let _ = (cubin.locate(id, function.range.start + 0x100), cubin.live_ranges(id, function));
        }
    }
});
