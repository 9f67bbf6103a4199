/* The choices are llama.cpp's, so that a name means a file of the same size in both. */
#include "model/quantize/recipe_rules.h"

#include "base/c_locale.h"
#include "base/memory.h"
#include "model/family.h"
#include "model/mtp/blocks.h"
#include "quant/feedback.h"

#include <stdio.h>
#include <string.h>

/* clang-format off */
enum recipe_id {
    F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q2_K, Q2_K_S, Q3_K_S, Q3_K_M, Q3_K_L, Q4_K_S,
    Q4_K_M, Q5_K_S, Q5_K_M, Q6_K, IQ4_NL, IQ4_XS, MXFP4, MXFP4_MOE, F8Q8, NVFP4, IQ3_M, IQ3_S,
    IQ3_XS, IQ3_XXS, IQ2_M, IQ2_S, IQ2_XS, IQ2_XXS, IQ1_M, IQ1_S, Q2_0, Q1_0, TQ2_0, TQ1_0,
    RECIPE_COUNT
};
/* clang-format on */

#define RECIPE(id, file_type, type) [id] = {#id, file_type, type}
static const struct quant_recipe recipes[RECIPE_COUNT] = {
    RECIPE(F32, 0, TYPE_F32),           RECIPE(F16, 1, TYPE_F16),
    RECIPE(BF16, 32, TYPE_BF16),        RECIPE(Q8_0, 7, TYPE_Q8_0),
    RECIPE(Q4_0, 2, TYPE_Q4_0),         RECIPE(Q4_1, 3, TYPE_Q4_1),
    RECIPE(Q5_0, 8, TYPE_Q5_0),         RECIPE(Q5_1, 9, TYPE_Q5_1),
    RECIPE(Q2_K, 10, TYPE_Q2_K),        RECIPE(Q2_K_S, 21, TYPE_Q2_K),
    RECIPE(Q3_K_S, 11, TYPE_Q3_K),      RECIPE(Q3_K_M, 12, TYPE_Q3_K),
    RECIPE(Q3_K_L, 13, TYPE_Q3_K),      RECIPE(Q4_K_S, 14, TYPE_Q4_K),
    RECIPE(Q4_K_M, 15, TYPE_Q4_K),      RECIPE(Q5_K_S, 16, TYPE_Q5_K),
    RECIPE(Q5_K_M, 17, TYPE_Q5_K),      RECIPE(Q6_K, 18, TYPE_Q6_K),
    RECIPE(IQ4_NL, 25, TYPE_IQ4_NL),    RECIPE(IQ4_XS, 30, TYPE_IQ4_XS),
    RECIPE(MXFP4, 38, TYPE_MXFP4),      RECIPE(MXFP4_MOE, 38, TYPE_MXFP4),
    RECIPE(F8Q8, TYPE_F8Q8, TYPE_F8Q8), RECIPE(NVFP4, 39, TYPE_NVFP4),
    RECIPE(IQ3_M, 27, TYPE_IQ3_S),      RECIPE(IQ3_S, 26, TYPE_IQ3_S),
    RECIPE(IQ3_XS, 22, TYPE_IQ3_S),     RECIPE(IQ3_XXS, 23, TYPE_IQ3_XXS),
    RECIPE(IQ2_M, 29, TYPE_IQ2_S),      RECIPE(IQ2_S, 28, TYPE_IQ2_XS),
    RECIPE(IQ2_XS, 20, TYPE_IQ2_XS),    RECIPE(IQ2_XXS, 19, TYPE_IQ2_XXS),
    RECIPE(IQ1_M, 31, TYPE_IQ1_M),      RECIPE(IQ1_S, 24, TYPE_IQ1_S),
    RECIPE(Q2_0, 41, TYPE_Q2_0),        RECIPE(Q1_0, 40, TYPE_Q1_0),
    RECIPE(TQ2_0, 37, TYPE_TQ2_0),      RECIPE(TQ1_0, 36, TYPE_TQ1_0),
};

static const char *const aliases[RECIPE_COUNT] = {
    [Q3_K_M] = "Q3_K", [Q4_K_M] = "Q4_K", [Q5_K_M] = "Q5_K"};

#define F8_E4M3_FILE_TYPE 42 /* which no recipe makes */

/* What can be true of a matrix. */
enum trait {
    OUTPUT = 1 << 0,
    KEY = 1 << 1,
    VALUE = 1 << 2,
    ATTENTION_OUT = 1 << 3,
    DOWN = 1 << 4,
    EXPERTS = 1 << 5,
    QUERY = 1 << 6,
    GATE = 1 << 7,
    UP = 1 << 8,
    EMBEDDING = 1 << 9,
    SENSITIVE = 1 << 10,
    WHOLE_BLOCKS = 1 << 11, /* its rows are a multiple of 256 */
    /* of its place among the layers */
    FIRST_TWO = 1 << 12,
    FIRST_FOUR = 1 << 13,
    FIRST_SIXTEENTH = 1 << 14,
    FIRST_EIGHTH = 1 << 15,
    MIDDLE = 1 << 16,   /* in neither the first eighth nor the last */
    FAVOURED = 1 << 17, /* the first and last eighths, and every third layer between */
    /* of its model */
    GQA = 1 << 18,             /* by four query heads or more */
    SEVERAL_EXPERTS = 1 << 19, /* four or more */
    EIGHT_EXPERTS = 1 << 20,
    SEVENTY_BILLION = 1 << 21,
    IMATRIX = 1 << 22,
    NO_IMATRIX = 1 << 23
};

#define IN(id) (UINT64_C(1) << (id))
#define IQ4 (IN(IQ4_NL) | IN(IQ4_XS))
#define IQ3 (IN(IQ3_M) | IN(IQ3_S) | IN(IQ3_XS) | IN(IQ3_XXS))
#define IQ2_LARGE (IN(IQ2_M) | IN(IQ2_S))
#define IQ1 (IN(IQ1_M) | IN(IQ1_S))
#define IQ_TINY (IN(IQ2_XS) | IN(IQ2_XXS) | IQ1)
#define IQ1_AND_2 (IQ2_LARGE | IQ_TINY)
#define Q4_K (IN(Q4_K_S) | IN(Q4_K_M))
#define QUANTIZED (~(IN(F32) | IN(F16) | IN(BF16)))

/* A matrix takes the first rule whose traits it has. */
static const struct rule {
    uint64_t traits, recipes;
    enum type_id type;
} rules[] = {
    {EXPERTS, IN(MXFP4_MOE), TYPE_MXFP4},
    {0, IN(MXFP4_MOE) | IN(Q8_0), TYPE_Q8_0},
    {0, IN(F8Q8), TYPE_F8Q8},
    {OUTPUT | WHOLE_BLOCKS, IQ1_AND_2 | IN(IQ3_XXS), TYPE_Q5_K},
    {OUTPUT, QUANTIZED, TYPE_Q6_K},
    {SENSITIVE, QUANTIZED, TYPE_Q8_0},

    {EMBEDDING, IQ_TINY, TYPE_Q2_K},
    {EMBEDDING, IQ2_LARGE | IN(IQ3_XXS), TYPE_IQ3_S},
    {EMBEDDING, IN(TQ1_0) | IN(TQ2_0) | IN(Q2_0), TYPE_Q4_K},

    {VALUE | GQA, IQ1_AND_2, TYPE_Q4_K},
    {VALUE | SEVERAL_EXPERTS, IQ1_AND_2, TYPE_Q4_K},
    {VALUE, IQ2_LARGE, TYPE_IQ3_S},
    {VALUE, IQ_TINY, TYPE_Q2_K},
    {KEY | EIGHT_EXPERTS, IQ1_AND_2, TYPE_Q4_K},
    {DOWN | FIRST_EIGHTH, IQ2_LARGE, TYPE_IQ3_S},
    {DOWN | FIRST_EIGHTH, IQ_TINY, TYPE_Q2_K},
    {ATTENTION_OUT | EIGHT_EXPERTS, IQ1_AND_2 | IQ3, TYPE_Q5_K},
    {ATTENTION_OUT, IQ2_LARGE | IN(IQ3_XXS), TYPE_IQ3_S},
    {ATTENTION_OUT, IQ1, TYPE_IQ2_XXS},

    {KEY | EIGHT_EXPERTS, QUANTIZED, TYPE_Q8_0},
    {VALUE | EIGHT_EXPERTS, QUANTIZED, TYPE_Q8_0},
    {VALUE | FAVOURED, IN(Q4_K_M) | IN(Q5_K_M), TYPE_Q6_K},
    {VALUE | SEVENTY_BILLION, IN(Q2_K) | IN(Q3_K_S) | IN(Q3_K_M) | Q4_K | IN(IQ3_M), TYPE_Q5_K},
    {VALUE | SEVENTY_BILLION | GQA, IN(Q2_K_S) | IQ3, TYPE_Q5_K},
    {VALUE | GQA, IN(Q2_K) | IN(Q2_K_S) | IQ3, TYPE_Q4_K},
    {VALUE, IN(IQ3_M), TYPE_Q4_K},
    {VALUE | NO_IMATRIX, IN(IQ3_XXS), TYPE_IQ3_S},
    {VALUE | GQA, IQ4, TYPE_Q5_K},
    {VALUE | FIRST_TWO, IN(Q3_K_M), TYPE_Q5_K},
    {VALUE | FIRST_FOUR, IN(Q4_K_S), TYPE_Q5_K},

    {KEY, IN(IQ3_XS), TYPE_IQ3_XXS},
    {QUERY, IN(IQ3_XS), TYPE_IQ3_XXS},
    {KEY, IN(IQ3_XXS), TYPE_IQ2_S},
    {QUERY, IN(IQ3_XXS), TYPE_IQ2_S},
    {GATE | MIDDLE, IN(IQ3_XS), TYPE_IQ3_XXS},
    {UP | MIDDLE, IN(IQ3_XS), TYPE_IQ3_XXS},

    {DOWN | FIRST_EIGHTH | NO_IMATRIX, IN(IQ3_XXS), TYPE_Q4_K},
    {DOWN | NO_IMATRIX, IN(IQ3_XXS), TYPE_Q3_K},
    {DOWN | FAVOURED | EIGHT_EXPERTS, IN(IQ3_M), TYPE_Q4_K},
    {DOWN | FIRST_SIXTEENTH, IN(Q3_K_M), TYPE_Q5_K},
    {DOWN | FIRST_EIGHTH, IN(Q2_K_S) | IN(IQ3_M), TYPE_Q4_K},
    {DOWN | FIRST_EIGHTH, IN(Q4_K_S), TYPE_Q5_K},
    {DOWN | FIRST_EIGHTH | NO_IMATRIX, IQ4, TYPE_Q5_K},
    {DOWN | FIRST_EIGHTH | IMATRIX, IN(Q4_0), TYPE_Q4_1},
    {DOWN | FIRST_EIGHTH | IMATRIX, IN(Q5_0), TYPE_Q5_1},
    {DOWN | FAVOURED, IN(Q4_K_M) | IN(Q5_K_M), TYPE_Q6_K},

    {ATTENTION_OUT | EIGHT_EXPERTS, IN(Q2_K) | IN(Q3_K_S) | IN(Q3_K_M) | Q4_K | IQ4, TYPE_Q5_K},
    {ATTENTION_OUT | EIGHT_EXPERTS, IN(Q3_K_L), TYPE_Q3_K},
    {ATTENTION_OUT, IN(IQ3_M), TYPE_Q4_K},
};

/* Failing a rule, these recipes give more bits to every VALUE, ATTENTION_OUT and DOWN. */
static const enum type_id raised_types[RECIPE_COUNT] = {
    [Q2_K] = TYPE_Q3_K, [Q3_K_M] = TYPE_Q4_K, [Q3_K_L] = TYPE_Q5_K};

static const struct {
    const char *name_part;
    enum trait trait;
} roles[] = {
    {"attn_v.weight", VALUE},
    {"attn_qkv.weight", VALUE},
    {"attn_qkv_gate.weight", VALUE},
    {"attn_kv_b.weight", VALUE},
    {"attn_k.weight", KEY},
    {"attn_output.weight", ATTENTION_OUT},
    {"attn_q.weight", QUERY},
    {"ffn_up", UP},
    {"ffn_gate", GATE},
    {"ffn_down", DOWN},
};

/* Small, and either sensitive or used other than in a matmul. */
static const char *const widened_parts[] = {"_norm.weight",
                                            "ffn_gate_inp.weight",
                                            "position_embd",
                                            "token_types",
                                            "ssm_conv1d",
                                            "ple_conv1d",
                                            "ple_norm_",
                                            "_ape.weight",
                                            "engram_gate",
                                            "_fn.weight",
                                            NULL};

/* Matrices that llama.cpp needs as its converter wrote them. */
/* clang-format off */
static const char *const kept_parts[] = {
    "per_layer_model_proj", "altup", "laurel", "shortconv.conv", "indexer.k_proj", "indexer.q_proj",
    "tid2eid", "attn_rel_b", "time_mix_first", "time_mix_w", "time_mix_a", "time_mix_v0",
    "time_mix_v1", "time_mix_v2", "time_mix_g1", "time_mix_g2", "time_mix_decay_w",
    "time_mix_lerp_fused", NULL};
/* clang-format on */

const struct quant_recipe *recipe_by_name(const char *name, quern_error *error) {
    char names[RECIPE_COUNT * 12];
    int size = 0;
    for (size_t id = 0; id < RECIPE_COUNT; id++) {
        char number[12]; /* llama-quantize takes a recipe's file type too */
        snprintf(number, sizeof number, "%u", (unsigned)recipes[id].file_type);
        if (equal_in_any_case(name, recipes[id].name) ||
            (aliases[id] && equal_in_any_case(name, aliases[id])) ||
            (id != MXFP4 && !strcmp(name, number)))
            return &recipes[id];
        size += snprintf(names + size, sizeof names - (size_t)size, " %s", recipes[id].name);
    }
    error_set(error, "cannot quantize to '%s'; the choices are%s", name, names);
    return NULL;
}

const char *recipe_file_type_name(int64_t file_type) {
    for (size_t id = 0; id < RECIPE_COUNT; id++)
        if (recipes[id].file_type == file_type)
            return recipes[id].name;
    return file_type == F8_E4M3_FILE_TYPE ? "F8_E4M3" : NULL;
}

uint32_t recipe_file_type_of(const struct weight_type *type) {
    return type->id == TYPE_F8_E4M3 ? F8_E4M3_FILE_TYPE
                                    : recipe_by_name(type->name, NULL)->file_type;
}

enum tensor_treatment recipe_treatment(const struct tensor *tensor) {
    const char *name = tensor->name, *suffix = strrchr(name, '.');
    if (!suffix || strcmp(suffix, ".weight") != 0 || name_has_part(name, widened_parts))
        return TENSOR_WIDENED;
    bool is_kept = tensor_rows(tensor) == 1 || name_has_part(name, kept_parts);
    return is_kept ? TENSOR_KEPT : TENSOR_BY_RECIPE;
}

bool recipe_is_embedding(const struct tensor *tensor) {
    return !strcmp(tensor->name, "token_embd.weight") ||
           !strcmp(tensor->name, "per_layer_token_embd.weight");
}

bool recipe_is_output(const struct checkpoint *checkpoint, const struct tensor *tensor) {
    return !strcmp(tensor->name, "output.weight") ||
           (recipe_is_embedding(tensor) && !checkpoint_find(checkpoint, "output.weight"));
}

static unsigned role_of(const struct tensor *tensor) {
    for (size_t i = 0; i < COUNT_OF(roles); i++)
        if (strstr(tensor->name, roles[i].name_part))
            return roles[i].trait;
    return 0;
}

static size_t layer_of(const struct tensor *tensor) {
    return strncmp(tensor->name, "blk.", 4) ? 0 : strtoul(tensor->name + 4, NULL, 10);
}

size_t recipe_model_count(const struct checkpoint *checkpoint, const char *suffix) {
    const struct meta_entry *entry = checkpoint_setting(checkpoint, suffix);
    int64_t count = entry && entry->count ? meta_entry_int(entry, 0) : 0;
    return count > 0 ? (size_t)count : 0;
}

/* llama-quantize counts a file's next-token heads among its layers. A folder's layers get the same
 * types whether or not its head is kept, so that saved states do not depend on that. */
static bool ignores_heads(const struct checkpoint *checkpoint, const struct tensor *tensor) {
    return checkpoint->is_folder && !mtp_owns(checkpoint, tensor);
}

static size_t layer_count(const struct checkpoint *checkpoint, const struct tensor *tensor) {
    return ignores_heads(checkpoint, tensor) ? mtp_first_block(checkpoint)
                                             : recipe_model_count(checkpoint, "block_count");
}

static unsigned model_traits(const struct checkpoint *checkpoint, size_t layers) {
    size_t heads = recipe_model_count(checkpoint, "attention.head_count");
    size_t kv_heads = recipe_model_count(checkpoint, "attention.head_count_kv");
    size_t sharing = kv_heads ? heads / kv_heads : 1;
    size_t experts = recipe_model_count(checkpoint, "expert_count");
    return (sharing >= 4 ? GQA : 0) | (sharing > 1 && layers == 80 ? SEVENTY_BILLION : 0) |
           (experts >= 4 ? SEVERAL_EXPERTS : 0) | (experts == 8 ? EIGHT_EXPERTS : 0);
}

static unsigned place_traits(size_t place, size_t count) {
    bool middle = place >= count / 8 && place < 7 * count / 8;
    bool favoured = !middle || (place - count / 8) % 3 == 2;
    return (place < 2 ? FIRST_TWO : 0) | (place < 4 ? FIRST_FOUR : 0) |
           (place < count / 16 ? FIRST_SIXTEENTH : 0) | (place < count / 8 ? FIRST_EIGHTH : 0) |
           (middle ? MIDDLE : 0) | (favoured ? FAVOURED : 0);
}

/* Values are counted among themselves, since a layer may have none. An overridden matrix passes its
 * place on to the next of its role, unless experts make llama.cpp go by layer numbers. In its
 * smallest recipes they do not, and a layer's shared expert then takes a place too. */
static unsigned layer_traits(const struct checkpoint *checkpoint, const struct tensor *tensor,
                             const struct weight_type *const *overriding, bool counts_experts) {
    unsigned role = role_of(tensor);
    size_t layer = layer_of(tensor), layers = layer_count(checkpoint, tensor);
    bool is_counted = counts_experts || recipe_model_count(checkpoint, "expert_count") <= 1;
    if (role != VALUE && !(role & (GATE | UP | DOWN) && is_counted))
        return place_traits(layer, layers);
    size_t place = 0, count = 0, end = ignores_heads(checkpoint, tensor) ? layers : SIZE_MAX;
    for (size_t i = 0; i < checkpoint->tensor_count; i++)
        if (role_of(&checkpoint->tensors[i]) == role && layer_of(&checkpoint->tensors[i]) < end &&
            recipe_treatment(&checkpoint->tensors[i]) == TENSOR_BY_RECIPE) {
            size_t other = layer_of(&checkpoint->tensors[i]);
            bool is_earlier =
                other < layer ||
                (other == layer && strcmp(checkpoint->tensors[i].name, tensor->name) < 0);
            place += !overriding[i] && is_earlier;
            count++;
        }
    return place_traits(place, role == VALUE ? count : layers);
}

/* The small matrices of glm5-next, which llama.cpp keeps at 8 bits or more. */
static bool is_sensitive(const struct checkpoint *checkpoint, const struct tensor *tensor) {
    static const char *const parts[] = {
        "indexer",       "ssm_f_",   "ssm_g_",   "ssm_beta", "attn_q_a", "attn_q_b",
        "attn_kv_a_mqa", "attn_k_b", "attn_v_b", "eh_proj",  NULL};
    return meta_find(&checkpoint->meta, "glm5-next.block_count") &&
           name_has_part(tensor->name, parts);
}

const struct weight_type *recipe_choose(const struct quant_recipe *recipe,
                                        const struct checkpoint *checkpoint,
                                        const struct tensor *tensor, bool has_imatrix,
                                        const struct weight_type *const *overriding) {
    size_t id = (size_t)(recipe - recipes);
    unsigned traits =
        role_of(tensor) | layer_traits(checkpoint, tensor, overriding, IN(id) & IQ1_AND_2) |
        (recipe_is_embedding(tensor) ? EMBEDDING : 0) |
        model_traits(checkpoint, layer_count(checkpoint, tensor)) |
        (tensor->shape[0] % MAX_BLOCK_VALUES ? 0 : WHOLE_BLOCKS) |
        (has_imatrix ? IMATRIX : NO_IMATRIX) | (strstr(tensor->name, "_exps.") ? EXPERTS : 0) |
        (is_sensitive(checkpoint, tensor) ? SENSITIVE : 0) |
        (recipe_is_output(checkpoint, tensor) ? OUTPUT : 0);
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        if (rules[i].recipes & IN(id) && (traits & rules[i].traits) == rules[i].traits)
            return type_by_id(rules[i].type);
    bool raised = raised_types[id] && traits & (VALUE | ATTENTION_OUT | DOWN);
    return type_by_id(raised ? raised_types[id] : recipe->type);
}

const struct weight_type *recipe_fit_row(const struct weight_type *type, size_t columns) {
    static const enum type_id substitutes[] = {
        [TYPE_Q2_K] = TYPE_Q4_0, [TYPE_Q3_K] = TYPE_Q4_0,  [TYPE_Q4_K] = TYPE_Q5_0,
        [TYPE_Q5_K] = TYPE_Q5_1, [TYPE_Q6_K] = TYPE_Q8_0,  [TYPE_Q2_0] = TYPE_Q4_0,
        [TYPE_Q1_0] = TYPE_Q4_0, [TYPE_TQ2_0] = TYPE_Q4_0, [TYPE_TQ1_0] = TYPE_Q4_0};
    if (columns % type->block_values == 0)
        return type;
    if (columns % 32)
        return type_by_id(TYPE_F16);
    bool is_listed = type->id < COUNT_OF(substitutes) && substitutes[type->id];
    return type_by_id(is_listed ? substitutes[type->id] : TYPE_IQ4_NL);
}

bool recipe_needs_importance(const struct tensor *tensor, const struct weight_type *type) {
    return type_has_grid(type) && type->id != TYPE_IQ3_S && !recipe_is_embedding(tensor) &&
           strcmp(tensor->name, "output.weight") != 0;
}
