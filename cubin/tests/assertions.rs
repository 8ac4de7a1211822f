//! The text of assertions, in code that nvcc builds now.

mod support;

const SOURCE: &str = "#include <cassert>
__global__ void two(int *cells, int n) {
    assert(n > 0);
    cells[threadIdx.x] = n;
    assert(cells[n] != 7 && \"unlucky\");
}
";

#[test]
#[ignore = "needs nvcc; scripts/test installs it and runs this"]
fn each_call_gives_its_own_condition_and_line() {
    for flags in [
        "-arch=sm_80 -O3",
        "-arch=sm_90 -O3",
        "-arch=sm_90 -G",
        "-arch=sm_100 -O3",
        "-arch=sm_120 -O3",
        "-arch=sm_120 -G",
    ] {
        let cubin = support::compile("two", SOURCE, flags);
        let range = cubin.functions().iter().find(|function| function.is_kernel).unwrap().range.clone();
        let code =
            std::iter::successors(Some(range.start), |pc| Some(pc.next())).take_while(|&pc| pc < range.end);
        let found = code
            .filter_map(|pc| cubin.assertion_at(pc))
            .inspect(|found| assert!(found.file.ends_with("two.cu")));
        let mut found: Vec<_> = found.map(|found| (found.line, found.condition)).collect();
        found.sort();
        assert_eq!(found, [(3, "n > 0".into()), (5, "cells[n] != 7 && \"unlucky\"".into())], "{flags}");
    }
}
