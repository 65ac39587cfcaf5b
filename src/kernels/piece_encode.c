#include "piece.h"

#include <math.h>

#include "lz4_block.h"
#include "planes.h"
#include "predict.h"

enum { SAMPLE_WORDS = 8192, FEWEST_ROWS = 8 };

typedef struct {
    int width;
    size_t stride;
    double max_error;
    uint8_t *head, *levels, *residuals, *planes;
} trial;

/* Returns the bytes that the plane is likely to take. */
static size_t weigh(const uint8_t *data, size_t size, kf_plane *plane)
{
    while (size >= 8 && !kf_load64(data + size - 8))
        size -= 8;
    while (size && !data[size - 1])
        size--;
    size_t estimate = kf_lz4_estimate(data, size);
    *plane = (kf_plane){data, size, estimate + 8 < size - size / 16};
    return 1 + (size > 63) + (plane->worth_lz4 ? estimate + 8 : size);
}

/* Keeps a lane whole unless its bit planes are clearly smaller, since whole it decodes faster. */
static size_t plan_lane(const trial *t, size_t count, int lane, kf_piece_plan *plan)
{
    const size_t size = (count + 7) / 8;
    uint8_t *whole = t->planes + 16 * size * (size_t)lane, *bits = whole + 8 * size;
    kf_store64(bits - 8, 0);
    kf_split_lane(t->residuals, count, t->width, lane, whole);
    kf_split_bits(whole, size, bits);
    kf_plane *planes = plan->planes + plan->plane_count, as_whole;
    size_t split_cost = 0, whole_cost = weigh(whole, count, &as_whole);
    for (size_t b = 0; b < 8; b++)
        split_cost += weigh(bits + b * size, size, planes + b);
    /* A whole lane that needs LZ4 is the slowest of all. */
    if (as_whole.worth_lz4 ? split_cost < whole_cost + count / 32
                           : split_cost + count / 64 < whole_cost) {
        t->head[1] |= (uint8_t)(1 << lane);
        plan->plane_count += 8;
        return split_cost;
    }
    planes[0] = as_whole;
    plan->plane_count++;
    return whole_cost;
}

static size_t plan_with(const trial *t, kf_predictor predictor, const uint8_t *words, size_t count,
                        kf_piece_plan *plan)
{
    uint8_t *extra = t->head + KF_PIECE_HEAD;
    t->head[0] = (uint8_t)predictor;
    t->head[1] = 0;
    kf_store32(t->head + 2, (uint32_t)t->stride);
    plan->head = t->head;
    plan->head_size = KF_PIECE_HEAD + (predictor == KF_EXPONENT_BASE ? 2 * t->stride : 0);
    plan->plane_count = 0;
    if (predictor == KF_QUANTISED) {
        const double step = 2 * t->max_error;
        size_t listed =
            kf_quantise(words, count, t->width, step, t->max_error, t->levels, extra + 12);
        memcpy(extra, &step, 8);
        kf_store32(extra + 8, (uint32_t)listed);
        plan->head_size += 12 + listed * (4 + (size_t)t->width);
        words = t->levels;
    }
    kf_predict(predictor, words, count, t->width, t->stride, extra, t->residuals);
    size_t cost = plan->head_size;
    for (int lane = 0; lane < t->width; lane++)
        cost += plan_lane(t, count, lane, plan);
    return cost;
}

void kf_piece_plan_for(const uint8_t *words, size_t size, int width, size_t stride, int floats,
                       double max_error, uint8_t *work, kf_piece_plan *plan)
{
    const size_t count = size / (size_t)width;
    if (count < FEWEST_ROWS * stride)
        stride = 1;
    uint8_t *levels = work + 2 * size + 64;
    const trial t = {width, stride, max_error, work, levels, levels + size, levels + 2 * size};
    const size_t rows = SAMPLE_WORDS / stride;
    const size_t sample = kf_min(count, stride * (rows < FEWEST_ROWS ? FEWEST_ROWS : rows));
    const uint8_t *middle = words + (count - sample) / 2 / stride * stride * (size_t)width;

    kf_predictor best = KF_AS_IS;
    size_t least = SIZE_MAX;
    const int lossy = max_error > 0 && isfinite(2 * max_error);
    for (kf_predictor predictor = KF_AS_IS; predictor < KF_CODECS; predictor++) {
        const int uses = kf_codec_of(predictor)->uses;
        if (!(uses & (floats ? KF_FOR_FLOATS : KF_FOR_INTEGERS)) || (uses & KF_LOSSY && !lossy))
            continue;
        size_t cost = plan_with(&t, predictor, middle, sample, plan);
        /* Differences within a row are undone one word at a time, so they must earn more. */
        if (stride == 1 && predictor == KF_FLOAT_DIFFERENCE)
            cost += cost / 16;
        if (cost < least) {
            best = predictor;
            least = cost;
        }
    }
    if (plan_with(&t, best, words, count, plan) > size)
        plan_with(&t, KF_AS_IS, words, count, plan);
}
