/* reply MODEL
 * Answers a JSON list of requests on standard input, with a line of JSON for each. A request has
 * the members of quern_reply_options, with a "template" for the chat and a text for the "prompt",
 * and either of:
 *   "tokens"  a reply, answered by its "parts" as [kind, text, tokens read], and by whether the
 *             grammar "allows" it
 *   "seed"    the same for a reply that is sampled within the grammar, from random logits
 * With "cut", a limit ends the reply.
 * The answer also has the "stop", or just an "error". */
#include "base/json.h"
#include "grammar/grammar.h"
#include "quern_reply.h"

#include <stdio.h>

enum { MAX_REPLY_TOKENS = 5000 };

static quern_model *model;
static const quern_tokenizer *tokenizer;
static quern_error error;

static int number(json_object *request, const char *key) {
    return json_object_get_int(json_object_object_get(request, key));
}

static quern_reply *open_reply(json_object *request, const quern_chat *chat) {
    const char *stops[8], *prompt = json_member_string(request, "prompt");
    json_object *listed = json_member(request, "stops", json_type_array);
    size_t count = listed ? min_size(json_object_array_length(listed), COUNT_OF(stops)) : 0;
    for (size_t i = 0; i < count; i++)
        stops[i] = json_object_get_string(json_object_array_get_idx(listed, i));
    quern_token stop_token = number(request, "stop_token");
    quern_reply_options options = {
        .chat = chat,
        .prompt = &(quern_prompt){.text = (char *)prompt, .size = prompt ? strlen(prompt) : 0},
        .tools = json_member_string(request, "tools"),
        .tool_choice = (enum quern_tool_choice)number(request, "tool_choice"),
        .tool_name = json_member_string(request, "tool_name"),
        .one_tool_call = number(request, "one_tool_call"),
        .schema = json_member_string(request, "schema"),
        .grammar = json_member_string(request, "grammar"),
        .reasoning_is_content = number(request, "reasoning_is_content"),
        .reasoning_budget = number(request, "reasoning_budget"),
        .show_control_tokens = number(request, "show_control_tokens"),
        .stops = stops,
        .stop_count = count,
        .stop_tokens = &stop_token,
        .stop_token_count = stop_token != 0};
    return quern_reply_new(tokenizer, &options, &error);
}

static bool add(quern_reply *reply, quern_token token, bool is_cut, size_t count,
                json_object *parts) {
    if (is_cut ? !quern_reply_cut(reply, &error) : !quern_reply_add(reply, token, &error))
        return false;
    for (quern_part part; quern_reply_next(reply, &part);) {
        json_object *entry = json_object_new_array();
        json_object_array_add(entry, json_object_new_int((int32_t)part.kind));
        json_object_array_add(entry, json_object_new_string_len(part.text, (int)part.size));
        json_object_array_add(entry, json_object_new_int((int32_t)count));
        json_object_array_add(parts, entry);
    }
    return true;
}

/* Tokens that close something, the added ones among them, grow likelier so that the reply ends.
 * So do those that go on with the structure after the end of a raw string. */
static quern_token sample(quern_sampler *sampler, quern_grammar *grammar, size_t step,
                          quern_token last) {
    static float logits[512];
    static quern_token history[MAX_REPLY_TOKENS]; /* its length keys the random numbers */
    const char *before = quern_token_text(tokenizer, last, NULL);
    for (quern_token token = 0; token < (quern_token)COUNT_OF(logits); token++) {
        const char *text = quern_token_text(tokenizer, token, NULL);
        bool closes = *text && (strchr("\"]}\n", *text) || (strchr("<[", *text) && text[1]));
        logits[token] = (float)(random() % 256) / 64 + (closes ? (float)(step % 32) / 4 : 0);
        bool goes_on = *before == '\n' ? starts_with(text, "</") || starts_with(text, "<param")
                       : starts_with(before, "</param") ? strcmp(text, "\n") == 0
                                                        : strcmp(before, "<|\"|>") == 0 && *text &&
                                                              !text[1] && strchr(",}]", *text);
        logits[token] += goes_on ? 8 : 0;
    }
    return quern_sample_within(sampler, grammar, logits, history, step, &error);
}

static bool follow(json_object *request, quern_reply *reply, quern_grammar *grammar,
                   quern_sampler *sampler, json_object *answer) {
    json_object *tokens = json_member(request, "tokens", json_type_array);
    json_object *parts = json_object_new_array();
    json_object_object_add(answer, "parts", parts);
    size_t count = 0, max = tokens ? json_object_array_length(tokens) : MAX_REPLY_TOKENS;
    bool allows = true;
    for (quern_token token = QUERN_NO_TOKEN; count < max; count++) {
        token = tokens ? json_object_get_int(json_object_array_get_idx(tokens, count))
                       : sample(sampler, grammar, count, token);
        if (token == QUERN_NO_TOKEN || !add(reply, token, false, count + 1, parts))
            return false;
        if (!tokens && quern_token_ends_reply(tokenizer, token))
            break;
        allows = allows && (!tokens || !grammar || grammar_accept(grammar, token, &error));
    }
    allows = allows && (!grammar || grammar_allows(grammar, quern_token_eos(tokenizer)));
    json_object_object_add(answer, "allows", json_object_new_boolean(allows));
    return add(reply, QUERN_NO_TOKEN, number(request, "cut"), count + 1, parts);
}

/* Requests in a row share a template, which is slow to load. NULL only releases it. */
static const quern_chat *chat_of(const char *template) {
    static quern_chat *chat;
    if (!chat || !template || strcmp(quern_chat_source(chat), template) != 0) {
        quern_chat_free(chat);
        chat = template ? quern_chat_new(tokenizer, template, &error) : NULL;
    }
    return chat;
}

static void answer(json_object *request) {
    json_object *result = json_object_new_object();
    const char *template = json_member_string(request, "template");
    const quern_chat *chat = template ? chat_of(template) : NULL;
    quern_reply *reply = chat || !template ? open_reply(request, chat) : NULL;
    const char *gbnf = reply ? quern_reply_grammar(reply) : NULL;
    quern_grammar *grammar = gbnf ? quern_grammar_new(tokenizer, gbnf, &error) : NULL;
    quern_sampler_options options = {.seed = (uint64_t)number(request, "seed"), .temperature = 1};
    quern_sampler *sampler = quern_sampler_new(model, &options, &error);
    if (!reply || (gbnf && !grammar) || !follow(request, reply, grammar, sampler, result))
        json_object_object_add(result, "error", json_object_new_string(error.message));
    else if (quern_reply_stop(reply))
        json_object_object_add(result, "stop", json_object_new_string(quern_reply_stop(reply)));
    puts(json_object_to_json_string(result));
    json_object_put(result);
    quern_sampler_free(sampler);
    quern_grammar_free(grammar);
    quern_reply_free(reply);
}

int main(int argc, char **argv) {
    json_object *requests = argc == 2 ? json_read_file("/dev/stdin", &error) : NULL;
    if (requests)
        model = quern_model_open(argv[1], &(quern_model_options){.threads = 1}, &error);
    if (model)
        tokenizer = quern_model_tokenizer(model);
    else
        fprintf(stderr, "%s\n", error.message);
    for (size_t i = 0; model && i < json_object_array_length(requests); i++)
        answer(json_object_array_get_idx(requests, i));
    json_object_put(requests);
    chat_of(NULL);
    quern_model_free(model);
    return !tokenizer;
}
