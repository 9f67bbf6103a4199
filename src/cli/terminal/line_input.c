#include "cli/terminal/line_input.h"

#include "base/text_file.h"
#include "cli/terminal/keyboard.h"
#include "cli/terminal/piped_input.h"
#include "os/signal.h"
#include "os/terminal.h"

#include <editline/readline.h>
#include <limits.h>
#include <locale.h>
#include <stdio.h>
#include <string.h>
#include <wchar.h>

#define REPLACEMENT "\xef\xbf\xbd" /* U+FFFD */
#define BRACKETED_PASTE_ON "\033[?2004h"
#define BRACKETED_PASTE_OFF "\033[?2004l"

/* For libedit's callback, which takes no argument of ours. */
static struct {
    bool ok, has_terminal;
    quern_error *error;
} editor;

/* libedit wants whole characters. Also leaves the bytes in `text`. */
static int read_character(char text[MB_LEN_MAX + 1]) {
    mbstate_t state = {0};
    wchar_t character = 0;
    for (int key, i = 0; (editor.ok = keyboard_read(&key, editor.error)) && key != KEY_END; i++) {
        text[i] = (char)key;
        text[i + 1] = '\0';
        size_t size = mbrtowc(&character, text + i, 1, &state);
        if (size == (size_t)-1) {
            memcpy(text, REPLACEMENT, sizeof REPLACEMENT);
            return 0xfffd;
        }
        if (size != (size_t)-2)
            return (int)character;
    }
    return EOF;
}

/* libedit loses its place on the screen if a line break is typed as text. So from there on, a
 * paste is inserted unseen, and deleting a spare character then draws it all at once. */
static int next_character(FILE *stream) {
    (void)stream;
    char text[MB_LEN_MAX + 1];
    if (!editor.has_terminal)
        keyboard_note_typed_ahead();
    editor.has_terminal = true;
    editor.ok = keyboard_wait(editor.error);
    if (keyboard_peek(0) == KEY_END)
        return EOF;
    if (keyboard_peek(0) != KEY_QUOTE || keyboard_peek(1) != '\n')
        return read_character(text);
    for (int key;
         (key = keyboard_peek(0)) == KEY_QUOTE || key == '\t' || (key >= ' ' && key != 0x7f);) {
        if ((key == KEY_QUOTE && read_character(text) == EOF) || read_character(text) == EOF)
            return EOF;
        rl_insert_text(text);
    }
    rl_insert_text(" ");
    return '\b';
}

/* These three leave *line NULL at the end of the input. */

static bool edit_line(const char *marker, FILE *output, char **line, quern_error *error) {
    /* Models read UTF-8, and under the C locale libedit would drop all but ASCII. */
    setlocale(LC_CTYPE, "C.UTF-8");
    editor.error = error;
    editor.has_terminal = false; /* until it asks for a key */
    rl_outstream = output;
    rl_getc_function = next_character;
    rl_inhibit_completion = 1; /* so that a tab is text */
    const char *terminal = getenv("TERM");
    bool has_brackets = terminal && strcmp(terminal, "dumb") != 0;
    os_write_on_interrupt(output, has_brackets ? BRACKETED_PASTE_OFF : "");
    fputs(has_brackets ? BRACKETED_PASTE_ON : "", output);
    *line = readline(marker);
    fprintf(output, "%s%s", has_brackets ? BRACKETED_PASTE_OFF : "", *line ? "" : "\n");
    fflush(output);
    os_release_interrupt();
    if (*line && **line)
        add_history(*line);
    return editor.ok;
}

/* A Ctrl-D that was typed ahead arrives as itself, or as NUL. */
static bool read_typed_line(char **line, quern_error *error) {
    struct buffer text = {0};
    bool ok;
    for (int key; (ok = keyboard_read(&key, error)) && key > 0 && key != KEY_CTRL_D;) {
        bool is_last = key == '\n';
        ok = (key != KEY_QUOTE || keyboard_read(&key, error)) &&
             buffer_append(&text, &(char){(char)key}, !is_last, error);
        if (!ok || is_last)
            break;
    }
    *line = text.data;
    return ok;
}

static bool read_piped_line(char **line, quern_error *error) {
    struct buffer text = {0};
    bool ok = true;
    for (int byte = 0; ok && byte != '\n' && (byte = getchar()) != EOF;)
        ok = buffer_append(&text, &(char){(char)byte}, byte != '\n', error);
    ok = ok && (!ferror(stdin) || FAIL_FOR_ERRNO(error, "cannot read standard input"));
    ok = ok && (!starts_as_image(&text) ||
                FAIL(error, "standard input is an image: ask about it with -p, or give -st"));
    *line = text.data;
    if (ok && text.size && text.data[text.size - 1] == '\r')
        text.data[--text.size] = '\0';
    return ok && (!text.size || text_check_no_nul(text.data, text.size, "standard input", error));
}

static bool read_line(const struct line_input *input, bool is_first, char **line,
                      quern_error *error) {
    const char *marker = is_first ? "> " : "  ";
    if (!os_is_terminal(stdin))
        return read_piped_line(line, error);
    FILE *output = os_is_terminal(stdout) ? stdout : stderr;
    if (input->plain || !os_is_terminal(output)) {
        fputs(marker, stderr);
        return read_typed_line(line, error);
    }
    /* \1 and \2 enclose what takes no room. */
    return edit_line(is_first && input->color ? "\1\033[1;32m\2>\1\033[0m\2 " : marker, output,
                     line, error);
}

static bool append_line(const struct line_input *input, const char *line, struct buffer *message,
                        bool *continues, quern_error *error) {
    if (starts_with(line, BYTE_ORDER_MARK))
        line += strlen(BYTE_ORDER_MARK);
    size_t size = strlen(line);
    size -= size && line[size - 1] == '\n'; /* a paste loses its final newline, as a file does */
    bool has_backslash = size && line[size - 1] == '\\';
    *continues = has_backslash != input->multiline;
    if (!message->size && strspn(line, " \t\n") >= size)
        return true;
    return (!message->size || buffer_append_string(message, "\n", error)) &&
           buffer_append(message, line, size - has_backslash, error);
}

bool read_message(const struct line_input *input, struct buffer *message, quern_error *error) {
    message->size = 0;
    for (bool continues = true; continues || !message->size;) {
        char *line = NULL;
        bool ok = read_line(input, !message->size, &line, error);
        bool ended = !line;
        ok = ok && (ended || append_line(input, line, message, &continues, error));
        free(line);
        if (!ok || ended)
            return ok;
    }
    return true;
}
