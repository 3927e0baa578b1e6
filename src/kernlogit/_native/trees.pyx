"""Complete binary trees on binned features: growing one, and summing the leaves of many.

Node i has the children 2i + 1 and 2i + 2. A row goes to the second if its bin of the node's
feature is in the node's set, which has a bit for each of the 256 bins.
"""

cimport cython
from cython.parallel cimport prange
from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memcpy, memset

import numpy as np

cdef enum:
    BINS = 256
    SET_BYTES = 32
    SPARE_BINS = 2  # after a feature's histograms
    ROWS_AT_ONCE = 128  # they pass through one tree together, so their loads overlap

cdef struct Search:
    int n_bins
    int n_sums  # in a bin: the curvature, then a residual for each column of scores
    bint is_ordered
    double ridge


cdef inline bint contains(const uint8_t* members, int item) noexcept nogil:
    return members[item >> 3] >> (item & 7) & 1


cdef inline double fall(const double* sums, int n_sums, double ridge) noexcept nogil:
    """Twice the fall in loss from a Newton step on rows with these sums."""
    cdef double squares = 0
    cdef int k
    for k in range(1, n_sums):
        squares += sums[k] * sums[k]
    return squares / (sums[0] + ridge)


cdef void order_levels(const double* histogram, Search search, int* order) noexcept nogil:
    """Sort levels by their Newton step in the column of scores that they differ most in."""
    cdef double keys[BINS]
    cdef double spread, widest = -1, key
    cdef const double* sums
    cdef int k, column = 1, item, place
    for k in range(1, search.n_sums if search.n_sums > 2 else 1):
        spread = 0
        for item in range(search.n_bins):
            sums = histogram + item * search.n_sums
            spread += sums[k] * sums[k] / (sums[0] + search.ridge)
        if spread > widest:
            widest, column = spread, k
    for item in range(search.n_bins):
        sums = histogram + item * search.n_sums
        key = sums[column] / (sums[0] + search.ridge)
        place = item
        while place and keys[place - 1] > key:
            keys[place], order[place] = keys[place - 1], order[place - 1]
            place -= 1
        keys[place], order[place] = key, item


cdef inline double best_cut(
    const double* histogram, const int* order, int n_bins, int n_sums, double ridge, double* spare,
    int* cut,
) noexcept nogil:
    """The gain from parting the bins before the best place in their order. `spare` has two bins."""
    cdef double* below = spare
    cdef double* above = spare + n_sums
    cdef const double* sums
    cdef double unsplit, best = 0, gain
    cdef int place, k
    for k in range(n_sums):
        below[k] = above[k] = 0
    for place in range(n_bins):
        for k in range(n_sums):
            above[k] += histogram[place * n_sums + k]
    unsplit = fall(above, n_sums, ridge)
    for place in range(n_bins - 1):
        sums = histogram + order[place] * n_sums
        for k in range(n_sums):
            below[k] += sums[k]
            above[k] -= sums[k]
        gain = fall(below, n_sums, ridge) + fall(above, n_sums, ridge) - unsplit
        if gain > best + 1e-9:  # an empty bin changes it only by rounding
            best, cut[0] = gain, place + 1
    return best


cdef double best_split(
    const double* histogram, Search search, double* spare, uint8_t* members
) noexcept nogil:
    """Write the best set of one feature's bins, and return its gain."""
    cdef int order[BINS]
    cdef double pair[4]
    cdef double gain
    cdef int place, cut = BINS
    if search.is_ordered:
        for place in range(search.n_bins):
            order[place] = place
    else:
        order_levels(histogram, search, order)
    if search.n_sums == 2:  # as a constant, it keeps the sums in registers
        gain = best_cut(histogram, order, search.n_bins, 2, search.ridge, pair, &cut)
    else:
        gain = best_cut(histogram, order, search.n_bins, search.n_sums, search.ridge, spare, &cut)
    memset(members, 0, SET_BYTES)
    if search.is_ordered and cut < BINS:
        memset(members + (cut >> 3), 0xFF, SET_BYTES - (cut >> 3))
        members[cut >> 3] = <uint8_t>(0xFF << (cut & 7))
    elif not search.is_ordered:
        for place in range(cut, search.n_bins):
            members[order[place] >> 3] |= 1 << (order[place] & 7)
    return gain


cdef void add_rows(
    const uint8_t* bins, const int32_t* rows, const int32_t* nodes, Py_ssize_t count,
    const double* sides, Search search, double* histograms,
) noexcept nogil:
    cdef Py_ssize_t i
    cdef double* sums
    cdef double curvature, residual
    cdef int k
    if search.n_sums == 2:
        for i in range(count):
            sums = histograms + 2 * (nodes[i] * search.n_bins + bins[rows[i]])
            curvature, residual = sides[2 * rows[i]], sides[2 * rows[i] + 1]
            sums[0] += curvature
            sums[1] += residual
        return
    for i in range(count):
        sums = histograms + search.n_sums * (nodes[i] * search.n_bins + bins[rows[i]])
        for k in range(search.n_sums):
            sums[k] += sides[<Py_ssize_t> search.n_sums * rows[i] + k]


cdef void subtract_siblings(
    double* histograms, const int32_t* counts, int first, Py_ssize_t size
) noexcept nogil:
    """Of two siblings only the smaller was summed. The other has the rest of their parent."""
    cdef Py_ssize_t j, summed, other, parent
    for parent in range(first // 2, first):
        summed = 2 * parent + 1 + (counts[2 * parent + 2] < counts[2 * parent + 1])
        other = 4 * parent + 3 - summed
        for j in range(size):
            histograms[other * size + j] = (
                histograms[parent * size + j] - histograms[summed * size + j]
            )


@cython.auto_pickle(False)
cdef class Grower:
    """`bins` is (features, rows). The first `n_ordered` features are split at a threshold."""

    cdef const uint8_t[:, ::1] bins
    cdef int32_t[::1] sizes, rows, row_nodes
    cdef double[:, ::1] histograms  # for each candidate feature, of (nodes, bins, sums)
    cdef int n_ordered, depth
    cdef double ridge

    def __init__(
        self, bins, int n_ordered, int n_candidates, int n_scores, int depth, double ridge
    ):
        self.bins, self.n_ordered, self.depth = bins, n_ordered, depth
        self.ridge = ridge
        sizes = self.sizes = bins.max(axis=1).astype(np.int32) + 1
        self.rows, self.row_nodes = np.empty((2, bins.shape[1] + 1), np.int32)
        n_bins = (np.max(sizes) << depth) + SPARE_BINS
        self.histograms = np.empty((n_candidates, n_bins * (1 + n_scores)))

    def grow(self, const double[:, ::1] sides, const int32_t[::1] candidates, int n_threads):
        """Return each node's feature and set, and each row's leaf.

        `sides` has the curvature and residuals of the leading rows. The others only follow.
        """
        cdef int n_nodes = (1 << self.depth) - 1, n_candidates = candidates.shape[0]
        found = np.zeros(n_nodes, np.int32), np.zeros((n_nodes, SET_BYTES), np.uint8)
        ends = np.zeros(self.bins.shape[1], np.int32)
        cdef int32_t[::1] features = found[0], nodes = ends
        cdef int32_t[::1] counts = np.zeros(2 * n_nodes + 1, np.int32)
        cdef uint8_t[:, ::1] sets = found[1]
        cdef double[:, ::1] gains = np.empty((n_candidates, n_nodes))
        cdef uint8_t[:, :, ::1] tried = np.empty((n_candidates, n_nodes, SET_BYTES), np.uint8)
        cdef Py_ssize_t i, count
        cdef int level, first, place, node, best
        with nogil:
            for level in range(self.depth):
                first = (1 << level) - 1
                count = self.list_smaller_siblings(&nodes[0], &counts[0], sides.shape[0], level)
                for place in prange(n_candidates, schedule="dynamic", num_threads=n_threads):
                    self.try_feature(
                        candidates[place], &sides[0, 0], sides.shape[1], count, &counts[0], first,
                        &self.histograms[place, 0], &gains[place, 0], &tried[place, 0, 0],
                    )
                for node in range(first, 2 * first + 1):
                    best = 0
                    for place in range(n_candidates):
                        best = place if gains[place, node] > gains[best, node] else best
                    features[node] = candidates[best]
                    memcpy(&sets[node, 0], &tried[best, node, 0], SET_BYTES)
                for i in prange(nodes.shape[0], schedule="static", num_threads=n_threads):
                    nodes[i] = 2 * nodes[i] + 1 + contains(
                        &sets[nodes[i], 0], self.bins[features[nodes[i]], i]
                    )
        return *found, ends - n_nodes

    cdef Py_ssize_t list_smaller_siblings(
        self, const int32_t* nodes, int32_t* counts, Py_ssize_t n_rows, int level
    ) noexcept nogil:
        """List the rows that are to be summed at this level, and return their number."""
        cdef int32_t* rows = &self.rows[0]
        cdef int32_t* row_nodes = &self.row_nodes[0]
        cdef Py_ssize_t i, count = 0
        cdef int node, second
        # A sample of the rows tells the smaller sibling well enough.
        for i in range(0, n_rows, 13):
            counts[nodes[i]] += 1
        for i in range(n_rows):
            node = nodes[i]
            rows[count], row_nodes[count] = i, node
            second = node + (node & 1)  # of the two siblings
            count += level == 0 or (node == second) == (counts[second] < counts[second - 1])
        return count

    cdef void try_feature(
        self, int feature, const double* sides, int n_sums, Py_ssize_t count,
        const int32_t* counts, int first, double* histograms, double* gains, uint8_t* sets,
    ) noexcept nogil:
        """Its best split in each node of the level that starts at the node `first`."""
        cdef Search search = Search(
            self.sizes[feature], n_sums, feature < self.n_ordered, self.ridge
        )
        cdef Py_ssize_t size = search.n_bins * n_sums, node
        memset(histograms + first * size, 0, (first + 1) * size * sizeof(double))
        add_rows(
            &self.bins[feature, 0], &self.rows[0], &self.row_nodes[0], count, sides, search,
            histograms,
        )
        subtract_siblings(histograms, counts, first, size)
        for node in range(first, 2 * first + 1):
            gains[node] = best_split(
                histograms + node * size, search, histograms + (size << self.depth),
                sets + node * SET_BYTES,
            )


cdef void add_leaves(
    const uint8_t* bins, Py_ssize_t n_features, int n_rows, const int32_t* features,
    const int32_t* choices, const uint8_t* sets, int n_nodes, const float* values, int n_scores,
    double* out,
) noexcept nogil:
    """Of one tree, for a few rows."""
    cdef int nodes[ROWS_AT_ONCE]
    cdef int i, k, node
    for i in range(n_rows):
        nodes[i] = 0
    while nodes[0] < n_nodes:
        for i in range(n_rows):
            node = nodes[i]
            nodes[i] = 2 * node + 1 + contains(
                sets + SET_BYTES * choices[node], bins[i * n_features + features[node]]
            )
    for i in range(n_rows):
        for k in range(n_scores):
            out[i * n_scores + k] += values[(nodes[i] - n_nodes) * n_scores + k]


def add_values(
    const uint8_t[:, ::1] bins, const int32_t[:, ::1] features, const int32_t[:, ::1] choices,
    const uint8_t[:, ::1] sets, const float[:, :, ::1] values, double[:, ::1] out, int n_threads,
):
    """Add each tree's leaf to `out`. `bins` is (rows, features); `choices` index `sets`."""
    cdef Py_ssize_t first, tree, n_rows = bins.shape[0], step = ROWS_AT_ONCE
    for first in prange(0, n_rows, step, nogil=True, schedule="static", num_threads=n_threads):
        for tree in range(features.shape[0]):
            add_leaves(
                &bins[first, 0], bins.shape[1], min(step, n_rows - first), &features[tree, 0],
                &choices[tree, 0], &sets[0, 0], features.shape[1], &values[tree, 0, 0],
                values.shape[2], &out[first, 0],
            )
