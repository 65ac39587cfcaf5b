/* The LZ4 block format. The lz4 package compresses, but it cannot decode without the GIL into
 * memory of ours. */
#ifndef KF_LZ4_BLOCK_H
#define KF_LZ4_BLOCK_H

#include "cpu.h"

enum { KF_LZ4_SLACK = 64, KF_LZ4_EXPANSION = 255 /* at most */ };

/* Returns the decoded size, or -1 if the block is malformed or decodes to more than `capacity`.
 * It may scribble on KF_LZ4_SLACK bytes past `capacity`. */
ptrdiff_t kf_lz4_decode(const uint8_t *block, size_t size, uint8_t *out, size_t capacity);

/* Roughly what LZ4 would shrink `data` to, at a fraction of the cost. At most `size`. */
size_t kf_lz4_estimate(const uint8_t *data, size_t size);

#endif
