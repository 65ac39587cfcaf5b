"""The native core. One extension, so that the parts below inline into each other."""

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyBUF_WRITE
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.exc cimport PyErr_CheckSignals
from cpython.memoryview cimport PyMemoryView_FromMemory
from cpython.ref cimport Py_DECREF, Py_INCREF, Py_XDECREF, PyObject
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_SET_ITEM
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from libc.errno cimport EAGAIN, EINTR, EMFILE, ENFILE, ENOENT, ESPIPE, errno
from libc.math cimport fabs, isfinite
from libc.stdint cimport INT32_MAX, int16_t, int32_t, int64_t
from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, malloc, realloc
from libc.string cimport memchr, memcmp, memcpy, memmove, memset, strlen, strrchr
from posix cimport fcntl, unistd
from posix.resource cimport RLIMIT_NOFILE, getrlimit, rlimit
from posix.time cimport CLOCK_REALTIME, clock_gettime, timespec
from posix.uio cimport iovec, preadv

from kernels cimport *
from system cimport *

import math
import os
import warnings

import numpy as np

from kaldiio_fast._errors import CommandError, FormatError, place_name

cnp.import_array()

ctypedef long long i64

# Bytes
include "base/buffer.pxi"
include "base/failure.pxi"
include "base/cursor.pxi"

# Describe: a record's header to its type and shape
include "parse/kinds.pxi"
include "blocks/section.pxi"
include "parse/header.pxi"
include "parse/binary.pxi"
include "parse/text.pxi"
include "parse/text_cells.pxi"
include "parse/wave.pxi"
include "parse/flac.pxi"
include "parse/extended.pxi"
include "parse/record.pxi"
include "blocks/block_record.pxi"
include "parse/table.pxi"

# Fill: its bytes into the caller's memory
include "read/selection.pxi"
include "read/fill.pxi"
include "read/values.pxi"
include "read/source.pxi"
include "read/rows.pxi"

# Locate: a key to a file and an offset
include "locate/location.pxi"
include "locate/script.pxi"
include "locate/strings.pxi"
include "locate/files.pxi"
include "locate/index.pxi"
include "locate/catalog.pxi"

# Workers
include "work/pool.pxi"
include "work/crew.pxi"
include "work/prefetch.pxi"
include "work/filler.pxi"

include "write/encode.pxi"
include "write/pieces.pxi"


def use_vector_code(bint wanted):
    """Turn the vector kernels on, where the processor has them, or off. Return the new state."""
    return bool(kf_use_vector(wanted))


def vector_code_in_use():
    return bool(kf_vector)


kf_use_vector(os.environ.get("KALDIIO_FAST_PORTABLE", "0") in ("", "0"))
