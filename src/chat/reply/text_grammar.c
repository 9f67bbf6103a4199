/* GBNF for markers, and for free text without certain markers, where each state of a small
 * automaton becomes a rule. */
#include "chat/reply/grammar.h"

enum { MAX_PLACES = 6 * MAX_MARKER, MAX_SYMBOLS = 96 };

/* A symbol is a code point, or the negated byte of a control token's code. */
enum { END_OF_MARKER = 1, ANY_BLANKS = ' ', ANY_OTHER = 0x10ffff };

struct text_state {
    bool places[MAX_PLACES]; /* those in the markers that the text has come to */
    struct quoting quoting;
};

struct text_automaton {
    struct free_text text;
    int32_t markers[MAX_PLACES], symbols[MAX_SYMBOLS];
    size_t place_count, symbol_count;
    bool starts[MAX_PLACES], first_start[MAX_PLACES];
    struct text_state *states;
    size_t state_count, state_capacity;
};

static void add_symbol(struct text_automaton *machine, int32_t symbol) {
    for (size_t i = 0; i < machine->symbol_count; i++)
        if (machine->symbols[i] == symbol)
            return;
    if (machine->symbol_count < MAX_SYMBOLS)
        machine->symbols[machine->symbol_count++] = symbol;
}

static void read_markers(struct text_automaton *machine, const char *markers, bool *starts) {
    struct slice text = slice_of(markers);
    for (size_t at = 0, size; at <= text.size && machine->place_count < MAX_PLACES; at += size) {
        struct character character = {.code = END_OF_MARKER, .size = 1};
        if (markers[at] == *ANY_WORD || markers[at] == *ANY_TOOL)
            at += strcspn(markers + at, "\1");
        if (at < text.size)
            character = character_at(text, at);
        size = character.size;
        int32_t symbol = character.code < 0         ? -(uint8_t)text.data[at]
                         : is_blank(character.code) ? ANY_BLANKS
                                                    : character.code;
        size_t place = machine->place_count;
        bool is_first = !place || machine->markers[place - 1] == END_OF_MARKER;
        if (is_first && (symbol == ANY_BLANKS || symbol == END_OF_MARKER))
            continue;
        starts[place] = is_first;
        machine->markers[machine->place_count++] = symbol;
        if (symbol > END_OF_MARKER)
            add_symbol(machine, symbol);
    }
}

/* False if the symbol completes a marker. */
static bool follow(const struct text_automaton *machine, struct text_state *state, int32_t symbol) {
    bool places[MAX_PLACES];
    bool may_start = !is_quoted(state->quoting) && state->quoting.place != LINE_SENTENCE;
    for (size_t i = 0; i < machine->place_count; i++) {
        places[i] = state->places[i] || (may_start && machine->starts[i]);
        state->places[i] = places[i] && machine->first_start[i] && is_blank(symbol);
    }
    for (size_t i = 0; i + 1 < machine->place_count; i++) {
        if (!places[i])
            continue;
        if (machine->markers[i] == ANY_BLANKS) {
            places[i + 1] = true;
            state->places[i] |= is_blank(symbol);
        } else if (machine->markers[i] == symbol) {
            size_t next = i + 1;
            while (next + 1 < machine->place_count && machine->markers[next] == ANY_BLANKS)
                next++;
            if (machine->markers[next] == END_OF_MARKER)
                return false;
            state->places[i + 1] = true;
        }
    }
    if (machine->text.may_quote)
        state->quoting =
            quoting_step(state->quoting, (char)(symbol >= 0 && symbol < 128 ? symbol : 'a'));
    return true;
}

/* The number of the state after a symbol, or SIZE_MAX. */
static size_t number_after(struct gbnf_writer *writer, struct text_automaton *machine, size_t from,
                           int32_t symbol) {
    struct text_state state = machine->states[from];
    if (!follow(machine, &state, symbol))
        return SIZE_MAX;
    for (size_t i = 0; i < machine->state_count; i++)
        if (memcmp(&machine->states[i].quoting, &state.quoting, sizeof state.quoting) == 0 &&
            memcmp(machine->states[i].places, state.places, machine->place_count) == 0)
            return i;
    writer->failed =
        writer->failed || !mem_reserve(&machine->states, &machine->state_capacity,
                                       machine->state_count + 1, sizeof state, writer->error);
    if (writer->failed)
        return SIZE_MAX;
    machine->states[machine->state_count] = state;
    return machine->state_count++;
}

static void write_state(struct gbnf_writer *writer, const quern_reply *reply,
                        struct text_automaton *machine, size_t number) {
    const char *rule = machine->text.rule;
    if (machine->text.frees_rest && !memchr(machine->states[number].places, true, MAX_PLACES)) {
        write_gbnf(writer, "@%s-%zu ::= @rest\n", rule, number);
        return;
    }
    size_t after[MAX_SYMBOLS], usual = number_after(writer, machine, number, ANY_OTHER);
    write_gbnf(writer, "@%s-%zu ::= \"\" | [^", rule, number);
    for (size_t i = 0; i < machine->symbol_count; i++) {
        after[i] = number_after(writer, machine, number, machine->symbols[i]);
        if (after[i] != usual && machine->symbols[i] >= 0)
            write_gbnf(writer, "\\u%04x", machine->symbols[i]);
    }
    write_gbnf(writer, "] @%s-%zu", rule, usual);
    for (size_t i = 0; i < machine->symbol_count; i++) {
        int32_t symbol = machine->symbols[i];
        if (after[i] != SIZE_MAX && symbol < 0)
            write_gbnf(writer, " | <[%d]> @%s-%zu",
                       reply_format_token(&reply->format, (char)-symbol), rule, after[i]);
        else if (after[i] != SIZE_MAX && after[i] != usual)
            write_gbnf(writer, " | [\\u%04x] @%s-%zu", symbol, rule, after[i]);
    }
    write_gbnf(writer, "\n");
}

void write_free_text(struct gbnf_writer *writer, const quern_reply *reply, struct free_text text) {
    struct text_automaton machine = {.text = text};
    read_markers(&machine, text.banned, machine.starts);
    read_markers(&machine, text.banned_start ? text.banned_start : "", machine.first_start);
    for (const char *byte = QUOTING_BYTES; *byte; byte++)
        add_symbol(&machine, *byte);
    for (size_t i = reply->format.first_call_control; i < reply->format.control_count; i++)
        if (quern_token_is_control(reply->tokenizer, reply->format.controls[i]))
            add_symbol(&machine, -(uint8_t)CODES[i]);
    machine.states = mem_alloc(1, sizeof *machine.states, writer->error);
    writer->failed |= !machine.states;
    if (machine.states)
        memcpy(machine.states->places, machine.first_start, sizeof machine.first_start);
    machine.state_count = machine.state_capacity = 1;
    write_gbnf(writer, "@%s ::= @%s-0\n", text.rule, text.rule);
    for (size_t i = 0; i < machine.state_count && !writer->failed; i++)
        write_state(writer, reply, &machine, i);
    free(machine.states);
}

/* The tag's first character must not be in it again. */
void write_short_text(struct gbnf_writer *writer, struct free_text text, size_t length) {
    const char *rule = text.rule;
    struct slice tag = slice_of(text.banned);
    int32_t first = character_at(tag, 0).code;
    /* @RULE-begun is a start of the tag, and @RULE-broken one with a character that differs. */
    for (int broken = 0; broken < 2; broken++) {
        write_gbnf(writer, broken ? "@%s-broken ::=" : "@%s-begun ::=", rule);
        size_t depth = 0;
        for (size_t at = 0, next; (next = at + character_at(tag, at).size) < tag.size; at = next) {
            write_gbnf(writer, " [\\U%08x] (", character_at(tag, at).code);
            if (broken)
                write_gbnf(writer, "[^\\U%08x\\U%08x]", first, character_at(tag, next).code);
            write_gbnf(writer, " |");
            depth++;
        }
        write_gbnf(writer, " []");
        while (depth--)
            write_gbnf(writer, ")");
        write_gbnf(writer, "\n");
    }
    write_gbnf(writer, "@%s ::= ([^\\U%08x] | @%s-begun{0,8} @%s-broken){0,%zu} @%s-begun{0,8}\n",
               rule, first, rule, rule, length, rule);
}

/* Markers */

void write_literal(struct gbnf_writer *writer, const quern_reply *reply, struct slice text) {
    write_gbnf(writer, " \"");
    for (const char *at = text.data; at < text.data + text.size; at++)
        if (is_code(*at))
            write_gbnf(writer, "\" <[%d]> \"", reply_format_token(&reply->format, *at));
        else if (*at == *ANY_WORD || *at == *ANY_TOOL)
            write_gbnf(writer, "\" reply--%s \"", *at == *ANY_WORD ? "word" : "tool");
        else if ((uint8_t)*at < ' ' || *at == '"' || *at == '\\')
            write_gbnf(writer, "\\x%02x", *at);
        else
            write_verbatim(writer, at, 1);
    write_gbnf(writer, "\"");
}

void write_marker_rule(struct gbnf_writer *writer, const quern_reply *reply, const char *rule,
                       const char *text) {
    write_gbnf(writer, "@%s ::=", rule);
    write_literal(writer, reply, slice_of(text));
    write_gbnf(writer, "\n");
}

static void write_marker(struct gbnf_writer *writer, const quern_reply *reply, const char *text) {
    for (;; text += strspn(text, " \n")) {
        struct slice word = {text, strcspn(text, " \n")};
        write_literal(writer, reply, word);
        if (!*(text += word.size))
            return;
        write_gbnf(writer, " @gap");
    }
}

const char *after_header(const quern_reply *reply, const char *text) {
    const char *header = reply->format.content.header;
    return starts_with(text, header) ? text + strlen(header) : text;
}

void write_markup(struct gbnf_writer *writer, const quern_reply *reply, const char *gbnf, ...) {
    va_list markers;
    va_start(markers, gbnf);
    for (const char *mark; (mark = strchr(gbnf, '$')); gbnf = mark + 1) {
        write_gbnf(writer, "%.*s", (int)(mark - gbnf), gbnf);
        write_marker(writer, reply, va_arg(markers, const char *));
    }
    va_end(markers);
    write_gbnf(writer, "%s", gbnf);
}
