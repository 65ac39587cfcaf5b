/* Words to byte lanes, and lanes to bit planes: the orders in which LZ4 finds repeats. */
#ifndef KF_PLANES_H
#define KF_PLANES_H

#include "cpu.h"

void kf_split_lane(const uint8_t *words, size_t count, int width, int lane, uint8_t *out);
void kf_join_lanes(const uint8_t *const *lanes, size_t count, int width, uint8_t *words);

/* `size` bytes of each of eight planes stand for 8 * `size` bytes of a lane. Bit i of byte n of
 * plane b is bit b of the lane's byte 8n + i. */
void kf_split_bits(const uint8_t *lane, size_t size, uint8_t *planes);
void kf_join_bits(const uint8_t *const planes[8], size_t size, uint8_t *lane);

#if KF_X86
#define KF_LOAD(p) _mm256_loadu_si256((const __m256i *)(p))

/* Interleaves the bytes of 4 or 8 vectors. */
KF_AVX2 KF_INLINE void kf_interleave(__m256i *v, int count)
{
    __m256i next[8];
    for (int round = 1; round < count; round *= 2) {
        for (int i = 0; i < count / 2; i++) {
            next[2 * i] = _mm256_unpacklo_epi8(v[i], v[i + count / 2]);
            next[2 * i + 1] = _mm256_unpackhi_epi8(v[i], v[i + count / 2]);
        }
        for (int i = 0; i < count; i++)
            v[i] = next[i];
    }
    for (int i = 0; i < count / 2; i++) {
        v[i] = _mm256_permute2x128_si256(next[2 * i], next[2 * i + 1], 0x20);
        v[count / 2 + i] = _mm256_permute2x128_si256(next[2 * i], next[2 * i + 1], 0x31);
    }
}
#endif

#endif
