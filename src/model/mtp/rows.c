#include "model/mtp/rows.h"

#include "model/residual/streams.h"

#include <string.h>

static const float *row_of(struct layer top, enum buffer_id buffer, size_t row) {
    return top.device->backend->rows_read(read_rows(top, buffer), row);
}

/* HIDDEN, and `width` columns of `given` from `first` on -> [2 x width] -> [width] */
static void project(struct layer top, enum buffer_id given, size_t first, enum buffer_id out) {
    float *joined = top.forward->row;
    size_t width = config_of(top)->width;
    for (size_t row = 0; row < top.forward->count; row++) {
        memcpy(joined, row_of(top, HIDDEN, row), width * sizeof(float));
        memcpy(joined + width, row_of(top, given, row) + first, width * sizeof(float));
        top.device->backend->rows_write(write_rows(top, MTP_INPUT), row, joined);
    }
    linear(top, MTP_INPUT, NO_ROLE, &(struct linear){.matrix = ROLE_MTP_PROJECTION, .out = out}, 1);
}

/* Each stream is joined with the embedding by itself. */
static void project_streams(struct layer top) {
    float *streams = top.forward->row;
    size_t width = config_of(top)->width, all = config_of(top)->mtp.hidden_width;
    normalize_streams(top, STREAMS, norm_of(top, ROLE_MTP_HIDDEN_NORM), 1, NORMED_STREAMS);
    for (size_t first = 0; first < all; first += width) {
        project(top, NORMED_STREAMS, first, RESULT);
        for (size_t row = 0; row < top.forward->count; row++) {
            memcpy(streams, row_of(top, STREAMS, row), all * sizeof(float));
            memcpy(streams + first, row_of(top, RESULT, row), width * sizeof(float));
            top.device->backend->rows_write(update_rows(top, STREAMS), row, streams);
        }
    }
}

/* [target's width] and [target's width] -> [width]. The embeddings are already in MTP_INPUT. */
static void project_for_assistant(struct layer top) {
    struct forward *forward = top.forward;
    size_t width = config_of(top)->mtp.hidden_width;
    for (size_t row = 0; row < forward->count; row++) {
        memcpy(forward->row, row_of(top, MTP_INPUT, row), width * sizeof(float));
        memcpy(forward->row + width, forward->mtp.given + row * width, width * sizeof(float));
        top.device->backend->rows_write(write_rows(top, MTP_INPUT), row, forward->row);
    }
    linear(top, MTP_INPUT, NO_ROLE, &(struct linear){.matrix = ROLE_ASSISTANT_IN, .out = HIDDEN},
           1);
}

void mtp_take_rows(struct layer top) {
    const struct model_config *config = config_of(top);
    if (config->family->assists) {
        project_for_assistant(top);
        return;
    }
    struct rows *given = write_rows(top, config->streams.count ? STREAMS : RESULT);
    for (size_t row = 0; row < top.forward->count; row++)
        top.device->backend->rows_write(given, row,
                                        top.forward->mtp.given + row * config->mtp.hidden_width);
    normalize(top, HIDDEN, ROLE_MTP_EMBEDDING_NORM, HIDDEN);
    if (config->streams.count) {
        project_streams(top);
        return;
    }
    normalize(top, RESULT, ROLE_MTP_HIDDEN_NORM, RESULT);
    project(top, RESULT, 0, HIDDEN);
}

/* Returns the buffer that has them. */
static enum buffer_id make_rows(struct layer top, const struct mtp_config *head) {
    if (config_of(top)->family->assists) {
        linear(top, HIDDEN, ROLE_OUTPUT_NORM,
               &(struct linear){.matrix = ROLE_ASSISTANT_OUT, .out = MTP_INPUT}, 1);
        return MTP_INPUT;
    }
    if (head->takes_raw_rows)
        return config_of(top)->streams.count ? STREAMS : HIDDEN;
    normalize(top, HIDDEN, ROLE_OUTPUT_NORM, RESULT);
    return RESULT;
}

void mtp_give_rows(struct layer top, const struct mtp_config *head, float *rows) {
    const struct rows *from = read_rows(top, make_rows(top, head));
    for (size_t row = 0; row < top.forward->count; row++)
        memcpy(rows + row * head->hidden_width, top.device->backend->rows_read(from, row),
               head->hidden_width * sizeof(float));
}
