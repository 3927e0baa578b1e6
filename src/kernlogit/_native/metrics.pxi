# Metrics: the sum over features that a kernel starts from, on one register tile.
#
# A register tile is ROWS rows of X against one packed panel of Y, or one row against ROWS panels.
# Every entry depends on its own pair of rows alone, so values are symmetric and the same in
# any batch.

cdef enum:
    REGISTER_TILE = ROWS * VECS
    # A strip is a few register tiles, one under another, that go through a profile together.
    STRIP_ROWS = 16
    STRIP = STRIP_ROWS * VECS

cdef enum Metric:
    DOT
    SQUARED
    MANHATTAN
    CHI_SQUARED
    TANIMOTO
    BITS
    MIN_MAX
    GIVEN

METRICS = {
    "dot": DOT,
    "squared": SQUARED,
    "manhattan": MANHATTAN,
    "chi_squared": CHI_SQUARED,
    "tanimoto": TANIMOTO,
    "bits": BITS,
    "min_max": MIN_MAX,
    "given": GIVEN,
}

# From this many features on, |x|^2 + |y|^2 - 2 x.y repays its guard against cancellation.
cdef enum:
    EXPANSION_FEATURES = 24

FEWEST_EXPANDED = EXPANSION_FEATURES

cdef struct Operands:
    const real* x  # row-major; for GIVEN, the values themselves
    const real* x_norms
    const real* y  # packed: [panel][feature][PANEL]
    const real* y_norms
    const real* scales  # one per feature; SQUARED may go without
    Py_ssize_t x_stride
    Py_ssize_t n_rows
    Py_ssize_t n_features
    # So many features, the last, are whole numbers that name categories. Each adds its scale
    # where two rows differ, as one-hot columns would, however many levels there are.
    Py_ssize_t n_codes
    # For the dot products of a scaled SQUARED: x and y times the roots of the scales, or NULL.
    const real* x_scaled
    const real* y_scaled
    # For BITS: where each row's set bits start, which they are, and y packed as bytes.
    const Py_ssize_t* bit_starts
    const Py_ssize_t* bits
    const unsigned char* y_bytes

# Where a register tile starts.
cdef struct Place:
    Py_ssize_t row
    Py_ssize_t column
    bint along  # whether it goes along one row. Only dense features can.
    Py_ssize_t last_panel  # the column where that starts: panels past the end repeat it

# Tags that make Cython write one copy of the feature loop for each kind of summand.
cdef struct Product:
    char tag
cdef struct Square:
    char tag
cdef struct ScaledSquare:
    char tag
cdef struct Absolute:
    char tag
cdef struct ChiSquare:
    char tag
cdef struct Least:
    char tag
cdef struct Unequal:
    char tag

ctypedef fused Summand:
    Product
    Square
    ScaledSquare
    Absolute
    ChiSquare
    Least
    Unequal


cdef inline vec add_summand(Summand* kind, vec total, vec x, vec y, vec scale) noexcept nogil:
    cdef vec step = x - y
    if Summand is Product:
        return fma(x, y, total)
    elif Summand is Square:
        return fma(step, step, total)
    elif Summand is ScaledSquare:
        return fma(step * scale, step, total)
    elif Summand is Absolute:
        return fma(vabs(step), scale, total)
    elif Summand is Least:
        return total + vmin(x, y)
    elif Summand is Unequal:
        return fma(vmin(vabs(step), splat(1)), scale, total)
    else:
        return fma(step / vmax(splat(by_precision(1e-37, 1e-307)), x + y), step * scale, total)


cdef inline Py_ssize_t clamped_row(const Operands* data, Py_ssize_t row) noexcept nogil:
    """Rows past the end repeat the last one, so edge tiles need no code of their own."""
    return min(row, data.n_rows - 1)


cdef inline Py_ssize_t row_at(const Operands* data, Place place, Py_ssize_t i) noexcept nogil:
    return clamped_row(data, place.row if place.along else place.row + i)


cdef inline Py_ssize_t column_at(Place place, Py_ssize_t i) noexcept nogil:
    return min(place.column + i * PANEL, place.last_panel) if place.along else place.column


cdef inline void add_feature(
    Summand* kind, vec* totals, const real** x, const real** y, Py_ssize_t feature, vec scale,
    bint along,
) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(ROWS):
        for j in range(VECS):
            totals[i * VECS + j] = add_summand(
                kind, totals[i * VECS + j], splat(x[0 if along else i][feature]),
                load(y[i if along else 0] + feature * PANEL + j * LANES), scale,
            )


cdef inline void sum_rows(
    Summand* kind, const Operands* data, Place place, bint along, vec* out
) noexcept nogil:
    """`along` repeats the place's own, as a constant for the compiler."""
    cdef vec totals[REGISTER_TILE]
    cdef const real* x[ROWS]
    cdef const real* y[ROWS]
    cdef vec scale = splat(1)
    cdef Py_ssize_t i, feature
    for i in range(ROWS):
        x[i] = data.x + row_at(data, place, i) * data.x_stride
        y[i] = data.y + column_at(place, i) * data.n_features
    for i in range(REGISTER_TILE):
        totals[i] = splat(0)
    for feature in range(data.n_features - data.n_codes):
        if Summand is not Product and Summand is not Square and Summand is not Least:
            scale = splat(data.scales[feature])
        add_feature(kind, totals, x, y, feature, scale, along)
    if Summand is Absolute or Summand is ScaledSquare:
        for feature in range(data.n_features - data.n_codes, data.n_features):
            add_feature(<Unequal*>NULL, totals, x, y, feature, splat(data.scales[feature]), along)
    for i in range(REGISTER_TILE):
        out[i] = totals[i]


cdef inline void sum_features(
    Summand* kind, const Operands* data, Place place, vec* out
) noexcept nogil:
    if place.along:
        sum_rows(kind, data, place, True, out)
    else:
        sum_rows(kind, data, place, False, out)


cdef inline vec norm_sum(const Operands* data, Place place, Py_ssize_t entry) noexcept nogil:
    cdef vec x_norm = splat(data.x_norms[row_at(data, place, entry // VECS)])
    return x_norm + load(data.y_norms + column_at(place, entry // VECS) + entry % VECS * LANES)


cdef inline void expanded_squares(const Operands* data, Place place, vec* out) noexcept nogil:
    """Squared distances from dot products; direct differences where those would cancel."""
    cdef vec floors[REGISTER_TILE]
    cdef vec direct[REGISTER_TILE]
    cdef vec norms
    cdef vec cancelled = splat(0)
    cdef Py_ssize_t entry
    cdef Operands scaled = data[0]
    if data.scales != NULL:
        scaled.x, scaled.y = data.x_scaled, data.y_scaled
    sum_features(<Product*>NULL, &scaled, place, out)
    for entry in range(REGISTER_TILE):
        norms = norm_sum(data, place, entry)
        out[entry] = fma(out[entry], splat(-2), norms)
        floors[entry] = norms * splat(by_precision(1.0 / 8, 1.0 / 32))
        cancelled = if_less(floors[entry], out[entry], cancelled, splat(1))
    if lane_sum(cancelled) > 0:
        if data.scales != NULL:
            sum_features(<ScaledSquare*>NULL, data, place, direct)
        else:
            sum_features(<Square*>NULL, data, place, direct)
        for entry in range(REGISTER_TILE):
            out[entry] = if_less(floors[entry], out[entry], out[entry], direct[entry])


cdef inline void count_shared_bits(
    const Operands* data, Py_ssize_t row, Py_ssize_t column, real* out
) noexcept nogil:
    """Add the columns' bytes for each bit that the row has, for as long as a byte can count."""
    cdef const unsigned char* panel = data.y_bytes + column * data.n_features
    cdef unsigned char counts[PANEL]
    cdef Py_ssize_t bit, j, first = data.bit_starts[row], stop = data.bit_starts[row + 1]
    memset(out, 0, PANEL * sizeof(real))
    while first < stop:
        memset(counts, 0, PANEL)
        for bit in range(first, min(first + 255, stop)):
            add_bytes(counts, panel + data.bits[bit] * PANEL)
        for j in range(PANEL):
            out[j] += counts[j]
        first += 255


cdef void ratios(
    Metric metric, const Operands* data, Place place, vec* out
) noexcept nogil:
    """What two rows share, over what either has."""
    cdef vec either
    cdef Py_ssize_t entry, i
    if metric == BITS:
        for i in range(ROWS):
            count_shared_bits(data, row_at(data, place, i), place.column, <real*>(out + i * VECS))
    elif metric == MIN_MAX:
        sum_features(<Least*>NULL, data, place, out)
    else:
        sum_features(<Product*>NULL, data, place, out)
    for entry in range(REGISTER_TILE):
        either = norm_sum(data, place, entry) - out[entry]
        out[entry] = if_less(splat(0), either, out[entry] / either, splat(1))


cdef void copy_given(
    const Operands* data, Py_ssize_t row, Py_ssize_t column, vec* out
) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef Py_ssize_t width = data.n_features - column
    cdef const real* source
    for i in range(ROWS):
        source = data.x + clamped_row(data, row + i) * data.x_stride + column
        if width >= PANEL:
            for j in range(VECS):
                out[i * VECS + j] = load(source + j * LANES)
        else:
            memset(out + i * VECS, 0, PANEL * sizeof(real))
            memcpy(out + i * VECS, source, width * sizeof(real))


cdef inline void measure(
    Metric metric, const Operands* data, Place place, vec* out
) noexcept nogil:
    if metric == DOT:
        sum_features(<Product*>NULL, data, place, out)
    elif metric == MANHATTAN:
        sum_features(<Absolute*>NULL, data, place, out)
    elif metric == CHI_SQUARED:
        sum_features(<ChiSquare*>NULL, data, place, out)
    elif metric == TANIMOTO or metric == BITS or metric == MIN_MAX:
        ratios(metric, data, place, out)
    elif metric == GIVEN:
        copy_given(data, place.row, place.column, out)
    elif data.scales != NULL and data.x_scaled == NULL:
        sum_features(<ScaledSquare*>NULL, data, place, out)
    elif data.n_features < EXPANSION_FEATURES:
        sum_features(<Square*>NULL, data, place, out)
    else:
        expanded_squares(data, place, out)


def packed_rows(Py_ssize_t n_rows):
    """The row count that `pack` pads to."""
    return round_up(n_rows, PANEL)


def pack(const real[:, ::1] rows, real[::1] out):
    """Lay rows out in panels, as the right-hand side of a metric."""
    cdef Py_ssize_t row, feature, first
    cdef Py_ssize_t n_features = rows.shape[1]
    with nogil:
        for row in range(round_up(rows.shape[0], PANEL)):
            first = row // PANEL * PANEL * n_features + row % PANEL
            for feature in range(n_features):
                out[first + feature * PANEL] = rows[row, feature] if row < rows.shape[0] else 0


def squared_norms(const real[:, ::1] rows, real[::1] out):
    """|x|^2 of each row, rounded exactly as the DOT metric rounds x.x."""
    cdef vec totals[ROWS]
    cdef vec value
    cdef Py_ssize_t group, i, feature
    cdef Py_ssize_t last = rows.shape[0] - 1
    with nogil:
        for group in range(ceil_div(rows.shape[0], ROWS)):
            for i in range(ROWS):
                totals[i] = splat(0)
            for feature in range(rows.shape[1]):
                for i in range(ROWS):
                    value = splat(rows[min(group * ROWS + i, last), feature])
                    totals[i] = fma(value, value, totals[i])
            for i in range(ROWS):
                memcpy(&out[min(group * ROWS + i, last)], &totals[i], sizeof(real))
