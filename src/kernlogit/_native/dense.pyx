"""Dense linear algebra: one-thread BLAS calls on fixed pieces, spread over the OpenMP threads.

This keeps a single thread pool busy and makes the bits independent of the thread count.
Matrices are row-major with contiguous rows; BLAS sees their transposes.
"""

from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from cython cimport floating
from cython.parallel cimport prange, threadid
from libc.stdlib cimport free, malloc

from scipy.linalg import cython_blas

include "subnormals.pxi"

cdef extern from "simd.h" nogil:
    void prefetch "kl_prefetch" (const void* address)

# SciPy's BLAS takes pointers to 32-bit or to 64-bit integers. Little end first, one suits both.
cdef extern from *:
    """
    #if defined(__BYTE_ORDER__) && __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
    typedef int kl_blas_int;
    #else
    typedef long long kl_blas_int;
    #endif
    """
    ctypedef long long blas_int "kl_blas_int"

ctypedef void (*Gemm)(
    char*, char*, void*, void*, void*, void*, const void*, void*, const void*, void*, void*, void*,
    void*,
) noexcept nogil


cdef Gemm scipy_gemm(str name) except NULL:
    """A cimport would demand the integer size of the SciPy that this was built against."""
    capsule = cython_blas.__pyx_capi__[name]
    return <Gemm>PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))


cdef Gemm sgemm = scipy_gemm("sgemm"), dgemm = scipy_gemm("dgemm")

cdef enum:
    PIECE = 192
    GATHERED = 256

PIECE_SIZE = PIECE
GATHER_ENTRIES = 2 * GATHERED * PIECE


cdef inline int leading(const floating[:, :] matrix) noexcept nogil:
    return <int>max(matrix.strides[0] // <Py_ssize_t>sizeof(floating), matrix.shape[1])


cdef inline Py_ssize_t n_pieces(Py_ssize_t size) noexcept nogil:
    return (size + PIECE - 1) // PIECE


cdef inline int piece_size(Py_ssize_t size, Py_ssize_t piece) noexcept nogil:
    return <int>min(<Py_ssize_t>PIECE, size - piece * PIECE)


cdef void gemm(
    char* trans_a, char* trans_b, blas_int m, blas_int n, blas_int k, floating alpha,
    const floating* a, blas_int lda, const floating* b, blas_int ldb, floating* c, blas_int ldc,
) noexcept nogil:
    cdef floating one = 1
    cdef Gemm call = sgemm if floating is float else dgemm
    cdef unsigned mode = flush_subnormals()
    call(trans_a, trans_b, &m, &n, &k, &alpha, a, &lda, b, &ldb, &one, c, &ldc)
    restore_mode(mode)


def subtract_product(
    floating[:, :] out, const floating[:, :] a, const floating[:, :] b, bint lower, int n_threads
):
    """out -= a @ b.T; if `lower`, only in the pieces that reach the lower triangle."""
    cdef Py_ssize_t count = n_pieces(out.shape[0])
    cdef Py_ssize_t task, piece, row
    cdef int height, width
    for task in prange(count, nogil=True, schedule="dynamic", num_threads=n_threads):
        piece = count - 1 - task
        row = piece * PIECE
        height = piece_size(out.shape[0], piece)
        width = <int>(min(row + height, out.shape[1]) if lower else out.shape[1])
        gemm(
            b"T", b"N", width, height, <int>a.shape[1], <floating>-1,
            &b[0, 0], leading(b), &a[row, 0], leading(a), &out[row, 0], leading(out),
        )


cdef struct Panel:
    Py_ssize_t group  # the class whose factor it is cut from
    Py_ssize_t offset  # its first row and column in the output
    int width
    int stride
    const void* values


cdef void gather(
    Panel panel, const Py_ssize_t* rows, const floating* weights, int count, floating* out
) noexcept nogil:
    cdef const floating* source
    cdef floating weight
    cdef Py_ssize_t i, j
    for i in range(count):
        # Rows are short and far apart, so the hardware cannot guess the next.
        source = <const floating*>panel.values + rows[min(i + 6, count - 1)] * panel.stride
        for j in range(panel.width * <Py_ssize_t>sizeof(floating) // 64 + 1):
            prefetch(<const char*>source + 64 * j)
        source = <const floating*>panel.values + rows[i] * panel.stride
        weight = 1 if weights == NULL else weights[i]
        for j in range(panel.width):
            out[i * panel.width + j] = weight * source[j]


cdef void add_panel_pair(
    Panel a, Panel b, const double* diagonal, const double* a_roots, const double* b_roots,
    Py_ssize_t n_rows, floating* buffer, floating* out, int ldc,
) noexcept nogil:
    cdef floating* a_rows = buffer
    cdef floating* b_rows = buffer + GATHERED * PIECE
    cdef Py_ssize_t rows[GATHERED]
    cdef floating weights[GATHERED]
    cdef int count = 0
    cdef Py_ssize_t row
    cdef unsigned mode = flush_subnormals()
    for row in range(n_rows):
        rows[count] = row
        weights[count] = <floating>(
            diagonal[row] if a.group == b.group else -a_roots[row] * b_roots[row]
        )
        count += weights[count] != 0
        if count == GATHERED or (count and row == n_rows - 1):
            gather(a, rows, &weights[0], count, a_rows)
            gather(b, rows, <floating*>NULL, count, b_rows)
            gemm(
                b"N", b"T", b.width, a.width, count, <floating>1, b_rows, b.width,
                a_rows, a.width, out + a.offset * ldc + b.offset, ldc,
            )
            count = 0
    restore_mode(mode)


def add_curvature(
    floating[:, ::1] out, list panels, const Py_ssize_t[:, ::1] pairs,
    const double[:, ::1] diagonals, const double[:, ::1] roots, floating[:, ::1] buffers,
):
    """Add blocks of L' W L to `out`, skipping rows of zero weight.

    A panel is (class, offset in `out`, at most PIECE columns of that class's factor), and
    `pairs` lists the blocks by their panels. W couples class a with itself by diagonals[a] and
    with class b by -roots[a] * roots[b]. `buffers` has GATHER_ENTRIES for each thread.
    """
    cdef const floating[:, :] values
    cdef Py_ssize_t index, task
    cdef Panel a, b
    cdef int n_threads = <int>buffers.shape[0]
    cdef Panel* table = <Panel*>malloc(len(panels) * sizeof(Panel))
    if table == NULL:
        raise MemoryError
    try:
        for index, (group, offset, matrix) in enumerate(panels):
            values = matrix
            table[index] = Panel(group, offset, values.shape[1], leading(values), &values[0, 0])
        for task in prange(pairs.shape[0], nogil=True, schedule="dynamic", num_threads=n_threads):
            a = table[pairs[task, 0]]
            b = table[pairs[task, 1]]
            add_panel_pair(
                a, b, &diagonals[a.group, 0], &roots[a.group, 0], &roots[b.group, 0],
                diagonals.shape[1], &buffers[threadid(), 0], &out[0, 0], <int>out.shape[1],
            )
    finally:
        free(table)
