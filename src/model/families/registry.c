#include "model/families/registry.h"

#include "base/memory.h"

#include <stdio.h>
#include <string.h>

static void add_to_list(char *list, size_t size, const char *name) {
    size_t used = strlen(list);
    snprintf(list + used, size - used, "%s%s", used ? ", " : "", name);
}

const struct family *family_by_name(const char *architecture, quern_error *error) {
    char known[512] = "";
    for (size_t i = 0; families[i]; i++) {
        if (strcmp(families[i]->name, architecture) == 0 ||
            (families[i]->alias && strcmp(families[i]->alias, architecture) == 0))
            return families[i];
        add_to_list(known, sizeof known, families[i]->name);
    }
    error_set(error, "the architecture '%.80s' is not supported; Quern runs %s", architecture,
              known);
    return NULL;
}

const struct family *family_by_hf_type(const char *model_type, json_object *config,
                                       quern_error *error) {
    char known[512] = "";
    const struct family *found = NULL;
    for (size_t i = 0; families[i]; i++) {
        const char *mark = families[i]->hf_mark;
        if (is_in_list(model_type, families[i]->hf_model_types) && (mark ? json_object_object_get(config, mark) != NULL : !found))
            found = families[i];
        for (const char *const *type = families[i]->hf_model_types; !mark && *type; type++)
            add_to_list(known, sizeof known, *type);
    }
    if (!found)
        error_set(error, "the model_type '%.80s' is not supported; Quern runs %s", model_type, known);
    return found;
}
