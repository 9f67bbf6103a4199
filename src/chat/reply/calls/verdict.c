/* A run of calls is held until what follows shows whether they are made, only mentioned, broken or
 * cut. */
#include "chat/reply/calls/calls.h"

/* A broken call's text runs to its own closing marker, so that no call in it is made. */
static size_t end_of_broken_call(struct call_run *run) {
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
static bool survives_cut(const struct call_run *run) {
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
static void weigh_text(struct call_run *run) {
    static const char *const quote_ends[] = {"\"", "</pre>", "</code>", "-->"};
    struct scanner *scanner = &run->scanner;
    const struct tool_call *last = &run->calls[run->count - 1];
    scanner->syntax = run->syntax;
    scanner->at = last->end;
    run->text_end = run->was_marked ? last->end : 0;
    skip_blanks(scanner);
    struct slice gap = scanned_since(scanner, last->end);
    int next = peek(scanner);
    bool goes_on = gap.size ? !memchr(gap.data, '\n', gap.size) : next < 'A' || next > 'Z';
    bool is_mention = goes_on || run->place == LINE_SENTENCE || !run->was_marked || !last->tool;
    for (size_t i = 0; i < COUNT_OF(quote_ends); i++)
        is_mention |= comes_next(scanner, quote_ends[i]);
    /* An unescaped quote can end JSON early. Only a marker, or no later end, rules that out. */
    bool is_whole = run->is_closed || has_tags(run->syntax);
    if (!is_mention && !is_whole && !*run->syntax->close)
        is_whole = !closer_follows(scanner, take_end_of_json);
    if (is_mention)
        drop_calls_from(run, 0);
    else if (!is_whole)
        drop_calls_from(run, run->count - 1);
}

/* Leaves only the calls that are made. Returns true if nothing else in the reply is text. */
static bool weigh(struct call_run *run) {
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
        /* What is nameless may be the rest of the call before it. */
        bool is_rest = run->count && !run->has_name;
        if (is_rest && has_raw_strings(run->syntax)) {
            is_rest = !survives_cut(run);
            is_cut |= is_rest;
        } else if (is_rest) {
            is_rest = run->syntax->body == BODY_ENVELOPE && !run->is_closed;
        }
        drop_calls_from(run, run->count - is_rest);
        if (run->place == LINE_SENTENCE)
            drop_calls_from(run, 0);
        return is_cut;
    }
    if (!run->count)
        return false;
    scanner->at = run->calls[run->count - 1].end;
    scanner->syntax = run->syntax;
    take_separator(scanner);
    bool ends = is_cut || peek(scanner) < 0;
    size_t count = run->count;
    if (!ends && !run->ends_message)
        weigh_text(run);
    if (run->count < count || survives_cut(run))
        return ends;
    drop_calls_from(run, count - 1);
    return true;
}

/* A draft in reasoning may be left unfinished, so it is read only as far as the closing marker. */
static void confine_to_reasoning(struct call_run *run) {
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

static bool ends_turn(struct call_run *run) {
    struct scanner *scanner = &run->scanner;
    if (!run->count)
        return false;
    size_t reached = scanner->at;
    scanner->at = run->calls[run->count - 1].end;
    take_after_blanks(scanner, scanner->reply->format.reasoning.close);
    skip_blanks(scanner);
    bool ends = peek(scanner) < 0 && scanner->ending != REPLY_CUT && survives_cut(run);
    scanner->at = reached;
    return ends;
}

/* Calls in reasoning are only drafts, unless the turn ends with them. */
static bool weigh_in_reasoning(struct call_run *run) {
    if (ends_turn(run) || scanner_waits(&run->scanner))
        return true;
    confine_to_reasoning(run);
    if (ends_turn(run))
        return true;
    size_t end = run->outcome == BROKEN_CALL ? run->scanner.at
                 : run->count                ? run->calls[run->count - 1].end
                                             : 0;
    while (end && is_blank(run->scanner.text[end - 1]))
        end--;
    run->text_end = end;
    drop_calls_from(run, 0);
    return false;
}

/* Only its first line is set off, but its other lines must not pass for calls either. */
static void pass_quoted(struct call_run *run) {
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
    struct call_run run = start_run(reply);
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
