# One record's way from a Python value into an archive: encode it, buffer it, and list it.

cdef class ArrayEncoder:
    """Encodes the values that need no decision. The subclass's `encode_other` gets the rest."""

    cdef public object kind
    cdef public object compression_method
    cdef public bint text
    cdef public bint swap
    cdef public bint takes_arrays  # they become Kaldi's objects, and no write function's
    cdef public bint is_plain_kind  # the values are scalars, lists or tokens
    cdef public int last_rank  # of the latest array, which tells what an `EmptyText` is
    cdef public bint guessed_vector  # an `EmptyText` came before any array

    cpdef tuple encode(self, value):
        """Return a value's bytes in parts, and the kind that is needed to read them, if any."""
        if self.takes_arrays and type(value) is np.ndarray and not self.guessed_vector:
            parts = self.encode_ordinary(value)
            if parts is not None:
                self.last_rank = (<cnp.ndarray>value).ndim
                return parts, None
        if self.is_plain_kind and type(value) is not Stored:
            return [encode_plain(value, self.kind, self.text, self.swap)], self.kind
        return self.encode_other(value)

    cdef list encode_ordinary(self, cnp.ndarray array):
        """Return the parts of an array that needs no conversion, or else None."""
        if self.text:
            if self.kind in (None, "int-vector") and is_flat(array, cnp.NPY_INT32, 1):
                return [format_integers(array)]
        elif self.compression_method is None:
            return encode_array(array, self.swap, self.kind)
        elif self.kind in (None, "matrix") and is_flat(array, cnp.NPY_FLOAT32, 2):
            if max(array.shape[0], array.shape[1]) <= INT32_MAX:
                return [compress_matrix(array, self.compression_method, self.swap)]
        return None


cdef class RecordSink:
    """The base of every format's writer. `listing` may be None."""

    cdef readonly OutputBuffer output
    cdef readonly ArrayEncoder encoder
    cdef Listing listing

    def __init__(self, OutputBuffer output not None, ArrayEncoder encoder not None,
                 Listing listing):
        self.output, self.encoder, self.listing = output, encoder, listing

    cpdef write(self, bytes key, value):
        raise NotImplementedError

    cdef int write_run(self, StoredRun run) except -1:
        raise NotImplementedError

    cdef int list_key(self, Line key, i64 address) except -1:
        if self.listing is None:
            return 0
        try:
            return self.listing.add_key(key, address)
        except BaseException:
            self.output.failed = True  # the archive has a record that its list may lack
            raise

    def list_written(self, bytes key not None, i64 address):
        """List a record whose bytes are in the output."""
        self.list_key(line_of(key), address)


# Kaldi writes four more bytes for an empty compressed matrix than it reads.
cdef bytes EMPTY_CM_SURPLUS = bytes(4)


cdef inline bint is_empty_compressed(first) except -1:
    return len(first) == 25 and first[:5] == b"\0BCM " and first[13:] == bytes(12)


cdef class ArkSink(RecordSink):
    """Writes an ark."""

    cdef bint owes_surplus

    cpdef write(self, bytes key, value):
        cdef list parts = self.encoder.encode(value)[0]
        # The surplus would spoil the next key, so it is written only at the archive's end.
        self.owes_surplus = is_empty_compressed(parts[0])
        if self.owes_surplus:
            parts = [parts[0][:-len(EMPTY_CM_SURPLUS)]]
        cdef i64 address = self.output.next_offset() + len(key) + 1
        self.output.write([key + b" ", *parts])
        self.list_key(line_of(key), address)

    cdef int write_run(self, StoredRun run) except -1:
        cdef i64 i, offset = self.output.next_offset()
        self.owes_surplus = False
        self.output.write([memoryview(run)])
        for i in range(run.count):
            self.list_key(run.key_at(i), offset + (run.object_at(i).at - run.records.data))
        return 0

    def write_surplus(self):
        """End the archive with the very bytes that Kaldi's would have."""
        if self.owes_surplus:
            self.output.write([EMPTY_CM_SURPLUS])


cdef enum:
    BATCH_SIZE = 128 << 10  # bytes of records that one thread compresses at a time


cdef class BlockSink(RecordSink):
    """Gathers records into blocks, and calls the subclass's `blocks_are_full` for each batch."""

    cdef list blocks
    cdef i64 batch_size

    def __cinit__(self):
        self.blocks = []

    cpdef write(self, bytes key, value):
        parts, kind = self.encoder.encode(value)
        self.add(BlockRecord(key, b"".join(parts), kind))  # a copy, since the array may change

    cdef int write_run(self, StoredRun run) except -1:
        cdef i64 i
        for i in range(run.count):
            self.add(BlockRecord(bytes_in_line(run.key_at(i)), bytes_in_line(run.object_at(i)),
                                 None))
        return 0

    cdef int add(self, BlockRecord record) except -1:
        cdef Py_ssize_t count = len(self.blocks)
        if not (count and (<NewBlock>self.blocks[count - 1]).add(record)):
            if self.batch_size >= BATCH_SIZE:
                self.blocks_are_full()
            self.blocks.append(NewBlock(record))
        self.batch_size += len(record.key) + len(record.data)
        return 0

    def take_blocks(self):
        """Return the blocks that have been gathered, and start anew."""
        blocks, self.blocks, self.batch_size = self.blocks, [], 0
        return blocks

    def list_block(self, NewBlock block not None, i64 address):
        """List the records of a block that is in the output. The first is at `address`."""
        cdef BlockRecord record
        for record in block.records:
            self.list_key(line_of(record.key), address)
            address += 1


cdef inline bytes bytes_in_line(Line line):
    return PyBytes_FromStringAndSize(<const char*>line.at, line.end - line.at)


cdef class WriterCore:
    """The part of a `TableWriter` that runs for each record. Any thread may write."""

    cdef readonly Lock lock
    cdef public RecordSink sink
    cdef public bint closed
    cdef public object error_once_closed
    cdef readonly i64 count  # of the records that were written
    cdef KeySet keys  # or None, where a key may come twice
    cdef int born_at_fork

    def __init__(self, bint unique_keys):
        self.lock, self.born_at_fork, self.error_once_closed = Lock(), fork_count, ValueError
        self.keys = KeySet() if unique_keys else None

    @property
    def is_inherited(self):
        """Whether this is a forked child's copy, which must leave the files alone."""
        return self.born_at_fork != fork_count

    def refuse_keys(self, KeySet earlier):
        """Refuse these keys too, unless a key may come twice."""
        if self.keys is not None:
            self.keys.earlier = earlier

    def allow_repeated_keys(self):
        self.keys = None

    cpdef check_usable(self):
        """Raise unless more can be written. The caller holds the lock."""
        cdef OutputBuffer output = self.sink.output
        if self.born_at_fork != fork_count:
            raise RuntimeError(f"{output.name} is being written by the parent process")
        if self.closed:
            raise self.error_once_closed(f"{output.name} is closed")
        if output.failed:
            raise OSError(f"{output.name}: an earlier write failed, so none can follow")

    def write(self, key, value):
        """Write one record. If it is refused, nothing is written and the writer stays usable."""
        cdef uint64_t code = 0
        with self.lock.turn():
            self.check_usable()
            try:
                stored_key = encode_key(key)
                if self.keys is not None:
                    code = self.keys.check_new(stored_key)
                self.sink.write(stored_key, value)
            except (FormatError, CommandError) as error:
                output = self.sink.output
                raise located(error, output.name, str(key), output.position) from None
            if self.keys is not None:
                self.keys.add(code)
            self.count += 1

    def write_run(self, StoredRun run not None):
        """Copy short records into an ark or a block archive as they are stored."""
        cdef i64 i
        with self.lock.turn():
            self.check_usable()
            try:
                for i in range(run.count if self.keys is not None else 0):
                    self.keys.add(self.keys.check_new(bytes_in_line(run.key_at(i))))
            except FormatError as error:
                raise located(error, self.sink.output.name) from None
            self.sink.write_run(run)
            self.count += run.count
