#include "cli/options/groups.h"

#include "base/file.h"
#include "base/text_file.h"
#include "base/unicode.h"
#include "cli/args/words.h"
#include "cli/terminal/piped_input.h"
#include "os/terminal.h"

#include <ctype.h>
#include <string.h>

#define PROMPT(field) FIELD(struct prompt_settings, field)

const struct option text_options[] = {
    {OPTION("-p --prompt", "TEXT", "the text"), PROMPT(text)},
    {OPTION("-f --file", "FILE", "a file that holds the text, or the rest of it, in UTF-8"),
     PROMPT(file)},
    {OPTION("-bf --binary-file", "FILE", "a file whose bytes are the text, exactly"),
     PROMPT(binary_file)},
    {0}};

const struct option prompt_options[] = {
    {.group = text_options},
    {OPTION("-e --escape", NULL, "expand \\n, \\r, \\t, \\', \\\", \\\\ and \\xNN in -p"),
     PROMPT(escape), .negations = "--no-escape", .initial = "on"},
    {0}};

/* Reads one byte, or the escape that stands for it. Returns how much of `text` that was. */
static size_t read_escaped(const char *text, char *byte) {
    static const char letters[] = "nrt'\"\\", meanings[] = "\n\r\t'\"\\";
    *byte = text[0];
    if (text[0] != '\\' || !text[1])
        return 1;
    const char *letter = strchr(letters, text[1]);
    if (letter) {
        *byte = meanings[letter - letters];
        return 2;
    }
    if (text[1] != 'x' || !isxdigit((unsigned char)text[2]) || !isxdigit((unsigned char)text[3]))
        return 1;
    *byte = (char)strtol((char[]){text[2], text[3], '\0'}, NULL, 16);
    return 4;
}

void expand_escapes(struct buffer *text) {
    size_t size = 0;
    for (size_t i = 0; i < text->size; size++) {
        char byte;
        i += read_escaped(text->data + i, &byte);
        text->data[size] = byte;
    }
    text->data[text->size = size] = '\0';
}

/* Only a warning, since texts for calibration hold stray bytes on purpose. */
static void warn_unless_utf8(const struct buffer *text, const char *path) {
    for (size_t at = 0, line = 1; at < text->size;) {
        struct character character = character_at(slice_of_buffer(text), at);
        if (character.code <= 0) {
            print_warning("%s is not UTF-8 text at line %zu, and is read as bytes", path, line);
            return;
        }
        line += character.code == '\n';
        at += character.size;
    }
}

/* Removes what an editor adds to a text. */
static bool trim(struct buffer *text, const char *name, bool is_corpus, quern_error *error) {
    if (starts_with(text->data, "\xff\xfe") || starts_with(text->data, "\xfe\xff"))
        return FAIL(error, "%s is UTF-16: save it as UTF-8", name);
    if (!is_corpus)
        text_tidy(text);
    text->size -= text->size && text->data[text->size - 1] == '\n';
    text->data[text->size] = '\0';
    warn_unless_utf8(text, name);
    return true;
}

static bool append_on_new_line(struct buffer *prompt, const struct buffer *text,
                               quern_error *error) {
    bool needs_break = text->size && prompt->size && prompt->data[prompt->size - 1] != '\n';
    return buffer_append(prompt, "\n", needs_break, error) &&
           buffer_append(prompt, text->data, text->size, error);
}

static bool append_file(struct buffer *prompt, const char *path, bool exact, bool is_corpus,
                        quern_error *error) {
    /* Opening /dev/stdin fails for a socket, and leaves a redirected file to be read again. */
    bool is_piped =
        os_input_is_piped() && words_contain("/dev/stdin /dev/fd/0 /proc/self/fd/0", path);
    struct buffer text = {0};
    bool ok =
        is_piped ? read_piped_input(&text, error) : file_read_all(path, PROMPT_LIMIT, &text, error);
    ok = ok && (exact || trim(&text, path, is_corpus, error)) &&
         append_on_new_line(prompt, &text, error);
    buffer_free(&text);
    return ok;
}

bool append_piped_text(struct buffer *prompt, struct buffer *text, quern_error *error) {
    return trim(text, "standard input", false, error) && append_on_new_line(prompt, text, error);
}

bool read_prompt(const struct prompt_settings *settings, bool exact, struct buffer *prompt,
                 quern_error *error) {
    if (!buffer_append_string(prompt, settings->text ? settings->text : "", error))
        return false;
    if (settings->escape)
        expand_escapes(prompt);
    return (!settings->file ||
            append_file(prompt, settings->file, exact, settings->is_corpus, error)) &&
           (!settings->binary_file ||
            append_file(prompt, settings->binary_file, true, false, error));
}

bool read_source(const struct prompt_settings *settings, struct buffer *source,
                 quern_error *error) {
    if (!settings->file)
        return read_prompt(settings, false, source, error);
    if (settings->text)
        print_warning("the text '%.20s' is ignored: %s is read in its place", settings->text,
                      settings->file);
    return read_prompt(&(struct prompt_settings){.file = settings->file}, false, source, error) &&
           (source->size || FAIL(error, "%s is empty", settings->file)) &&
           text_check_no_nul(source->data, source->size, settings->file, error);
}

void list_tokens(const quern_tokenizer *tokenizer, const quern_token *tokens, size_t count) {
    for (size_t i = 0, size; i < count; i++) {
        const char *text = quern_token_text(tokenizer, tokens[i], &size);
        print_note("%6d -> '%.*s'", tokens[i], (int)size, text);
    }
}
