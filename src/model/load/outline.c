#include "model/load/outline.h"

#include "model/hf/steps.h"
#include "model/load/published_types.h"
#include "model/load/read_config.h"
#include "model/quantize/recipe_rules.h"
#include "tokenizer/tokenizer.h"

struct outliner {
    struct checkpoint *checkpoint;
    struct hf_config hf;
    struct model_config config;
    const char *folder; /* or NULL */
    struct published_types types;
    quern_error *error;
};

/* Whether GGUF keeps a fused tensor in one piece. Its slices then have no tensors of their own. */
static bool stays_fused(const struct outliner *outliner, const struct tensor_spec *spec,
                        size_t layer) {
    return spec && layer_has_role(&outliner->config, layer, spec->role) &&
           !(spec->flags & (TENSOR_OPTIONAL | HF_SPLIT));
}

static bool is_in_fused(const struct outliner *outliner, enum tensor_role role, size_t layer) {
    for (enum tensor_role fused = 0; fused < role; fused++)
        for (size_t i = 0; i < role_traits[fused].slice_count; i++)
            if (role_traits[fused].slices[i].role == role &&
                stays_fused(outliner, family_tensor(outliner->hf.family, fused), layer))
                return true;
    return false;
}

/* Of the optional tensors: the values' matrix, and those that config.json asks for. */
static bool is_present(const struct outliner *outliner, const struct tensor_spec *spec,
                       size_t layer) {
    const struct hf_config *hf = &outliner->hf;
    enum tensor_role role = spec->role;
    if (role_traits[role].slice_count)
        return stays_fused(outliner, spec, layer);
    if (!layer_has_role(&outliner->config, layer, role) || is_in_fused(outliner, role, layer))
        return false;
    return !(spec->flags & TENSOR_OPTIONAL) || role == ROLE_VALUE || hf->made_tensors[role] ||
           hf->presence[role] == PRESENT || (role == ROLE_OUTPUT && hf->has_output_bias);
}

static bool add_tensor(const struct outliner *outliner, const struct tensor_spec *spec,
                       size_t layer) {
    struct checkpoint *checkpoint = outliner->checkpoint;
    const struct model_config *config = &outliner->config;
    char *name = checkpoint_alloc(checkpoint, TENSOR_NAME_SIZE, outliner->error);
    bool is_f32 = tensor_stays_f32(spec);
    /* An expert's matrices are quantized alike, and only the last is never fused. */
    const struct tensor_spec *named = spec->flags & TENSOR_PER_EXPERT
                                          ? family_tensor(outliner->hf.family, ROLE_EXPERT_DOWN)
                                          : spec;
    enum type_id id = spec->role == ROLE_EXPERT_TABLE ? TYPE_I32 : TYPE_F32;
    if (!name || !(is_f32 || published_type(&outliner->types, named, layer, &id, outliner->error)))
        return false;
    tensor_gguf_name(spec, layer, name);
    size_t columns = config_dimension(config, layer, spec->columns);
    size_t rows = config_dimension(config, layer, spec->rows),
           stack = tensor_stack(config, layer, spec);
    const struct weight_type *type = type_by_id(id);
    checkpoint->tensors[checkpoint->tensor_count++] = (struct tensor){
        .name = name,
        .from_quantized_folder = type->unpack != NULL,
        .type =
            columns % type->block_values ? recipe_fit_row(type_by_id(TYPE_Q8_0), columns) : type,
        .rank = spec->rows == DIM_ONE ? 1 : 2 + (stack > 1),
        .shape = {columns, rows, stack, 1}};
    return true;
}

static bool add_tensors(const struct outliner *outliner) {
    struct checkpoint *checkpoint = outliner->checkpoint;
    size_t layers = outliner->config.layer_count;
    checkpoint->tensors =
        checkpoint_alloc(checkpoint, layers * ROLE_COUNT * sizeof(struct tensor), outliner->error);
    bool ok = checkpoint->tensors != NULL;
    for (size_t layer = 0; layer < layers; layer++) {
        for (enum tensor_role role = 0; ok && role < ROLE_COUNT; role++) {
            const struct tensor_spec *spec = family_tensor(outliner->hf.family, role);
            ok = !spec || (layer && !role_is_per_layer(role)) ||
                 !is_present(outliner, spec, layer) || add_tensor(outliner, spec, layer);
        }
    }
    return ok;
}

/* Reads what a folder's tensors would otherwise show. */
static bool read_storage(struct outliner *outliner, const char *path) {
    const struct meta_entry *tokens =
        meta_find(&outliner->checkpoint->meta, "tokenizer.ggml.tokens");
    json_object *root = json_read_file(path, outliner->error);
    struct hf_reader reader = {.root = root, .failed = !root, .error = outliner->error};
    const char *key = hf_find(&reader, "padded_vocab_size") ? "padded_vocab_size" : "vocab_size";
    outliner->config.vocabulary = hf_get_size(&reader, key, tokens ? tokens->count : 0);
    outliner->checkpoint->is_random = !tokens;
    bool ok = !reader.failed &&
              published_types_read(&outliner->types, root, outliner->folder, outliner->error);
    json_object_put(root);
    return ok;
}

static bool complete(struct outliner *outliner, const char *path) {
    bool ok = config_read_keys(outliner->checkpoint, &outliner->config, outliner->error) &&
              read_storage(outliner, path) && add_tensors(outliner);
    config_release(&outliner->config);
    published_types_release(&outliner->types);
    return ok || FAIL_IN(outliner->error, "%s", path);
}

bool outline_read_config(struct checkpoint *checkpoint, const char *path, quern_error *error) {
    struct outliner outliner = {.checkpoint = checkpoint, .error = error};
    return hf_read_config(path, checkpoint, &outliner.hf, error) && complete(&outliner, path);
}

bool outline_read_folder(struct checkpoint *checkpoint, const char *folder,
                         const quern_reporter *reporter, quern_error *error) {
    struct outliner outliner = {.checkpoint = checkpoint, .folder = folder, .error = error};
    char *path = mem_format(error, "%s/config.json", folder);
    bool has_tokenizer;
    bool ok = path && hf_read_config(path, checkpoint, &outliner.hf, error) &&
              hf_read_modules(folder, checkpoint, &outliner.hf, error) &&
              folder_has_tokenizer(folder, &has_tokenizer, error) &&
              (!has_tokenizer || tokenizer_import(folder, 0, &checkpoint->meta, reporter, error)) &&
              complete(&outliner, path);
    free(path);
    return ok;
}
