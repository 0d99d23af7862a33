# The loops behind the noise floor: nudging a tensor, and setting errors against the floor.

from libc.float cimport DBL_MAX, FLT_MAX
from libc.math cimport INFINITY, fabsf
from libc.stdint cimport int32_t, uint32_t

ctypedef fused real:
    float
    double


cdef inline real magnitude_of(real x) noexcept nogil:
    if real is float:
        return fabsf(x)
    else:
        return fabs(x)


cdef inline float uniform(uint32_t counter) noexcept nogil:
    """A hash of the counter, spread evenly over [-1, 1)."""
    counter = (counter ^ counter >> 16) * 0x9E3779B1u
    counter = (counter ^ counter >> 15) * 0x85EBCA77u
    counter = (counter ^ counter >> 13) * 0xC2B2AE3Du
    return <float><int32_t>counter * <float>(1.0 / 2147483648.0)


def nudge(const real[::1] x, real[::1] out, real relative, real absolute, real low, real high, uint32_t seed):
    cdef Py_ssize_t i
    cdef real moved, share, half = 0.5
    with nogil:
        for i in range(x.shape[0]):
            share = uniform(<uint32_t>i + seed)
            moved = x[i] + (
                (share + (half if share >= 0 else -half)) * relative * magnitude_of(x[i]) + share * absolute
            )
            out[i] = moved if (x[i] >= low) & (magnitude_of(moved) <= high) else x[i]


def error_and_floor(
    const real[::1] actual, const real[::1] expected, const real[::1] spread,
    real relative, real growth, real absolute, real tiny, real mask, real[::1] error, real[::1] floor,
):
    cdef real top, a, b, e, f, endless = INFINITY, nothing = 0
    cdef bint skip, finite
    cdef Py_ssize_t i
    if real is float:
        top = FLT_MAX
    else:
        top = DBL_MAX
    with nogil:
        for i in range(actual.shape[0]):
            a, b = actual[i], expected[i]
            e = magnitude_of(a - b)
            f = (spread[i] if spread[i] <= top else nothing) + relative * magnitude_of(b)
            f = growth * f + absolute + (tiny if magnitude_of(b) < tiny else nothing)
            finite = magnitude_of(b) <= top
            skip = (a < mask) & (b < mask)
            e = e if e <= top else endless
            error[i] = nothing if skip | (a == b) | ((a != a) & (b != b)) else e
            floor[i] = f if finite & (not skip) else nothing


def channel_sums(const real[:, :, ::1] x, double[::1] energy, double[::1] peak):
    cdef Py_ssize_t outer, c, i, j, inner = x.shape[2]
    cdef double squares[LANES]
    cdef double largest[LANES]
    cdef double v
    cdef const real* row
    cdef double* sums = &energy[0]  # a loop over plain pointers is vectorized
    cdef double* peaks = &peak[0]
    with nogil:
        for outer in range(x.shape[0]):
            if inner == 1:
                row = &x[outer, 0, 0]
                for c in range(x.shape[1]):
                    v = row[c]
                    sums[c] += v * v
                for c in range(x.shape[1]):
                    v = row[c]
                    peaks[c] = v if v > peaks[c] else peaks[c]
                continue
            for c in range(x.shape[1]):
                row = &x[outer, c, 0]
                for j in range(LANES):
                    squares[j] = largest[j] = 0
                for i in range(inner // LANES):
                    for j in range(LANES):
                        v = row[i * LANES + j]
                        squares[j] += v * v
                        largest[j] = v if v > largest[j] else largest[j]
                for i in range(inner - inner % LANES, inner):
                    v = row[i]
                    squares[0] += v * v
                    largest[0] = max(largest[0], v)
                energy[c] += total(squares)
                for j in range(LANES):
                    peak[c] = max(peak[c], largest[j])
