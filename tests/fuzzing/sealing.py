"""Mends the checksums of damaged files, so that fuzzing reaches what lies behind them."""

import struct

from kaldiio_fast._core import crc32c


def varint(number):
    digits = bytearray()
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    return bytes([*digits, number])


def section(tag, table, payload_size=0):
    head = struct.pack("<4sIQI", tag, len(table), payload_size, crc32c(table))
    return head + struct.pack("<I", crc32c(head)) + table


def seal_arkz(data):
    data, at = bytearray(data), 0
    while at + 24 <= len(data):
        if data.startswith(b"\x89ARKZ", at):
            at += 8
            continue
        table_size, payload_size = struct.unpack_from("<IQ", data, at + 4)
        table, payload = at + 24, at + 24 + table_size
        if payload > len(data):
            break
        if data.startswith(b"KZB", at) and table_size >= 11:
            pieces, piece = struct.unpack_from("<I", data, table + 7)[0], payload
            for entry in range(table + 11, min(table + 11 + 8 * pieces, payload - 7), 8):
                (size,) = struct.unpack_from("<I", data, entry)
                struct.pack_into("<I", data, entry + 4, crc32c(data[piece : piece + size]))
                piece += size
        struct.pack_into("<I", data, at + 16, crc32c(data[table:payload]))
        struct.pack_into("<I", data, at + 20, crc32c(data[at : at + 20]))
        at = payload + payload_size
    return bytes(data)


def seal_scpx(data):
    data = bytearray(data.ljust(92, b"\0"))
    keys, _, table_size, width, _, buckets, seal = struct.unpack_from("<QqQ4I", data, 24)
    struct.pack_into("<Q", data, 16, len(data))
    struct.pack_into("<I", data, 84, crc32c(data[92 : 92 + table_size]))
    struct.pack_into("<I", data, 88, crc32c(data[:88]))

    def mend(at, size):
        if at + size <= len(data):
            check = crc32c(data[at + 4 : at + size]) + seal + at
            struct.pack_into("<I", data, at, check % 2**32)

    rows_end = min(92 + table_size + keys * (40 + width), len(data))
    for at in range(92 + table_size, rows_end, 40 + width):
        if at + 48 <= len(data):
            key_size, extra_size, long_text = struct.unpack_from("<HHQ", data, at + 36)
            if key_size + extra_size > width:
                mend(long_text, 4 + key_size + extra_size)
        mend(at, 40 + width)
    for at in range(rows_end, min(rows_end + 64 * buckets, len(data)), 64):
        mend(at, 64)
    return bytes(data)


def as_block(piece, width, floats):
    """A block of one vector, whose values are that one piece."""
    piece, head = piece.ljust(floats // 256 + 1, b"\0"), b"\0BFV \4" + struct.pack("<i", floats)
    table = struct.pack("<BHIIII", width, 1, 4 * floats, 1, len(piece), crc32c(piece))
    table += bytes([2, 0, 1, len(head)]) + varint(4 * floats) + b"k" + head
    return section(b"KZB1", table, len(piece)) + piece


def _masked(data):
    crc = crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def as_tfrecord(example):
    length = struct.pack("<Q", len(example))
    return length + _masked(length) + example + _masked(example)
