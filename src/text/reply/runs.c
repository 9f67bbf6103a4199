/* A run of calls, with the markers between them. It is held until what follows shows whether the
 * calls are made, only mentioned, broken or cut. */
#include "text/reply/calls.h"

/* The markers that have been opened, and not yet closed. */
struct enclosure {
    bool is_marked, in_list, in_fence;
};

struct run {
    struct scanner scanner;
    struct call *calls;
    size_t count, capacity;
    enum line_place place; /* where it starts */
    bool starts_reply;
    struct enclosure enclosure;

    /* About the last whole call. */
    const struct call_syntax *syntax;
    bool was_marked, is_closed;
    bool reaches_end; /* reading it looked past the end of the text */

    /* About what was tried after it. */
    enum outcome outcome;
    bool has_begun; /* a marker or a declared name showed it to be a call */
    size_t body;    /* where its opening markers end */

    size_t text_end; /* what is left up to here is text */
};

static void take_opening(struct run *run) {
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
    skip_blanks(scanner);
}

static void take_closing(struct run *run, struct call *call) {
    struct scanner *scanner = &run->scanner;
    const struct call_syntax *syntax = scanner->syntax;
    struct enclosure *enclosure = &run->enclosure;
    run->reaches_end = scanner->ran_out;
    run->is_closed = scanner->ran_out = false;
    for (;;) {
        call->end = scanner->at;
        skip_blanks(scanner);
        if (take(scanner, syntax->close) || take(scanner, syntax->end)) {
            run->is_closed = run->was_marked = true;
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

static void take_separator(struct scanner *scanner) {
    if (!take_after_blanks(scanner, ","))
        take_after_blanks(scanner, ";");
    skip_blanks(scanner);
}

/* Tries each syntax. A grammar's content may look like any but the model's own. */
static void read_next(struct run *run, struct call *call) {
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
        run->has_begun |= run->outcome != NO_CALL ||
                          (is_marked && run->body > start && run->place != LINE_SENTENCE);
    }
}

static void read_calls(struct run *run) {
    struct scanner *scanner = &run->scanner;
    for (;;) {
        struct call call = {0};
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

static void drop_calls_from(struct run *run, size_t first) {
    while (run->count > first)
        call_release(&run->calls[--run->count]);
}

/* A broken call's text runs to its own closing marker, so that no call in it is made. */
static size_t end_of_broken_call(struct run *run) {
    struct scanner *scanner = &run->scanner;
    const struct call_syntax *syntax = scanner->syntax;
    size_t fault = scanner->at;
    if (!run->enclosure.is_marked || !*syntax->close || run->place == LINE_SENTENCE)
        return fault;
    scanner->at = run->body;
    for (long depth = 1; peek(scanner) >= 0;)
        if (take(scanner, syntax->open))
            depth++;
        else if (!take(scanner, syntax->close))
            scanner->at++;
        else if (--depth <= 0 && scanner->at >= fault)
            return scanner->at;
    return scanner->end;
}

/* Whether the last call is surely whole. At a cut, its closing markers may be part of a raw string,
 * or the sentence around it may have been going to deny it. */
static bool survives_cut(const struct run *run) {
    if (run->scanner.ending == REPLY_ENDED_TURN)
        return true;
    if (run->scanner.ending == REPLY_ENDED_SOMEHOW)
        return run->is_closed || !run->was_marked || !*run->syntax->close;
    return !run->reaches_end || (run->is_closed && run->was_marked &&
                                 !has_raw_strings(run->syntax) && run->place != LINE_SENTENCE);
}

static bool take_end_of_json(struct scanner *scanner) {
    return take(scanner, "\"}");
}

/* Judges the calls by the text that follows them. */
static void weigh_text(struct run *run) {
    static const char *const quote_ends[] = {"\"", "</pre>", "</code>", "-->"};
    struct scanner *scanner = &run->scanner;
    const struct call *last = &run->calls[run->count - 1];
    scanner->syntax = run->syntax;
    scanner->at = last->end;
    run->text_end = run->was_marked ? last->end : 0;
    skip_blanks(scanner);
    struct slice gap = scanned_since(scanner, last->end);
    int next = peek(scanner);
    bool goes_on = !memchr(gap.data, '\n', gap.size) && !(next >= 'A' && next <= 'Z');
    bool is_mention = goes_on || run->place == LINE_SENTENCE || !run->was_marked || !last->tool;
    for (size_t i = 0; i < COUNT_OF(quote_ends); i++)
        is_mention |= comes_next(scanner, quote_ends[i]);
    /* An unescaped quote can end JSON early, so only a marker or the lack of a later end is proof.
     */
    bool is_whole = run->is_closed || run->syntax->body == BODY_TAGS;
    if (!is_mention && !is_whole && !*run->syntax->close)
        is_whole = !closer_follows(scanner, take_end_of_json);
    if (is_mention)
        drop_calls_from(run, 0);
    else if (!is_whole)
        drop_calls_from(run, run->count - 1);
}

/* Leaves only the calls that are made. Returns true if nothing else in the reply is text. */
static bool weigh(struct run *run) {
    struct scanner *scanner = &run->scanner;
    bool is_cut = scanner->ran_out && scanner->ending != REPLY_ENDED_TURN;
    /* JSON with no marker is a call only if it is the whole reply. */
    bool is_bare = run->count ? !run->was_marked
                              : run->outcome == BROKEN_CALL && !run->enclosure.is_marked &&
                                    scanner->syntax->body == BODY_ENVELOPE;
    if (is_bare && (!run->starts_reply || (run->has_begun && !is_cut))) {
        drop_calls_from(run, 0);
        return false;
    }
    if (run->has_begun) {
        if (!is_cut && run->outcome == BROKEN_CALL)
            run->text_end = end_of_broken_call(run);
        if (run->place == LINE_SENTENCE)
            drop_calls_from(run, 0);
        return is_cut;
    }
    if (!run->count)
        return false;
    scanner->at = run->calls[run->count - 1].end;
    take_separator(scanner);
    bool ends = is_cut || peek(scanner) < 0;
    size_t count = run->count;
    if (!ends)
        weigh_text(run);
    if (run->count < count || survives_cut(run))
        return ends;
    drop_calls_from(run, count - 1);
    return true;
}

static struct run start_run(quern_reply *reply) {
    return (struct run){.scanner = scanner_at_parser(reply, true),
                        .place = reply->has_text ? reply->quoting.place : LINE_START,
                        .starts_reply = !reply->has_text && !reply->in_reasoning};
}

static void release_run(struct run *run) {
    drop_calls_from(run, 0);
    free(run->calls);
}

/* A draft in reasoning may be left unfinished, so it is read only as far as the closing marker. */
static void confine_to_reasoning(struct run *run) {
    quern_reply *reply = run->scanner.reply;
    struct scanner search = scanner_at_parser(reply, true);
    while (peek(&search) >= 0 && !comes_next(&search, reply->format.reasoning.close))
        search.at++;
    if (search.at == search.end)
        return;
    release_run(run);
    *run = start_run(reply);
    run->scanner.end = search.at;
    run->scanner.ending = REPLY_ENDED_TURN;
    read_calls(run);
    size_t reached = run->scanner.at;
    run->scanner = scanner_at_parser(reply, true);
    run->scanner.at = reached;
}

/* Calls in reasoning are only drafts, unless the turn ends with them. */
static bool weigh_in_reasoning(struct run *run) {
    confine_to_reasoning(run);
    struct scanner *scanner = &run->scanner;
    run->text_end = run->outcome == BROKEN_CALL ? scanner->at : 0;
    while (run->text_end && is_blank(scanner->text[run->text_end - 1]))
        run->text_end--;
    if (!run->count)
        return false;
    scanner->at = run->calls[run->count - 1].end;
    run->text_end = max_size(run->text_end, scanner->at);
    take_after_blanks(scanner, scanner->reply->format.reasoning.close);
    skip_blanks(scanner);
    bool are_made = peek(scanner) < 0 && scanner->ending != REPLY_CUT && survives_cut(run);
    if (!are_made)
        drop_calls_from(run, 0);
    return are_made;
}

/* Only its first line is set off, but its other lines must not pass for calls either. */
static void pass_quoted(struct run *run) {
    if (run->scanner.reply->in_reasoning)
        confine_to_reasoning(run);
    run->text_end = run->count ? run->calls[run->count - 1].end : 0;
    drop_calls_from(run, 0);
}

enum progress read_run(quern_reply *reply) {
    /* Where a call is required, a grammar lets the reply end with nothing else. */
    bool may_quote = reply->has_text && !reply->must_call, takes_rest = false;
    if (may_quote && is_fenced(reply->quoting))
        return NOT_HERE;
    size_t start = reply->at;
    struct run run = start_run(reply);
    read_calls(&run);
    if (may_quote && is_quoted(reply->quoting) && (run.count || run.outcome == BROKEN_CALL))
        pass_quoted(&run);
    else if (reply->in_reasoning && (run.count || run.outcome == BROKEN_CALL))
        takes_rest = weigh_in_reasoning(&run);
    else if (!reply->in_reasoning && !(may_quote && is_quoted(reply->quoting)))
        takes_rest = weigh(&run);
    bool waits = scanner_waits(&run.scanner);
    for (size_t i = 0; i < run.count && !waits; i++)
        if (!announce_call(reply, &run.calls[i]))
            reply_pass_as_written(reply, run.calls[i].end);
    if (!waits && takes_rest) {
        reply->at = reply->limit;
        reply->blanks = 0;
    } else if (!waits && run.text_end > reply->at) {
        reply_pass_as_written(reply, run.text_end);
    }
    release_run(&run);
    return waits ? NEEDS_MORE : reply->at > start ? WAS_READ : NOT_HERE;
}
