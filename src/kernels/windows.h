/* Context windows around chosen frames. */
#ifndef KF_WINDOWS_H
#define KF_WINDOWS_H

#include "cpu.h"

/* For each pick, three numbers: a frame, and the first and last frames of its utterance. Writes
 * the rows from `left` before that frame to `right` after it, repeating the utterance's edges. */
void kf_gather_windows(const uint8_t *frames, size_t row_size, const int64_t *picks, size_t count,
                       int64_t left, int64_t right, uint8_t *out);

#endif
