"""A lookup that torch.compile turns into a Triton kernel, with an index that is out of bounds.

With an argument, it ends before that index.
"""

import sys

import torch


@torch.compile
def look_up(table: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    return table[indices] * 2


table, indices = torch.ones(100, device="cuda"), torch.arange(64, device="cuda")
print(f"sum={look_up(table, indices).sum():g}", flush=True)
if len(sys.argv) == 1:
    indices[37] = 100
    print(look_up(table, indices).sum())
