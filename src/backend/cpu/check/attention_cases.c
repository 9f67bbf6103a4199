/* How the kernels of integer attention are called for comparison. */
#include "backend/cpu/check/cases.h"

#define CHANNELS SPAN_SAMPLE_CHANNELS

/* A head of the sample's values. Extreme ones fill every limit at once: all their numbers have one
 * size, which for q8_0 keys must hold after the rotation. */
static void draw_head(const float *values, size_t index, enum pattern pattern, bool is_rotated,
                      float *head) {
    memcpy(head, values + index * 92 % (SAMPLE_VALUES - CHANNELS), CHANNELS * sizeof *head);
    for (size_t i = 0; pattern == PATTERN_EXTREME && is_rotated && i < CHANNELS; i++)
        head[i] = i % 64 == index % 2 ? head[i] : 0;
}

static void fill_plane(struct span_sample *span, enum kv_type type, enum kv_part part,
                       enum pattern pattern, const float *values) {
    struct span_plane *plane = &span->planes[part];
    size_t size = kv_number_bytes(type);
    *plane = (struct span_plane){.type = type, .channels = CHANNELS, .ahead_step = 64};
    for (size_t position = 0; position < SPAN_POSITIONS; position++) {
        size_t page = position / PAGE_POSITIONS, slot = position % PAGE_POSITIONS;
        uint8_t *numbers = span->numbers[part] + page * PAGE_POSITIONS * CHANNELS * size;
        plane->numbers[page] = plane->ahead[page] = numbers;
        float head[CHANNELS];
        uint8_t bytes[2 * CHANNELS];
        draw_head(values, position, pattern, type == KV_Q8 && part == KV_KEY, head);
        kv_encode(type, part, head, CHANNELS, bytes);
        plane->scales[position] = kv_head_scale(type, bytes);
        for (size_t i = 0; i < CHANNELS; i++) {
            size_t pair = part == KV_KEY ? i / 2 * PAGE_POSITIONS + slot : slot / 2 * CHANNELS + i;
            memcpy(numbers + (2 * pair + (part == KV_KEY ? i : slot) % 2) * size,
                   bytes + kv_scale_bytes(type, CHANNELS) + i * size, size);
        }
    }
}

void span_sample_fill(struct span_sample *span, enum kv_type type, enum pattern pattern,
                      const struct sample *sample, const struct kernels *reference) {
    fill_plane(span, type, KV_KEY, pattern, sample->values);
    fill_plane(span, type, KV_VALUE, pattern, sample->others);
    for (size_t i = 0; i < GROUP_QUERIES; i++) {
        float head[CHANNELS];
        draw_head(sample->values, 13 * i, pattern, type == KV_Q8, head);
        /* Every third query weighs all positions alike, which makes the largest sums. */
        encode_query(reference, type, head, CHANNELS, i % 3 == 1 ? 0 : 0.03f,
                     (void *)span->queries[i]);
    }
}

/* The first query's range, and how far each next one's ends move on. */
static const struct {
    uint16_t queries, value_channels, begin, end, begin_step, end_step;
} cases[SPAN_CASES] = {{1, 16, 0, 1, 0, 0},    {2, 128, 0, 256, 0, 0},   {3, 48, 0, 63, 0, 1},
                       {4, 80, 0, 0, 0, 11},   {5, 112, 60, 130, 1, 1},  {6, 32, 7, 9, 40, 40},
                       {6, 64, 64, 192, 0, 0}, {1, 128, 129, 255, 0, 0}, {2, 96, 250, 256, 9, 0},
                       {4, 128, 0, 253, 0, 1}, {6, 128, 31, 33, 0, 16},  {6, 128, 0, 256, 0, 0}};

static size_t attend(const struct kernels *kernels, const struct span_sample *span, size_t index,
                     float *out) {
    struct span_plane values = span->planes[KV_VALUE];
    values.channels = cases[index].value_channels;
    struct query_group group = {.count = cases[index].queries,
                                .queries = span->queries,
                                .scores = out,
                                .results = out + GROUP_QUERIES * SPAN_POSITIONS,
                                .stride = COUNT_OF(span->queries[0])};
    for (size_t i = 0; i < group.count; i++)
        group.ranges[i] = (struct position_range){cases[index].begin + i * cases[index].begin_step,
                                                  cases[index].end + i * cases[index].end_step};
    group.any = (struct position_range){group.ranges[0].begin, group.ranges[group.count - 1].end};
    memset(group.results, 0, group.count * group.stride * sizeof(float));
    kernels->score_integers(&span->planes[KV_KEY], &group);
    kernels->weigh_integers(&values, &group);
    return group.count * (group.any.end - group.any.begin) * (CHANNELS + values.channels);
}

size_t attend_i16(const struct kernels *kernels, const struct sample *in, size_t size, float *out) {
    return attend(kernels, &in->i16, size - 1, out);
}

size_t attend_q8(const struct kernels *kernels, const struct sample *in, size_t size, float *out) {
    return attend(kernels, &in->q8, size - 1, out);
}
