#include "model/forward.h"

#include "base/memory.h"
#include "model/mtp/rows.h"
#include "model/residual/ngrams.h"
#include "model/residual/streams.h"

#include <math.h>

static void embed(struct layer top, enum tensor_role role, enum lookup lookup, float scale,
                  bool add, enum buffer_id out) {
    struct backend *backend = top.device->backend;
    if (!matrix_of(top, role))
        return;
    backend->embed(backend, matrix_of(top, role), lookup, scale, add, write_rows(top, out));
    size_t count;
    const struct addend *addends = addends_for(&top.forward->addends, 0, role, 0, scale, &count);
    if (count)
        backend->embed_addends(backend, addends, count, lookup, update_rows(top, out));
}

/* [layers x layer input]: a table's row, plus the norm of a projection of the embedding */
static void make_layer_inputs(struct layer top) {
    const struct model_config *config = config_of(top);
    embed(top, ROLE_LAYER_INPUTS_EMBEDDING, LOOKUP_TOKEN, sqrtf((float)config->layer_input), false,
          LAYER_INPUTS);
    linear(top, HIDDEN, NO_ROLE,
           &(struct linear){.matrix = ROLE_LAYER_INPUTS_PROJECTION, .out = PROJECTED_INPUTS}, 1);
    /* The same as dividing the projection by sqrt(width). */
    struct norm norm = norm_of(top, ROLE_LAYER_INPUTS_NORM);
    norm.epsilon *= (float)config->width;
    norm_add(top, (struct norm_add){.in = read_rows(top, PROJECTED_INPUTS),
                                    .norm = norm,
                                    .add = true,
                                    .scale = sqrtf(0.5f),
                                    .out = update_rows(top, LAYER_INPUTS)});
}

void forward_embed(struct forward *forward) {
    const float *const *media_rows = forward->media_rows;
    struct layer top = layer_on(forward, forward->placement->embedder, 0);
    embed(top, ROLE_EMBEDDING, LOOKUP_TOKEN, forward->config->embedding_scale, false,
          forward->config->family->assists ? MTP_INPUT : HIDDEN);
    if (forward->config->normalizes_embedding)
        normalize_start(top, HIDDEN, bare_norm(top), 0);
    for (size_t row = 0; media_rows && row < forward->count; row++)
        if (media_rows[row])
            top.device->backend->rows_write(update_rows(top, HIDDEN), row, media_rows[row]);
    embed(top, ROLE_TYPE_EMBEDDING, LOOKUP_TYPE, 1, true, HIDDEN);
    embed(top, ROLE_POSITION_EMBEDDING, LOOKUP_POSITION, 1, true, HIDDEN);
    normalize(top, HIDDEN, ROLE_EMBEDDING_NORM, HIDDEN);
    if (forward->config->layer_input)
        make_layer_inputs(top);
    if (forward->mtp.given)
        mtp_take_rows(top);
    show_hidden(top, -1);
}

/* hidden += scale x norm(matrix x in), where the matrix and the norm may each be absent */
static void add_residual(struct layer layer, enum buffer_id in, enum tensor_role matrix,
                         enum tensor_role norm, float scale) {
    if (matrix && !vector_of(layer, norm) && scale == 1) {
        linear(layer, in, NO_ROLE,
               &(struct linear){.matrix = matrix, .out = HIDDEN, .combine = COMBINE_ADD}, 1);
        return;
    }
    if (matrix) {
        linear(layer, in, NO_ROLE, &(struct linear){.matrix = matrix, .out = RESULT}, 1);
        in = RESULT;
    }
    if (scale != 1) {
        normalize(layer, in, norm, in);
        scale_rows(layer, in, scale);
        norm = NO_ROLE;
    }
    norm_add(layer, (struct norm_add){.in = read_rows(layer, in),
                                      .norm = norm_of(layer, norm),
                                      .add = true,
                                      .scale = 1,
                                      .out = update_rows(layer, HIDDEN)});
}

static void add_sublayer(struct layer layer, const struct sublayer *sublayer,
                         enum tensor_role result_norm, enum tensor_role sum_norm) {
    if (!sublayer)
        return;
    if (config_of(layer)->streams.count) {
        if (sublayer->output_matrix)
            linear(layer, sublayer->output, NO_ROLE,
                   &(struct linear){.matrix = sublayer->output_matrix, .out = RESULT}, 1);
        streams_write(layer, sublayer->output_matrix ? RESULT : sublayer->output);
        return;
    }
    add_residual(layer, sublayer->output, sublayer->output_matrix, result_norm,
                 layer.config->residual_scale);
    normalize(layer, HIDDEN, sum_norm, HIDDEN);
}

/* [width] -> [layer input], which gates the per-layer embedding -> [width] */
static void add_layer_input(struct layer layer) {
    norm_add(layer,
             (struct norm_add){.in = read_rows(layer, LAYER_INPUTS),
                               .first_column = layer.config->index * config_of(layer)->layer_input,
                               .scale = 1,
                               .out = write_rows(layer, LAYER_INPUT)});
    const struct linear gate = {.matrix = ROLE_LAYER_INPUT_GATE,
                                .out = LAYER_INPUT,
                                .combine = COMBINE_MULTIPLY,
                                .activation = layer.config->activation.gate};
    linear(layer, HIDDEN, NO_ROLE, &gate, 1);
    add_residual(layer, LAYER_INPUT, ROLE_LAYER_INPUT_OUT, ROLE_LAYER_INPUT_RESULT_NORM, 1);
}

/* Whether the last layer must compute even the rows that give no result. */
static bool wants_all_rows(const struct forward *forward) {
    return is_observed(forward) || (forward->mtp.wanted && !forward->mtp.given);
}

/* Drops the rows whose result is not wanted: from the residual streams, the per-layer embeddings,
 * and a mixer's output. */
static void keep_output_rows(struct layer layer, const struct sublayer *mixer) {
    const enum buffer_id live[] = {HIDDEN, STREAMS, STREAM_WEIGHTS, LAYER_INPUTS,
                                   mixer ? mixer->output : NO_BUFFER};
    for (const enum buffer_id *buffer = live; buffer < live + COUNT_OF(live); buffer++)
        if (device_holding(layer.forward, *buffer))
            layer.device->backend->keep_output_rows(layer.device->backend,
                                                    update_rows(layer, *buffer));
    layer.forward->count = layer.device->batch.output_count;
    addends_keep_output_rows(&layer.forward->addends, &layer.device->batch);
}

static void run_sublayer(struct layer layer, const struct sublayer *sublayer,
                         enum stream_user user) {
    if (!sublayer || has_stopped(layer.forward))
        return;
    if (config_of(layer)->streams.count)
        streams_read(layer, user);
    sublayer->run(layer);
}

static void run_layer(struct layer layer) {
    const struct layer_config *own = layer.config;
    run_sublayer(layer, own->mixer, FOR_MIXER);
    /* Once the last state is stored, only rows whose result is wanted matter. */
    if (own->index + 1 == config_of(layer)->layer_count && !wants_all_rows(layer.forward))
        keep_output_rows(layer, own->mixer);
    if (own->topology == SEQUENTIAL)
        add_sublayer(layer, own->mixer, ROLE_ATTENTION_RESULT_NORM, ROLE_ATTENTION_SUM_NORM);

    run_sublayer(layer, own->ffn, FOR_FFN);
    if (own->topology != SEQUENTIAL)
        add_sublayer(layer, own->mixer, ROLE_ATTENTION_RESULT_NORM, ROLE_ATTENTION_SUM_NORM);
    add_sublayer(layer, own->ffn, ROLE_FFN_RESULT_NORM, ROLE_FFN_SUM_NORM);

    if (config_of(layer)->layer_input)
        add_layer_input(layer);
    if (vector_of(layer, ROLE_LAYER_SCALE))
        scale_rows(layer, HIDDEN, layer.device->weights->layers[own->index].scale);
}

/* Qwen3-VL's DeepStack: features from within the vision tower join the residual stream. */
static void add_deepstack(struct layer layer) {
    struct forward *forward = layer.forward;
    const struct batch *batch = &layer.device->batch;
    struct backend *backend = layer.device->backend;
    size_t width = forward->config->width;
    for (size_t row = 0; row < forward->count; row++) {
        const float *added =
            forward->media_rows[forward->count < batch->count ? batch->output_rows[row] : row];
        if (!added)
            continue;
        added += (1 + layer.config->index) * width;
        const float *hidden = backend->rows_read(read_rows(layer, HIDDEN), row);
        for (size_t i = 0; i < width; i++)
            forward->row[i] = hidden[i] + added[i];
        backend->rows_write(update_rows(layer, HIDDEN), row, forward->row);
    }
}

bool forward_layers(struct forward *forward, quern_error *error) {
    const struct placement *placement = forward->placement;
    bool has_streams = forward->config->streams.count;
    for (size_t index = placement->borders[HOST]; index < placement->borders[SIDES]; index++) {
        struct layer layer = layer_on(forward, side_of_layer(placement, index), index);
        if (has_streams && !index && !forward->mtp.given)
            streams_open(layer);
        if (layer.config->ngram_reader && !add_ngrams(layer, error))
            return false;
        run_layer(layer);
        if (has_stopped(forward))
            break;
        if (forward->media_rows && index < forward->deepstack_layers)
            add_deepstack(layer);
        if (has_streams && index + 1 == forward->config->layer_count)
            streams_read(layer, FOR_OUTPUT);
        else if (has_streams && forward->observe_layer)
            streams_average(layer);
        show_hidden(layer, (int32_t)index);
    }
    return true;
}

size_t forward_result_width(const struct model_config *config, enum forward_result result) {
    return result == RESULT_LOGITS   ? config->vocabulary
           : result == RESULT_SCORES ? config->labels
                                     : config->width;
}

/* [width] -> [width] -> [labels], or in a decoder the second step alone */
static void score(struct layer top) {
    const struct linear pooler = {.matrix = ROLE_POOLER,
                                  .out = RESULT,
                                  .activation = config_of(top)->pooler_activation,
                                  .limit = 1};
    normalize(top, HIDDEN, ROLE_OUTPUT_NORM, HIDDEN);
    linear(top, HIDDEN, NO_ROLE, &pooler, 1);
    linear(top, matrix_of(top, ROLE_POOLER) ? RESULT : HIDDEN, NO_ROLE,
           &(struct linear){.matrix = ROLE_CLASSIFIER, .out = OUTPUT}, 1);
}

/* The matrices have no bias, so they can come before a pooling as well as after it. */
static void project_states(struct layer top) {
    linear(top, HIDDEN, ROLE_OUTPUT_NORM,
           &(struct linear){.matrix = ROLE_DENSE_UP, .out = FFN_HIDDEN}, 1);
    linear(top, FFN_HIDDEN, NO_ROLE, &(struct linear){.matrix = ROLE_DENSE_DOWN, .out = OUTPUT}, 1);
}

void forward_output(struct forward *forward, enum forward_result result, size_t first_row) {
    struct layer top = layer_on(forward, forward->placement->outputter, 0);
    float cap = forward->config->logit_cap;
    const struct linear logits = {.matrix = ROLE_OUTPUT,
                                  .out = OUTPUT,
                                  .activation = cap > 0 ? ACTIVATION_TANH : ACTIVATION_NONE,
                                  .limit = cap,
                                  .shortlist = forward->mtp.shortlist};
    forward->first_output_row = first_row;
    if (forward->mtp.wanted)
        mtp_give_rows(top, forward->mtp.reader, forward->mtp.wanted);
    if (wants_all_rows(forward))
        keep_output_rows(top, NULL);
    bool is_scaled = result == RESULT_LOGITS && forward->config->logit_scale > 0;
    if (is_scaled) {
        normalize(top, HIDDEN, ROLE_OUTPUT_NORM, HIDDEN);
        scale_rows(top, HIDDEN, forward->config->logit_scale);
    }
    if (result == RESULT_LOGITS)
        linear(top, HIDDEN, is_scaled ? NO_ROLE : ROLE_OUTPUT_NORM, &logits, 1);
    else if (result == RESULT_STATES_TO_POOL && forward->config->dense_width)
        project_states(top);
    else if (result != RESULT_SCORES)
        normalize(top, HIDDEN, ROLE_OUTPUT_NORM, OUTPUT);
    else
        score(top);
}

void forward_replay(struct forward *forward, uint32_t state, size_t first_token, size_t count) {
    const struct device_context *device = &forward->devices[HOST];
    const struct layer_config *layer = forward->config->layers;
    while (!layer->state.journal_floats)
        layer++;
    device->backend->delta_replay(device->backend,
                                  &(struct delta_replay){.shape = layer->delta,
                                                         .journal = device->journal,
                                                         .first_token = first_token,
                                                         .count = count,
                                                         .state = device->states[state]});
}
