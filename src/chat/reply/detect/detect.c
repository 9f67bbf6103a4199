/* A template's format is derived from what it writes. The tables are for what that cannot show: a
 * template may only describe its format in words, or its model may write other forms too. */
#include "chat/reply/detect/detect.h"

#include "chat/reply/detect/samples.h"

#define DEEPSEEK(name) "<｜tool▁" name "｜>"
#define DEEPSEEK_CALLS                                                                             \
    .clue = DEEPSEEK("sep"), .body = BODY_JSON, .begin = DEEPSEEK("calls▁begin"),                  \
    .open = DEEPSEEK("call▁begin"), .close = DEEPSEEK("call▁end"), .end = DEEPSEEK("calls▁end")

#define ENVELOPE(key) .body = BODY_ENVELOPE, .name_key = "name", .arguments_key = {key}
#define XTML_OPEN(tag) "<|open|>" tag "<|sep|>"
#define XTML_CLOSE(tag) "<|close|>" tag "<|sep|>"

static const struct harmony_syntax harmony = {.start = "<|start|>",
                                              .channel = "<|channel|>",
                                              .constrain = "<|constrain|>",
                                              .message = "<|message|>",
                                              .end = "<|end|>",
                                              .call = "<|call|>"};

/* The last is also what a template gets if it shows none. */
static const struct reasoning_syntax reasonings[] = {
    {.clue = "<|channel|>",
     .open = "<|channel|>analysis<|message|>",
     .close = "<|end|>",
     .gap = "<|start|>assistant"},
    {.clue = "<|channel>", .open = "<|channel>", .label = "thought\n", .close = "<channel|>"},
    {.clue = "[THINK]", .open = "[THINK]", .close = "[/THINK]"},
    {.clue = "<|open|>", .open = XTML_OPEN("think"), .close = XTML_CLOSE("think")},
    {.clue = "<|inner_prefix|>", .open = "<|inner_prefix|>", .close = "<|inner_suffix|>"},
    {.clue = "[BEGIN FINAL RESPONSE]",
     .open = "Here are my reasoning steps:",
     .close = "[BEGIN FINAL RESPONSE]",
     .gap = "\n"},
    {.clue = "think>", .open = "<think>", .close = "</think>", .gap = "\n\n"}};

static const struct content_syntax contents[] = {
    {.clue = "<|open|>",
     .open = XTML_OPEN("response"),
     .close = XTML_CLOSE("response"),
     .end = XTML_CLOSE("message")},
    {.clue = "<response></response>", .open = "<response>", .close = "</response>"},
    {.clue = "[BEGIN FINAL RESPONSE]", .close = "[END FINAL RESPONSE]"},
    {.clue = ">>>all", .open = ">>>all\n", .header = ">>>"}};

/* The last is read from every model, and is asked of one whose template shows no tools. */
static const struct call_syntax syntaxes[] = {
    {.clue = "<|channel|>", .body = BODY_HARMONY},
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
    {.clue = "[TOOL_CALLS]", ENVELOPE("arguments"), .open = "[TOOL_CALLS] "},
    {DEEPSEEK_CALLS, .other_clue = "```json", .head = "function" DEEPSEEK("sep"),
     .separator = "\n```json\n", .foot = "\n```"},
    {DEEPSEEK_CALLS, .separator = DEEPSEEK("sep")},
    {.clue = "\"parameters\": dictionary",
     ENVELOPE("parameters"),
     .open = "<|python_tag|>",
     .is_unmarked = true},
    {.clue = "<|open|>",
     .body = BODY_TAGS,
     .open = XTML_OPEN("tools"),
     .head = "<|open|>call tool=\"",
     .separator = "\" index=\"" ANY_WORD "\"<|sep|>",
     .foot = XTML_CLOSE("call"),
     .close = XTML_CLOSE("tools"),
     .key_open = "<|open|>argument key=\"",
     .key_close = "\" type=\"" ANY_WORD "\"<|sep|>",
     .string_key_close = "\" type=\"string\"<|sep|>",
     .value_close = XTML_CLOSE("argument"),
     .shares_markers = true},
    {.clue = "<|tool_call_argument_begin|>",
     .body = BODY_JSON,
     .open = "<|tool_calls_section_begin|>",
     .head = "<|tool_call_begin|>functions.",
     .separator = ":" ANY_WORD "<|tool_call_argument_begin|>",
     .foot = "<|tool_call_end|>",
     .close = "<|tool_calls_section_end|>",
     .shares_markers = true},
    {.clue = "List of tools: ",
     .body = BODY_KEYWORDS,
     .open = "<|tool_call_start|> [",
     .separator = "(",
     .foot = ")",
     .close = "] <|tool_call_end|>",
     .between = ",",
     .key_close = "=",
     .shares_markers = true,
     .has_python_escapes = true},
    {.clue = "<|tool_call|>", ENVELOPE("arguments"), .open = "<|tool_call|>"},
    {.clue = ">>>all", .body = BODY_JSON, .open = ">>>", .separator = "\n"},
    {.clue = "", ENVELOPE("arguments"), .open = "<tool_call>\n", .close = "\n</tool_call>"}};

/* Whether a sample has the marker, as far as its first white space or wildcard. */
static bool shows(struct slice sample, const char *text) {
    text += strspn(text, " \n");
    return offset_of(sample, (struct slice){text, strcspn(text, " \n" ANY_WORD)}) != NOT_FOUND;
}

static void choose_reasoning(struct reply_format *format, const struct samples *samples) {
    struct reasoning_syntax derived = {0};
    bool is_derived = derive_reasoning(samples, &derived);
    size_t i = 0;
    while (i < COUNT_OF(reasonings) &&
           !(strstr(samples->template->source, reasonings[i].clue) &&
             (!is_derived || shows(samples->reasoned, reasonings[i].close))))
        i++;
    format->is_harmony = i == 0;
    format->reasons = is_derived || i < COUNT_OF(reasonings);
    format->reasoning = is_derived && i == COUNT_OF(reasonings)
                            ? derived
                            : reasonings[min_size(i, COUNT_OF(reasonings) - 1)];
    /* Models that share their markers differ in the white space around them. */
    if (is_derived && !format->is_harmony) {
        memcpy(format->reasoning.gap, derived.gap, MAX_MARKER);
        format->reasoning.starts_line = derived.starts_line;
    }
}

static void choose_content(struct reply_format *format, const struct samples *samples) {
    size_t i = 0;
    while (i < COUNT_OF(contents) && !strstr(samples->template->source, contents[i].clue))
        i++;
    if (i < COUNT_OF(contents))
        format->content = contents[i];
    else
        derive_content(samples, format);
}

/* Whether the template writes calls as a row of the table has them. */
static bool describes(const struct call_syntax *known, const struct call_syntax *derived,
                      struct slice sample) {
    const char *markers[] = {known->is_unmarked ? "" : known->open,
                             known->head,
                             known->separator,
                             known->key_open,
                             known->value_close,
                             known->foot,
                             known->close,
                             known->name_key,
                             known->arguments_key};
    bool fits = known->body == derived->body &&
                (!*known->key_open || pads_values(known) == pads_values(derived)) &&
                strcmp(known->name_key, derived->name_key) == 0;
    for (size_t i = 0; i < COUNT_OF(markers); i++)
        fits &= shows(sample, markers[i]);
    return fits;
}

static void choose_calls(struct reply_format *format, const struct samples *samples) {
    const struct call_syntax *generic = syntaxes + COUNT_OF(syntaxes) - 1;
    const char *source = samples->template->source;
    struct call_syntax derived = {0};
    bool is_derived = !format->is_harmony && derive_calls(samples, format, &derived);
    bool is_instructed =
        !strstr(source, "tools") || (is_derived && samples->template->needs & NEEDS_TOOLS_AS_TEXT);
    const struct call_syntax *own = is_derived ? &derived : NULL, *others[COUNT_OF(syntaxes)];
    size_t count = 0;
    for (const struct call_syntax *known = syntaxes; known <= generic; known++) {
        if (!strstr(source, known->clue) ||
            (known->other_clue && !strstr(source, known->other_clue)))
            continue;
        if (!own || (own == &derived && describes(known, own, samples->called)))
            own = known;
        else if (known != generic && count < MAX_SYNTAXES - 2)
            others[count++] = known;
    }
    if (is_instructed || own == generic)
        format->calls[format->call_count++] = *generic;
    if (own && own != generic)
        format->calls[format->call_count++] = *own;
    for (size_t i = 0; i < count; i++)
        format->calls[format->call_count++] = *others[i];
    if (!is_instructed && own != generic)
        format->calls[format->call_count++] = *generic;
}

void reply_format_detect(struct jinja *jinja, const struct chat_template *template,
                         const struct turn_marks *marks, const quern_tokenizer *tokenizer,
                         struct reply_format *format) {
    struct samples samples = {
        .jinja = jinja, .template = template, .marks = marks, .tokenizer = tokenizer};
    render_samples(&samples);
    *format = (struct reply_format){0};
    choose_reasoning(format, &samples);
    if (format->is_harmony)
        format->harmony = harmony;
    else
        choose_content(format, &samples);
    choose_calls(format, &samples);
}
