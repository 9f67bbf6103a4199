/* Unigram: of all ways to cut a word into tokens, the one with the highest total score. */
#include "tokenizer/models/models.h"

/* How far below the rarest token SentencePiece scores an unknown character. */
#define UNKNOWN_PENALTY 10.0
/* Where it starts a total again from 0, before a float grows too coarse. */
#define LOWEST_FLOAT_TOTAL (-100000.0)

/* The last token of the best way to reach an offset. */
struct viterbi_node {
    double total;
    size_t start, next; /* the second is set only along the final path */
    quern_token token;  /* QUERN_NO_TOKEN for an unknown character */
    bool reached;
};

bool unigram_load(struct word_model *model, const struct metadata *meta, quern_error *error) {
    const struct vocabulary *vocabulary = model->vocabulary;
    if (!meta_find(meta, SCORES_KEY))
        return FAIL(error, SCORES_KEY " is missing");
    float lowest = 0;
    for (quern_token token = 0; token < vocabulary->count; token++)
        if (vocabulary->types[token] == TOKEN_NORMAL && vocabulary->scores[token] < lowest)
            lowest = vocabulary->scores[token];
    model->unknown_score = lowest - UNKNOWN_PENALTY;
    return true;
}

static double rounded(const struct word_model *model, double total) {
    return model->float_totals ? (float)total : total;
}

static void restart_totals(const struct word_model *model, struct viterbi_node *lattice,
                           size_t count) {
    double base = lattice[0].total;
    for (size_t i = 0; i < count; i++)
        lattice[i].total = rounded(model, lattice[i].total - base);
}

/* A tie goes to the way that was found first, whose last token is the longer. */
static void offer(const struct word_model *model, struct viterbi_node *lattice, size_t start,
                  size_t size, quern_token token) {
    double score =
        token == QUERN_NO_TOKEN ? model->unknown_score : model->vocabulary->scores[token];
    struct viterbi_node *node = &lattice[start + size];
    double total = rounded(model, lattice[start].total + score);
    if (!node->reached || total > node->total)
        *node =
            (struct viterbi_node){.total = total, .start = start, .token = token, .reached = true};
}

static void run_viterbi(const struct word_model *model, struct slice word,
                        struct viterbi_node *lattice) {
    for (size_t start = 0, farthest = 0, size; start < word.size; start += size) {
        if (model->float_totals && lattice[start].total < LOWEST_FLOAT_TOTAL)
            restart_totals(model, lattice + start, max_size(start, farthest) - start + 1);
        size = character_at(word, start).size;
        bool is_known = false;
        struct prefix_search search = {.text = slice_range(word, start, word.size)};
        for (quern_token token;
             (token = vocabulary_next_prefix(model->vocabulary, &search)) >= 0;) {
            offer(model, lattice, start, search.size, token);
            farthest = max_size(farthest, start + search.size);
            is_known |= search.size == size;
        }
        if (!is_known)
            offer(model, lattice, start, size, QUERN_NO_TOKEN);
    }
}

bool unigram_encode(const struct word_model *model, struct slice word, struct word_scratch *scratch,
                    struct token_list *tokens, quern_error *error) {
    if (!mem_reserve(&scratch->lattice, &scratch->lattice_capacity, word.size + 1,
                     sizeof(struct viterbi_node), error))
        return false;
    struct viterbi_node *lattice = memset(scratch->lattice, 0, (word.size + 1) * sizeof *lattice);
    run_viterbi(model, word, lattice);
    for (size_t end = word.size; end; end = lattice[end].start)
        lattice[lattice[end].start].next = end;
    size_t word_start = tokens->count;
    bool ok = true;
    for (size_t start = 0, end; ok && start < word.size; start = end) {
        end = lattice[start].next;
        ok = lattice[end].token == QUERN_NO_TOKEN
                 ? fallback_add(model, slice_range(word, start, end), word_start, tokens, error)
                 : token_list_add(tokens, lattice[end].token, error);
    }
    return ok;
}
