#include "cli/terminal/piped_input.h"

#include "cli/options/groups.h"
#include "os/terminal.h"

enum { PATIENCE_SECONDS = 5 };

bool await_piped_input(void) {
    if (os_await_input(PATIENCE_SECONDS * 1000))
        return true;
    if (!os_input_comes_from_caller()) {
        print_note("waiting for standard input; with </dev/null, nothing is read");
        return true;
    }
    print_warning("nothing came on standard input in %d seconds, so the prompt goes without it; "
                  "</dev/null skips this wait, and -f /dev/stdin waits for as long as it takes",
                  PATIENCE_SECONDS);
    return false;
}

bool read_piped_input(struct buffer *text, quern_error *error) {
    for (;;) {
        char chunk[16384];
        ptrdiff_t size = os_read_input(chunk, sizeof chunk);
        if (size < 0)
            return FAIL_FOR_ERRNO(error, "cannot read standard input");
        if (text->size + (size_t)size > PROMPT_LIMIT)
            return FAIL(error, "standard input is larger than the limit of %zu bytes",
                        PROMPT_LIMIT);
        if (!buffer_append(text, chunk, (size_t)size, error))
            return false;
        if (size == 0)
            return true;
    }
}

bool starts_as_image(const struct buffer *input) {
    if (!input->size)
        return false;
    bool has_nul = memchr(input->data, '\0', input->size);
    return starts_with(input->data, "\x89PNG") || starts_with(input->data, "\xff\xd8\xff") ||
           (has_nul && (starts_with(input->data, "GIF8") || starts_with(input->data, "RIFF")));
}

bool check_no_late_input(quern_error *error) {
    return os_unread_input() <= 0 ||
           FAIL(error, "standard input came too late, and the model did not see it: "
                       "-f /dev/stdin waits for it");
}

void warn_of_unread_input(void) {
    int waiting = os_input_is_piped() ? os_unread_input() : -1;
    if (waiting > 0 || (waiting == 0 && !os_await_input(0) && !os_input_comes_from_caller()))
        print_warning("standard input is not read: -f /dev/stdin reads it, and </dev/null ends "
                      "this warning");
}
