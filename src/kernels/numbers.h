/* Decimal text to numbers and back: correctly rounded, and deaf to the locale. */
#ifndef KF_NUMBERS_H
#define KF_NUMBERS_H

#include "cpu.h"

typedef enum { KF_INT32, KF_FLOAT32, KF_FLOAT64 } kf_number;
typedef enum { KF_PARSED, KF_NOT_A_NUMBER, KF_OUT_OF_RANGE } kf_parse_status;

/* One number, which must run to `end`, whitespace, ']' or ';'. `*at` moves only on success. */
kf_parse_status kf_parse_number(const uint8_t **at, const uint8_t *end, kf_number type, void *out);

/* Numbers between whitespace, up to `end`, ']' or ';'. `out` has room for one number for every
 * two bytes, plus one. On failure `*at` is the start of the bad word. */
kf_parse_status kf_parse_numbers(const uint8_t **at, const uint8_t *end, kf_number type, void *out,
                                 size_t *count);

/* Few digits that read back as `value`, with a point or an exponent. At most 24 bytes. */
size_t kf_format_float(float value, char *out);

KF_INLINE int kf_is_space(int byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); }

#endif
