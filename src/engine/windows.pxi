# Frames with their context, for the frame loader.

def gather_windows(cnp.ndarray frames not None, const i64[:, ::1] picks not None, i64 left,
                   i64 right):
    """Return the window of rows around each pick: a row, and its utterance's first and last."""
    cdef Py_ssize_t i, count = picks.shape[0]
    if (frames.ndim != 2 or not cnp.PyArray_ISCARRAY(frames) or frames.dtype.hasobject
            or picks.shape[1] != 3 or not (0 <= left <= INT32_MAX and 0 <= right <= INT32_MAX)):
        raise ValueError("windows are gathered from a contiguous matrix of numbers")
    for i in range(count):
        if not 0 <= picks[i, 1] <= picks[i, 0] <= picks[i, 2] < frames.shape[0]:
            raise ValueError("a pick lies outside the frames")
    cdef size_t row_size = frames.shape[1] * cnp.PyArray_ITEMSIZE(frames)
    cdef cnp.ndarray out = pooled_array((count, left + right + 1, frames.shape[1]), frames.dtype)
    # A minibatch takes microseconds: less than waiting to get the GIL back would.
    cdef PyThreadState* paused = release_gil() if cnp.PyArray_NBYTES(out) > 16 << 20 else NULL
    kf_gather_windows(<uint8_t*>cnp.PyArray_DATA(frames), row_size, <const int64_t*>&picks[0, 0],
                      count, left, right, <uint8_t*>cnp.PyArray_DATA(out))
    if paused != NULL:
        take_gil(paused)
    return out
