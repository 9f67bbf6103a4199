#include "formats/gguf/scales.h"

#include <math.h>
#include <stdio.h>

#define MAX_NAME_SIZE 128

/* The length of X, if the name is X and then `suffix`, and X.weight can have scales. Otherwise 0.
 */
static size_t stem_length(const char *name, const char *suffix) {
    static const char *const kinds[] = {"attn_q",           "attn_k",       "attn_v",
                                        "attn_qkv",         "attn_gate",    "attn_output",
                                        "ffn_gate",         "ffn_up",       "ffn_down",
                                        "ffn_gate_shexp",   "ffn_up_shexp", "ffn_down_shexp",
                                        "ffn_gate_exps",    "ffn_up_exps",  "ffn_down_exps",
                                        "ffn_gate_up_exps", "ssm_in",       "ssm_out",
                                        "ssm_alpha",        "ssm_beta",     "output"};
    const char *end = strrchr(name, '.'), *kind = name;
    if (!end || strcmp(end, suffix) != 0 || strlen(name) > MAX_NAME_SIZE / 2)
        return 0;
    if (starts_with(name, "blk."))
        kind += strlen("blk.") + strspn(name + strlen("blk."), "0123456789") + 1;
    for (size_t i = 0; kind < end && i < COUNT_OF(kinds); i++)
        if (strlen(kinds[i]) == (size_t)(end - kind) && starts_with(kind, kinds[i]))
            return (size_t)(end - name);
    return 0;
}

bool gguf_can_scale(const char *name) {
    return stem_length(name, ".weight");
}

static struct tensor *find_with_stem(struct tensor *tensors, size_t count, const char *name,
                                     const char *suffix, char whole[MAX_NAME_SIZE]) {
    snprintf(whole, MAX_NAME_SIZE, "%.*s%s", (int)(strrchr(name, '.') - name), name, suffix);
    const struct tensor *found = tensor_find(tensors, count, whole);
    return found ? tensors + (found - tensors) : NULL;
}

/* One for each of the weight's matrices, times any that it has already. */
static float *read_scales(const struct tensor *stored, const struct tensor *weight,
                          struct tensor_store *memory, quern_error *error) {
    size_t count = weight->shape[2];
    if (stored->shape[0] != count || tensor_rows(stored) != 1) {
        error_set(error, "the tensor %s has %zu scales, but its weight needs %zu", stored->name,
                  tensor_values(stored), count);
        return NULL;
    }
    float *scales = store_alloc(memory, count * sizeof *scales, error);
    bool ok = scales && tensor_read_floats(stored, 0, 1, scales, error);
    for (size_t i = 0; ok && i < count; i++)
        ok = isfinite(scales[i]) ||
             FAIL(error, "the tensor %s is damaged: it holds %g", stored->name, scales[i]);
    for (size_t i = 0; ok && i < count; i++)
        scales[i] *= tensor_scale(weight, i * weight->shape[1]);
    return ok ? scales : NULL;
}

/* Gemma 4 has a tensor of this name already, which also multiplies each expert's result. */
static bool list_scales(const struct tensor *weight, struct tensor *tensors, size_t *count,
                        struct tensor_store *memory, quern_error *error) {
    char *name = store_alloc(memory, MAX_NAME_SIZE, error);
    if (!name)
        return false;
    struct tensor *own = find_with_stem(tensors, *count, weight->name, ".scale", name);
    float *scales = own ? read_scales(own, weight, memory, error)
                        : store_alloc(memory, weight->shape[2] * sizeof *scales, error);
    for (size_t i = 0; scales && !own && i < weight->shape[2]; i++)
        scales[i] = tensor_scale(weight, i * weight->shape[1]);
    *(own ? own : &tensors[(*count)++]) = (struct tensor){.name = name,
                                                          .type = type_by_id(TYPE_F32),
                                                          .rank = 1,
                                                          .shape = {weight->shape[2], 1, 1, 1},
                                                          .read = tensor_read_memory,
                                                          .source = scales};
    return scales != NULL;
}

bool gguf_list_scales(struct gguf_contents *contents, struct tensor_store *memory,
                      quern_error *error) {
    size_t count = contents->tensor_count, scaled = 0;
    for (size_t i = 0; i < count; i++)
        scaled += contents->tensors[i].scales != NULL;
    if (!scaled)
        return true;
    struct tensor *tensors = store_alloc(memory, (count + scaled) * sizeof *tensors, error);
    if (!tensors)
        return false;
    contents->tensors = memcpy(tensors, contents->tensors, count * sizeof *tensors);
    bool ok = true;
    for (const struct tensor *weight = tensors; ok && weight < tensors + count; weight++)
        if (weight->scales)
            ok = gguf_can_scale(weight->name)
                     ? list_scales(weight, tensors, &contents->tensor_count, memory, error)
                     : FAIL(error,
                            "a file cannot hold the scale of the tensor %.200s; choose a type for "
                            "it, such as Q8_0",
                            weight->name);
    return ok;
}

bool gguf_attach_scales(struct tensor *tensors, size_t *count, const char *spared,
                        struct tensor_store *memory, quern_error *error) {
    for (size_t i = *count; i-- > 0;) {
        const char *name = tensors[i].name;
        char whole[MAX_NAME_SIZE];
        bool is_scale = stem_length(name, ".scale") && !(spared && strstr(name, spared));
        struct tensor *weight =
            is_scale ? find_with_stem(tensors, *count, name, ".weight", whole) : NULL;
        if (weight) {
            if (!(weight->scales = read_scales(&tensors[i], weight, memory, error)))
                return false;
            weight->scale_count = weight->shape[2];
        }
        if (weight || stem_length(name, ".input_scale") || stem_length(name, ".k_scale") ||
            stem_length(name, ".v_scale"))
            memmove(tensors + i, tensors + i + 1, (--*count - i) * sizeof *tensors);
    }
    return true;
}
