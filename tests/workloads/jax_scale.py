"""A function that JAX compiles with XLA."""

import jax
import numpy

scale = jax.jit(lambda cells: cells * 3 + 1)
print(f"sum={numpy.asarray(scale(numpy.arange(64, dtype=numpy.float32))).sum():g}")
