"""Linear splines on the columns of a table."""

from cython.parallel cimport prange

cdef enum:
    # These rows search one column's knots together, which hides the latency of each search.
    ROWS = 16


cdef inline void interpolate(
    double* cells, Py_ssize_t stride, Py_ssize_t n_rows, double fill,
    const double* knots, const double* heights, Py_ssize_t n_knots,
) noexcept nogil:
    cdef double x[ROWS]
    cdef Py_ssize_t pieces[ROWS]
    cdef Py_ssize_t i, k, half, left = n_knots - 1
    cdef double cell, share
    for i in range(ROWS):
        cell = cells[min(i, n_rows - 1) * stride]
        x[i] = min(max(cell if cell == cell else fill, knots[0]), knots[n_knots - 1])
        pieces[i] = 0
    while left > 1:
        half = left >> 1
        for i in range(ROWS):
            pieces[i] += half * (knots[pieces[i] + half] <= x[i])
        left -= half
    for i in range(n_rows):
        k = pieces[i]
        if left:
            # Halves cannot overflow.
            share = (0.5 * x[i] - 0.5 * knots[k]) / (0.5 * knots[k + 1] - 0.5 * knots[k])
            cells[i * stride] = heights[k] + share * (heights[k + 1] - heights[k])
        else:
            cells[i * stride] = heights[0]


def warp(
    double[:, ::1] table, const double[::1] fills, const Py_ssize_t[::1] starts,
    const double[::1] knots, const double[::1] heights, int n_threads,
):
    """Put each leading column through its spline, in place. A spline is flat past its ends.

    Column j has the knots and heights from starts[j] to starts[j + 1]. A NaN is taken as fills[j].
    """
    cdef Py_ssize_t row, j
    for row in prange(0, table.shape[0], ROWS, nogil=True, num_threads=n_threads):
        for j in range(fills.shape[0]):
            interpolate(
                &table[row, j], table.shape[1], min(<Py_ssize_t>ROWS, table.shape[0] - row),
                fills[j], &knots[starts[j]], &heights[starts[j]], starts[j + 1] - starts[j],
            )
