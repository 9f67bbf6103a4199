#include "tokenizer/encoder.h"

/* Rules that each lengthen the text would otherwise multiply. Published ones stay far below. */
enum { REWRITTEN_PER_BYTE = 256, REWRITTEN_AT_LEAST = 4096 };

struct encoder {
    const quern_tokenizer *tokenizer;
    struct marked_text input;
    struct token_list *tokens;
    struct buffer rewritten[MAX_RULES]; /* each rule's latest result */
    size_t room;                        /* for what all the rules may still write */
    struct matcher matcher;
    struct bpe_scratch bpe;
    struct buffer wordpiece;
    struct unigram_scratch unigram;
    quern_error *error;
};

struct piece {
    struct slice text;
    bool is_first; /* it starts where the whole text does */
};

static struct piece part_of(struct piece piece, size_t start, size_t end) {
    return (struct piece){slice_range(piece.text, start, end), piece.is_first && start == 0};
}

static size_t room_for(struct slice text) {
    return REWRITTEN_AT_LEAST + REWRITTEN_PER_BYTE * text.size;
}

static void encoder_free(struct encoder *encoder) {
    for (size_t i = 0; i < MAX_RULES; i++)
        buffer_free(&encoder->rewritten[i]);
    matcher_free(&encoder->matcher);
    bpe_scratch_free(&encoder->bpe);
    buffer_free(&encoder->wordpiece);
    free(encoder->unigram.steps);
}

/* Rules that rewrite a piece */

struct replacer {
    const struct rule *rule;
    struct buffer *out;
    size_t room; /* it stops writing once it is past this */
    quern_error *error;
};

static bool replace_segment(void *user, struct slice segment, enum segment_kind kind) {
    struct replacer *replacer = user;
    const struct rule *rule = replacer->rule;
    bool is_match = kind == SEGMENT_MATCH, stays = !is_match || rule->surround;
    if (replacer->out->size > replacer->room)
        return true;
    return (!is_match || buffer_append_string(replacer->out, rule->text, replacer->error)) &&
           (!stays || buffer_append(replacer->out, segment.data, segment.size, replacer->error)) &&
           (!(is_match && stays) ||
            buffer_append_string(replacer->out, rule->text, replacer->error));
}

static bool prepend(const struct rule *rule, struct piece piece, struct buffer *out,
                    quern_error *error) {
    bool skip = (rule->if_missing && slice_starts_with(piece.text, slice_of(rule->text))) ||
                (rule->if_first && !piece.is_first);
    return (skip || buffer_append_string(out, rule->text, error)) &&
           buffer_append(out, piece.text.data, piece.text.size, error);
}

/* Not a pattern, for which every byte that is not UTF-8 would be an end of the text. */
static bool trim_spaces(struct slice text, struct buffer *out, quern_error *error) {
    if (!buffer_append(out, text.data, text.size, error))
        return false;
    size_t size = 0, mark = strlen(SPACE_MARK);
    for (size_t i = 0; i < text.size; i++)
        if (text.data[i] != ' ' || (size && out->data[size - 1] != ' '))
            out->data[size++] = text.data[i];
    while (size) {
        if (out->data[size - 1] == ' ')
            size--;
        else if (size >= mark && memcmp(out->data + size - mark, SPACE_MARK, mark) == 0)
            size -= mark;
        else
            break;
    }
    out->size = size;
    return true;
}

static bool rewrite(struct encoder *encoder, size_t index, struct piece *piece) {
    const struct rule *rule = &encoder->tokenizer->rules.items[index];
    struct buffer *out = &encoder->rewritten[index];
    out->size = 0;
    bool ok;
    if (rule->kind == RULE_NORMAL_FORM)
        ok = unicode_normalize(piece->text, rule->text, out, encoder->error);
    else if (rule->kind == RULE_LOWER_CASE)
        ok = unicode_lower_case(piece->text, out, encoder->error);
    else if (rule->kind == RULE_CHARSMAP)
        ok = (rule->by_cluster ? charsmap_apply_by_cluster : charsmap_apply)(
            &encoder->tokenizer->charsmap, piece->text, encoder->room, out, encoder->error);
    else if (rule->kind == RULE_TRIM_SPACES)
        ok = trim_spaces(piece->text, out, encoder->error);
    else if (rule->kind == RULE_PREPEND)
        ok = prepend(rule, *piece, out, encoder->error);
    else if (rule->kind == RULE_REPLACE)
        ok = pattern_scan(
            encoder->tokenizer->patterns[index], &encoder->matcher, piece->text, replace_segment,
            &(struct replacer){rule, out, encoder->room, encoder->error}, encoder->error);
    else
        ok = byte_alphabet_encode(piece->text, out, encoder->error);
    if (out->size > encoder->room)
        return FAIL(encoder->error,
                    "the tokenizer's rules make the text more than %d times as long",
                    REWRITTEN_PER_BYTE);
    encoder->room -= out->size;
    piece->text = (struct slice){out->data, out->size};
    return ok;
}

static bool normalize(struct encoder *encoder, struct piece *piece) {
    for (size_t i = 0; i < encoder->tokenizer->rules.normalizer_count && piece->text.size; i++)
        if (!rewrite(encoder, i, piece))
            return false;
    return true;
}

bool add_normalized_token(quern_tokenizer *tokenizer, struct added_token token, struct slice name,
                          quern_error *error) {
    struct encoder encoder = {.tokenizer = tokenizer, .room = room_for(name), .error = error};
    struct piece piece = {name, true};
    bool ok = normalize(&encoder, &piece) &&
              added_tokens_add(&tokenizer->normalized_tokens, token, piece.text, error);
    encoder_free(&encoder);
    return ok;
}

/* Rules that split a piece. Each part goes through the later rules at once, so that calls nest no
 * deeper than there are rules. */

static bool pretokenize(struct encoder *encoder, size_t index, struct piece piece);

struct splitter {
    struct encoder *encoder;
    size_t index;
    struct piece whole;
    size_t start, end; /* the part that is being gathered */
    bool after_match;
};

static bool joins(enum split_behavior behavior, bool after_match, bool is_match) {
    return (behavior == SPLIT_CONTIGUOUS && after_match == is_match) ||
           (behavior == SPLIT_MERGED_WITH_PREVIOUS && !after_match && is_match) ||
           (behavior == SPLIT_MERGED_WITH_NEXT && after_match && !is_match);
}

static bool finish_part(struct splitter *splitter) {
    struct piece part = part_of(splitter->whole, splitter->start, splitter->end);
    splitter->start = splitter->end;
    return pretokenize(splitter->encoder, splitter->index + 1, part);
}

static bool split_segment(void *user, struct slice segment, enum segment_kind kind) {
    struct splitter *splitter = user;
    const struct rule *rule = &splitter->encoder->tokenizer->rules.items[splitter->index];
    bool is_match = kind == (rule->invert ? SEGMENT_GAP : SEGMENT_MATCH);
    if (!joins(rule->behavior, splitter->after_match, is_match) && !finish_part(splitter))
        return false;
    splitter->end += segment.size;
    splitter->after_match = is_match;
    if (is_match && rule->behavior == SPLIT_REMOVED)
        splitter->start = splitter->end;
    return true;
}

static bool encode_word(struct encoder *encoder, struct slice word) {
    const quern_tokenizer *tokenizer = encoder->tokenizer;
    struct token_list *tokens = encoder->tokens;
    quern_error *error = encoder->error;
    switch (tokenizer->rules.algorithm) {
    case ALGORITHM_WORDPIECE:
        return wordpiece_encode(&tokenizer->wordpiece, word, &encoder->wordpiece, tokens, error);
    case ALGORITHM_UNIGRAM:
        return unigram_encode(&tokenizer->unigram, word, &encoder->unigram, tokens, error);
    default:
        return bpe_encode(&tokenizer->bpe, word, &encoder->bpe, tokens, error);
    }
}

static bool pretokenize(struct encoder *encoder, size_t index, struct piece piece) {
    const quern_tokenizer *tokenizer = encoder->tokenizer;
    for (; piece.text.size; index++) {
        if (index == tokenizer->rules.count)
            return encode_word(encoder, piece.text);
        if (tokenizer->rules.items[index].kind == RULE_SPLIT) {
            struct splitter splitter = {encoder, index, .whole = piece};
            return pattern_scan(tokenizer->patterns[index], &encoder->matcher, piece.text,
                                split_segment, &splitter, encoder->error) &&
                   finish_part(&splitter);
        }
        if (!rewrite(encoder, index, &piece))
            return false;
    }
    return true;
}

/* Added tokens. Normalizing loses track of which bytes are markup, so in marked text all control
 * tokens are found before it. */

static bool counts_in_raw_text(const void *user, const struct added_token *token, size_t offset) {
    const struct marked_text *input = user;
    if (token->control && input->is_markup)
        return !memchr(input->is_markup + offset, 0, token->size);
    return !token->normalized && (!token->control || input->parse_control);
}

static bool counts_in_normalized_text(const void *user, const struct added_token *token,
                                      size_t offset) {
    (void)offset;
    const struct marked_text *input = user;
    return !token->control || (input->parse_control && !input->is_markup);
}

typedef bool piece_encoder(struct encoder *encoder, struct piece piece);

static bool encode_around(struct encoder *encoder, struct piece piece,
                          const struct added_tokens *set, added_token_filter *counts,
                          piece_encoder *encode_gap) {
    for (size_t done = 0; done < piece.text.size;) {
        struct added_match match =
            added_tokens_find(set, piece.text, done, counts, &encoder->input);
        if (!encode_gap(encoder, part_of(piece, done, match.start)) ||
            (match.token && !token_list_add(encoder->tokens, match.token->token, encoder->error)))
            return false;
        done = match.end;
    }
    return true;
}

static bool encode_normalized(struct encoder *encoder, struct piece piece) {
    return pretokenize(encoder, encoder->tokenizer->rules.normalizer_count, piece);
}

static bool encode_raw(struct encoder *encoder, struct piece piece) {
    return normalize(encoder, &piece) &&
           encode_around(encoder, piece, &encoder->tokenizer->normalized_tokens,
                         counts_in_normalized_text, encode_normalized);
}

bool encode_text(const quern_tokenizer *tokenizer, struct marked_text input,
                 struct token_list *tokens, quern_error *error) {
    struct encoder encoder = {tokenizer, input, tokens, .room = room_for(input.text),
                              .error = error};
    bool ok = encode_around(&encoder, (struct piece){input.text, true}, &tokenizer->raw_tokens,
                            counts_in_raw_text, encode_raw);
    encoder_free(&encoder);
    return ok;
}
