/* A run of tool calls, with the markers around and between them. */
#ifndef QUERN_CHAT_REPLY_CALLS_CALL_RUN_H
#define QUERN_CHAT_REPLY_CALLS_CALL_RUN_H

#include "chat/reply/calls/calls.h"

/* The markers that have been opened, and not yet closed. */
struct enclosure {
    bool is_marked, in_list, in_fence;
};

struct call_run {
    struct scanner scanner;
    struct tool_call *calls;
    size_t count, capacity;
    enum line_place place; /* where it starts */
    bool starts_reply;
    struct enclosure enclosure;

    /* About the last whole call. */
    const struct call_syntax *syntax;
    bool was_marked, is_closed;
    bool reaches_end; /* reading it looked past the end of the text */

    /* About what was tried after it. */
    enum call_outcome outcome;
    bool has_begun; /* a marker or a declared name showed it to be a call */
    bool has_name;
    size_t body; /* where its opening markers end */

    size_t text_end; /* what is left up to here is text */
};

/* An empty run at the parser's place. */
struct call_run start_run(quern_reply *reply);
/* Reads whole calls for as long as there are any. */
void read_calls(struct call_run *run);
void take_separator(struct scanner *scanner);
void drop_calls_from(struct call_run *run, size_t first);
void release_run(struct call_run *run);

#endif
