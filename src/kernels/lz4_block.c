#include "lz4_block.h"

KF_INLINE int extend_length(const uint8_t **at, const uint8_t *end, size_t *length)
{
    uint8_t more;
    do {
        if (*at == end)
            return 0;
        *length += more = *(*at)++;
    } while (more == 255);
    return 1;
}

/* Each form of this may write up to KF_LZ4_SLACK bytes more than `length`. */
typedef void match_copier(uint8_t *to, size_t distance, size_t length);

static inline void copy_match(uint8_t *to, size_t distance, size_t length)
{
    const uint8_t *from = to - distance;
    if (distance >= 16) {
        memcpy(to, from, 16);
        memcpy(to + 16, from + 16, 16);
        for (size_t i = 32; i < length; i += 16)
            memcpy(to + i, from + i, 16);
    } else if (distance == 1) {
        memset(to, *from, 64); /* a fixed size is inlined, and has no branch to mispredict */
        if (length > 64)
            memset(to + 64, *from, length - 64);
    } else {
        size_t i = 0;
        if (distance < 8) { /* repeat the pattern until a multiple of it is 8 bytes back */
            for (; i < 8; i++)
                to[i] = from[i];
            from = to - (7 + distance) / distance * distance;
        }
        for (; i < length; i += 8)
            memcpy(to + i, from + i, 8);
    }
}

#if KF_X86
/* Row d holds each place modulo d, so a shuffle by it repeats a vector's first d bytes. */
static _Alignas(64) uint8_t modulo[65][64];

__attribute__((constructor)) static void build_modulo(void)
{
    for (int period = 1; period <= 64; period++)
        for (int i = 0; i < 64; i++)
            modulo[period][i] = (uint8_t)(i % period);
}

KF_AVX2 static inline void copy_match_avx2(uint8_t *to, size_t distance, size_t length)
{
    const uint8_t *from = to - distance;
    if (distance >= 16) {
        copy_match(to, distance, length);
        return;
    }
    const __m256i pattern =
        _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)from)),
                            _mm256_load_si256((const __m256i *)modulo[distance]));
    const size_t step = 31 - modulo[distance][31];
    _mm256_storeu_si256((__m256i *)to, pattern);
    _mm256_storeu_si256((__m256i *)(to + step), pattern);
    for (size_t i = 2 * step; i < length; i += step)
        _mm256_storeu_si256((__m256i *)(to + i), pattern);
}

KF_AVX512 static inline void copy_match_avx512(uint8_t *to, size_t distance, size_t length)
{
    const uint8_t *from = to - distance, *places = modulo[kf_min(distance, 64)];
    const __m512i start =
        _mm512_permutexvar_epi8(_mm512_load_si512(places), _mm512_loadu_si512(from));
    _mm512_storeu_si512(to, start);
    if (length <= 64)
        return;
    if (distance < 64)
        for (size_t step = 63 - places[63], i = step; i < length; i += step)
            _mm512_storeu_si512(to + i, start);
    else
        for (size_t i = 64; i < length; i += 64)
            _mm512_storeu_si512(to + i, _mm512_loadu_si512(from + i));
}
#endif

KF_INLINE ptrdiff_t decode(const uint8_t *at, size_t size, size_t readable, uint8_t *out,
                           size_t capacity, match_copier *copy)
{
    /* Literals that stop by `roomy` are followed by a match, and may be copied 64 at a time. */
    const uint8_t *end = at + size;
    const uint8_t *roomy = size < 5 || readable < 72 ? at : at + kf_min(size - 5, readable - 72);
    size_t done = 0;
    while (at < end) {
        const size_t token = *at++;
        size_t length = token >> 4, distance, match = token & 15;
        /* Whether a length takes a second byte cannot be predicted, so that is no branch. */
        if (at <= roomy && (length += *at & -(size_t)(token >= 0xF0)) < 15 + 255 &&
            length <= (size_t)(roomy - at) && length <= capacity - done) {
            at += token >= 0xF0;
            memcpy(out + done, at, 64);
            for (size_t i = 64; i < length; i += 64)
                memcpy(out + done + i, at + i, 64);
            distance = kf_load16(at + length);
            at += length + 2;
            const size_t longer = match == 15, more = *at & -longer;
            match += more;
            at += longer;
            if (more == 255 && !extend_length(&at, end, &match))
                return -1;
        } else {
            length = token >> 4;
            if (length == 15 && !extend_length(&at, end, &length))
                return -1;
            if (length > (size_t)(end - at) || length > capacity - done)
                return -1;
            memcpy(out + done, at, length);
            at += length;
            if (at == end)
                return (ptrdiff_t)(done + length);
            if (end - at < 2)
                return -1;
            distance = kf_load16(at);
            at += 2;
            if (match == 15 && !extend_length(&at, end, &match))
                return -1;
        }
        done += length;
        match += 4;
        if (distance - 1 >= done || done + match > capacity)
            return -1;
        copy(out + done, distance, match);
        done += match;
    }
    return -1; /* a block ends with literals */
}

#if KF_X86
KF_AVX2 static ptrdiff_t decode_avx2(const uint8_t *block, size_t size, size_t readable,
                                     uint8_t *out, size_t capacity)
{
    return decode(block, size, readable, out, capacity, copy_match_avx2);
}

KF_AVX512 static ptrdiff_t decode_avx512(const uint8_t *block, size_t size, size_t readable,
                                         uint8_t *out, size_t capacity)
{
    return decode(block, size, readable, out, capacity, copy_match_avx512);
}
#endif

ptrdiff_t kf_lz4_decode_within(const uint8_t *block, size_t size, size_t readable, uint8_t *out,
                               size_t capacity)
{
#if KF_X86
    if (kf_vector == KF_WITH_AVX512)
        return decode_avx512(block, size, readable, out, capacity);
    if (kf_vector)
        return decode_avx2(block, size, readable, out, capacity);
#endif
    return decode(block, size, readable, out, capacity, copy_match);
}

ptrdiff_t kf_lz4_decode(const uint8_t *block, size_t size, uint8_t *out, size_t capacity)
{
    return kf_lz4_decode_within(block, size, size, out, capacity);
}

size_t kf_lz4_saving(const uint8_t *data, size_t size, size_t enough, int hurry)
{
    enum { MOST_BITS = 12 };
    uint16_t seen[1 << MOST_BITS];
    const int bits = size > 4096 ? MOST_BITS : size > 512 ? 10 : 7;
    size_t saved = 0, misses = 0;
    memset(seen, 0, sizeof *seen << bits);
    for (size_t at = 1; at + 12 <= size && saved <= enough;) {
        uint16_t *slot = seen + (kf_load32(data + at) * 2654435761u >> (32 - bits));
        size_t distance = (uint16_t)(at - *slot), length = 4;
        *slot = (uint16_t)at;
        if (distance - 1 >= at || kf_load32(data + at - distance) != kf_load32(data + at)) {
            at += 1 + (misses++ >> (hurry ? 2 : 6)); /* speed up through noise */
            continue;
        }
        for (; at + length + 8 <= size; length += 8) {
            const uint8_t *next = data + at + length;
            const uint64_t differing = kf_load64(next) ^ kf_load64(next - distance);
            if (differing) {
                length += (size_t)__builtin_ctzll(differing) / 8;
                break;
            }
        }
        saved += length - 3 - length / 255;
        at += length;
        misses = 0;
    }
    return saved;
}

KF_INLINE uint8_t *put_length(uint8_t *to, size_t length)
{
    if (length < 15)
        return to;
    for (length -= 15; length >= 255; length -= 255)
        *to++ = 255;
    *to++ = (uint8_t)length;
    return to;
}

size_t kf_lz4_drop_short_matches(const uint8_t *block, size_t size, const uint8_t *plain,
                                 size_t *allowance, uint8_t *out)
{
    enum { SHORTEST_KEPT = 10 };
    const uint8_t *at = block, *end = block + size;
    uint8_t *to = out;
    for (size_t literals = 0;;) {
        const size_t token = *at++;
        size_t length = token >> 4, match = token & 15;
        if (length == 15)
            extend_length(&at, end, &length);
        at += length;
        literals += length;
        /* The match's bytes replace three, and the joined run's length may need one more. */
        const size_t growth = match + 4 - 3 + 1;
        if (at < end && match + 4 < SHORTEST_KEPT && growth <= *allowance) {
            *allowance -= growth;
            literals += match + 4;
            at += 2;
            continue;
        }
        *to++ = (uint8_t)(kf_min(literals, 15) << 4 | match);
        to = put_length(to, literals);
        to = (uint8_t *)memcpy(to, plain, literals) + literals;
        if (at == end)
            break;
        kf_store16(to, kf_load16(at));
        at += 2;
        if (match == 15)
            extend_length(&at, end, &match);
        to = put_length(to + 2, match);
        plain += literals + match + 4;
        literals = 0;
    }
    return (size_t)(to - out);
}
