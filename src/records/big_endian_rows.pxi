# For formats written in Python whose records are rows of big-endian 4-byte words.

def take_big_endian_rows(ByteStream stream not None, i64 row_size, i64 skipped,
                         cnp.ndarray out not None, i64 sentence=-1, i64 frame=0):
    """Fill `out` from the stream's next rows, each `row_size` words, from word `skipped` on.

    With a `sentence`, each row must start with that number and its frame number, as in a PFile.
    """
    if (out.ndim != 2 or not cnp.PyArray_ISCARRAY(out) or cnp.PyArray_ITEMSIZE(out) != 4
            or not 0 <= skipped <= row_size - out.shape[1] or not 0 < row_size <= INT32_MAX
            or (sentence >= 0 and row_size < 2)):
        raise ValueError("these rows do not fit the array")
    cdef Cursor* c = stream.enter()
    cdef uint8_t* target = <uint8_t*>cnp.PyArray_DATA(out)
    cdef i64 row, taken, done = 0, rows = out.shape[0], cols = out.shape[1]
    cdef int status = 0
    cdef PyThreadState* paused = pause(c)
    c.ahead = 8  # a PFile's reader looks at the next row's numbers
    while done < rows and status == 0:
        taken = min(rows - done, max(DECODE_CHUNK // (4 * row_size), 1))
        status = need(c, 4 * row_size * taken)
        for row in range(done, done + taken if status == 0 else 0):
            if sentence >= 0 and (load32(here(c), True) != sentence
                                  or load32(here(c) + 4, True) != frame + row):
                status = fail(c.failure, MALFORMED, tell(c), "the row is not numbered as frame "
                              "%lld of sentence %lld", frame + row, sentence)
                break
            kf_copy_swapped(here(c) + 4 * skipped, cols, target + 4 * cols * row)
            c.at += 4 * row_size
        done += taken
    resume(c, paused)
    stream.leave(status)
