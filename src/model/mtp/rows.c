#include "model/mtp/rows.h"

#include <string.h>

/* [width] and [width] -> [2 x width] -> [width] */
void mtp_take_rows(struct layer top) {
    struct forward *forward = top.forward;
    struct backend *backend = top.device->backend;
    size_t width = config_of(top)->width;
    for (size_t row = 0; row < forward->count; row++)
        backend->rows_write(write_rows(top, RESULT), row, forward->mtp.given + row * width);
    normalize(top, HIDDEN, ROLE_MTP_EMBEDDING_NORM, HIDDEN);
    normalize(top, RESULT, ROLE_MTP_HIDDEN_NORM, RESULT);
    for (size_t row = 0; row < forward->count; row++) {
        memcpy(forward->row, backend->rows_read(read_rows(top, HIDDEN), row), width * sizeof(float));
        memcpy(forward->row + width, backend->rows_read(read_rows(top, RESULT), row),
               width * sizeof(float));
        backend->rows_write(write_rows(top, MTP_INPUT), row, forward->row);
    }
    linear(top, MTP_INPUT, NO_ROLE, &(struct linear){.matrix = ROLE_MTP_PROJECTION, .out = HIDDEN},
           1);
}

void mtp_give_rows(struct layer top, const struct mtp_config *head, float *rows) {
    if (!head->takes_raw_rows)
        normalize(top, HIDDEN, output_norm_role(top), RESULT);
    const struct rows *from = read_rows(top, head->takes_raw_rows ? HIDDEN : RESULT);
    for (size_t row = 0; row < top.forward->count; row++)
        memcpy(rows + row * head->hidden_width, top.device->backend->rows_read(from, row),
               head->hidden_width * sizeof(float));
}
