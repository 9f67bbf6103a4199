/* What follows a marker in a raw string, which tells whether it really ends the call. */
#include "chat/reply/calls/calls.h"

/* Whether a call starts here. Without its opening marker, it must start a line, follow a call or be
 * declared. */
static bool starts_call(struct scanner *scanner, bool must_be_declared, bool follows_call) {
    struct scanner ahead = *scanner;
    struct tool_call next = {0};
    bool is_marked = take(&ahead, ahead.syntax->open);
    bool is_set_apart = is_marked || follows_call || ahead.text[ahead.at - 1] == '\n';
    bool starts = is_marked ? !*ahead.syntax->head || take_after_blanks(&ahead, ahead.syntax->head)
                            : take(&ahead, ahead.syntax->head);
    if (starts && (must_be_declared || !is_set_apart))
        starts = take_name(&ahead, &next) && next.tool;
    call_release(&next);
    scanner->ran_out = ahead.ran_out;
    return starts;
}

bool closer_follows(struct scanner *scanner, bool (*closer)(struct scanner *)) {
    size_t start = scanner->at;
    bool follows = false, has_opener = false;
    for (size_t at = start; !scanner->example_depth && !follows; at++) {
        scanner->at = at;
        if (peek(scanner) < 0 || starts_call(scanner, false, at == start))
            break;
        has_opener |= comes_next(scanner, scanner->syntax->open);
        follows = closer(scanner);
    }
    scanner->is_ambiguous |= follows && has_opener;
    scanner->at = start;
    return follows;
}

bool nothing_else_follows(struct scanner *scanner) {
    size_t start = scanner->at;
    while (is_blank(peek(scanner)) || peek(scanner) == OTHER_CODE)
        scanner->at++;
    bool follows =
        peek(scanner) < 0 ? scanner->ending == REPLY_ENDED_TURN : starts_call(scanner, true, false);
    scanner->at = start;
    return follows && !scanner->example_depth;
}
