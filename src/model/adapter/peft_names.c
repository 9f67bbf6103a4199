#include "model/adapter/peft_names.h"

#include "base/memory.h"
#include "model/adapter/pairs.h"

#include <stdio.h>

#define NO_EXPERT SIZE_MAX

bool module_name(struct peft_module *module, const char *tensor, const char *end,
                 quern_error *error) {
    static const char before[] = "base_model.model.", after[] = ".base_layer";
    size_t size = (size_t)(end - tensor), skipped = strlen(before);
    if (size >= MODULE_NAME_SIZE)
        return FAIL(error, "the tensor %.200s has too long a name", tensor);
    if (size < skipped || !starts_with(tensor, before))
        skipped = 0;
    while (size >= skipped + strlen(after) && starts_with(tensor + size - strlen(after), after))
        size -= strlen(after);
    snprintf(module->name, sizeof module->name, "%.*s", (int)(size - skipped), tensor + skipped);
    return true;
}

static const char *next_part(const char *name) {
    const char *dot = strchr(name, '.');
    return dot ? dot + 1 : NULL;
}

/* Reads a number that is followed by a dot, and returns where that is; or NULL. */
static const char *read_index(const char *text, size_t *index) {
    size_t digits = strspn(text, "0123456789");
    if (!digits || digits > 6 || text[digits] != '.')
        return NULL;
    *index = strtoul(text, NULL, 10);
    return text + digits;
}

/* What follows a layer's number; NULL for a module outside the layers. */
static const char *within_layer(const char *name, const struct family *family, size_t *layer) {
    const char *prefixes[] = {"layers.", family->hf_layer_prefix};
    for (const char *part = name; part; part = next_part(part)) {
        for (size_t i = 0; i < COUNT_OF(prefixes) && prefixes[i]; i++) {
            const char *dot = starts_with(part, prefixes[i])
                                  ? read_index(part + strlen(prefixes[i]), layer)
                                  : NULL;
            if (dot)
                return dot + 1;
        }
    }
    return NULL;
}

/* If a spelling is `name` and then a parameter's, returns the dot between them. */
static const char *match_spelling(const char *spelling, const char *name, size_t *expert) {
    spelling += starts_with(spelling, "../") ? strlen("../") : 0;
    for (*expert = NO_EXPERT; name && *name; spelling++)
        name = *spelling == '#' ? read_index(name, expert) : *spelling == *name ? name + 1 : NULL;
    if (!name || *spelling != '.')
        return NULL;
    return spelling[1 + strcspn(spelling + 1, ".|")] == '.' ? NULL : spelling;
}

/* Outside the layers, any prefix may come before a spelling. */
static const char *match_spec(const struct tensor_spec *spec, const char *name, size_t *expert) {
    for (; name; name = role_is_per_layer(spec->role) ? NULL : next_part(name)) {
        for (const char *spelling = spec->hf_name; spelling;) {
            const char *parameter = match_spelling(spelling, name, expert);
            if (parameter && (spec->flags & TENSOR_PER_EXPERT || starts_with(parameter, ".weight")))
                return parameter;
            spelling = strchr(spelling, '|');
            spelling = spelling ? spelling + 1 : NULL;
        }
    }
    return NULL;
}

const struct tensor_spec *module_embedding(const struct peft_module *module,
                                           const struct family *family) {
    size_t expert;
    const enum tensor_role roles[] = {ROLE_EMBEDDING, ROLE_OUTPUT};
    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        const struct tensor_spec *spec = family_tensor(family, roles[i]);
        if (spec && match_spec(spec, module->name, &expert))
            return spec;
    }
    return NULL;
}

static bool check_shapes(const struct peft_module *module, struct pair_shape shape,
                         quern_error *error) {
    const struct tensor *a = module->a, *b = module->b;
    size_t ranks = b->shape[0];
    if (tensor_rows(a) != ranks || ranks % module->experts)
        return FAIL(error, "the tensors %.200s and %.200s cannot be multiplied", a->name, b->name);
    if (ranks / module->experts > ADAPTER_MAX_RANK)
        return FAIL(error, "%.200s has a rank of %zu, and the most is %zu", module->name,
                    ranks / module->experts, ADAPTER_MAX_RANK);
    return (a->shape[0] == shape.inputs && tensor_rows(b) == shape.outputs) ||
           FAIL(error,
                "%.200s adapts a matrix of %zu x %zu, and the model's is %zu x %zu, "
                "" OTHER_BASE_MODEL,
                module->name, tensor_rows(b), a->shape[0], shape.outputs, shape.inputs);
}

static bool fit(struct peft_module *module, const struct model_config *config,
                const struct tensor_spec *spec, size_t expert, quern_error *error) {
    struct pair_shape shape = pair_shape_of(config, module->layer, spec);
    module->spec = spec;
    module->first_expert = expert == NO_EXPERT ? 0 : expert;
    module->experts = expert == NO_EXPERT ? shape.stack : 1;
    if (module->first_expert >= shape.stack)
        return FAIL(error, "%.200s is past the model's %zu experts, " OTHER_BASE_MODEL,
                    module->name, shape.stack);
    return pair_is_supported(spec, module->name, error) && check_shapes(module, shape, error);
}

/* A name can fit several roles: stacks of experts all have their parent's. Shapes then decide. */
bool module_locate(struct peft_module *module, const struct model_config *config,
                   quern_error *error) {
    const char *inner = within_layer(module->name, config->family, &module->layer);
    if (!inner)
        module->layer = 0;
    bool is_past = module->layer >= config->layer_count;
    if (tensor_is_companion(module->name) ||
        (is_past && module->layer < config->layer_count + config->mtp_layers))
        return true;
    quern_error misfit;
    error_set(&misfit, "%.200s has no place in this %s model of %zu layers, " OTHER_BASE_MODEL,
              module->name, config->family->name, config->layer_count);
    for (enum tensor_role role = 0; role < ROLE_COUNT && !is_past; role++) {
        const struct tensor_spec *spec = family_tensor(config->family, role);
        size_t expert;
        const char *parameter = spec && role_is_per_layer(role) == (inner != NULL)
                                    ? match_spec(spec, inner ? inner : module->name, &expert)
                                    : NULL;
        if (!parameter)
            continue;
        /* Embedders carry a pooler that they never use. */
        if (layer_spares_role(config, module->layer, role) ||
            (role == ROLE_POOLER && !config->labels)) {
            module->spec = NULL;
            return true;
        }
        if (!layer_has_role(config, module->layer, role) ||
            !fit(module, config, spec, expert, &misfit))
            continue;
        if (module->experts > 1)
            snprintf(module->name + strlen(module->name), MODULE_NAME_SIZE, "%.*s",
                     (int)strcspn(parameter, "|"), parameter);
        return true;
    }
    return FAIL_WITH(error, &misfit);
}
