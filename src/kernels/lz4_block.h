/* The LZ4 block format. The lz4 package compresses, but it cannot decode without the GIL into
 * memory of ours. */
#ifndef KF_LZ4_BLOCK_H
#define KF_LZ4_BLOCK_H

#include "cpu.h"

enum { KF_LZ4_SLACK = 64, KF_LZ4_EXPANSION = 255 /* at most */ };

/* Returns the decoded size, or -1 if the block is malformed or decodes to more than `capacity`.
 * It may scribble on KF_LZ4_SLACK bytes past `capacity`. */
ptrdiff_t kf_lz4_decode(const uint8_t *block, size_t size, uint8_t *out, size_t capacity);

/* The same, and faster on a short block that more memory follows: `readable` bytes in all. */
ptrdiff_t kf_lz4_decode_within(const uint8_t *block, size_t size, size_t readable, uint8_t *out,
                               size_t capacity);

/* Roughly the bytes that LZ4 would save on `data`, at a fraction of the cost. It stops once they
 * exceed `enough`. With `hurry`, it looks only for long repeats. */
size_t kf_lz4_saving(const uint8_t *data, size_t size, size_t enough, int hurry);

/* A short match saves a byte or two, and takes as long to decode as any other. This copies a sound
 * `block` of `plain` to `out` with such matches as literals, and returns the new size. The block
 * grows by at most `*allowance` bytes, which are taken from it. */
size_t kf_lz4_drop_short_matches(const uint8_t *block, size_t size, const uint8_t *plain,
                                 size_t *allowance, uint8_t *out);

#endif
