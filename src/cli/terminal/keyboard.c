#include "cli/terminal/keyboard.h"

#include "base/memory.h"
#include "os/terminal.h"
#include "os/text.h"

/* What a terminal in bracketed paste mode puts around a paste. */
#define PASTE_START "\033[200~"
#define PASTE_END "\033[201~"

/* Nobody types as fast as this. Within brackets, a slow link may pause for longer. */
enum { BURST_MILLISECONDS = 20, BRACKETS_MILLISECONDS = 2000 };

/* Read from the terminal, and not yet asked for. */
static struct buffer keys;
static size_t keys_taken;
/* How many of the terminal's unread bytes were typed while it held lines. */
static int typed_ahead;

void keyboard_note_typed_ahead(void) {
    typed_ahead = os_unread_input();
}

/* False at the end of the input too, and then *ok stays true. */
static bool read_more(struct buffer *burst, int milliseconds, bool *ok, quern_error *error) {
    char chunk[4096];
    ptrdiff_t size = os_await_input(milliseconds) ? os_read_input(chunk, sizeof chunk) : 0;
    for (ptrdiff_t i = 0; i < size && typed_ahead > 0; i++, typed_ahead--)
        if (chunk[i] == '\0')
            chunk[i] = KEY_CTRL_D;
    return size > 0 && (*ok = buffer_append(burst, chunk, (size_t)size, error));
}

static bool is_control(char byte) {
    return (unsigned char)byte < ' ' || byte == '\x7f';
}

static bool is_break(char byte) {
    return byte == '\n' || byte == '\r';
}

static bool is_in_brackets(const struct buffer *burst) {
    const char *start = os_find_bytes(burst->data, burst->size, PASTE_START, strlen(PASTE_START));
    return start && !os_find_bytes(start, burst->size - (size_t)(start - burst->data), PASTE_END,
                                   strlen(PASTE_END));
}

/* Reads one key, or all of a paste. Leaves `burst` empty at the end of the input. */
static bool read_burst(struct buffer *burst, quern_error *error) {
    bool ok = true;
    if (!read_more(burst, -1, &ok, error) || (burst->size == 1 && !is_control(burst->data[0])))
        return ok;
    /* With no line editor, the terminal would hold back a last line that has no break. */
    bool held = os_hold_lines(false);
    while (read_more(burst, is_in_brackets(burst) ? BRACKETS_MILLISECONDS : BURST_MILLISECONDS, &ok,
                     error))
        continue;
    os_hold_lines(held);
    return ok;
}

/* Without brackets, a line break is pasted if more text comes with it. */
static bool add_keys(const struct buffer *burst, quern_error *error) {
    bool ok = true, in_brackets = false;
    for (const char *at = burst->data, *end = at + burst->size; ok && at < end;) {
        if (starts_with(at, PASTE_START) || starts_with(at, PASTE_END)) {
            in_brackets = starts_with(at, PASTE_START);
            at += strlen(PASTE_START);
            continue;
        }
        char key = *at++;
        if (is_break(key)) {
            at += is_break(*at) && *at != key; /* CRLF, whose bytes the terminal may have swapped */
            key = '\n';
        }
        bool text_follows = !is_control(*at) || is_break(*at) || *at == '\t';
        bool is_quoted = is_control(key) && (in_brackets || (key == '\n' && text_follows));
        ok = (!is_quoted || buffer_append(&keys, &(char){KEY_QUOTE}, 1, error)) &&
             buffer_append(&keys, &key, 1, error);
    }
    return ok;
}

bool keyboard_wait(quern_error *error) {
    while (keys_taken == keys.size) {
        struct buffer burst = {0};
        keys_taken = keys.size = 0;
        bool ok = read_burst(&burst, error) && (!burst.size || add_keys(&burst, error));
        bool has_ended = !burst.size;
        buffer_free(&burst);
        if (!ok || has_ended)
            return ok;
    }
    return true;
}

int keyboard_peek(size_t ahead) {
    return keys_taken + ahead < keys.size ? (unsigned char)keys.data[keys_taken + ahead] : KEY_END;
}

bool keyboard_read(int *key, quern_error *error) {
    bool ok = keyboard_wait(error);
    *key = keyboard_peek(0);
    keys_taken += *key != KEY_END;
    return ok;
}
