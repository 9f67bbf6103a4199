#include "model/vision/source.h"

#include "model/load/source.h"
#include "model/vision/hf/import.h"

static struct checkpoint *open_path(const char *path, const quern_tokenizer *tokenizer,
                                    quern_error *error) {
    if (path_is_folder(path))
        return hf_open_tower(path, tokenizer, error);
    struct checkpoint *projector = checkpoint_open_file(path, error);
    if (!projector || checkpoint_is_projector(projector))
        return projector;
    error_set(error, "%s is not a projector (mmproj) file", path);
    checkpoint_free(projector);
    return NULL;
}

struct checkpoint *projector_open(const char *source, const quern_tokenizer *tokenizer,
                                  const quern_model_options *options, quern_error *error) {
    if (options->mmproj || path_is_folder(source))
        return open_path(options->mmproj ? options->mmproj : source, tokenizer, error);
    error_set(error, "this model has no vision tower; if one was published for it, give that "
                     "file with --mmproj");
    return NULL;
}
