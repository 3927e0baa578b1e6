ctypedef float real

include "tiles.pxi"
include "pair_ascent.pxi"
