ctypedef float real

include "tiles.pxi"
