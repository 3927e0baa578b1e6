# The scores of a row as its columns are swapped, one at a time, with another row's.
#
# A metric is a sum over features, so a swap changes only the summands of that column's features.
# Each score then costs one profile for each center, however many columns there are.

cdef struct SwapTerm:
    Metric metric
    Shape shape
    # Rows of `width` centers: the metric of each row, or what it shares for a ratio.
    const double* initial
    const double* x  # (rows, features)
    const double* y  # (features, width)
    const double* scales
    const double* x_norms  # for a ratio
    const double* y_norms
    # Column j has the features[starts[j]:starts[j + 1]].
    const Py_ssize_t* starts
    const Py_ssize_t* features
    # The first n_mixed features add (x - c)' form (x - c), and `y` holds form @ c for them.
    const double* form
    Py_ssize_t n_mixed
    Py_ssize_t n_features
    Py_ssize_t n_codes
    Py_ssize_t width


cdef inline void exchange(
    Summand* kind, double* sums, const double* y, double old, double new, double scale
) noexcept nogil:
    cdef Py_ssize_t i
    cdef vec center, lost
    for i in range(STRIP):
        center = load(y + i * LANES)
        lost = add_summand(kind, splat(0), splat(old), center, splat(scale))
        store(
            sums + i * LANES,
            add_summand(kind, load(sums + i * LANES) - lost, splat(new), center, splat(scale)),
        )


cdef bint swap_column(
    const SwapTerm* term, double* state, Py_ssize_t center, Py_ssize_t column,
    Py_ssize_t old_row, Py_ssize_t new_row,
) noexcept nogil:
    """`state` is RUN metrics, the row's norm, and its mixed features. False if nothing changed."""
    cdef double* mixed = state + RUN + 1
    cdef const double* y
    cdef double old, new, scale, pull
    cdef Py_ssize_t entry, feature, i
    cdef bint changed = False
    if term.metric == GIVEN:
        changed = term.starts[column] < term.starts[column + 1]
        if changed:
            memcpy(state, term.initial + new_row * term.width + center, RUN * sizeof(double))
        return changed
    for entry in range(term.starts[column], term.starts[column + 1]):
        feature = term.features[entry]
        old = term.x[old_row * term.n_features + feature]
        new = term.x[new_row * term.n_features + feature]
        if old == new:
            continue
        changed, y, scale = True, term.y + feature * term.width + center, term.scales[feature]
        if feature < term.n_mixed:
            mixed[feature], pull = (old + new) / 2, 0
            for i in range(term.n_mixed):
                pull += term.form[feature * term.n_mixed + i] * mixed[i]
            mixed[feature] = new
            for i in range(RUN):
                state[i] += 2 * (new - old) * (pull - y[i])
        elif feature >= term.n_features - term.n_codes:
            exchange(<Unequal*>NULL, state, y, old, new, scale)
        elif term.metric == SQUARED:
            exchange(<ScaledSquare*>NULL, state, y, old, new, scale)
        elif term.metric == MANHATTAN:
            exchange(<Absolute*>NULL, state, y, old, new, scale)
        elif term.metric == CHI_SQUARED:
            exchange(<ChiSquare*>NULL, state, y, old, new, scale)
        elif term.metric == MIN_MAX:
            exchange(<Least*>NULL, state, y, old, new, 1)
            state[RUN] += new - old
        else:
            exchange(<Product*>NULL, state, y, old, new, 1)
            state[RUN] += new * new - old * old
    return changed


cdef inline void term_values(
    const SwapTerm* term, const double* state, Py_ssize_t center, vec* out
) noexcept nogil:
    cdef Py_ssize_t i
    cdef vec both, either
    if term.metric == TANIMOTO or term.metric == MIN_MAX:
        for i in range(STRIP):
            both = load(state + i * LANES)
            either = splat(state[RUN]) + load(term.y_norms + center + i * LANES) - both
            out[i] = if_less(splat(0), either, both / either, splat(1))
    elif term.metric == DOT or term.metric == GIVEN:
        memcpy(out, state, RUN * sizeof(double))
    else:
        for i in range(STRIP):
            out[i] = vmax(splat(0), load(state + i * LANES))  # rounding may pass zero
    apply_profile(&term.shape, out, STRIP)


@cython.auto_pickle(False)
cdef class Swaps:
    """A kernel between some rows and the centers, ready for swaps. Steps are as in `Program`."""

    cdef Step* steps
    cdef SwapTerm* terms  # one for each step
    cdef Py_ssize_t n_steps
    cdef Py_ssize_t state_size  # of one term
    cdef object arrays  # keeps what the terms point to alive

    def __cinit__(self, list steps):
        self.arrays, self.n_steps, self.state_size = steps, len(steps), RUN + 1
        self.steps = <Step*>malloc(len(steps) * sizeof(Step))
        self.terms = <SwapTerm*>malloc(len(steps) * sizeof(SwapTerm))
        if self.steps == NULL or self.terms == NULL:
            raise MemoryError
        cdef Py_ssize_t index
        for index, step in enumerate(steps):
            if isinstance(step, tuple):
                self.steps[index].operation = TERM
                self.read_term(&self.terms[index], step)
            else:
                read_operation(&self.steps[index], step)

    def __dealloc__(self):
        free(self.steps)
        free(self.terms)

    cdef void read_term(self, SwapTerm* term, given) except *:
        cdef const double[:, ::1] initial = given.initial, x = given.x, y = given.y
        cdef const double[:, ::1] form = given.form
        cdef const Py_ssize_t[::1] starts = given.starts, features = given.features
        profile, rate, offset, exponent = given.shape
        term[0] = SwapTerm(
            METRICS[given.metric], Shape(PROFILES[profile], rate, offset, exponent),
            &initial[0, 0], &x[0, 0], &y[0, 0], first_entry(given.scales),
            first_entry(given.x_norms), first_entry(given.y_norms), &starts[0], &features[0],
            &form[0, 0], form.shape[0] if given.is_mixed else 0, x.shape[1], given.n_codes,
            initial.shape[1],
        )
        self.state_size = max(self.state_size, RUN + 1 + term.n_mixed)

    cdef void begin(self, double* states, Py_ssize_t row, Py_ssize_t center) noexcept nogil:
        cdef Py_ssize_t index
        cdef const SwapTerm* term
        cdef double* state
        for index in range(self.n_steps):
            if self.steps[index].operation == TERM:
                term, state = &self.terms[index], states + index * self.state_size
                memcpy(state, term.initial + row * term.width + center, RUN * sizeof(double))
                state[RUN] = term.x_norms[row]
                memcpy(
                    state + RUN + 1, term.x + row * term.n_features, term.n_mixed * sizeof(double)
                )

    cdef void score(
        self, const double* states, Py_ssize_t center, Py_ssize_t left_out, const double* coef,
        Py_ssize_t n_scores, double* out,
    ) noexcept nogil:
        cdef vec stack[STACK_DEPTH * STRIP]
        cdef Py_ssize_t index, top = -STRIP
        for index in range(self.n_steps):
            if self.steps[index].operation == TERM:
                top += STRIP
                term_values(
                    &self.terms[index], states + index * self.state_size, center, stack + top
                )
            else:
                top -= 0 if self.steps[index].operation == SCALE else STRIP
                apply_operation(&self.steps[index], stack + top, stack + top + STRIP, STRIP)
        if center <= left_out < center + RUN:
            memset(<char*>stack + (left_out - center) * sizeof(double), 0, sizeof(double))
        if n_scores == 1:
            weigh(<double*>stack, RUN, coef + center, 1, out)
        else:
            weigh(<double*>stack, RUN, coef + center * n_scores, n_scores, out)

    cdef void follow(
        self, const Py_ssize_t* walk, const Py_ssize_t* route, Py_ssize_t n_swaps,
        const double* coef, Py_ssize_t width, Py_ssize_t n_scores,
        double* states, unsigned char* sides, double* out,
    ) noexcept nogil:
        cdef double* scores = states + self.n_steps * self.state_size
        cdef double* filled
        cdef Py_ssize_t run, swap, column, index, k
        cdef bint stale
        cdef unsigned mode = flush_subnormals()
        for run in range(width // RUN):
            self.begin(states, walk[0], run * RUN)
            for swap in range(n_swaps):
                sides[max(route[swap], ~route[swap])] = 0
            stale, filled = True, out
            for swap in range(-1, n_swaps):
                if swap >= 0:
                    column = max(route[swap], ~route[swap])
                    sides[column] ^= 1
                    for index in range(self.n_steps):
                        if self.steps[index].operation == TERM:
                            stale |= swap_column(
                                &self.terms[index], states + index * self.state_size, run * RUN,
                                column, walk[sides[column] ^ 1], walk[sides[column]],
                            )
                    if route[swap] < 0:
                        continue
                if stale:
                    self.score(states, run * RUN, walk[3], coef, n_scores, scores)
                    stale = False
                for k in range(n_scores):
                    filled[k] += scores[k]
                filled += n_scores
        restore_mode(mode)

    def add_scores(
        self, const Py_ssize_t[:, ::1] walks, const Py_ssize_t[:, ::1] routes,
        Py_ssize_t n_columns, const double[:, ::1] coef, double[:, :, ::1] out, int n_threads,
    ):
        """A walk is a row to start from, one to swap with, a route, and a center to leave out.

        A route lists columns. out[walk] gets the scores at the start and after each swap, but
        for a column that is listed as ~column. The centers are padded to a multiple of RUN.
        """
        cdef double[:, ::1] states = np.empty(
            (n_threads, self.n_steps * self.state_size + coef.shape[1] + 8)
        )
        cdef unsigned char[:, ::1] sides = np.empty((n_threads, n_columns + 64), np.uint8)
        cdef Py_ssize_t walk
        for walk in prange(walks.shape[0], nogil=True, schedule="guided", num_threads=n_threads):
            self.follow(
                &walks[walk, 0], &routes[walks[walk, 2], 0], routes.shape[1], &coef[0, 0],
                coef.shape[0], coef.shape[1], &states[threadid(), 0], &sides[threadid(), 0],
                &out[walk, 0, 0],
            )


RUN_SIZE = RUN
