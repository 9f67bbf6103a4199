/* Random presets, written in random styles, are read back as they were meant. */
#include "catalog/ini.h"

#include "os/file.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>

#include <cmocka.h>

enum { SEEDS = 500, MAX_SECTIONS = 5, MAX_PAIRS = 6 };

#define PICK(state, choices) (choices)[below(state, COUNT_OF(choices))]

static const char *const names[] = {"*", "a", "owner/repo:Q8_0", "two words", "a=b;#[", "模型"};
static const char *const keys[] = {"c", "n-gpu-layers", "LLAMA_ARG_CTX_SIZE", "_x.1", "m", "hf"};
static const char *const values[] = {"",    "-1",        "a = b",    "{\"a\": [1, \"é\"]}",
                                     "[x]", "C:\\a b\\", "\"q\" | r"};

static size_t below(uint64_t *state, size_t limit) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (size_t)(*state >> 33) % limit;
}

static const char *blanks(uint64_t *state) {
    static const char *const choices[] = {"", "", " ", "\t", "  \t "};
    return PICK(state, choices);
}

/* Perhaps with a comment, and then some lines that say nothing. */
static void end_line(FILE *file, uint64_t *state) {
    static const char *const comments[] = {"", "", "; k = v", "#[s]", ";"};
    static const char *const breaks[] = {"\n", "\r\n", "\r"};
    do {
        fputs(blanks(state), file);
        fputs(PICK(state, comments), file);
        fputs(PICK(state, breaks), file);
    } while (!below(state, 3));
    fputs(blanks(state), file);
}

struct meant_section {
    const char *name;
    const char *values[COUNT_OF(keys)]; /* the last that was given for each key */
};

static void write_section(FILE *file, uint64_t *state, struct meant_section *section) {
    fprintf(file, "[%s", blanks(state));
    fprintf(file, "%s%s]", section->name, blanks(state));
    for (size_t count = below(state, MAX_PAIRS + 1); count--;) {
        size_t key = below(state, COUNT_OF(keys));
        section->values[key] = PICK(state, values);
        end_line(file, state);
        fprintf(file, "%s%s=", keys[key], blanks(state));
        const char *quote = strchr(section->values[key], '"') || below(state, 3) ? "" : "\"";
        if (*quote && below(state, 2))
            section->values[key] = " C#; ";
        fprintf(file, "%s%s%s%s", blanks(state), quote, section->values[key], quote);
    }
}

static bool is_as_meant(const struct ini_section *read, const struct meant_section *meant) {
    size_t given = 0, found = 0;
    for (size_t key = 0; key < COUNT_OF(keys); key++) {
        given += meant->values[key] != NULL;
        for (size_t i = 0; meant->values[key] && i < read->count; i++)
            found += !strcmp(read->pairs[i].key, keys[key]) &&
                     !strcmp(read->pairs[i].value, meant->values[key]);
    }
    return !strcmp(read->name, meant->name) && read->count == given && found == given;
}

static void presets_are_read_as_meant(void **unused) {
    (void)unused;
    char path[OS_PATH_SIZE];
    assert_true(os_create_temporary("quern-ini", path));
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        uint64_t state = seed;
        struct meant_section meant[MAX_SECTIONS] = {0};
        size_t count = below(&state, MAX_SECTIONS + 1), first = below(&state, COUNT_OF(names));
        FILE *file = fopen(path, "wb");
        assert_non_null(file);
        fputs(below(&state, 4) ? "" : "\xef\xbb\xbf", file);
        for (size_t i = 0; i < count; i++) {
            meant[i].name = names[(first + i) % COUNT_OF(names)];
            write_section(file, &state, &meant[i]);
            if (i + 1 < count || below(&state, 2))
                end_line(file, &state);
        }
        assert_int_equal(fclose(file), 0);
        struct ini ini = {0};
        quern_error error = {0};
        bool ok = ini_read(&ini, path, NULL, &error) && ini.count == count;
        for (size_t i = 0; ok && i < count; i++)
            ok = is_as_meant(&ini.sections[i], &meant[i]);
        ini_free(&ini);
        if (!ok)
            fail_msg("seed %d, in %s: %s", (int)seed, path, error.message);
    }
    remove(path);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(presets_are_read_as_meant)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
