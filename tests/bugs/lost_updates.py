"""Projects rays back into an image. Each pixel is crossed by 256 of them."""

import numpy
from numba import cuda

# Some releases of Numba still want this alias, which NumPy has dropped.
numpy.row_stack = numpy.vstack


@cuda.jit
def back_project(rays, image):
    ray = cuda.grid(1)
    image[ray % image.size] += rays[ray]


image = cuda.to_device(numpy.zeros(64, dtype=numpy.float32))
back_project[128, 128](cuda.to_device(numpy.ones(128 * 128, dtype=numpy.float32)), image)
print((image.copy_to_host() != 256).sum(), "wrong")
