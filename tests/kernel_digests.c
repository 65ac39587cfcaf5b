/* Runs every kernel on fixed inputs, and prints a checksum of each one's output.
 * Any argument turns the vector forms on. Inputs are made with integers alone. */
#include <stdio.h>
#include <stdlib.h>

#include "kernels/cm.h"
#include "kernels/crc32c.h"
#include "kernels/lz4_block.h"
#include "kernels/numbers.h"
#include "kernels/piece.h"
#include "kernels/windows.h"
#include "kernels/words.h"

enum { ROWS = 301, COLS = 43, COUNT = ROWS * COLS, ROUNDS = 12 };

static float values[COUNT], floats[COUNT], anchors[4 * COLS];
static double doubles[COUNT];
static uint8_t bytes[16 * COUNT], packed[16 * COUNT];
static _Alignas(64) uint8_t work[80 * COUNT];

static uint32_t next_random(void)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(state >> 32);
}

static void report(const char *name, const void *data, size_t size)
{
    printf("%s %08x\n", name, kf_crc32c(data, size));
}

static void compressed_matrices(void)
{
    float smallest, largest;
    kf_extremes(values, COUNT, &smallest, &largest);
    const kf_scale scale = {smallest, largest - smallest};
    kf_cm_encode(values, ROWS, COLS, scale, work, bytes);
    report("cm_encode", bytes, 8 * COLS + COUNT);
    kf_cm_anchors(bytes, COLS, scale, 0, anchors);
    kf_cm_decode(bytes + 8 * COLS, 1, ROWS, ROWS, COLS, anchors, floats);
    report("cm_decode", floats, sizeof floats);
    kf_cm_decode(bytes + 8 * COLS, COLS, 1, ROWS, COLS, anchors, floats);
    report("cm_decode_by_row", floats, sizeof floats);
    for (int width = 1; width <= 2; width++) {
        kf_linear_encode(values, COUNT, width, scale, bytes);
        kf_linear_decode(bytes, COUNT, width, 0, scale, floats);
        report("linear", floats, sizeof floats);
    }
}

static void text(void)
{
    size_t size = 0, count;
    for (size_t i = 0; i < COUNT / 2; i++) {
        size += kf_format_float(values[i], (char *)bytes + size);
        bytes[size++] = ' ';
    }
    report("format", bytes, size);
    for (kf_number type = KF_FLOAT32; type <= KF_FLOAT64; type++) {
        const uint8_t *at = bytes;
        if (kf_parse_numbers(&at, bytes + size, type, work, &count) != KF_PARSED)
            abort();
        report("parse", work, count * (type == KF_FLOAT32 ? 4 : 8));
    }
}

static void piece(const void *words, int width, int is_float, double max_error)
{
    kf_piece_plan plan;
    const size_t size = (size_t)width * COUNT;
    kf_piece_plan_for(words, size, width, COLS, is_float, max_error, work, &plan);
    uint8_t *at = (uint8_t *)memcpy(packed, plan.head, plan.head_size) + plan.head_size;
    for (size_t i = 0; i < plan.plane_count; i++) {
        size_t tag = 2 * plan.planes[i].size;
        for (; tag > 127; tag >>= 7)
            *at++ = (uint8_t)(tag | 128);
        *at++ = (uint8_t)tag;
        at = (uint8_t *)memcpy(at, plan.planes[i].data, plan.planes[i].size) + plan.planes[i].size;
    }
    report("piece_encode", packed, (size_t)(at - packed));
    if (kf_piece_decode(packed, (size_t)(at - packed), width, bytes, size, work) ||
        (max_error == 0 && memcmp(bytes, words, size)))
        abort();
    report("piece_decode", bytes, size);
}

static void words(void)
{
    const uint8_t *data = (const uint8_t *)values;
    for (int width = 3; width <= 4; width++) {
        kf_scale_samples(data, COUNT, width, 0, width == 3, (double *)work);
        report("samples", work, 8 * COUNT);
    }
    for (int a_law = 0; a_law <= 1; a_law++) {
        kf_expand_g711(data, COUNT, a_law, (int16_t *)work);
        report("g711", work, 2 * COUNT);
    }
    kf_copy_swapped(data, COUNT, bytes);
    kf_swap_words(bytes, COUNT / 2, 8);
    kf_pack_cells(bytes, COUNT, packed);
    if (!kf_unpack_cells(packed, COUNT, (int32_t *)work))
        abort();
    report("words", work, 4 * COUNT);
    const int64_t picks[] = {0, 0, 9, 150, 10, 300, 299, 10, 300};
    kf_gather_windows(data, 4 * COLS, picks, 3, 5, 2, bytes);
    report("windows", bytes, 3 * 8 * 4 * COLS);
    const uint8_t block[] = "\x3f" "abc\x03\x00\xf0" "\x50" "12345";
    report("lz4", bytes, (size_t)kf_lz4_decode(block, sizeof block - 1, bytes, 999));
}

int main(int argc, char **argv)
{
    (void)argv;
    kf_use_vector(argc > 1);
    for (uint32_t round = 0; round < ROUNDS; round++) {
        for (size_t i = 0; i < COUNT; i++) {
            const uint32_t sign = round % 2 ? next_random() << 31 : 0;
            const uint32_t noise = next_random() >> (6 + round % 4 * 2);
            values[i] = kf_float_of(sign | (((112 + 2 * round) << 23) + noise));
            doubles[i] = values[i];
        }
        compressed_matrices();
        text();
        for (int lossy = 0; lossy <= 1; lossy++) {
            piece(values, 4, 1, lossy ? 0.01 : 0);
            piece(doubles, 8, 1, lossy ? 0.001 : 0);
            piece(values, 1 + lossy, 0, 0);
        }
        words();
    }
    return 0;
}
