# One step of learning a kernel: the gradient of laplace.pxi's criteria in the kernel's parameters.
#
# The kernel has two parts: a exp(-d) of a Manhattan distance d, and a (1 + r + r^2 / 3) exp(-r) of
# a squared distance r^2 / 3. Each part warps the numbers in its own way, and the second mixes them.

cdef enum:
    N_PARTS = 2
    BATCH_MATRICES = 5

# The prior variance of the intercept, which a batch has in its kernel.
cdef real INTERCEPT_VARIANCE = 10

cdef struct Learned:
    const real* places  # (all rows, features): each number's place among its knots, then codes
    Py_ssize_t n_features
    Py_ssize_t n_numbers
    Py_ssize_t n_heights
    Py_ssize_t n_mixed  # all the numbers, or none
    const real* heights  # (parts, numbers, heights)
    const real* mixing  # (mixed, mixed)
    const real* scales  # (parts, features)
    const real* amplitudes
    # The share of leave-one-out against the evidence: in details, and in amplitudes and widths.
    real detail_share
    real overall_share

# A batch under the kernel, and the gradients that it gives.
cdef struct Embedded:
    const Py_ssize_t* rows
    Py_ssize_t n_others
    const real* others  # (others, size, size): further summands of K
    real* unmixed  # packed, as are the next two, which have both parts
    real* packed
    real* by_feature
    real* plain  # (parts, size, features)
    real* distances  # (parts, size, size), and then the criterion's derivatives in them
    double* by_height
    double* by_mixing
    double* by_code  # (parts, codes), in the logs of their scales
    double* by_overall  # the logs of each part's amplitude, its metric, and each other summand


cdef void embed_panel(
    const Learned* kernel, const Py_ssize_t* rows, Py_ssize_t part, real* unmixed, real* out
) noexcept nogil:
    """PANEL rows, packed. `unmixed` gets the second part's numbers before they are mixed."""
    cdef bint mixes = part and kernel.n_mixed
    cdef const real* places
    cdef const real* heights
    cdef real* numbers = unmixed if mixes else out
    cdef Py_ssize_t lane, feature, piece, other
    for lane in range(PANEL):
        places = kernel.places + rows[lane] * kernel.n_features
        for feature in range(kernel.n_numbers):
            piece = <Py_ssize_t>places[feature]
            heights = kernel.heights + (part * kernel.n_numbers + feature) * kernel.n_heights
            heights += piece
            numbers[feature * PANEL + lane] = (
                heights[0] + (places[feature] - piece) * (heights[1] - heights[0])
            )
        for feature in range(kernel.n_numbers, kernel.n_features):
            out[feature * PANEL + lane] = places[feature]
    if mixes:
        mix_panel(kernel.mixing, kernel.n_mixed, 1, kernel.n_mixed, unmixed, out)


cdef inline void mix_panel(
    const real* mixing, Py_ssize_t source_step, Py_ssize_t out_step, Py_ssize_t count,
    const real* source, real* out,
) noexcept nogil:
    cdef vec sums[VECS]
    cdef vec factor
    cdef Py_ssize_t feature, other, j
    for feature in range(count):
        for j in range(VECS):
            sums[j] = splat(0)
        for other in range(count):
            factor = splat(mixing[other * source_step + feature * out_step])
            for j in range(VECS):
                sums[j] = fma(factor, load(source + other * PANEL + j * LANES), sums[j])
        for j in range(VECS):
            store(out + feature * PANEL + j * LANES, sums[j])


cdef inline Operands part_operands(
    const Learned* kernel, Py_ssize_t part, const real* plain, Py_ssize_t n_rows, const real* packed
) noexcept nogil:
    cdef Py_ssize_t width = kernel.n_features
    return Operands(
        plain, NULL, packed, NULL, kernel.scales + part * width, width, n_rows, width,
        width - kernel.n_numbers, NULL, NULL, NULL, NULL, NULL,
    )


cdef inline void part_values(
    const Learned* kernel, const vec* manhattan, const vec* squared, vec* laplacian, vec* matern,
    vec* matern_slope,
) noexcept nogil:
    """Of one register tile. The slope is the derivative in the squared distance."""
    cdef vec roots[REGISTER_TILE]
    cdef Py_ssize_t i
    for i in range(REGISTER_TILE):
        laplacian[i] = manhattan[i]
        matern[i] = roots[i] = vsqrt(vmin(splat(1e6), splat(3) * squared[i]))
    exp_all(laplacian, splat(-1), REGISTER_TILE)
    exp_all(matern, splat(-1), REGISTER_TILE)
    for i in range(REGISTER_TILE):
        laplacian[i] = laplacian[i] * splat(kernel.amplitudes[0])
        matern[i] = matern[i] * splat(kernel.amplitudes[1])
        matern_slope[i] = splat(-0.5) * matern[i] * (splat(1) + roots[i])
        matern[i] = matern[i] * fma(roots[i], fma(roots[i], splat(1.0 / 3), splat(1)), splat(1))


cdef inline Py_ssize_t other_entry(
    Py_ssize_t size, Py_ssize_t other, Place place, Py_ssize_t entry
) noexcept nogil:
    return (other * size + place.row + entry // VECS) * size + place.column + entry % VECS * LANES


cdef void fill_batch(const Learned* kernel, Embedded* batch, Laplace* laplace) noexcept nogil:
    cdef vec distances[N_PARTS][REGISTER_TILE]
    cdef vec values[3][REGISTER_TILE]
    cdef Operands operands[N_PARTS]
    cdef Py_ssize_t size = laplace.size, width = kernel.n_features
    cdef Py_ssize_t part, panel, first, group, entry, other, at
    cdef Place place
    cdef vec total
    for part in range(N_PARTS):
        for panel in range(size // PANEL):
            first = panel * PANEL
            at = (part * size + first) * width
            embed_panel(
                kernel, batch.rows + first, part, batch.unmixed + first * width, batch.packed + at
            )
            transpose(batch.packed + at, PANEL, width, PANEL, batch.plain + at, width)
        at = part * size * width
        operands[part] = part_operands(kernel, part, batch.plain + at, size, batch.packed + at)
    for panel in range(size // PANEL):
        for group in range((panel + 1) * PANEL // ROWS):
            place = Place(group * ROWS, panel * PANEL, False, 0)
            sum_rows(<Absolute*>NULL, &operands[0], place, False, distances[0])
            sum_rows(<ScaledSquare*>NULL, &operands[1], place, False, distances[1])
            part_values(kernel, distances[0], distances[1], values[0], values[1], values[2])
            for entry in range(REGISTER_TILE):
                at = place.column * size + place.row * PANEL + entry * LANES
                total = values[0][entry] + values[1][entry] + splat(INTERCEPT_VARIANCE)
                for other in range(batch.n_others):
                    total = total + load(batch.others + other_entry(size, other, place, entry))
                store(laplace.matrix + at, total)
                for part in range(N_PARTS):
                    store(batch.distances + part * size * size + at, distances[part][entry])


cdef void differentiate_panel(
    const Learned* kernel, Embedded* batch, Laplace* laplace, Py_ssize_t column
) noexcept nogil:
    """Replace a panel's distances by the derivatives in them, and add to `by_overall`."""
    cdef vec distances[N_PARTS][REGISTER_TILE]
    cdef vec values[3][REGISTER_TILE]
    cdef vec sums[2 * N_PARTS]
    cdef vec overall[REGISTER_TILE]
    cdef real across[3][PANEL]
    cdef Py_ssize_t size = laplace.size, group, entry, part, other, row, lane, at
    cdef vec coef, evidence, excess, detail, further, total
    cdef Place place
    # The factor and its root are no longer needed, and lend their room.
    cdef real* loaded = laplace.factor
    cdef real* held_out = laplace.root
    cdef real* inverse = panel_at(laplace.matrix, size, column)
    for row in range(size):
        for lane in range(VECS):
            at = row * PANEL + lane * LANES
            store(loaded + at, load(inverse + at) * splat(-laplace.loads[row]))
    memset(held_out, 0, (column + PANEL) * PANEL * sizeof(real))
    subtract_product(held_out, laplace.matrix, loaded, size, 0, column + PANEL)
    for lane in range(PANEL):
        across[0][lane] = laplace.coef[column + lane] / 2
        across[1][lane] = laplace.evidence_partner[column + lane] / 2
        across[2][lane] = laplace.held_out_partner[column + lane] / 2
    for group in range((column + PANEL) // ROWS):
        place = Place(group * ROWS, column, False, 0)
        for part in range(N_PARTS):
            at = (part * size + column) * size + place.row * PANEL
            memcpy(distances[part], batch.distances + at, sizeof(distances[part]))
            sums[part] = sums[N_PARTS + part] = splat(0)
        part_values(kernel, distances[0], distances[1], values[0], values[1], values[2])
        for entry in range(REGISTER_TILE):
            row, lane = place.row + entry // VECS, entry % VECS * LANES
            at, coef = row * PANEL + lane, splat(laplace.coef[row])
            evidence = splat(0.5) * load(inverse + at) + coef * load(across[1] + lane)
            evidence = fma(splat(laplace.evidence_partner[row]), load(across[0] + lane), evidence)
            excess = load(held_out + at) + coef * load(across[2] + lane) - evidence
            excess = fma(splat(laplace.held_out_partner[row]), load(across[0] + lane), excess)
            detail = fma(excess, splat(kernel.detail_share), evidence)
            further = excess * splat(kernel.overall_share - kernel.detail_share)
            overall[entry] = detail + further
            sums[0] = fma(overall[entry], values[0][entry], sums[0])
            sums[1] = fma(overall[entry], values[1][entry], sums[1])
            sums[2] = fma(-further * values[0][entry], distances[0][entry], sums[2])
            sums[3] = fma(further * values[2][entry], distances[1][entry], sums[3])
            store(batch.distances + column * size + at, -detail * values[0][entry])
            store(batch.distances + (size + column) * size + at, detail * values[2][entry])
        # An entry above the diagonal block stands for its mirror image too.
        for part in range(2 * N_PARTS):
            batch.by_overall[part] += lane_sum(sums[part]) * (1 + (place.row < column))
        for other in range(batch.n_others):
            total = splat(0)
            for entry in range(REGISTER_TILE):
                at = other_entry(size, other, place, entry)
                total = fma(overall[entry], load(batch.others + at), total)
            batch.by_overall[2 * N_PARTS + other] += lane_sum(total) * (1 + (place.row < column))


cdef void unmix_panel(
    const Learned* kernel, const real* unmixed, real* by_feature, real* spare, double* by_mixing
) noexcept nogil:
    """From derivatives in the mixed numbers, to those in the mixing and the unmixed numbers."""
    cdef Py_ssize_t source, mixed, j, count = kernel.n_mixed
    cdef vec total
    for source in range(count):
        for mixed in range(count):
            total = splat(0)
            for j in range(VECS):
                total = fma(
                    load(unmixed + source * PANEL + j * LANES),
                    load(by_feature + mixed * PANEL + j * LANES), total,
                )
            by_mixing[source * count + mixed] += 2 * lane_sum(total)
    memcpy(spare, by_feature, count * PANEL * sizeof(real))
    mix_panel(kernel.mixing, 1, count, count, spare, by_feature)


cdef void pull_part(
    const Learned* kernel, Embedded* batch, Py_ssize_t size, Py_ssize_t part
) noexcept nogil:
    """From derivatives in a part's distances, to those in its parameters."""
    cdef Py_ssize_t width = kernel.n_features, n_numbers = kernel.n_numbers
    cdef Py_ssize_t at = part * size * width, panel, first, lane, feature, piece
    cdef Operands data = part_operands(kernel, part, batch.plain + at, size, batch.packed + at)
    cdef real* slopes = batch.distances + part * size * size
    cdef const vec* own
    cdef const real* places
    cdef real* by_feature
    cdef double* by_height
    cdef double slope
    mirror_panels(slopes, size)
    memset(batch.by_feature, 0, size * width * sizeof(real))
    for panel in range(size // PANEL):
        first = panel * PANEL
        own, by_feature = <vec*>(slopes + first * size), batch.by_feature + first * width
        if part:
            add_slopes(<Square*>NULL, &data, 0, size, first, own, batch.by_feature)
        else:
            add_slopes(<Absolute*>NULL, &data, 0, size, first, own, batch.by_feature)
        add_slopes(<Unequal*>NULL, &data, 0, size, first, own, batch.by_feature)
        if part and kernel.n_mixed:
            unmix_panel(
                kernel, batch.unmixed + first * width, by_feature, batch.plain, batch.by_mixing
            )
        for lane in range(PANEL):
            places = kernel.places + batch.rows[first + lane] * width
            for feature in range(n_numbers):
                slope = 2 * by_feature[feature * PANEL + lane]  # a row of K is a column too
                piece = <Py_ssize_t>places[feature]
                by_height = batch.by_height + (part * n_numbers + feature) * kernel.n_heights
                by_height += piece
                by_height[0] += slope * (1 - (places[feature] - piece))
                by_height[1] += slope * (places[feature] - piece)
            for feature in range(n_numbers, width):
                batch.by_code[part * (width - n_numbers) + feature - n_numbers] += (
                    by_feature[feature * PANEL + lane] * data.scales[feature]
                )


cdef bint differentiate(
    const Learned* kernel, Embedded* batch, Laplace* laplace, double enough_nats
) noexcept nogil:
    cdef unsigned mode = flush_subnormals()
    cdef Py_ssize_t panel, part
    fill_batch(kernel, batch, laplace)
    cdef bint found = find_mode(laplace, enough_nats)
    if found:
        prepare_derivatives(laplace)
        for panel in range(laplace.size // PANEL):
            differentiate_panel(kernel, batch, laplace, panel * PANEL)
        for part in range(N_PARTS):
            pull_part(kernel, batch, laplace.size, part)
    restore_mode(mode)
    return found


@cython.auto_pickle(False)
cdef class KernelGradients:
    """The rows that a kernel is learned on, and room for some batches of one size."""

    cdef Learned kernel
    cdef const real[:, ::1] places
    cdef object parameters, room
    cdef double[:, :, ::1] vectors
    cdef Py_ssize_t size, room_size

    def __init__(
        self, const real[:, ::1] places, Py_ssize_t n_numbers, Py_ssize_t n_batches,
        Py_ssize_t size, real detail_share, real overall_share,
    ):
        assert size % PANEL == 0
        self.places, self.size = places, size
        self.kernel.places = &places[0, 0]
        self.kernel.n_features, self.kernel.n_numbers = places.shape[1], n_numbers
        self.kernel.detail_share, self.kernel.overall_share = detail_share, overall_share
        self.room_size = size * (BATCH_MATRICES * size + (2 + 2 * N_PARTS) * places.shape[1])
        self.room = np.empty(n_batches * self.room_size + 16, DTYPE)
        self.vectors = np.empty((n_batches, LAPLACE_VECTORS, size))

    def set_parameters(
        self, const real[:, :, ::1] heights, const real[:, ::1] mixing, const real[:, ::1] scales,
        const real[::1] amplitudes,
    ):
        """A number at its last knot reads one height past it. The arrays must not be empty."""
        self.parameters = heights, mixing, scales, amplitudes
        self.kernel.heights, self.kernel.n_heights = &heights[0, 0, 0], heights.shape[2]
        self.kernel.mixing = &mixing[0, 0]
        self.kernel.n_mixed = mixing.shape[0] if mixing.shape[0] > 1 else 0
        self.kernel.scales, self.kernel.amplitudes = &scales[0, 0], &amplitudes[0]

    def evaluate(
        self, const Py_ssize_t[:, ::1] rows, const double[:, ::1] targets,
        const double[:, ::1] weights, double[:, ::1] scores, double[:, ::1] held_out,
        const real[:, :, :, ::1] others, double[:, ::1] gradients, int n_threads,
        double enough_nats=ENOUGH_NATS,
    ):
        """Each array has a row for each batch. False if K is too large for float32.

        A row of `gradients`, which must be zero, gets the derivatives in the heights, the mixing,
        the codes' scales, and then `by_overall`.
        """
        cdef real* room = first_aligned(self.room)
        cdef const real* summands = &others[0, 0, 0, 0] if others.shape[1] else NULL
        cdef Py_ssize_t number, n_others = others.shape[1]
        cdef int n_failed = 0
        for number in prange(rows.shape[0], nogil=True, num_threads=n_threads):
            n_failed += not self.evaluate_one(
                &rows[number, 0], &targets[number, 0], &weights[number, 0], &scores[number, 0],
                &held_out[number, 0], summands + number * n_others * self.size * self.size,
                n_others, room + number * self.room_size, &self.vectors[number, 0, 0],
                &gradients[number, 0], enough_nats,
            )
        return not n_failed

    cdef bint evaluate_one(
        self, const Py_ssize_t* rows, const double* targets, const double* weights, double* scores,
        double* held_out, const real* others, Py_ssize_t n_others, real* room, double* vectors,
        double* by_height, double enough_nats,
    ) noexcept nogil:
        cdef Learned* kernel = &self.kernel
        cdef Py_ssize_t size = self.size, square = size * size, side = size * kernel.n_features
        cdef real* sides = room + BATCH_MATRICES * square
        cdef double* by_mixing = by_height + N_PARTS * kernel.n_numbers * kernel.n_heights
        cdef double* by_code = by_mixing + kernel.n_mixed * kernel.n_mixed
        cdef Laplace laplace = Laplace(
            size, targets, weights, scores, held_out, room, room + square, room + 2 * square,
            vectors, vectors + size, vectors + 2 * size, vectors + 3 * size, vectors + 4 * size,
            vectors + 5 * size,
        )
        cdef Embedded batch = Embedded(
            rows, n_others, others, sides, sides + side, sides + 3 * side, sides + 4 * side,
            room + 3 * square, by_height, by_mixing, by_code,
            by_code + N_PARTS * (kernel.n_features - kernel.n_numbers),
        )
        return differentiate(kernel, &batch, &laplace, enough_nats)
