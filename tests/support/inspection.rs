//! What every back end must show of `smooth` in block (2,0,0) thread (1,0,0), at the line tagged `@odd`.

use crate::support::Exchange;

/// Takes a program or a recording there.
pub const APPROACH: &[Exchange] = &[("tbreak smooth.cu:42 if i == 513", ""), ("continue", "42\t")];

pub const INSPECTION: &[Exchange] = &[
    ("cuda block (2,0,0) thread (1,0,0)", "42\t        value = -value;"),
    ("bt", "#0  smooth (\nat smooth.cu:42\n#1 \n<kernel launch>"),
    ("print i", "= 513$"),
    ("print window", "= {512, 513, 514}"),
    ("print value", "= 1026$"),
    ("print mix", "= <optimized out>"),
    ("print tile[0]", "= 512$"),
    ("print *&tile[255]", "= 767$"),
    ("print params", "= {n = 1024, gain = 2, bias = 0.5}"),
    ("print weights", "= {0.25, 0.5, 0.25}"),
    ("print generation", "= 7$"),
    ("print in[i + 1]", "= 514$"),
    ("print threadIdx", "= {x = 1, y = 0, z = 0}"),
    ("print blockDim.x * gridDim.x + warpSize", "= 1056$"),
    ("print ((unsigned long)&window & 0xffffff) - $R1 < 64", "= true"),
    ("cuda block thread", "block (2,0,0) thread (1,0,0)$"),
    ("cuda lanes i", "512, 513, ... 543"),
    ("info cuda kernels", "(4,1,1)\n(256,1,1)\nsmooth"),
    ("info cuda lanes", "thread (0,0,0)\ndiverged\n*\nthread (1,0,0)\nactive\nsmooth at smooth.cu:42"),
    ("cuda thread 2", "diverged"),
    ("print window", "= {513, 514, 515}"),
];
