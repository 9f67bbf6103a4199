/* Rotary position embedding (RoPE): the angle by which each pair of channels turns. */
#ifndef QUERN_MODEL_MIXERS_ROPE_H
#define QUERN_MODEL_MIXERS_ROPE_H

#include "model/config.h"
#include "model/keys.h"

/* As a divisor, marks a pair that does not turn. */
#define ROPE_STILL_DIVISOR 1e30f

/* Reads the main RoPE's keys. */
void rope_configure(struct key_reader *reader, struct model_config *config);
/* Gives sliding-window layers a RoPE of their own, which is never scaled. */
void rope_configure_window(struct key_reader *reader, struct model_config *config,
                           size_t head_size);
/* Makes the main RoPE an M-RoPE. A file that gives no sections has the usual ones. */
void rope_configure_sections(struct key_reader *reader, struct model_config *config,
                             const size_t usual[3], bool interleaved);
/* Gives indexers the main RoPE, with its channels paired the other way. */
void rope_configure_indexer(struct model_config *config);
/* Applies the options' RoPE settings over those of the main RoPE. */
bool rope_override(struct model_config *config, const quern_model_options *options,
                   quern_error *error);

struct rope {
    size_t pairs;
    bool adjacent_pairs;
    double magnitude;
    double frequencies[MAX_HEAD_SIZE / 2];
    uint8_t axes[MAX_HEAD_SIZE / 2]; /* which of M-RoPE's positions turns each pair */
};

/* `divisors` is NULL, or has what divides each pair's frequency. */
void rope_init(struct rope *rope, const struct rope_config *config, const float *divisors);
/* Writes a row of struct attention's rope_cos_sin: 4 x pairs values. The positions are a token's
 * time, height and width. */
void rope_cos_sin(const struct rope *rope, const size_t positions[3], float *row);

#endif
