/* text MODEL [PRETOKENIZER]
 * Answers a JSON list of requests on standard input, with a line of numbers for each:
 *   ["encode", FLAGS, TEXT]              the tokens
 *   ["pair", TEXT, TEXT]                 where type 1 starts, then the tokens
 *   ["chat", TEMPLATE, ROLE, TEXT, ...]  the tokens; the template may be null
 *   ["decode", TOKEN, ...]               the bytes
 *   ["ends"]                             the tokens that end a reply
 *   ["suppressed"]                       the tokens that may not be generated
 * Strings are taken as bytes, and need not be UTF-8. */
#include "base/json.h"
#include "base/memory.h"
#include "quern.h"
#include "tokenizer/tokenizer.h"

#include <stdio.h>
#include <string.h>

enum { MAX_MESSAGES = 32 };

static const char *text_at(json_object *request, size_t index) {
    return json_object_get_string(json_object_array_get_idx(request, index));
}

static size_t size_at(json_object *request, size_t index) {
    return (size_t)json_object_get_string_len(json_object_array_get_idx(request, index));
}

static int number_at(json_object *request, size_t index) {
    return json_object_get_int(json_object_array_get_idx(request, index));
}

static bool chat(const quern_tokenizer *tokenizer, json_object *request, quern_token **tokens,
                 size_t *count, quern_error *error) {
    quern_message messages[MAX_MESSAGES];
    size_t turns = min_size(json_object_array_length(request) / 2 - 1, MAX_MESSAGES);
    for (size_t i = 0; i < turns; i++)
        messages[i] = (quern_message){text_at(request, 2 * i + 2), text_at(request, 2 * i + 3)};
    return quern_chat_prompt(tokenizer, text_at(request, 1), messages, turns, tokens, count, error);
}

static void print_bytes(const quern_tokenizer *tokenizer, json_object *request) {
    for (size_t i = 1; i < json_object_array_length(request); i++) {
        size_t size;
        const char *text = quern_token_text(tokenizer, number_at(request, i), &size);
        for (size_t j = 0; j < size; j++)
            printf("%d ", (uint8_t)text[j]);
    }
}

static bool answer(const quern_tokenizer *tokenizer, json_object *request, quern_error *error) {
    const char *verb = text_at(request, 0);
    quern_token *tokens = NULL;
    size_t count = 0, second_start = 0;
    bool ok = true;
    if (strcmp(verb, "encode") == 0) {
        ok = quern_tokenize(tokenizer, text_at(request, 2), size_at(request, 2),
                            number_at(request, 1), &tokens, &count, error);
    } else if (strcmp(verb, "pair") == 0) {
        ok = quern_tokenize_pair(tokenizer, text_at(request, 1), size_at(request, 1),
                                 text_at(request, 2), size_at(request, 2), &tokens, &count,
                                 &second_start, error);
        printf("%zu ", second_start);
    } else if (strcmp(verb, "chat") == 0) {
        ok = chat(tokenizer, request, &tokens, &count, error);
    } else if (strcmp(verb, "decode") == 0) {
        print_bytes(tokenizer, request);
    } else if (strcmp(verb, "suppressed") == 0) {
        size_t banned_count;
        const quern_token *banned = tokenizer_suppressed(tokenizer, &banned_count);
        for (size_t i = 0; i < banned_count; i++)
            printf("%d ", banned[i]);
    } else {
        for (quern_token token = 0; token < quern_tokenizer_size(tokenizer); token++)
            if (quern_token_ends_reply(tokenizer, token))
                printf("%d ", token);
    }
    for (size_t i = 0; i < count; i++)
        printf("%d ", tokens[i]);
    printf("\n");
    quern_free(tokens);
    return ok;
}

int main(int argc, char **argv) {
    if (argc < 2)
        return 2;
    quern_error error;
    quern_model_options options = {.pretokenizer = argv[2]};
    json_object *requests = json_read_file("/dev/stdin", &error);
    quern_tokenizer *tokenizer = requests ? quern_tokenizer_open(argv[1], &options, &error) : NULL;
    bool ok = tokenizer != NULL;
    for (size_t i = 0; ok && i < json_object_array_length(requests); i++)
        ok = answer(tokenizer, json_object_array_get_idx(requests, i), &error);
    if (!ok)
        fprintf(stderr, "%s\n", error.message);
    quern_tokenizer_free(tokenizer);
    json_object_put(requests);
    return ok ? 0 : 1;
}
