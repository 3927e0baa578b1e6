# One tile times a few vectors. Tiles and vectors are padded, so there are no edge cases.

cdef struct Tile:
    const real* values
    Py_ssize_t n_rows  # a multiple of 8
    Py_ssize_t n_columns  # a multiple of 8 and of PANEL
    Py_ssize_t stride


cdef inline void times_vector(
    Tile tile, const real* right, real* right_out, const real* left, real* left_out
) noexcept nogil:
    """right_out += T right and left_out += T' left in one reading. Either may be NULL."""
    cdef vec totals[8]
    cdef vec weights[8]
    cdef vec entry, v, even, odd
    cdef const real* rows
    cdef Py_ssize_t group, i, j
    for group in range(tile.n_rows // 8):
        rows = tile.values + group * 8 * tile.stride
        for i in range(8):
            totals[i] = splat(0)
            weights[i] = splat(left[group * 8 + i] if left != NULL else 0)
        for j in range(tile.n_columns // LANES):
            v = load(right + j * LANES) if right != NULL else splat(0)
            even = odd = splat(0)
            for i in range(8):
                # The hardware does not follow eight short rows, so ask for the next eight.
                prefetch(rows + 16 * tile.stride + (j * 8 + i) * LANES)
                entry = load(rows + i * tile.stride + j * LANES)
                if right != NULL:
                    totals[i] = fma(entry, v, totals[i])
                if i & 1:
                    odd = fma(entry, weights[i], odd)
                else:
                    even = fma(entry, weights[i], even)
            if left != NULL:
                store(left_out + j * LANES, load(left_out + j * LANES) + (even + odd))
        if right != NULL:
            for i in range(8):
                right_out[group * 8 + i] += lane_sum(totals[i])


cdef inline void accumulate_outer(
    const real* values, Py_ssize_t across, Py_ssize_t along, Py_ssize_t depth,
    const real* matrix, real* out, Py_ssize_t width, int n_rows, int n_vecs,
) noexcept nogil:
    """Add n_rows x n_vecs vectors of a product to `out`. Both counts are constants."""
    cdef vec totals[8][2]
    cdef vec v[2]
    cdef Py_ssize_t i, j, step
    for i in range(n_rows):
        for j in range(n_vecs):
            totals[i][j] = splat(0)
    for step in range(depth):
        for j in range(n_vecs):
            v[j] = load(matrix + step * width + j * LANES)
        for i in range(n_rows):
            for j in range(n_vecs):
                totals[i][j] = fma(splat(values[i * across + step * along]), v[j], totals[i][j])
    for i in range(n_rows):
        for j in range(n_vecs):
            store(out + i * width + j * LANES, load(out + i * width + j * LANES) + totals[i][j])


cdef inline void times_matrix(
    const real* values, Py_ssize_t across, Py_ssize_t along, Py_ssize_t n_rows, Py_ssize_t depth,
    const real* matrix, real* out, Py_ssize_t width,
) noexcept nogil:
    """out += A matrix, where A[i, j] = values[i * across + j * along]."""
    cdef Py_ssize_t group, half, pair, row, line
    cdef Py_ssize_t last = width - LANES
    for group in range(n_rows // 8):
        if along == 1:
            for line in range(across * <Py_ssize_t>sizeof(real) // 8):
                prefetch(<const char*>(values + (group + 1) * 8 * across) + 64 * line)
        for pair in range(width // (2 * LANES)):
            for half in range(4 // VECS):
                row = group * 8 + half * 2 * VECS
                accumulate_outer(
                    values + row * across, across, along, depth, matrix + pair * 2 * LANES,
                    out + row * width + pair * 2 * LANES, width, 2 * VECS, 2,
                )
        if width // LANES & 1:
            row = group * 8
            accumulate_outer(
                values + row * across, across, along, depth, matrix + last,
                out + row * width + last, width, 8, 1,
            )
