#include "engine/speculative/draft_ngrams.h"

#include "base/memory.h"
#include "engine/speculative/draft_length.h"

enum {
    SHORTEST_GRAM = 2, /* lengths double up to the longest */
    LONGEST_GRAM = 8,
    LONGEST_MATCH = 32, /* no more is compared */
    SLOTS_FOR_A_TOKEN = 8,
    MIN_SLOTS = 1 << 12,
    MAX_SLOTS = 1 << 20,
    /* An edited copy is likely to go on within a few tokens of where it parted from its source.
     * A match there is as good as one that is longer by the credit. */
    EDIT_REACH = 8,
    EDIT_CREDIT = 3,
};

/* The first rates are about those of a small chat model, over prose and rewriting together. */
static const struct {
    size_t min_match;
    float first_rate;
} grades[MATCH_GRADES] = {{0, 0.4f}, {3, 0.5f}, {4, 0.6f}, {6, 0.8f}, {8, 0.9f}, {16, 0.96f}};

static size_t grade_of(size_t matched) {
    size_t grade = MATCH_GRADES - 1;
    while (matched < grades[grade].min_match)
        grade--;
    return grade;
}

static size_t match_length(const quern_token *tokens, size_t source, size_t count) {
    size_t length = 0;
    while (length < min_size(source, LONGEST_MATCH) &&
           tokens[source - 1 - length] == tokens[count - 1 - length])
        length++;
    return length;
}

static void offer(struct ngrams *ngrams, size_t source, size_t matched) {
    if (matched > ngrams->matched && matched >= SHORTEST_GRAM) {
        ngrams->source = source;
        ngrams->matched = matched;
    }
}

/* Enters the n-grams that end at `end`. If that is the text's end, those that they replace are
 * offered as sources; since tokens are compared, a collision of hashes does no harm. */
static void enter(struct ngrams *ngrams, const quern_token *tokens, size_t end, size_t count) {
    uint64_t hash = 0;
    for (size_t length = 1, gram = SHORTEST_GRAM; length <= min_size(end, LONGEST_GRAM); length++) {
        hash = (hash + (uint64_t)tokens[end - length] + 1) * 0x9e3779b97f4a7c15u;
        hash ^= hash >> 32;
        if (length < gram)
            continue;
        gram *= 2;
        uint32_t *slot = &ngrams->slots[hash & (ngrams->slot_count - 1)];
        if (end == count && *slot < count)
            offer(ngrams, *slot, match_length(tokens, *slot, count));
        *slot = (uint32_t)end;
    }
}

/* A table that grows starts empty. Without memory for it, the old one serves. */
static void grow(struct ngrams *ngrams, size_t count) {
    size_t wanted = max_size(ngrams->slot_count, MIN_SLOTS);
    while (wanted < min_size(count * SLOTS_FOR_A_TOKEN, MAX_SLOTS))
        wanted *= 2;
    uint32_t *slots = wanted > ngrams->slot_count ? mem_alloc(wanted, sizeof *slots, NULL) : NULL;
    if (!slots)
        return;
    free(ngrams->slots);
    ngrams->slots = slots;
    ngrams->slot_count = wanted;
    ngrams->indexed = 0;
}

static void judge_draft_token(struct ngrams *ngrams, bool was_right) {
    learn_rate(&ngrams->hit_rates[grade_of(ngrams->matched)], was_right);
    if (!was_right && ngrams->matched >= LONGEST_GRAM)
        ngrams->parting = ngrams->source;
    ngrams->source = was_right ? ngrams->source + 1 : 0;
    ngrams->matched = was_right ? ngrams->matched + 1 : 0;
}

void ngrams_follow(struct ngrams *ngrams, const quern_token *tokens, size_t count) {
    for (size_t i = 0; !ngrams->slots && i < MATCH_GRADES; i++)
        ngrams->hit_rates[i] = grades[i].first_rate;
    if (ngrams->source)
        judge_draft_token(ngrams, tokens[ngrams->source] == tokens[count - 1]);
    size_t end = ngrams->parting ? min_size(ngrams->parting + 1 + EDIT_REACH, count) : 0;
    for (size_t source = ngrams->parting + 1; source < end; source++) {
        size_t length = match_length(tokens, source, count);
        offer(ngrams, source, length ? length + EDIT_CREDIT : 0);
    }
    grow(ngrams, count);
    while (ngrams->slots && ngrams->indexed < count)
        enter(ngrams, tokens, ++ngrams->indexed, count);
}

size_t ngrams_propose(const struct ngrams *ngrams, quern_token *tokens, size_t count, size_t max,
                      float *chances) {
    if (!ngrams->source)
        return 0;
    /* A source near the end runs on into the draft tokens, and so repeats. */
    for (size_t i = 0; i < max; i++) {
        tokens[count + i] = tokens[ngrams->source + i];
        chances[i] = ngrams->hit_rates[grade_of(ngrams->matched + i)];
    }
    return max;
}

void ngrams_release(struct ngrams *ngrams) {
    free(ngrams->slots);
    *ngrams = (struct ngrams){0};
}
