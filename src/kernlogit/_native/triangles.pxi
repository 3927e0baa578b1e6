# Triangular solves and Cholesky factors of a few hundred columns: 1.2 to 1.4 times as fast as
# LAPACK. PANEL rows go across the lanes, as in a matrix product.

cdef void transpose(
    const real* source, Py_ssize_t source_stride, Py_ssize_t height, Py_ssize_t width,
    real* out, Py_ssize_t stride,
) noexcept nogil:
    cdef vec square[LANES]
    cdef Py_ssize_t down, across, i, j
    cdef Py_ssize_t tall = height // LANES * LANES, wide = width // LANES * LANES
    for down in range(tall // LANES):
        for across in range(wide // LANES):
            for i in range(LANES):
                square[i] = load(source + (down * LANES + i) * source_stride + across * LANES)
            turn(square)
            for i in range(LANES):
                store(out + (across * LANES + i) * stride + down * LANES, square[i])
    for i in range(height):
        for j in range(wide if i < tall else 0, width):
            out[j * stride + i] = source[i * source_stride + j]


cdef inline void subtract_rows(
    real* out, const real* known, Py_ssize_t width, const real** factors, Py_ssize_t step,
    Py_ssize_t depth,
) noexcept nogil:
    """From ROWS panels in `out`, take each `known` panel k times factors[i][k * step]."""
    cdef vec totals[ROWS][VECS]
    cdef vec values[VECS]
    cdef Py_ssize_t i, j, k
    for i in range(ROWS):
        for j in range(VECS):
            totals[i][j] = splat(0)
    for k in range(depth):
        for j in range(VECS):
            values[j] = load(known + k * width + j * LANES)
        for i in range(ROWS):
            for j in range(VECS):
                totals[i][j] = fma(splat(factors[i][k * step]), values[j], totals[i][j])
    for i in range(ROWS):
        for j in range(VECS):
            k = i * width + j * LANES
            store(out + k, load(out + k) - totals[i][j])


cdef inline void rescale(real* target, real factor, const real* other, real share) noexcept nogil:
    """A packed column becomes factor * itself + share * another."""
    cdef int j
    cdef vec part
    for j in range(VECS):
        part = splat(share) * load(other + j * LANES)
        store(target + j * LANES, fma(splat(factor), load(target + j * LANES), part))


# Entry (i, k) of a lower triangle is at (i // PANEL) * panel_step + (i % PANEL) * row_step
# + k * column_step. That covers plain rows, and rows that are packed in panels.
cdef struct Triangle:
    const real* values
    Py_ssize_t panel_step
    Py_ssize_t row_step
    Py_ssize_t column_step


cdef inline Triangle plain_triangle(const real* values, Py_ssize_t stride) noexcept nogil:
    return Triangle(values, PANEL * stride, stride, 1)


cdef inline void substitute(real* packed, Triangle lower, Py_ssize_t size) noexcept nogil:
    cdef const real* rows[ROWS]
    cdef real* own
    cdef Py_ssize_t group, first, row, i, k, step = lower.column_step
    for group in range(ceil_div(size, ROWS)):
        first = group * ROWS
        for i in range(ROWS):
            row = min(first + i, size - 1)
            rows[i] = lower.values + row // PANEL * lower.panel_step + row % PANEL * lower.row_step
        subtract_rows(packed + first * PANEL, packed, PANEL, rows, step, first)
        for i in range(min(<Py_ssize_t>ROWS, size - first)):
            own = packed + (first + i) * PANEL
            for k in range(i):
                rescale(own, 1, packed + (first + k) * PANEL, -rows[i][(first + k) * step])
            rescale(own, 1 / rows[i][(first + i) * step], own, 0)


cdef bint factor_corner(real* packed, Py_ssize_t start, Py_ssize_t size) noexcept nogil:
    """The same for the columns that meet the panel's own rows, which start at `start`."""
    cdef const real* rows[ROWS]
    cdef real* own
    cdef Py_ssize_t group, first, i, k
    for group in range(ceil_div(size, ROWS)):
        first = group * ROWS
        for i in range(ROWS):
            rows[i] = packed + first + i
        subtract_rows(packed + (start + first) * PANEL, packed, PANEL, rows, PANEL, start + first)
        for i in range(first, min(first + ROWS, size)):
            own = packed + (start + i) * PANEL
            for k in range(start + first, start + i):
                rescale(own, 1, packed + k * PANEL, -packed[k * PANEL + i])
            if not 0 < own[i] < INFINITY:
                return False
            rescale(own, <real>(1 / sqrt(own[i])), own, 0)
            memset(own, 0, i * sizeof(real))
    return True


cdef inline void pack_rows(
    const real* rows, Py_ssize_t stride, Py_ssize_t height, Py_ssize_t width, real* packed
) noexcept nogil:
    cdef Py_ssize_t filled = width if height == PANEL else 0
    memset(packed + filled * PANEL, 0, (round_up(width, ROWS) - filled) * PANEL * sizeof(real))
    transpose(rows, stride, height, width, packed, PANEL)


def solve_rows(real[:, :] rows, const real[:, :] lower, int n_threads):
    """Replace each row r by lower^-1 r."""
    cdef Py_ssize_t size = lower.shape[0], room = round_up(size, ROWS) * PANEL
    cdef Py_ssize_t stride = rows.strides[0] // <Py_ssize_t>sizeof(real)
    cdef Py_ssize_t lower_stride = lower.strides[0] // <Py_ssize_t>sizeof(real)
    buffer = np.empty(n_threads * room + 16, DTYPE)
    cdef real* scratch = first_aligned(buffer)
    cdef real* packed
    cdef Py_ssize_t row, height
    cdef unsigned mode
    for row in prange(
        0, rows.shape[0], PANEL, nogil=True, schedule="dynamic", num_threads=n_threads
    ):
        mode = flush_subnormals()
        packed = scratch + threadid() * room
        height = min(<Py_ssize_t>PANEL, rows.shape[0] - row)
        pack_rows(&rows[row, 0], stride, height, size, packed)
        substitute(packed, plain_triangle(&lower[0, 0], lower_stride), size)
        transpose(packed, PANEL, size, height, &rows[row, 0], stride)
        restore_mode(mode)


def cholesky(real[:, :] matrix):
    """Factor the lower triangle in place. False if it is not positive definite."""
    cdef Py_ssize_t size = matrix.shape[0], stride = matrix.strides[0] // <Py_ssize_t>sizeof(real)
    buffer = np.empty(round_up(size, ROWS) * PANEL + 16, DTYPE)
    cdef real* packed = first_aligned(buffer)
    cdef Py_ssize_t panel, row, height
    cdef bint definite = True
    cdef unsigned mode
    with nogil:
        mode = flush_subnormals()
        for panel in range(ceil_div(size, PANEL)):
            row = panel * PANEL
            height = min(<Py_ssize_t>PANEL, size - row)
            pack_rows(&matrix[row, 0], stride, height, row + height, packed)
            substitute(packed, plain_triangle(&matrix[0, 0], stride), row)
            definite = factor_corner(packed, row, height)
            if not definite:
                break
            transpose(packed, PANEL, row + height, height, &matrix[row, 0], stride)
        restore_mode(mode)
    return definite
