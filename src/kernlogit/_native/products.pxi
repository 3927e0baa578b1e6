# Products of a block of K with vectors. A tile is read from the store or evaluated on the spot.
#
# No two tasks that run together write the same output, and each output takes its tiles in a
# fixed order, so the result does not depend on the number of threads.

cdef enum:
    # Vectors go across the lanes. Up to this many left over are multiplied one by one instead.
    MOST_APART = 3
    PREFETCH_BYTES = 4096

cdef struct Job:
    const Code* code
    Py_ssize_t row_tiles
    Py_ssize_t column_tiles
    bint symmetric
    real* stored  # [tile][panel][row][PANEL]
    Py_ssize_t tile_size
    Py_ssize_t n_stored
    bint filled
    real* scratch  # for each thread, a panel and the sums of a tile's rows
    Py_ssize_t scratch_size
    # For each tile, the vectors hold TILE rows of `width`, then TILE entries of each apart.
    Py_ssize_t width
    Py_ssize_t n_apart
    real* right
    real* right_out
    real* left
    real* left_out
    Entries right_entries
    Entries left_entries


def tile_entries(Py_ssize_t n_columns):
    """The size of one stored tile of a block with this many columns."""
    return TILE * round_up(min(<Py_ssize_t>TILE, n_columns), PANEL)


cdef inline Py_ssize_t tile_index(const Job* job, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    return i * (i + 1) // 2 + j if job.symmetric else i * job.column_tiles + j


cdef inline Panel fetch_panel(
    const Job* job, Py_ssize_t i, Py_ssize_t j, Py_ssize_t column, real* scratch
) noexcept nogil:
    cdef Py_ssize_t index = tile_index(job, i, j)
    cdef Py_ssize_t n_rows = round_up(tile_extent(job.code.n_rows, i), 8)
    cdef Py_ssize_t strip
    cdef real* values = scratch
    if index < job.n_stored:
        values = job.stored + index * job.tile_size + column * TILE
        if job.filled:
            return Panel(values, n_rows, PREFETCH_BYTES // sizeof(real))
    for strip in range(ceil_div(n_rows, STRIP_ROWS)):
        run_strip(
            job.code, i * TILE + strip * STRIP_ROWS, j * TILE + column,
            min(<Py_ssize_t>STRIP_ROWS, n_rows - strip * STRIP_ROWS), <vec*>values + strip * STRIP,
            False,
        )
    return Panel(values, n_rows, 0)


cdef inline void multiply_panel(
    const Job* job, Panel panel, Py_ssize_t column,
    const real* right, real* sums, const real* left, real* left_out,
) noexcept nogil:
    """One panel's share, given the tile's part of the vectors. `right` or `left` may be NULL."""
    cdef vec* row_sums = <vec*>(sums + TILE * job.width)
    cdef Py_ssize_t vector, start
    if job.width and right != NULL:
        times_matrix(panel, right + column * job.width, sums, job.width)
        panel.ahead = 0
    if job.width and left != NULL:
        transpose_times_matrix(panel, left, left_out + column * job.width, job.width)
    for vector in range(job.n_apart):
        start = (job.width + vector) * TILE
        if left == NULL:
            times_vector(panel, right + start + column, row_sums, NULL, NULL)
        elif right == NULL:
            times_vector(panel, NULL, NULL, left + start, left_out + start + column)
        else:
            times_vector(
                panel, right + start + column, row_sums, left + start, left_out + start + column
            )
        row_sums += TILE
        panel.ahead = 0


cdef void visit(const Job* job, Py_ssize_t i, Py_ssize_t j, int thread) noexcept nogil:
    cdef unsigned mode = flush_subnormals()
    cdef bint forward = job.right != NULL
    cdef bint backward = job.left != NULL and not (job.symmetric and i == j)
    cdef real* scratch = job.scratch + thread * job.scratch_size
    cdef Py_ssize_t across = TILE * job.width
    cdef Py_ssize_t per_tile = across + TILE * job.n_apart
    cdef real* sums = scratch + TILE * PANEL
    cdef bint sparse = job.right_entries.entries != NULL
    cdef Py_ssize_t n_plain = per_tile if sparse else across
    cdef Py_ssize_t n_in_lanes = per_tile - n_plain, place, column
    cdef Panel panel
    if forward:
        memset(sums, 0, (n_plain + n_in_lanes * LANES) * sizeof(real))
    for place in range(ceil_div(tile_extent(job.code.n_columns, j), PANEL)):
        column = place * PANEL
        panel = fetch_panel(job, i, j, column, scratch)
        if sparse:
            times_entries(panel, job.right_entries, j * TILE + column, sums)
            if backward:
                add_multiples(
                    job.left_entries, i * TILE, TILE, panel.values, PANEL,
                    job.left_out + j * per_tile + column,
                )
        else:
            multiply_panel(
                job, panel, column, job.right + j * per_tile if forward else NULL, sums,
                job.left + i * per_tile if backward else NULL,
                job.left_out + j * per_tile if backward else NULL,
            )
    if forward:
        add_sums(job.right_out + i * per_tile, sums, n_plain, n_in_lanes)
    restore_mode(mode)


cdef inline void add_sums(
    real* out, const real* sums, Py_ssize_t n_plain, Py_ssize_t n_in_lanes
) noexcept nogil:
    cdef Py_ssize_t entry
    for entry in range(n_plain):
        out[entry] += sums[entry]
    for entry in range(n_in_lanes):
        out[n_plain + entry] += lane_sum(load(sums + n_plain + entry * LANES))


cdef void visit_all(const Job* job, int n_threads) noexcept nogil:
    cdef Py_ssize_t rows = job.row_tiles
    cdef Py_ssize_t columns = job.column_tiles
    cdef Py_ssize_t turn, i, j
    if job.left == NULL:
        for i in prange(rows, schedule="dynamic", num_threads=n_threads):
            for j in range(columns):
                visit(job, i, j, threadid())
    elif job.right == NULL:
        for j in prange(columns, schedule="dynamic", num_threads=n_threads):
            for i in range(rows):
                visit(job, i, j, threadid())
    else:
        # A round-robin: the tiles of one turn share no row and no column.
        for turn in range(max(rows, columns)):
            for i in prange(rows, schedule="dynamic", num_threads=n_threads):
                j = (turn + rows - i) % max(rows, columns)
                if j <= i if job.symmetric else j < columns:
                    visit(job, i, j, threadid())


cdef inline Py_ssize_t position(const Job* job, Py_ssize_t row, Py_ssize_t vector) noexcept nogil:
    cdef Py_ssize_t start = row // TILE * TILE * (job.width + job.n_apart)
    if vector < job.width:
        return start + row % TILE * job.width + vector
    return start + vector * TILE + row % TILE


cdef void pad_into(const Job* job, const double[:, :] vectors, real* out) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(vectors.shape[0]):
        for j in range(vectors.shape[1]):
            out[position(job, i, j)] = <real>vectors[i, j]


cdef void add_unpadded(const Job* job, const real* sums, double[:, :] out) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] += sums[position(job, i, j)]


def multiply(
    Program program, real[::1] stored, bint filled, bint symmetric,
    const double[:, :] right, double[:, :] right_out,
    const double[:, :] left, double[:, :] left_out, int n_threads,
):
    """right_out += K right and left_out += K' left. Either pair may be None.

    A symmetric block takes the right pair alone and visits one triangle.

    The leading tiles live in `stored`, as many as fit, and are written there unless it is `filled`
    already. It must start on a 64-byte boundary.
    """
    cdef Job job
    memset(&job, 0, sizeof(job))
    job.code = &program.code
    job.row_tiles = ceil_div(job.code.n_rows, TILE)
    job.column_tiles = ceil_div(job.code.n_columns, TILE)
    job.symmetric = symmetric
    job.filled = filled
    job.tile_size = tile_entries(job.code.n_columns)
    if stored is not None:
        job.stored = &stored[0]
        job.n_stored = stored.shape[0] // job.tile_size
    cdef Py_ssize_t n_vectors = left.shape[1] if right is None else right.shape[1]
    job.n_apart = n_vectors % LANES if n_vectors % LANES <= MOST_APART else 0
    if right is not None and is_sparse(right) and (left is None or is_sparse(left)):
        job.n_apart = n_vectors
        _kept = list_entries(right, &job.right_entries)
        job.left_entries = job.right_entries
        _kept_too = None if left is None else list_entries(left, &job.left_entries)
    job.width = round_up(n_vectors - job.n_apart, LANES)
    job.scratch_size = TILE * (PANEL + job.width + job.n_apart * LANES)

    cdef Py_ssize_t per_row = job.row_tiles * TILE * (job.width + job.n_apart)
    cdef Py_ssize_t per_column = job.column_tiles * TILE * (job.width + job.n_apart)
    cdef Py_ssize_t n_padded = (per_row + per_column) * ((right is not None) + (left is not None))
    buffer = np.empty(n_padded + n_threads * job.scratch_size + 16, DTYPE)
    cdef real* padded = first_aligned(buffer)
    with nogil:
        memset(padded, 0, n_padded * sizeof(real))
        job.scratch = padded + n_padded
        if right is not None:
            job.right = padded
            job.right_out = padded + per_column
            pad_into(&job, right, job.right)
        if left is not None:
            job.left = job.scratch - per_row - per_column
            job.left_out = job.left + per_row
            pad_into(&job, left, job.left)
        if symmetric:
            job.left = job.right
            job.left_out = job.right_out
        visit_all(&job, n_threads)
        if right is not None:
            add_unpadded(&job, job.right_out, right_out)
        if left is not None:
            add_unpadded(&job, job.left_out, left_out)
