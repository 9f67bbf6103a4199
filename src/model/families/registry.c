#include "model/families/registry.h"

#include "base/memory.h"

#include <stdio.h>
#include <string.h>

/* clang-format off */
#define FAMILIES(ROW) \
    ROW(llama_family) \
    ROW(qwen2_family) \
    ROW(qwen2moe_family) \
    ROW(qwen3_family) \
    ROW(qwen3moe_family) \
    ROW(qwen35_family) \
    ROW(qwen35moe_family) \
    ROW(gemma3_family) \
    ROW(gemma4_family) \
    ROW(gpt_oss_family) \
    ROW(phi2_family) \
    ROW(phi3_family) \
    ROW(deci_family) \
    ROW(glm4moe_family) \
    ROW(baichuan_family) \
    ROW(gpt2_family) \
    ROW(jina_bert_v2_family) \
    ROW(bert_family) \
    ROW(nomic_bert_family)
/* clang-format on */

#define DECLARATION(name) extern const struct family name;
#define ADDRESS(name) &(name),
FAMILIES(DECLARATION)
static const struct family *const registry[] = {FAMILIES(ADDRESS)};

static void add_to_list(char *list, size_t size, const char *name) {
    size_t used = strlen(list);
    snprintf(list + used, size - used, "%s%s", used ? ", " : "", name);
}

const struct family *family_by_name(const char *architecture, quern_error *error) {
    char known[512] = "";
    for (size_t i = 0; i < COUNT_OF(registry); i++) {
        if (strcmp(registry[i]->name, architecture) == 0 ||
            (registry[i]->alias && strcmp(registry[i]->alias, architecture) == 0))
            return registry[i];
        add_to_list(known, sizeof known, registry[i]->name);
    }
    error_set(error, "the architecture '%.80s' is not supported; Quern runs %s", architecture,
              known);
    return NULL;
}

const struct family *family_by_hf_type(const char *model_type, json_object *config,
                                       quern_error *error) {
    char known[512] = "";
    for (size_t i = 0; i < COUNT_OF(registry); i++) {
        if (registry[i]->hf_mark && !json_object_object_get(config, registry[i]->hf_mark))
            continue;
        for (const char *const *type = registry[i]->hf_model_types; *type; type++) {
            if (strcmp(*type, model_type) == 0)
                return registry[i];
            add_to_list(known, sizeof known, *type);
        }
    }
    error_set(error, "the model_type '%.80s' is not supported; Quern runs %s", model_type, known);
    return NULL;
}
