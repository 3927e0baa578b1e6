# The Laplace approximation on one batch of two classes: its mode, and what the derivatives of the
# evidence (Rasmussen and Williams 2006, sections 3.4 and 5.5) and of the approximate leave-one-out
# likelihood (Cawley and Talbot 2008) are made of.
#
# A matrix is packed as [panel][row][PANEL], and its size is a multiple of PANEL. Of a symmetric
# one, each panel is filled down to the end of its own diagonal block.

from libc.math cimport exp, fabs, log1p

cdef enum:
    MOST_NEWTON_STEPS = 12
    MOST_HALVINGS = 7
    LAPLACE_VECTORS = 8

# The mode is near enough once a step gains less than this, in nats.
cdef double ENOUGH_NATS = 2
# A first step moves no score further than this from where it was last seen.
cdef double LONGEST_MOVE = 8
# Of a row of unit weight. A row of no weight, which is only padding, gets the square of it.
cdef double LEAST_CURVATURE = 1e-6

cdef struct Laplace:
    Py_ssize_t size
    const double* targets  # each row's share in the second class
    const double* weights
    double* scores  # where they were last seen, and then the mode
    double* held_out  # each row's score without itself
    real* matrix  # K, and then -B, where B = (K + 1 / curvature)^-1
    real* factor  # U, with U' U = 1 / B
    real* root  # U^-T
    double* coef
    double* curvature
    # In K, the evidence has the derivative -B / 2, and leave-one-out has B diag(loads) B. Each
    # gains (coef partner' + partner coef') / 2, partly since the mode moves with K.
    double* loads
    double* evidence_partner
    double* held_out_partner
    double* spare  # three vectors


cdef inline real* panel_at(real* matrix, Py_ssize_t size, Py_ssize_t column) noexcept nogil:
    """Where a column starts. Its rows are PANEL apart."""
    return matrix + column // PANEL * PANEL * size + column % PANEL


cdef inline double expit(double score) noexcept nogil:
    return 1 / (1 + exp(-max(score, -700)))


cdef inline Triangle packed_triangle(real* upper, Py_ssize_t size, Py_ssize_t first) noexcept nogil:
    """The transpose of a packed upper triangle, from the row and column `first` on."""
    return Triangle(panel_at(upper, size, first) + first * PANEL, PANEL * size, 1, PANEL)


cdef void mirror_panels(real* matrix, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t panel, block, row, column
    for panel in range(size // PANEL):
        for block in range(panel):
            row, column = block * PANEL, panel * PANEL
            transpose(
                panel_at(matrix, size, column) + row * PANEL, PANEL, PANEL, PANEL,
                panel_at(matrix, size, row) + column * PANEL, PANEL,
            )


cdef inline void subtract_product(
    real* out, real* left, const real* right, Py_ssize_t size, Py_ssize_t first, Py_ssize_t n_rows
) noexcept nogil:
    """From a panel's leading rows take left' right, summed from the row `first` on."""
    cdef const real* columns[ROWS]
    cdef Py_ssize_t group, i
    for group in range(n_rows // ROWS):
        for i in range(ROWS):
            columns[i] = panel_at(left, size, group * ROWS + i) + first * PANEL
        subtract_rows(
            out + group * ROWS * PANEL, right + first * PANEL, PANEL, columns, PANEL, size - first
        )


cdef bint factor_with_curvature(Laplace* batch) noexcept nogil:
    """False if K is too large for float32."""
    cdef Py_ssize_t panel, first, i, size = batch.size
    cdef real* own
    for panel in range(size // PANEL):
        first = panel * PANEL
        own = panel_at(batch.factor, size, first)
        memcpy(own, panel_at(batch.matrix, size, first), (first + PANEL) * PANEL * sizeof(real))
        for i in range(PANEL):
            own[(first + i) * PANEL + i] += 1 / batch.curvature[first + i]
        substitute(own, packed_triangle(batch.factor, size, 0), first)
        if not factor_corner(own, first, PANEL):
            return False
    return True


cdef inline void add_rows_times(
    real* totals, const real* panel, const double* factors, Py_ssize_t n_rows, bint squared
) noexcept nogil:
    """To each of a panel's PANEL totals, add its column (or its squares) times the factors."""
    cdef vec sums[VECS]
    cdef vec entry
    cdef Py_ssize_t row, j
    for j in range(VECS):
        sums[j] = load(totals + j * LANES)
    for row in range(n_rows):
        for j in range(VECS):
            entry = load(panel + row * PANEL + j * LANES)
            sums[j] = fma(entry * entry if squared else entry, splat(factors[row]), sums[j])
    for j in range(VECS):
        store(totals + j * LANES, sums[j])


cdef inline void times_symmetric(
    real* matrix, Py_ssize_t size, const double* vector, bint squared, double* out
) noexcept nogil:
    """The matrix must be whole."""
    cdef real totals[PANEL]
    cdef Py_ssize_t panel, j
    for panel in range(size // PANEL):
        memset(totals, 0, sizeof(totals))
        add_rows_times(totals, matrix + panel * PANEL * size, vector, size, squared)
        for j in range(PANEL):
            out[panel * PANEL + j] = totals[j]


cdef void solve_factored(real* factor, Py_ssize_t size, double* x) noexcept nogil:
    """Replace x by (U' U)^-1 x."""
    cdef real part[PANEL]
    cdef real* own
    cdef vec total
    cdef Py_ssize_t panel, first, row, j
    for panel in range(size // PANEL):
        first = panel * PANEL
        own = panel_at(factor, size, first)
        memset(part, 0, sizeof(part))
        add_rows_times(part, own, x, first, False)
        for j in range(PANEL):
            x[first + j] = (x[first + j] - part[j]) / own[(first + j) * PANEL + j]
            add_rows_times(part, own + (first + j) * PANEL, x + first + j, 1, False)
    for panel in range(size // PANEL - 1, -1, -1):
        first = panel * PANEL
        own = panel_at(factor, size, first)
        memset(part, 0, sizeof(part))
        for row in range(first + PANEL - 1, -1, -1):
            total = splat(0)
            for j in range(VECS):
                total = fma(load(own + row * PANEL + j * LANES), load(part + j * LANES), total)
            x[row] -= lane_sum(total)
            if row >= first:
                x[row] /= own[row * PANEL + row - first]
                part[row - first] = x[row]


cdef double penalised_loss(Laplace* batch, const double* coef, const double* scores) noexcept nogil:
    cdef double total = 0, score
    cdef Py_ssize_t i
    for i in range(batch.size):
        score = scores[i]
        total += coef[i] * score / 2 + batch.weights[i] * (
            max(score, 0) + log1p(exp(-fabs(score))) - batch.targets[i] * score
        )
    return total


cdef bint find_mode(Laplace* batch, double enough_nats) noexcept nogil:
    """Newton's method. False if K is too large for float32."""
    cdef Py_ssize_t i, size = batch.size
    cdef double* coef = batch.spare
    cdef double* scores = batch.spare + size
    cdef double proba, unit_curvature, move, value, squared_moves, last_value = INFINITY
    cdef int _step, _halving
    for _step in range(MOST_NEWTON_STEPS):
        for i in range(size):
            proba = expit(batch.scores[i])
            unit_curvature = max(proba * (1 - proba), LEAST_CURVATURE)
            batch.curvature[i] = max(batch.weights[i] * unit_curvature, LEAST_CURVATURE**2)
            move = (batch.targets[i] - proba) / unit_curvature
            move = min(max(move, -LONGEST_MOVE), LONGEST_MOVE) if batch.weights[i] else 0
            coef[i] = scores[i] = batch.scores[i] + move
        if not factor_with_curvature(batch):
            return False
        solve_factored(batch.factor, size, coef)
        for i in range(size):
            scores[i] -= coef[i] / batch.curvature[i]
        for _halving in range(MOST_HALVINGS):
            value = penalised_loss(batch, coef, scores)
            if value <= last_value:
                break
            for i in range(size):
                coef[i] = (coef[i] + batch.coef[i]) / 2
                scores[i] = (scores[i] + batch.scores[i]) / 2
        squared_moves, last_value = 0, value
        for i in range(size):
            squared_moves += batch.curvature[i] * (scores[i] - batch.scores[i]) ** 2
            batch.coef[i], batch.scores[i] = coef[i], scores[i]
        if squared_moves / 2 < enough_nats:
            break
    return True


cdef void invert_factored(Laplace* batch) noexcept nogil:
    """Write all of -B over K."""
    cdef Py_ssize_t panel, first, i, size = batch.size
    cdef real* own
    cdef real* out
    for panel in range(size // PANEL):
        first = panel * PANEL
        own = panel_at(batch.root, size, first)
        memset(own + first * PANEL, 0, (size - first) * PANEL * sizeof(real))
        for i in range(PANEL):
            own[(first + i) * PANEL + i] = 1
        substitute(own + first * PANEL, packed_triangle(batch.factor, size, first), size - first)
        out = panel_at(batch.matrix, size, first)
        memset(out, 0, (first + PANEL) * PANEL * sizeof(real))
        subtract_product(out, batch.root, own, size, first, first + PANEL)
    mirror_panels(batch.matrix, size)


cdef void prepare_derivatives(Laplace* batch) noexcept nogil:
    """At the mode. A row's held-out score is f - c (1 / B_ii - 1 / curvature)."""
    cdef Py_ssize_t i, size = batch.size
    cdef double* slack = batch.spare  # one less the leverage
    cdef double* by_evidence = batch.spare + size
    cdef double* by_held_out = batch.spare + 2 * size
    cdef double miss, skew, curvature
    invert_factored(batch)
    for i in range(size):
        curvature = batch.curvature[i]
        slack[i] = min(-panel_at(batch.matrix, size, i)[i * PANEL] / curvature, 1)
        batch.held_out[i] = batch.scores[i] - batch.coef[i] * (1 / slack[i] - 1) / curvature
        miss = batch.weights[i] * (batch.targets[i] - expit(batch.held_out[i]))
        batch.loads[i] = -miss * batch.coef[i] / (curvature * slack[i]) ** 2
    times_symmetric(batch.matrix, size, batch.loads, True, by_held_out)
    for i in range(size):
        curvature = batch.curvature[i]
        miss = batch.weights[i] * (batch.targets[i] - expit(batch.held_out[i]))
        skew = 1 - 2 * expit(batch.scores[i])  # the derivative of the curvature's log
        by_held_out[i] = skew * (miss * batch.coef[i] + by_held_out[i]) / curvature
        by_held_out[i] = (by_held_out[i] - miss / slack[i]) / curvature
        by_evidence[i] = skew * (1 - slack[i]) / (2 * curvature)
    times_symmetric(batch.matrix, size, by_held_out, False, batch.held_out_partner)
    times_symmetric(batch.matrix, size, by_evidence, False, batch.evidence_partner)
    for i in range(size):
        batch.evidence_partner[i] += batch.coef[i] / 2
