/* GBNF for regular expressions. A plain one keeps its shape, and any other becomes an automaton. */
#include "base/c_locale.h"
#include "grammar/schema/schema.h"

#include <stdio.h>

enum { MAX_INLINE_DEPTH = 6 };

/* Characters */

/* The ends of the ranges that writers of JSON escape. Some add the marks of HTML. */
static const uint32_t escapable[] = {0,   0x1f, '"', '"', '&',  '\'', '/',  '/',
                                     '<', '<',  '>', '>', '\\', '\\', 0x7f, LAST_CHARACTER};

static bool has_escapes(const uint32_t *ends, size_t count) {
    for (size_t i = 0; i < count; i += 2)
        for (size_t j = 0; j < COUNT_OF(escapable); j += 2)
            if (ends[i] <= escapable[j + 1] && ends[i + 1] >= escapable[j])
                return true;
    return false;
}

static bool is_never_escaped(uint32_t code) {
    return !has_escapes((uint32_t[]){code, code}, 2);
}

static void write_range(struct gbnf_writer *writer, uint32_t low, uint32_t high) {
    for (int side = 0; side < (low < high ? 2 : low == high); side++) {
        uint32_t code = side ? high : low;
        write_gbnf(writer,
                   code < 0x80 && is_ascii_alphanumeric((char)code) ? "%s%c"
                   : code <= 0xff                                   ? "%s\\x%02x"
                   : code <= 0xffff                                 ? "%s\\u%04x"
                                                                    : "%s\\U%08x",
                   side ? "-" : "", code);
    }
}

static void write_class(struct gbnf_writer *writer, const uint32_t *ends, size_t count,
                        bool is_json) {
    static const uint32_t unescaped[] = {' ', '!', '#', '[', ']', LAST_CHARACTER};
    write_gbnf(writer, " [");
    for (size_t i = 0; i < count; i += 2) {
        if (!is_json)
            write_range(writer, ends[i], ends[i + 1]);
        for (size_t j = 0; is_json && j < COUNT_OF(unescaped); j += 2)
            write_range(writer, max_size(ends[i], unescaped[j]),
                        min_size(ends[i + 1], unescaped[j + 1]));
    }
    write_gbnf(writer, "]");
}

static void write_hex_digits(struct gbnf_writer *writer, uint32_t low, uint32_t high) {
    write_gbnf(writer, " [");
    write_range(writer, '0' + low, '0' + min_size(high, 9));
    for (const char *letter = "aA"; high >= 10 && *letter; letter++)
        write_range(writer, *letter + max_size(low, 10) - 10, *letter + high - 10);
    write_gbnf(writer, "]");
}

/* The numbers from `low` to `high`, in that many hexadecimal digits. */
static void write_hex(struct gbnf_writer *writer, uint32_t low, uint32_t high, int digits) {
    uint32_t unit = 1u << 4 * (digits - 1), first = low / unit, last = high / unit;
    write_gbnf(writer, first < last ? " (" : "");
    for (uint32_t digit = first, end; digit <= last; digit = end + 1) {
        uint32_t from = digit == first ? low % unit : 0;
        bool last_is_part = high % unit != unit - 1;
        end = from || digit == last ? digit : last - last_is_part;
        uint32_t to = end == last ? high % unit : unit - 1;
        write_gbnf(writer, digit > first ? " |" : "");
        write_hex_digits(writer, digit, end);
        if (digits > 1 && !from && to == unit - 1)
            write_gbnf(writer, " @hex{%d}", digits - 1);
        else if (digits > 1)
            write_hex(writer, from, to, digits - 1);
    }
    write_gbnf(writer, first < last ? ")" : "");
}

/* Alternatives for what follows \u. Past U+FFFF, that is a pair of surrogates. */
static void write_codes(struct gbnf_writer *writer, uint32_t low, uint32_t high) {
    while (low <= high) {
        uint32_t end = low <= 0xffff                       ? min_size(high, 0xffff)
                       : low & 0x3ff || high - low < 0x400 ? min_size(high, low | 0x3ff)
                                                           : ((high + 1) & ~0x3ffu) - 1;
        write_gbnf(writer, " |");
        if (low <= 0xffff) {
            write_hex(writer, low, end, 4);
        } else {
            write_hex(writer, 0xd7c0 + (low >> 10), 0xd7c0 + (end >> 10), 4);
            write_gbnf(writer, " \"\\\\u\"");
            write_hex(writer, 0xdc00 | (low & 0x3ff), 0xdc00 | (end & 0x3ff), 4);
        }
        low = end + 1;
    }
}

static void write_escapes(struct gbnf_writer *writer, const uint32_t *ends, size_t count) {
    static const char meanings[] = "\"\\/\b\f\n\r\t", letters[] = "\"\\/bfnrt";
    write_gbnf(writer, " | [\\\\] ([");
    for (size_t i = 0; i < count && ends[i] <= '\\'; i += 2)
        for (size_t j = 0; meanings[j]; j++)
            if ((uint8_t)meanings[j] >= ends[i] && (uint8_t)meanings[j] <= ends[i + 1])
                write_range(writer, (uint8_t)letters[j], (uint8_t)letters[j]);
    write_gbnf(writer, "] | \"u\" ([]");
    for (size_t i = 0; i < count; i += 2)
        for (size_t j = 0; j < COUNT_OF(escapable); j += 2)
            write_codes(writer, max_size(ends[i], escapable[j]),
                        min_size(ends[i + 1], escapable[j + 1]));
    write_gbnf(writer, "))");
}

/* Plain expressions */

static void write_name(struct converter *converter, struct gbnf_writer *writer, regex a,
                       bool is_json) {
    struct words *unwritten = &converter->unwritten;
    uint8_t *written = &converter->regexes.nodes[a].written;
    write_gbnf(writer, is_json ? " @json%u" : " @text%u", a);
    if (*written >> is_json & 1 ||
        (converter->writer.failed |= !mem_reserve(&unwritten->data, &unwritten->capacity,
                                                  unwritten->count + 1, sizeof a, writer->error)))
        return;
    *written |= 1 << is_json;
    unwritten->data[unwritten->count++] = 2 * a + is_json;
}

static void write_plain(struct converter *converter, struct gbnf_writer *writer, regex a,
                        bool is_json);

static void write_body(struct converter *converter, struct gbnf_writer *writer, regex a,
                       bool is_json) {
    const struct regex_node *nodes = converter->regexes.nodes, *node = &nodes[a];
    const uint32_t *words = converter->regexes.words.data;
    if (node->kind == KIND_SET) {
        write_class(writer, words + node->first, node->second, is_json);
        if (is_json && has_escapes(words + node->first, node->second))
            write_escapes(writer, words + node->first, node->second);
    } else if (node->kind == KIND_UNION) {
        for (uint32_t i = 0; i < node->second; i++) {
            write_gbnf(writer, i ? " |" : "");
            write_plain(converter, writer, words[node->first + i], is_json);
        }
    } else if (node->kind == KIND_SEQUENCE) {
        write_plain(converter, writer, node->first, is_json);
        write_plain(converter, writer, node->second, is_json);
    } else if (node->kind == KIND_REPEAT) {
        bool is_one = nodes[node->first].kind == KIND_SET;
        write_gbnf(writer, is_one ? "" : " (");
        write_plain(converter, writer, node->first, is_json);
        write_gbnf(writer, is_one ? "" : ")");
        write_repeats(writer, node->low, node->high);
    } else {
        write_gbnf(writer, a == REGEX_EMPTY ? " \"\"" : " []");
    }
}

static void write_plain(struct converter *converter, struct gbnf_writer *writer, regex a,
                        bool is_json) {
    const struct regex_node *node = &converter->regexes.nodes[a];
    const uint32_t *ends =
        converter->regexes.words.data + (node->kind == KIND_SET ? node->first : 0);
    if (writer->failed)
        return;
    if (node->kind == KIND_SET && is_json) {
        if (!has_escapes(ends, node->second))
            write_class(writer, ends, node->second, false);
        else if (a == REGEX_ANY)
            write_gbnf(writer, " @char");
        else
            write_name(converter, writer, a, true);
    } else if (node->kind == KIND_SET
                   ? node->second > 2 || ends[1] >= 0x80
                   : node->kind != KIND_SEQUENCE && node->depth > MAX_INLINE_DEPTH) {
        write_name(converter, writer, a, is_json);
    } else {
        write_gbnf(writer, node->kind == KIND_UNION ? " (" : "");
        write_body(converter, writer, a, is_json);
        write_gbnf(writer, node->kind == KIND_UNION ? ")" : "");
    }
}

/* Anything but the smallest gets a rule, since a schema often uses it again. */
static void write_shared(struct converter *converter, struct gbnf_writer *writer, regex a,
                         bool is_json) {
    if (converter->regexes.nodes[a].depth > 1)
        write_name(converter, writer, a, is_json);
    else
        write_plain(converter, writer, a, is_json);
}

void write_spellings(struct converter *converter, struct slice text) {
    write_gbnf(&converter->writer, text.size ? "" : " \"\"");
    for (size_t at = 0, end; at < text.size && may_go_on(converter); at = end) {
        for (end = at; end < text.size && is_never_escaped((uint8_t)text.data[end]);)
            end++;
        struct character next = character_at(text, at);
        regex set = end > at || next.code < 0
                        ? REGEX_UNKNOWN
                        : regex_range(&converter->regexes, next.code, next.code);
        end += end > at ? 0 : next.size;
        if (set && !converter->is_frugal)
            write_plain(converter, &converter->writer, set, true);
        else if (is_never_escaped((uint8_t)text.data[at]))
            write_raw_literal(&converter->writer, slice_range(text, at, end));
        else
            write_json_literal(&converter->writer, slice_range(text, at, end));
    }
}

void write_regex_rules(struct converter *converter) {
    struct gbnf_writer *writer = &converter->writer;
    if (converter->automata.text.size)
        write_verbatim(writer, converter->automata.text.data, converter->automata.text.size);
    for (size_t i = 0; i < converter->unwritten.count && !writer->failed; i++) {
        regex a = converter->unwritten.data[i] / 2;
        bool is_json = converter->unwritten.data[i] % 2;
        write_gbnf(writer, is_json ? "@json%u ::=" : "@text%u ::=", a);
        write_body(converter, writer, a, is_json);
        write_gbnf(writer, "\n");
    }
}

/* Automata */

/* Under a maximum, each character spends from a budget, and must leave enough to finish. */
static void write_states(struct converter *converter, const struct dfa *dfa, size_t max,
                         bool is_json) {
    struct gbnf_writer *writer = &converter->automata;
    int number = converter->automaton_count;
    for (size_t i = 0; i < dfa->state_count; i++) {
        const struct dfa_state *state = &dfa->states[i];
        const struct regex_node *node = &converter->regexes.nodes[state->rest];
        if (state->distance == UNBOUNDED)
            continue;
        write_gbnf(writer, "@s%d-%zu ::=", number, i);
        bool has_any = node->nullable;
        if (max == UNBOUNDED && node->plain)
            write_shared(converter, writer, state->rest, is_json);
        for (uint32_t j = 0; j < state->edge_count; j++) {
            struct dfa_edge edge = dfa->edges[state->first_edge + j];
            if (dfa->states[edge.target].distance == UNBOUNDED)
                continue;
            write_gbnf(writer, has_any ? " |" : "");
            if (max != UNBOUNDED)
                write_gbnf(writer, " ~%u", dfa->states[edge.target].distance + 1);
            write_plain(converter, writer, edge.characters, is_json);
            write_gbnf(writer, " @s%d-%u", number, edge.target);
            has_any = true;
        }
        write_gbnf(writer, "\n");
    }
    converter->writer.failed |= writer->failed;
}

enum { TOO_LARGE = -1, MATCHES_NOTHING = -2 };

/* Returns the automaton's number, or one of those. */
static int add_automaton(struct converter *converter, regex texts, size_t max, bool is_json) {
    struct dfa dfa = {0};
    int number = !dfa_build(&dfa, &converter->regexes, texts, max)       ? TOO_LARGE
                 : dfa.states[0].distance > min_size(max, UNBOUNDED - 1) ? MATCHES_NOTHING
                                                                         : 0;
    if (!number) {
        write_states(converter, &dfa, max, is_json);
        number = converter->automaton_count++;
    }
    dfa_free(&dfa);
    return number;
}

bool write_regex(struct converter *converter, regex texts, size_t max, bool is_json) {
    struct gbnf_writer *writer = &converter->writer;
    if (!texts || writer->failed)
        return false;
    max = max < converter->regexes.nodes[texts].longest ? max : UNBOUNDED;
    if (max == UNBOUNDED && converter->regexes.nodes[texts].plain) {
        write_shared(converter, writer, texts, is_json);
        return true;
    }
    if (converter->is_frugal)
        return false;
    char key[64];
    snprintf(key, sizeof key, "a%u %zu %d", texts, max, is_json);
    json_object *known = memo_find(converter, key);
    int number = known ? json_object_get_int(known) : add_automaton(converter, texts, max, is_json);
    if (!known)
        memo_add(converter, key, json_object_new_int(number));
    if (number == MATCHES_NOTHING)
        write_gbnf(writer, " []");
    else if (number != TOO_LARGE)
        write_gbnf(writer, max == UNBOUNDED ? " @s%d-0" : " @s%d-0 ~{%zu}", number, max);
    return number != TOO_LARGE;
}
