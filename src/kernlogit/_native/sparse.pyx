"""Metrics between the rows of two sparse matrices, and a sparse matrix times a dense one."""

from cython.parallel cimport prange
from libc.math cimport fabs
from libc.stdint cimport int64_t

import numpy as np

cdef enum Metric:
    DOT
    TANIMOTO
    MIN_MAX
    SQUARED  # this and those after it are distances
    MANHATTAN
    CHI_SQUARED

cdef dict METRICS = {
    "dot": DOT,
    "tanimoto": TANIMOTO,
    "min_max": MIN_MAX,
    "squared": SQUARED,
    "manhattan": MANHATTAN,
    "chi_squared": CHI_SQUARED,
}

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


cdef inline double apart(Metric metric, double x, double y) noexcept nogil:
    """One feature's share of a distance."""
    if metric == MANHATTAN or metric == MIN_MAX:
        return fabs(x - y)
    if metric == CHI_SQUARED:
        return (x - y) / (x + y) * (x - y) if x + y > 0 else 0
    return (x - y) * (x - y)


cdef inline double shared(Metric metric, double x, double y) noexcept nogil:
    """Half of what apart(x, y) lacks of apart(x, 0) + apart(0, y). It is zero if x or y is."""
    if metric == MANHATTAN or metric == MIN_MAX:
        return min(fabs(x), fabs(y)) if (x < 0) == (y < 0) else 0
    if metric == CHI_SQUARED:
        return 2 * min(x, y) * (max(x, y) / (x + y)) if x + y > 0 else 0
    return x * y


cdef double direct_distance(
    Metric metric, Rows x, Py_ssize_t i, Rows y, Py_ssize_t j
) noexcept nogil:
    cdef int64_t a = x.starts[i], b = y.starts[j]
    cdef double total = 0, share
    cdef bint in_x, in_y
    while a < x.starts[i + 1] or b < y.starts[j + 1]:
        in_x = a < x.starts[i + 1]
        in_y = b < y.starts[j + 1]
        if in_x and in_y:
            in_x = x.columns[a] <= y.columns[b]
            in_y = x.columns[a] >= y.columns[b]
        share = apart(metric, x.values[a] if in_x else 0, y.values[b] if in_y else 0)
        total += share * (scale_at(x, a) if in_x else scale_at(y, b))
        a += in_x
        b += in_y
    return total


def from_origin(str name, tuple rows):
    """Each row's distance from zero. For "dot", x.x, rounded exactly as `measure` rounds it."""
    cdef Metric metric = METRICS[name]
    cdef Rows x = read_rows(rows)
    result = np.zeros(len(rows[0]) - 1)
    cdef double[::1] out = result
    cdef Py_ssize_t i, a
    with nogil:
        for i in range(out.shape[0]):
            for a in range(x.starts[i], x.starts[i + 1]):
                out[i] += apart(metric, x.values[a], 0) * scale_at(x, a)
    return result


def measure(
    str name, tuple x_rows, tuple y_rows, tuple y_columns, const int64_t[::1] lookup,
    double[:, ::1] out, int n_threads,
):
    """Write a metric into `out`, which starts as zeros. Only features in both rows cost time.

    `y_columns` lists Y by the features it uses. `lookup` gives, for each stored entry of X,
    the place of its feature in that list, or -1.
    """
    cdef Metric metric = METRICS[name]
    cdef Rows x = read_rows(x_rows), y = read_rows(y_rows), index = read_rows(y_columns)
    cdef const double[::1] x_norms = from_origin(name, x_rows)
    cdef const double[::1] y_norms = from_origin(name, y_rows)
    cdef Py_ssize_t i, j, a, b
    cdef double norms, value, scale
    for i in prange(out.shape[0], nogil=True, schedule="dynamic", num_threads=n_threads):
        for a in range(x.starts[i], x.starts[i + 1]):
            if lookup[a] >= 0:
                value = x.values[a]
                scale = scale_at(x, a)
                for b in range(index.starts[lookup[a]], index.starts[lookup[a] + 1]):
                    out[i, index.columns[b]] += shared(metric, value, index.values[b]) * scale
        if metric >= SQUARED:
            for j in range(out.shape[1]):
                norms = x_norms[i] + y_norms[j]
                value = norms - 2 * out[i, j]
                # Below this, cancellation would cost more than five bits.
                out[i, j] = value if value > norms / 32 else direct_distance(metric, x, i, y, j)
        elif metric != DOT:
            for j in range(out.shape[1]):
                value = x_norms[i] + y_norms[j] - out[i, j]
                out[i, j] = out[i, j] / value if value > 0 else 1


def add_product(
    const int[::1] starts, const int[::1] places, const float[::1] entries,
    const double[:, ::1] vectors, double[:, ::1] out, int n_threads,
):
    """out += A @ vectors, for a CSR matrix A."""
    cdef Py_ssize_t row, entry, column, width = vectors.shape[1]
    cdef double even, odd
    for row in prange(
        out.shape[0], nogil=True, schedule="dynamic", chunksize=512, num_threads=n_threads
    ):
        if width > 1:
            for entry in range(starts[row], starts[row + 1]):
                for column in range(width):
                    out[row, column] += entries[entry] * vectors[places[entry], column]
            continue
        # Two sums, so that each addition need not wait for the last.
        even, odd = 0, 0
        for entry in range(starts[row], starts[row + 1] - 1, 2):
            even = even + entries[entry] * vectors[places[entry], 0]
            odd = odd + entries[entry + 1] * vectors[places[entry + 1], 0]
        if (starts[row + 1] - starts[row]) % 2:
            entry = starts[row + 1] - 1
            even = even + entries[entry] * vectors[places[entry], 0]
        out[row, 0] += even + odd
