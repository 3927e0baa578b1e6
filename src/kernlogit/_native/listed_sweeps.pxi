# Sweeps over a matrix for each class, of only the rows that count for that class.


cdef inline const entry* listed_row(
    const entry* matrix, Py_ssize_t stride, Py_ssize_t width,
    const Py_ssize_t* rows, Py_ssize_t place, Py_ssize_t count,
) noexcept nogil:
    """One of the listed rows. The hardware cannot guess the later ones, so one is fetched."""
    cdef const char* later = <const char*>(matrix + rows[min(place + 12, count - 1)] * stride)
    cdef Py_ssize_t line
    for line in range(width * <Py_ssize_t>sizeof(entry) // 64 + 1):
        prefetch(later + 64 * line)
    return matrix + rows[min(place, count - 1)] * stride


cdef void sweep_listed(
    bint dots, const entry* matrix, Py_ssize_t stride, Py_ssize_t width, Py_ssize_t n_rows,
    Py_ssize_t* rows, double* by_row, double* by_column,
) noexcept nogil:
    """Where `by_row` is not zero, add that multiple of the row, or put the row's dot product."""
    cdef const entry* row[SWEEP_ROWS]
    cdef vec lanes[SWEEP_ROWS]
    cdef double numbers[SWEEP_ROWS]
    cdef vec value
    cdef Py_ssize_t group, place, column, i, count = 0, whole = width // LANES * LANES
    for i in range(n_rows):
        rows[count] = i
        count += by_row[i] != 0
    for group in range(ceil_div(count, SWEEP_ROWS)):
        place = group * SWEEP_ROWS
        for i in range(SWEEP_ROWS):
            row[i] = listed_row(matrix, stride, width, rows, place + i, count)
            numbers[i] = 0 if dots or place + i >= count else by_row[rows[place + i]]
            lanes[i] = splat(numbers[i])
        for column in range(whole // LANES):
            value = load(by_column + column * LANES)
            if dots:
                for i in range(SWEEP_ROWS):
                    lanes[i] = fma(load_entries(row[i] + column * LANES), value, lanes[i])
            else:
                for i in range(SWEEP_ROWS):
                    value = fma(load_entries(row[i] + column * LANES), lanes[i], value)
                store(by_column + column * LANES, value)
        for i in range(min(<Py_ssize_t>SWEEP_ROWS, count - place)):
            for column in range(whole, width):
                if dots:
                    numbers[i] += row[i][column] * by_column[column]
                else:
                    by_column[column] += row[i][column] * numbers[i]
            if dots:
                by_row[rows[place + i]] = numbers[i] + lane_sum(lanes[i])


cdef struct Factor:
    const void* values
    Py_ssize_t stride
    Py_ssize_t width
    Py_ssize_t offset


def sweep_each(
    list matrices, const entry[:, :] first, double[:, ::1] by_row, double[::1] by_column,
    bint dots, int n_threads,
):
    """Each matrix meets a row of `by_row`, where that is not zero, and its share of `by_column`.

    If `dots`, those entries become matrix @ share. Else by_row @ matrix is added to the share.
    """
    cdef Py_ssize_t k, offset = 0, n_rows = by_row.shape[1]
    cdef Py_ssize_t[:, ::1] rows = np.empty((n_threads, n_rows + 1), np.intp)
    cdef char[::1] memory = np.empty(len(matrices) * sizeof(Factor), np.int8)
    cdef Factor* table = <Factor*>&memory[0]
    for k, first in enumerate(matrices):
        table[k].values = &first[0, 0] if first.shape[1] else NULL
        table[k].stride = first.strides[0] // <Py_ssize_t>sizeof(entry)
        table[k].width, table[k].offset = first.shape[1], offset
        offset += first.shape[1]
    for k in prange(by_row.shape[0], nogil=True, schedule="dynamic", num_threads=n_threads):
        sweep_listed(
            dots, <const entry*>table[k].values, table[k].stride, table[k].width, n_rows,
            &rows[threadid(), 0], &by_row[k, 0], &by_column[0] + table[k].offset,
        )
