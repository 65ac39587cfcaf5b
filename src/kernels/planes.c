#include "planes.h"

KF_INLINE void split_lanes(const uint8_t *restrict words, size_t count, size_t width,
                           size_t lane_step, uint8_t *restrict lanes)
{
    for (size_t i = 0; i < count; i++)
        for (size_t lane = 0; lane < width; lane++)
            lanes[lane * lane_step + i] = words[i * width + lane];
}

KF_INLINE void kf_split_lanes_loop(const uint8_t *words, size_t count, int width, size_t lane_step,
                                   uint8_t *lanes)
{
    if (width == 1)
        memcpy(lanes, words, count);
    else if (width == 2)
        split_lanes(words, count, 2, lane_step, lanes);
    else if (width == 4)
        split_lanes(words, count, 4, lane_step, lanes);
    else
        split_lanes(words, count, 8, lane_step, lanes);
}
KF_TWO_FORMS(kf_split_lanes,
             (const uint8_t *words, size_t count, int width, size_t lane_step, uint8_t *lanes),
             (words, count, width, lane_step, lanes))

KF_INLINE void kf_count_repeats_loop(const uint8_t *plane, size_t size, size_t stride,
                                     size_t *repeats)
{
    size_t total = 0;
    for (const uint8_t *at = plane + stride; plane + size - at >= 128; at += 128) {
        const uint8_t *before = at - 1, *above = at - stride;
        uint8_t equal = 0;
        for (size_t i = 0; i < 128; i++)
            equal += (at[i] == before[i]) | (at[i] == above[i]);
        total += equal;
    }
    *repeats = total;
}
KF_TWO_FORMS(kf_count_repeats, (const uint8_t *plane, size_t size, size_t stride, size_t *repeats),
             (plane, size, stride, repeats))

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

KF_AVX2 static void join_bits_avx2(const uint8_t *const planes[8], size_t size, uint8_t *lane)
{
    for (size_t next = 0; next < size; next += 32) {
        const size_t n = kf_min(next, size - 32); /* the last step overlaps the one before */
        __m256i v[8];
        for (int b = 0; b < 8; b++)
            v[b] = KF_LOAD(planes[b] + n);
        swap_bits(v, 1, 0x55);
        swap_bits(v, 2, 0x33);
        swap_bits(v, 4, 0x0F);
        store_interleaved(v, 8, lane + 8 * n);
    }
}

/* GFNI multiplies by a matrix of 8 x 8 bits, last row first. Given the identity, it transposes. */
KF_AVX512 static void join_bits_avx512(const uint8_t *const planes[8], size_t size, uint8_t *lane)
{
    const __m512i identity = _mm512_set1_epi64((long long)0x8040201008040201);
    for (size_t next = 0; next < size; next += 64) {
        const size_t n = kf_min(next, size - 64);
        __m512i v[8];
        for (int b = 0; b < 8; b++)
            v[7 - b] = kf_load512(planes[b] + n);
        kf_interleave_avx512(v, 8);
        for (int i = 0; i < 8; i++)
            _mm512_storeu_si512(lane + 8 * n + 64 * i,
                                _mm512_gf2p8affine_epi64_epi8(identity, v[i], 0));
    }
}

/* The steps of join_bits_avx2, backwards. Four rounds of interleaving undo its three. */
KF_AVX2 static size_t split_bits_avx2(const uint8_t *lane, size_t size, uint8_t *planes)
{
    size_t n = 0;
    for (; n + 32 <= size; n += 32) {
        __m256i v[8];
        for (int i = 0; i < 8; i++)
            v[i] = _mm256_loadu2_m128i((const __m128i *)(lane + 8 * n) + 8 + i,
                                       (const __m128i *)(lane + 8 * n) + i);
        for (int round = 0; round < 4; round++)
            kf_interleave_once(v, 8);
        swap_bits(v, 1, 0x55);
        swap_bits(v, 2, 0x33);
        swap_bits(v, 4, 0x0F);
        for (size_t b = 0; b < 8; b++)
            _mm256_storeu_si256((__m256i *)(planes + b * size + n), v[b]);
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

void kf_split_bits(const uint8_t *lane, size_t size, uint8_t *planes)
{
    size_t n = 0;
#if KF_X86
    if (kf_vector)
        n = split_bits_avx2(lane, size, planes);
#endif
    for (; n < size; n++) {
        uint64_t bits = transpose_bits(kf_load64(lane + 8 * n));
        for (size_t b = 0; b < 8; b++)
            planes[b * size + n] = (uint8_t)(bits >> 8 * b);
    }
}

void kf_join_bits(const uint8_t *const planes[8], size_t size, uint8_t *lane)
{
#if KF_X86
    if (kf_vector == KF_WITH_AVX512 && size >= 64) {
        join_bits_avx512(planes, size, lane);
        return;
    }
    if (kf_vector && size >= 32) {
        join_bits_avx2(planes, size, lane);
        return;
    }
#endif
    for (size_t n = 0; n < size; n++) {
        uint64_t bits = 0;
        for (size_t b = 0; b < 8; b++)
            bits |= (uint64_t)planes[b][n] << 8 * b;
        kf_store64(lane + 8 * n, transpose_bits(bits));
    }
}
