"""Runs a script under PyTorch's profiler, and saves each kernel's count.

usage: profiled.py JSON SCRIPT [ARGS]
"""

import collections
import json
import runpy
import sys
from pathlib import Path

import torch

output = Path(sys.argv[1])
sys.argv = sys.argv[2:]
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
    runpy.run_path(sys.argv[0], run_name="__main__")
    torch.cuda.synchronize()
profile.export_chrome_trace(str(output))
events = json.loads(output.read_text())["traceEvents"]
output.write_text(json.dumps(collections.Counter(e["name"] for e in events if e.get("cat") == "kernel")))
