#include "base/json_string.h"

#include <stdio.h>

/* The bytes that one U+FFFD stands for: the start of a character, or else one. */
static size_t broken_size(struct slice text, size_t offset) {
    for (size_t kept = min_size(text.size - offset, 3); kept > 1; kept--) {
        char whole[] = {'\x80', '\x80', '\x80', '\x80'};
        memcpy(whole, text.data + offset, kept);
        if (character_at((struct slice){whole, sizeof whole}, 0).size > kept)
            return kept;
    }
    return 1;
}

size_t json_escape_at(struct slice text, size_t offset, bool for_terminal,
                      char escape[JSON_ESCAPE_SIZE]) {
    struct character character = character_at(text, offset);
    int32_t code = character.code;
    *escape = '\0';
    if (code == '"' || code == '\\' || code == '\n')
        snprintf(escape, JSON_ESCAPE_SIZE, "\\%c", code == '\n' ? 'n' : code);
    else if (code < ' ' || (for_terminal && code >= 0x7f && code < 0xa0))
        snprintf(escape, JSON_ESCAPE_SIZE, "\\u%04x", code < 0 ? 0xfffd : (unsigned)code);
    return code < 0 && !for_terminal ? broken_size(text, offset) : character.size;
}
