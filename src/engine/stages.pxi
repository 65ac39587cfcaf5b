# Stages: what changes a record after `fill`, on the worker that read it.

cdef enum:
    MAX_STAGES = 16


cdef struct Shape:
    i64 rows
    i64 cols
    int ndim
    int type
    int width


cdef inline i64 bytes_in(const Shape* shape) noexcept nogil:
    return shape.rows * shape.cols * shape.width


cdef class Stage:
    """Calling a stage with a value and its key gives the changed value.

    A `native` one also has the three methods below, which run without the GIL in place of the
    call. One written in Python has only the call, and so takes the GIL: a loader's workers
    call it on each value that the reader gives them.
    """

    cdef readonly bint native

    cdef int describe(self, Shape* shape, Failure* failure) noexcept nogil:
        """Turns the input's shape into the output's. Returns 1, or 0 to pass the record by."""
        return 0

    cdef Rows input_rows(self, Rows wanted, const Shape* given) noexcept nogil:
        return wanted

    cdef void apply(self, const Shape* given, Rows held, const uint8_t* values, Rows wanted,
                    uint8_t* out) noexcept nogil:
        """`values` are the `held` rows of the input, as `input_rows` asked."""

    def __call__(self, value, key):
        raise NotImplementedError


@cython.final
cdef class FloatCast(Stage):
    """`dtype=`: gives float arrays as float32 or float64."""

    cdef object dtype
    cdef int type

    def __cinit__(self, cnp.dtype dtype not None):
        self.native, self.dtype, self.type = True, dtype, dtype.num

    cdef int describe(self, Shape* shape, Failure* failure) noexcept nogil:
        if shape.type == self.type or shape.type not in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64):
            return 0
        shape.type, shape.width = self.type, type_width(self.type)
        return 1

    cdef void apply(self, const Shape* given, Rows held, const uint8_t* values, Rows wanted,
                    uint8_t* out) noexcept nogil:
        if self.type == cnp.NPY_FLOAT64:
            kf_widen_floats(<const float*>values, held.count * given.cols, <double*>out)
        else:
            kf_narrow_floats(<const double*>values, held.count * given.cols, <float*>out)

    def __call__(self, value, key):
        if isinstance(value, np.ndarray) and value.dtype.kind == "f":
            return value.astype(self.dtype, copy=False)
        return value


cdef struct NativeStages:
    int count
    void* items[MAX_STAGES]


@cython.final
cdef class Pipeline:
    """Native stages in order, as a reader runs them."""

    cdef NativeStages native
    cdef tuple stages

    def __cinit__(self, tuple stages not None):
        cdef Stage stage
        self.stages = stages
        for stage in stages:
            if not stage.native or self.native.count == MAX_STAGES:
                raise ValueError(f"a reader runs up to {MAX_STAGES} stages, all of them native")
            self.native.items[self.native.count] = <void*>stage
            self.native.count += 1


cdef inline object call_stages(tuple stages, value, key):
    for stage in stages:
        value = stage(value, key)
    return value
