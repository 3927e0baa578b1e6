# Gradients of a weighted sum of kernel values, in the features of the columns.

cdef enum:
    # Features whose sums stay in the registers together.
    FEATURES_ABREAST = 4


cdef inline vec summand_slope(Summand* kind, vec x, vec y) noexcept nogil:
    """The derivative in y of a summand, before its scale. For a code, the summand itself."""
    cdef vec step = y - x
    if Summand is Product:
        return x
    elif Summand is Absolute:
        return vmin(splat(1), vmax(splat(-1), step * splat(by_precision(1e38, 1e308))))
    elif Summand is Unequal:
        return vmin(vabs(step), splat(1))
    elif Summand is ChiSquare:
        step = step / vmax(splat(by_precision(1e-37, 1e-307)), x + y)
        return step * (splat(2) - step)
    else:
        return step + step


cdef inline void add_slopes(
    Summand* kind, const Operands* data, Py_ssize_t first_row, Py_ssize_t n_rows,
    Py_ssize_t column, const vec* slopes, real* out,
) noexcept nogil:
    """Add the rows' slopes on a panel of columns to `out`, which is packed as they are."""
    cdef vec totals[FEATURES_ABREAST]
    cdef vec y[FEATURES_ABREAST]
    cdef Py_ssize_t places[FEATURES_ABREAST]
    cdef const real* x
    cdef Py_ssize_t group, part, start, row, k
    cdef Py_ssize_t first = 0, stop = data.n_features - data.n_codes
    if Summand is Unequal:
        first, stop = stop, data.n_features
    for group in range(ceil_div(stop - first, FEATURES_ABREAST)):
        for part in range(VECS):
            start = column * data.n_features + part * LANES
            for k in range(FEATURES_ABREAST):
                places[k] = min(first + group * FEATURES_ABREAST + k, stop - 1)
                y[k] = load(data.y + start + places[k] * PANEL)
                totals[k] = load(out + start + places[k] * PANEL)
            for row in range(n_rows):
                x = data.x + (first_row + row) * data.x_stride
                for k in range(FEATURES_ABREAST):
                    totals[k] = fma(
                        slopes[row * VECS + part], summand_slope(kind, splat(x[places[k]]), y[k]),
                        totals[k],
                    )
            for k in range(FEATURES_ABREAST):
                store(out + start + places[k] * PANEL, totals[k])


cdef void pull_panel(
    const Code* code, const Operands* weights, Py_ssize_t column, real* out
) noexcept nogil:
    cdef vec slopes[TILE * VECS]
    cdef vec factors[REGISTER_TILE]
    cdef const Operands* data = &code.steps[0].data
    cdef Metric metric = code.steps[0].metric
    cdef Py_ssize_t tile, first, n_rows, strip, group, i
    cdef unsigned mode = flush_subnormals()
    for tile in range(ceil_div(code.n_rows, TILE)):
        first = tile * TILE
        n_rows = tile_extent(code.n_rows, tile)
        for strip in range(ceil_div(n_rows, STRIP_ROWS)):
            run_strip(
                code, first + strip * STRIP_ROWS, column, STRIP_ROWS, slopes + strip * STRIP, False
            )
        for group in range(ceil_div(n_rows, ROWS)):
            copy_given(weights, first + group * ROWS, column, factors)
            for i in range(REGISTER_TILE):
                slopes[group * REGISTER_TILE + i] = slopes[group * REGISTER_TILE + i] * factors[i]
        if metric == DOT:
            add_slopes(<Product*>NULL, data, first, n_rows, column, slopes, out)
        elif metric == MANHATTAN:
            add_slopes(<Absolute*>NULL, data, first, n_rows, column, slopes, out)
        elif metric == CHI_SQUARED:
            add_slopes(<ChiSquare*>NULL, data, first, n_rows, column, slopes, out)
        else:
            add_slopes(<Square*>NULL, data, first, n_rows, column, slopes, out)
        add_slopes(<Unequal*>NULL, data, first, n_rows, column, slopes, out)
    restore_mode(mode)


def pull_back(Program slopes, const real[:, :] weights, double[:, :] out, int n_threads):
    """out[j] += sum over i of weights[i, j] slopes[i, j] d metric(x_i, y_j) / d y_j.

    The metric is that of the program's first step, a sum over features. For a code, the
    derivative is in the log of its scale. `weights` has contiguous rows.
    """
    cdef const Code* code = &slopes.code
    cdef const real* scales = code.steps[0].data.scales
    cdef Py_ssize_t n_features = out.shape[1]
    cdef Operands given = Operands(
        &weights[0, 0], NULL, NULL, NULL, NULL,
        weights.strides[0] // <Py_ssize_t>sizeof(real), code.n_rows, code.n_columns, 0,
        NULL, NULL, NULL, NULL, NULL,
    )
    cdef real[::1] packed = np.zeros(round_up(code.n_columns, PANEL) * n_features, DTYPE)
    cdef Py_ssize_t panel, j, feature
    for panel in prange(
        ceil_div(code.n_columns, PANEL), nogil=True, schedule="dynamic", num_threads=n_threads
    ):
        pull_panel(code, &given, panel * PANEL, &packed[0])
        for j in range(panel * PANEL, min(code.n_columns, (panel + 1) * PANEL)):
            for feature in range(n_features):
                out[j, feature] += packed[(panel * n_features + feature) * PANEL + j % PANEL] * (
                    1 if scales == NULL else scales[feature]
                )
