/* The integer types of a KV cache: their precision, and the limits that keep sums exact. */
#include "backend/constants.h"
#include "backend/kv_types.h"
#include "tiny_model.h"

enum { SIZE = 192, TRIALS = 3000 };

/* Heads of many sizes, whose channels are alike, uneven, or nearly all zero. */
static size_t draw_head(uint64_t *seed, float *values) {
    size_t size = Q8_RUN * (1 + (next_random(seed) >> 8) % (SIZE / Q8_RUN));
    size_t kind = (next_random(seed) >> 8) % 4;
    float scale = ldexpf(1.37f, (int)((next_random(seed) >> 8) % 80) - 40);
    for (size_t i = 0; i < size; i++) {
        float unit = (float)((next_random(seed) >> 8) % 2001) / 1000 - 1;
        values[i] = scale * (kind == 0   ? copysignf(1, unit)
                             : kind == 1 ? unit
                             : kind == 2 ? powf(unit, 9)
                                         : (float)(i % 64 == 1));
    }
    return size;
}

static void encode(enum kv_type type, enum kv_part part, const float *values, size_t size,
                   uint8_t *bytes) {
    float copy[SIZE];
    kv_encode(type, part, memcpy(copy, values, size * sizeof *copy), size, bytes);
}

static void int16_takes_no_more_room_than_f16_nor_q8_0_than_its_blocks(UNUSED_STATE) {
    for (size_t size = 16; size <= MAX_HEAD_SIZE; size += 8)
        assert_int_equal(kv_head_bytes(KV_I16, size), kv_head_bytes(KV_F16, size));
    for (size_t size = 32; size <= MAX_HEAD_SIZE; size += 32)
        assert_true(kv_head_bytes(KV_Q8, size) <= type_bytes(type_by_id(TYPE_Q8_0), size));
}

static void int16_is_within_a_step_and_its_sums_fit(UNUSED_STATE) {
    uint64_t seed = 1;
    for (int trial = 0; trial < TRIALS; trial++) {
        float values[SIZE], found[SIZE];
        uint8_t bytes[2 * SIZE];
        size_t size = draw_head(&seed, values);
        enum kv_part part = trial % 2 ? KV_KEY : KV_VALUE;
        encode(KV_I16, part, values, size, bytes);
        kv_decode(KV_I16, bytes, size, found);
        int64_t squares = 0, largest = 0;
        for (size_t i = 0; i < size; i++) {
            int64_t number = llabs((int16_t)load_le16(bytes + 2 * i));
            squares += number * number;
            largest = number > largest ? number : largest;
            float steps = fabsf(found[i] - values[i]) / kv_head_scale(KV_I16, bytes);
            assert_true(steps <= (i < I16_SCALE_BITS ? 1.01f : 0.51f));
        }
        /* The scale is rounded up by at most a 16th, so a limit is all but reached. */
        if (part == KV_VALUE)
            assert_in_range(largest, 3850, 4095);
        else
            assert_true(squares <= INT32_MAX && (squares > 43500L * 43500 || largest > 30800));
    }
}

/* The Hadamard matrix by its definition. */
static double rotated(const float *values, size_t size, size_t channel) {
    size_t block = Q8_ROTATION(size), first = channel / block * block;
    double sum = 0;
    for (size_t i = 0; i < block; i++)
        sum += __builtin_parityl(i & channel % block) ? -values[first + i] : values[first + i];
    return sum;
}

static void q8_0_heads_are_rotated_and_within_half_a_step(UNUSED_STATE) {
    uint64_t seed = 2;
    for (int trial = 0; trial < TRIALS; trial++) {
        float values[SIZE];
        uint8_t key[2 + SIZE];
        size_t size = draw_head(&seed, values);
        encode(KV_Q8, trial % 2 ? KV_KEY : KV_VALUE, values, size, key);
        double largest = 0;
        for (size_t i = 0; i < size; i++) {
            double steps = rotated(values, size, i) / kv_head_scale(KV_Q8, key);
            assert_true(fabs((int8_t)key[2 + i] - steps) < 0.501);
            largest = fmax(largest, fabs(steps));
        }
        assert_true(largest > 126 && largest < 127.01);
    }
}

static void damage_reaches_every_channel_and_zeros_stay(UNUSED_STATE) {
    static const float firsts[] = {0, 1e-30f, NAN, INFINITY, -INFINITY, 1e30f};
    for (size_t n = 0; n < 4 * COUNT_OF(firsts); n++) {
        enum kv_type type = n % 2 ? KV_I16 : KV_Q8;
        enum kv_part part = n / 2 % 2 ? KV_KEY : KV_VALUE;
        float values[Q8_RUN] = {firsts[n / 4]};
        uint8_t bytes[2 * Q8_RUN];
        encode(type, part, values, Q8_RUN, bytes);
        kv_decode(type, bytes, Q8_RUN, values);
        for (size_t i = 0; i < Q8_RUN; i++)
            assert_true(n / 4 < 2 ? values[i] == 0 : isnan(values[i]));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(int16_takes_no_more_room_than_f16_nor_q8_0_than_its_blocks),
        cmocka_unit_test(int16_is_within_a_step_and_its_sums_fit),
        cmocka_unit_test(q8_0_heads_are_rotated_and_within_half_a_step),
        cmocka_unit_test(damage_reaches_every_channel_and_zeros_stay)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
