//! The inlined calls of a template library, built with `-G`.

mod support;

const SOURCE: &str = r#"
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_load.cuh>
extern "C" __global__ void sums(int *cells) {
    __shared__ cub::BlockReduce<int, 128>::TempStorage reduction;
    __shared__ cub::BlockScan<int, 128>::TempStorage scan;
    int own[4], before;
    cub::BlockLoad<int, 128, 4>().Load(cells, own);
    int sum = cub::BlockReduce<int, 128>(reduction).Sum(own) + cub::BlockReduce<int, 128>(reduction).Sum(own[1], 7);
    cub::BlockScan<int, 128>(scan).ExclusiveSum(own[0], before);
    cells[threadIdx.x] = sum + before;
}
"#;

/// Otherwise a `next` takes the end of a call for another line of the kernel.
#[test]
#[ignore = "needs nvcc; scripts/test installs it and runs this"]
fn a_kernels_own_frame_is_always_in_its_own_file() {
    let (cubin, source) = (support::compile("sums", SOURCE, "-G -arch=sm_90"), support::source_path("sums"));
    let kernel = cubin.functions().iter().find(|it| it.name == "sums").unwrap();
    let stacks = Vec::from_iter(cubin.code_of(kernel).map(|(pc, _)| cubin.source_frames(pc)));
    assert!(stacks.iter().any(|frames| frames.len() > 3));
    assert_eq!(stacks.iter().filter_map(|frames| frames.last()).find(|own| own.file != source), None);
}
