#include "catalog/ini.h"

#include "base/c_locale.h"
#include "base/text_file.h"

#define BLANKS " \t"
#define COMMENT_MARKS ";#"

struct ini_reader {
    struct ini *ini;
    struct ini_section *section; /* NULL before the first */
    const char *path;
    size_t line;
    const quern_reporter *reporter;
    quern_error *error;
};

/* Ends the text at `end`, and returns it without the blanks around it. */
static char *trim(char *text, char *end) {
    while (end > text && strchr(BLANKS, end[-1]))
        end--;
    *end = '\0';
    return text + strspn(text, BLANKS);
}

/* True of a comment, and of the line's end. */
static bool says_nothing(const char *text) {
    return strchr(COMMENT_MARKS, text[strspn(text, BLANKS)]);
}

static bool start_section(struct ini_reader *reader, const char *name) {
    struct ini *ini = reader->ini;
    for (size_t i = 0; i < ini->count; i++) {
        if (strcmp(ini->sections[i].name, name) != 0)
            continue;
        report_warning(reader->reporter,
                       "%.600s: line %zu: [%.200s] replaces the earlier section of that name",
                       reader->path, reader->line, name);
        reader->section = &ini->sections[i];
        reader->section->count = 0;
        return true;
    }
    if (ini->count == INI_MAX_SECTIONS)
        return FAIL(reader->error, "there are more sections than the limit of %d",
                    INI_MAX_SECTIONS);
    if (!mem_reserve(&ini->sections, &ini->capacity, ini->count + 1, sizeof *ini->sections,
                     reader->error))
        return false;
    reader->section = &ini->sections[ini->count++];
    *reader->section = (struct ini_section){.name = name};
    return true;
}

static bool read_heading(struct ini_reader *reader, char *line) {
    char *end = strchr(line, ']');
    if (!end)
        return FAIL(reader->error, "the heading has no ]");
    if (!says_nothing(end + 1))
        return FAIL(reader->error, "only a comment may follow the heading");
    const char *name = trim(line + 1, end);
    return *name ? start_section(reader, name) : FAIL(reader->error, "the heading has no name");
}

static bool add_pair(struct ini_section *section, struct ini_pair pair, quern_error *error) {
    size_t kept = 0;
    for (size_t i = 0; i < section->count; i++)
        if (strcmp(section->pairs[i].key, pair.key) != 0)
            section->pairs[kept++] = section->pairs[i];
    if (kept == INI_MAX_KEYS)
        return FAIL(error, "the section has more keys than the limit of %d", INI_MAX_KEYS);
    if (!mem_reserve(&section->pairs, &section->capacity, kept + 1, sizeof pair, error))
        return false;
    section->pairs[kept] = pair;
    section->count = kept + 1;
    return true;
}

/* Quotes count only if they are around all of the value, and are its only ones. */
static const char *read_value(const struct ini_reader *reader, const char *key, char *text) {
    char *start = text + strspn(text, BLANKS),
         *quote = *start == '"' ? strchr(start + 1, '"') : NULL;
    if (quote && says_nothing(quote + 1)) {
        *quote = '\0';
        return start + 1;
    }
    char *comment = text + strcspn(text, COMMENT_MARKS);
    /* A mark inside a word may not be meant as a comment. */
    if (*comment && (comment == text || !strchr(BLANKS, comment[-1])))
        report_warning(reader->reporter,
                       "%.600s: line %zu: %c starts a comment, which ends the value of %.100s",
                       reader->path, reader->line, *comment, key);
    return trim(text, comment);
}

static bool read_pair(struct ini_reader *reader, char *line) {
    char *end = line;
    while (is_ascii_letter(*end) || *end == '_' ||
           (end > line && (is_ascii_alphanumeric(*end) || *end == '-' || *end == '.')))
        end++;
    char *equals = end + strspn(end, BLANKS);
    if (end == line || *equals != '=')
        return FAIL(reader->error,
                    "expected [NAME] or KEY = VALUE, where KEY is a flag without its dashes");
    *end = '\0';
    struct ini_pair pair = {line, read_value(reader, line, equals + 1)};
    return (reader->section || start_section(reader, "default")) &&
           add_pair(reader->section, pair, reader->error);
}

bool ini_read(struct ini *ini, const char *path, const quern_reporter *reporter,
              quern_error *error) {
    if (!text_file_read(path, INI_MAX_BYTES, &ini->text, error))
        return false;
    struct ini_reader reader = {.ini = ini, .path = path, .reporter = reporter, .error = error};
    for (char *rest = ini->text.data; *rest;) {
        char *line = rest + strspn(rest, BLANKS), *end = line + strcspn(line, "\r\n");
        rest = end + (*end != '\0');
        *end = '\0';
        reader.line++;
        if (!says_nothing(line) &&
            !(*line == '[' ? read_heading(&reader, line) : read_pair(&reader, line)))
            return FAIL_IN(error, "%.600s: line %zu", path, reader.line);
    }
    return true;
}

void ini_free(struct ini *ini) {
    for (size_t i = 0; i < ini->count; i++)
        free(ini->sections[i].pairs);
    free(ini->sections);
    buffer_free(&ini->text);
}
