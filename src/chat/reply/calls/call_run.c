#include "chat/reply/calls/calls.h"

static void take_opening(struct call_run *run) {
    struct scanner *scanner = &run->scanner;
    const struct call_syntax *syntax = scanner->syntax;
    struct enclosure *enclosure = &run->enclosure;
    if (!*syntax->close && !enclosure->in_list)
        enclosure->is_marked = false;
    enclosure->is_marked |= take(scanner, syntax->begin);
    if (take_after_blanks(scanner, syntax->open)) {
        enclosure->is_marked = true;
        take_after_blanks(scanner, syntax->open); /* some models write it twice */
    }
    if (syntax->body == BODY_ENVELOPE && (enclosure->is_marked || run->starts_reply)) {
        if (take_after_blanks(scanner, "```")) {
            enclosure->in_fence = true;
            take_word(scanner, "{[");
        }
        enclosure->in_list |= take_after_blanks(scanner, "[");
    }
    enclosure->in_list |= syntax->body == BODY_KEYWORDS && enclosure->is_marked;
    skip_blanks(scanner);
}

static void take_closing(struct call_run *run, struct tool_call *call) {
    struct scanner *scanner = &run->scanner;
    const struct call_syntax *syntax = scanner->syntax;
    struct enclosure *enclosure = &run->enclosure;
    const struct content_syntax *content = &scanner->reply->format.content;
    run->reaches_end = scanner->ran_out;
    run->is_closed = run->ends_message = scanner->ran_out = false;
    for (;;) {
        call->end = scanner->at;
        skip_blanks(scanner);
        if (take(scanner, syntax->close) || take(scanner, syntax->end)) {
            run->is_closed = run->was_marked = true;
            *enclosure = (struct enclosure){0};
        } else if (take(scanner, content->close) || take(scanner, content->end)) {
            run->is_closed = run->ends_message = true;
            *enclosure = (struct enclosure){0};
        } else if (enclosure->in_list && take(scanner, "]")) {
            run->is_closed = !*syntax->close;
            enclosure->in_list = false;
        } else if (enclosure->in_fence && take(scanner, "```")) {
            enclosure->in_fence = false;
        } else if (peek(scanner) == OTHER_CODE || (!run->is_closed && peek(scanner) == '}')) {
            scanner->at++;
        } else if (!take(scanner, syntax->foot)) {
            break;
        }
    }
    /* The start of a marker at a cut is no text. */
    bool is_cut = scanner->ran_out && scanner->ending != REPLY_ENDED_TURN;
    scanner->at = call->end = is_cut ? scanner->end : call->end;
    run->reaches_end |= scanner->ran_out;
    scanner->ran_out = run->reaches_end && !scanner->reply->ending;
}

void take_separator(struct scanner *scanner) {
    if (!take_after_blanks(scanner, scanner->syntax->between) && !take_after_blanks(scanner, ","))
        take_after_blanks(scanner, ";");
    skip_blanks(scanner);
}

/* Tries each syntax. A grammar's content may look like any but the model's own. */
static void read_next(struct call_run *run, struct tool_call *call) {
    struct scanner *scanner = &run->scanner;
    const quern_reply *reply = scanner->reply;
    const struct call_syntax *syntax = reply->format.calls;
    size_t start = scanner->at, count = reply->holds_content ? 1 : reply->format.call_count;
    struct enclosure before = run->enclosure;
    run->outcome = NO_CALL;
    run->has_begun = false;
    for (; count-- && run->outcome == NO_CALL; syntax++) {
        if (syntax->body == BODY_HARMONY || (before.is_marked && syntax != run->syntax))
            continue;
        scanner->at = start;
        scanner->syntax = syntax;
        run->enclosure = before;
        take_opening(run);
        run->body = scanner->at;
        bool is_marked = run->enclosure.is_marked;
        bool may_be_unmarked = reply->holds_content ? syntax->is_unmarked
                               : syntax->body == BODY_ENVELOPE
                                   ? !reply->in_reasoning && run->place == LINE_START
                                   : run->count || run->place == LINE_START;
        call_release(call);
        if (is_marked || may_be_unmarked)
            run->outcome = read_call(scanner, is_marked, call);
        run->has_name = call->name;
        run->has_begun |= run->outcome != NO_CALL ||
                          (is_marked && run->body > start && run->place != LINE_SENTENCE);
    }
}

void read_calls(struct call_run *run) {
    struct scanner *scanner = &run->scanner;
    for (;;) {
        struct tool_call call = {0};
        read_next(run, &call);
        if (run->outcome != WHOLE_CALL ||
            (scanner->reply->failed |=
             !mem_reserve(&run->calls, &run->capacity, run->count + 1, sizeof call, NULL))) {
            call_release(&call);
            return;
        }
        run->syntax = scanner->syntax;
        run->was_marked = run->enclosure.is_marked || run->syntax->body != BODY_ENVELOPE;
        take_closing(run, &call);
        run->calls[run->count++] = call;
        take_separator(scanner);
    }
}

void drop_calls_from(struct call_run *run, size_t first) {
    while (run->count > first)
        call_release(&run->calls[--run->count]);
}

struct call_run start_run(quern_reply *reply) {
    enum line_place place = reply->has_text ? reply->quoting.place : LINE_START;
    if (place == LINE_SENTENCE && reply->blanks &&
        strchr(".!?", reply->text.data[reply->at - reply->blanks - 1]))
        place = LINE_WORD; /* the sentence is over */
    return (struct call_run){.scanner = scanner_at_parser(reply, true),
                             .place = place,
                             .starts_reply = !reply->has_text && !reply->in_reasoning};
}

void release_run(struct call_run *run) {
    drop_calls_from(run, 0);
    free(run->calls);
}
