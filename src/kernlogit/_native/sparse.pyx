"""Metrics between the rows of two sparse matrices."""

from cython.parallel cimport prange
from libc.stdint cimport int64_t

cdef struct Rows:
    const int64_t* starts
    const int64_t* columns  # sorted within a row
    const double* values
    const double* scales  # for each stored entry, its feature's factor; or NULL


cdef Rows read_rows(tuple arrays):
    cdef const int64_t[::1] starts = arrays[0]
    cdef const int64_t[::1] columns = arrays[1]
    cdef const double[::1] values = arrays[2]
    cdef const double[::1] scales = arrays[3]
    if values.shape[0] == 0:
        return Rows(&starts[0], NULL, NULL, NULL)
    if scales is None:
        return Rows(&starts[0], &columns[0], &values[0], NULL)
    return Rows(&starts[0], &columns[0], &values[0], &scales[0])


cdef inline double scale_at(Rows rows, int64_t entry) noexcept nogil:
    return 1 if rows.scales == NULL else rows.scales[entry]


cdef double direct_square(Rows x, Py_ssize_t i, Rows y, Py_ssize_t j) noexcept nogil:
    cdef int64_t a = x.starts[i], b = y.starts[j]
    cdef double total = 0, step
    cdef bint in_x, in_y
    while a < x.starts[i + 1] or b < y.starts[j + 1]:
        in_x = a < x.starts[i + 1]
        in_y = b < y.starts[j + 1]
        if in_x and in_y:
            in_x = x.columns[a] <= y.columns[b]
            in_y = x.columns[a] >= y.columns[b]
        step = (x.values[a] if in_x else 0) - (y.values[b] if in_y else 0)
        total += step * step * (scale_at(x, a) if in_x else scale_at(y, b))
        a += in_x
        b += in_y
    return total


def squared_norms(tuple rows, double[::1] out):
    """|x|^2 of each row, rounded exactly as `measure` rounds x.x."""
    cdef Rows x = read_rows(rows)
    cdef Py_ssize_t i, a
    with nogil:
        for i in range(out.shape[0]):
            out[i] = 0
            for a in range(x.starts[i], x.starts[i + 1]):
                out[i] += x.values[a] * x.values[a] * scale_at(x, a)


def measure(
    str metric, tuple x_rows, tuple y_rows, tuple y_columns, const int64_t[::1] lookup,
    const double[::1] x_norms, const double[::1] y_norms, double[:, ::1] out, int n_threads,
):
    """Write the metric "dot", "squared" or "tanimoto" into `out`, which starts as zeros.

    `y_columns` lists Y by the features it uses. `lookup` gives, for each stored entry of X,
    the place of its feature in that list, or -1.
    """
    cdef Rows x = read_rows(x_rows), y = read_rows(y_rows), index = read_rows(y_columns)
    cdef bint squared = metric == "squared", tanimoto = metric == "tanimoto"
    cdef Py_ssize_t i, j, a, b
    cdef double norms, value
    for i in prange(out.shape[0], nogil=True, schedule="dynamic", num_threads=n_threads):
        for a in range(x.starts[i], x.starts[i + 1]):
            if lookup[a] >= 0:
                for b in range(index.starts[lookup[a]], index.starts[lookup[a] + 1]):
                    out[i, index.columns[b]] += x.values[a] * index.values[b] * scale_at(x, a)
        if squared:
            for j in range(out.shape[1]):
                norms = x_norms[i] + y_norms[j]
                value = norms - 2 * out[i, j]
                out[i, j] = value if value > norms / 32 else direct_square(x, i, y, j)
        elif tanimoto:
            for j in range(out.shape[1]):
                value = x_norms[i] + y_norms[j] - out[i, j]
                out[i, j] = out[i, j] / value if value > 0 else 1
