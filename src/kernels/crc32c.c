#include "crc32c.h"

/* The vector forms keep two units of the processor busy. The data alternates between four vectors,
 * which carry-less products fold onto the next four, and a gap for the CRC instruction. */
enum { NARROW = 4 * 16, NARROW_GAP = 128, WIDE = 4 * 64, WIDE_GAP = 64 };

static uint32_t table[8][256];
static uint64_t narrow_fold[2], wide_fold[2]; /* move the halves of 16 bytes on by one turn */

static uint32_t times_x(uint32_t value, size_t power)
{
    while (power--)
        value = value >> 1 ^ (value & 1 ? 0x82F63B78 : 0);
    return value;
}

__attribute__((constructor)) static void build_tables(void)
{
    for (uint32_t byte = 0; byte < 256; byte++)
        for (size_t i = 0; i < 8; i++)
            table[i][byte] = times_x(i ? table[i - 1][byte] : byte, 8);
    for (size_t half = 0; half < 2; half++) {
        narrow_fold[half] = times_x(0x80000000, 8 * (NARROW + NARROW_GAP) + 31 - 64 * half);
        wide_fold[half] = times_x(0x80000000, 8 * (WIDE + WIDE_GAP) + 31 - 64 * half);
    }
}

static uint32_t crc_portable(uint32_t crc, const uint8_t *data, size_t size)
{
    for (; size >= 8; size -= 8, data += 8) {
        uint64_t word = kf_load64(data) ^ crc;
        crc = 0;
        for (int i = 0; i < 8; i++)
            crc ^= table[7 - i][word >> 8 * i & 255];
    }
    while (size--)
        crc = crc >> 8 ^ table[0][(crc ^ *data++) & 255];
    return crc;
}

#if KF_X86
KF_AVX2 KF_INLINE uint32_t crc_serial(uint64_t crc, const uint8_t *data, size_t size)
{
    for (; size >= 8; size -= 8, data += 8)
        crc = _mm_crc32_u64(crc, kf_load64(data));
    while (size--)
        crc = _mm_crc32_u8((uint32_t)crc, *data++);
    return (uint32_t)crc;
}

KF_AVX2 static uint32_t crc_avx2(uint32_t crc, const uint8_t *data, size_t size)
{
    if (size < 2 * NARROW + NARROW_GAP)
        return crc_serial(crc, data, size);
    const __m128i by = _mm_loadu_si128((const __m128i *)narrow_fold);
    __m128i sums[4], last[4];
    for (int i = 0; i < 4; i++)
        sums[i] = _mm_loadu_si128((const __m128i *)data + i);
    sums[0] ^= _mm_cvtsi32_si128((int)crc);
    data += NARROW;
    for (size -= NARROW; size >= NARROW_GAP + NARROW; size -= NARROW_GAP + NARROW) {
        for (int i = 0; i < 4; i++)
            sums[i] = _mm_clmulepi64_si128(sums[i], by, 0x00) ^
                      _mm_clmulepi64_si128(sums[i], by, 0x11) ^
                      _mm_loadu_si128((const __m128i *)(data + NARROW_GAP) + i);
        sums[0] ^= _mm_cvtsi32_si128((int)crc_serial(0, data, NARROW_GAP));
        data += NARROW_GAP + NARROW;
    }
    for (int i = 0; i < 4; i++)
        last[i] = sums[i];
    return crc_serial(crc_serial(0, (const uint8_t *)last, NARROW), data, size);
}

/* `size` is at least WIDE + 64. */
KF_AVX512 static uint32_t crc_avx512(uint32_t crc, const uint8_t *data, size_t size)
{
    const size_t skew = -(uintptr_t)data % 64;
    crc = crc_serial(crc, data, skew);
    data += skew;
    size -= skew;
    const __m512i by = _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)wide_fold));
    __m512i sums[4], last[4];
    for (int i = 0; i < 4; i++)
        sums[i] = _mm512_load_si512(data + 64 * i);
    sums[0] ^= _mm512_maskz_set1_epi32(1, (int)crc);
    data += WIDE;
    for (size -= WIDE; size >= WIDE_GAP + WIDE; size -= WIDE_GAP + WIDE) {
        for (int i = 0; i < 4; i++)
            sums[i] = _mm512_clmulepi64_epi128(sums[i], by, 0x00) ^
                      _mm512_clmulepi64_epi128(sums[i], by, 0x11) ^
                      _mm512_load_si512(data + WIDE_GAP + 64 * i);
        sums[0] ^= _mm512_maskz_set1_epi32(1, (int)crc_serial(0, data, WIDE_GAP));
        data += WIDE_GAP + WIDE;
    }
    for (int i = 0; i < 4; i++)
        last[i] = sums[i];
    return crc_avx2(crc_avx2(0, (const uint8_t *)last, WIDE), data, size);
}
#endif

uint32_t kf_crc32c(const uint8_t *data, size_t size)
{
#if KF_X86
    if (kf_vector == KF_WITH_AVX512 && size >= 8 * WIDE)
        return ~crc_avx512(UINT32_MAX, data, size);
    if (kf_vector)
        return ~crc_avx2(UINT32_MAX, data, size);
#endif
    return ~crc_portable(UINT32_MAX, data, size);
}
