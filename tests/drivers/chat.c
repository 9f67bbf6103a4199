/* chat MODEL
 * Answers a JSON list of requests on standard input, with a line of JSON for each. A request has
 * "template", and the members of quern_conversation as strings. The answer has "text" and
 * "tokens", or "error". A request with no "messages" renders the template with "variables" alone.
 * With "marks", the answer also has the template's turn marks. A "go_template" is translated, and
 * takes the place of "template"; the answer then has the result, as "jinja". */
#include "catalog/ollama/go_template.h"
#include "chat/jinja/value.h"
#include "chat/template/turns.h"

#include <stdio.h>

struct exchange {
    json_object *request, *answer;
};

static void render_plainly(struct jinja *jinja, void *user) {
    const struct exchange *exchange = user;
    struct slice source = slice_of(json_member_string(exchange->request, "template"));
    struct slice variables = slice_of(json_member_string(exchange->request, "variables"));
    const struct jinja_node *body = jinja_compile(jinja, source);
    struct text text = jinja_render(jinja, body, value_from_json(jinja, variables, NULL)).text;
    json_object_object_add(exchange->answer, "text",
                           json_object_new_string_len(text.data, (int)text.size));
}

static bool render_chat(const quern_tokenizer *tokenizer, struct exchange exchange,
                        quern_error *error) {
    json_object *request = exchange.request;
    quern_conversation conversation = {
        json_member_string(request, "messages"), json_member_string(request, "tools"),
        json_member_string(request, "variables"),
        json_object_get_boolean(json_member(request, "no_generation_prompt", json_type_boolean))};
    quern_chat *chat = quern_chat_new(tokenizer, json_member_string(request, "template"), error);
    quern_prompt prompt;
    bool ok = chat && quern_chat_render(chat, &conversation, &prompt, error);
    if (chat && json_member(request, "marks", json_type_boolean)) {
        const struct turn_marks *marks = chat_turn_marks(chat);
        json_object_object_add(exchange.answer, "end", json_object_new_string(marks->end));
        json_object_object_add(exchange.answer, "generation_prompt",
                               json_object_new_string(marks->generation_prompt));
    }
    quern_chat_free(chat);
    if (!ok)
        return false;
    json_object *tokens = json_object_new_array();
    for (size_t i = 0; i < prompt.count; i++)
        json_object_array_add(tokens, json_object_new_int(prompt.tokens[i]));
    json_object_object_add(exchange.answer, "tokens", tokens);
    json_object_object_add(exchange.answer, "text",
                           json_object_new_string_len(prompt.text, (int)prompt.size));
    quern_free(prompt.text);
    quern_free(prompt.tokens);
    return true;
}

static bool translate(struct exchange exchange, quern_error *error) {
    const char *source = json_member_string(exchange.request, "go_template");
    char *jinja = source ? go_template_translate(source, error) : NULL;
    if (!jinja)
        return !source;
    json_object_object_add(exchange.request, "template", json_object_new_string(jinja));
    json_object_object_add(exchange.answer, "jinja", json_object_new_string(jinja));
    free(jinja);
    return true;
}

static void answer(const quern_tokenizer *tokenizer, json_object *request) {
    quern_error error;
    struct exchange exchange = {request, json_object_new_object()};
    struct jinja jinja = {.memory_limit = 64 << 20, .step_limit = 5000000, .error = &error};
    if (!translate(exchange, &error) ||
        (json_member_string(request, "messages") ? !render_chat(tokenizer, exchange, &error)
                                                 : !jinja_try(&jinja, render_plainly, &exchange)))
        json_object_object_add(exchange.answer, "error", json_object_new_string(error.message));
    puts(json_object_to_json_string(exchange.answer));
    jinja_free(&jinja);
    json_object_put(exchange.answer);
}

int main(int argc, char **argv) {
    if (argc < 2)
        return 2;
    quern_error error;
    json_object *requests = json_read_file("/dev/stdin", &error);
    quern_tokenizer *tokenizer = requests ? quern_tokenizer_open(argv[1], NULL, &error) : NULL;
    for (size_t i = 0; tokenizer && i < json_object_array_length(requests); i++)
        answer(tokenizer, json_object_array_get_idx(requests, i));
    int status = !tokenizer;
    if (status)
        fprintf(stderr, "%s\n", error.message);
    quern_tokenizer_free(tokenizer);
    json_object_put(requests);
    return status;
}
