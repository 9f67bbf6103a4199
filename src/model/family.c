#include "model/family.h"

#include "base/memory.h"

#include <stdio.h>
#include <string.h>

const char *const *activation_names(enum activation activation) {
    static const char *const silu[] = {"silu", "swish", "swiglu", NULL};
    static const char *const gelu[] = {"gelu", "gelu_python", NULL};
    static const char *const gelu_tanh[] = {"gelu_pytorch_tanh", "gelu_new", "gelu_fast", NULL};
    return activation == ACTIVATION_GELU        ? gelu
           : activation == ACTIVATION_GELU_TANH ? gelu_tanh
                                                : silu;
}

const struct tensor_spec *family_tensor(const struct family *family, enum tensor_role role) {
    for (size_t i = 0; i < FAMILY_TABLES && family->tables[i]; i++)
        for (const struct tensor_spec *spec = family->tables[i]; spec->gguf_name; spec++)
            if (spec->role == role)
                return spec;
    return NULL;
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

bool tensor_is_companion(const char *name) {
    static const char *const starts[] = {"v.", "a.", "mm."};
    static const char *const parts[] = {"vision", "visual", "image",       "video", "audio",
                                        "speech", "mm_",    "multi_modal", "mtp.",  "nextn."};
    bool found = false;
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        found |= starts_with(name, starts[i]);
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        found |= strstr(name, parts[i]) != NULL;
    return found;
}
