//! The formats of stored numbers, against the types in the source.

mod support;

use support::compile;
use warpscope_cubin::Cubin;
use warpscope_cubin::sass::Real::{self, *};

/// Its functions put `R2P` and `TLD` between a value and its store.
const PRELUDE: &str = r#"
#include <cuda_bf16.h>
#include <cuda_fp16.h>
__device__ float chosen_by_bits(float value, int bits, int *to) {
    *to = value;
    __syncthreads();
    bits = *(volatile int *)(to + 1);
    for (int bit = 0; bit < 6; bit++)
        if (bits >> bit & 1) to[2 + bit] = bit;
    return value;
}
__device__ float after_a_fetch(float value, cudaTextureObject_t texture, int *to) {
    if (tex1Dfetch<int>(texture, value)) *to = 0;
    return value;
}
"#;

/// The type that a kernel stores, what it stores, and the reals that that holds.
const CASES: [(&str, &str, &[Real]); 31] = [
    ("float", "sqrtf(f[0])", &[Float]),
    ("float", "f[0] / f[1]", &[Float]),
    ("float", "w[0] ? __expf(f[0]) : f[1]", &[Float]),
    ("float", "__shfl_xor_sync(~0u, f[0] * f[1], 1)", &[Float]),
    ("float", "d[0]", &[Float]),
    ("float4", "make_float4(f[0] + 1, f[1], 2, f[2] * f[3])", &[Float, Float]),
    ("double", "d[0] / d[1]", &[Double]),
    ("double", "sqrt(d[0])", &[Double]),
    ("double", "log(d[0]) + pow(d[1], d[2])", &[Double]),
    ("double", "exp(d[0])", &[Double]),
    ("float", "powf(f[0], f[1])", &[Float]),
    ("float", "tanhf(f[0])", &[Float]),
    ("int", "f[0] * f[1] > 2 ? w[0] + 1 : w[1] * 3", &[]),
    ("double2", "make_double2(f[0], d[0] * d[1])", &[Double, Double]),
    ("half", "f[0]", &[Half]),
    ("half", "h[0].x * h[1].y", &[Half]),
    ("half2", "__hfma2(h[0], h[1], h[2])", &[Half, Half]),
    ("half2", "__lowhigh2highlow(h[0] + h[1])", &[Half, Half]),
    ("nv_bfloat16", "f[0]", &[BFloat16]),
    ("nv_bfloat162", "__floats2bfloat162_rn(f[0], f[1])", &[BFloat16, BFloat16]),
    ("float", "f[0]", &[]),
    ("int", "w[0] / w[1]", &[]),
    ("int", "f[0] * f[1]", &[]),
    ("float", "copysignf(f[0] * f[1], f[2])", &[Float]),
    ("double", "atanh(d[0])", &[Double]),
    ("long long", "l[0] / l[1]", &[]),
    ("long long", "w[0] ? l[0] * l[2] / l[1] : l[threadIdx.x / w[1]]", &[]),
    ("float", "chosen_by_bits(f[0] * f[1], w[0], const_cast<int *>(w))", &[Float]),
    ("float", "after_a_fetch(f[0] * f[1], l[0], const_cast<int *>(w))", &[Float]),
    ("char", "f[0] * f[1]", &[]),
    ("unsigned", "__float_as_uint(f[0] + f[1]) ^ w[0]", &[]),
];

/// With whether there are doubts.
fn formats_in(cubin: &Cubin, kernel: &str) -> (Vec<Real>, bool) {
    let found = cubin.real_stores(cubin.functions().iter().find(|it| it.name == kernel).unwrap());
    (found.stores.iter().flat_map(|(_, reals)| reals).map(|it| it.format).collect(), found.has_doubts)
}

/// Builds each case into a kernel with this body. `agrees` gets the expected formats, the found and the doubt.
fn check_every_case(name: &str, body: &str, agrees: fn(&[Real], &[Real], bool) -> bool) {
    let kernel = |(number, (of, value, _)): (usize, &(&str, &str, _))| {
        let arguments =
            "const float *f, const double *d, const half2 *h, const int *w, const long long *l, int n";
        let body = body.replace("TYPE", of).replace("VALUE", value);
        format!("extern \"C\" __global__ void k{number}({of} *out, {arguments}) {{ {body} }}\n")
    };
    let kernels: String = CASES.iter().enumerate().map(kernel).collect();
    let mut wrong = Vec::new();
    for sm in [80, 90, 100, 120] {
        let cubin = compile(name, &format!("{PRELUDE}{kernels}"), &format!("-O3 -arch=sm_{sm}"));
        for (number, (_, value, expected)) in CASES.into_iter().enumerate() {
            let (formats, has_doubts) = formats_in(&cubin, &format!("k{number}"));
            if !agrees(expected, &formats, has_doubts) {
                wrong.push(format!("{value} on sm_{sm}: {formats:?}, doubts {has_doubts}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
#[ignore = "needs nvcc; scripts/test installs it and runs this"]
fn a_store_has_the_format_of_what_made_its_value() {
    check_every_case("reals", "out[threadIdx.x] = VALUE;", |expected, found, has_doubts| {
        found == expected && !has_doubts
    });
}

/// PyTorch's elementwise kernels have this shape.
#[test]
#[ignore = "needs nvcc; scripts/test installs it and runs this"]
fn a_path_that_skips_the_computing_but_not_the_store_does_not_change_the_format() {
    let body = r#"
        TYPE results[4];
        _Pragma("unroll") for (int j = 0; j < 4; j++, f += 8, d += 8, h += 8, w += 8, l += 8)
            if (threadIdx.x + 128 * j < n) results[j] = VALUE;
        __syncthreads();
        _Pragma("unroll") for (int j = 0; j < 4; j++)
            if (threadIdx.x + 128 * j < w[0]) out[threadIdx.x + 128 * j] = results[j];"#;
    // An integer in a register that held a real before is in doubt, which gives no false report.
    check_every_case("unrolled-reals", body, |expected, found, has_doubts| {
        found == expected.repeat(4) && (!has_doubts || found.is_empty())
    });
}

/// Each kernel stores all registers of a warpgroup's product, and a loaded word after them.
#[test]
#[ignore = "needs nvcc; scripts/test installs it and runs this"]
fn a_warpgroups_product_has_the_format_of_its_accumulator() {
    let products = [
        ("n8k16.f32.f16.f16", ", 0, 0", 4, Float),
        ("n120k16.f32.bf16.bf16", ", 0, 0", 60, Float),
        ("n256k8.f32.tf32.tf32", "", 128, Float),
        ("n64k16.f16.f16.f16", ", 0, 0", 16, Half),
        ("n24k32.f16.e4m3.e4m3", "", 6, Half),
    ];
    let kernel = |&(shape, transposes, words, _): &(&str, &str, usize, Real)| {
        let list = |item: fn(usize) -> String| Vec::from_iter((0..words).map(item)).join(", ");
        let (names, operands) = (list(|it| format!("%{it}")), list(|it| format!(r#""+r"(r[{it}])"#)));
        format!(
            r#"extern "C" __global__ void k{words}(volatile unsigned *out, long long from) {{
                unsigned r[{words} + 1];
                for (int i = 0; i <= {words}; i++) r[i] = out[i];
                asm volatile("wgmma.fence.sync.aligned;"
                    "wgmma.mma_async.sync.aligned.m64{shape} {{{names}}}, %{words}, %{words}, 1, 1, 1{transposes};"
                    "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" : {operands} : "l"(from));
                for (int i = 0; i <= {words}; i++) out[i] = r[i];
            }}"#
        )
    };
    let cubin = compile("products", &String::from_iter(products.iter().map(kernel)), "-O3 -arch=sm_90a");
    for (shape, _, words, format) in products {
        let expected = vec![format; 4 * words / usize::from(format.size())];
        assert_eq!(formats_in(&cubin, &format!("k{words}")), (expected, false), "{shape}");
    }
}
