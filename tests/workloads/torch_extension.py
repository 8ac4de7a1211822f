"""Builds a PyTorch extension with -G, and calls it. With an argument, it only builds."""

import pathlib
import sys

import torch
from torch.utils.cpp_extension import load

source = str(pathlib.Path(__file__).with_suffix(".cu"))
load("workloads", [source], extra_cuda_cflags=["-G"], is_python_module=False)
if len(sys.argv) == 1:
    cells = torch.arange(64.0, device="cuda")
    torch.ops.workloads.shift_(cells, 0.5)
    print(f"sum={cells.sum():g}")
