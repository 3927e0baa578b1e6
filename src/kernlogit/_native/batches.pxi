# Which rows each step of learning a kernel looks at. A batch is one class against the rest.
#
# Easy rows are thinned, and those that stay are weighted to stand for them. If too many are left,
# the batch is a random part of them, or those nearest to one of them under the present kernel.

from libc.stdint cimport uint64_t


cdef inline double uniform(uint64_t* state) noexcept nogil:
    """SplitMix64, of Steele, Lea and Flood (2014)."""
    state[0] += 0x9E3779B97F4A7C15ULL
    cdef uint64_t bits = (state[0] ^ state[0] >> 30) * 0xBF58476D1CE4E5B9ULL
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBULL
    return <double>((bits ^ bits >> 31) >> 11) / <double>(1ULL << 53)


cdef real at_rank(const real* keys, Py_ssize_t count, Py_ssize_t rank, real* spare) noexcept nogil:
    """The key that sorting would put at this place, by Hoare's selection."""
    cdef Py_ssize_t low = 0, high = count - 1, i, j
    cdef real pivot
    memcpy(spare, keys, count * sizeof(real))
    while low < high:
        pivot, i, j = spare[rank], low, high
        while i <= j:
            while spare[i] < pivot:
                i += 1
            while spare[j] > pivot:
                j -= 1
            if i <= j:
                spare[i], spare[j] = spare[j], spare[i]
                i += 1
                j -= 1
        low = i if j < rank else low
        high = j if rank < i else high
    return spare[rank]


cdef void compare_rows(
    const Learned* kernel, const Py_ssize_t* rows, Py_ssize_t count, Py_ssize_t anchor, real* room,
    real* out,
) noexcept nogil:
    """Minus the kernel between some rows and one other. Both are padded to whole panels."""
    cdef vec distances[N_PARTS][REGISTER_TILE]
    cdef vec values[3][REGISTER_TILE]
    cdef Py_ssize_t repeated[PANEL]
    cdef Py_ssize_t width = kernel.n_features, part, panel, j
    cdef real* packed = room + width * PANEL
    cdef real* anchors = packed + width * PANEL
    cdef Operands operands[N_PARTS]
    cdef Place place = Place(0, 0, False, 0)
    for j in range(PANEL):
        repeated[j] = anchor
    for part in range(N_PARTS):
        embed_panel(kernel, repeated, part, room, packed)
        transpose(packed, PANEL, width, 1, anchors + part * width, width)
        operands[part] = part_operands(kernel, part, anchors + part * width, 1, packed)
    for panel in range(ceil_div(count, PANEL)):
        embed_panel(kernel, rows + panel * PANEL, 0, room, packed)
        sum_rows(<Absolute*>NULL, &operands[0], place, False, distances[0])
        embed_panel(kernel, rows + panel * PANEL, 1, room, packed)
        sum_rows(<ScaledSquare*>NULL, &operands[1], place, False, distances[1])
        part_values(kernel, distances[0], distances[1], values[0], values[1], values[2])
        for j in range(VECS):
            store(out + panel * PANEL + j * LANES, -(values[0][j] + values[1][j]))


@cython.auto_pickle(False)
cdef class Batches:
    """Draws one step's batches side by side, and remembers from earlier ones how hard each row is.

    `targets` and `errors` are (tasks, rows). `rows` is (batches, size), and is padded with rows of
    no weight. A batch's entry in `multiples` is how many like it the thinned rows would fill.
    """

    cdef readonly const double[:, ::1] targets
    cdef readonly double[:, ::1] errors
    cdef readonly Py_ssize_t[:, ::1] rows
    cdef readonly double[::1] multiples
    cdef readonly double[:, :, ::1] drawn  # the batches' targets, weights, scores and held-out ones
    cdef KernelGradients source
    cdef const double[::1] weights
    cdef double[:, ::1] scores
    cdef Py_ssize_t[:, ::1] kept
    cdef real[:, :, ::1] keys
    cdef real[:, ::1] room
    cdef uint64_t[::1] states
    cdef Py_ssize_t batch_rows, n_drawn
    cdef double local_share, easy_error, least_chance

    def __init__(
        self, KernelGradients source, targets, weights, seeds, Py_ssize_t batch_rows,
        double local_share, double easy_error, double least_chance,
    ):
        """There is a batch for each of `seeds`."""
        n_batches, padded = len(seeds), round_up(len(weights), PANEL)
        self.source, self.targets, self.weights, self.states = source, targets, weights, seeds
        self.batch_rows, self.local_share = batch_rows, local_share
        self.easy_error, self.least_chance = easy_error, least_chance
        self.errors = np.maximum(targets, 1 / max(1.0, len(targets) - 1.0))
        self.scores = np.zeros(targets.shape)
        self.rows = np.zeros((n_batches, source.size), np.intp)
        self.drawn = np.zeros((4, n_batches, source.size))
        self.multiples = np.ones(n_batches)
        self.kept = np.zeros((n_batches, padded), np.intp)
        self.keys = np.zeros((n_batches, 2, padded), DTYPE)
        self.room = np.empty((n_batches, (2 * PANEL + N_PARTS) * source.places.shape[1]), DTYPE)

    def draw(self, int n_threads):
        cdef Py_ssize_t number
        for number in prange(self.rows.shape[0], nogil=True, num_threads=n_threads):
            self.draw_one(number, (self.n_drawn + number) % self.targets.shape[0])
        self.n_drawn += self.rows.shape[0]

    def note(self):
        """Remember the scores that `KernelGradients.evaluate` has written into `drawn`."""
        cdef Py_ssize_t number, task, i, row, n_batches = self.rows.shape[0]
        for number in range(n_batches):
            task = (self.n_drawn - n_batches + number) % self.targets.shape[0]
            for i in range(self.rows.shape[1]):
                if self.drawn[1, number, i]:
                    row = self.rows[number, i]
                    self.scores[task, row] = self.drawn[2, number, i]
                    self.errors[task, row] = fabs(
                        self.targets[task, row] - expit(self.drawn[3, number, i])
                    )

    cdef inline double chance(self, Py_ssize_t task, Py_ssize_t row) noexcept nogil:
        """In this order, an error that is NaN gives the least chance."""
        return min(max(self.least_chance, self.errors[task, row] / self.easy_error), 1)

    cdef void draw_one(self, Py_ssize_t number, Py_ssize_t task) noexcept nogil:
        cdef Py_ssize_t* kept = &self.kept[number, 0]
        cdef real* keys = &self.keys[number, 0, 0]
        cdef real* spare = &self.keys[number, 1, 0]
        cdef uint64_t state = self.states[number]
        cdef Py_ssize_t n_rows = self.weights.shape[0], n_kept = 0, count, i, row
        cdef real factor = 1
        for row in range(n_rows):
            keys[row] = uniform(&state) / self.chance(task, row)
            n_kept += keys[row] < 1
        # If too few rows would be left, every chance rises by one factor, up to certainty.
        if n_rows <= self.batch_rows:
            factor = INFINITY
        elif n_kept < self.batch_rows:
            factor = at_rank(keys, n_rows, self.batch_rows, spare)
        n_kept = 0
        for row in range(n_rows):
            kept[n_kept] = row
            n_kept += keys[row] < factor
        count = n_kept
        if n_kept > self.batch_rows:
            self.set_keys(number, task, n_kept, &state)
            count = keep_least(kept, keys, n_kept, self.batch_rows, spare)
        self.states[number] = state
        self.multiples[number] = <double>n_kept / count
        for i in range(self.rows.shape[1]):
            row = self.rows[number, i] = kept[min(i, count - 1)]
            self.drawn[0, number, i] = self.targets[task, row]
            self.drawn[1, number, i] = (
                self.weights[row] / min(1, factor * self.chance(task, row)) if i < count else 0
            )
            self.drawn[2, number, i] = self.scores[task, row] if i < count else 0

    cdef void set_keys(
        self, Py_ssize_t number, Py_ssize_t task, Py_ssize_t n_kept, uint64_t* state
    ) noexcept nogil:
        """The kept rows with the least go into the batch."""
        cdef Py_ssize_t* kept = &self.kept[number, 0]
        cdef real* keys = &self.keys[number, 0, 0]
        cdef bint is_local = uniform(state) < self.local_share
        cdef Py_ssize_t i, anchor = 0
        for i in range(n_kept):
            keys[i] = uniform(state)
            # Of many classes, a neighbourhood lies around a row of the task's own.
            if is_local and self.targets.shape[0] > 1:
                keys[i] += self.targets[task, kept[i]]
            anchor = i if keys[i] > keys[anchor] else anchor
        if is_local:
            compare_rows(
                &self.source.kernel, kept, n_kept, kept[anchor], &self.room[number, 0], keys
            )


cdef Py_ssize_t keep_least(
    Py_ssize_t* rows, const real* keys, Py_ssize_t n_rows, Py_ssize_t wanted, real* spare
) noexcept nogil:
    """Move the rows with the least keys to the front, and return their number."""
    cdef real last = at_rank(keys, n_rows, wanted - 1, spare)
    cdef Py_ssize_t i, count = 0, n_ties = wanted
    for i in range(n_rows):
        n_ties -= keys[i] < last
    for i in range(n_rows):
        if count < wanted and (keys[i] < last or (n_ties > 0 and not keys[i] > last)):
            n_ties -= not keys[i] < last
            rows[count] = rows[i]
            count += 1
    return count
