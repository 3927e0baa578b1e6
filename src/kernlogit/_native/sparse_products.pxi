# A panel of K times vectors that are mostly zero: each entry adds a multiple of one row or column.
# The outputs hold TILE entries of each vector in turn.

cdef struct Entry:
    int row  # within its tile
    int output  # where its vector starts in a tile's outputs
    real value

cdef struct Entries:
    const Entry* entries  # row by row; NULL if the vectors are dense
    const Py_ssize_t* starts  # of each row, to the end of the last tile


cdef bint is_sparse(const double[:, :] vectors) noexcept nogil:
    """Whether its entries, and turning each panel, cost less than a dense product."""
    cdef Py_ssize_t i, j, count = 0
    for i in range(vectors.shape[0] if vectors.shape[1] > 5 else 0):
        for j in range(vectors.shape[1]):
            count += vectors[i, j] != 0
    return 3 * count < (vectors.shape[1] - 5) * vectors.shape[0]


cdef object list_entries(const double[:, :] vectors, Entries* out):
    """Return the arrays that `out` points into."""
    cdef Py_ssize_t i, j, count = 0, n_rows = round_up(vectors.shape[0], TILE)
    cdef Py_ssize_t[::1] starts = np.empty(n_rows + 1, np.intp)
    cdef char[::1] memory = np.empty((np.count_nonzero(vectors) + 1) * sizeof(Entry), np.int8)
    cdef Entry* entries = <Entry*>&memory[0]
    for i in range(n_rows + 1):
        starts[i] = count
        for j in range(vectors.shape[1] if i < vectors.shape[0] else 0):
            entries[count] = Entry(i % TILE, j * TILE, <real>vectors[i, j])
            count += vectors[i, j] != 0
    out.entries, out.starts = entries, &starts[0]
    return memory, starts


cdef inline void add_multiples(
    Entries vectors, Py_ssize_t first_row, int n_rows, const real* matrix, int width, real* out
) noexcept nogil:
    """`matrix` has `n_rows` rows of `width`, for the vectors' rows from `first_row`."""
    cdef const real* source
    cdef real* target
    cdef vec factor
    cdef Py_ssize_t place, j, first = first_row % TILE
    for place in range(vectors.starts[first_row], vectors.starts[first_row + n_rows]):
        source = matrix + (vectors.entries[place].row - first) * width
        target = out + vectors.entries[place].output
        factor = splat(vectors.entries[place].value)
        for j in range(width // LANES):
            store(target, fma(load(source + j * LANES), factor, load(target)))
            target += LANES


cdef void times_entries(Panel panel, Entries right, Py_ssize_t column, real* out) noexcept nogil:
    """out += P right, where the panel starts at this column of the whole block."""
    cdef vec turned[TILE * VECS]
    cdef Py_ssize_t group, row
    if panel.n_rows < TILE:
        memset(turned, 0, sizeof(turned))
    for group in range(ceil_div(panel.n_rows, 16)):
        row = group * 16
        prefetch_rows(panel, row, 16)
        transpose(
            panel.values + row * PANEL, PANEL, min(16, panel.n_rows - row), PANEL,
            <real*>turned + row, TILE,
        )
    add_multiples(right, column, PANEL, <real*>turned, TILE, out)
