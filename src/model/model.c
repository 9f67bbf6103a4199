#include "model/model.h"

#include "backend/cpu/cpu.h"
#include "base/machine.h"
#include "base/memory.h"
#include "model/rope.h"
#include "model/type_mix.h"
#include "text/tokenizer.h"

#include <math.h>
#include <string.h>

struct checkpoint *model_open_checkpoint(const char *source, const quern_model_options *options,
                                         quern_error *error) {
    struct checkpoint_options open = {.hub_file = options->hub_file,
                                      .reporter = &options->reporter};
    struct mix_options mix = {.name = options->quant, .reporter = &options->reporter};
    struct checkpoint *checkpoint = checkpoint_open(source, &open, error);
    if (!checkpoint || !options->quant || mix_apply(checkpoint, &mix, error))
        return checkpoint;
    checkpoint_free(checkpoint);
    return NULL;
}

static bool is_matrix(const struct model_settings *settings, enum tensor_role role) {
    const struct tensor_spec *spec = family_tensor(settings->family, role);
    return spec && spec->rows != DIM_ONE;
}

static bool add_tensors(const struct checkpoint *checkpoint, const struct model_settings *settings,
                        bool matrices, struct model_tensors *tensors, quern_error *error) {
    for (size_t layer = 0; layer <= settings->layers; layer++) {
        bool shared = layer == settings->layers;
        enum tensor_role end = shared ? FIRST_LAYER_ROLE : ROLE_COUNT;
        for (enum tensor_role role = shared ? ROLE_EMBEDDING : FIRST_LAYER_ROLE; role < end;
             role++) {
            const struct tensor *tensor = NULL;
            if (is_matrix(settings, role) == matrices &&
                !settings_find_tensor(settings, checkpoint, role, layer, &tensor, error))
                return false;
            if (!tensor)
                continue;
            tensors->matrix_count += matrices;
            tensors->sources[tensors->count] = tensor;
            tensors->uses[tensors->count++] = (struct model_tensor){
                role, layer, tensor_rows(tensor), tensor->shape[0], tensor->type};
            tensors->bytes += tensor_bytes(tensor);
            tensors->parameters += tensor->shape[0] * tensor_rows(tensor);
        }
    }
    return true;
}

bool model_find_tensors(const struct checkpoint *checkpoint, const struct model_settings *settings,
                        struct model_tensors *tensors, quern_error *error) {
    *tensors = (struct model_tensors){
        .uses = mem_alloc(checkpoint->tensor_count, sizeof *tensors->uses, error),
        .sources = mem_alloc(checkpoint->tensor_count, sizeof(const struct tensor *), error)};
    return tensors->uses && tensors->sources &&
           add_tensors(checkpoint, settings, true, tensors, error) &&
           add_tensors(checkpoint, settings, false, tensors, error);
}

void model_tensors_free(struct model_tensors *tensors) {
    free(tensors->uses);
    free(tensors->sources);
}

static bool load_vector(quern_model *model, const struct tensor *tensor,
                        const struct model_tensor *use, quern_error *error) {
    size_t width = use->columns;
    struct rows *rows = model->backend->rows_new(model->backend, 1, width, error);
    model_weights(model, use->layer, use->role)->vector[use->role] = rows;
    float *values = rows ? mem_alloc(width, sizeof *values, error) : NULL;
    bool ok = values && tensor_read_floats(tensor, 0, 1, values, error);
    for (size_t i = 0; ok && i < width; i++)
        if (!isfinite(values[i]))
            ok = FAIL(error, "the tensor %s is damaged: it holds %g", tensor->name, values[i]);
    if (ok)
        model->backend->rows_write(rows, 0, values);
    free(values);
    return ok;
}

static bool load_matrices(quern_model *model, const struct model_tensors *tensors,
                          const quern_reporter *reporter, quern_error *error) {
    size_t count = tensors->matrix_count;
    const struct matrix **loaded = mem_alloc(count, sizeof(const struct matrix *), error);
    bool ok = loaded && model->backend->load_matrices(model->backend, tensors->sources, count,
                                                      loaded, reporter, error);
    for (size_t i = 0; ok && i < count; i++) {
        const struct model_tensor *use = &tensors->uses[i];
        model_weights(model, use->layer, use->role)->matrix[use->role] = loaded[i];
    }
    if (!model->shared->matrix[ROLE_OUTPUT])
        model->shared->matrix[ROLE_OUTPUT] = model->shared->matrix[ROLE_EMBEDDING];
    free(loaded);
    return ok;
}

static bool load_weights(quern_model *model, const struct model_tensors *tensors,
                         const quern_model_options *options, quern_error *error) {
    uint64_t available = usable_memory();
    if (tensors->bytes > available)
        return FAIL(error,
                    "the weights need %.0f MB of memory, but %.0f MB is available; use a smaller "
                    "model or type",
                    (double)tensors->bytes / 1e6, (double)available / 1e6);
    model->layers = mem_alloc(model->settings.layers + 1, sizeof *model->layers, error);
    if (!model->layers)
        return false;
    model->shared = &model->layers[model->settings.layers];
    for (size_t i = tensors->matrix_count; i < tensors->count; i++)
        if (!load_vector(model, tensors->sources[i], &tensors->uses[i], error))
            return false;
    if (!load_matrices(model, tensors, &options->reporter, error))
        return false;
    quern_error refusal;
    if (options->lock_memory && !model->backend->lock_matrices(model->backend, &refusal))
        report_warning(&options->reporter, "%s", refusal.message);
    return true;
}

static bool describe(quern_model *model, const struct checkpoint *checkpoint,
                     const struct model_tensors *tensors, quern_error *error) {
    const struct model_settings *settings = &model->settings;
    const char *name = settings->family->name;
    if (!meta_get_string(&checkpoint->meta, "general.name", &name, error))
        return false;
    model->name = mem_copy_string(name, strlen(name), error);
    model->info = (quern_model_info){
        .name = model->name,
        .architecture = settings->family->name,
        .file_type = mix_describe(checkpoint),
        .isa = model->backend->name,
        .parameters = tensors->parameters,
        .weight_bytes = tensors->bytes,
        .layers = (int32_t)settings->layers,
        .width = (int32_t)settings->width,
        .vocabulary = (int32_t)settings->vocabulary,
        .context = (int32_t)settings->context,
        .threads = pool_size(model->pool),
    };
    return model->name != NULL;
}

static bool start_parts(quern_model *model, const struct checkpoint *checkpoint,
                        const quern_model_options *options, quern_error *error) {
    model->pool = pool_new(options->threads, error);
    if (model->pool)
        model->backend = cpu_backend_new(model->pool, options->isa, error);
    if (model->backend)
        model->tokenizer =
            tokenizer_new(&checkpoint->meta, options->pretokenizer, &options->reporter, error);
    return model->tokenizer != NULL;
}

quern_model *model_load(const struct checkpoint *checkpoint, const quern_model_options *options,
                        quern_error *error) {
    quern_model *model = mem_alloc(1, sizeof *model, error);
    struct model_tensors tensors = {0};
    bool ok = model && settings_read(checkpoint, &model->settings, error) &&
              rope_override(&model->settings, options, error) &&
              model_find_tensors(checkpoint, &model->settings, &tensors, error) &&
              start_parts(model, checkpoint, options, error) &&
              describe(model, checkpoint, &tensors, error) &&
              load_weights(model, &tensors, options, error);
    if (ok) {
        model->tensors = tensors.uses;
        model->tensor_count = tensors.count;
        tensors.uses = NULL;
    }
    model_tensors_free(&tensors);
    if (ok)
        return model;
    model_free(model);
    return NULL;
}

void model_free(quern_model *model) {
    if (!model)
        return;
    for (size_t layer = 0; model->layers && layer <= model->settings.layers; layer++)
        for (int role = 0; role < ROLE_COUNT; role++)
            model->backend->rows_free(model->layers[layer].vector[role]);
    if (model->backend)
        model->backend->free(model->backend);
    pool_free(model->pool);
    tokenizer_free(model->tokenizer);
    free(model->layers);
    free(model->tensors);
    free(model->name);
    free(model);
}
