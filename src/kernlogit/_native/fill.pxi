# Filling a Gram matrix.

cdef void evaluate(
    const Code* code, Py_ssize_t row, Py_ssize_t column, Py_ssize_t n_rows, Py_ssize_t n_columns,
    real* out, Py_ssize_t stride,
) noexcept nogil:
    """Write a rectangle of kernel values. `column` is a multiple of PANEL."""
    cdef vec values[STRIP]
    cdef Py_ssize_t panel, strip, height, width, i, j
    cdef real* target
    for panel in range(ceil_div(n_columns, PANEL)):
        width = min(<Py_ssize_t>PANEL, n_columns - panel * PANEL)
        for strip in range(ceil_div(n_rows, STRIP_ROWS)):
            height = min(<Py_ssize_t>STRIP_ROWS, n_rows - strip * STRIP_ROWS)
            run_strip(
                code, row + strip * STRIP_ROWS, column + panel * PANEL, round_up(height, ROWS),
                values,
            )
            for i in range(height):
                target = out + (strip * STRIP_ROWS + i) * stride + panel * PANEL
                if width == PANEL:
                    for j in range(VECS):
                        store(target + j * LANES, values[i * VECS + j])
                else:
                    memcpy(target, values + i * VECS, width * sizeof(real))


cdef void fill_rows(
    const Code* code, Py_ssize_t tile, Py_ssize_t height, real* out, Py_ssize_t stride
) noexcept nogil:
    cdef unsigned mode = flush_subnormals()
    cdef Py_ssize_t row = tile * TILE
    cdef Py_ssize_t stop = row + tile_extent(code.n_rows, tile)
    while row < stop:
        evaluate(code, row, 0, min(height, stop - row), code.n_columns, out + row * stride, stride)
        row += height
    restore_mode(mode)


def fill(Program program, real[:, :] out, bint cheap, int n_threads):
    """Write every entry. The rows of `out` are contiguous.

    A cheap kernel is bound by its writes and goes along a few rows at a time. A costly one is
    bound by reading Y, and shares each panel among a whole tile of rows.
    """
    cdef Py_ssize_t stride = out.strides[0] // <Py_ssize_t>sizeof(real)
    cdef Py_ssize_t height = STRIP_ROWS if cheap else TILE
    cdef Py_ssize_t tile
    cdef const Code* code = &program.code
    for tile in prange(
        ceil_div(code.n_rows, TILE), nogil=True, schedule="dynamic", num_threads=n_threads
    ):
        fill_rows(code, tile, height, &out[0, 0], stride)


cdef void fill_tile_twice(
    const Code* code, Py_ssize_t row_tile, Py_ssize_t column_tile, bint on_diagonal,
    real* scratch, real* out, real* mirror, Py_ssize_t stride,
) noexcept nogil:
    cdef Py_ssize_t n_rows = tile_extent(code.n_rows, row_tile)
    cdef Py_ssize_t n_columns = tile_extent(code.n_columns, column_tile)
    cdef Py_ssize_t i, j
    cdef unsigned mode = flush_subnormals()
    evaluate(code, row_tile * TILE, column_tile * TILE, n_rows, n_columns, scratch, TILE + 16)
    restore_mode(mode)
    out += row_tile * TILE * stride + column_tile * TILE
    mirror += column_tile * TILE * stride + row_tile * TILE
    for i in range(n_rows):
        memcpy(out + i * stride, scratch + i * (TILE + 16), n_columns * sizeof(real))
    for j in range(n_columns):
        for i in range(j if on_diagonal else 0, n_rows):
            mirror[j * stride + i] = scratch[i * (TILE + 16) + j]


def fill_mirrored(Program program, real[:, :] out, real[:, :] mirror, int n_threads):
    """Write a block and its transpose, two views of one matrix, evaluating each pair once."""
    cdef Py_ssize_t stride = out.strides[0] // <Py_ssize_t>sizeof(real)
    cdef bint triangular = &out[0, 0] == &mirror[0, 0]
    cdef const Code* code = &program.code
    cdef Py_ssize_t row_tiles = ceil_div(code.n_rows, TILE)
    cdef Py_ssize_t i, j
    # The extra columns keep a column of the scratch tile from landing in one cache set.
    buffer = np.empty(n_threads * TILE * (TILE + 16) + 16, DTYPE)
    cdef real* scratch = first_aligned(buffer)
    # From the top down, each thread is the first to touch its own pages. Two threads that
    # fault on the same page both spend the time to clear one.
    for i in prange(row_tiles, nogil=True, schedule="dynamic", num_threads=n_threads):
        for j in range(i + 1 if triangular else ceil_div(code.n_columns, TILE)):
            fill_tile_twice(
                code, i, j, triangular and i == j, scratch + threadid() * TILE * (TILE + 16),
                &out[0, 0], &mirror[0, 0], stride,
            )
