/* Splits text into words. Each fragment goes through the later steps at once, so that calls nest
 * no deeper than there are steps. */
#include "tokenizer/stages.h"

struct splitter {
    struct encoder *encoder;
    size_t index;
    struct fragment whole;
    size_t start, end; /* the word that is being gathered */
    bool after_match;
};

static bool joins(enum split_behavior behavior, bool after_match, bool is_match) {
    return (behavior == SPLIT_CONTIGUOUS && after_match == is_match) ||
           (behavior == SPLIT_MERGED_WITH_PREVIOUS && !after_match && is_match) ||
           (behavior == SPLIT_MERGED_WITH_NEXT && after_match && !is_match);
}

static bool finish_word(struct splitter *splitter) {
    struct fragment word = fragment_range(splitter->whole, splitter->start, splitter->end);
    splitter->start = splitter->end;
    return pretokenize(splitter->encoder, splitter->index + 1, word);
}

static bool split_segment(void *user, struct slice segment, enum segment_kind kind) {
    struct splitter *splitter = user;
    const struct text_step *step = &splitter->encoder->tokenizer->spec.steps[splitter->index];
    bool is_match = kind == (step->invert ? SEGMENT_GAP : SEGMENT_MATCH);
    if (!joins(step->behavior, splitter->after_match, is_match) && !finish_word(splitter))
        return false;
    splitter->end += segment.size;
    splitter->after_match = is_match;
    if (is_match && step->behavior == SPLIT_REMOVED)
        splitter->start = splitter->end;
    return true;
}

static word_encoder *const word_encoders[] = {
    [ALGORITHM_MERGES] = bpe_encode,
    [ALGORITHM_SCORES] = bpe_encode,
    [ALGORITHM_WORDPIECE] = wordpiece_encode,
    [ALGORITHM_UNIGRAM] = unigram_encode,
};

bool pretokenize(struct encoder *encoder, size_t index, struct fragment fragment) {
    const quern_tokenizer *tokenizer = encoder->tokenizer;
    for (; fragment.text.size; index++) {
        if (index == tokenizer->spec.count)
            return word_encoders[tokenizer->spec.algorithm](&tokenizer->model, fragment.text,
                                                            &encoder->scratch, encoder->tokens,
                                                            encoder->error);
        if (tokenizer->spec.steps[index].kind == STEP_SPLIT) {
            struct splitter splitter = {.encoder = encoder, .index = index, .whole = fragment};
            return pattern_scan(tokenizer->patterns[index], &encoder->matcher, fragment.text,
                                split_segment, &splitter, encoder->error) &&
                   finish_word(&splitter);
        }
        if (!rewrite_fragment(encoder, index, &fragment))
            return false;
    }
    return true;
}
