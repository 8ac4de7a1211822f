"""Four NCCL ranks on one GPU. Rank 3 keeps the others waiting, in its own kernel, until its input ends."""

import os
import sys
import threading

import cupy
import numpy as np
import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
# NCCL refuses two ranks on one GPU unless it takes them for different machines.
os.environ.update(NCCL_HOSTID=f"rank{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
os.environ.update(GLOO_SOCKET_IFNAME="lo")

dist.init_process_group("nccl", device_id=torch.device("cuda:0"))
part = torch.full((1 << 18,), float(rank), device="cuda")
whole = torch.empty(4 << 18, device="cuda")
dist.all_gather_into_tensor(whole, part)
whole.zero_().sum().item()
flag = torch.zeros(1, dtype=torch.int32).pin_memory()


def release():
    sys.stdin.read()
    flag[0] = 1


if rank == 3:
    threading.Thread(target=release).start()
    spin = cupy.RawKernel('extern "C" __global__ void spin(volatile int *flag) { while (!*flag); }', "spin")
    spin((1,), (1,), (np.uint64(flag.data_ptr()),))
dist.all_gather_into_tensor(whole, part)
print(f"rank {rank} waits", flush=True)
torch.cuda.synchronize()
total = int(whole.sum().item())
dist.barrier()
print(f"sum={total}", flush=True)
dist.destroy_process_group()
