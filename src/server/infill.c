/* Prompts for filling in the middle (FIM). Other files come first, as in Qwen2.5-Coder's training:
 *
 *     <repository>NAME\n  <file>NAME\nTEXT ...  <file>NAME\n  <s><prefix>TEXT<suffix>TEXT<middle>
 *
 * The texts are an editor's, so no marker in them counts as one. */
#include "server/generation.h"

#include "base/json_string.h"
#include "server/foreign.h"
#include "tokenizer/tokenizer.h"

/* The names that llama.cpp gives, so that an editor gets the same prompt from both. */
#define REPOSITORY_NAME "myproject\n"
#define OWN_FILE_NAME "filename\n"
#define UNNAMED_FILE "tmp"
#define SNIPPET_LINE "\n\n--- snippet ---\n\n" /* for a model with no marker for a file */

/* Whether the model has that marker. */
static bool add_marker(const struct exchange *exchange, struct json_writer *tokens,
                       enum infill_role role) {
    quern_token token = tokenizer_infill_marker(exchange->model->tokenizer, role);
    if (token != QUERN_NO_TOKEN)
        put_bytes(tokens, (const char *)&token, sizeof token);
    return token != QUERN_NO_TOKEN;
}

static void add_text(struct exchange *exchange, struct json_writer *tokens, struct slice text) {
    quern_prompt added = {0};
    quern_error error;
    if (!text.size || is_refused(exchange))
        return;
    if (!served_model_tokenize(exchange->model, text.data, text.size, 0, &added, &error))
        refuse_with(exchange, HTTP_BAD_REQUEST, &error);
    else if (added.count)
        put_bytes(tokens, (const char *)added.tokens, added.count * sizeof *added.tokens);
    prompt_release(&added);
}

static void add_string(struct exchange *exchange, struct json_writer *tokens, json_object *string) {
    if (string)
        add_text(exchange, tokens, slice_of_string(string));
}

static void add_other_file(struct exchange *exchange, struct json_writer *tokens,
                           json_object *file) {
    char *line = mem_format(NULL, "%s\n", text_field(exchange, file, "filename", UNNAMED_FILE));
    if (check_memory(exchange, line) && line)
        add_text(exchange, tokens,
                 slice_of(add_marker(exchange, tokens, INFILL_FILE) ? line : SNIPPET_LINE));
    add_string(exchange, tokens, string_field(exchange, file, "text"));
    free(line);
}

/* They are hints, so the first of them make way where all would not fit. */
static void add_other_files(struct generation *generation, struct json_writer *tokens,
                            json_object *files, size_t room) {
    struct json_writer kept = {0};
    for (size_t i = length_of(files); i-- > 0 && !is_refused(generation->exchange);) {
        struct json_writer file = {0};
        add_other_file(generation->exchange, &file, item_at(files, i));
        generation->drops_input |= (file.text.size + kept.text.size) / sizeof(quern_token) > room;
        if (generation->drops_input) {
            buffer_free(&file.text);
            warn_of_field(generation->exchange, "input_extra");
            break;
        }
        put_writer(&file, &kept);
        kept = file;
    }
    put_writer(tokens, &kept);
}

static void add_own_file(struct exchange *exchange, struct json_writer *tokens, json_object *prefix,
                         json_object *line, json_object *suffix) {
    struct json_writer before = {0}, after = {0};
    if (add_marker(exchange, tokens, INFILL_FILE))
        add_text(exchange, tokens, slice_of(OWN_FILE_NAME));
    quern_token bos = quern_token_bos(exchange->model->tokenizer);
    if (quern_tokenizer_adds_bos(exchange->model->tokenizer))
        put_bytes(tokens, (const char *)&bos, sizeof bos);
    add_marker(exchange, &before, INFILL_PREFIX);
    add_marker(exchange, &after, INFILL_SUFFIX);
    add_string(exchange, &before, prefix);
    add_string(exchange, &before, line);
    add_string(exchange, &after, suffix);
    put_writer(tokens, exchange->options->suffix_is_first ? &after : &before);
    put_writer(tokens, exchange->options->suffix_is_first ? &before : &after);
    add_marker(exchange, tokens, INFILL_MIDDLE);
}

bool can_infill(const quern_tokenizer *tokenizer) {
    return tokenizer_infill_marker(tokenizer, INFILL_PREFIX) != QUERN_NO_TOKEN &&
           tokenizer_infill_marker(tokenizer, INFILL_SUFFIX) != QUERN_NO_TOKEN &&
           tokenizer_infill_marker(tokenizer, INFILL_MIDDLE) != QUERN_NO_TOKEN;
}

void read_infill(struct generation *generation, json_object *prefix, json_object *suffix) {
    struct exchange *exchange = generation->exchange;
    const struct served_model *model = exchange->model;
    if (!can_infill(model->tokenizer))
        REFUSE(exchange, "this model has no FIM tokens, so it cannot write before a 'suffix'");
    json_object *line = typed_field(exchange, exchange->body, "prompt", json_type_string);
    json_object *files = typed_field(exchange, exchange->body, "input_extra", json_type_array);
    struct json_writer tokens = {0}, own = {0};
    add_own_file(exchange, &own, prefix, line == prefix ? NULL : line, suffix);
    if (add_marker(exchange, &tokens, INFILL_REPOSITORY))
        add_text(exchange, &tokens, slice_of(REPOSITORY_NAME));
    size_t needed = (tokens.text.size + own.text.size) / sizeof(quern_token) +
                    min_size(generation->request.max_tokens, model->context_size / 4);
    add_other_files(generation, &tokens, files,
                    model->context_size - min_size(needed, model->context_size));
    put_writer(&tokens, &own);
    if (check_memory(exchange, !tokens.failed) &&
        prompts_reserve(exchange, &generation->prompts, 1))
        *generation->prompts.items =
            (quern_prompt){.tokens = (quern_token *)tokens.text.data,
                           .count = tokens.text.size / sizeof(quern_token)};
    else
        buffer_free(&tokens.text);
}
