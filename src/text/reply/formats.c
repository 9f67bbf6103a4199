#include "text/reply/formats.h"

#define DEEPSEEK(name) "<｜tool▁" name "｜>"
#define HARMONY(opener)                                                                            \
    "<|channel|>", BODY_JSON, opener, .aside = " <|constrain|>json", .separator = "<|message|>"

/* The last of each table is also what a template without any clue gets. */
static const struct reasoning_syntax reasonings[] = {
    {"<|channel|>",
     "<|channel|>analysis<|message|>",
     "<|end|>",
     "<|start|>assistant",
     {"<|channel|>final<|message|>", "<|channel|>commentary<|message|>", "<|start|>assistant",
      "<|end|>", "<|channel|>final <|constrain|>json<|message|>",
      "<|channel|>final <|constrain|>JSON<|message|>"}},
    {"<|channel>", "<|channel>thought\n", .close = "<channel|>"},
    {"[THINK]", "[THINK]", .close = "[/THINK]"},
    {"think>", "<think>", "</think>", .gap = "\n\n"}};

static const struct call_syntax syntaxes[] = {
    {HARMONY("<|channel|>commentary to=functions.")},
    {HARMONY("<|channel|>analysis to=functions.")},
    {HARMONY(" to=functions."), .only_at_start = true},
    {"<|tool_call>", BODY_BARE, "<|tool_call>call:", "<|tool_call>call:", .separator = "{",
     .close = "<tool_call|>", .key_close = ":", .value_close = "<|\"|>"},
    {"<parameter=", BODY_TAGS, "<tool_call>\n<function=", "\n<tool_call>\n<function=",
     .separator = ">\n", .close = "</function>\n</tool_call>",
     .key_open = "<parameter=", .key_close = ">\n", .value_close = "\n</parameter>"},
    {"[ARGS]", BODY_JSON, "[TOOL_CALLS]", "[TOOL_CALLS]", .separator = "[ARGS]"},
    {"[TOOL_CALLS]", BODY_ENVELOPE, "[TOOL_CALLS][", ", ", .end = "]",
     .arguments_key = "arguments"},
    {DEEPSEEK("sep"), BODY_JSON,
     DEEPSEEK("calls▁begin") DEEPSEEK("call▁begin") "function" DEEPSEEK("sep"),
     "\n" DEEPSEEK("call▁begin") "function" DEEPSEEK("sep"), .separator = "\n```json\n",
     .other_clue = "```json", .close = "\n```" DEEPSEEK("call▁end"), .end = DEEPSEEK("calls▁end")},
    {DEEPSEEK("sep"), BODY_JSON, DEEPSEEK("calls▁begin") DEEPSEEK("call▁begin"),
     DEEPSEEK("call▁begin"), .separator = DEEPSEEK("sep"), .close = DEEPSEEK("call▁end"),
     .end = DEEPSEEK("calls▁end")},
    {"\"parameters\": dictionary", BODY_ENVELOPE, .arguments_key = "parameters",
     .only_at_start = true},
    {"\"parameters\": dictionary", BODY_ENVELOPE, "<|python_tag|>", .arguments_key = "parameters"},
    {"", BODY_ENVELOPE, "<tool_call>\n", "\n<tool_call>\n", .close = "\n</tool_call>",
     .arguments_key = "arguments"}};

char reply_format_code(const struct reply_format *format, quern_token token) {
    for (size_t i = 1; i < format->control_count; i++)
        if (format->controls[i] == token)
            return (char)(FIRST_CODE + i);
    return 0;
}

quern_token reply_format_token(const struct reply_format *format, char code) {
    size_t index = (uint8_t)code - (size_t)FIRST_CODE;
    return index && index < format->control_count ? format->controls[index] : QUERN_NO_TOKEN;
}

/* Puts codes in place of the control tokens. */
static void encode(struct reply_format *format, const struct vocabulary *vocabulary, char *text) {
    for (; *(text += strcspn(text, "<[")); text++) {
        struct slice name = {text, strcspn(text, ">]") + 1};
        quern_token token = vocabulary_find(vocabulary, name);
        if (token == QUERN_NO_TOKEN || !vocabulary_is_control(vocabulary, token))
            continue;
        if (!reply_format_code(format, token) && format->control_count < CODE_COUNT)
            format->controls[format->control_count++] = token;
        if (reply_format_code(format, token)) {
            *text = reply_format_code(format, token);
            memmove(text + 1, text + name.size, strlen(text + name.size) + 1);
        }
    }
}

static void add_syntax(struct reply_format *format, const struct vocabulary *vocabulary,
                       const struct call_syntax *syntax) {
    struct call_syntax *own = &format->calls[format->call_count++];
    *own = *syntax;
    char *markers[] = {own->first, own->next, own->aside,      own->separator,
                       own->close, own->end,  own->value_close};
    for (size_t i = 0; i < COUNT_OF(markers); i++)
        encode(format, vocabulary, markers[i]);
}

void reply_format_detect(struct reply_format *format, const char *template,
                         const struct vocabulary *vocabulary) {
    const struct reasoning_syntax *found = reasonings;
    while (found + 1 < reasonings + COUNT_OF(reasonings) && !strstr(template, found->clue))
        found++;
    *format = (struct reply_format){*found, strstr(template, found->clue), .control_count = 1};
    encode(format, vocabulary, format->reasoning.open);
    encode(format, vocabulary, format->reasoning.close);
    encode(format, vocabulary, format->reasoning.gap);
    for (size_t i = 0; i < MAX_HEADERS; i++)
        encode(format, vocabulary, format->reasoning.headers[i]);

    /* A template that ignores the tools gets an instruction to use the generic syntax. */
    const struct call_syntax *generic = syntaxes + COUNT_OF(syntaxes) - 1;
    bool is_instructed = !strstr(template, "tools");
    if (is_instructed)
        add_syntax(format, vocabulary, generic);
    for (const struct call_syntax *syntax = syntaxes; syntax < generic; syntax++)
        if (format->call_count < MAX_SYNTAXES - 1 && strstr(template, syntax->clue) &&
            (!syntax->other_clue || strstr(template, syntax->other_clue)))
            add_syntax(format, vocabulary, syntax);
    if (!is_instructed)
        add_syntax(format, vocabulary, generic);
}
