#include "model/residual/ngrams.h"

#include "base/memory.h"
#include "model/residual/ngram_table.h"
#include "model/residual/streams.h"

static bool look_up(struct layer layer, quern_error *error) {
    const struct ngram_config *config = &config_of(layer)->ngrams;
    size_t width = config->heads * config->head_size;
    float *values = mem_alloc(layer.forward->count, width * sizeof(float), error);
    bool ok = values && ngram_table_read(layer.forward->ngram_table, config, layer.config,
                                         &layer.device->batch, values, error);
    for (size_t row = 0; ok && row < layer.forward->count; row++)
        layer.device->backend->rows_write(write_rows(layer, NGRAM_ROWS), row, values + row * width);
    free(values);
    return ok;
}

static void add_to_streams(struct layer layer, enum buffer_id in) {
    norm_add(layer, (struct norm_add){.in = read_rows(layer, in),
                                      .part = config_of(layer)->width,
                                      .add = true,
                                      .scale = 1,
                                      .out = update_rows(layer, STREAMS)});
}

/* The convolution's taps are an n-gram apart. */
static void add_convolved(struct layer layer) {
    const struct model_config *config = config_of(layer);
    normalize_streams(layer, NGRAM_KEYS, norm_of(layer, ROLE_NGRAM_CONV_NORM), 1, NGRAM_KEYS);
    convolve(layer, ROLE_NGRAM_CONV,
             (struct causal_conv){.values = {update_rows(layer, NGRAM_KEYS), 0},
                                  .channels = config->streams.count * config->width,
                                  .taps = config->ngrams.conv_size,
                                  .dilation = config->ngrams.size,
                                  .state = state_of(layer, layer.config->state.recurrent_floats -
                                                               ngram_conv_floats(config))});
    add_to_streams(layer, NGRAM_KEYS);
}

bool add_ngrams(struct layer layer, quern_error *error) {
    const struct model_config *config = config_of(layer);
    if (!look_up(layer, error))
        return false;
    const struct linear linears[] = {{.matrix = ROLE_NGRAM_KEY, .out = NGRAM_KEYS},
                                     {.matrix = ROLE_NGRAM_VALUE, .out = RESULT}};
    linear(layer, NGRAM_ROWS, NO_ROLE, linears, COUNT_OF(linears));
    struct norm key_norm = norm_of(layer, ROLE_NGRAM_KEY_NORM);
    normalize_streams(layer, NGRAM_KEYS, key_norm.weights ? key_norm : bare_norm(layer), 1,
                      NGRAM_KEYS);
    normalize_streams(layer, STREAMS, norm_of(layer, ROLE_NGRAM_QUERY_NORM), 1, NORMED_STREAMS);
    const struct stream_match match = {.streams = config->streams.count,
                                       .width = config->width,
                                       .first = read_rows(layer, NGRAM_KEYS),
                                       .second = read_rows(layer, NORMED_STREAMS),
                                       .out = write_rows(layer, STREAM_GATES)};
    layer.device->backend->match_streams(layer.device->backend, &match, layer.forward->count);
    /* The keys are done with, and their buffer takes each stream's share of the value. */
    mix_streams(layer, (struct stream_mix){.addend = read_rows(layer, RESULT),
                                           .addend_weights = {match.out, 0},
                                           .scale = 1,
                                           .out = write_rows(layer, NGRAM_KEYS)});
    add_to_streams(layer, NGRAM_KEYS);
    if (config->ngrams.conv_size)
        add_convolved(layer);
    return true;
}
