# The vector type of simd.h. Cython takes `vec` for a number, so arithmetic passes through to C.

cdef extern from "simd.h" nogil:
    ctypedef double vec "kl_vec"

    enum:
        LANES "KL_LANES"
        VECS "KL_VECS"
        ROWS "KL_ROWS"
        PANEL "(KL_LANES * KL_VECS)"

    vec load "kl_load" (const real* source)
    vec load_floats "kl_load_floats" (const float* source)
    vec load_shorts "kl_load_shorts" (const short* source)
    void store "kl_store" (real* target, vec value)
    void store_shorts "kl_store_shorts" (short* target, vec value)
    void prefetch "kl_prefetch" (const void* address)
    vec splat "kl_splat" (real value)
    vec fma "kl_fma" (vec a, vec b, vec c)
    vec vabs "kl_abs" (vec value)
    vec vmin "kl_min" (vec a, vec b)
    vec vmax "kl_max" (vec a, vec b)
    vec vsqrt "kl_sqrt" (vec value)
    vec if_less "kl_if_less" (vec a, vec b, vec yes, vec no)
    vec to_exponent "kl_to_exponent" (vec value)
    vec from_exponent "kl_from_exponent" (vec value, vec onto)
    vec vzip "kl_zip" (vec a, vec b, int first)
    void add_bytes "kl_add_bytes" (unsigned char* totals, const unsigned char* panel)
    real lane_sum "kl_sum" (vec value)
    real by_precision "KL_BY_PRECISION" (double single, double dbl)


cdef inline Py_ssize_t ceil_div(Py_ssize_t size, Py_ssize_t step) noexcept nogil:
    return (size + step - 1) // step


cdef inline Py_ssize_t round_up(Py_ssize_t size, Py_ssize_t step) noexcept nogil:
    return ceil_div(size, step) * step
