"""A kernel that CuPy compiles at run time with NVRTC. Its source is cupy_scale.cu."""

import pathlib

import cupy

path = pathlib.Path(__file__).with_suffix(".cu")
# NVRTC is given text, so a directive has to name the file.
scale = cupy.RawKernel(f'#line 1 "{path}"\n{path.read_text()}', "scale", options=("-G",))
cells = cupy.arange(64, dtype=cupy.float32)
scale((2,), (32,), (cells, cupy.float32(3)))
print(f"sum={cells.sum():g}")
