"""Three NCCL ranks on one GPU, of which rank 1 goes wrong in step 3.

usage: torchrun --nproc-per-node 3 collectives.py MISTAKE

skip:  it leaves out a collective and sleeps. The other two hang in NCCL's kernel.
size:  it reduces half as many elements. Over sockets, this job soon ends.
order: it broadcasts first. Over sockets, some ranks then end, and another hangs on.
"""

import os
import sys
import time

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
# NCCL refuses two ranks on one GPU unless it takes them for different machines.
os.environ.update(NCCL_HOSTID=f"rank{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
os.environ.update(GLOO_SOCKET_IFNAME="lo")

dist.init_process_group("nccl", device_id=torch.device("cuda:0"))
gradients = torch.ones(1 << 20, device="cuda")
for step in range(5):
    mistake = sys.argv[1] if (rank, step) == (1, 3) else None
    if step == 3:
        print(f"rank {rank} reaches step 3", flush=True)
    if mistake == "skip":
        time.sleep(600)  # @skip
    if mistake == "order":
        dist.broadcast(gradients, 0)  # @order
    dist.all_reduce(gradients[: 1 << 19] if mistake == "size" else gradients)  # @reduce
    torch.cuda.synchronize()
dist.destroy_process_group()
