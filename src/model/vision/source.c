#include "model/vision/source.h"

#include "model/load/source.h"
#include "model/vision/config.h"
#include "model/vision/hf/import.h"
#include "model/vision/tower/tower.h"
#include "tokenizer/encoder.h"

static bool has_inner_tower(const struct checkpoint *text) {
    for (size_t i = 0; i < text->tensor_count; i++)
        if (starts_with(text->tensors[i].name, "v."))
            return true;
    return false;
}

static void explain_absence(const struct checkpoint *text, quern_error *error) {
    if (has_inner_tower(text))
        error_set(error, "a vision tower inside the model's own file, as Ollama writes it, is not "
                         "supported; use a model that comes with an mmproj file");
    else
        error_set(error, "this model came with no vision tower; if one was published for it, give "
                         "its mmproj file with --mmproj");
}

static bool lacks_row_break(const struct checkpoint *projector) {
    return strcmp(vision_type_name(projector), "pixtral") == 0 &&
           !checkpoint_find(projector, ROW_BREAK_TENSOR);
}

/* It is a row of the text model's embedding. A folder's tower has no copy of it, and neither has a
 * file from llama.cpp 1.0's converter. */
static bool add_row_break(struct checkpoint *projector, const struct checkpoint *text,
                          const quern_tokenizer *tokenizer, quern_error *error) {
    const struct tensor *table = checkpoint_find(text, "token_embd.weight");
    quern_token token = vocabulary_find(&tokenizer->vocabulary, slice_of("[IMG_BREAK]"));
    if (token == QUERN_NO_TOKEN || !table || (size_t)token >= tensor_rows(table) || table->rotation)
        return FAIL(error, "this projector needs a model with a plain embedding of [IMG_BREAK]");
    size_t count = projector->tensor_count, width = table->shape[0];
    float *row = checkpoint_alloc(projector, width * sizeof *row, error);
    struct tensor *tensors =
        row ? checkpoint_alloc(projector, (count + 1) * sizeof *tensors, error) : NULL;
    if (!tensors || !tensor_read_floats(table, (size_t)token, 1, row, error))
        return false;
    for (size_t i = 0; i < count; i++)
        tensors[i] = projector->tensors[i];
    tensors[projector->tensor_count++] = (struct tensor){.name = ROW_BREAK_TENSOR,
                                                         .type = type_by_id(TYPE_F32),
                                                         .rank = 1,
                                                         .shape = {width, 1, 1, 1},
                                                         .read = tensor_read_memory,
                                                         .source = row};
    projector->tensors = tensors;
    return true;
}

struct checkpoint *projector_open(const char *path, const struct checkpoint *text,
                                  const quern_tokenizer *tokenizer, quern_error *error) {
    if (!path && !(path = text->projector_path)) {
        explain_absence(text, error);
        return NULL;
    }
    struct checkpoint *projector =
        path_is_folder(path) ? hf_open_tower(path, error) : checkpoint_open_file(path, error);
    if (projector &&
        (checkpoint_is_projector(projector) ||
         FAIL(error, "%s is not a projector (mmproj) file", path)) &&
        (!tokenizer || !lacks_row_break(projector) ||
         add_row_break(projector, text, tokenizer, error)))
        return projector;
    checkpoint_free(projector);
    return NULL;
}

uint64_t projector_tower_bytes(const char *path, const struct checkpoint *text,
                               quern_error *error) {
    struct vision_config config;
    struct checkpoint *projector = projector_open(path, text, NULL, error);
    uint64_t bytes =
        projector && vision_config_read(projector, &config, error) ? tower_bytes(&config) : 0;
    checkpoint_free(projector);
    return bytes;
}
