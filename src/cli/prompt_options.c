#include "cli/groups.h"

#include "base/file.h"

#include <ctype.h>
#include <string.h>

#define PROMPT(member) FIELD(struct prompt_settings, member)
#define PROMPT_FILE_LIMIT ((size_t)1 << 30)

const struct option prompt_options[] = {
    {"-p --prompt", "TEXT", "the text", PROMPT(text)},
    {"-f --file", "FILE", "a file that holds the text, in UTF-8", PROMPT(file)},
    {"-e --escape", NULL, "expand \\n, \\r, \\t, \\', \\\", \\\\ and \\xNN in -p", PROMPT(escape),
     .negations = "--no-escape", .initial = "on"},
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

bool read_prompt(const struct prompt_settings *settings, bool keep_final_newline,
                 struct buffer *prompt, quern_error *error) {
    if (!buffer_append(prompt, "", 0, error))
        return false;
    if (settings->file) {
        if (!file_read_all(settings->file, PROMPT_FILE_LIMIT, prompt, error))
            return false;
        if (!keep_final_newline && prompt->size && prompt->data[prompt->size - 1] == '\n')
            prompt->data[--prompt->size] = '\0';
        return true;
    }
    for (const char *text = settings->text; text && *text;) {
        char byte = *text;
        text += settings->escape ? read_escaped(text, &byte) : 1;
        if (!buffer_append(prompt, &byte, 1, error))
            return false;
    }
    return true;
}
