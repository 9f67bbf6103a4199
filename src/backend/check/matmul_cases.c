/* Cases for the operations that keep no state. Sizes lie on both sides of the kernels' tiles. */
#include "backend/check/test_harness.h"

#define EPSILON 1e-3f

static bool load_and_begin(struct test_harness *test, size_t count, size_t vocabulary) {
    test_load(test);
    return test_begin(test, (size_t[TEST_SEGMENTS]){count}, vocabulary);
}

/* A type's matmuls for one token, a few and many, its embedding, and its rows read back. */
bool weight_type_case(struct test_harness *test, size_t index) {
    enum { ROWS = 21 };
    const struct weight_type *type = type_at(index);
    if (!type)
        return false;
    test_name(test, "%s", type->name);
    /* Types differ only in their unpackers, so the brief case takes tiles for one in four. */
    const size_t counts[] = {1, 3, test->brief && index % 4 ? 0 : 35};
    size_t max = max_size(counts[1], counts[2]);
    bool is_superblock = type->block_values == 256;
    size_t columns = is_superblock             ? (test->brief ? 256 : 768)
                     : type->block_values == 1 ? 75
                                               : round_up(160, type->block_values);
    test_matrix(test, type->id, columns, ROWS, 1);
    struct rows *in = test_rows(test, max, columns, is_superblock ? FILL_WHOLE : FILL_RANDOM);
    struct rows *out = test_rows(test, max + 1, ROWS, FILL_RANDOM);
    if (!load_and_begin(test, max, ROWS))
        return true;
    struct backend *backend = test->backend;
    for (size_t i = 0; i < COUNT_OF(counts) && counts[i]; i++) {
        backend->linear(backend, in, counts[i], (struct norm){0},
                        &(struct matmul){.matrix = test->matrices[0], .out = out}, 1);
        test_keep(test, out, USUAL_TOLERANCE);
    }
    backend->embed(backend, test->matrices[0], LOOKUP_TOKEN, 1.5f, index % 2, in);
    test_keep(test, in, USUAL_TOLERANCE);
    for (size_t row = 0; row < ROWS; row += 5) {
        uint8_t blocks[3 * MAX_BLOCK_BYTES];
        backend->matrix_read(test->matrices[0], row, blocks);
        test_keep_blocks(test, type, blocks, columns, 0);
    }
    return true;
}

enum norm_choice { NO_NORM, RMS_NORM, LAYER_NORM };

static struct norm make_norm(struct test_harness *test, enum norm_choice choice, size_t width,
                             enum filling weights) {
    struct norm norm = {.epsilon = EPSILON, .type = choice == LAYER_NORM ? NORM_LAYER : NORM_RMS};
    if (choice != NO_NORM)
        norm.weights = test_rows(test, 1, width, weights);
    if (choice == LAYER_NORM)
        norm.bias = test_rows(test, 1, width, FILL_RANDOM);
    return norm;
}

/* The CPU rounds narrow float weights, and their inputs, to int16. Each is off by about 1e-4 of its
 * size, and an activation or a product of two results can multiply that several times. */
static float tolerance_for(const enum type_id *types, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (type_by_id(types[i])->block_bytes <= 2)
            return 10 * USUAL_TOLERANCE;
    return USUAL_TOLERANCE;
}

static void scale_and_rotate(struct tensor *tensor) {
#define SIGNS_16 1, -1, -1, 1, 1, 1, -1, 1, -1, -1, -1, 1, -1, 1, 1, -1
#define THRICE(...) __VA_ARGS__, __VA_ARGS__, __VA_ARGS__
    static const int8_t signs[] = {THRICE(THRICE(THRICE(SIGNS_16, SIGNS_16)))};
    static const struct rotation rotation = {.block = 256, .signs = signs, .heads = 6, .groups = 2};
    static const float scale = 0.375f;
    tensor->rotation = &rotation;
    tensor->scales = &scale;
    tensor->scale_count = 1;
}

/* A gated pair of matrices, one that adds to its output, and one more, in one call. */
bool linear_case(struct test_harness *test, size_t index) {
    /* LayerNorm's results are not whole, so some of them round the other way. */
    static const float rounding_tolerance = 5e-3f;
    static const struct {
        size_t count, columns, rows;
        enum norm_choice norm;
        enum type_id types[4];
    } cases[] = {
        {1, 256, 40, RMS_NORM, {TYPE_Q4_0, TYPE_Q4_0, TYPE_Q6_K, TYPE_F32}},
        {34, 64, 20, RMS_NORM, {TYPE_Q4_0, TYPE_Q8_0, TYPE_Q4_1, TYPE_F16}},
        {70, 256, 140, RMS_NORM, {TYPE_Q4_K, TYPE_Q2_K, TYPE_Q6_K, TYPE_Q4_0}},
        {11, 1280, 40, RMS_NORM, {TYPE_Q5_K, TYPE_BF16, TYPE_Q3_K, TYPE_Q5_1}},
        {1, 4352, 130, NO_NORM, {TYPE_Q4_K, TYPE_Q4_0, TYPE_IQ4_XS, TYPE_MXFP4}},
        {1, 16640, 17, RMS_NORM, {TYPE_Q4_0, TYPE_Q4_0, TYPE_Q6_K, TYPE_Q8_0}},
        {66, 172, 133, LAYER_NORM, {TYPE_F16, TYPE_F32, TYPE_BF16, TYPE_F16}},
        {5, 300, 33, LAYER_NORM, {TYPE_F32, TYPE_F16, TYPE_F16, TYPE_BF16}},
        {1, 1056, 33, LAYER_NORM, {TYPE_Q8_0, TYPE_Q4_0, TYPE_Q5_0, TYPE_Q8_0}},
        {35, 384, 40, RMS_NORM, {TYPE_NVFP4, TYPE_Q1_0, TYPE_Q2_0, TYPE_F8_E4M3}},
        {3, 768, 40, RMS_NORM, {TYPE_F32, TYPE_F32, TYPE_F8_E4M3, TYPE_F32}},
    };
    if (index >= COUNT_OF(cases))
        return false;
    size_t count = cases[index].count, columns = cases[index].columns, rows = cases[index].rows;
    test_name(test, "%zu tokens by %zu columns", count, columns);
    bool floats = type_by_id(cases[index].types[0])->block_values == 1;
    struct norm norm =
        make_norm(test, cases[index].norm, columns, floats ? FILL_RANDOM : FILL_SIGNS);
    struct rows *in = test_rows(test, count, columns + 8, FILL_WHOLE);
    struct matmul matmuls[4];
    for (size_t i = 0; i < 4; i++) {
        static const enum combine combines[] = {COMBINE_STORE, COMBINE_MULTIPLY, COMBINE_ADD,
                                                COMBINE_STORE};
        size_t height = i < 2 ? rows : rows / i + 3;
        test_matrix(test, cases[index].types[i], columns, height, 1);
        if (index + 1 == COUNT_OF(cases) && i != 1)
            scale_and_rotate(&test->tensors[i]);
        matmuls[i] = (struct matmul){
            .bias = (index + i) % 3 ? test_rows(test, 1, height, FILL_RANDOM) : NULL,
            .first_out_row = i == 3 ? 2 : 0,
            .combine = combines[i],
            .activation = (enum activation)((3 * index + i) % ACTIVATIONS),
            .limit = 1.5f};
        matmuls[i].out = i == 1 ? matmuls[0].out : test_rows(test, count + 2, height, FILL_RANDOM);
    }
    if (!load_and_begin(test, count, 1))
        return true;
    for (size_t i = 0; i < 4; i++)
        matmuls[i].matrix = test->matrices[i];
    test->backend->linear(test->backend, in, count, norm, matmuls, 4);
    for (size_t i = 1; i < 4; i++)
        test_keep(test, matmuls[i].out,
                  norm.type == NORM_LAYER && !floats
                      ? rounding_tolerance
                      : tolerance_for(cases[index].types + (i == 1 ? 0 : i), i == 1 ? 2 : 1));
    return true;
}

/* Also the other moves between rows. */
bool norm_add_case(struct test_harness *test, size_t index) {
    enum { COUNT = 7 };
    static const struct {
        size_t width, norm_width, first_column;
        enum norm_choice norm;
        bool add, gated, in_place;
    } cases[] = {
        {90, 45, 3, RMS_NORM, true, true, false},
        {700, 700, 0, LAYER_NORM, false, false, true},
        {300, 300, 301, NO_NORM, false, false, false},
        {172, 172, 0, NO_NORM, true, false, false},
    };
    if (index >= COUNT_OF(cases))
        return false;
    size_t width = cases[index].width, first = cases[index].first_column;
    test_name(test, "rows of %zu", width);
    /* The CPU sizes its working memory by the matrices. */
    test_matrix(test, TYPE_F32, width, 1, 1);
    struct norm_add norm_add = {.first_column = first,
                                .add = cases[index].add,
                                .scale = 0.7f,
                                .first_out_row = !cases[index].in_place};
    norm_add.norm = make_norm(test, cases[index].norm, cases[index].norm_width, FILL_RANDOM);
    norm_add.gates = cases[index].gated ? test_rows(test, COUNT, 1, FILL_RANDOM) : NULL;
    norm_add.out = test_rows(test, COUNT + 2, width, FILL_RANDOM);
    norm_add.in =
        cases[index].in_place ? norm_add.out : test_rows(test, COUNT, first + width, FILL_RANDOM);
    struct rows *copy = test_rows(test, COUNT + 2, width, FILL_RANDOM);
    if (!load_and_begin(test, COUNT, 1))
        return true;
    test->backend->norm_add(test->backend, &norm_add, COUNT);
    test->backend->rows_copy(copy, norm_add.out);
    test->backend->keep_output_rows(test->backend, norm_add.out);
    test_keep(test, copy, USUAL_TOLERANCE);
    test_keep(test, norm_add.out, USUAL_TOLERANCE);
    return true;
}

static void keep_assignments(struct test_harness *test, size_t experts) {
    for (size_t expert = 0; expert < experts; expert++) {
        size_t count;
        const uint32_t *rows = test->backend->expert_assignments(test->backend, expert, &count);
        test_keep_values(test, &(float){(float)count}, 1, 0);
        for (size_t i = 0; i < count; i++)
            test_keep_values(test, &(float){(float)rows[i]}, 1, 0);
    }
}

bool experts_case(struct test_harness *test, size_t index) {
    enum { WIDTH = 64, INNER = 32 };
    static const struct {
        size_t count;
        struct routing routing;
        enum type_id type;
        bool biased;
    } cases[] = {
        {1, {6, 2, 1, 1, GATING_SOFTMAX, true, false, 1}, TYPE_Q4_0, false},
        {13, {12, 3, 4, 2, GATING_SIGMOID, true, false, 2.5f}, TYPE_Q8_0, true},
        {150, {5, 2, 1, 1, GATING_SOFTMAX_OF_CHOSEN, false, false, 1}, TYPE_MXFP4, false},
        {3, {300, 4, 1, 1, GATING_ROOT_SOFTPLUS, false, false, 0.5f}, TYPE_Q5_1, true},
        {1, {8, 2, 8, 3, GATING_SOFTMAX, false, false, 1}, TYPE_F16, true},
        {70, {3, 2, 1, 1, GATING_SOFTMAX, true, false, 1}, TYPE_BF16, false},
    };
    if (index >= COUNT_OF(cases))
        return false;
    struct router router = {.routing = cases[index].routing, .logit_scale = 0.5f};
    size_t count = cases[index].count, experts = router.routing.experts;
    size_t assignments = count * router.routing.used;
    test_name(test, "%zu tokens among %zu experts", count, experts);
    test->needs.experts_used = router.routing.used;
    router.logits = test_rows(test, count, experts, FILL_STEPS);
    router.selection_bias = cases[index].biased ? test_rows(test, 1, experts, FILL_RANDOM) : NULL;
    router.expert_scales = cases[index].biased ? test_rows(test, 1, experts, FILL_RANDOM) : NULL;
    for (size_t i = 0; i < 3; i++)
        test_matrix(test, cases[index].type, i < 2 ? WIDTH : INNER, i < 2 ? INNER : WIDTH - 3,
                    experts);
    struct norm norm = make_norm(test, RMS_NORM, WIDTH, FILL_SIGNS);
    struct rows *in = test_rows(test, count, WIDTH, FILL_WHOLE);
    struct rows *chosen = test_rows(test, assignments + 1, INNER, FILL_RANDOM);
    struct rows *out = test_rows(test, count + 1, WIDTH - 3, FILL_RANDOM);
    struct rows *up_bias = test_rows(test, experts, INNER, FILL_RANDOM);
    struct rows *down_bias = test_rows(test, experts, WIDTH - 3, FILL_RANDOM);
    if (!load_and_begin(test, count, 1))
        return true;
    struct backend *backend = test->backend;
    const struct matmul gate_and_up[] = {
        {.matrix = test->matrices[0], .bias = up_bias, .out = chosen},
        {.matrix = test->matrices[1],
         .out = chosen,
         .combine = COMBINE_MULTIPLY,
         .activation = ACTIVATION_SILU}};
    backend->route(backend, &router, count);
    keep_assignments(test, experts);
    backend->linear_to_experts(backend, in, count, norm, gate_and_up, 2);
    test_keep(test, chosen, tolerance_for(&cases[index].type, 1));
    /* Anew, since last bits that differ could round apart. */
    test_refill(test, chosen, FILL_RANDOM);
    backend->linear_from_experts(
        backend, chosen,
        &(struct matmul){.matrix = test->matrices[2], .bias = down_bias, .out = out});
    test_keep(test, out, tolerance_for(&cases[index].type, 1));
    return true;
}
