#include "model/families/registry.h"

#include "base/memory.h"

#include <string.h>

#define SEE_MANUAL "docs/models.md lists those that are"

const struct family *family_by_name(const char *architecture, quern_error *error) {
    for (size_t i = 0; families[i]; i++)
        if (strcmp(families[i]->name, architecture) == 0 ||
            (families[i]->alias && strcmp(families[i]->alias, architecture) == 0))
            return families[i];
    error_set(error, "the architecture '%.80s' is not supported; " SEE_MANUAL, architecture);
    return NULL;
}

const struct family *family_by_hf_type(const char *model_type, json_object *config,
                                       quern_error *error) {
    const struct family *found = NULL;
    for (size_t i = 0; families[i]; i++) {
        const char *mark = families[i]->hf_mark;
        if (is_in_list(model_type, families[i]->hf_model_types) &&
            (mark ? json_object_object_get(config, mark) != NULL : !found))
            found = families[i];
    }
    if (!found)
        error_set(error, "the model_type '%.80s' is not supported; " SEE_MANUAL, model_type);
    return found;
}
