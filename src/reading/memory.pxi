# A pool of memory for the arrays that workers fill. Faulting in fresh pages costs more than
# decoding a record, so while workers run, the memory of arrays that have been freed is used again.

cdef enum:
    POOLED_FROM = 32 << 10
    SIZE_CLASSES = 256
    CLASSES_OVER = 3  # how many sizes up a spare block is still taken
    POOL_TRIMMED_ABOVE = 16 << 20
    POOL_LIMIT = 256 << 20


cdef struct Memory:
    uint8_t* data
    int size_class  # -1 if it is not to be pooled


cdef Mutex pool_lock  # guards the three below, and is locked across a fork
cdef uint8_t* spare_blocks[SIZE_CLASSES]  # lists, linked through each block's first bytes
cdef size_t pooled_bytes = 0
cdef int pool_users = 0


cdef inline size_t class_size(int size_class) noexcept nogil:
    """Return the bytes in a block of this class. There are eight classes to each doubling."""
    return <size_t>(8 + size_class % 8) * (POOLED_FROM // 8) << (size_class // 8)


cdef inline uint8_t* pop_spare(int size_class) noexcept nogil:
    global pooled_bytes
    cdef uint8_t* block = spare_blocks[size_class]
    if block != NULL:
        spare_blocks[size_class] = (<uint8_t**>block)[0]
        pooled_bytes -= class_size(size_class)
    return block


cdef void trim_pool(size_t keep) noexcept nogil:
    """Free spare blocks until at most `keep` bytes are left. The caller has `pool_lock`."""
    cdef int size_class
    for size_class in range(SIZE_CLASSES):
        while pooled_bytes > keep and spare_blocks[size_class] != NULL:
            free(pop_spare(size_class))


cdef Memory take_memory(size_t size) noexcept nogil:
    """Return at least `size` bytes, from the pool if possible. `data` is NULL on failure."""
    if not POOLED_FROM <= size <= POOL_LIMIT // 2:
        return Memory(<uint8_t*>malloc(max(size, <size_t>1)), -1)
    cdef int fitting = 0, size_class
    cdef uint8_t* block = NULL
    while class_size(fitting) < size:
        fitting += 8 if class_size(fitting + 8) <= size else 1
    lock(&pool_lock)
    for size_class in range(fitting, fitting + CLASSES_OVER + 1):
        block = pop_spare(size_class)
        if block != NULL:
            break
    else:
        size_class = fitting
        trim_pool(max(<size_t>POOL_TRIMMED_ABOVE, 4 * size))
    unlock(&pool_lock)
    if block == NULL:
        block = <uint8_t*>malloc(class_size(fitting))
        if block != NULL:
            prefer_huge_pages(block, class_size(fitting))
    return Memory(block, size_class)


cdef void give_back(Memory* memory) noexcept nogil:
    """Put memory into the pool if workers are running and there is room, or else free it."""
    global pooled_bytes
    if memory.data != NULL and memory.size_class >= 0:
        lock(&pool_lock)
        if pool_users and pooled_bytes < POOL_LIMIT:
            (<uint8_t**>memory.data)[0] = spare_blocks[memory.size_class]
            spare_blocks[memory.size_class] = memory.data
            pooled_bytes += class_size(memory.size_class)
            memory.data = NULL
        unlock(&pool_lock)
    free(memory.data)
    memory.data = NULL


cdef void count_pool_user(int change) noexcept nogil:
    """Count a worker in or out. The pool is emptied when the last one leaves."""
    global pool_users
    lock(&pool_lock)
    pool_users += change
    if not pool_users:
        trim_pool(0)
    unlock(&pool_lock)


cdef void lock_pool() noexcept nogil:
    lock(&pool_lock)


cdef void unlock_pool() noexcept nogil:
    unlock(&pool_lock)


cdef void adopt_pool_after_fork() noexcept nogil:
    global pool_users
    pool_users = 0
    unlock_pool()


init_mutex(&pool_lock, NULL)
around_fork(lock_pool, unlock_pool, adopt_pool_after_fork)


@cython.final
cdef class ArrayMemory:
    """The base object of an array, which gives its memory back once the last view is gone."""

    cdef Memory memory

    def __dealloc__(self):
        give_back(&self.memory)


cdef cnp.ndarray adopt_memory(Memory* memory, const Shape* shape):
    """Return an array that takes over the memory."""
    cdef ArrayMemory base = ArrayMemory.__new__(ArrayMemory)
    base.memory = memory[0]
    memory.data = NULL
    cdef cnp.ndarray array = new_array(shape, base.memory.data)
    cnp.set_array_base(array, base)
    return array


def pooled_array(tuple shape not None, cnp.dtype dtype not None):
    """Like `numpy.empty`, for numbers."""
    cdef cnp.npy_intp size = math.prod(shape) * dtype.itemsize
    if size < POOLED_FROM:
        return np.empty(shape, dtype)
    cdef Memory memory = take_memory(size)
    if memory.data == NULL:
        raise MemoryError(f"cannot allocate {size} bytes")
    cdef Shape flat
    flat.rows, flat.cols, flat.ndim, flat.type = size, 1, 1, cnp.NPY_UINT8
    return adopt_memory(&memory, &flat).view(dtype).reshape(shape)
