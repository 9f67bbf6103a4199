/* The syntax of tool calls, from what a template writes around a known name, keys and values. */
#include "chat/reply/detect/samples.h"

#define WITH_VALUE(json) SAMPLE_CALLS(SAMPLE_CALL("1", json))

/* A call's core runs from its name to the end of its arguments, or is its envelope. */
struct core {
    size_t start, end;
};

struct derivation {
    const struct samples *samples;
    struct call_syntax *syntax;
    bool fits; /* each marker has had room */
};

static void set(struct derivation *derivation, char *out, struct slice text) {
    derivation->fits &= set_marker(out, text);
}

static size_t offset_in(struct slice whole, struct slice part) {
    return (size_t)(part.data - whole.data);
}

/* The end of the last `word` in a text, or 0. */
static size_t last_end(struct slice text, const char *word) {
    while (text.size && !slice_ends_with(text, slice_of(word)))
        text.size--;
    return text.size;
}

/* Arguments in JSON */

/* The key of the member whose value comes after this text, or nothing. */
static struct slice key_at_end(struct slice text) {
    text = stripped(text, RIGHT_SIDE);
    size_t end = slice_ends_with(text, slice_of("\":")) ? text.size - 2 : 0;
    return slice_range(text, last_end(first_bytes(text, end), "\""), end);
}

/* Widens the arguments' object to the one around it, if that has the name as a value. */
static bool find_envelope(struct derivation *derivation, struct slice text, struct core *core) {
    struct call_syntax *syntax = derivation->syntax;
    size_t start = last_end(first_bytes(text, core->start), "{");
    struct slice rest = bytes_from(text, core->end);
    size_t end = core->end + before(rest, "}").size + 1;
    if (!start-- || end > text.size)
        return false;
    struct slice envelope = slice_range(text, start, end);
    struct slice name_key = key_at_end(before(envelope, "\"" NAME "\""));
    struct slice arguments_key = key_at_end(first_bytes(text, core->start));
    if (!name_key.size || !arguments_key.size)
        return false;
    syntax->body = BODY_ENVELOPE;
    set(derivation, syntax->name_key, name_key);
    set(derivation, syntax->arguments_key, arguments_key);
    set(derivation, syntax->id_key, key_at_end(before(envelope, "\"" ANY_WORD "\"")));
    *core = (struct core){start, end};
    return true;
}

/* Arguments in tags */

/* Other values show whether a tag names the type, and how lists and awkward strings are written. */
static void study_values(struct derivation *derivation, struct slice key_close) {
    const struct samples *samples = derivation->samples;
    struct call_syntax *syntax = derivation->syntax;
    struct slice flag = before(after(render_reply(samples, WITH_VALUE("98765")), KEY), "98765");
    if (!slice_equals(flag, key_close)) {
        size_t start = 0, end = 0, most = min_size(flag.size, key_close.size);
        while (start < most && flag.data[start] == key_close.data[start])
            start++;
        start = last_end(first_bytes(key_close, start), "\"");
        end = start + before(bytes_from(key_close, start), "\"").size;
        set(derivation, syntax->string_key_close, key_close);
        derivation->fits &= start && end > start && end < strlen(syntax->key_close);
        if (derivation->fits) {
            syntax->key_close[start] = *ANY_WORD;
            memmove(syntax->key_close + start + 1, syntax->key_close + end,
                    strlen(syntax->key_close + end) + 1);
        }
    }
    struct slice list = after(render_reply(samples, WITH_VALUE("[\"" VALUE "\"]")), KEY);
    syntax->has_python_escapes = has_word(list, "'" VALUE "'");
    if (syntax->body == BODY_ELEMENTS)
        set(derivation, syntax->item_key,
            before(after(before(list, VALUE), syntax->key_open), syntax->key_close));
    struct slice awkward = after(render_reply(samples, WITH_VALUE("\"" VALUE "<\"")), KEY);
    struct slice open = before(awkward, VALUE "<");
    if (open.size > key_close.size && open.size < awkward.size) {
        set(derivation, syntax->string_open, bytes_from(open, key_close.size));
        set(derivation, syntax->string_close,
            before(after(awkward, VALUE "<"), syntax->value_close));
    }
}

/* Sets the markers from the name to the last value, and returns the size of the one after that. */
static size_t study_tags(struct derivation *derivation, struct slice to_key, struct slice to_value,
                         struct slice to_next) {
    struct call_syntax *syntax = derivation->syntax;
    size_t size = shared_end(to_key, to_next);
    struct slice key_open = stripped(bytes_from(to_key, to_key.size - size), LEFT_SIDE);
    struct slice value_close =
        stripped(first_bytes(to_next, to_next.size - key_open.size), RIGHT_SIDE);
    syntax->body = has_word(to_next, KEY) ? BODY_ELEMENTS : BODY_TAGS;
    set(derivation, syntax->separator, first_bytes(to_key, to_key.size - key_open.size));
    set(derivation, syntax->key_open, key_open);
    set(derivation, syntax->key_close, to_value);
    set(derivation, syntax->value_close, value_close);
    derivation->fits &= key_open.size && !is_all_blank(to_value) && value_close.size;
    if (derivation->fits)
        study_values(derivation, to_value);
    return value_close.size;
}

/* The core of the first call in a sample. */
static struct core study_arguments(struct derivation *derivation, struct slice text) {
    struct call_syntax *syntax = derivation->syntax;
    size_t key = before(text, KEY).size, name = last_end(first_bytes(text, key), NAME);
    struct slice to_key = slice_range(text, name, key);
    struct slice to_value = before(after(text, KEY), VALUE);
    struct slice to_next = before(after(text, VALUE), LAST_KEY), rest = after(text, LAST_VALUE);
    struct core core = {name ? name - strlen(NAME) : 0, offset_in(text, rest)};
    struct slice colon = to_value;
    if (drop_marker(&colon, "\":") && slice_equals(stripped(colon, LEFT_SIDE), slice_of("\""))) {
        struct core object = {max_size(last_end(first_bytes(text, key), "{"), 1) - 1,
                              core.end + before(rest, "}").size + 1};
        if (object.end <= text.size && find_envelope(derivation, text, &object))
            return object;
        syntax->body = BODY_JSON;
        set(derivation, syntax->separator, slice_range(text, name, max_size(object.start, name)));
        core.end = object.end;
    } else if (slice_equals(to_key, slice_of("(")) && slice_starts_with(to_value, slice_of("="))) {
        *syntax = (struct call_syntax){
            .body = BODY_KEYWORDS, .separator = "(", .key_close = "=", .has_python_escapes = true};
        core.end++;
    } else if (slice_equals(to_key, slice_of("{")) && drop_marker(&colon, ":") && colon.size) {
        *syntax = (struct call_syntax){.body = BODY_BARE, .separator = "{", .key_close = ":"};
        set(derivation, syntax->value_close, colon);
        core.end += colon.size + 1;
    } else {
        core.end += study_tags(derivation, to_key, to_value, to_next);
    }
    derivation->fits &= name && core.end <= text.size;
    return core;
}

/* The markers around calls */

struct surroundings {
    struct slice begin, lead, tail, between, end; /* begin lead CORE tail between lead ... end */
};

/* Without what ends the content or the turn. */
static struct slice trimmed_tail(const struct samples *samples, const struct reply_format *format,
                                 struct slice tail) {
    tail.size -= shared_end(tail, after(samples->answered, SAID));
    return before(before(tail, samples->marks->end), format->content.close);
}

static struct surroundings find_surroundings(const struct samples *samples,
                                             const struct reply_format *format, struct core core) {
    struct slice text = samples->called, lead = first_bytes(text, core.start);
    lead = bytes_from(lead, reply_start(samples, lead, format->content.header));
    drop_marker(&lead, format->reasoning.open);
    drop_marker(&lead, format->reasoning.close);
    drop_marker(&lead, format->content.open);
    drop_marker(&lead, format->content.close);
    lead = stripped(lead, LEFT_SIDE);
    struct slice tail = trimmed_tail(samples, format, bytes_from(text, core.end));
    struct surroundings found = {slice_of(""), lead, tail, slice_of(""), slice_of("")};
    if (samples->template->needs & NEEDS_ONE_CALL)
        return found;

    /* The two calls are alike, so the second core is found by the first one's text. */
    struct slice both = render_reply(samples, SAMPLE_CALLS(PLAIN_CALL("1") "," PLAIN_CALL("2")));
    struct slice own = slice_range(text, core.start, core.end);
    size_t first = offset_of(both, own);
    struct slice gap = first == NOT_FOUND ? slice_of("") : bytes_from(both, first + own.size);
    size_t second = offset_of(gap, own);
    if (second == NOT_FOUND)
        return found;
    found.tail = tail = trimmed_tail(samples, format, bytes_from(gap, second + own.size));
    gap.size = second;
    size_t size = shared_end(lead, gap);
    found.lead = stripped(bytes_from(lead, lead.size - size), LEFT_SIDE);
    found.begin = first_bytes(lead, lead.size - found.lead.size);
    gap.size -= found.lead.size;
    found.tail.size = shared_start(tail, gap);
    found.between = stripped(bytes_from(gap, found.tail.size), BOTH_SIDES);
    /* With nothing to pair with, the rest ends the turn. */
    if (found.begin.size)
        found.end = stripped(bytes_from(tail, stripped(found.tail, RIGHT_SIDE).size), RIGHT_SIDE);
    return found;
}

/* The parser knows lists of envelopes, with or without their brackets. */
static void enclose_envelopes(struct derivation *derivation, struct surroundings found) {
    struct call_syntax *syntax = derivation->syntax;
    if (!found.lead.size) {
        found.lead = found.begin;
        found.tail = found.end;
        found.begin.size = found.end.size = found.between.size = 0;
    }
    struct slice bare = stripped(found.lead, RIGHT_SIDE);
    if (slice_ends_with(bare, slice_of("[")) && drop_marker(&found.tail, "]"))
        found.lead.size = bare.size - 1;
    set(derivation, syntax->begin, found.begin);
    set(derivation, syntax->open, found.lead);
    set(derivation, syntax->close, stripped(found.tail, RIGHT_SIDE));
    set(derivation, syntax->end, found.end);
    set(derivation, syntax->between, found.between);
    syntax->is_unmarked = !found.lead.size;
}

/* Without markers around all the calls, each call's own are split into an outer and an inner pair.
 */
static void enclose_named_calls(struct derivation *derivation, struct surroundings found) {
    const struct samples *samples = derivation->samples;
    struct call_syntax *syntax = derivation->syntax;
    found.tail = stripped(found.tail, found.begin.size ? BOTH_SIDES : RIGHT_SIDE);
    if (!(syntax->shares_markers = found.begin.size)) {
        struct slice tag = last_tag(samples, found.lead);
        struct slice head =
            stripped(bytes_from(found.lead, offset_in(found.lead, tag) + tag.size), LEFT_SIDE);
        head.size = tag.size ? head.size : 0;
        found.begin = first_bytes(found.lead, found.lead.size - head.size);
        found.lead = head;
        struct slice tail = stripped(found.tail, LEFT_SIDE);
        size_t foot = head.size ? leading_tag_size(samples->tokenizer, tail) : 0;
        foot = foot < tail.size ? foot : 0;
        found.end = foot ? bytes_from(tail, foot) : found.tail;
        found.tail = first_bytes(tail, foot);
    }
    set(derivation, syntax->open, found.begin);
    set(derivation, syntax->head, found.lead);
    set(derivation, syntax->foot, found.tail);
    set(derivation, syntax->close, found.end);
    set(derivation, syntax->between, found.between);
    derivation->fits &= (uint8_t)*syntax->open > ' ' && (*inner_close(syntax) || !has_tags(syntax));
}

bool derive_calls(const struct samples *samples, const struct reply_format *format,
                  struct call_syntax *syntax) {
    struct derivation derivation = {.samples = samples, .syntax = syntax, .fits = true};
    if (!has_word(after(after(after(samples->called, KEY), VALUE), LAST_KEY), LAST_VALUE))
        return false;
    struct core core = study_arguments(&derivation, samples->called);
    derivation.fits &= core.start < core.end;
    if (derivation.fits)
        (syntax->body == BODY_ENVELOPE ? enclose_envelopes : enclose_named_calls)(
            &derivation, find_surroundings(samples, format, core));
    return derivation.fits;
}
