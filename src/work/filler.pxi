# Workers that decode records straight into arrays that a loader has laid out.

cdef struct Task:  # in rows
    i64 position
    i64 first
    i64 count
    i64 target
    i64 pad_start
    i64 pad_end


@cython.final
cdef class Order:
    """Tasks that fill one array. `fallback(number)` does any that the native code cannot.

    With no catalog, it does them all.
    """

    cdef Catalog catalog
    cdef const i64[:, ::1] tasks
    cdef cnp.ndarray out
    cdef object fallback
    cdef object error
    cdef i64 error_number
    cdef uint8_t* data
    cdef int type
    cdef int width
    cdef i64 cols
    cdef Request request
    cdef uint64_t pad
    cdef i64 claimed
    cdef i64 finished
    cdef void* following

    def __init__(self, Catalog catalog, const i64[:, ::1] tasks not None,
                 cnp.ndarray out not None, cols, bytes pad not None, fallback):
        cdef Py_ssize_t i
        cdef const Task* task
        if out.ndim != 2 or not cnp.PyArray_ISCARRAY(out) or tasks.shape[1] != 6:
            raise ValueError("an order needs a contiguous matrix, and six numbers for each task")
        self.catalog, self.tasks, self.out, self.fallback = catalog, tasks, out, fallback
        self.data, self.type = <uint8_t*>cnp.PyArray_DATA(out), cnp.PyArray_TYPE(out)
        self.width, self.cols = cnp.PyArray_ITEMSIZE(out), out.shape[1]
        if self.width > 8 or len(pad) != self.width:
            raise ValueError(f"values of type {out.dtype} cannot be batched")
        memcpy(&self.pad, <char*>pad, self.width)
        set_slices(&self.request, slice(None), cols)
        for i in range(tasks.shape[0]):
            task = <const Task*>&tasks[i, 0]
            if not (0 <= task.target <= task.target + task.count <= out.shape[0]
                    and 0 <= task.pad_start <= task.pad_end <= out.shape[0] and task.first >= 0):
                raise ValueError("a task lies outside its array")
            if catalog is not None:
                catalog.check_open()
                catalog.checked(task.position)

    cdef bint fill_natively(self, Reader* r, const Task* task) noexcept nogil:
        cdef Place place
        cdef Header h
        cdef Selection s
        cdef Request request = self.request
        place_at(&self.catalog.index, task.position, &place)
        request.range = place.location.range
        request.slices[0].start, request.slices[0].stop = task.first, task.first + task.count
        r.settings = self.catalog._options.settings
        cdef bint done = (
            describe_place(&self.catalog.index, r, &place, &h) == 0 and is_array(&h) and not h.cut
            and select(r, &h, &request, &s) == 0 and h.type == self.type
            and s.rows.count == task.count and s.cols.count == self.cols
            and fill(r, &h, &s, self.data + task.target * self.cols * self.width) == 0)
        leave_place(r)
        r.failure.fault = NO_FAULT
        return done

    cdef void fall_back(self, i64 number) noexcept with gil:
        try:
            self.fallback(number)
        except BaseException as error:
            if self.error is None or number < self.error_number:
                self.error, self.error_number = error, number

    cdef void do(self, Reader* r, i64 number) noexcept nogil:
        cdef const Task* task = <const Task*>&self.tasks[number, 0]
        if self.catalog is None or not self.fill_natively(r, task):
            r.last_size = 0
            self.fall_back(number)
        cdef uint8_t* start = self.data + task.pad_start * self.cols * self.width
        cdef i64 done = self.width, size = (task.pad_end - task.pad_start) * self.cols * self.width
        if not self.pad:
            memset(start, 0, size)
        elif size:
            memcpy(start, &self.pad, self.width)
            while done < size:
                memcpy(start + done, start, min(done, size - done))
                done *= 2


@cython.final
cdef class Filler(Crew):
    cdef set orders  # keeps each alive until it has been waited for
    cdef void* first
    cdef void* last

    def __cinit__(self):
        self.orders = set()

    def submit(self, Order order not None):
        self.check_usable()
        if order.claimed or order in self.orders:
            raise ValueError("an order is filled once")
        self.orders.add(order)
        if not order.tasks.shape[0]:
            return
        pthread_mutex_lock(&self.lock)
        if self.first == NULL:
            self.first = <void*>order
        else:
            (<Order>self.last).following = <void*>order
        self.last = <void*>order
        pthread_mutex_unlock(&self.lock)
        pthread_cond_broadcast(&self.for_workers)

    cdef bint step(self, Reader* r) noexcept nogil:
        cdef void* order = self.first
        if order == NULL:
            self.sleep()
            return True
        cdef i64 number, start = (<Order>order).claimed, total = (<Order>order).tasks.shape[0]
        cdef i64 end = min(start + run_length(r), total)
        (<Order>order).claimed = end
        if end == total:
            self.first = (<Order>order).following
        pthread_mutex_unlock(&self.lock)
        r.file = NULL  # the last order's table may be gone
        for number in range(start, end):
            if not self.stopping:
                (<Order>order).do(r, number)
        pthread_mutex_lock(&self.lock)
        (<Order>order).finished = (<Order>order).finished + end - start
        if (<Order>order).finished == total:
            pthread_cond_signal(&self.for_consumer)
        return True

    def wait(self, Order order not None):
        """Return once the order is filled, or raise the error of its first task that failed."""
        cdef bint done = False
        while not done:
            self.check_usable()
            pthread_mutex_lock(&self.lock)
            done = order.finished == order.tasks.shape[0]
            pthread_mutex_unlock(&self.lock)
            if not done:
                with nogil:
                    pthread_mutex_lock(&self.lock)
                    if order.finished < order.tasks.shape[0]:
                        self.doze(SIGNAL_CHECK_MICROSECONDS)
                    pthread_mutex_unlock(&self.lock)
                PyErr_CheckSignals()
        self.orders.discard(order)
        error, order.error = order.error, None  # its traceback will hold the order
        if error is not None:
            raise error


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
    cdef PyThreadState* paused = PyEval_SaveThread() if cnp.PyArray_NBYTES(out) > 16 << 20 else NULL
    kf_gather_windows(<uint8_t*>cnp.PyArray_DATA(frames), row_size, <const int64_t*>&picks[0, 0],
                      count, left, right, <uint8_t*>cnp.PyArray_DATA(out))
    if paused != NULL:
        PyEval_RestoreThread(paused)
    return out
