#include "windows.h"

enum { LOOK_AHEAD = 2, PREFETCHED = 1024 };

void kf_gather_windows(const uint8_t *frames, size_t row_size, const int64_t *picks, size_t count,
                       int64_t left, int64_t right, uint8_t *out)
{
    const size_t window = (size_t)(left + right + 1) * row_size;
    for (size_t i = 0; i < count; i++, picks += 3, out += window) {
        if (i + LOOK_AHEAD < count) { /* shuffled frames are nowhere near the cache */
            const int64_t *later = picks + 3 * LOOK_AHEAD;
            int64_t from = later[0] - left > later[1] ? later[0] - left : later[1];
            for (size_t byte = 0; byte < kf_min(window, PREFETCHED); byte += 64)
                __builtin_prefetch(frames + (size_t)from * row_size + byte);
        }
        const int64_t start = picks[0] - left, first = picks[1], last = picks[2];
        if (start >= first && picks[0] + right <= last) {
            memcpy(out, frames + (size_t)start * row_size, window);
            continue;
        }
        for (int64_t row = start; row <= picks[0] + right; row++)
            memcpy(out + (size_t)(row - start) * row_size,
                   frames + (size_t)(row < first ? first : row > last ? last : row) * row_size,
                   row_size);
    }
}
