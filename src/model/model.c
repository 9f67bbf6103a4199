#include "model/model.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/isa.h"
#include "base/machine.h"
#include "base/memory.h"
#include "base/portable_math.h"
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
    size_t isa; /* checked here, since opening may take a long download */
    struct checkpoint *checkpoint =
        isa_choose(options->isa, &isa, error) ? checkpoint_open(source, &open, error) : NULL;
    if (!checkpoint || !options->quant || mix_apply(checkpoint, &mix, error))
        return checkpoint;
    checkpoint_free(checkpoint);
    return NULL;
}

/* `values` has room for the whole tensor, and then for a row. */
static bool fill_rows(quern_model *model, const struct tensor *tensor,
                      const struct model_tensor *use, float *values, quern_error *error) {
    size_t count = tensor_rows(tensor) * tensor->shape[0];
    if (!tensor_read_floats(tensor, 0, tensor_rows(tensor), values, error))
        return false;
    for (size_t i = 0; i < count; i++)
        if (!isfinite(values[i]))
            return FAIL(error, "the tensor %s is damaged: it holds %g", tensor->name, values[i]);

    /* A file has a row of taps for each channel, and the back end a row for each tap. */
    bool transpose = use->role == ROLE_DELTA_TAPS;
    size_t height = use->rows, width = use->columns;
    struct weights *weights = model_weights(model, use->layer, use->role);
    struct rows *rows = model->backend->rows_new(model->backend, height, width, error);
    (use->use == USE_BIAS ? weights->bias : weights->vector)[use->role] = rows;
    for (size_t row = 0; rows && row < height; row++) {
        for (size_t i = 0; i < width; i++)
            values[count + i] = transpose ? values[i * height + row]
                                          : values[row * tensor->shape[0] + use->first_output + i];
        model->backend->rows_write(rows, row, values + count);
    }
    if (use->role == ROLE_LAYER_SCALE)
        weights->scale = values[0];
    return rows != NULL;
}

static bool load_floats(quern_model *model, const struct tensor *tensor,
                        const struct model_tensor *use, quern_error *error) {
    float *values = mem_alloc(tensor_rows(tensor) * tensor->shape[0], 2 * sizeof(float), error);
    bool ok = values && fill_rows(model, tensor, use, values, error);
    free(values);
    return ok;
}

/* Slopes fall by equal ratios to 2^-8 over the largest power of two of the heads. Further heads
 * take the values in between. */
static bool make_slopes(quern_model *model, quern_error *error) {
    size_t heads = model->settings.heads, power = 1;
    while (2 * power <= heads)
        power *= 2;
    float slopes[MAX_HEADS];
    for (size_t head = 0; head < heads; head++) {
        double steps = head < power ? (double)head + 1 : (double)(head - power) + 0.5;
        slopes[head] = (float)portable_exp(-8 * steps / (double)power * portable_log(2));
    }
    model->slopes = model->backend->rows_new(model->backend, 1, heads, error);
    if (model->slopes)
        model->backend->rows_write(model->slopes, 0, slopes);
    return model->slopes != NULL;
}

static bool load_matrices(quern_model *model, const struct model_tensors *tensors,
                          const quern_reporter *reporter, quern_error *error) {
    size_t count = tensors->matrix_count;
    const struct matrix **loaded = mem_alloc(count, sizeof(const struct matrix *), error);
    bool ok = loaded && model->backend->load_matrices(model->backend, tensors->sources, count,
                                                      loaded, reporter, error);
    for (size_t i = 0; ok && i < count; i++) {
        const struct model_tensor *use = &tensors->uses[i];
        struct weights *weights = model_weights(model, use->layer, use->role);
        weights->matrix[use->role] = loaded[i];
        weights->stored_role[use->role] = use->stored_role;
    }
    if (!model->shared->matrix[ROLE_OUTPUT]) {
        model->shared->matrix[ROLE_OUTPUT] = model->shared->matrix[ROLE_EMBEDDING];
        model->shared->stored_role[ROLE_OUTPUT] = ROLE_OUTPUT;
    }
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
        if (!load_floats(model, tensors->sources[i], &tensors->uses[i], error))
            return false;
    if ((model->settings.alibi && !make_slopes(model, error)) ||
        !load_matrices(model, tensors, &options->reporter, error))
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
        .labels = (int32_t)settings->labels,
        .pooling = settings->pooling,
        .rewinds = !settings->slots[MIXER_WINDOW] && !settings->slots[MIXER_DELTA],
        .is_encoder = settings->is_encoder,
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
    for (size_t layer = 0; model->layers && layer <= model->settings.layers; layer++) {
        for (int role = 0; role < ROLE_COUNT; role++) {
            model->backend->rows_free(model->layers[layer].vector[role]);
            model->backend->rows_free(model->layers[layer].bias[role]);
        }
    }
    if (model->backend) {
        model->backend->rows_free(model->slopes);
        model->backend->free(model->backend);
    }
    pool_free(model->pool);
    tokenizer_free(model->tokenizer);
    free(model->layers);
    free(model->tensors);
    free(model->name);
    free(model);
}
