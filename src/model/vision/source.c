#include "model/vision/source.h"

#include "model/load/source.h"
#include "model/vision/hf/import.h"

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

struct checkpoint *projector_open(const char *path, const struct checkpoint *text,
                                  const quern_tokenizer *tokenizer, quern_error *error) {
    if (!path && !(path = text->projector_path)) {
        explain_absence(text, error);
        return NULL;
    }
    if (path_is_folder(path))
        return hf_open_tower(path, tokenizer, error);
    struct checkpoint *projector = checkpoint_open_file(path, error);
    if (!projector || checkpoint_is_projector(projector))
        return projector;
    error_set(error, "%s is not a projector (mmproj) file", path);
    checkpoint_free(projector);
    return NULL;
}
