#include "chat/reply/formats.h"

#define DEEPSEEK(name) "<｜tool▁" name "｜>"
#define DEEPSEEK_CALLS                                                                             \
    .clue = DEEPSEEK("sep"), .body = BODY_JSON, .begin = DEEPSEEK("calls▁begin"),                  \
    .open = DEEPSEEK("call▁begin"), .close = DEEPSEEK("call▁end"), .end = DEEPSEEK("calls▁end")

static const struct harmony_syntax harmony = {.start = "<|start|>",
                                              .channel = "<|channel|>",
                                              .constrain = "<|constrain|>",
                                              .message = "<|message|>",
                                              .end = "<|end|>",
                                              .call = "<|call|>"};

/* The last of each table is also what a template without any clue gets. */
static const struct reasoning_syntax reasonings[] = {
    {.clue = "<|channel|>",
     .open = "<|channel|>analysis<|message|>",
     .close = "<|end|>",
     .gap = "<|start|>assistant"},
    {.clue = "<|channel>", .open = "<|channel>", .label = "thought\n", .close = "<channel|>"},
    {.clue = "[THINK]", .open = "[THINK]", .close = "[/THINK]"},
    {.clue = "think>", .open = "<think>", .close = "</think>", .gap = "\n\n"}};

static const struct call_syntax syntaxes[] = {{.clue = "<|channel|>", .body = BODY_HARMONY},
                                              {.clue = "<|tool_call>",
                                               .body = BODY_BARE,
                                               .open = "<|tool_call>",
                                               .head = "call:",
                                               .separator = "{",
                                               .close = "<tool_call|>",
                                               .key_close = ":",
                                               .value_close = "<|\"|>"},
                                              {.clue = "<parameter=",
                                               .body = BODY_TAGS,
                                               .open = "<tool_call>\n",
                                               .head = "<function=",
                                               .separator = ">\n",
                                               .foot = "</function>",
                                               .close = "\n</tool_call>",
                                               .key_open = "<parameter=",
                                               .key_close = ">\n",
                                               .value_close = "\n</parameter>"},
                                              {.clue = "[ARGS]",
                                               .body = BODY_JSON,
                                               .open = "[TOOL_CALLS]",
                                               .id = "[CALL_ID]",
                                               .separator = "[ARGS]"},
                                              {.clue = "[TOOL_CALLS]",
                                               .body = BODY_ENVELOPE,
                                               .open = "[TOOL_CALLS] ",
                                               .arguments_key = "arguments"},
                                              {DEEPSEEK_CALLS, .other_clue = "```json",
                                               .head = "function" DEEPSEEK("sep"),
                                               .separator = "\n```json\n", .foot = "\n```"},
                                              {DEEPSEEK_CALLS, .separator = DEEPSEEK("sep")},
                                              {.clue = "\"parameters\": dictionary",
                                               .body = BODY_ENVELOPE,
                                               .open = "<|python_tag|>",
                                               .arguments_key = "parameters",
                                               .is_unmarked = true},
                                              {.clue = "",
                                               .body = BODY_ENVELOPE,
                                               .open = "<tool_call>\n",
                                               .close = "\n</tool_call>",
                                               .arguments_key = "arguments"}};

char reply_format_code(const struct reply_format *format, quern_token token) {
    for (size_t i = 1; i < format->control_count; i++)
        if (format->controls[i] == token)
            return (char)(OTHER_CODE + i);
    return 0;
}

quern_token reply_format_token(const struct reply_format *format, char code) {
    size_t index = (uint8_t)code - (size_t)OTHER_CODE;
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

static void encode_all(struct reply_format *format, const struct vocabulary *vocabulary,
                       char *const *markers) {
    for (; *markers; markers++)
        encode(format, vocabulary, *markers);
}

static void add_syntax(struct reply_format *format, const struct vocabulary *vocabulary,
                       const struct call_syntax *syntax) {
    struct call_syntax *own = &format->calls[format->call_count++];
    *own = *syntax;
    encode_all(format, vocabulary,
               (char *[]){own->begin, own->open, own->head, own->id, own->separator, own->close,
                          own->end, own->value_close, NULL});
}

void reply_format_detect(struct reply_format *format, const char *template,
                         const struct vocabulary *vocabulary) {
    const struct reasoning_syntax *found = reasonings;
    while (found + 1 < reasonings + COUNT_OF(reasonings) && !strstr(template, found->clue))
        found++;
    *format = (struct reply_format){.reasoning = *found,
                                    .spelled_reasoning = found,
                                    .reasons = strstr(template, found->clue),
                                    .is_harmony = found == reasonings,
                                    .control_count = 1};
    struct reasoning_syntax *reasoning = &format->reasoning;
    struct harmony_syntax *headers = &format->harmony;
    if (format->is_harmony)
        *headers = harmony;
    encode_all(format, vocabulary,
               (char *[]){reasoning->open, reasoning->close, reasoning->gap, headers->start,
                          headers->channel, headers->constrain, headers->message, headers->end,
                          headers->call, NULL});
    format->first_call_control = format->control_count;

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
