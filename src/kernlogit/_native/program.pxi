# A kernel as a postfix program, run on strips of values that stay in the first-level cache.

cdef enum:
    TILE = 128
    # Python emits the deeper operand first, so this depth serves 2^15 terms.
    STACK_DEPTH = 16

TILE_SIZE = TILE
MAX_TERMS = 1 << (STACK_DEPTH - 1)

cdef enum Operation:
    TERM
    ADD
    MULTIPLY
    SCALE

cdef struct Step:
    Operation operation
    Metric metric
    Shape shape
    Operands data

cdef struct Code:
    Step* steps
    Py_ssize_t n_steps
    Py_ssize_t n_rows
    Py_ssize_t n_columns


cdef const real* first_entry(const real[::1] values):
    if values is None:
        return NULL
    return &values[0]


cdef void read_term(Step* step, term) except *:
    metric, rows, x_norms, y, y_norms, scales, n_codes, x_scaled, y_scaled, bits = term[0]
    profile, rate, offset, exponent = term[1]
    cdef const real[:, :] x = rows
    step.operation = TERM
    step.metric = METRICS[metric]
    step.shape = Shape(PROFILES[profile], rate, offset, exponent)
    step.data = Operands(
        &x[0, 0], first_entry(x_norms), first_entry(y), first_entry(y_norms), first_entry(scales),
        x.strides[0] // <Py_ssize_t>sizeof(real), x.shape[0], x.shape[1], n_codes,
        first_entry(x_scaled), first_entry(y_scaled), NULL, NULL, NULL,
    )
    cdef const Py_ssize_t[::1] starts, places
    cdef const unsigned char[::1] y_bytes
    if bits is not None:
        starts, places, y_bytes = bits
        step.data.bit_starts, step.data.bits = &starts[0], &places[0]
        step.data.y_bytes = &y_bytes[0]


cdef void read_operation(Step* step, operation) except *:
    if isinstance(operation, str):
        step.operation = ADD if operation == "add" else MULTIPLY
    else:
        step.operation, step.shape.rate = SCALE, operation


@cython.auto_pickle(False)
cdef class Program:
    """One block of a kernel matrix, ready to evaluate.

    A step is "add", "multiply", a scale factor, or a term: its Operands and its Shape.
    """

    cdef Code code
    cdef object arrays  # keeps what the steps point to alive

    def __cinit__(self, list steps, Py_ssize_t n_rows, Py_ssize_t n_columns):
        self.arrays = steps
        self.code = Code(<Step*>malloc(len(steps) * sizeof(Step)), len(steps), n_rows, n_columns)
        if self.code.steps == NULL:
            raise MemoryError
        cdef Py_ssize_t index
        for index, step in enumerate(steps):
            if isinstance(step, tuple):
                read_term(&self.code.steps[index], step)
            else:
                read_operation(&self.code.steps[index], step)

    def __dealloc__(self):
        free(self.code.steps)


cdef inline void apply_operation(
    const Step* step, vec* top, const vec* popped, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i
    if step.operation == SCALE:
        for i in range(count):
            top[i] = top[i] * splat(step.shape.rate)
    else:
        for i in range(count):
            top[i] = top[i] + popped[i] if step.operation == ADD else top[i] * popped[i]


cdef void run_strip(
    const Code* code, Py_ssize_t row, Py_ssize_t column, Py_ssize_t n_rows, vec* out, bint along
) noexcept nogil:
    """Write n_rows x PANEL values. n_rows is a multiple of ROWS, and `column` of PANEL.

    If `along`, they are of one row, against so many panels.
    """
    cdef vec upper_levels[(STACK_DEPTH - 1) * STRIP]
    cdef Py_ssize_t count = n_rows * VECS
    cdef Py_ssize_t index, i, depth = 0
    cdef Place place = Place(row, column, along, (code.n_columns - 1) // PANEL * PANEL)
    cdef const Step* step
    cdef vec* top
    cdef vec* popped
    for index in range(code.n_steps):
        step = &code.steps[index]
        if step.operation != SCALE:
            depth += 1 if step.operation == TERM else -1
        top = out if depth == 1 else upper_levels + (depth - 2) * STRIP
        popped = upper_levels + (depth - 1) * STRIP
        if step.operation == TERM:
            for i in range(n_rows // ROWS):
                place.row = row if along else row + i * ROWS
                place.column = column + i * ROWS * PANEL if along else column
                measure(step.metric, &step.data, place, top + i * REGISTER_TILE)
            apply_profile(&step.shape, top, count)
        else:
            apply_operation(step, top, popped, count)


cdef inline Py_ssize_t tile_extent(Py_ssize_t size, Py_ssize_t tile) noexcept nogil:
    return min(<Py_ssize_t>TILE, size - tile * TILE)


cdef real* first_aligned(real[::1] buffer):
    """The first 64-byte boundary in a buffer that has 16 entries to spare."""
    return <real*>round_up(<Py_ssize_t>&buffer[0], 64)
