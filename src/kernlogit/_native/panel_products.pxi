# One panel of a tile, PANEL columns wide and contiguous, times some vectors.
# Rows and vectors are padded, so there are no edge cases.

cdef struct Panel:
    const real* values
    Py_ssize_t n_rows  # a multiple of 8
    Py_ssize_t ahead  # how far on to prefetch; 0 if nothing there is needed


cdef inline void prefetch_rows(Panel panel, Py_ssize_t row, int count) noexcept nogil:
    cdef const char* start = <const char*>(panel.values + row * PANEL + panel.ahead)
    cdef int line
    for line in range(count * PANEL * <int>sizeof(real) // 64):
        prefetch(start + 64 * line)


cdef inline void times_vector(
    Panel panel, const real* right, vec* row_sums, const real* left, real* left_out
) noexcept nogil:
    """Add P right to the lanes of `row_sums`, and P' left to `left_out`, in one reading.

    Either vector may be NULL.
    """
    cdef vec column_sums[ROWS][VECS]
    cdef vec v[VECS]
    cdef vec entry, total, weight
    cdef Py_ssize_t group, row, i, j
    for j in range(VECS):
        v[j] = load(right + j * LANES) if right != NULL else splat(0)
        for i in range(ROWS):
            column_sums[i][j] = splat(0)
    for group in range(panel.n_rows // ROWS):
        prefetch_rows(panel, group * ROWS, ROWS)
        for i in range(ROWS):
            row = group * ROWS + i
            total = row_sums[row] if right != NULL else splat(0)
            weight = splat(left[row] if left != NULL else 0)
            for j in range(VECS):
                entry = load(panel.values + row * PANEL + j * LANES)
                total = fma(entry, v[j], total)
                column_sums[i][j] = fma(entry, weight, column_sums[i][j])
            if right != NULL:
                row_sums[row] = total
    if left != NULL:
        for j in range(VECS):
            total = splat(0)
            for i in range(ROWS):
                total = total + column_sums[i][j]
            store(left_out + j * LANES, load(left_out + j * LANES) + total)


cdef inline void accumulate_outer(
    const real* values, bint transposed, Py_ssize_t depth,
    const real* matrix, real* out, Py_ssize_t width, int n_rows, int n_vecs,
) noexcept nogil:
    """Add n_rows x n_vecs vectors of a product to `out`. Both counts are constants."""
    cdef vec totals[8][2]
    cdef vec v[2]
    cdef vec entry
    cdef Py_ssize_t i, j, step
    for i in range(n_rows):
        for j in range(n_vecs):
            totals[i][j] = splat(0)
    for step in range(depth):
        for j in range(n_vecs):
            v[j] = load(matrix + step * width + j * LANES)
        for i in range(n_rows):
            entry = splat(values[step * PANEL + i] if transposed else values[i * PANEL + step])
            for j in range(n_vecs):
                totals[i][j] = fma(entry, v[j], totals[i][j])
    for i in range(n_rows):
        for j in range(n_vecs):
            store(out + i * width + j * LANES, load(out + i * width + j * LANES) + totals[i][j])


cdef inline void accumulate_rows(
    const real* values, bint transposed, Py_ssize_t depth,
    const real* matrix, real* out, Py_ssize_t width, int n_rows,
) noexcept nogil:
    """Add n_rows whole rows of a product to `out`, as many at a time as the registers hold."""
    cdef int together = min(2 * VECS, n_rows)
    cdef Py_ssize_t pair, part, row, last = width - LANES
    for pair in range(width // (2 * LANES)):
        for part in range(n_rows // together):
            row = part * together
            accumulate_outer(
                values + (row if transposed else row * PANEL), transposed, depth,
                matrix + pair * 2 * LANES, out + row * width + pair * 2 * LANES, width, together, 2,
            )
    if width // LANES & 1:
        accumulate_outer(values, transposed, depth, matrix + last, out + last, width, n_rows, 1)


cdef void times_matrix(Panel panel, const real* right, real* out, Py_ssize_t width) noexcept nogil:
    """out += P right. Both are row-major, and `width` is a multiple of LANES."""
    cdef Py_ssize_t group
    for group in range(panel.n_rows // 8):
        prefetch_rows(panel, group * 8, 8)
        accumulate_rows(
            panel.values + group * 8 * PANEL, False, PANEL, right, out + group * 8 * width, width, 8
        )


cdef void transpose_times_matrix(
    Panel panel, const real* left, real* out, Py_ssize_t width
) noexcept nogil:
    """out += P' left."""
    cdef int step = min(8, <int>PANEL)
    cdef Py_ssize_t group
    for group in range(PANEL // step):
        accumulate_rows(
            panel.values + group * step, True, panel.n_rows,
            left, out + group * step * width, width, step,
        )
