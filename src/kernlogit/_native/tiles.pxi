# Everything that is built once for each instruction set and precision.

cimport cython
from cython.parallel cimport prange, threadid
from libc.math cimport INFINITY, sqrt
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

import numpy as np

DTYPE = np.dtype(np.float32 if sizeof(real) == 4 else np.float64)

include "simd.pxi"
include "subnormals.pxi"
include "elementary.pxi"
include "metrics.pxi"
include "profiles.pxi"
include "program.pxi"
include "fill.pxi"
include "panel_products.pxi"
include "sparse_products.pxi"
include "products.pxi"
include "gradients.pxi"
include "triangles.pxi"
