# The logistic and softmax losses with their derivatives in the scores, in float64.

from libc.math cimport log1p

cdef enum:
    # Sums run over chunks of this many rows, whatever the number of threads.
    LOSS_CHUNK = 512


cdef inline vec load_some(const double* source, Py_ssize_t count) noexcept nogil:
    cdef double lanes[LANES]
    if count >= LANES:
        return load(source)
    store(lanes, splat(0))
    memcpy(lanes, source, count * sizeof(double))
    return load(lanes)


cdef inline void store_some(double* target, vec value, Py_ssize_t count) noexcept nogil:
    if count >= LANES:
        store(target, value)
    else:
        memcpy(target, &value, count * sizeof(double))


cdef double logistic_rows(
    const double* scores, const double* targets, const double* weights, Py_ssize_t n_rows,
    double* residuals, double* curvatures,
) noexcept nogil:
    """The summed loss; writes w (p - y) and w p (1 - p). No step subtracts near-equal numbers."""
    cdef vec zero = splat(0), one = splat(1), total = splat(0)
    cdef vec score, target, weight, tail, likely, unlikely, agrees, disagrees, slope
    cdef Py_ssize_t group, row, count
    for group in range(ceil_div(n_rows, LANES)):
        row = group * LANES
        count = n_rows - row
        score = load_some(scores + row, count)
        target = load_some(targets + row, count)
        weight = load_some(weights + row, count)
        tail = exp_nonpositive(zero - vabs(score))
        likely = one / (one + tail)
        unlikely = tail * likely
        # The target's mass on the side that the score favours, and on the other.
        agrees = if_less(score, zero, one - target, target)
        disagrees = if_less(score, zero, target, one - target)
        total = fma(weight, fma(disagrees, vabs(score), log1p_nonnegative(tail)), total)
        slope = weight * (disagrees * likely - agrees * unlikely)
        store_some(residuals + row, if_less(score, zero, zero - slope, slope), count)
        store_some(curvatures + row, weight * likely * unlikely, count)
    return lane_sum(total)


cdef double softmax_rows(
    const double* scores, const double* targets, const double* weights, Py_ssize_t n_rows,
    Py_ssize_t n_classes, double* residuals, double* curvatures,
) noexcept nogil:
    """The summed loss; writes w (p - y) and w p."""
    cdef Py_ssize_t tops[LOSS_CHUNK]
    cdef Py_ssize_t row, first, top, k
    cdef Py_ssize_t size = n_rows * n_classes
    cdef double total = 0, others, loss, scale, balance
    for row in range(n_rows):
        first = top = row * n_classes
        for k in range(first, first + n_classes):
            top = k if scores[k] > scores[top] else top
        tops[row] = top
        for k in range(first, first + n_classes):
            residuals[k] = max(scores[k] - scores[top], -1.7e308)
    for k in range(ceil_div(size, LANES)):
        first = k * LANES
        store_some(
            curvatures + first, exp_nonpositive(load_some(residuals + first, size - first)),
            size - first,
        )
    for row in range(n_rows):
        first = row * n_classes
        top = tops[row]
        # Leaving the top class out keeps 1 - p accurate when p is nearly 1.
        curvatures[top] = others = loss = balance = 0
        for k in range(first, first + n_classes):
            others += curvatures[k]
            loss -= targets[k] * residuals[k]
        total += weights[row] * (loss + log1p(others))
        scale = weights[row] / (1 + others)
        for k in range(first, first + n_classes):
            curvatures[k] *= scale
            residuals[k] = curvatures[k] - weights[row] * targets[k]
        curvatures[top] = scale
        residuals[top] = 0
        for k in range(first, first + n_classes):
            balance -= residuals[k]
        residuals[top] = balance
    return total


def loss(
    const double[:, ::1] scores, const double[:, ::1] targets, const double[::1] weights,
    double[:, ::1] residuals, double[:, ::1] curvatures, int n_threads,
):
    """The logistic loss of one column of scores, or the softmax loss of several."""
    cdef Py_ssize_t n_chunks = ceil_div(scores.shape[0], LOSS_CHUNK)
    cdef double[::1] totals = np.empty(n_chunks)
    cdef Py_ssize_t chunk, row, count
    for chunk in prange(n_chunks, nogil=True, schedule="static", num_threads=n_threads):
        row = chunk * LOSS_CHUNK
        count = min(<Py_ssize_t>LOSS_CHUNK, scores.shape[0] - row)
        if scores.shape[1] == 1:
            totals[chunk] = logistic_rows(
                &scores[row, 0], &targets[row, 0], &weights[row], count,
                &residuals[row, 0], &curvatures[row, 0],
            )
        else:
            totals[chunk] = softmax_rows(
                &scores[row, 0], &targets[row, 0], &weights[row], count, scores.shape[1],
                &residuals[row, 0], &curvatures[row, 0],
            )
    cdef double total = 0
    for chunk in range(n_chunks):
        total += totals[chunk]
    return total


def softmax_curvature(
    const double[:, ::1] curvatures, const double[:, ::1] vectors, double[:, ::1] out, int n_threads
):
    """Row by row, out = (diag(q) - q q' / sum(q)) v."""
    cdef Py_ssize_t row, k
    cdef double total, mean
    for row in prange(curvatures.shape[0], nogil=True, schedule="static", num_threads=n_threads):
        total = 0
        mean = 0
        for k in range(curvatures.shape[1]):
            total = total + curvatures[row, k]
            mean = mean + curvatures[row, k] * vectors[row, k]
        mean = mean / total if total > 0 else 0
        for k in range(curvatures.shape[1]):
            out[row, k] = curvatures[row, k] * (vectors[row, k] - mean)
