#include "model/residual/streams.h"

#include "base/memory.h"

static const struct stream_roles {
    enum tensor_role mix, biases, scales; /* of mHC */
    enum tensor_role norm, down, inject, up;
} stream_roles[] = {
    /* clang-format off */
    [FOR_MIXER] = {ROLE_MIXER_STREAM_MIX, ROLE_MIXER_STREAM_BIASES, ROLE_MIXER_STREAM_SCALES,
                   ROLE_MIXER_STREAM_NORM, ROLE_MIXER_STREAM_DOWN, ROLE_MIXER_STREAM_INJECT, ROLE_MIXER_STREAM_UP},
    [FOR_FFN] = {ROLE_FFN_STREAM_MIX, ROLE_FFN_STREAM_BIASES, ROLE_FFN_STREAM_SCALES,
                 ROLE_FFN_STREAM_NORM, ROLE_FFN_STREAM_DOWN, ROLE_FFN_STREAM_INJECT, ROLE_FFN_STREAM_UP},
    [FOR_OUTPUT] = {ROLE_OUTPUT_STREAM_MIX, ROLE_OUTPUT_STREAM_BIASES, ROLE_OUTPUT_STREAM_SCALES,
                    ROLE_OUTPUT_STREAM_NORM, ROLE_OUTPUT_STREAM_DOWN, NO_ROLE, ROLE_OUTPUT_STREAM_UP},
    /* clang-format on */
};

void streams_configure(struct key_reader *reader, struct model_config *config, bool is_gated) {
    struct stream_config *streams = &config->streams;
    key_find(reader, "embedding_length");
    key_check(reader, config->width % 16 == 0, "must be a multiple of 16");
    streams->count = key_size(reader, "hyper_connection.count", KEY_REQUIRED, 2, MAX_STREAMS);
    if (is_gated) {
        streams->rank = key_size(reader, "hyper_connection.low_rank", KEY_REQUIRED, 1, MAX_WIDTH);
        return;
    }
    streams->sinkhorn_rounds =
        key_size(reader, "hyper_connection.sinkhorn_iterations", KEY_REQUIRED, 1, 1000);
    streams->epsilon = key_positive(reader, "hyper_connection.epsilon", 0);
}

void mix_streams(struct layer layer, struct stream_mix mix) {
    mix.streams = config_of(layer)->streams.count;
    mix.width = config_of(layer)->width;
    mix.outputs = mix.outputs ? mix.outputs : mix.streams;
    layer.device->backend->mix_streams(layer.device->backend, &mix, layer.forward->count);
}

void normalize_streams(struct layer layer, enum buffer_id in, struct norm norm, float scale,
                       enum buffer_id out) {
    const struct model_config *config = config_of(layer);
    struct norm_add operation = {.in = read_rows(layer, in),
                                 .width = config->streams.count * config->width,
                                 .part = config->width,
                                 .norm = norm,
                                 .scale = scale};
    operation.out = write_rows(layer, out);
    norm_add(layer, operation);
}

void streams_open(struct layer layer) {
    mix_streams(layer, (struct stream_mix){.addend = read_rows(layer, HIDDEN),
                                           .scale = 1,
                                           .out = write_rows(layer, STREAMS)});
}

/* With no weights, each has `scale`. */
static void sum_into_hidden(struct layer layer, enum buffer_id in, const struct rows *weights,
                            float scale) {
    mix_streams(layer, (struct stream_mix){.outputs = 1,
                                           .in = read_rows(layer, in),
                                           .weights = {weights, 0},
                                           .scale = scale,
                                           .out = write_rows(layer, HIDDEN)});
}

void streams_average(struct layer layer) {
    sum_into_hidden(layer, STREAMS, NULL, 1 / (float)config_of(layer)->streams.count);
}

/* All that follows the norm is divided by the number of streams, so the norm does that. */
static void read_gated(struct layer layer, const struct stream_roles *roles) {
    const struct linear down[] = {
        {.matrix = roles->down, .out = STREAM_GATES, .activation = ACTIVATION_SILU},
        {.matrix = roles->inject, .out = STREAM_WEIGHTS, .activation = ACTIVATION_SIGMOID}};
    const struct linear up = {.matrix = roles->up,
                              .out = NORMED_STREAMS,
                              .combine = COMBINE_MULTIPLY,
                              .activation = ACTIVATION_SIGMOID};
    normalize_streams(layer, STREAMS, norm_of(layer, roles->norm),
                      1 / (float)config_of(layer)->streams.count, NORMED_STREAMS);
    linear(layer, NORMED_STREAMS, NO_ROLE, down, COUNT_OF(down));
    linear(layer, STREAM_GATES, NO_ROLE, &up, 1);
    sum_into_hidden(layer, NORMED_STREAMS, NULL, 1);
}

static void find_hyper_weights(struct layer layer, const struct stream_roles *roles) {
    const struct stream_config *streams = &config_of(layer)->streams;
    norm_add(layer, (struct norm_add){.in = read_rows(layer, STREAMS),
                                      .norm = bare_norm(layer),
                                      .scale = 1,
                                      .out = write_rows(layer, NORMED_STREAMS)});
    linear(layer, NORMED_STREAMS, NO_ROLE,
           &(struct linear){.matrix = roles->mix, .out = STREAM_WEIGHTS}, 1);
    const struct hyper_weights hyper = {.logits = update_rows(layer, STREAM_WEIGHTS),
                                        .biases = vector_of(layer, roles->biases),
                                        .scales = vector_of(layer, roles->scales),
                                        .streams = streams->count,
                                        .sinkhorn_rounds = streams->sinkhorn_rounds,
                                        .epsilon = streams->epsilon};
    layer.device->backend->hyper_weights(layer.device->backend, &hyper, layer.forward->count);
}

/* A sublayer reads by the weights that the one before it found, and the first reads one stream. */
static void read_lagging(struct layer layer, enum stream_user user) {
    if (layer.config->index || user != FOR_MIXER)
        sum_into_hidden(layer, STREAMS, read_rows(layer, STREAM_WEIGHTS), 1);
    else
        normalize(layer, STREAMS, NO_ROLE, HIDDEN);
    if (user != FOR_OUTPUT)
        find_hyper_weights(layer, &stream_roles[user]);
}

void streams_read(struct layer layer, enum stream_user user) {
    const struct stream_config *streams = &config_of(layer)->streams;
    if (streams->rank) {
        read_gated(layer, &stream_roles[user]);
    } else if (streams->lags) {
        read_lagging(layer, user);
    } else if (matrix_of(layer, stream_roles[user].mix)) {
        find_hyper_weights(layer, &stream_roles[user]);
        sum_into_hidden(layer, STREAMS, read_rows(layer, STREAM_WEIGHTS), 1);
    } else {
        streams_average(layer);
    }
}

void streams_write(struct layer layer, enum buffer_id result) {
    const struct stream_config *streams = &config_of(layer)->streams;
    const struct rows *weights = read_rows(layer, STREAM_WEIGHTS);
    struct rows *rows = update_rows(layer, STREAMS);
    mix_streams(layer,
                (struct stream_mix){.in = rows,
                                    .weights = {streams->rank ? NULL : weights, 2 * streams->count},
                                    .addend = read_rows(layer, result),
                                    .addend_weights = {weights, streams->rank ? 0 : streams->count},
                                    .scale = streams->rank ? 2 : 1,
                                    .out = rows});
}
