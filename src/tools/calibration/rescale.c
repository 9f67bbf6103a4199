#include "tools/calibration/rescale.h"

#include "base/portable_math.h"

#include <math.h>

/* With steps that a block's columns share, the squared error is least for a factor of the fourth
 * root of a column's mean squared input over its mean squared weight. Predictions are best with
 * smaller powers, since a channel that is seldom active matters more than its mean square says. */
#define INPUT_POWER 0.1f
#define WEIGHT_POWER 0.2f
#define MAX_FACTOR 16.0f
/* Each mean square gains this share of the columns' mean, since other texts wake other columns. */
#define FLOOR 0.02f
#define PRIOR_INPUTS 32.0
#define SAMPLE_ROWS ((size_t)128)
#define MAX_READERS 16

struct rescaled_view {
    struct tensor original;
    /* Each may be NULL. The outputs are a matrix's rows, or the values of a norm or a bias. */
    float *column_factors; /* [matrices][columns] */
    float *output_factors;
    bool is_matrix;
};

static bool read_rescaled(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                          quern_error *error) {
    const struct rescaled_view *view = tensor->source;
    size_t columns = tensor->shape[0], band = min_size(count, 16);
    float *values = mem_alloc(band, columns * sizeof(float), error);
    bool ok = values != NULL;
    for (size_t row = first; ok && row < first + count; row++) {
        float *own = values + (row - first) % band * columns;
        if (own == values)
            ok = tensor_read_floats(&view->original, row, min_size(band, first + count - row),
                                    values, error);
        const float *factors = view->is_matrix ? view->column_factors : view->output_factors;
        size_t start = (view->is_matrix ? row / tensor->shape[1] : row) * columns;
        for (size_t i = 0; factors && i < columns; i++)
            own[i] *= factors[start + i];
        for (size_t i = 0; view->is_matrix && view->output_factors && i < columns; i++)
            own[i] *= view->output_factors[row];
        type_encode(tensor->type, own, NULL, columns,
                    rows + (row - first) * tensor_row_bytes(tensor));
    }
    free(values);
    return ok;
}

struct rescaler {
    const struct stage *stage;
    const struct site_list *list;
    const struct tensor *planned;
    struct checkpoint *checkpoint;
    struct imatrix *imatrix;
    quern_error *error;
};

/* A tensor that stays in its quantized type cannot be changed. */
static bool can_rescale(const struct rescaler *rescaler, size_t index) {
    const struct weight_type *type = rescaler->checkpoint->tensors[index].type;
    return rescaler->planned[index].type != type || (!type->unpack && type_is_writable(type));
}

static struct rescaled_view *view_of(const struct rescaler *rescaler, size_t index,
                                     bool is_matrix) {
    struct tensor *tensor = &rescaler->checkpoint->tensors[index];
    if (tensor->read == read_rescaled)
        return (struct rescaled_view *)tensor->source;
    struct rescaled_view *view =
        checkpoint_alloc(rescaler->checkpoint, sizeof *view, rescaler->error);
    if (!view)
        return NULL;
    *view = (struct rescaled_view){.original = *tensor, .is_matrix = is_matrix};
    /* On the way to a quantized type, F16 loses next to nothing, and runs faster than F32. */
    const struct weight_type *planned = rescaler->planned[index].type;
    tensor->type = !planned->unpack ? planned : type_by_id(TYPE_F16);
    tensor->read = read_rescaled;
    tensor->source = view;
    tensor->scales = NULL;
    tensor->from_quantized_folder = false;
    return view;
}

static bool make_factors(const struct rescaler *rescaler, float **factors, size_t count) {
    if (*factors)
        return true;
    *factors = checkpoint_alloc(rescaler->checkpoint, count * sizeof(float), rescaler->error);
    for (size_t i = 0; *factors && i < count; i++)
        (*factors)[i] = 1;
    return *factors != NULL;
}

/* Channels that one tensor makes, and that some matrices read. */
struct channels {
    size_t layer;
    enum tensor_role maker;
    size_t readers[MAX_READERS], reader_count;
    size_t count, matrices; /* each expert has its own */
    /* With GQA, `sharing` neighbouring heads of the readers' columns have the same channels. */
    size_t head_size, sharing;
};

static size_t channel_of(const struct channels *channels, size_t column) {
    size_t size = channels->head_size;
    return column / size / channels->sharing * size + column % size;
}

/* Adds the squares of some of a matrix's rows, each scaled to the same length. */
static bool add_weights(const struct rescaler *rescaler, const struct channels *channels,
                        const struct tensor *tensor, size_t matrix, double *squares) {
    size_t columns = tensor->shape[0], rows = tensor_rows(tensor) / channels->matrices;
    size_t samples = min_size(rows, SAMPLE_ROWS);
    float *row = mem_alloc(columns, sizeof *row, rescaler->error);
    bool ok = row != NULL;
    for (size_t sample = 0; ok && sample < samples; sample++) {
        ok = tensor_read_floats(tensor, matrix * rows + sample * rows / samples, 1, row,
                                rescaler->error);
        double total = 0;
        for (size_t i = 0; i < columns; i++)
            total += (double)row[i] * row[i];
        for (size_t i = 0; total > 0 && i < columns; i++)
            squares[channel_of(channels, i)] += (double)row[i] * row[i] / total;
    }
    free(row);
    return ok;
}

/* Turns sums into logarithms whose mean is 0. */
static void take_logarithms(double *values, size_t count, double floor) {
    double mean = 0, mean_log = 0;
    for (size_t i = 0; i < count; i++)
        mean += values[i] / (double)count;
    bool is_usable = mean > 0 && isfinite(mean);
    for (size_t i = 0; i < count; i++) {
        values[i] = is_usable ? portable_log(values[i] / mean + floor) : 0;
        mean_log += values[i] / (double)count;
    }
    for (size_t i = 0; i < count; i++)
        values[i] -= mean_log;
}

static bool choose_factors(const struct rescaler *rescaler, const struct channels *channels,
                           size_t matrix, float *factors) {
    const struct tensor *tensors = rescaler->checkpoint->tensors;
    const struct imatrix_entry *entry =
        imatrix_find(rescaler->imatrix, tensors[channels->readers[0]].name);
    double *inputs = mem_alloc(2 * channels->count, sizeof *inputs, rescaler->error);
    if (!inputs)
        return false;
    double *weights = inputs + channels->count, seen = entry->counts[matrix];
    bool ok = true;
    for (const size_t *index = channels->readers;
         ok && index < channels->readers + channels->reader_count; index++)
        if (rescaler->planned[*index].type->unpack)
            ok = add_weights(rescaler, channels, &tensors[*index], matrix, weights);
    for (size_t i = 0; i < entry->columns; i++)
        inputs[channel_of(channels, i)] += entry->sums[matrix * entry->columns + i];
    take_logarithms(inputs, channels->count, FLOOR + PRIOR_INPUTS / (seen + 1));
    take_logarithms(weights, channels->count, FLOOR);
    for (size_t i = 0; i < channels->count; i++) {
        double factor = portable_exp(INPUT_POWER * inputs[i] - WEIGHT_POWER * weights[i]);
        factors[i] = seen > 0 ? (float)fmin(fmax(factor, 1 / MAX_FACTOR), MAX_FACTOR) : 1;
    }
    free(inputs);
    return ok;
}

static bool multiply_reader(const struct rescaler *rescaler, const struct channels *channels,
                            size_t index, const float *factors) {
    const struct tensor *tensor = &rescaler->checkpoint->tensors[index];
    struct imatrix_entry *entry = imatrix_find(rescaler->imatrix, tensor->name);
    size_t columns = tensor->shape[0], count = tensor_values(tensor) / tensor->shape[1];
    struct rescaled_view *view = view_of(rescaler, index, true);
    if (!view || !make_factors(rescaler, &view->column_factors, count))
        return false;
    for (size_t i = 0; i < count; i++) {
        size_t matrix = channels->matrices > 1 ? i / columns : 0;
        float factor = factors[matrix * channels->count + channel_of(channels, i % columns)];
        view->column_factors[i] *= factor;
        entry->sums[i] /= factor * factor;
    }
    return true;
}

static bool divide_maker(const struct rescaler *rescaler, const struct channels *channels,
                         const struct model_tensor *use, const float *factors) {
    size_t index = stage_tensor_index(rescaler->stage, use);
    const struct tensor *tensor = &rescaler->checkpoint->tensors[index];
    size_t outputs = use->use == USE_MATRIX ? tensor_rows(tensor) : tensor_values(tensor);
    struct rescaled_view *view = view_of(rescaler, index, use->use == USE_MATRIX);
    if (!view || !make_factors(rescaler, &view->output_factors, outputs))
        return false;
    for (size_t matrix = 0; matrix < channels->matrices; matrix++)
        for (size_t i = 0; i < channels->count; i++)
            view->output_factors[matrix * (outputs / channels->matrices) + use->first_output +
                                 i * use->output_step] /= factors[matrix * channels->count + i];
    return true;
}

/* The next use of a role after `use`, or with NULL the first: its weights, and then its bias. */
static const struct model_tensor *next_use(const struct rescaler *rescaler, size_t layer,
                                           enum tensor_role role, const struct model_tensor *use) {
    const struct model_tensors *tensors = &rescaler->stage->blueprint.tensors;
    for (use = use ? use + 1 : tensors->uses; use < tensors->uses + tensors->count; use++)
        if (use->layer == layer && use->role == role)
            return use;
    return NULL;
}

static bool is_worth_rescaling(const struct rescaler *rescaler, const struct channels *channels) {
    const struct model_tensor *use = next_use(rescaler, channels->layer, channels->maker, NULL);
    bool can = use != NULL, gains = false;
    for (; use; use = next_use(rescaler, channels->layer, channels->maker, use))
        can &= can_rescale(rescaler, stage_tensor_index(rescaler->stage, use));
    for (size_t i = 0; i < channels->reader_count; i++) {
        can &= can_rescale(rescaler, channels->readers[i]);
        gains |= rescaler->planned[channels->readers[i]].type->unpack != NULL;
    }
    return can && gains;
}

static bool rescale(const struct rescaler *rescaler, const struct channels *channels) {
    if (!is_worth_rescaling(rescaler, channels))
        return true;
    float *factors =
        mem_alloc(channels->matrices, channels->count * sizeof(float), rescaler->error);
    bool ok = factors != NULL;
    for (size_t matrix = 0; ok && matrix < channels->matrices; matrix++)
        ok = choose_factors(rescaler, channels, matrix, factors + matrix * channels->count);
    for (size_t i = 0; ok && i < channels->reader_count; i++)
        ok = multiply_reader(rescaler, channels, channels->readers[i], factors);
    for (const struct model_tensor *use = NULL;
         ok && (use = next_use(rescaler, channels->layer, channels->maker, use));)
        ok = divide_maker(rescaler, channels, use, factors);
    free(factors);
    return ok;
}

static bool rescale_norm(const struct rescaler *rescaler, size_t layer, enum tensor_role norm) {
    const struct model_config *config = &rescaler->stage->calibration->config;
    struct channels channels = {.layer = layer,
                                .maker = norm,
                                .count = config->width,
                                .matrices = 1,
                                .head_size = 1,
                                .sharing = 1};
    /* Such experts read the norm by way of a buffer of their own, where no site shows it. */
    if (config->layers[layer].moe.weighs_inputs && norm == ffn_input_norm(config, layer))
        return true;
    const struct site_list *list = rescaler->list;
    for (const struct site *site = list->sites; site < list->sites + list->count; site++) {
        if (site->layer != layer || site->norm != norm)
            continue;
        /* The first reader must have seen every token. */
        if ((!channels.reader_count && site->matrices > 1) ||
            channels.reader_count + site->tensor_count > MAX_READERS)
            return true;
        for (size_t i = 0; i < site->tensor_count; i++)
            channels.readers[channels.reader_count++] = site->tensors[i];
    }
    return rescale(rescaler, &channels);
}

static bool shares_values(const struct model_config *config) {
    for (size_t i = 0; i < config->layer_count; i++)
        if (config->layers[i].state.shares_kv)
            return true;
    return false;
}

/* The matrix to whose outputs a site's inputs are proportional; NO_ROLE if there is none. */
static enum tensor_role linear_maker(const struct rescaler *rescaler, const struct site *site) {
    const struct model_config *config = &rescaler->stage->calibration->config;
    const struct layer_config *own = &config->layers[site->layer];
    if (site->role == ROLE_ATTENTION_OUT)
        return own->state.kv_heads && !own->state.latent && !own->attention.normalize_values &&
                       !shares_values(config)
                   ? ROLE_VALUE
                   : NO_ROLE;
    static const enum tensor_role ffns[][3] = {
        {ROLE_DOWN, ROLE_GATE, ROLE_UP},
        {ROLE_SHARED_DOWN, ROLE_SHARED_GATE, ROLE_SHARED_UP},
        {ROLE_EXPERT_DOWN, ROLE_EXPERT_GATE, ROLE_EXPERT_UP}};
    bool has_own = site->role == ROLE_EXPERT_DOWN && own->moe.activation.gate;
    enum activation up = has_own ? own->moe.activation.up : own->activation.up;
    for (size_t i = 0; i < COUNT_OF(ffns); i++)
        if (site->role == ffns[i][0] && up == ACTIVATION_NONE &&
            next_use(rescaler, site->layer, ffns[i][1], NULL))
            return ffns[i][2];
    return NO_ROLE;
}

static bool rescale_hidden(const struct rescaler *rescaler, const struct site *site) {
    const struct layer_state *state =
        &rescaler->stage->calibration->config.layers[site->layer].state;
    enum tensor_role maker = linear_maker(rescaler, site);
    if (!maker)
        return true;
    size_t sharing = maker == ROLE_VALUE ? state->heads / state->kv_heads : 1;
    return rescale(rescaler,
                   &(struct channels){.layer = site->layer,
                                      .maker = maker,
                                      .readers = {site->tensors[0]},
                                      .reader_count = 1,
                                      .count = site->hessians->columns / sharing,
                                      .matrices = site->matrices,
                                      .head_size = maker == ROLE_VALUE ? state->value_size : 1,
                                      .sharing = sharing});
}

bool rescale_stage(const struct stage *stage, const struct site_list *list,
                   const struct tensor *planned, struct imatrix *imatrix, quern_error *error) {
    const struct rescaler rescaler = {.stage = stage,
                                      .list = list,
                                      .planned = planned,
                                      .checkpoint = stage->calibration->checkpoint,
                                      .imatrix = imatrix,
                                      .error = error};
    bool ok = true;
    for (size_t layer = stage->span.first; ok && layer < stage->span.end; layer++)
        ok = rescale_norm(&rescaler, layer, ROLE_ATTENTION_NORM) &&
             rescale_norm(&rescaler, layer, ROLE_FFN_NORM);
    for (size_t i = 0; ok && i < list->count; i++)
        ok = rescale_hidden(&rescaler, &list->sites[i]);
    return ok;
}
