# exp and log1p on vectors, to a few ulp. libm's versions do not vectorise.

cdef inline vec exp_nonpositive(vec x) noexcept nogil:
    """exp(x) for x <= 0. Results under about the smallest normal number are 0."""
    # Adding `shift` rounds to an integer and leaves the biased exponent in the low bits.
    cdef vec shift = splat(by_precision(12582912.0 + 127, 6755399441055744.0 + 1023))
    x = vmax(splat(by_precision(-88.0, -709.0)), x)
    cdef vec shifted = fma(x, splat(1.4426950408889634), shift)
    cdef vec n = shifted - shift
    cdef vec r = fma(n, splat(by_precision(-0.693359375, -0.6931471803691238)), x)
    r = fma(n, splat(by_precision(2.1219444005469057e-4, -1.9082149292705877e-10)), r)

    # Chebyshev fits of (exp(r) - 1 - r) / r^2 on |r| <= ln(2) / 2.
    cdef vec p
    if sizeof(real) == 4:
        p = splat(0.00139261836)
        p = fma(p, r, splat(0.00836317905))
        p = fma(p, r, splat(0.0416665546))
        p = fma(p, r, splat(0.16666577))
        p = fma(p, r, splat(0.5))
    else:
        p = splat(2.510038549551032e-08)
        p = fma(p, r, splat(2.7620088445409746e-07))
        p = fma(p, r, splat(2.7557268459997064e-06))
        p = fma(p, r, splat(2.4801521295954376e-05))
        p = fma(p, r, splat(0.00019841269863053618))
        p = fma(p, r, splat(0.0013888888917213717))
        p = fma(p, r, splat(0.008333333333330062))
        p = fma(p, r, splat(0.04166666666662413))
        p = fma(p, r, splat(0.16666666666666669))
        p = fma(p, r, splat(0.5000000000000001))
    p = fma(fma(p, r, splat(1)), r, splat(1))
    return p * to_exponent(shifted)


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
        series = (series + splat(2.0 / (2 * term + 1))) * squared
    return fma(exponent, splat(0.6931471805599453), fma(s, series, s + s))
