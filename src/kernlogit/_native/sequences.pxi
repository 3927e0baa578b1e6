# Sequences of letters, which are numbered from 0. SKIPPED is an ambiguous letter or an end.

from libc.stdint cimport int64_t, uint8_t, uint16_t

cdef extern from "bytes.h" nogil:
    ctypedef struct Bytes "kl_bytes":
        pass

    enum:
        LETTERS "KL_LETTERS"
        PAIRS "(KL_LETTERS / 2)"

    Bytes load_bytes "kl_bytes_load" (const uint8_t* source)
    Bytes splat_byte "kl_bytes_splat" (int value)
    Bytes equal "kl_bytes_equal" (Bytes a, Bytes b)  # -1 where they are
    Bytes plus "kl_bytes_add" (Bytes a, Bytes b)
    Bytes minus "kl_bytes_subtract" (Bytes a, Bytes b)
    Bytes either "kl_bytes_or" (Bytes a, Bytes b)
    Bytes look_up "kl_bytes_look_up" (Bytes table, Bytes places)  # 0 at a negative place
    Bytes add_pairs "kl_pairs_add" (Bytes a, Bytes b)
    Bytes high_bytes "kl_pairs_high" (Bytes pairs)

cdef enum:
    SKIPPED = 255
    # So many bytes can be added in 16 bits.
    MOST_ADDED = 257
    ROWS_IN_A_TASK = 128

SKIPPED_LETTER = SKIPPED

# A sequence in each lane: for each position, the letters and then a mark on each window that
# ends there and is not whole.
cdef struct Lanes:
    uint8_t* values
    Py_ssize_t length
    bint marked

# The weight of a pair of windows, by their matches past k: a table for each of its bytes.
cdef struct Weights:
    const uint8_t* tables
    Py_ssize_t n_bytes
    int length
    int k


cdef inline Bytes letters_at(Lanes lanes, Py_ssize_t place) noexcept nogil:
    return load_bytes(lanes.values + 2 * place * LETTERS)


cdef inline Bytes marks_at(Lanes lanes, Py_ssize_t place) noexcept nogil:
    return load_bytes(lanes.values + (2 * place + 1) * LETTERS)


cdef inline Lanes lay_out(
    const uint8_t* letters, const int64_t* spans, Py_ssize_t count, bint reverse, bint to_all,
    int window, uint8_t* memory,
) noexcept nogil:
    """`count` sequences, or one in all lanes; or their reverse complements."""
    cdef Lanes lanes = Lanes(memory, 0, False)
    cdef Py_ssize_t lane, place, start, length, run, width = LETTERS if to_all else 1
    cdef uint8_t letter
    for lane in range(count):
        lanes.length = max(lanes.length, spans[2 * lane + 1])
    for lane in range(1 if to_all else LETTERS):
        start, length = spans[2 * min(lane, count - 1)], spans[2 * min(lane, count - 1) + 1]
        run = 0
        for place in range(lanes.length):
            letter = SKIPPED
            if place < length:
                letter = letters[start + (length - 1 - place if reverse else place)]
            run = 0 if letter == SKIPPED else run + 1
            lanes.marked |= letter == SKIPPED
            memset(memory + 2 * place * LETTERS + lane, letter ^ 3 if reverse else letter, width)
            memset(memory + (2 * place + 1) * LETTERS + lane, 128 * (run < window), width)
    return lanes


cdef inline void flush(Bytes pairs, Bytes highs, double factor, double* totals) noexcept nogil:
    cdef uint16_t both[PAIRS]
    cdef uint16_t odd[PAIRS]
    cdef int pair
    memcpy(both, &pairs, LETTERS)
    memcpy(odd, &highs, LETTERS)
    for pair in range(PAIRS):
        totals[2 * pair] += factor * <uint16_t>(both[pair] - 256 * odd[pair])
        totals[2 * pair + 1] += factor * odd[pair]


cdef inline void add_diagonals(
    Lanes x, Lanes y, bint marked, Weights weights, Py_ssize_t byte, double* totals
) noexcept nogil:
    """Along a diagonal, a window's matches are the last one's, plus one letter and less one."""
    cdef Bytes table = load_bytes(weights.tables + 32 * byte)
    cdef Bytes pairs = splat_byte(0), highs = splat_byte(0), matches, found
    cdef Py_ssize_t shift, i, j, step, stop, room = MOST_ADDED, back = weights.length - 1
    cdef double factor = <double>(<int64_t>1 << 8 * byte)
    for shift in range(weights.length - y.length, x.length - back):
        i, j = max(shift, 0), max(-shift, 0)
        matches = splat_byte(-weights.k)
        for step in range(back):
            matches = minus(matches, equal(letters_at(x, i + step), letters_at(y, j + step)))
        while i + back < x.length and j + back < y.length:
            stop = min(x.length - back - i, y.length - back - j, <Py_ssize_t>MOST_ADDED)
            if stop > room:
                flush(pairs, highs, factor, totals)
                pairs, highs, room = splat_byte(0), splat_byte(0), MOST_ADDED
            for step in range(stop):
                found = equal(letters_at(x, i + back + step), letters_at(y, j + back + step))
                found = minus(matches, found)
                matches = plus(found, equal(letters_at(x, i + step), letters_at(y, j + step)))
                if marked:
                    found = either(found, marks_at(x, i + back + step))
                    found = either(found, marks_at(y, j + back + step))
                found = look_up(table, found)
                pairs, highs = add_pairs(pairs, found), add_pairs(highs, high_bytes(found))
            i, j, room = i + stop, j + stop, room - stop
    flush(pairs, highs, factor, totals)


cdef void add_windows(Lanes x, Lanes y, Weights weights, double* totals) noexcept nogil:
    cdef Py_ssize_t byte
    for byte in range(weights.n_bytes if min(x.length, y.length) >= weights.length else 0):
        if x.marked or y.marked:
            add_diagonals(x, y, True, weights, byte, totals)
        else:
            add_diagonals(x, y, False, weights, byte, totals)


@cython.auto_pickle(False)
cdef class Gapped:
    """Sums over all pairs of windows. Sequences come as letters, and a (start, length) each."""

    cdef Weights weights
    cdef const uint8_t[:, ::1] tables
    cdef int n_strands

    def __cinit__(self, const uint8_t[:, ::1] tables, int length, int k, bint both_strands):
        self.tables, self.n_strands = tables, 1 + both_strands
        self.weights = Weights(&tables[0, 0], tables.shape[0], length, k)

    def with_self(
        self, const uint8_t[::1] letters, const int64_t[:, ::1] spans, double[::1] out,
        int n_threads,
    ):
        cdef Py_ssize_t room = 2 * LETTERS * (np.max(spans[:, 1]) + 1)
        cdef uint8_t[:, :, ::1] memory = np.empty((n_threads, 2, room), np.uint8)
        cdef double[:, ::1] totals = np.zeros((ceil_div(out.shape[0], LETTERS), LETTERS))
        cdef Py_ssize_t panel, count, strand
        cdef int window = self.weights.length
        cdef const int64_t* own
        cdef Lanes y
        for panel in prange(totals.shape[0], nogil=True, schedule="dynamic", num_threads=n_threads):
            own = &spans[panel * LETTERS, 0]
            count = min(<Py_ssize_t>LETTERS, out.shape[0] - panel * LETTERS)
            y = lay_out(&letters[0], own, count, False, False, window, &memory[threadid(), 0, 0])
            add_windows(y, y, self.weights, &totals[panel, 0])
            for strand in range(1, self.n_strands):
                add_windows(
                    lay_out(
                        &letters[0], own, count, True, False, window, &memory[threadid(), 1, 0]
                    ),
                    y, self.weights, &totals[panel, 0],
                )
            memcpy(&out[panel * LETTERS], &totals[panel, 0], count * sizeof(double))

    def fill(
        self, tuple rows, tuple columns, slice down, slice across, bint symmetric,
        double[:, ::1] out, int n_threads,
    ):
        """Write a block of the normalised kernel. Each side is (letters, spans, norms)."""
        cdef Py_ssize_t first = across.start, stop = across.stop
        cdef Py_ssize_t first_row = down.start, stop_row = down.stop
        cdef const uint8_t[::1] x_letters = rows[0], y_letters = columns[0]
        cdef const int64_t[:, ::1] x_spans = rows[1], y_spans = columns[1]
        cdef const double[::1] x_norms = rows[2], y_norms = columns[2]
        cdef Py_ssize_t room = 2 * LETTERS * (max(rows[1][:, 1].max(), columns[1][:, 1].max()) + 1)
        cdef uint8_t[:, :, ::1] memory = np.empty((n_threads, 2, room), np.uint8)
        cdef double[:, ::1] sums = np.empty((n_threads, LETTERS + 16))
        cdef Py_ssize_t band = min(
            <Py_ssize_t>ROWS_IN_A_TASK, ceil_div(stop_row - first_row, n_threads)
        )
        cdef Py_ssize_t n_bands = ceil_div(stop_row - first_row, band)
        cdef Py_ssize_t task, column, count, top, bottom, row, strand, lane
        cdef int window = self.weights.length
        cdef double* totals
        cdef Lanes x, y
        for task in prange(
            ceil_div(stop - first, LETTERS) * n_bands, nogil=True, schedule="dynamic",
            num_threads=n_threads,
        ):
            column, totals = first + task // n_bands * LETTERS, &sums[threadid(), 0]
            count = min(<Py_ssize_t>LETTERS, stop - column)
            top = max(first_row + task % n_bands * band, column * symmetric)
            bottom = min(first_row + (task % n_bands + 1) * band, stop_row)
            if top >= bottom:
                continue
            y = lay_out(
                &y_letters[0], &y_spans[column, 0], count, False, False, window,
                &memory[threadid(), 0, 0],
            )
            for row in range(top, bottom):
                memset(totals, 0, LETTERS * sizeof(double))
                for strand in range(self.n_strands):
                    x = lay_out(
                        &x_letters[0], &x_spans[row, 0], 1, strand, True, window,
                        &memory[threadid(), 1, 0],
                    )
                    add_windows(x, y, self.weights, totals)
                for lane in range(min(count, row + 1 - column) if symmetric else count):
                    totals[lane] /= sqrt(max(1.0, x_norms[row] * y_norms[column + lane]))
                    out[row, column + lane] = totals[lane]
                    if symmetric:
                        out[column + lane, row] = totals[lane]


def number_words(
    const uint8_t[::1] letters, const int64_t[:, ::1] spans, int length, int base, bint reverse,
    int64_t[::1] out,
):
    """For each position of each sequence, the word that ends there as a number; -1 if none does.

    If `reverse`, it is the word's reverse complement.
    """
    cdef int64_t word, first = 1
    cdef Py_ssize_t row, place, run, at = 0
    with nogil:
        for place in range(length - 1):
            first *= base
        for row in range(spans.shape[0]):
            word = run = 0
            for place in range(spans[row, 0], spans[row, 0] + spans[row, 1]):
                run = 0 if letters[place] == SKIPPED else run + 1
                if run and reverse:
                    word = (word >> 2) + (letters[place] ^ 3) * first
                elif run:
                    word -= letters[place - length] * first if run > length else 0
                    word = word * base + letters[place]
                else:
                    word = 0
                out[at] = word if run >= length else -1
                at += 1


cdef void spread_part(
    double* table, Py_ssize_t size, Py_ssize_t base, const double* factors
) noexcept nogil:
    cdef Py_ssize_t part = size // base, letter, i
    if size == 1 or factors[0] == 0:
        for i in range(size):
            table[i] *= factors[0]
        return
    for letter in range(1, base):
        for i in range(part):
            table[i] += table[letter * part + i]
    for i in range(part):
        table[i] /= base
    for letter in range(1, base):
        for i in range(part):
            table[letter * part + i] -= table[i]
        spread_part(table + letter * part, part, base, factors + 1)
    spread_part(table, part, base, factors)
    cdef double mean
    for i in range(part):
        mean = table[i]
        for letter in range(1, base):
            table[i] -= table[letter * part + i]
            table[letter * part + i] += mean


def spread_words(double[:, ::1] tables, Py_ssize_t base, const double[::1] factors, int n_threads):
    """Multiply each table of all words by a matrix that depends on mismatches alone.

    Each letter's axis splits into a mean and the differences from it. The matrix scales a part
    that is a difference along t axes by factors[t].
    """
    cdef Py_ssize_t table
    for table in prange(tables.shape[0], nogil=True, schedule="static", num_threads=n_threads):
        spread_part(&tables[table, 0], tables.shape[1], base, &factors[0])
