#include "cli/commands/embed/input.h"

#include "os/text.h"

#include <ctype.h>

/* Moves what precedes the first separator, or else all, from `rest` to `piece`. */
static bool split_off(struct slice *rest, struct slice separator, struct slice *piece) {
    const char *at = separator.size
                         ? os_find_bytes(rest->data, rest->size, separator.data, separator.size)
                         : NULL;
    *piece = slice_range(*rest, 0, at ? (size_t)(at - rest->data) : rest->size);
    *rest = slice_range(*rest, piece->size + (at ? separator.size : 0), rest->size);
    return at != NULL;
}

static bool read_text(struct embedding_input *input, struct slice text,
                      const struct embedding_rules *rules, struct embedding_tokens *tokens,
                      quern_error *error) {
    struct embedding_source source = {.tokenizer = rules->tokenizer,
                                      .part[1] = text,
                                      .flags = QUERN_ADD_SPECIAL |
                                               (rules->parse_special ? QUERN_PARSE_SPECIAL : 0)};
    source.count = 1 + (size_t)split_off(&source.part[1], rules->pair_separator, &source.part[0]);
    input->pairs += source.count - 1;
    if (!embedding_tokenize(&source, tokens, error))
        return false;
    if (tokens->count <= rules->limit)
        return tokens->count || FAIL(error, "it is empty, and this model adds no token to a text");
    input->truncated++;
    return rules->truncate ? embedding_truncate(&source, rules->limit, false, tokens, error)
                           : FAIL(error,
                                  "its %zu tokens exceed the available context size of %zu; "
                                  "--truncate cuts it",
                                  tokens->count, rules->limit);
}

static bool add_text(struct embedding_input *input, struct slice source,
                     const struct embedding_rules *rules, quern_error *error) {
    size_t count = input->count + 1;
    if (!mem_reserve(&input->texts, &input->text_capacity, count, sizeof *input->texts, error) ||
        !mem_reserve(&input->sources, &input->source_capacity, count, sizeof source, error))
        return false;
    struct embedding_tokens tokens = {0};
    bool ok = read_text(input, source, rules, &tokens, error);
    input->sources[input->count] = source;
    input->texts[input->count++] = (quern_text){tokens.items, tokens.count, tokens.second_start};
    input->tokens += tokens.count;
    return ok || FAIL_IN(error, "%s %zu",
                         slice_equals(rules->separator, slice_of("\n")) ? "line" : "text", count);
}

bool embedding_input_read(struct embedding_input *input, struct slice contents,
                          const struct embedding_rules *rules, quern_error *error) {
    const char *end = contents.data + contents.size;
    while (end > contents.data && isspace((unsigned char)end[-1]))
        end--;
    while (contents.data < end) {
        struct slice source;
        split_off(&contents, rules->separator, &source);
        if (!add_text(input, source, rules, error))
            return false;
    }
    return input->count || FAIL(error, "there is no text to embed");
}

void embedding_input_free(struct embedding_input *input) {
    for (size_t i = 0; i < input->count; i++)
        quern_free((void *)input->texts[i].tokens);
    free(input->texts);
    free(input->sources);
}
