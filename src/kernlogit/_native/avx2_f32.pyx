ctypedef float real

include "tiles.pxi"
include "pair_ascent.pxi"
include "laplace.pxi"
include "kernel_gradients.pxi"
include "batches.pxi"
