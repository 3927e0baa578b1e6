# The Newton step of a small two-class fit, where the interpreter would cost more than the sums.

cdef enum:
    DIRECTIONS = 3

# Where K is singular, only a length of 1 clears the coefficients that it does not see, and whose
# rounding would swamp the certificate. So a length is kept unless the best differs by this share,
# and it is 1 once the slope is under this share of the loss.
cdef double NEAR_ENOUGH = 0.1, FLAT = 1e-7


cdef inline double dot(const double* a, const double* b, Py_ssize_t size) noexcept nogil:
    cdef vec total = splat(0)
    cdef Py_ssize_t part
    for part in range(size // LANES):
        total = fma(load(a + part * LANES), load(b + part * LANES), total)
    cdef double rest = 0
    for part in range(size // LANES * LANES, size):
        rest += a[part] * b[part]
    return lane_sum(total) + rest


cdef void times_gram(const double[:, ::1] K, const double* vector, double* out) noexcept nogil:
    cdef Py_ssize_t group, n = K.shape[0]
    for group in range(ceil_div(n, SWEEP_ROWS)):
        sweep_rows(
            DOTS, &K[0, 0], n, n, n - 1, group * SWEEP_ROWS, vector, out + group * SWEEP_ROWS,
            0, NULL, NULL,
        )


cdef void solve_direction(
    const double[:, ::1] K, const double[:, ::1] lower, double C, const double* gradient,
    const double* ones, double* direction, double* image,
) noexcept nogil:
    """Each vector ends with the intercept's entry. `ones` is lower^-1 1, or NULL for none."""
    cdef Py_ssize_t i, j, n = K.shape[0]
    cdef double* half = image
    cdef double shift = 0, solved
    times_gram(K, gradient, half)
    for i in range(n):
        half[i] = (C * half[i] - dot(&lower[i, 0], half, i)) / lower[i, i]
    if ones != NULL:
        shift = (gradient[n] - dot(half, ones, n)) / dot(ones, ones, n)
        for i in range(n):
            half[i] += shift * ones[i]
    for i in range(n - 1, -1, -1):
        solved = half[i] / lower[i, i]
        for j in range(i):
            half[j] -= solved * lower[i, j]
        direction[i] = C * (solved - gradient[i])
    times_gram(K, direction, image)
    direction[n] = image[n] = -shift


cdef struct LogisticRows:
    Py_ssize_t count
    const double* targets
    const double* weights
    double* scores
    double* residuals  # at the scores last tried
    double* curvatures  # likewise
    double loss  # likewise


cdef double best_length(
    LogisticRows* rows, const double* moves, double penalty_slope, double penalty_curvature,
    double* tried,
) noexcept nogil:
    """About the t that minimises the loss at scores + t moves plus a quadratic in t.

    It is under 2: a longer step would magnify the coefficients that K does not see.
    """
    cdef double low = 0, high = 2, length, proposed = 1, slope, curvature
    cdef Py_ssize_t i
    for _ in range(8):
        length = proposed
        for i in range(rows.count):
            tried[i] = rows.scores[i] + length * moves[i]
        rows.loss = logistic_rows(
            tried, rows.targets, rows.weights, rows.count, rows.residuals, rows.curvatures
        )
        slope = dot(rows.residuals, moves, rows.count) + penalty_slope + length * penalty_curvature
        curvature = penalty_curvature
        for i in range(rows.count):
            curvature += rows.curvatures[i] * moves[i] * moves[i]
        low, high = (length, high) if slope < 0 else (low, length)
        proposed = min(length - slope / curvature, 1.9)
        if not abs(proposed - length) > NEAR_ENOUGH * length:
            break
        proposed = proposed if low < proposed < high else (low + high) / 2
    return length


def newton_step(
    const double[:, ::1] K, const double[:, ::1] lower, double C, const double[::1] x,
    const double[::1] scores, const double[::1] targets, const double[::1] weights,
):
    """The step from x and its image, as two rows. `lower` factors C K + 1 / W.

    x ends with the intercept, if there is one. The factor serves for a few directions in turn, each
    taken to its best length: Shamanskii's method, as in Kelley (1995), "Iterative Methods for
    Linear and Nonlinear Equations".
    """
    cdef Py_ssize_t i, n = K.shape[0]
    found = np.zeros((2, x.shape[0]))
    cdef double[:, ::1] total = found, work = np.empty((10, n + 1))
    cdef double[::1] coef = work[0], gradient = work[1], direction = work[2], image = work[3]
    cdef double[::1] ones = work[4], moves = work[5], tried = work[6]
    cdef LogisticRows rows = LogisticRows(
        n, &targets[0], &weights[0], &work[7, 0], &work[8, 0], &work[9, 0], 0
    )
    cdef double length, before, slope, curvature
    cdef int turn
    cdef bint gains
    with nogil:
        for i in range(n):
            coef[i], rows.scores[i] = x[i], scores[i]
            ones[i] = (1 - dot(&lower[i, 0], &ones[0], i)) / lower[i, i]
        rows.loss = logistic_rows(
            rows.scores, rows.targets, rows.weights, n, rows.residuals, rows.curvatures
        )
        for turn in range(DIRECTIONS):
            gradient[n] = 0
            for i in range(n):
                gradient[i] = rows.residuals[i] + coef[i] / C
                gradient[n] += rows.residuals[i]
            solve_direction(
                K, lower, C, &gradient[0], &ones[0] if x.shape[0] > n else NULL, &direction[0],
                &image[0],
            )
            for i in range(n):
                moves[i] = image[i] + image[n]
            slope = dot(&image[0], &coef[0], n) / C
            before, curvature = rows.loss, dot(&image[0], &direction[0], n) / C
            if abs(dot(&image[0], &gradient[0], n + 1)) < FLAT * before:
                length, gains = 1, False
            else:
                length = best_length(&rows, &moves[0], slope, curvature, &tried[0])
                gains = rows.loss + length * (slope + length * curvature / 2) < before
                # A first direction that fails is left whole to the caller's more patient search.
                length = length if gains else turn == 0
            for i in range(x.shape[0] if length else 0):
                total[0, i] += length * direction[i]
                total[1, i] += length * image[i]
            if not gains:
                break
            for i in range(n):
                coef[i], rows.scores[i] = coef[i] + length * direction[i], tried[i]
    return found
