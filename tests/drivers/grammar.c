/* grammar MODEL
 * Answers a JSON list of requests on standard input with a JSON list. A request has a "grammar", or
 * a "schema" as text and perhaps "loose", and one or both of:
 *   "texts"    answered by "matches": whether each is a whole reply
 *   "replies"  a count, answered by the texts of that many, sampled from random logits
 * The answer to a request that fails is its "error". */
#include "grammar/grammar.h"

#include "base/json.h"

#include <stdio.h>

enum { MAX_REPLY_TOKENS = 4000 };

static quern_model *model;
static const quern_tokenizer *tokenizer;
static quern_error error;

static bool match(quern_grammar *grammar, json_object *text, json_object *answers) {
    quern_token *tokens;
    size_t count, taken = 0;
    if (!quern_tokenize(tokenizer, json_object_get_string(text), json_object_get_string_len(text),
                        QUERN_PARSE_SPECIAL, &tokens, &count, &error))
        return false;
    while (taken < count && grammar_accept(grammar, tokens[taken], &error))
        taken++;
    quern_free(tokens);
    bool matches = taken == count && grammar_accept(grammar, quern_token_eos(tokenizer), &error);
    json_object_array_add(answers, json_object_new_boolean(matches));
    return matches || strstr(error.message, "does not allow");
}

/* A few bytes grow likelier, so that values end, and come upon the short names that tests require.
 * Those that open something stay rarer, so that recursion ends too. */
static float preference(quern_token token, size_t step) {
    size_t size;
    const char *text = quern_token_text(tokenizer, token, &size);
    float growing = (float)min_size(step, 64) / 8;
    if (quern_token_ends_reply(tokenizer, token) || (size == 1 && *text == '"'))
        return growing + 1;
    if (size != 1 || !*text)
        return 0;
    return strchr("]}abc1:.", *text)    ? growing
           : strchr("[{,@ntf0D", *text) ? growing - 2
           : *text == '\\'              ? 2
                                        : 0;
}

static bool sample(quern_grammar *grammar, uint64_t seed, json_object *answers) {
    static quern_token history[MAX_REPLY_TOKENS]; /* its length keys the random numbers */
    size_t vocabulary = (size_t)quern_model_describe(model)->vocabulary, size;
    float *logits = mem_alloc(vocabulary, sizeof *logits, &error);
    quern_sampler_options options = {.seed = seed, .temperature = 1, .top_k = seed % 2 ? 40 : 0};
    quern_sampler *sampler = quern_sampler_new(model, &options, &error);
    struct buffer reply = {0};
    bool ok = logits && sampler && buffer_append(&reply, "", 0, &error);
    for (size_t step = 0; ok; step++) {
        for (quern_token token = 0; (size_t)token < vocabulary; token++)
            logits[token] = (float)(random() % 1024) / 256 + preference(token, step);
        quern_token token = quern_sample_within(sampler, grammar, logits, history, step, &error);
        ok = token != QUERN_NO_TOKEN && (step < MAX_REPLY_TOKENS || FAIL(&error, "it never ends"));
        if (!ok || quern_token_ends_reply(tokenizer, token))
            break;
        const char *text = quern_token_text(tokenizer, token, &size);
        ok = buffer_append(&reply, text, size, &error);
    }
    if (ok)
        json_object_array_add(answers, json_object_new_string_len(reply.data, (int)reply.size));
    buffer_free(&reply);
    quern_sampler_free(sampler);
    free(logits);
    return ok;
}

static json_object *answer(json_object *request) {
    json_object *result = json_object_new_object(),
                *texts = json_member(request, "texts", json_type_array);
    json_object *matches = json_object_new_array(), *replies = json_object_new_array();
    json_object_object_add(result, "matches", matches);
    json_object_object_add(result, "replies", replies);
    const char *schema = json_member_string(request, "schema");
    bool strict = !json_member(request, "loose", json_type_boolean);
    char *rules = schema ? quern_schema_rules(schema, "root", strict, &error) : NULL;
    const char *gbnf = schema ? rules : json_member_string(request, "grammar");
    size_t text_count = texts ? json_object_array_length(texts) : 0;
    size_t total = text_count + json_object_get_int(json_member(request, "replies", json_type_int));
    quern_grammar *grammar = gbnf ? quern_grammar_new(tokenizer, gbnf, &error) : NULL;
    bool ok = grammar != NULL;
    for (size_t i = 0; ok && i < total; i++)
        ok = quern_grammar_restart(grammar, &error) &&
             (i < text_count ? match(grammar, json_object_array_get_idx(texts, i), matches)
                             : sample(grammar, (uint64_t)random(), replies));
    quern_grammar_free(grammar);
    if (!ok)
        json_object_object_add(result, "error", json_object_new_string(error.message));
    quern_free(rules);
    return result;
}

int main(int argc, char **argv) {
    json_object *requests = argc == 2 ? json_read_file("/dev/stdin", &error) : NULL;
    if (requests &&
        (model = quern_model_open(argv[1], &(quern_model_options){.threads = 1}, &error))) {
        tokenizer = quern_model_tokenizer(model);
        json_object *answers = json_object_new_array();
        for (size_t i = 0; i < json_object_array_length(requests); i++)
            json_object_array_add(answers, answer(json_object_array_get_idx(requests, i)));
        puts(json_object_to_json_string(answers));
        json_object_put(answers);
    } else {
        fprintf(stderr, "%s\n", error.message);
    }
    json_object_put(requests);
    quern_model_free(model);
    return !tokenizer;
}
