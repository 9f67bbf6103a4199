/* What the scheduler needs of a sampler beyond quern.h. */
#ifndef QUERN_ENGINE_SAMPLER_H
#define QUERN_ENGINE_SAMPLER_H

#include "quern_scheduler.h"

/* While the history is shorter than `length`, a token that ends a reply is picked only if no other
 * is allowed. */
bool sampler_set_min_length(quern_sampler *sampler, const quern_tokenizer *tokenizer, size_t length,
                            quern_error *error);

/* Gives the log-probabilities with which the last pick was drawn, after every stage. choices[0]
 * names the token that was picked. The likeliest tokens follow it, and QUERN_NO_TOKEN fills the
 * places that are left. */
void sampler_describe_pick(quern_sampler *sampler, quern_choice *choices, size_t alternatives);

/* A sampler's scratch is as large as several rows of logits. A new sampler has it. Resting frees
 * it, and keeps the settings and Mirostat's state. A resting sampler must be woken to pick. */
size_t sampler_scratch_bytes(const quern_sampler *sampler);
void sampler_rest(quern_sampler *sampler);
bool sampler_wake(quern_sampler *sampler, quern_error *error);

#endif
