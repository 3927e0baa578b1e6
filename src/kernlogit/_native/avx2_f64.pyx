ctypedef double real

include "tiles.pxi"
include "losses.pxi"
include "sweeps.pxi"
include "dense_step.pxi"
include "serving.pxi"
include "swaps.pxi"
include "sequences.pxi"
