#include "windows.h"

enum { LOOK_AHEAD = 2, LINE = 64 };

KF_INLINE int lies_within(const int64_t *pick, int64_t left, int64_t right)
{
    return pick[0] - left >= pick[1] && pick[0] + right <= pick[2];
}

/* Shuffled frames are nowhere near the cache, so a later window is asked for line by line. */
KF_INLINE void copy_and_prefetch(uint8_t *out, const uint8_t *from, const uint8_t *later,
                                 size_t size)
{
    size_t at = 0;
    for (; at + LINE <= size; at += LINE) {
        __builtin_prefetch(later + at, 0, 2);
        memcpy(out + at, from + at, LINE);
    }
    __builtin_prefetch(later + at, 0, 2);
    memcpy(out + at, from + at, size - at);
}

void kf_gather_windows(const uint8_t *frames, size_t row_size, const int64_t *picks, size_t count,
                       int64_t left, int64_t right, uint8_t *out)
{
    const size_t window = (size_t)(left + right + 1) * row_size;
    for (size_t i = 0; i < count; i++, picks += 3, out += window) {
        const int64_t start = picks[0] - left, first = picks[1], last = picks[2];
        if (lies_within(picks, left, right)) {
            const int64_t *later = i + LOOK_AHEAD < count ? picks + 3 * LOOK_AHEAD : picks;
            const int64_t later_start = lies_within(later, left, right) ? later[0] - left : start;
            copy_and_prefetch(out, frames + (size_t)start * row_size,
                              frames + (size_t)later_start * row_size, window);
            continue;
        }
        for (int64_t row = start; row <= picks[0] + right; row++)
            memcpy(out + (size_t)(row - start) * row_size,
                   frames + (size_t)(row < first ? first : row > last ? last : row) * row_size,
                   row_size);
    }
}
