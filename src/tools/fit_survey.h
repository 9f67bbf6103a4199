/* What a model needs, as it is and in its other quantizations, with no weights downloaded. */
#ifndef QUERN_TOOLS_FIT_SURVEY_H
#define QUERN_TOOLS_FIT_SURVEY_H

#include "tools/fit.h"

struct fit_variant {
    char name[256]; /* of a recipe, or of a GGUF file on the hub */
    struct fit fit;
};

struct fit_survey {
    struct fit fit;
    uint64_t tower_bytes; /* of a vision tower whose file is here, which `fit` does not count */
    /* In bytes a second. Each is 0 unless the model is paged, and that could be measured. */
    double disk_speed, memory_speed;
    bool lacks_weights; /* the source is a hub name, or has only settings */
    /* For such a source, unless one quantization was asked for. The largest comes first, and the
     * caller frees the array. */
    struct fit_variant *variants;
    size_t variant_count;
};

/* `source` is as for quern_model_open, or a config.json, or a folder without its weights. */
bool fit_survey(const char *source, struct fit_request request, struct fit_survey *survey,
                quern_error *error);

#endif
