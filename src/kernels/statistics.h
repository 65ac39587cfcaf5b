/* Sums over frames, and distances between arrays. */
#ifndef KF_STATISTICS_H
#define KF_STATISTICS_H

#include "cpu.h"

/* Adds each column's values to `sums`, and their squares to `squares`. As in Kaldi, a square is
 * rounded to a float, and the rows are added one after another. */
void kf_add_frames(const float *values, size_t rows, size_t cols, double *sums, double *squares);

/* Writes the largest difference between two values in the same place, computed in doubles. It is
 * not finite if any value is not. `width` is 4 for floats and 8 for doubles. */
void kf_largest_difference(const void *first, const void *second, size_t count, int width,
                           double *largest);

#endif
