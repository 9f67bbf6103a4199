/* A recurrent state cannot go back. So draft tokens leave it alone, and write what they would have
 * done to it in a journal, from which those that are accepted are replayed. */
#ifndef QUERN_BACKEND_CPU_RECURRENT_DELTA_JOURNAL_H
#define QUERN_BACKEND_CPU_RECURRENT_DELTA_JOURNAL_H

#include "backend/cpu/state.h"

/* One token's, in one layer. */
struct delta_entry {
    float *inputs, *convolved; /* all queries, then all keys, then all values */
    float *decays, *betas;     /* of each value head */
};

static inline struct delta_entry delta_entry_at(const struct delta_shape *shape,
                                                const struct rows *journal,
                                                const struct rows *state, size_t token,
                                                size_t layer) {
    float *row = row_at(journal, token * state->count + layer);
    size_t channels = delta_channels(shape);
    return (struct delta_entry){.inputs = row,
                                .convolved = row + channels,
                                .decays = row + 2 * channels,
                                .betas = row + 2 * channels + shape->value_heads};
}

static inline size_t key_head_of(const struct delta_shape *shape, size_t value_head) {
    return shape->is_grouped ? value_head / (shape->value_heads / shape->key_heads)
                             : value_head % shape->key_heads;
}

#endif
