/* The parts are a template or just its clues to a format, and what a model writes. */
#include "base/json.h"
#include "fuzz.h"
#include "quern_reply.h"

/* Some formats' markers are control tokens, and the others' are plain text. */
static const char *const words[] = {"[TOOL_CALLS]", "[ARGS]",    "<|channel|>", "<|message|>",
                                    "<|start|>",    "<|other|>", "<|\"|>",      "</s>"};

static const char tools[] =
    "[{\"name\": \"write\", \"parameters\": {\"properties\": {\"path\": {\"type\": \"string\"}, "
    "\"text\": {\"type\": \"string\"}, \"mode\": {\"type\": \"integer\"}, \"tags\": {}}}}, "
    "{\"name\": \"now\"}]";

static const quern_tokenizer *the_tokenizer(void) {
    static const quern_tokenizer *tokenizer;
    if (!tokenizer)
        tokenizer = byte_tokenizer(words, COUNT_OF(words), 0);
    return tokenizer;
}

static quern_token take_token(struct slice *text) {
    size_t word = 0;
    while (word < COUNT_OF(words) && !slice_starts_with(*text, slice_of(words[word])))
        word++;
    bool is_word = word < COUNT_OF(words);
    quern_token token = is_word ? (quern_token)(256 + word) : (uint8_t)*text->data;
    *text = slice_range(*text, is_word ? strlen(words[word]) : 1, text->size);
    return token;
}

/* A name and its whole arguments come together. */
static void check_parts(quern_reply *reply) {
    for (quern_part part; quern_reply_next(reply, &part);) {
        CHECK(part.kind != QUERN_PART_TOOL_ARGUMENTS);
        if (part.kind == QUERN_PART_TOOL_NAME) {
            CHECK(quern_reply_next(reply, &part) && part.kind == QUERN_PART_TOOL_ARGUMENTS);
            json_object *arguments = json_parse(part.text, part.size, &fault);
            CHECK(json_object_is_type(arguments, json_type_object));
            json_object_put(arguments);
        }
        bool is_valid = false;
        CHECK(part.size &&
              utf8_run_end((struct slice){part.text, part.size}, 0, &is_valid) == part.size &&
              is_valid);
    }
}

static void read_reply(const quern_chat *chat, struct slice text) {
    static const char *const stops[] = {"\nStop", "<|other|>x"};
    quern_reply_options options = {.chat = chat,
                                   .tools = tools,
                                   .reasoning_is_content = text.size % 3 == 0,
                                   .stops = stops,
                                   .stop_count = COUNT_OF(stops)};
    quern_reply *reply = quern_reply_new(the_tokenizer(), &options, &fault);
    CHECK(reply);
    while (text.size) {
        CHECK(quern_reply_add(reply, take_token(&text), &fault));
        check_parts(reply);
    }
    CHECK(quern_reply_cut(reply, &fault));
    check_parts(reply);
    quern_reply_free(reply);
}

/* The format is derived from this, and may be anything. */
static void read_with_template(struct slice source, struct slice text) {
    char *copy = mem_copy_string(source.data, source.size, &fault);
    CHECK(copy);
    quern_chat *chat = quern_chat_new(the_tokenizer(), copy, &fault);
    if (chat)
        read_reply(chat, text);
    quern_chat_free(chat);
    free(copy);
}

void fuzz_reply(struct slice input) {
    static const char *const clues[] = {
        "<|channel|>",  "<|tool_call>",           "<parameter=",    "[ARGS]",
        "[TOOL_CALLS]", "<｜tool▁sep｜> ```json", "<｜tool▁sep｜>", "\"parameters\": dictionary",
        "<|open|>",     "List of tools: ",        ">>>all",         ""};
    static quern_chat *chats[COUNT_OF(clues)]; /* since loading takes longer than the rest */
    struct slice given = take_part(&input);
    if (memmem(given.data, given.size, "{%", 2)) {
        read_with_template(given, input);
        return;
    }
    size_t i = 0;
    while (!memmem(given.data, given.size, clues[i], strlen(clues[i])))
        i++;
    if (!chats[i]) {
        const char *reasoning = i == 1 ? "<|channel>" : i == 3 ? "[THINK]" : "<think>";
        char *source = mem_format(&fault, "{# tools %s %s #}{{ messages }}", clues[i], reasoning);
        CHECK(source && (chats[i] = quern_chat_new(the_tokenizer(), source, &fault)));
        free(source);
    }
    read_reply(chats[i], input);
}
