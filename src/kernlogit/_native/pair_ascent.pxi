# Dual ascent on a sample of (row, class) pairs. _optimize/sampled_pairs.py states the problem.

from libc.math cimport exp, fabs, log, rintf, sqrtf

cdef enum:
    # Kernel values are stored as whole numbers up to this, for unit K(x, x).
    FULL_SCALE = 32767
    # A sweep visits runs of this many rows, in a new random order each time.
    RUN_ROWS = 8
    # Blocks are filled this many rows at a time, so that their mirror image is whole cache lines.
    BAND = 64
    MOST_STEP_TRIALS = 40
    # A block's row is fetched this many cache lines ahead.
    FETCHED_LINES = 12

# A sweep moves about this share of the pairs: those with the most to gain.
cdef double MOVED_SHARE = 0.04
# A step goes on past the best point by this share of itself, counted up to LONGEST_EXTENDED.
cdef double EXTENSION = 0.3, LONGEST_EXTENDED = 0.3
# The last sweeps take this share of each step.
cdef double SHORT_STEP = 0.25
cdef double LOG_ODDS_LIMIT = 30, LOG_ODDS_ACCURACY = 0.03
# Beyond this difference of residuals, a mass's gain is far from quadratic.
cdef float FAR = 2


cdef struct Member:
    double mass
    int slot  # its place in `residuals`, where each class's members are together
    int label
    float norm  # the root of K(x, x)
    float curvature  # of a move between it and the heaviest member of its row
    float priority  # that curvature, lessened where the kernel would cut the move short


cdef struct Class:
    const short* block  # K among its members
    Py_ssize_t first_slot
    Py_ssize_t stride
    double total  # of its coefficients
    double shift  # of its intercept


cdef struct Dual:
    Member* members  # by row, the heaviest first
    Class* classes
    float* residuals  # score - log(mass), over `norm`, without the shift
    double C
    double constant  # added to K, to stand for the intercepts
    double entries_read


cdef struct Shorts:
    short* out
    Py_ssize_t stride
    const float* row_scales
    const float* column_scales


def fill_shorts(
    Program program, const float[::1] row_norms, const float[::1] column_norms,
    short[:, :] out, bint symmetric, int n_threads,
):
    """Write K(x, y) over both norms, in fixed point.

    A symmetric block is evaluated below the diagonal. Its rows need room for a multiple of 16.
    """
    cdef float[::1] rows = np.divide(1, row_norms, dtype=DTYPE)
    cdef float[::1] columns = np.divide(FULL_SCALE - 1, column_norms, dtype=DTYPE)
    cdef Shorts target = Shorts(&out[0, 0], out.strides[0] // 2, &rows[0], &columns[0])
    cdef Py_ssize_t task, n_bands = ceil_div(out.shape[0], BAND)
    for task in prange(n_bands, nogil=True, schedule="dynamic", num_threads=n_threads):
        fill_short_band(&program.code, target, (n_bands - 1 - task) * BAND, symmetric)


cdef void fill_short_band(
    const Code* code, Shorts target, Py_ssize_t first, bint symmetric
) noexcept nogil:
    cdef vec values[STRIP]
    cdef Py_ssize_t stop = min(first + BAND, code.n_rows)
    cdef Py_ssize_t panel, column, strip, row, height, i
    cdef unsigned mode = flush_subnormals()
    for panel in range(ceil_div(stop if symmetric else code.n_columns, PANEL)):
        column = panel * PANEL
        if symmetric and column < first:
            prefetch_block(
                <float*>(target.out + column * target.stride + first), target.stride // 2, PANEL,
                BAND // 2,
            )
        for strip in range(ceil_div(stop - first, STRIP_ROWS)):
            row = first + strip * STRIP_ROWS
            height = min(<Py_ssize_t>STRIP_ROWS, stop - row)
            run_strip(code, row, column, round_up(height, ROWS), values, False)
            for i in range(height):
                round_row(
                    <float*>values + i * PANEL, target.row_scales[row + i],
                    target.column_scales + column, target.out + (row + i) * target.stride + column,
                    min(<Py_ssize_t>PANEL, code.n_columns - column),
                )
            if symmetric and column < first:
                mirror_shorts(values, target, row, column, height)
    restore_mode(mode)


cdef inline void mirror_shorts(
    const vec* values, Shorts target, Py_ssize_t row, Py_ssize_t column, Py_ssize_t height
) noexcept nogil:
    cdef vec square[LANES]
    cdef vec scales
    cdef Py_ssize_t across, down, i, own
    for across in range(VECS):
        scales = load(target.column_scales + column + across * LANES)
        for down in range(STRIP_ROWS // LANES):
            for i in range(LANES):
                own = min(down * LANES + i, height - 1)
                square[i] = values[own * VECS + across] * splat(target.row_scales[row + own])
                square[i] = square[i] * scales
            turn(square)
            for i in range(LANES):
                own = (column + across * LANES + i) * target.stride
                store_shorts(target.out + own + row + down * LANES, square[i])


cdef inline void round_row(
    const float* values, float scale, const float* scales, short* out, Py_ssize_t width
) noexcept nogil:
    cdef Py_ssize_t j
    if width == PANEL:
        for j in range(VECS):
            store_shorts(
                out + j * LANES, load(values + j * LANES) * splat(scale) * load(scales + j * LANES)
            )
    else:
        for j in range(width):
            out[j] = <short>rintf(values[j] * scale * scales[j])


cdef inline const short* row_of(const Dual* dual, const Member* member) noexcept nogil:
    cdef const Class* own = dual.classes + member.label
    return own.block + (member.slot - own.first_slot) * own.stride


cdef void add_coefficient(Dual* dual, const Member* member, double change) noexcept nogil:
    """Follow a change of one coefficient through the residuals of its class."""
    cdef Class* own = dual.classes + member.label
    cdef const short* row = row_of(dual, member)
    cdef float* residuals = dual.residuals + own.first_slot
    cdef vec scale = splat(change * member.norm / (FULL_SCALE - 1))
    cdef Py_ssize_t line, j, at, stride = own.stride
    for line in range(stride // 32):
        prefetch(row + 32 * (line + FETCHED_LINES))
        for j in range(32 // LANES):
            at = 32 * line + j * LANES
            store(residuals + at, fma(load_shorts(row + at), scale, load(residuals + at)))
    own.total += change
    own.shift += dual.constant * change
    dual.entries_read += stride


cdef inline double stiffness(const Dual* dual, const Member* member) noexcept nogil:
    """How far the difference of two scores of a row falls for each unit of mass moved."""
    return 2 * dual.C * (member.norm * member.norm + dual.constant)


cdef inline void weigh_row(const Dual* dual, Member* row, Py_ssize_t count) noexcept nogil:
    """Put the heaviest member first, and weigh the others against it."""
    cdef Py_ssize_t i
    cdef float stiff = stiffness(dual, row)
    for i in range(1, count):
        if row[i].mass > row[0].mass:
            row[0], row[i] = row[i], row[0]
    for i in range(1, count):
        row[i].curvature = row[i].mass * row[0].mass / (row[i].mass + row[0].mass)
        row[i].priority = row[i].curvature / sqrtf(1 + stiff * row[i].curvature)


cdef inline double best_log_odds(
    double now, double difference, double mass, double both, double stiff
) noexcept nogil:
    """The log-odds of two masses at which their residuals agree, by a bracketed Newton method."""
    cdef double low = now + min(0, difference), high = now + max(0, difference)
    cdef double odds = now, share = mass / both, excess, step
    cdef int _
    for _ in range(MOST_STEP_TRIALS):
        excess = odds - now - difference + stiff * (both * share - mass)
        step = excess / (1 + stiff * both * share * (1 - share))
        if excess > 0:
            high = odds
        else:
            low = odds
        odds = odds - step if low <= odds - step <= high else (low + high) / 2
        if fabs(step) < LOG_ODDS_ACCURACY:
            break
        share = 1 / (1 + exp(-odds))
    return odds


cdef void move_mass(
    Dual* dual, Member* base, Member* rival, double difference, bint shortened
) noexcept nogil:
    cdef int line
    for line in range(FETCHED_LINES):
        prefetch(row_of(dual, rival) + 32 * line)
        prefetch(row_of(dual, base) + 32 * line)
    cdef double both = base.mass + rival.mass, now = log(rival.mass / base.mass)
    cdef double step = best_log_odds(now, difference, rival.mass, both, stiffness(dual, base)) - now
    if shortened:
        step *= SHORT_STEP
    else:
        step += EXTENSION * min(max(step, -LONGEST_EXTENDED), LONGEST_EXTENDED)
    step = min(max(now + step, -LOG_ODDS_LIMIT), LOG_ODDS_LIMIT) - now
    cdef double odds = exp(now + step)
    cdef double left = both / (1 + odds)
    cdef double change = dual.C * (rival.mass - left * odds), growth = log(left / base.mass)
    dual.residuals[base.slot] -= growth / base.norm
    dual.residuals[rival.slot] -= (growth + step) / base.norm
    base.mass, rival.mass = left, left * odds
    add_coefficient(dual, rival, change)
    add_coefficient(dual, base, -change)


cdef struct Sweep:
    float threshold  # the least priority that earns a move
    bint shortened
    double divergence  # of the masses from the probabilities that the scores give
    double priorities
    Py_ssize_t n_moved


cdef inline void sweep_row(Dual* dual, Member* row, Py_ssize_t count, Sweep* sweep) noexcept nogil:
    cdef float difference, divergence, priority, wanted
    cdef Py_ssize_t i
    for i in range(1, count):
        difference = row.norm * (dual.residuals[row[i].slot] - dual.residuals[row.slot])
        difference += <float>(dual.classes[row[i].label].shift - dual.classes[row.label].shift)
        divergence = difference * difference * row[i].curvature / 2
        priority = difference * difference * row[i].priority
        if difference > FAR:  # a small mass that should be large
            wanted = (row.mass + row[i].mass) / (1 + row.mass / row[i].mass * exp(-difference))
            divergence += wanted
            priority += wanted / sqrtf(1 + stiffness(dual, row) * wanted)
        sweep.divergence += divergence
        sweep.priorities += priority
        if priority >= sweep.threshold:
            move_mass(dual, row, row + i, difference, sweep.shortened)
            weigh_row(dual, row, count)
            sweep.n_moved += 1


cdef inline void shuffle(Py_ssize_t[::1] order, unsigned long long* state) noexcept nogil:
    cdef Py_ssize_t i, other
    for i in range(1, order.shape[0]):
        state[0] = state[0] * 6364136223846793005ULL + 1442695040888963407ULL  # Knuth's MMIX
        other = (state[0] >> 32) * (i + 1) >> 32
        order[i], order[other] = order[other], order[i]


@cython.auto_pickle(False)
cdef class PairAscent:
    """Members are given row by row, from `row_starts`. `blocks` has K for each class's slots."""

    cdef Dual dual
    cdef object arrays  # keeps what `dual` points to alive
    cdef const Py_ssize_t[::1] row_starts
    cdef Py_ssize_t[::1] order
    cdef Py_ssize_t n_members, n_classes, n_sweeps
    cdef unsigned long long random_state
    cdef double selectivity  # the threshold, in mean priorities
    cdef float threshold

    def __init__(
        self, list blocks, const Py_ssize_t[::1] row_starts, const Py_ssize_t[::1] labels,
        const Py_ssize_t[::1] slots, const double[::1] norms, const double[::1] masses,
        const double[::1] residuals, const double[::1] unapplied, const double[::1] totals,
        double C, double constant,
    ):
        """`residuals` and the classes' `totals` lack the coefficients `unapplied`."""
        cdef const short[:, ::1] block
        cdef Py_ssize_t i, n_slots = sum([each.shape[1] for each in blocks]), first = 0
        cdef char[::1] members = np.empty(len(masses) * sizeof(Member) + 1, np.int8)
        cdef char[::1] classes = np.empty(len(blocks) * sizeof(Class), np.int8)
        cdef real[::1] by_slot = np.zeros(n_slots + 16, DTYPE)
        cdef Dual* dual = &self.dual
        dual[0] = Dual(
            <Member*>&members[0], <Class*>&classes[0], first_aligned(by_slot), C, constant, 0
        )
        self.arrays, self.row_starts = (blocks, members, classes, by_slot), row_starts
        self.n_members, self.n_classes = len(masses), len(blocks)
        self.order = np.arange(ceil_div(len(row_starts) - 1, RUN_ROWS), dtype=np.intp)
        self.selectivity, self.threshold = 4, INFINITY  # the first sweep only measures
        for i, block in enumerate(blocks):
            dual.classes[i] = Class(NULL, first, block.shape[1], totals[i], constant * totals[i])
            if block.shape[0]:
                dual.classes[i].block = &block[0, 0]
            first += block.shape[1]
        with nogil:
            for i in range(self.n_members):
                dual.members[i] = Member(masses[i], slots[i], labels[i], norms[i], 0, 0)
                dual.residuals[slots[i]] += residuals[i] / norms[i]
                if unapplied[i] != 0:
                    add_coefficient(dual, dual.members + i, unapplied[i])
            for i in range(row_starts.shape[0] - 1):
                weigh_row(dual, dual.members + row_starts[i], row_starts[i + 1] - row_starts[i])

    def sweep(self, bint shortened):
        """Visit every pair. Returns about the dual's distance from its optimum."""
        cdef Sweep sweep = Sweep(self.threshold, shortened, 0, 0, 0)
        cdef Dual* dual = &self.dual
        cdef Py_ssize_t run, row, start, n_rows = self.row_starts.shape[0] - 1
        cdef double moved, squares = 0, n_rivals = max(1, self.n_members - n_rows)
        cdef unsigned mode
        with nogil:
            mode = flush_subnormals()
            # In a fixed order some errors die out slowly, and the sweep cannot see them.
            shuffle(self.order, &self.random_state)
            for run in range(self.order.shape[0]):
                start = self.order[run] * RUN_ROWS
                for row in range(start, min(start + RUN_ROWS, n_rows)):
                    sweep_row(
                        dual, dual.members + self.row_starts[row],
                        self.row_starts[row + 1] - self.row_starts[row], &sweep,
                    )
            restore_mode(mode)
        moved = sweep.n_moved / n_rivals
        for run in range(self.n_classes):  # the multipliers' step, as far as the masses followed
            dual.classes[run].shift += min(1, 5 * moved) * dual.constant * dual.classes[run].total
            squares += dual.classes[run].total ** 2
        if self.n_sweeps:
            self.selectivity = min(20, self.selectivity * sqrt(max(0.25, moved / MOVED_SHARE)))
        self.threshold = self.selectivity * sweep.priorities / n_rivals
        self.n_sweeps += 1
        return sweep.divergence + dual.constant * squares / dual.C

    def entries_read(self):
        return self.dual.entries_read

    def write(self, double[::1] masses_by_slot, double[::1] shifts):
        cdef Py_ssize_t i
        for i in range(self.n_members):
            masses_by_slot[self.dual.members[i].slot] = self.dual.members[i].mass
        for i in range(self.n_classes):
            shifts[i] = self.dual.classes[i].shift
