#include "cm.h"

enum { STRIP = 8 };

void kf_cm_anchors(const uint8_t *stored, size_t cols, kf_scale scale, int swap, float *anchors)
{
    for (size_t c = 0; c < cols; c++)
        for (size_t i = 0; i < 4; i++) {
            uint16_t code = kf_load16(stored + 8 * c + 2 * i);
            anchors[i * cols + c] = kf_cm_anchor(scale, swap ? __builtin_bswap16(code) : code);
        }
}

KF_INLINE float between(float low, float high, int steps, double weight)
{
    return (float)(low + (high - low) * (float)steps * weight);
}

KF_INLINE float value_of(const float *p, size_t cols, int code)
{
    if (code <= 64)
        return between(p[0], p[cols], code, 1 / 64.0);
    if (code <= 192)
        return between(p[cols], p[2 * cols], code - 64, 1 / 128.0);
    return between(p[2 * cols], p[3 * cols], code - 192, 1 / 63.0);
}

static void decode_portable(const uint8_t *codes, size_t row_step, size_t col_step, size_t rows,
                            size_t cols, const float *anchors, float *out)
{
    if (rows < 32) { /* too few to pay for tables */
        for (size_t r = 0; r < rows; r++)
            for (size_t c = 0; c < cols; c++)
                out[r * cols + c] = value_of(anchors + c, cols, codes[r * row_step + c * col_step]);
        return;
    }
    float table[STRIP][256];
    for (size_t first = 0; first < cols; first += STRIP) {
        size_t width = kf_min(STRIP, cols - first);
        for (size_t c = 0; c < width; c++)
            for (int code = 0; code < 256; code++)
                table[c][code] = value_of(anchors + first + c, cols, code);
        for (size_t r = 0; r < rows; r++)
            for (size_t c = 0; c < width; c++)
                out[r * cols + first + c] = table[c][codes[r * row_step + (first + c) * col_step]];
    }
}

#if KF_X86
enum { TILE_ROWS = 64 };

/* Sixteen codes from each of eight columns become sixteen rows of eight. */
KF_AVX2 KF_INLINE void transpose_codes(const uint8_t *codes, size_t col_step, uint8_t *tile)
{
    __m128i a[8], b[8];
    for (size_t c = 0; c < 8; c++)
        a[c] = _mm_loadu_si128((const __m128i *)(codes + c * col_step));
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < 4; i++) {
            b[2 * i] = _mm_unpacklo_epi8(a[i], a[i + 4]);
            b[2 * i + 1] = _mm_unpackhi_epi8(a[i], a[i + 4]);
        }
        for (int i = 0; i < 8; i++)
            a[i] = b[i];
    }
    for (int i = 0; i < 8; i++)
        _mm_storeu_si128((__m128i *)tile + i, a[i]);
}

/* The weights 1/64 and 1/128 are exact, so one fused operation rounds as Kaldi's doubles do.
 * 1/63 is not, and needs the doubles. */
KF_AVX2 KF_INLINE void decode_strip(const uint8_t *codes, size_t row_step, size_t rows,
                                    size_t cols, const float *anchors, float *out)
{
    const __m256 p0 = _mm256_loadu_ps(anchors), p1 = _mm256_loadu_ps(anchors + cols);
    const __m256 p2 = _mm256_loadu_ps(anchors + 2 * cols);
    const __m256 span0 = p1 - p0, span1 = p2 - p1;
    const __m256 span2 = _mm256_loadu_ps(anchors + 3 * cols) - p2;
    const __m256d left_p2 = _mm256_cvtps_pd(_mm256_castps256_ps128(p2));
    const __m256d right_p2 = _mm256_cvtps_pd(_mm256_extractf128_ps(p2, 1));
    for (size_t r = 0; r < rows; r++) {
        __m256 q = _mm256_cvtepi32_ps(
            _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)(codes + r * row_step))));
        /* Steps are negated so that their sign bit says "above the anchor". */
        __m256 below1 = 64.0f - q, below2 = 192.0f - q;
        __m256 low = _mm256_fmadd_ps(span0 * q, _mm256_set1_ps(1 / 64.0f), p0);
        __m256 middle = _mm256_fmadd_ps(span1 * below1, _mm256_set1_ps(-1 / 128.0f), p1);
        __m256 rise = span2 * below2;
        __m256d left = left_p2 + _mm256_cvtps_pd(_mm256_castps256_ps128(rise)) * (-1 / 63.0);
        __m256d right = right_p2 + _mm256_cvtps_pd(_mm256_extractf128_ps(rise, 1)) * (-1 / 63.0);
        __m256 high = _mm256_set_m128(_mm256_cvtpd_ps(right), _mm256_cvtpd_ps(left));
        _mm256_storeu_ps(out + r * cols,
                         _mm256_blendv_ps(_mm256_blendv_ps(low, middle, below1), high, below2));
    }
}

/* Edges are covered by overlapping the last tile or strip with the one before. */
KF_AVX2 static void decode_avx2(const uint8_t *codes, size_t row_step, size_t col_step,
                                size_t rows, size_t cols, const float *anchors, float *out)
{
    uint8_t tile[TILE_ROWS * STRIP];
    for (size_t next_row = 0; next_row < rows; next_row += TILE_ROWS) {
        size_t r = kf_min(next_row, rows - 16), height = kf_min(TILE_ROWS, rows - r);
        for (size_t next_col = 0; next_col < cols; next_col += STRIP) {
            size_t c = kf_min(next_col, cols - STRIP);
            const uint8_t *corner = codes + r * row_step + c * col_step;
            if (col_step == 1) {
                decode_strip(corner, row_step, height, cols, anchors + c, out + r * cols + c);
                continue;
            }
            for (size_t next = 0; next < height; next += 16) {
                size_t i = kf_min(next, height - 16);
                transpose_codes(corner + i, col_step, tile + i * STRIP);
            }
            decode_strip(tile, STRIP, height, cols, anchors + c, out + r * cols + c);
        }
    }
}

enum { WIDE_STRIP = 16, LEAST_TABLE_ROWS = 176 }; /* fewer do not pay for the tables */

/* A column's 256 values. Byte b of the value of `code` is at bytes[b][code / 64][code % 64]. */
typedef struct {
    __m512i bytes[4][4];
} column_table;

/* Codes 16 * `group` and up, by the formula for the codes just above them. */
KF_AVX512 KF_INLINE __m512 sixteen_values(const float *p, size_t cols, int group)
{
    const int part = (group >= 4) + (group >= 12), start = part == 2 ? 192 : 64 * part;
    const __m512 steps = _mm512_setr_ps(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15) +
                         (float)(16 * group - start);
    const float low = p[(size_t)part * cols], high = p[(size_t)(part + 1) * cols];
    const __m512 rise = (high - low) * steps;
    if (part < 2)
        return _mm512_fmadd_ps(rise, _mm512_set1_ps(part ? 1 / 128.0f : 1 / 64.0f),
                               _mm512_set1_ps(low));
    __m512d left = (double)low + _mm512_cvtps_pd(_mm512_castps512_ps256(rise)) * (1 / 63.0);
    __m512d right = (double)low + _mm512_cvtps_pd(_mm512_extractf32x8_ps(rise, 1)) * (1 / 63.0);
    return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(left)),
                              _mm512_cvtpd_ps(right), 1);
}

/* Transposes four vectors of four 16-byte parts. */
KF_AVX512 KF_INLINE void transpose_parts(__m512i *v)
{
    for (int round = 0; round < 2; round++) {
        const __m512i a = v[0], b = v[1], c = v[2], d = v[3];
        v[0] = _mm512_shuffle_i32x4(a, b, 0x88);
        v[1] = _mm512_shuffle_i32x4(c, d, 0x88);
        v[2] = _mm512_shuffle_i32x4(a, b, 0xDD);
        v[3] = _mm512_shuffle_i32x4(c, d, 0xDD);
    }
}

/* Interleaves four vectors within each 16-byte part, in units of 1 or 4 bytes. */
KF_AVX512 KF_INLINE void interleave_in_parts(__m512i *v, int unit)
{
    for (int round = 0; round < 2; round++) {
        const __m512i a[4] = {v[0], v[1], v[2], v[3]};
        for (int i = 0; i < 2; i++) {
            v[2 * i] = unit == 1 ? _mm512_unpacklo_epi8(a[i], a[i + 2])
                                 : _mm512_unpacklo_epi32(a[i], a[i + 2]);
            v[2 * i + 1] = unit == 1 ? _mm512_unpackhi_epi8(a[i], a[i + 2])
                                     : _mm512_unpackhi_epi32(a[i], a[i + 2]);
        }
    }
}

KF_AVX512 KF_INLINE void fill_table(const float *p, size_t cols, column_table *table)
{
    const __m512i by_byte = _mm512_add_epi8(
        _mm512_broadcast_i32x4(
            _mm_setr_epi8(0, 4, 8, 12, 16, 20, 24, 28, 32, 36, 40, 44, 48, 52, 56, 60)),
        _mm512_setr_epi64(0, 0, 0x0101010101010101, 0x0101010101010101, 0x0202020202020202,
                          0x0202020202020202, 0x0303030303030303, 0x0303030303030303));
#pragma GCC unroll 4
    for (int quarter = 0; quarter < 4; quarter++) {
        __m512i v[4];
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++) {
            __m512 values = sixteen_values(p, cols, 4 * quarter + i);
            if (i == 0 && quarter % 2) /* 64 and 192 go by the formula below them */
                values = _mm512_mask_mov_ps(values, 1,
                                            _mm512_set1_ps(value_of(p, cols, 64 * quarter)));
            v[i] = _mm512_permutexvar_epi8(by_byte, _mm512_castps_si512(values));
        }
        transpose_parts(v);
        for (int b = 0; b < 4; b++)
            table->bytes[b][quarter] = v[b];
    }
}

/* Part n of values[i] gets the four values from row 16n + 4i on. */
KF_AVX512 KF_INLINE void look_up(const column_table *table, const uint8_t *codes, __m512i *values)
{
    const __m512i code = _mm512_loadu_si512(codes);
    const __mmask64 upper = _mm512_movepi8_mask(code);
    for (int b = 0; b < 4; b++) {
        const __m512i *t = table->bytes[b];
        values[b] = _mm512_mask_blend_epi8(upper, _mm512_permutex2var_epi8(t[0], code, t[1]),
                                           _mm512_permutex2var_epi8(t[2], code, t[3]));
    }
    interleave_in_parts(values, 1);
}

/* Looks up 64 rows of a column at once, and transposes sixteen such columns. */
KF_AVX512 static void decode_columns_avx512(const uint8_t *codes, size_t col_step, size_t rows,
                                            size_t cols, const float *anchors, float *out)
{
    column_table tables[WIDE_STRIP];
    __m512i tile[WIDE_STRIP / 4][16] = {0};
    for (size_t first = 0; first < cols; first += WIDE_STRIP) {
        const size_t width = kf_min(WIDE_STRIP, cols - first);
        const __mmask16 wanted = (__mmask16)((1u << width) - 1);
        for (size_t c = 0; c < width; c++)
            fill_table(anchors + first + c, cols, tables + c);
        for (size_t next_row = 0; next_row < rows; next_row += 64) {
            const size_t r = kf_min(next_row, rows - 64);
            for (size_t four = 0; 4 * four < width; four++) {
                __m512i v[4][4];
#pragma GCC unroll 4
                for (size_t i = 0; i < 4; i++) {
                    const size_t c = kf_min(4 * four + i, width - 1);
                    look_up(tables + c, codes + (first + c) * col_step + r, v[i]);
                }
                for (size_t i = 0; i < 4; i++) {
                    __m512i w[4] = {v[0][i], v[1][i], v[2][i], v[3][i]};
                    interleave_in_parts(w, 4);
                    for (size_t k = 0; k < 4; k++)
                        tile[four][4 * i + k] = w[k];
                }
            }
            for (size_t i = 0; i < 16; i++) {
                __m512i w[4] = {tile[0][i], tile[1][i], tile[2][i], tile[3][i]};
                transpose_parts(w);
                for (size_t n = 0; n < 4; n++)
                    _mm512_mask_storeu_epi32(out + (r + 16 * n + i) * cols + first, wanted, w[n]);
            }
        }
    }
}
#endif

void kf_cm_decode(const uint8_t *codes, size_t row_step, size_t col_step, size_t rows,
                  size_t cols, const float *anchors, float *out)
{
#if KF_X86
    if (kf_vector == KF_WITH_AVX512 && row_step == 1 && rows >= LEAST_TABLE_ROWS) {
        decode_columns_avx512(codes, col_step, rows, cols, anchors, out);
        return;
    }
    if (kf_vector && rows >= 16 && cols >= STRIP) {
        decode_avx2(codes, row_step, col_step, rows, cols, anchors, out);
        return;
    }
#endif
    decode_portable(codes, row_step, col_step, rows, cols, anchors, out);
}

KF_INLINE void kf_linear_decode_loop(const uint8_t *restrict codes, size_t count, int width,
                                     int swap, kf_scale scale, float *restrict out)
{
    const float step = (float)(scale.range * (width == 1 ? 1 / 255.0 : 1 / 65535.0));
    if (width == 1)
        for (size_t i = 0; i < count; i++)
            out[i] = scale.min + (float)codes[i] * step;
    else if (swap)
        for (size_t i = 0; i < count; i++)
            out[i] = scale.min + (float)__builtin_bswap16(kf_load16(codes + 2 * i)) * step;
    else
        for (size_t i = 0; i < count; i++)
            out[i] = scale.min + (float)kf_load16(codes + 2 * i) * step;
}
KF_TWO_FORMS(kf_linear_decode,
             (const uint8_t *codes, size_t count, int width, int swap, kf_scale scale, float *out),
             (codes, count, width, swap, scale, out))
