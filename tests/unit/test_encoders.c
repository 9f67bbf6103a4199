/* Encoders give the same bytes on every instruction set and host, however the work is divided. */
#include "base/memory.h"
#include "quant/encoding.h"
#include "quant/feedback.h"
#include "quant/weight_type.h"
#include "scratch.h"

#include <float.h>
#include <math.h>
#include <xxhash.h>

#define ROW 256
#define COUNT ((size_t)37 * ROW) /* leaves a tail at every vector width */

static float values[COUNT], importance[COUNT];
static uint8_t expected[2 * COUNT], actual[2 * COUNT];

/* In [-1, 1), and exact on every host. */
static float uniform(uint32_t *seed) {
    *seed = *seed * 1664525 + 1013904223;
    return (float)(*seed >> 8) * 0x1p-23f - 1;
}

/* Ordinary rows, after some of awkward sizes, some of one sign and some that are constant. */
static int fill_rows(UNUSED_STATE) {
    static const float sizes[] = {0, 1e-42f, 1e-20f, 1e-9f, 1e-6f, 1e-4f, 100, 1e7f, FLT_MAX};
    static const float importances[] = {1, 1, 0, 1e-40f, FLT_MAX};
    uint32_t seed = 1;
    for (size_t i = 0; i < COUNT; i++) {
        size_t row = i / ROW;
        float value = uniform(&seed), weight = uniform(&seed);
        value *= uniform(&seed);
        if (row < COUNT_OF(sizes))
            value *= sizes[row];
        else if (row < 14)
            value = (row % 2 ? -1.0f : 1.0f) * (row < 12 ? 3 + value : 0.25f);
        values[i] = value;
        importance[i] = weight * weight * importances[row % COUNT_OF(importances)];
    }
    return 0;
}

static void check_search(block_search *of_levels, block_search *of_grids, size_t blocks_per_call) {
    for (size_t index = 0; type_at(index); index++) {
        const struct weight_type *type = type_at(index);
        const struct encoding *encoding = encoding_of(type->id);
        block_search *search = type_has_grid(type) ? of_grids : of_levels;
        block_search *portable = type_has_grid(type) ? search_grid_portable : search_portable;
        size_t step = blocks_per_call * type->block_values;
        for (int weighted = 0; encoding && weighted < 2; weighted++) {
            portable(type, encoding, values, weighted ? importance : NULL, COUNT, expected);
            memset(actual, 0xa5, sizeof actual);
            for (size_t done = 0; done < COUNT; done += step)
                search(type, encoding, values + done, weighted ? importance + done : NULL,
                       min_size(step, COUNT - done), actual + type_bytes(type, done));
            if (memcmp(actual, expected, type_bytes(type, COUNT)) != 0)
                fail_msg("%s differs", type->name);
            assert_int_equal(actual[type_bytes(type, COUNT)], 0xa5);
        }
    }
}

static void test_division_among_calls_changes_nothing(UNUSED_STATE) {
    check_search(search_portable, search_grid_portable, 3);
}

#ifdef __x86_64__
static void test_avx2_equals_portable(UNUSED_STATE) {
    if (!__builtin_cpu_supports("avx2"))
        skip();
    check_search(search_avx2, search_grid_avx2, 19);
}

static void test_avx512_equals_portable(UNUSED_STATE) {
    if (!__builtin_cpu_supports("avx512f"))
        skip();
    check_search(search_avx512, search_grid_avx512, 19);
}
#endif

static bool has_few_bits(const struct weight_type *type) {
    return type_bytes(type, ROW) < type_bytes(type_by_id(TYPE_Q2_K), ROW);
}

/* Hosts are compared through these digests, which change whenever a search is tuned. */
static void test_every_host_writes_the_same_bytes(UNUSED_STATE) {
    uint64_t digests[2] = {0};
    for (size_t index = 0; type_at(index); index++) {
        const struct weight_type *type = type_at(index);
        bool is_rare = type_has_grid(type) || has_few_bits(type) || has_half_scales(type);
        if (encoding_of(type->id)) {
            type_encode(type, values, importance, COUNT, actual);
            digests[is_rare] = XXH64(actual, type_bytes(type, COUNT), digests[is_rare]);
        }
    }
    assert_int_equal(digests[0], 0x6b3e265dc4ff407c);
    assert_int_equal(digests[1], 0xddd594e375307291);
}

static void test_packing_undoes_unpacking(UNUSED_STATE) {
    uint32_t seed = 1;
    for (size_t index = 0; type_at(index); index++) {
        const struct weight_type *type = type_at(index);
        for (int round = 0; type->unpack && round < 400; round++) {
            float before[MAX_BLOCK_VALUES], after[MAX_BLOCK_VALUES];
            for (size_t i = 0; i < type->block_bytes; i++)
                expected[i] = (uint8_t)(int)(128 * (uniform(&seed) + 1));
            struct unpacked_block block;
            type->unpack(expected, &block);
            type_decode(type, expected, type->block_values, before);
            if (!all_finite(before, type->block_values) ||
                (type->lead_bytes == 1 && block.scale < 0))
                continue;
            memset(actual, 0xa5, MAX_BLOCK_BYTES + 1);
            type_pack(type, &block, actual);
            assert_int_equal(actual[type->block_bytes], 0xa5);
            type_decode(type, actual, type->block_values, after);
            for (size_t i = 0; i < type->block_values; i++)
                if (before[i] != after[i])
                    fail_msg("%s changes %g to %g", type->name, before[i], after[i]);
        }
    }
}

static void test_any_finite_values_decode_to_finite_values(UNUSED_STATE) {
    static float decoded[COUNT];
    static uint8_t blocks[COUNT * sizeof(float)];
    for (size_t index = 0; type_at(index); index++) {
        const struct weight_type *type = type_at(index);
        if (!type_is_writable(type))
            continue;
        type_encode(type, values, importance, COUNT, blocks);
        type_decode(type, blocks, COUNT, decoded);
        if (!isfinite(largest_magnitude(decoded, COUNT)))
            fail_msg("%s overflows", type->name);
        /* Every type has the range for the rows of one sign, the constant ones and the rest. */
        for (size_t i = (size_t)9 * ROW; i < COUNT; i += ROW) {
            float error = 0, energy = 0;
            for (size_t j = i; j < i + ROW; j++) {
                error += (decoded[j] - values[j]) * (decoded[j] - values[j]);
                energy += values[j] * values[j];
            }
            if (error > (has_few_bits(type) ? 0.75f : 0.25f) * energy)
                fail_msg("%s loses row %zu", type->name, i / ROW);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_division_among_calls_changes_nothing),
#ifdef __x86_64__
        cmocka_unit_test(test_avx2_equals_portable),
        cmocka_unit_test(test_avx512_equals_portable),
#endif
        cmocka_unit_test(test_every_host_writes_the_same_bytes),
        cmocka_unit_test(test_packing_undoes_unpacking),
        cmocka_unit_test(test_any_finite_values_decode_to_finite_values),
    };
    return cmocka_run_group_tests(tests, fill_rows, NULL);
}
