/* The parts are GBNF, or a schema if it starts with a brace, and bytes that steer a reply. */
#include "grammar/grammar.h"
#include "base/json.h"
#include "fuzz.h"
#include "tokenizer/tokenizer.h"

#include <stdio.h>
#include <time.h>

/* After the bytes come these, of which the last two are control tokens. */
static const char *const words[] = {"ab", "aa", "é", "\":", "\"}", "null", "12", "<t>", "</s>"};

enum { VOCABULARY = 256 + COUNT_OF(words), END = VOCABULARY - 1, MAX_STEPS = 96, LISTED_STEPS = 4 };

static const quern_tokenizer *the_tokenizer(void) {
    static const quern_tokenizer *tokenizer;
    if (!tokenizer)
        tokenizer = byte_tokenizer(words, COUNT_OF(words), COUNT_OF(words) - 2);
    return tokenizer;
}

/* A grammar that is too much work allows nothing more, and says so at the next token. */
static bool has_given_up(quern_grammar *grammar) {
    return !grammar_accept(grammar, QUERN_NO_TOKEN, &fault) && !fault_mentions("allows only");
}

static void check_list(quern_grammar *grammar) {
    const struct token_list *allowed = grammar_allowed(grammar, false);
    bool is_listed[VOCABULARY] = {0};
    for (size_t i = 0; i < allowed->count; i++)
        is_listed[allowed->items[i]] = true;
    for (quern_token token = 0; token < VOCABULARY; token++)
        CHECK(is_listed[token] == grammar_allows(grammar, token) || has_given_up(grammar));
}

/* The steering byte if it is allowed. Past the last, whatever ends the reply soonest. */
static quern_token choose(quern_grammar *grammar, struct slice steering, size_t step) {
    static const quern_token closers[] = {END, '"', ']', '}'};
    size_t byte = step < steering.size ? (uint8_t)steering.data[step] : step * 37;
    if (step < steering.size && grammar_allows(grammar, (quern_token)byte))
        return (quern_token)byte;
    for (size_t i = 0; step >= steering.size && i < COUNT_OF(closers); i++)
        if (grammar_allows(grammar, closers[i]))
            return closers[i];
    const struct token_list *allowed = grammar_allowed(grammar, false);
    return allowed->count ? allowed->items[byte % allowed->count] : QUERN_NO_TOKEN;
}

/* Appends a reply, and returns whether it is whole. Only the work for one token has a bound, so a
 * slow grammar is not followed far. One that names tokens or has a budget `may_stick`. */
static bool write_reply(quern_grammar *grammar, struct slice steering, bool may_stick,
                        struct buffer *reply) {
    clock_t deadline = clock() + CLOCKS_PER_SEC / 4;
    for (size_t step = 0; step < MAX_STEPS && clock() < deadline; step++) {
        if (step < LISTED_STEPS)
            check_list(grammar);
        quern_token token = choose(grammar, steering, step);
        if (!grammar_accept(grammar, token, &fault)) {
            CHECK((token == QUERN_NO_TOKEN && may_stick) || has_given_up(grammar));
            return false;
        }
        if (token == END)
            return true;
        size_t size;
        const char *text = quern_token_text(the_tokenizer(), token, &size);
        CHECK(buffer_append(reply, text, size, &fault));
    }
    return false;
}

static void check_is_json(const struct buffer *list) {
    json_object *value = json_parse(list->data, list->size, &fault);
    CHECK(value ? json_object_array_length(value) == 1
                : fault_mentions("too deep") || fault_mentions("\\u0000"));
    json_object_put(value);
}

/* Rules that we wrote may allow nothing or pass a limit, but are never wrong. */
static void check_refusal_of_rules(void) {
    CHECK(fault_mentions("no text of finite length") || fault_mentions("too ambiguous") ||
          fault_mentions("more than"));
}

static void check_grammar(const char *gbnf, bool is_schema, struct slice steering) {
    quern_grammar *grammar = quern_grammar_new(the_tokenizer(), gbnf, &fault);
    if (!succeeded(grammar)) {
        if (is_schema)
            check_refusal_of_rules();
        return;
    }
    struct buffer reply = {0};
    CHECK(buffer_append_string(&reply, "[", &fault));
    if (write_reply(grammar, steering, !is_schema && strpbrk(gbnf, "<~"), &reply) && is_schema) {
        CHECK(buffer_append_string(&reply, "]", &fault));
        check_is_json(&reply);
    }
    buffer_free(&reply);
    quern_grammar_free(grammar);
}

void fuzz_grammar(struct slice input) {
    char *source = as_string(take_part(&input)), *rules = NULL;
    if (*source != '{')
        check_grammar(source, false, input);
    else if (succeeded((rules = quern_schema_rules(source, "root", true, &fault))) ||
             succeeded((rules = quern_schema_rules(source, "root", false, &fault))))
        check_grammar(rules, true, input);
    quern_free(rules);
    free(source);
}
