"""A kernel that Numba compiles at run time."""

import numpy
from numba import cuda

# Some releases of Numba still want this alias, which NumPy has dropped.
numpy.row_stack = numpy.vstack


@cuda.jit(debug=True, opt=False)
def scale(cells, factor):
    i = cuda.grid(1)
    scaled = cells[i] * factor
    cells[i] = scaled  # @store


cells = cuda.to_device(numpy.arange(64, dtype=numpy.float32))
scale[2, 32](cells, numpy.float32(3))
print(f"sum={cells.copy_to_host().sum():g}")
