# Scores and probabilities for a few rows at a time, in float64, with little to set up.

from libc.math cimport exp

cdef enum:
    # One row meets this many centers in a strip.
    RUN = STRIP_ROWS * PANEL


cdef inline void weigh(
    const double* values, Py_ssize_t count, const double* coef, Py_ssize_t n_scores, double* out
) noexcept nogil:
    """out = values @ coef, where `coef` has `count` rows."""
    cdef vec totals[ROWS]
    cdef Py_ssize_t part, group, i, center, at, size = count * n_scores
    for part in range(ceil_div(n_scores, LANES)):
        for i in range(ROWS):
            totals[i] = splat(0)
        for group in range(ceil_div(count, ROWS * LANES if n_scores == 1 else ROWS)):
            for i in range(ROWS):
                center = (group * ROWS + i) * (LANES if n_scores == 1 else 1)
                at = center * n_scores + part * LANES
                if center < count:
                    totals[i] = fma(
                        load_some(values + center, count - center)
                        if n_scores == 1 else splat(values[center]),
                        load_some(coef + at, size - at), totals[i],
                    )
        totals[0] = (totals[0] + totals[1]) + (totals[2] + totals[3])
        if n_scores == 1:
            out[0] = lane_sum(totals[0])
        else:
            store_some(out + part * LANES, totals[0], n_scores - part * LANES)


cdef void score_run(
    const Code* code, Py_ssize_t column, const double* coef, Py_ssize_t n_scores, double* out
) noexcept nogil:
    cdef vec values[STRIP]
    cdef Py_ssize_t row, count = min(<Py_ssize_t>RUN, code.n_columns - column)
    cdef unsigned mode = flush_subnormals()
    for row in range(code.n_rows):
        run_strip(code, row, column, round_up(ceil_div(count, PANEL), ROWS), values, True)
        if n_scores == 1:
            weigh(<double*>values, count, coef + column, 1, out + row)
        else:
            weigh(<double*>values, count, coef + column * n_scores, n_scores, out + row * n_scores)
    restore_mode(mode)


cdef bint aim_at(Metric metric, Operands* data, const double[:, ::1] rows, double* norms) noexcept:
    """Put other rows in a term. False unless they are as wide, finite, and far from overflow."""
    cdef Py_ssize_t i, j
    if rows.shape[1] != data.n_features or metric == BITS:
        return False
    data.x, data.x_norms, data.x_scaled = &rows[0, 0], norms, NULL
    data.x_stride, data.n_rows = rows.shape[1], rows.shape[0]
    for i in range(rows.shape[0]):
        norms[i] = 0
        for j in range(rows.shape[1]):
            norms[i] += rows[i, j] * (1 if metric == MIN_MAX else rows[i, j])
        if not norms[i] < 1e300:
            return False
    return True


def few_scores(
    Program centers, list features, const double[:, ::1] coef, double[:, ::1] out, int n_threads
):
    """out = K @ coef, where K is a program of dense terms with its rows replaced by `features`.

    The program is not changed, so threads may share it. False if the rows are unusable.
    """
    cdef Code code = centers.code
    cdef Py_ssize_t n_runs = ceil_div(code.n_columns, RUN), size = out.shape[0] * out.shape[1]
    cdef Py_ssize_t index, run, term = 0
    cdef double* sums = <double*>malloc((n_runs * size + code.n_steps * out.shape[0]) * 8)
    cdef double* total = &out[0, 0]
    cdef bint finite = True
    cdef Step* step
    code.steps, code.n_rows = <Step*>malloc(code.n_steps * sizeof(Step)), out.shape[0]
    try:
        if sums == NULL or code.steps == NULL:
            raise MemoryError
        memcpy(code.steps, centers.code.steps, code.n_steps * sizeof(Step))
        for index in range(code.n_steps):
            if code.steps[index].operation == TERM:
                run = n_runs * size + index * code.n_rows
                step = &code.steps[index]
                if not aim_at(step.metric, &step.data, features[term], sums + run):
                    return False
                term += 1
        for run in prange(n_runs, nogil=True, schedule="static", num_threads=n_threads):
            score_run(&code, run * RUN, &coef[0, 0], coef.shape[1], sums + run * size)
        for index in range(size):
            total[index] = 0
            for run in range(n_runs):
                total[index] += sums[run * size + index]
            finite &= -INFINITY < total[index] < INFINITY
        return finite
    finally:
        free(sums)
        free(code.steps)


def probabilities(const double[:, :] scores, double[:, ::1] out, bint logs):
    """The softmax or its log, which is finite for any finite scores. One column is log-odds."""
    cdef Py_ssize_t row, k, top, n_classes = out.shape[1], first = n_classes - scores.shape[1]
    cdef double others, largest
    with nogil:
        for row in range(out.shape[0]):
            top = 0
            for k in range(n_classes):
                out[row, k] = scores[row, k - first] if k >= first else 0
                top = k if out[row, k] > out[row, top] else top
            # Leaving the top class out keeps its log accurate when it is nearly certain.
            largest, others = out[row, top], 0
            for k in range(n_classes):
                out[row, k] = max(out[row, k] - largest, -1.7976931348623157e308)
                if k != top and logs:
                    others += exp(out[row, k])
                elif k != top:
                    out[row, k] = exp(out[row, k])
                    others += out[row, k]
            if logs:
                others = log1p(others)
            else:
                out[row, top] = 1
            for k in range(n_classes):
                out[row, k] = out[row, k] - others if logs else out[row, k] / (1 + others)


VECTOR_BYTES = sizeof(vec)
