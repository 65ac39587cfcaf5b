#include "piece.h"

#include <math.h>

#include "lz4_block.h"
#include "planes.h"
#include "predict.h"

enum { CHUNK = 2048 }; /* words that go through every stage while they are in the first cache */

typedef struct {
    const uint8_t *data;
    size_t size; /* zeros follow */
} plane;

static const uint8_t ZEROS[CHUNK];

/* Bytes `first` to `first + count` of a plane, copied to `spare` only if its zeros start there. */
KF_INLINE const uint8_t *plane_bytes(plane p, size_t first, size_t count, uint8_t *spare)
{
    if (first + count <= p.size)
        return p.data + first;
    if (first >= p.size)
        return ZEROS;
    memcpy(spare, p.data + first, p.size - first);
    memset(spare + (p.size - first), 0, first + count - p.size);
    return spare;
}

KF_INLINE const uint8_t *lane_from_bits(const plane *planes, size_t first, size_t count,
                                        uint8_t *lane)
{
    uint8_t spare[8][CHUNK / 8];
    const uint8_t *bits[8];
    int any = 0;
    for (int b = 0; b < 8; b++) {
        bits[b] = plane_bytes(planes[b], first / 8, (count + 7) / 8, spare[b]);
        any |= bits[b] != ZEROS;
    }
    if (!any)
        return ZEROS;
    kf_join_bits(bits, (count + 7) / 8, lane);
    return lane;
}

static const char *take_plane(const uint8_t **at, const uint8_t *end, size_t full, uint8_t **work,
                              plane *out)
{
    uint64_t tag;
    if (!kf_take_varint(at, end, &tag) || tag >> 1 > (size_t)(end - *at))
        return "a plane runs past its end";
    *out = (plane){*at, tag >> 1};
    *at += out->size;
    if (tag & 1) {
        ptrdiff_t size = kf_lz4_decode(out->data, out->size, *work, full);
        if (size < 0)
            return "a plane is not valid LZ4";
        *out = (plane){*work, (size_t)size};
        *work += size;
    }
    return out->size > full ? "a plane is too long" : NULL;
}

#if KF_X86
KF_AVX2 KF_INLINE __m256i rank(__m256i x, int floats)
{
    return floats ? _mm256_xor_si256(x, _mm256_srli_epi32(_mm256_srai_epi32(x, 31), 1)) : x;
}

/* Joins four lanes and adds the row above in one pass, so that each word is stored once. */
KF_AVX2 KF_INLINE void join_and_sum(const uint8_t *const *lanes, size_t count, size_t stride,
                                    int floats, uint8_t *out)
{
    const uint8_t *a = lanes[0], *b = lanes[1], *c = lanes[2], *d = lanes[3];
    for (size_t i = 0; i < count; i += 32) {
        __m256i v[4] = {KF_LOAD(a + i), KF_LOAD(b + i), KF_LOAD(c + i), KF_LOAD(d + i)};
        kf_interleave(v, 4);
        for (int n = 0; n < 4; n++, out += 32) {
            __m256i odd = _mm256_srai_epi32(_mm256_slli_epi32(v[n], 31), 31);
            __m256i sum = _mm256_add_epi32(rank(KF_LOAD(out - 4 * stride), floats),
                                           _mm256_srli_epi32(v[n], 1) ^ odd);
            _mm256_storeu_si256((__m256i *)out, rank(sum, floats));
        }
    }
}

KF_AVX2 static void join_and_sum_avx2(const uint8_t *const *lanes, size_t count, size_t stride,
                                      int floats, uint8_t *out)
{
    if (floats)
        join_and_sum(lanes, count, stride, 1, out);
    else
        join_and_sum(lanes, count, stride, 0, out);
}
#endif

KF_INLINE void restore_words(kf_predictor predictor, const uint8_t *const *lanes, int width,
                             size_t stride, const uint8_t *bases, uint8_t *out, size_t first,
                             size_t count)
{
#if KF_X86
    if (kf_vector && width == 4 && predictor != KF_AS_IS && predictor != KF_EXPONENT_BASE &&
        stride >= 8 && first >= stride && count % 32 == 0) {
        join_and_sum_avx2(lanes, count, stride, predictor == KF_FLOAT_DIFFERENCE, out + 4 * first);
        return;
    }
#endif
    kf_join_lanes(lanes, count, width, out + first * (size_t)width);
    kf_unpredict(predictor, out, first, first + count, width, stride, bases);
}

const char *kf_planes_decode(const uint8_t *piece, size_t stored, int width, uint8_t *out,
                             size_t size, uint8_t *work)
{
    const kf_predictor predictor = piece[0];
    const size_t split = piece[1], stride = kf_load32(piece + 2), count = size / (size_t)width;
    const size_t exception_size = 4 + (size_t)width;
    if (!stride)
        return "its stride is impossible";
    const uint8_t *extra = piece + KF_PIECE_HEAD, *end = piece + stored;
    size_t exceptions = 0, extra_size = predictor == KF_EXPONENT_BASE ? 2 * stride : 0;
    if (predictor == KF_QUANTISED) {
        exceptions = end - extra >= 12 ? kf_load32(extra + 8) : 0;
        extra_size = 12 + exceptions * exception_size;
    }
    if (extra_size > (size_t)(end - extra))
        return "its head runs past its end";
    const double step = predictor == KF_QUANTISED ? kf_double_of(kf_load64(extra)) : 1;
    if (!(step > 0 && isfinite(step)))
        return "its step is impossible";

    plane planes[8][8];
    const uint8_t *at = extra + extra_size;
    for (int lane = 0; lane < width; lane++)
        for (int bitwise = split >> lane & 1, b = 0; b < (bitwise ? 8 : 1); b++) {
            const char *wrong =
                take_plane(&at, end, bitwise ? (count + 7) / 8 : count, &work, &planes[lane][b]);
            if (wrong)
                return wrong;
        }

    uint8_t spare[8][CHUNK];
    for (size_t first = 0, scaled = 0; first < count; first += CHUNK) {
        const size_t run = kf_min(CHUNK, count - first);
        const uint8_t *lanes[8];
        for (int lane = 0; lane < width; lane++)
            lanes[lane] = split >> lane & 1 ? lane_from_bits(planes[lane], first, run, spare[lane])
                                            : plane_bytes(planes[lane][0], first, run, spare[lane]);
        restore_words(predictor, lanes, width, stride, extra, out, first, run);
        /* Levels become floats once no later row is summed from them. */
        size_t settled = first + run - (first + run < count ? kf_min(stride, first + run) : 0);
        if (predictor == KF_QUANTISED) {
            kf_dequantise(out + scaled * (size_t)width, settled - scaled, width, step);
            scaled = settled;
        }
    }
    for (size_t i = 0; i < exceptions; i++) {
        at = extra + 12 + i * exception_size;
        if (kf_load32(at) >= count)
            return "an exact value lies outside it";
        memcpy(out + kf_load32(at) * (size_t)width, at + 4, (size_t)width);
    }
    return NULL;
}
