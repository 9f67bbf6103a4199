/* The input is a file for --models-preset. */
#include "catalog/ini.h"
#include "catalog/presets.h"
#include "fuzz.h"
#include "os/process.h"

static void check_round_trip(const struct ini *ini) {
    const char *path = scratch_path("again.ini");
    FILE *file = fopen(path, "wb");
    CHECK(file);
    for (const struct ini_section *each = ini->sections;
         ini->count && each < ini->sections + ini->count; each++) {
        fprintf(file, "[%s]\n", each->name);
        for (size_t i = 0; i < each->count; i++)
            fprintf(file, strchr(each->pairs[i].value, '"') ? "%s = %s\n" : "%s = \"%s\"\n",
                    each->pairs[i].key, each->pairs[i].value);
    }
    struct ini again = {0};
    CHECK(!fclose(file) && ini_read(&again, path, NULL, &fault) && again.count == ini->count);
    for (size_t s = 0; s < ini->count; s++) {
        const struct ini_section *a = &ini->sections[s], *b = &again.sections[s];
        CHECK(!strcmp(a->name, b->name) && a->count == b->count);
        for (size_t i = 0; i < a->count; i++)
            CHECK(!strcmp(a->pairs[i].key, b->pairs[i].key) &&
                  !strcmp(a->pairs[i].value, b->pairs[i].value));
    }
    ini_free(&again);
}

void fuzz_preset(struct slice input) {
    struct catalog_options options = {.preset = scratch_write("models.ini", input)};
    struct ini ini = {0};
    struct catalog catalog = {0};
    CHECK(os_set_variable("LLAMA_CACHE", scratch_folder()) &&
          catalog_add(&catalog, "owner/repo:Q8_0", "m-UD-Q8_0.gguf", ORIGIN_CACHE, &fault));
    catalog.entries->is_from_hub = true;
    if (succeeded(ini_read(&ini, options.preset, NULL, &fault))) {
        check_round_trip(&ini);
        succeeded(presets_apply(&catalog, &options, &fault));
    }
    for (size_t i = 0; i < catalog.count; i++)
        CHECK(catalog_find(&catalog, catalog.entries[i].name) == &catalog.entries[i]);
    catalog_free(&catalog);
    ini_free(&ini);
}
