# Profiles: the function that turns a metric m into a kernel value, with s = rate * m.

cdef enum Profile:
    IDENTITY
    POWER  # (s + offset) ^ exponent, for a whole exponent
    DECAY  # exp(-s)
    MATERN  # (1 + offset * r + exponent * s) * exp(-r), r = sqrt(s)
    RATIONAL  # (1 + s) ^ -exponent

PROFILES = {
    "identity": IDENTITY,
    "power": POWER,
    "decay": DECAY,
    "matern": MATERN,
    "rational": RATIONAL,
}

cdef struct Shape:
    Profile profile
    real rate
    real offset
    real exponent


cdef inline vec whole_power(vec base, Py_ssize_t exponent) noexcept nogil:
    cdef vec result = base if exponent & 1 else splat(1)
    while exponent > 1:
        exponent >>= 1
        base = base * base
        if exponent & 1:
            result = result * base
    return result


cdef inline void apply_profile(const Shape* shape, vec* values, Py_ssize_t count) noexcept nogil:
    cdef vec rate = splat(shape.rate)
    cdef vec offset = splat(shape.offset)
    cdef vec exponent = splat(shape.exponent)
    cdef vec s, r
    cdef Py_ssize_t i, degree
    if shape.profile == DECAY:
        rate = splat(-shape.rate)
        for i in range(count):
            values[i] = exp_nonpositive(rate * values[i])
    elif shape.profile == POWER:
        degree = <Py_ssize_t>shape.exponent
        for i in range(count):
            values[i] = whole_power(fma(rate, values[i], offset), degree)
    elif shape.profile == MATERN:
        for i in range(count):
            s = vmin(splat(1e6), rate * values[i])  # an infinite distance must give 0, not NaN
            r = vsqrt(s)
            values[i] = fma(exponent, s, fma(offset, r, splat(1))) * exp_nonpositive(splat(0) - r)
    elif shape.profile == RATIONAL:
        exponent = splat(-shape.exponent)
        for i in range(count):
            s = vmin(splat(by_precision(1e37, 1e307)), rate * values[i])
            values[i] = exponent * log1p_nonnegative(s)
        for i in range(count):
            values[i] = exp_nonpositive(values[i])
