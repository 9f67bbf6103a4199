#include "cli/terminal/line_input.h"

#include "base/text_file.h"
#include "cli/terminal/keyboard.h"

#include <editline/readline.h>
#include <errno.h>
#include <limits.h>
#include <locale.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>

#define REPLACEMENT "\xef\xbf\xbd" /* U+FFFD */
#define BRACKETED_PASTE_ON "\033[?2004h"
#define BRACKETED_PASTE_OFF "\033[?2004l"

/* For libedit's callback and the signal handler, which take no argument of ours. */
static struct {
    int output;
    bool ok;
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

/* The handler lasts for one signal, so raising it again ends the program. */
static void restore_terminal(int number) {
    ssize_t written = write(editor.output, BRACKETED_PASTE_OFF, strlen(BRACKETED_PASTE_OFF));
    (void)written;
    raise(number);
}

/* These three leave *line NULL at the end of the input. */

static bool edit_line(const char *marker, FILE *output, char **line, quern_error *error) {
    /* Models read UTF-8, and under the C locale libedit would drop all but ASCII. */
    setlocale(LC_CTYPE, "C.UTF-8");
    editor.output = fileno(output);
    editor.error = error;
    rl_outstream = output;
    rl_getc_function = next_character;
    rl_inhibit_completion = 1; /* so that a tab is text */
    const char *terminal = getenv("TERM");
    bool has_brackets = terminal && strcmp(terminal, "dumb") != 0;
    struct sigaction before, once = {.sa_handler = restore_terminal, .sa_flags = SA_RESETHAND};
    sigaction(SIGINT, NULL, &before);
    if (has_brackets && before.sa_handler == SIG_DFL)
        sigaction(SIGINT, &once, NULL);
    fputs(has_brackets ? BRACKETED_PASTE_ON : "", output);
    *line = readline(marker);
    fprintf(output, "%s%s", has_brackets ? BRACKETED_PASTE_OFF : "", *line ? "" : "\n");
    fflush(output);
    sigaction(SIGINT, &before, NULL);
    if (*line && **line)
        add_history(*line);
    return editor.ok;
}

/* A Ctrl-D that was typed ahead arrives as itself, or as NUL. */
static bool read_typed_line(char **line, quern_error *error) {
    struct buffer text = {0};
    bool ok;
    for (int key; (ok = keyboard_read(&key, error)) && key > 0 && key != '\4';) {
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
    size_t capacity = 0;
    ssize_t size = getline(line, &capacity, stdin);
    if (size < 0) {
        free(*line);
        *line = NULL;
        return feof(stdin) || FAIL_FOR_ERRNO(error, "cannot read standard input");
    }
    if (!text_check_no_nul(*line, (size_t)size, "standard input", error))
        return false;
    size -= size > 0 && (*line)[size - 1] == '\n';
    size -= size > 0 && (*line)[size - 1] == '\r';
    (*line)[size] = '\0';
    return true;
}

static bool read_line(const struct line_input *input, bool is_first, char **line,
                      quern_error *error) {
    const char *marker = is_first ? "> " : "  ";
    if (!isatty(STDIN_FILENO))
        return read_piped_line(line, error);
    FILE *output = isatty(STDOUT_FILENO) ? stdout : stderr;
    if (input->plain || !isatty(fileno(output))) {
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
