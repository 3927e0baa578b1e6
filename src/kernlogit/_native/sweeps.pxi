# Sweeps over a plain row-major matrix of either precision, with float64 sums.

from libc.math cimport NAN

ctypedef fused entry:
    float
    double

cdef enum:
    SWEEP_ROWS = 4
    MAX_BATCH = 16

# Each chunk of rows sums into a vector of its own; those are added in order afterwards.
cdef enum:
    MAX_CHUNKS = 32


cdef inline vec load_entries(const entry* source) noexcept nogil:
    if entry is float:
        return load_floats(source)
    else:
        return load(source)


cdef enum Sweep:
    DOTS = 1
    ADDS = 2
    BOTH = 3


cdef inline void sweep_rows(
    Sweep sweep, const entry* matrix, Py_ssize_t stride, Py_ssize_t n_columns, Py_ssize_t last,
    Py_ssize_t dot_row, const double* vector, double* dots,
    Py_ssize_t add_row, const double* factors, double* total,
) noexcept nogil:
    """Dot SWEEP_ROWS rows with `vector`, or add multiples of SWEEP_ROWS rows to `total`, or both.

    Doing both in one loop keeps memory busy with the next rows while the last ones are used
    again from the cache.
    """
    cdef const entry* dotted[SWEEP_ROWS]
    cdef const entry* added[SWEEP_ROWS]
    cdef vec sums[SWEEP_ROWS]
    cdef vec weights[SWEEP_ROWS]
    cdef double tails[SWEEP_ROWS]
    cdef double multiples[SWEEP_ROWS]
    cdef vec value
    cdef double number
    cdef Py_ssize_t i, column = 0
    # The hardware follows a long row by itself, but not a jump to the next short ones.
    cdef Py_ssize_t ahead = 4 * SWEEP_ROWS * stride if n_columns < 1024 else 512 // sizeof(entry)
    for i in range(SWEEP_ROWS):
        dotted[i] = matrix + min(dot_row + i, last) * stride
        added[i] = matrix + min(add_row + i, last) * stride
        multiples[i] = factors[i] if sweep & ADDS and add_row + i <= last else 0
        weights[i] = splat(multiples[i])
        sums[i] = splat(0)
        tails[i] = 0
    while column + LANES <= n_columns:
        if column * sizeof(entry) % 64 == 0:
            for i in range(SWEEP_ROWS):
                prefetch((dotted[i] if sweep & DOTS else added[i]) + column + ahead)
        if sweep & DOTS:
            value = load(vector + column)
            for i in range(SWEEP_ROWS):
                sums[i] = fma(load_entries(dotted[i] + column), value, sums[i])
        if sweep & ADDS:
            value = load(total + column)
            for i in range(SWEEP_ROWS):
                value = fma(load_entries(added[i] + column), weights[i], value)
            store(total + column, value)
        column += LANES
    while column < n_columns:
        if sweep & DOTS:
            for i in range(SWEEP_ROWS):
                tails[i] += dotted[i][column] * vector[column]
        if sweep & ADDS:
            number = total[column]
            for i in range(SWEEP_ROWS):
                number += added[i][column] * multiples[i]
            total[column] = number
        column += 1
    for i in range(SWEEP_ROWS):
        if sweep & DOTS and dot_row + i <= last:
            dots[i] = lane_sum(sums[i]) + tails[i]


cdef inline Py_ssize_t chunk_rows(Py_ssize_t n_rows) noexcept nogil:
    return round_up(max(256, ceil_div(n_rows, MAX_CHUNKS)), SWEEP_ROWS)


cdef double logistic_chunk(
    const entry* gram, Py_ssize_t n, Py_ssize_t first, Py_ssize_t stop, const double* coef,
    const double* targets, const double* weights, double penalty, double intercept,
    double* all_slopes, double* gradient,
) noexcept nogil:
    cdef double scores[MAX_BATCH]
    cdef double* slopes
    cdef double curvatures[MAX_BATCH]
    cdef double ones[MAX_BATCH]
    cdef double total = 0
    # Short rows go through the loss many at a time, or they would wait on its long chain of steps.
    cdef Py_ssize_t batch = min(<Py_ssize_t>MAX_BATCH, round_up(1 + 1536 // n, SWEEP_ROWS))
    cdef Py_ssize_t row = first, last = stop - 1, count, group, i
    for i in range(batch):
        ones[i] = 1
    for group in range(ceil_div(min(batch, stop - row), SWEEP_ROWS)):
        i = group * SWEEP_ROWS
        sweep_rows(DOTS, gram, n, n, last, row + i, coef, scores + i, row, NULL, NULL)
    while row < stop:
        count, slopes = min(batch, stop - row), all_slopes + row
        for i in range(count):
            total += 0.5 * penalty * coef[row + i] * scores[i]
            scores[i] += intercept
        total += logistic_rows(
            scores, targets + row, weights + row if weights != NULL else <const double*>ones,
            count, slopes, curvatures,
        )
        for i in range(count):
            slopes[i] += penalty * coef[row + i]
        for group in range(ceil_div(count, SWEEP_ROWS)):
            i = group * SWEEP_ROWS
            if row + batch + i < stop:
                sweep_rows(
                    BOTH, gram, n, n, last, row + batch + i, coef, scores + i,
                    row + i, slopes + i, gradient,
                )
            else:
                sweep_rows(ADDS, gram, n, n, last, row, NULL, NULL, row + i, slopes + i, gradient)
        row += batch
    return total


cdef void add_chunks(
    const double* parts, Py_ssize_t n_chunks, Py_ssize_t stride, double[::1] out
) noexcept nogil:
    cdef Py_ssize_t chunk, i
    for i in range(out.shape[0]):
        out[i] = 0
    for chunk in range(n_chunks):
        for i in range(out.shape[0]):
            out[i] += parts[chunk * stride + i]


cdef double* allocate_zeros(Py_ssize_t size, void** to_free) except NULL:
    """Zeros that start on a cache line: a vector store that straddles two is slow."""
    to_free[0] = malloc(size * sizeof(double) + 64)
    if to_free[0] == NULL:
        raise MemoryError
    return <double*>memset(<void*>round_up(<Py_ssize_t>to_free[0], 64), 0, size * sizeof(double))


def loss_and_grad(
    const entry[:, ::1] gram, const double[::1] coef, const double[::1] targets,
    const double[::1] weights, double penalty, double intercept, double[::1] slopes,
    double[::1] gradient, int n_threads,
):
    """The two-class objective and its gradient, which is K times `slopes`, reading K once.

    NaN marks a bad y or weight.
    """
    cdef Py_ssize_t n = gram.shape[0]
    cdef Py_ssize_t step = chunk_rows(n)
    cdef Py_ssize_t n_chunks = ceil_div(n, step)
    cdef Py_ssize_t stride = round_up(n, 16)
    cdef const double* row_weights = first_entry(weights)
    cdef double totals[MAX_CHUNKS]
    cdef double total = 0
    cdef Py_ssize_t chunk, i
    for i in range(n):
        if not 0 <= targets[i] <= 1 or (row_weights != NULL and row_weights[i] < 0):
            return NAN
    cdef void* memory
    cdef double* parts = allocate_zeros(n_chunks * stride, &memory)
    for chunk in prange(n_chunks, nogil=True, schedule="dynamic", num_threads=n_threads):
        totals[chunk] = logistic_chunk(
            &gram[0, 0], n, chunk * step, min(n, (chunk + 1) * step), &coef[0], &targets[0],
            row_weights, penalty, intercept, &slopes[0], parts + chunk * stride,
        )
    add_chunks(parts, n_chunks, stride, gradient)
    free(memory)
    for chunk in range(n_chunks):
        total += totals[chunk]
    return total


def matvec(const entry[:, :] matrix, const double[::1] vector, double[::1] out, int n_threads):
    """out = matrix @ vector, for contiguous rows."""
    cdef Py_ssize_t stride = matrix.strides[0] // <Py_ssize_t>sizeof(entry)
    cdef Py_ssize_t group
    for group in prange(
        ceil_div(matrix.shape[0], SWEEP_ROWS), nogil=True, schedule="static", num_threads=n_threads
    ):
        sweep_rows(
            DOTS, &matrix[0, 0], stride, matrix.shape[1], matrix.shape[0] - 1,
            group * SWEEP_ROWS, &vector[0], &out[group * SWEEP_ROWS], 0, NULL, NULL,
        )


def vecmat(const entry[:, :] matrix, const double[::1] vector, double[::1] out, int n_threads):
    """out = vector @ matrix, for contiguous rows."""
    cdef Py_ssize_t n = matrix.shape[0]
    cdef Py_ssize_t stride = matrix.strides[0] // <Py_ssize_t>sizeof(entry)
    cdef Py_ssize_t step = chunk_rows(n)
    cdef Py_ssize_t n_chunks = ceil_div(n, step)
    cdef Py_ssize_t width = round_up(matrix.shape[1], 16)
    cdef void* memory
    cdef double* parts = allocate_zeros(n_chunks * width, &memory)
    cdef Py_ssize_t chunk, group, row
    for chunk in prange(n_chunks, nogil=True, schedule="static", num_threads=n_threads):
        for group in range(ceil_div(min(step, n - chunk * step), SWEEP_ROWS)):
            row = chunk * step + group * SWEEP_ROWS
            sweep_rows(
                ADDS, &matrix[0, 0], stride, matrix.shape[1], n - 1,
                0, NULL, NULL, row, &vector[row], parts + chunk * width,
            )
    add_chunks(parts, n_chunks, width, out)
    free(memory)
