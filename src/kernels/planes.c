#include "planes.h"

KF_INLINE void kf_split_lane_loop(const uint8_t *restrict words, size_t count, int width, int lane,
                                  uint8_t *restrict out)
{
    if (width == 4)
        for (size_t i = 0; i < count; i++)
            out[i] = (uint8_t)(kf_load32(words + 4 * i) >> 8 * lane);
    else
        for (size_t i = 0; i < count; i++)
            out[i] = words[i * (size_t)width + (size_t)lane];
}
KF_TWO_FORMS(kf_split_lane, (const uint8_t *words, size_t count, int width, int lane, uint8_t *out),
             (words, count, width, lane, out))

KF_INLINE void join_lanes(const uint8_t *const *lanes, size_t first, size_t count, size_t width,
                          uint8_t *restrict words)
{
    const uint8_t *from[8];
    memcpy(from, lanes, width * sizeof *from);
    for (size_t i = first; i < count; i++)
        for (size_t lane = 0; lane < width; lane++)
            words[i * width + lane] = from[lane][i];
}

KF_INLINE uint64_t transpose_bits(uint64_t x)
{
    uint64_t t = (x ^ x >> 7) & 0x00AA00AA00AA00AA;
    x ^= t ^ t << 7;
    t = (x ^ x >> 14) & 0x0000CCCC0000CCCC;
    x ^= t ^ t << 14;
    t = (x ^ x >> 28) & 0x00000000F0F0F0F0;
    return x ^ t ^ t << 28;
}

void kf_split_bits(const uint8_t *lane, size_t size, uint8_t *planes)
{
    for (size_t n = 0; n < size; n++) {
        uint64_t bits = transpose_bits(kf_load64(lane + 8 * n));
        for (size_t b = 0; b < 8; b++)
            planes[b * size + n] = (uint8_t)(bits >> 8 * b);
    }
}

#if KF_X86
KF_AVX2 KF_INLINE void store_interleaved(__m256i *v, int count, uint8_t *out)
{
    kf_interleave(v, count);
    for (int i = 0; i < count; i++)
        _mm256_storeu_si256((__m256i *)out + i, v[i]);
}

KF_AVX2 static size_t join_four_lanes_avx2(const uint8_t *const *lanes, size_t count,
                                           uint8_t *words)
{
    const uint8_t *a = lanes[0], *b = lanes[1], *c = lanes[2], *d = lanes[3];
    size_t i = 0;
    for (; i + 32 <= count; i += 32) {
        __m256i v[4] = {KF_LOAD(a + i), KF_LOAD(b + i), KF_LOAD(c + i), KF_LOAD(d + i)};
        store_interleaved(v, 4, words + 4 * i);
    }
    return i;
}

/* Three rounds of swaps between vectors transpose 32 matrices of 8 x 8 bits at once. */
KF_AVX2 KF_INLINE void swap_bits(__m256i *v, int step, char mask)
{
    for (int b = 0; b < 8; b++)
        if (!(b & step)) {
            __m256i t = (_mm256_srli_epi64(v[b], step) ^ v[b + step]) & _mm256_set1_epi8(mask);
            v[b + step] ^= t;
            v[b] ^= _mm256_slli_epi64(t, step);
        }
}

KF_AVX2 static size_t join_bits_avx2(const uint8_t *const planes[8], size_t size, uint8_t *lane)
{
    size_t n = 0;
    for (; n + 32 <= size; n += 32) {
        __m256i v[8];
        for (int b = 0; b < 8; b++)
            v[b] = KF_LOAD(planes[b] + n);
        swap_bits(v, 1, 0x55);
        swap_bits(v, 2, 0x33);
        swap_bits(v, 4, 0x0F);
        store_interleaved(v, 8, lane + 8 * n);
    }
    return n;
}
#endif

void kf_join_lanes(const uint8_t *const *lanes, size_t count, int width, uint8_t *words)
{
    size_t first = 0;
#if KF_X86
    if (kf_vector && width == 4)
        first = join_four_lanes_avx2(lanes, count, words);
#endif
    if (width == 1)
        memcpy(words, lanes[0], count);
    else if (width == 2)
        join_lanes(lanes, 0, count, 2, words);
    else if (width == 4)
        join_lanes(lanes, first, count, 4, words);
    else
        join_lanes(lanes, 0, count, 8, words);
}

void kf_join_bits(const uint8_t *const planes[8], size_t size, uint8_t *lane)
{
    size_t n = 0;
#if KF_X86
    if (kf_vector)
        n = join_bits_avx2(planes, size, lane);
#endif
    for (; n < size; n++) {
        uint64_t bits = 0;
        for (size_t b = 0; b < 8; b++)
            bits |= (uint64_t)planes[b][n] << 8 * b;
        kf_store64(lane + 8 * n, transpose_bits(bits));
    }
}
