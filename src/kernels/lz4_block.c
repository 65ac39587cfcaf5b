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

KF_INLINE void copy_match(uint8_t *to, size_t distance, size_t length)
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

ptrdiff_t kf_lz4_decode(const uint8_t *block, size_t size, uint8_t *out, size_t capacity)
{
    const uint8_t *at = block, *end = block + size;
    size_t done = 0;
    while (at < end) {
        size_t token = *at++, length = token >> 4;
        if (length == 15 && !extend_length(&at, end, &length))
            return -1;
        size_t left = (size_t)(end - at);
        if (length > left || length > capacity - done)
            return -1;
        if (length <= 64 && left >= 64)
            memcpy(out + done, at, 64);
        else
            memcpy(out + done, at, length);
        at += length;
        done += length;
        if (at == end)
            return (ptrdiff_t)done;
        if (end - at < 2)
            return -1;
        size_t distance = kf_load16(at);
        at += 2;
        length = (token & 15) + 4;
        if (length == 19 && !extend_length(&at, end, &length))
            return -1;
        if (distance - 1 >= done || length > capacity - done)
            return -1;
        copy_match(out + done, distance, length);
        done += length;
    }
    return -1; /* a block ends with literals */
}

size_t kf_lz4_estimate(const uint8_t *data, size_t size)
{
    enum { MOST_BITS = 12 };
    uint16_t seen[1 << MOST_BITS];
    const int bits = size > 4096 ? MOST_BITS : size > 512 ? 10 : 7;
    size_t saved = 0, misses = 0;
    memset(seen, 0, sizeof *seen << bits);
    for (size_t at = 1; at + 12 <= size;) {
        uint16_t *slot = seen + (kf_load32(data + at) * 2654435761u >> (32 - bits));
        size_t distance = (uint16_t)(at - *slot), length = 4;
        *slot = (uint16_t)at;
        if (distance - 1 >= at || kf_load32(data + at - distance) != kf_load32(data + at)) {
            at += 1 + (misses++ >> 6); /* hurry through noise */
            continue;
        }
        while (at + length + 8 <= size &&
               kf_load64(data + at + length) == kf_load64(data + at + length - distance))
            length += 8;
        while (at + length < size && data[at + length] == data[at + length - distance])
            length++;
        saved += length - 3 - length / 255;
        at += length;
        misses = 0;
    }
    return size - saved;
}
