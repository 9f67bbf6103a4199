#include "model/adapter/peft.h"

#include "formats/pytorch/pytorch.h"
#include "formats/safetensors.h"
#include "model/adapter/pairs.h"
#include "model/adapter/peft_config.h"
#include "model/adapter/peft_names.h"
#include "model/hf/transform.h"

struct peft_reader {
    struct checkpoint *checkpoint;
    const struct model_config *config;
    struct peft_config settings;
    struct hf_config hf;
    struct peft_module *modules;
    size_t module_count;
    size_t unused; /* modules of parts that the language model does not use */
    quern_error *error;
};

static bool read_settings(struct peft_reader *reader, const char *folder,
                          const quern_reporter *reporter) {
    quern_error *error = reader->error;
    char *path = mem_format(error, "%s/" PEFT_CONFIG, folder);
    bool ok =
        path && (path_exists(path) ||
                 FAIL(error, "%.600s is a folder with no adapter: it has no " PEFT_CONFIG, folder));
    json_object *root = ok ? json_read_file(path, error) : NULL;
    ok = root && store_note_input(reader->checkpoint->storage, path, error) &&
         (peft_config_read(&reader->settings, root, reporter, error) || FAIL_IN(error, "%s", path));
    json_object_put(root);
    free(path);
    return ok;
}

static bool read_weights(struct tensor_store *store, const char *folder, quern_error *error) {
    char *usual = mem_format(error, "%s/" PEFT_WEIGHTS, folder);
    char *older = mem_format(error, "%s/" PEFT_OLDER_WEIGHTS, folder);
    bool is_older = usual && older && !path_exists(usual) && path_exists(older);
    const char *path = is_older ? older : usual;
    struct store_file *file = usual && older ? store_open_file(store, path, error) : NULL;
    bool ok = file && ((is_older ? pytorch_read : safetensors_read)(store, file, error) ||
                       FAIL_IN(error, "%s", path));
    free(usual);
    free(older);
    return ok && store_check_unique_names(store, error);
}

static const char *ending(const char *name, const char *end) {
    size_t size = strlen(name);
    return size > strlen(end) && !strcmp(name + size - strlen(end), end) ? name + size - strlen(end)
                                                                         : NULL;
}

static struct tensor *add_tensor(const struct peft_reader *reader, const char *name,
                                 struct tensor tensor) {
    struct checkpoint *checkpoint = reader->checkpoint;
    char *copy = checkpoint_alloc(checkpoint, strlen(name) + 1, reader->error);
    if (!copy)
        return NULL;
    tensor.name = memcpy(copy, name, strlen(name) + 1);
    checkpoint->tensors[checkpoint->tensor_count] = tensor;
    return &checkpoint->tensors[checkpoint->tensor_count++];
}

/* Only a copy of an embedding may lie beside the pairs. */
static bool add_whole(const struct peft_reader *reader, const struct tensor *tensor) {
    struct peft_module module;
    const char *end = ending(tensor->name, ".weight");
    const struct tensor_spec *spec = end && module_name(&module, tensor->name, end, NULL)
                                         ? module_embedding(&module, reader->config->family)
                                         : NULL;
    if (spec)
        return add_tensor(reader, spec->gguf_name, *tensor) != NULL;
    return FAIL(reader->error,
                "the tensor %.200s is %s, which is not supported; merge the adapter into its model",
                tensor->name,
                ending(tensor->name, ".bias") ? "a trained bias" : "no part of a plain LoRA");
}

/* In the order of names, a B comes right after its A. Returns how many tensors it took, or 0. */
static size_t add_module(struct peft_reader *reader, const struct tensor *a,
                         const struct tensor *next) {
    static const char *const endings[][2] = {{".lora_A.weight", ".lora_B.weight"},
                                             {".lora_embedding_A", ".lora_embedding_B"}};
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        const char *end = ending(a->name, endings[i][0]);
        if (!end && !ending(a->name, endings[i][1]))
            continue;
        size_t stem = end ? (size_t)(end - a->name) : 0;
        if (!end || !next || strncmp(a->name, next->name, stem) != 0 ||
            strcmp(next->name + stem, endings[i][1]) != 0)
            return FAIL(reader->error, "the tensor %.200s has no partner", a->name);
        struct peft_module *module = &reader->modules[reader->module_count];
        *module = (struct peft_module){.a = a, .b = next};
        if (!module_name(module, a->name, end, reader->error) ||
            !module_locate(module, reader->config, reader->error))
            return 0;
        *(module->spec ? &reader->module_count : &reader->unused) += 1;
        return 2;
    }
    return add_whole(reader, a);
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const struct tensor *)a)->name, ((const struct tensor *)b)->name);
}

static bool find_modules(struct peft_reader *reader) {
    struct tensor_store *store = reader->checkpoint->storage;
    size_t count = store->tensor_count;
    for (size_t i = 0; i < count; i++)
        if (!tensor_is_readable(&store->tensors[i]))
            return FAIL(reader->error, "the tensor %.200s has the type %.40s, not F32, F16 or BF16",
                        store->tensors[i].name, store->tensors[i].type->name);
    if (count)
        qsort(store->tensors, count, sizeof *store->tensors, compare_names);
    reader->checkpoint->tensors = checkpoint_alloc(
        reader->checkpoint, MAX_SLICES * count * sizeof(struct tensor), reader->error);
    reader->modules = mem_alloc(count / 2, sizeof *reader->modules, reader->error);
    size_t taken = reader->checkpoint->tensors && reader->modules;
    for (size_t i = 0; taken && i < count; i += taken)
        taken =
            add_module(reader, &store->tensors[i], i + 1 < count ? &store->tensors[i + 1] : NULL);
    return taken && (reader->module_count || FAIL(reader->error, "the adapter changes no matrix"));
}

/* The pair being made for one of GGUF's matrices. Experts of a lower rank are padded with zeros. */
struct made_pair {
    struct transform transform;
    struct pair_shape shape;
    size_t rank;
    float *a, *b;
};

/* PEFT stacks experts as [expert][rank][input] in A, and as [output][rank][expert] in B. */
static void copy_values(const struct made_pair *pair, const struct peft_module *module,
                        const float *a, const float *b, double factor) {
    const struct tensor_spec *spec = pair->transform.made;
    size_t inputs = pair->shape.inputs, outputs = pair->shape.outputs;
    size_t experts = module->experts, rank = module->b->shape[0] / experts;
    bool is_table = role_traits[spec->role].is_table;
    for (size_t e = 0; e < experts; e++) {
        float *own_a = pair->a + (module->first_expert + e) * pair->rank * inputs;
        float *own_b = pair->b + (module->first_expert + e) * outputs * pair->rank;
        for (size_t i = 0; i < inputs; i++) {
            size_t stored = is_table ? i : hf_stored_index(&pair->transform, false, i);
            for (size_t k = 0; k < rank; k++)
                own_a[is_table ? i * rank + k : k * inputs + i] =
                    a[(e * rank + k) * inputs + stored];
        }
        for (size_t i = 0; i < outputs; i++) {
            size_t stored = is_table ? i : hf_stored_index(&pair->transform, true, i);
            for (size_t k = 0; k < rank; k++)
                own_b[i * pair->rank + k] = (float)(b[(stored * rank + k) * experts + e] * factor);
        }
    }
}

static bool copy_module(const struct peft_reader *reader, const struct made_pair *pair,
                        const struct peft_module *module) {
    const struct tensor *a = module->a, *b = module->b;
    quern_error *error = reader->error;
    double scale;
    float *values = mem_alloc(tensor_values(a) + tensor_values(b), sizeof *values, error);
    bool ok =
        values && tensor_read_floats(a, 0, tensor_rows(a), values, error) &&
        tensor_read_floats(b, 0, tensor_rows(b), values + tensor_values(a), error) &&
        peft_scale(&reader->settings, module->name, b->shape[0] / module->experts, &scale, error);
    if (ok)
        copy_values(pair, module, values, values + tensor_values(a),
                    scale / pair_scale(reader->settings.alpha, pair->rank));
    free(values);
    return ok;
}

static float *add_factor(const struct peft_reader *reader, const struct made_pair *pair,
                         char factor, size_t columns, size_t rows) {
    char name[FACTOR_NAME_SIZE];
    pair_name(pair->transform.made, pair->transform.layer, factor, name);
    if (checkpoint_find(reader->checkpoint, name)) {
        error_set(reader->error, "two of its modules make the tensor %s", name);
        return NULL;
    }
    size_t stack = pair->shape.stack;
    float *values =
        checkpoint_alloc(reader->checkpoint, columns * rows * stack * sizeof(float), reader->error);
    const struct tensor tensor = {.type = type_by_id(TYPE_F32),
                                  .rank = 2 + (stack > 1),
                                  .shape = {columns, rows, stack, 1},
                                  .read = tensor_read_memory,
                                  .source = values};
    return values && add_tensor(reader, name, tensor) ? values : NULL;
}

static bool add_pair(const struct peft_reader *reader, struct transform transform,
                     const struct peft_module *modules, size_t count) {
    struct made_pair pair = {.transform = transform,
                             .shape =
                                 pair_shape_of(reader->config, transform.layer, transform.made)};
    for (size_t i = 0; i < count; i++)
        pair.rank = max_size(pair.rank, modules[i].b->shape[0] / modules[i].experts);
    pair.a = role_traits[transform.made->role].is_table
                 ? add_factor(reader, &pair, 'a', pair.rank, pair.shape.inputs)
                 : add_factor(reader, &pair, 'a', pair.shape.inputs, pair.rank);
    bool ok = pair.a && (pair.b = add_factor(reader, &pair, 'b', pair.rank, pair.shape.outputs));
    for (size_t i = 0; ok && i < count; i++)
        ok = copy_module(reader, &pair, &modules[i]);
    return ok;
}

/* The modules of one matrix, or of one stack of experts, make a pair, or one for each slice. */
static bool add_pairs(const struct peft_reader *reader, const struct peft_module *modules,
                      size_t count) {
    const struct tensor_spec *spec = modules->spec;
    struct transform transform = {
        .hf = &reader->hf, .config = reader->config, .layer = modules->layer, .stored = spec};
    for (size_t slice = 0; hf_choose_slice(&transform, slice); slice++)
        if (!add_pair(reader, transform, modules, count))
            return false;
    return true;
}

static size_t matrix_number(const struct peft_module *module) {
    return module->layer * ROLE_COUNT + module->spec->role;
}

static int compare_modules(const void *left, const void *right) {
    size_t a = matrix_number(left) * MAX_EXPERTS + ((const struct peft_module *)left)->first_expert;
    size_t b =
        matrix_number(right) * MAX_EXPERTS + ((const struct peft_module *)right)->first_expert;
    return (a > b) - (a < b);
}

static bool add_all_pairs(const struct peft_reader *reader) {
    struct peft_module *modules = reader->modules;
    qsort(modules, reader->module_count, sizeof *modules, compare_modules);
    for (size_t first = 0, end = 1; first < reader->module_count; first = end++) {
        for (; end < reader->module_count &&
               matrix_number(&modules[end]) == matrix_number(&modules[first]);
             end++)
            if (modules[end].first_expert <
                modules[end - 1].first_expert + modules[end - 1].experts)
                return FAIL(reader->error, "%.200s and %.200s adapt the same matrix",
                            modules[end - 1].a->name, modules[end].a->name);
        if (!add_pairs(reader, modules + first, end - first))
            return false;
    }
    return true;
}

bool peft_read(struct checkpoint *checkpoint, const char *folder, const struct model_config *config,
               const quern_reporter *reporter, quern_error *error) {
    struct metadata *meta = &checkpoint->meta;
    /* A model without RoPE still has its heads' rows interleaved. */
    size_t rope_size = max_size(config->ropes[MAIN_ROPE].size, config->ropes[WINDOW_ROPE].size);
    struct peft_reader reader = {.checkpoint = checkpoint,
                                 .config = config,
                                 .hf = {.family = config->family,
                                        .heads = config->heads,
                                        .head_size = config->head_size,
                                        .rope_size = rope_size ? rope_size : config->head_size},
                                 .error = error};
    bool ok = read_settings(&reader, folder, reporter) &&
              read_weights(checkpoint->storage, folder, error) &&
              ((find_modules(&reader) && add_all_pairs(&reader)) || FAIL_IN(error, "%s", folder)) &&
              meta_set_string(meta, "general.architecture", config->family->name, error) &&
              meta_set_string(meta, "general.type", "adapter", error) &&
              meta_set_string(meta, "adapter.type", "lora", error) &&
              meta_set(meta, ADAPTER_ALPHA_KEY, META_F32, &reader.settings.alpha, error);
    if (ok && reader.unused)
        report_warning(reporter,
                       "leaving out what the language model does not use: %zu of the adapter's "
                       "modules",
                       reader.unused);
    peft_config_release(&reader.settings);
    free(reader.modules);
    return ok;
}
