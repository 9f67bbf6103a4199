#include "model/adapter/pairs.h"

#include "base/error.h"

#include <stdio.h>

struct pair_shape pair_shape_of(const struct model_config *config, size_t layer,
                                const struct tensor_spec *spec) {
    size_t columns = config_dimension(config, layer, spec->columns);
    size_t rows = config_dimension(config, layer, spec->rows);
    return role_traits[spec->role].is_table
               ? (struct pair_shape){rows, columns, 1}
               : (struct pair_shape){columns, rows, tensor_stack(config, layer, spec)};
}

void pair_name(const struct tensor_spec *spec, size_t layer, char factor,
               char name[FACTOR_NAME_SIZE]) {
    char matrix[TENSOR_NAME_SIZE];
    tensor_gguf_name(spec, layer, matrix);
    snprintf(name, FACTOR_NAME_SIZE, "%s.lora_%c", matrix, factor);
}

bool pair_is_supported(const struct tensor_spec *spec, const char *name, quern_error *error) {
    const char *what = NULL;
    if (role_traits[spec->role].stack || spec->role == ROLE_LATENT_UP)
        what = "a matrix that is multiplied head by head";
    else if (spec->role == ROLE_NGRAM_TABLE || !tensor_is_matrix(spec))
        what = "a convolution or a table";
    return !what ||
           FAIL(error, "%.200s adapts %s, which is not supported; merge the adapter into its model",
                name, what);
}
