"""The loops over a learned kernel's parameters: its warps, their derivative, and Adam's step.

A warp is a linear spline. The logs of its pieces' slopes are its parameters, smoothed with weights
that fall by the factor `decay` from one piece to the next, and times the piece's entry in `steps`.
Arrays are (parts, numbers, pieces), or lack the axes that they do not vary along.
"""

from libc.math cimport exp, sqrt

import numpy as np


cdef void smooth(const double* values, Py_ssize_t count, double decay, double* out) noexcept nogil:
    """out[j] is the sum of values[i] decay^|i - j|."""
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(count):
        total = out[i] = decay * total + values[i]
    total = 0
    for i in range(count - 1, -1, -1):
        out[i] += total
        total = decay * (total + values[i])


def warp_heights(
    const double[:, :, ::1] parameters, const double[:, :] log_scales,
    const double[:, ::1] start_rises, const double[:, ::1] steps, const double[::1] decays,
):
    """Each piece's rise, and the heights at the knots, of which the last repeats the one before."""
    cdef Py_ssize_t n_parts = parameters.shape[0], n_numbers = parameters.shape[1]
    cdef Py_ssize_t n_pieces = parameters.shape[2], part, number, piece
    found = np.empty((n_parts, n_numbers, n_pieces)), np.empty((n_parts, n_numbers, n_pieces + 2))
    cdef double[:, :, ::1] rises = found[0], heights = found[1]
    cdef double* own
    cdef double total, start
    cdef bint has_pieces
    with nogil:
        for part in range(n_parts):
            for number in range(n_numbers):
                own, total = &rises[part, number, 0], 0
                smooth(&parameters[part, number, 0], n_pieces, decays[part], own)
                # A single piece has its feature's scale, and needs no other.
                has_pieces = start_rises[number, 1] > 0
                for piece in range(n_pieces):
                    start = start_rises[number, piece]
                    own[piece] = start * exp(
                        log_scales[part, number] + has_pieces * steps[part, piece] * own[piece]
                    ) if start else 0
                    total += own[piece]
                # Near zero they keep their digits in float32.
                heights[part, number, 0] = -total / 2
                for piece in range(n_pieces):
                    heights[part, number, piece + 1] = heights[part, number, piece] + own[piece]
                heights[part, number, n_pieces + 1] = heights[part, number, n_pieces]
    return found


def pull_heights(
    const double[:, :, ::1] by_height, const double[:, :, ::1] rises, const double[:, ::1] steps,
    const double[::1] decays, double[:, :, ::1] by_parameter, double[:, :] by_log_scale,
):
    """From the derivatives in the heights, write those in the parameters and the scales' logs."""
    cdef Py_ssize_t n_pieces = rises.shape[2], part, number, piece
    cdef double[::1] by_slope = np.empty(n_pieces)
    cdef double beyond, total
    with nogil:
        for part in range(rises.shape[0]):
            for number in range(rises.shape[1]):
                beyond, total = by_height[part, number, n_pieces + 1], 0
                for piece in range(n_pieces - 1, -1, -1):
                    beyond += by_height[part, number, piece + 1]  # a piece lifts every later knot
                    by_slope[piece] = beyond * rises[part, number, piece]
                    total += by_slope[piece]
                    by_slope[piece] *= steps[part, piece] * (rises[part, number, 1] > 0)
                by_log_scale[part, number] = total
                smooth(&by_slope[0], n_pieces, decays[part], &by_parameter[part, number, 0])


def adam_step(
    double[::1] vector, const double[::1] gradient, const double[::1] start,
    const Py_ssize_t[::1] ends, const double[:, ::1] priors, double[::1] means, double[::1] squares,
    double momentum, double memory, double rate, double debiasing,
):
    """Go up the gradient, less that of the priors. `ends` cuts the vector into groups.

    A group has one size of step, an entry in `squares`, and a `Prior` as a row of `priors`.
    """
    cdef Py_ssize_t group, i, first = 0
    cdef double move, slope, total, size
    with nogil:
        for group in range(ends.shape[0]):
            total = 0
            for i in range(first, ends[group]):
                move = vector[i] - start[i]
                slope = gradient[i] - priors[group, 0] * move / (1 + move * move / priors[group, 2])
                means[i] += (1 - momentum) * (slope - means[i])
                total += slope * slope
            squares[group] += (1 - memory) * (total / (ends[group] - first) - squares[group])
            size = rate / (sqrt(squares[group] / debiasing) + priors[group, 1])
            for i in range(first, ends[group]):
                vector[i] += size * means[i]
            first = ends[group]
