#include "catalog/ollama/go_template.h"
#include "catalog/ollama/manifest.h"
#include "chat/jinja/value.h"
#include "fuzz.h"

#include <stdio.h>
#include <unistd.h>

enum { MAX_BLOBS = 8 };

static void compile(struct jinja *jinja, void *source) {
    jinja_compile(jinja, slice_of(source));
}

/* Whatever is translated is Jinja, unless it is past one of Jinja's limits. */
static void check_jinja(char *source) {
    struct jinja jinja = {.memory_limit = 256 << 20, .step_limit = 50000000, .error = &fault};
    CHECK(jinja_try(&jinja, compile, source) || fault_mentions("the limit of"));
    jinja_free(&jinja);
}

void fuzz_go_template(struct slice input) {
    char *source = as_string(input), *jinja = go_template_translate(source, &fault);
    if (succeeded(jinja))
        check_jinja(jinja);
    free(jinja);
    free(source);
}

static void check_blob(const char *path) {
    const char *name = path + strlen(scratch_folder());
    CHECK(starts_with(path, scratch_folder()) && starts_with(name, "/blobs/sha256-") &&
          !strpbrk(name + strlen("/blobs/"), "/."));
}

/* The parts are a manifest and then blobs, whose digests count from 0. */
void fuzz_manifest(struct slice input) {
    const char *path = scratch_write("manifest", take_part(&input));
    CHECK(!symlink(".", scratch_path("blobs")));
    for (int i = 0; i < MAX_BLOBS && input.size; i++) {
        char name[80];
        snprintf(name, sizeof name, "sha256-%064d", i);
        scratch_write(name, take_part(&input));
    }
    struct catalog_entry entry = {0};
    succeeded(ollama_read_manifest(scratch_folder(), path, &entry, &fault));
    if (entry.source)
        check_blob(entry.source);
    for (size_t i = 0; i < entry.setting_count; i++)
        if (strcmp(entry.settings[i].key, "lora") == 0)
            check_blob(entry.settings[i].value);
    catalog_entry_free(&entry);
}
