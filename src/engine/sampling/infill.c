/* llama.cpp's stage for editors, which keeps only confident tokens and otherwise ends the reply. */
#include "engine/sampling/stages.h"

#include "base/sizes.h"
#include "grammar/grammar.h"

#include <math.h>
#include <string.h>

/* Comparing each token with each other is for the best of them only. */
enum { MAX_MERGED = 128 };
#define CONFIDENT 0.2

static bool is_prefix(const quern_tokenizer *tokenizer, quern_token token, quern_token longer) {
    size_t size, longer_size;
    const char *text = quern_token_text(tokenizer, token, &size);
    const char *longer_text = quern_token_text(tokenizer, longer, &longer_size);
    return size && size <= longer_size && memcmp(text, longer_text, size) == 0 &&
           !quern_token_is_control(tokenizer, token) && !quern_token_is_control(tokenizer, longer);
}

/* Where one token's text starts another's, the likelier takes the weight of both. */
static void merge_prefixes(struct candidates *all, const quern_tokenizer *tokenizer) {
    float *weights = all->weights;
    size_t count = min_size(all->count, MAX_MERGED);
    for (size_t a = 0; a < count; a++) {
        for (size_t b = 0; b < count && weights[a] > 0; b++) {
            if (a == b || !is_prefix(tokenizer, all->items[a].token, all->items[b].token))
                continue;
            size_t winner = weights[b] > weights[a] ? b : a, loser = a + b - winner;
            weights[winner] += weights[loser];
            weights[loser] = 0;
        }
    }
}

struct kept_texts {
    size_t count;
    double total; /* with the ends' weights */
};

/* Keeps the tokens that end a reply, and the others whose weights reach `min`. */
static struct kept_texts keep_ends_and(struct candidates *all, const quern_tokenizer *tokenizer,
                                       double min) {
    struct kept_texts kept = {0};
    size_t count = 0;
    for (size_t i = 0; i < all->count; i++) {
        bool is_end = quern_token_ends_reply(tokenizer, all->items[i].token);
        if (!is_end && all->weights[i] < min)
            continue;
        kept.count += !is_end;
        kept.total += all->weights[count] = all->weights[i];
        all->items[count++] = all->items[i];
    }
    all->count = count;
    return kept;
}

/* The likeliest end that is allowed, even if an earlier stage dropped it. */
static struct sampler_candidate end_or(const struct candidates *all,
                                       const quern_tokenizer *tokenizer,
                                       struct sampler_candidate fallback) {
    float best = -INFINITY;
    for (quern_token token = 0; (size_t)token < all->vocabulary; token++)
        if (all->logits[token] > best && quern_token_ends_reply(tokenizer, token) &&
            (!all->grammar || grammar_allows(all->grammar, token)))
            fallback = (struct sampler_candidate){best = all->logits[token], token};
    return fallback;
}

void keep_for_infill(struct candidates *all, const quern_tokenizer *tokenizer) {
    keep_all(all);
    struct sampler_candidate best = all->items[0];
    double total = candidates_weigh(all, all->count, 1), ends = 0;
    for (size_t i = 0; i < all->count; i++)
        ends += quern_token_ends_reply(tokenizer, all->items[i].token) ? all->weights[i] : 0;
    if (3 * ends * (double)all->count > total - ends) {
        keep_ends_and(all, tokenizer, INFINITY);
        return;
    }
    merge_prefixes(all, tokenizer);
    struct kept_texts kept = keep_ends_and(all, tokenizer, CONFIDENT * total);
    if (kept.count) {
        keep_ends_and(all, tokenizer, kept.total / (double)(kept.count + 1));
    } else {
        all->items[0] = end_or(all, tokenizer, best);
        all->count = 1;
    }
}
