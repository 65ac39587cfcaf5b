# cython: freethreading_compatible=True
"""The native core. One extension, so that the parts below inline into each other."""

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyBUF_WRITE, PyBuffer_FillInfo
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.exc cimport PyErr_CheckSignals
from cpython.memoryview cimport PyMemoryView_FromMemory
from cpython.pycapsule cimport PyCapsule_GetPointer
from cpython.pyport cimport PY_SSIZE_T_MAX
from cpython.ref cimport Py_DECREF, Py_INCREF, Py_XDECREF, PyObject
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_SET_ITEM
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from libc.math cimport fabs, isfinite
from libc.stdint cimport INT32_MAX, UINT32_MAX, int16_t, int32_t, int64_t
from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdio cimport snprintf
from libc.stdlib cimport calloc, free, malloc, realloc
from libc.string cimport memchr, memcmp, memcpy, memmove, memset, strchr, strlen, strrchr

import copy
import io
import math
import os
import struct
import warnings
from collections import namedtuple

import numpy as np

from kaldiio_fast.errors import CommandError, FormatError, Problem, located, place_name
from kaldiio_fast.errors import NoSuchChannel, SegmentsError, with_problem, without_secrets
from kaldiio_fast.importing import import_extra, serve_imports

cnp.import_array()

ctypedef long long i64

# Each folder uses only those above it.
include "kernels/kernels.pxi"

include "platform/memory.pxi"
include "platform/files.pxi"
include "platform/threads.pxi"
include "platform/atomics.pxi"
include "platform/python_lock.pxi"

include "bytes/buffer.pxi"
include "bytes/failure.pxi"
include "bytes/latency.pxi"
include "bytes/cursor.pxi"
include "bytes/source.pxi"
include "bytes/descriptors.pxi"
include "bytes/identity.pxi"
include "bytes/file.pxi"
include "bytes/file_object.pxi"
include "bytes/stream.pxi"
include "bytes/pages.pxi"
include "bytes/cache_parts.pxi"
include "bytes/cache.pxi"

include "records/kinds.pxi"
include "records/types.pxi"
include "records/line_ends.pxi"
include "records/header.pxi"
include "records/binary.pxi"
include "records/text.pxi"
include "records/text_cells.pxi"
include "records/wave.pxi"
include "records/flac.pxi"
include "records/extended.pxi"
include "records/arrays.pxi"
include "records/dlpack.pxi"
include "records/foreign.pxi"
include "records/mistaken.pxi"
include "records/record.pxi"
include "records/hints.pxi"
include "records/segment.pxi"
include "records/selection.pxi"
include "records/fill.pxi"
include "records/big_endian_rows.pxi"
include "records/encode.pxi"
include "records/encode_plain.pxi"

include "arkz/section.pxi"
include "arkz/block.pxi"
include "arkz/bare_arrays.pxi"
include "arkz/record.pxi"
include "arkz/segments.pxi"
include "arkz/write_record.pxi"
include "arkz/write.pxi"

include "index/strings.pxi"
include "index/location.pxi"
include "index/script.pxi"
include "index/place.pxi"
include "index/scpx.pxi"
include "index/scpx_write.pxi"
include "index/arrays.pxi"
include "index/key_index.pxi"
include "index/builder.pxi"
include "index/like_lines.pxi"
include "index/segments.pxi"
include "index/part.pxi"
include "index/words.pxi"

include "engine/detect.pxi"
include "engine/shapes.pxi"
include "engine/stages.pxi"
include "engine/audio_scale.pxi"
include "engine/options.pxi"
include "engine/memory.pxi"
include "engine/gate.pxi"
include "engine/archive_reader.pxi"
include "engine/scratch.pxi"
include "engine/stage_work.pxi"
include "engine/read_ahead.pxi"
include "engine/stretches.pxi"
include "engine/sounds.pxi"
include "engine/values.pxi"
include "engine/stream_reader.pxi"
include "engine/trusted_lengths.pxi"
include "engine/archives.pxi"
include "engine/evidence.pxi"
include "engine/table_reader.pxi"
include "engine/table_places.pxi"
include "engine/survey.pxi"
include "engine/table_views.pxi"
include "engine/side_table.pxi"
include "engine/frame_stages.pxi"
include "engine/keyed_stages.pxi"
include "engine/number_column.pxi"
include "engine/location_reader.pxi"
include "engine/one_record.pxi"
include "engine/worker_pool.pxi"
include "engine/stored_runs.pxi"
include "engine/prefetch.pxi"
include "engine/prefetch_table.pxi"
include "engine/prefetch_stream.pxi"
include "engine/masking.pxi"
include "engine/fill_pool.pxi"
include "engine/fill_jobs.pxi"
include "engine/stack_job.pxi"
include "engine/ahead_jobs.pxi"
include "engine/listing_job.pxi"
include "engine/windows.pxi"


def use_vector_code(bint wanted, bint avx512=True):
    """Turn the vector kernels on, where the processor has them, or off. Return the new state."""
    cdef int widest = KF_WITH_AVX512 if avx512 else KF_WITH_AVX2
    return kf_use_vector(widest if wanted else KF_PORTABLE) != KF_PORTABLE


def vector_code_in_use(bint avx512=False):
    """Return whether the vector kernels are on, or with `avx512`, whether those forms are."""
    return kf_vector >= (KF_WITH_AVX512 if avx512 else KF_WITH_AVX2)


use_vector_code(os.environ.get("KALDIIO_FAST_PORTABLE", "0") in ("", "0"))
