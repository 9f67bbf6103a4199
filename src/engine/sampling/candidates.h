/* A row of logits, and the ways to find its best tokens without sorting them all. */
#ifndef QUERN_ENGINE_SAMPLING_CANDIDATES_H
#define QUERN_ENGINE_SAMPLING_CANDIDATES_H

#include "quern_grammar.h"

/* Biases and penalties stop here, which keeps logits finite unless they are banned. */
#define LARGEST_SHIFT 1e20f

struct sampler_candidate {
    float logit;
    quern_token token;
};

struct candidates {
    size_t vocabulary;
    float *logits;          /* by token */
    quern_grammar *grammar; /* to ask about a token; NULL if the logits already follow it */
    /* Best first, with ties going to the lower id. There is room for as many again, for sorting. */
    struct sampler_candidate *items;
    float *weights; /* of the items */
    size_t count;   /* of the items that are kept; 0 while every token is, and none is listed */
};

/* These return how many items they found or took, and leave `count` to the caller. */

/* Sorts the first items. Equal logits must be in order already. */
void candidates_sort(struct candidates *all, size_t count);
/* Lists the best `max` tokens whose logits reach `min`. */
size_t candidates_select(struct candidates *all, size_t max, float min);
/* Fills in the first items' weights, relative to the best one's, and returns their sum. */
double candidates_weigh(struct candidates *all, size_t count, float temperature);
/* How many of the first items it takes for their weights to pass `mass`. */
size_t candidates_count_past(const struct candidates *all, size_t count, double mass);
/* Likewise among all tokens that reach `min`, which it lists and weighs. It asks no grammar. */
size_t candidates_select_past(struct candidates *all, float min, float temperature, double mass);

#endif
