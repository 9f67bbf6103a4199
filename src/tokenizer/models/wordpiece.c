/* WordPiece: the longest token that fits, from left to right. As GGUF spells them, a token that
 * starts a word has SPACE_MARK before it, and one that continues a word has nothing. */
#include "tokenizer/models/models.h"

static bool is_too_long(const struct word_model *model, struct slice word) {
    size_t characters = 0;
    for (size_t offset = 0; offset < word.size; offset += character_at(word, offset).size)
        characters++;
    return characters > model->spec->longest_word;
}

/* Returns the size of the longest token at the start of `rest`, or 0. */
static size_t longest_token(const struct vocabulary *vocabulary, struct slice rest, bool is_start,
                            quern_token *longest) {
    struct slice mark = slice_of(SPACE_MARK);
    if (!is_start && slice_starts_with(rest, mark))
        rest.size = mark.size; /* the text's own, which must not pass for the start of a word */
    size_t size = 0;
    struct prefix_search search = {.text = rest};
    for (quern_token token; (token = vocabulary_next_prefix(vocabulary, &search)) >= 0;)
        if (!is_start || search.size > mark.size) {
            *longest = token;
            size = search.size;
        }
    return size;
}

bool wordpiece_encode(const struct word_model *model, struct slice word,
                      struct word_scratch *scratch, struct token_list *tokens, quern_error *error) {
    if (is_too_long(model, word))
        return token_list_add(tokens, model->unknown, error);
    struct buffer *marked = &scratch->marked_word;
    marked->size = 0;
    if (!buffer_append_string(marked, SPACE_MARK, error) ||
        !buffer_append(marked, word.data, word.size, error))
        return false;
    size_t word_start = tokens->count;
    for (struct slice rest = slice_of_buffer(marked); rest.size;) {
        quern_token token = model->unknown;
        size_t size = longest_token(model->vocabulary, rest, tokens->count == word_start, &token);
        if (!size) { /* one unknown subword makes the whole word so */
            tokens->count = word_start;
            size = rest.size;
        }
        if (!token_list_add(tokens, token, error))
            return false;
        rest = slice_range(rest, size, rest.size);
    }
    return true;
}
