# exp and log1p on vectors, to a few ulp. libm's versions do not vectorise.

cdef enum:
    # One exp is a long chain of dependent steps, so this many are worked side by side.
    ABREAST = 8


cdef inline void horner_step(vec* p, const vec* r, int count, double coefficient) noexcept nogil:
    cdef int i
    for i in range(count):
        p[i] = fma(p[i], r[i], splat(coefficient))


cdef inline void exp_abreast(vec* values, vec factor, int count) noexcept nogil:
    """Replace each x by exp(factor x), for factor x <= 0 and a constant count up to ABREAST.

    Results under about the smallest normal number are 0.
    """
    # Adding `shift` rounds to an integer and leaves the biased exponent in the low bits.
    cdef vec shift = splat(by_precision(12582912.0 + 127, 6755399441055744.0 + 1023))
    cdef vec shifted[ABREAST]
    cdef vec r[ABREAST]
    cdef vec p[ABREAST]
    cdef vec x, n
    cdef int i
    for i in range(count):
        x = vmax(splat(by_precision(-88.0, -709.0)), factor * values[i])
        shifted[i] = fma(x, splat(1.4426950408889634), shift)
        n = shifted[i] - shift
        x = fma(n, splat(by_precision(-0.693359375, -0.6931471803691238)), x)
        r[i] = fma(n, splat(by_precision(2.1219444005469057e-4, -1.9082149292705877e-10)), x)
        p[i] = splat(by_precision(0.00139261836, 2.510038549551032e-08))

    # Chebyshev fits of (exp(r) - 1 - r) / r^2 on |r| <= ln(2) / 2.
    if sizeof(real) == 4:
        horner_step(p, r, count, 0.00836317905)
        horner_step(p, r, count, 0.0416665546)
        horner_step(p, r, count, 0.16666577)
        horner_step(p, r, count, 0.5)
    else:
        horner_step(p, r, count, 2.7620088445409746e-07)
        horner_step(p, r, count, 2.7557268459997064e-06)
        horner_step(p, r, count, 2.4801521295954376e-05)
        horner_step(p, r, count, 0.00019841269863053618)
        horner_step(p, r, count, 0.0013888888917213717)
        horner_step(p, r, count, 0.008333333333330062)
        horner_step(p, r, count, 0.04166666666662413)
        horner_step(p, r, count, 0.16666666666666669)
        horner_step(p, r, count, 0.5000000000000001)
    horner_step(p, r, count, 1)
    horner_step(p, r, count, 1)
    for i in range(count):
        values[i] = p[i] * to_exponent(shifted[i])


cdef inline void exp_all(vec* values, vec factor, Py_ssize_t count) noexcept nogil:
    """`exp_abreast` on any multiple of ABREAST vectors."""
    cdef Py_ssize_t group
    for group in range(count // ABREAST):
        exp_abreast(values + group * ABREAST, factor, ABREAST)


cdef inline vec exp_nonpositive(vec x) noexcept nogil:
    exp_abreast(&x, splat(1), 1)
    return x


cdef inline vec log1p_nonnegative(vec x) noexcept nogil:
    """log(1 + x) for 0 <= x < the largest number / 4."""
    cdef vec one = splat(1)
    cdef vec y = one + x
    cdef vec integers = splat(by_precision(8388608.0, 4503599627370496.0))
    cdef vec biased = from_exponent(y * splat(1.4142135623730951), integers)
    cdef vec power = to_exponent(biased)
    cdef vec exponent = biased - integers - splat(by_precision(127, 1023))

    # log(y / power) = 2 atanh(s), with |s| < 0.172. The numerator uses x: 1 + x has rounded.
    cdef vec s = (x - (power - one)) / (y + power)
    cdef vec squared = s * s
    cdef vec series = splat(0)
    cdef int term
    for term in range(4 if sizeof(real) == 4 else 10, 0, -1):
        series = fma(series, squared, splat(2.0 / (2 * term + 1)))
    return fma(exponent, splat(0.6931471805599453), fma(s * squared, series, s + s))
