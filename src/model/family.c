#include "model/family.h"

#include "base/memory.h"

#include <stdio.h>
#include <string.h>

const char *const *activation_names(enum activation activation) {
    static const char *const silu[] = {"silu", "swish", "swiglu", NULL};
    static const char *const gelu[] = {"gelu", "gelu_python", NULL};
    static const char *const gelu_tanh[] = {"gelu_pytorch_tanh", "gelu_new", "gelu_fast", NULL};
    static const char *const relu_squared[] = {"relu2", NULL};
    return activation == ACTIVATION_RELU_SQUARED ? relu_squared
           : activation == ACTIVATION_GELU       ? gelu
           : activation == ACTIVATION_GELU_TANH  ? gelu_tanh
                                                 : silu;
}

const struct tensor_spec *family_tensor(const struct family *family, enum tensor_role role) {
    for (size_t i = 0; i < FAMILY_TABLES && family->tables[i]; i++)
        for (const struct tensor_spec *spec = family->tables[i]; spec->gguf_name; spec++)
            if (spec->role == role)
                return spec->gguf_name[0] ? spec : NULL;
    return NULL;
}

bool tensor_may_have_bias(const struct family *family, const struct tensor_spec *spec) {
    const struct role_traits *traits = &role_traits[spec->role];
    if (tensor_is_matrix(spec))
        return !traits->is_table && !traits->stack && spec->role != ROLE_LATENT_UP &&
               !(spec->flags & (TENSOR_UNBIASED | TENSOR_BY_KEY_HEAD));
    return spec->flags & TENSOR_BIASED || (spec->rows == DIM_ONE && family->norm == NORM_LAYER);
}

void tensor_gguf_name(const struct tensor_spec *spec, size_t layer, char name[TENSOR_NAME_SIZE]) {
    if (role_is_per_layer(spec->role))
        snprintf(name, TENSOR_NAME_SIZE, "blk.%zu.%s", layer, spec->gguf_name);
    else
        snprintf(name, TENSOR_NAME_SIZE, "%s", spec->gguf_name);
}

bool tensor_bias_name(char *name) {
    char *suffix = strrchr(name, '.');
    if (!suffix || strcmp(suffix, ".weight") != 0)
        return false;
    memcpy(suffix, ".bias", sizeof ".bias");
    return true;
}

bool name_has_part(const char *name, const char *const *parts) {
    for (; parts && *parts; parts++)
        if (strstr(name, *parts))
            return true;
    return false;
}

bool tensor_is_companion(const char *name) {
    return starts_with(name, "v.") || starts_with(name, "a.") || starts_with(name, "mm.") ||
           name_has_part(name, NAMES("vision", "visual", "image", "video", "audio", "speech", "mm_",
                                     "multi_modal", "mtp.", "nextn."));
}
