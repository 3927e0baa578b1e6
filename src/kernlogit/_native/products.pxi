# Products of a block of K with vectors. A tile is read from the store or evaluated on the spot.
#
# No two tasks that run together write the same output, and each output takes its tiles in a
# fixed order, so the result does not depend on the number of threads.

cdef enum:
    # Up to this many vectors are multiplied one by one; more go across the lanes.
    FEW_VECTORS = 3

cdef struct Job:
    const Code* code
    Py_ssize_t row_tiles
    Py_ssize_t column_tiles
    bint symmetric
    real* stored
    Py_ssize_t n_stored
    bint filled
    real* scratch
    Py_ssize_t stride
    Py_ssize_t n_vectors
    Py_ssize_t width  # of a padded row of the vectors; 1 when they are few and lie apart
    real* right
    real* right_out
    real* left
    real* left_out


cdef inline Py_ssize_t padded_columns(Py_ssize_t n_columns) noexcept nogil:
    return round_up(min(<Py_ssize_t>TILE, n_columns), max(8, <Py_ssize_t>PANEL))


def tile_entries(Py_ssize_t n_columns):
    """The size of one stored tile of a block with this many columns."""
    return TILE * padded_columns(n_columns)


cdef Tile fetch_tile(const Job* job, Py_ssize_t i, Py_ssize_t j, int thread) noexcept nogil:
    cdef Py_ssize_t index = i * (i + 1) // 2 + j if job.symmetric else i * job.column_tiles + j
    cdef Py_ssize_t n_rows = round_up(tile_extent(job.code.n_rows, i), 8)
    cdef Py_ssize_t n_columns = tile_extent(job.code.n_columns, j)
    cdef Py_ssize_t evaluated = round_up(n_columns, PANEL)
    cdef Py_ssize_t padded = padded_columns(n_columns)
    cdef Py_ssize_t row
    cdef real* margin
    cdef real* values = job.scratch + thread * TILE * job.stride
    if index < job.n_stored:
        values = job.stored + index * TILE * job.stride
    if index >= job.n_stored or not job.filled:
        evaluate(job.code, i * TILE, j * TILE, n_rows, evaluated, values, job.stride)
        if padded > evaluated:
            for row in range(n_rows):
                margin = values + row * job.stride + evaluated
                memset(margin, 0, (padded - evaluated) * sizeof(real))
    return Tile(values, n_rows, padded, job.stride)


cdef void visit(const Job* job, Py_ssize_t i, Py_ssize_t j, int thread) noexcept nogil:
    cdef unsigned mode = flush_subnormals()
    cdef Tile tile = fetch_tile(job, i, j, thread)
    cdef bint forward = job.right != NULL
    cdef bint backward = job.left != NULL and not (job.symmetric and i == j)
    cdef Py_ssize_t row = i * TILE * job.width
    cdef Py_ssize_t column = j * TILE * job.width
    cdef Py_ssize_t _
    if job.n_vectors > FEW_VECTORS:
        if forward:
            times_matrix(
                tile.values, tile.stride, 1, tile.n_rows, tile.n_columns,
                job.right + column, job.right_out + row, job.width,
            )
        if backward:
            times_matrix(
                tile.values, 1, tile.stride, tile.n_columns, tile.n_rows,
                job.left + row, job.left_out + column, job.width,
            )
    else:
        for _ in range(job.n_vectors):
            if not backward:
                times_vector(tile, job.right + column, job.right_out + row, NULL, NULL)
            elif not forward:
                times_vector(tile, NULL, NULL, job.left + row, job.left_out + column)
            else:
                times_vector(
                    tile, job.right + column, job.right_out + row,
                    job.left + row, job.left_out + column,
                )
            row += job.row_tiles * TILE
            column += job.column_tiles * TILE
    restore_mode(mode)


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


cdef inline Py_ssize_t position(
    const Job* job, Py_ssize_t n_tiles, Py_ssize_t row, Py_ssize_t vector
) noexcept nogil:
    if job.n_vectors > FEW_VECTORS:
        return row * job.width + vector
    return vector * n_tiles * TILE + row


cdef void pad_into(const Job* job, const double[:, :] vectors, real* out) noexcept nogil:
    cdef Py_ssize_t n_tiles = ceil_div(vectors.shape[0], TILE)
    cdef Py_ssize_t i, j
    for i in range(vectors.shape[0]):
        for j in range(job.n_vectors):
            out[position(job, n_tiles, i, j)] = <real>vectors[i, j]


cdef void add_unpadded(const Job* job, const real* sums, double[:, :] out) noexcept nogil:
    cdef Py_ssize_t n_tiles = ceil_div(out.shape[0], TILE)
    cdef Py_ssize_t i, j
    for i in range(out.shape[0]):
        for j in range(job.n_vectors):
            out[i, j] += sums[position(job, n_tiles, i, j)]


def multiply(
    Program program, real[::1] stored, bint filled, bint symmetric,
    const double[:, :] right, double[:, :] right_out,
    const double[:, :] left, double[:, :] left_out, int n_threads,
):
    """right_out += K right and left_out += K' left. Either pair may be None.

    A symmetric block takes the right pair alone and visits one triangle. The leading tiles
    live in `stored`, as many as fit, and are written there unless it is `filled` already.
    """
    cdef Job job
    memset(&job, 0, sizeof(job))
    job.code = &program.code
    job.row_tiles = ceil_div(job.code.n_rows, TILE)
    job.column_tiles = ceil_div(job.code.n_columns, TILE)
    job.symmetric = symmetric
    job.filled = filled
    job.stride = padded_columns(job.code.n_columns)
    if stored is not None:
        job.stored = &stored[0]
        job.n_stored = stored.shape[0] // (TILE * job.stride)
    job.n_vectors = left.shape[1] if right is None else right.shape[1]
    job.width = round_up(job.n_vectors, LANES) if job.n_vectors > FEW_VECTORS else 1

    cdef Py_ssize_t per_row = job.row_tiles * TILE * max(job.width, job.n_vectors)
    cdef Py_ssize_t per_column = job.column_tiles * TILE * max(job.width, job.n_vectors)
    cdef Py_ssize_t n_padded = (per_row + per_column) * ((right is not None) + (left is not None))
    buffer = np.empty(n_padded + n_threads * TILE * job.stride + 16, DTYPE)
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
