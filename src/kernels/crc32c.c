#include "crc32c.h"

enum { STRIDES = 2 };
static const size_t STRIDE[STRIDES] = {2048, 128};

static uint32_t table[8][256];
static uint32_t shift_by[STRIDES]; /* x^(8 * stride - 33), which moves a CRC past a stride */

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
    for (size_t i = 0; i < STRIDES; i++)
        shift_by[i] = times_x(0x80000000, 8 * STRIDE[i] - 33);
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
KF_AVX2 KF_INLINE uint64_t shifted(uint64_t crc, uint32_t by)
{
    __m128i product =
        _mm_clmulepi64_si128(_mm_cvtsi32_si128((int)crc), _mm_cvtsi32_si128((int)by), 0);
    return _mm_crc32_u64(0, (uint64_t)_mm_cvtsi128_si64(product));
}

/* The instruction takes three cycles but starts every cycle, so three runs go side by side. */
KF_AVX2 static uint32_t crc_hardware(uint64_t crc, const uint8_t *data, size_t size)
{
    for (size_t level = 0; level < STRIDES; level++)
        for (size_t stride = STRIDE[level]; size >= 3 * stride; size -= 3 * stride) {
            uint64_t second = 0, third = 0;
            for (size_t i = 0; i < stride; i += 8) {
                crc = _mm_crc32_u64(crc, kf_load64(data + i));
                second = _mm_crc32_u64(second, kf_load64(data + stride + i));
                third = _mm_crc32_u64(third, kf_load64(data + 2 * stride + i));
            }
            crc = shifted(shifted(crc, shift_by[level]) ^ second, shift_by[level]) ^ third;
            data += 3 * stride;
        }
    for (; size >= 8; size -= 8, data += 8)
        crc = _mm_crc32_u64(crc, kf_load64(data));
    while (size--)
        crc = _mm_crc32_u8((uint32_t)crc, *data++);
    return (uint32_t)crc;
}
#endif

uint32_t kf_crc32c(const uint8_t *data, size_t size)
{
#if KF_X86
    if (kf_vector)
        return ~crc_hardware(UINT32_MAX, data, size);
#endif
    return ~crc_portable(UINT32_MAX, data, size);
}
