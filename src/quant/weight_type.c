#include "quant/weight_type.h"

#include "base/c_locale.h"
#include "base/memory.h"
#include "quant/blocks.h"

/* `count` numbers of `width` bytes, `stride` bytes apart. */
struct number_run {
    uint8_t offset, width, count, stride;
};

static const struct type_entry {
    struct weight_type type;
    struct number_run numbers[2]; /* all that has a byte order */
} entries[] = {
    /* clang-format off */
    /* name     id            values bytes group mins lead */
    {{"F32",     TYPE_F32,       1,   4,  0, false, 0, NULL},           {{0, 4, 1, 0}}},
    {{"F16",     TYPE_F16,       1,   2,  0, false, 0, NULL},           {{0, 2, 1, 0}}},
    {{"BF16",    TYPE_BF16,      1,   2,  0, false, 0, NULL},           {{0, 2, 1, 0}}},
    {{"Q8_0",    TYPE_Q8_0,     32,  34, 32, false, 2, unpack_q8_0},    {{0, 2, 1, 0}}},
    {{"Q4_0",    TYPE_Q4_0,     32,  18, 32, false, 2, unpack_q4_0},    {{0, 2, 1, 0}}},
    {{"Q4_1",    TYPE_Q4_1,     32,  20, 32, true,  0, unpack_q4_1},    {{0, 2, 2, 2}}},
    {{"Q5_0",    TYPE_Q5_0,     32,  22, 32, false, 2, unpack_q5_0},    {{0, 2, 1, 0}, {2, 4, 1, 0}}},
    {{"Q5_1",    TYPE_Q5_1,     32,  24, 32, true,  0, unpack_q5_1},    {{0, 2, 2, 2}, {4, 4, 1, 0}}},
    {{"Q2_K",    TYPE_Q2_K,    256,  84, 16, true,  0, unpack_q2_k},    {{80, 2, 2, 2}}},
    {{"Q3_K",    TYPE_Q3_K,    256, 110, 16, false, 0, unpack_q3_k},    {{108, 2, 1, 0}}},
    {{"Q4_K",    TYPE_Q4_K,    256, 144, 32, true,  0, unpack_q4_k},    {{0, 2, 2, 2}}},
    {{"Q5_K",    TYPE_Q5_K,    256, 176, 32, true,  0, unpack_q5_k},    {{0, 2, 2, 2}}},
    {{"Q6_K",    TYPE_Q6_K,    256, 210, 16, false, 0, unpack_q6_k},    {{208, 2, 1, 0}}},
    {{"IQ4_NL",  TYPE_IQ4_NL,   32,  18, 32, false, 2, unpack_iq4_nl},  {{0, 2, 1, 0}}},
    {{"IQ4_XS",  TYPE_IQ4_XS,  256, 136, 32, false, 0, unpack_iq4_xs},  {{0, 2, 2, 2}}},
    {{"IQ3_S",   TYPE_IQ3_S,   256, 110, 32, false, 2, unpack_iq3_s},   {{0, 2, 1, 0}}},
    {{"IQ3_XXS", TYPE_IQ3_XXS, 256,  98, 32, false, 2, unpack_iq3_xxs}, {{0, 2, 1, 0}, {66, 4, 8, 4}}},
    {{"IQ2_S",   TYPE_IQ2_S,   256,  82, 16, false, 2, unpack_iq2_s},   {{0, 2, 1, 0}}},
    {{"IQ2_XS",  TYPE_IQ2_XS,  256,  74, 16, false, 2, unpack_iq2_xs},  {{0, 2, 33, 2}}},
    {{"IQ2_XXS", TYPE_IQ2_XXS, 256,  66, 32, false, 2, unpack_iq2_xxs}, {{0, 2, 1, 0}, {6, 4, 8, 8}}},
    {{"IQ1_S",   TYPE_IQ1_S,   256,  50, 32, false, 2, unpack_iq1_s},   {{0, 2, 1, 0}, {34, 2, 8, 2}}},
    {{"IQ1_M",   TYPE_IQ1_M,   256,  56, 16, false, 0, unpack_iq1_m},   {{48, 2, 4, 2}}},
    {{"MXFP4",   TYPE_MXFP4,    32,  17, 32, false, 1, unpack_mxfp4},   {{0}}},
    {{"F8Q8",    TYPE_F8Q8,     32,  33, 32, false, 1, unpack_f8q8},    {{0}}},
    {{"F8_E4M3", TYPE_F8_E4M3,   1,   1,  0, false, 0, NULL},           {{0}}},
    {{"NVFP4",   TYPE_NVFP4,    64,  36, 16, false, 0, unpack_nvfp4},   {{0}}},
    {{"Q2_0",    TYPE_Q2_0,     64,  18, 32, false, 2, unpack_q2_0},    {{0, 2, 1, 0}}},
    {{"Q1_0",    TYPE_Q1_0,    128,  18, 32, false, 2, unpack_q1_0},    {{0, 2, 1, 0}}},
    {{"TQ2_0",   TYPE_TQ2_0,   256,  66, 32, false, 0, unpack_tq2_0},   {{64, 2, 1, 0}}},
    {{"TQ1_0",   TYPE_TQ1_0,   256,  54, 32, false, 0, unpack_tq1_0},   {{52, 2, 1, 0}}},
    /* No matrix has this last one. */
    {{"I32",     TYPE_I32,       1,   4,  0, false, 0, NULL},           {{0, 4, 1, 0}}},
    /* clang-format on */
};

/* The other ids that GGUF has given out. */
static const struct {
    const char *name;
    bool retired;
} unread_types[] = {
    [4] = {"Q4_2", true},        [5] = {"Q4_3", true},        [9] = {"Q8_1", false},
    [15] = {"Q8_K", false},      [24] = {"I8", false},        [25] = {"I16", false},
    [27] = {"I64", false},       [28] = {"F64", false},       [31] = {"Q4_0_4_4", true},
    [32] = {"Q4_0_4_8", true},   [33] = {"Q4_0_8_8", true},   [36] = {"IQ4_NL_4_4", true},
    [37] = {"IQ4_NL_4_8", true}, [38] = {"IQ4_NL_8_8", true},
};

const struct weight_type *type_at(size_t index) {
    return index + 1 < COUNT_OF(entries) ? &entries[index].type : NULL;
}

const struct weight_type *type_by_id(uint32_t id) {
    for (size_t i = 0; i < COUNT_OF(entries); i++)
        if ((uint32_t)entries[i].type.id == id)
            return &entries[i].type;
    return NULL;
}

const struct weight_type *type_by_name(const char *name) {
    for (size_t i = 0; type_at(i); i++)
        if (equal_in_any_case(entries[i].type.name, name))
            return &entries[i].type;
    return NULL;
}

const struct weight_type *type_require(uint32_t id, quern_error *error) {
    const struct weight_type *type = type_by_id(id);
    if (type)
        return type;
    if (id >= COUNT_OF(unread_types))
        error_set(error, "unknown weight type %u: the file is damaged, or from another engine", id);
    else if (unread_types[id].retired)
        error_set(error, "weight type %s (%u) is retired: get a newer file, such as a Q4_0",
                  unread_types[id].name, id);
    else
        error_set(error, "weight type %s (%u) is unsupported", unread_types[id].name, id);
    return NULL;
}

static void decode_block(const struct weight_type *type, const uint8_t *bytes, float *values) {
    struct unpacked_block block;
    type->unpack(bytes, &block);
    for (size_t first = 0; first < type->block_values; first += 16) {
        size_t group = first / type->group_values;
        float scale = has_half_scales(type) ? block.half_scales[group]
                                            : block.scale * (float)block.group_scales[group];
        /* Adding -0 changes nothing, not even the sign of a zero. */
        float min = type->has_mins ? block.min_scale * (float)block.group_mins[group] : -0.0f;
        for (size_t i = 0; i < 16; i++)
            values[first + i] = scale * (float)block.values[first + i] + min;
    }
}

void type_decode(const struct weight_type *type, const uint8_t *blocks, size_t count,
                 float *values) {
    if (!type->unpack) {
        decode_floats(type->id, blocks, count, values);
        return;
    }
    for (size_t done = 0; done < count; done += type->block_values, blocks += type->block_bytes)
        decode_block(type, blocks, values + done);
}

static void reverse_bytes(uint8_t *bytes, size_t size) {
    for (size_t i = 0; i < size / 2; i++) {
        uint8_t first = bytes[i];
        bytes[i] = bytes[size - 1 - i];
        bytes[size - 1 - i] = first;
    }
}

void type_swap(const struct weight_type *type, uint8_t *blocks, size_t count) {
    const struct type_entry *entry = (const struct type_entry *)type;
    for (size_t done = 0; done < count; done += type->block_values, blocks += type->block_bytes)
        for (size_t r = 0; r < COUNT_OF(entry->numbers); r++) {
            struct number_run run = entry->numbers[r];
            for (size_t i = 0; i < run.count; i++)
                reverse_bytes(blocks + run.offset + i * run.stride, run.width);
        }
}
