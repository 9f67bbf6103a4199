#include "catalog/catalog.h"

#include "base/c_locale.h"
#include "base/memory.h"

bool catalog_scan(struct catalog *catalog, const struct catalog_options *options,
                  quern_error *error) {
    (void)catalog, (void)options;
    return FAIL(error, "MODEL is missing");
}

void catalog_entry_free(struct catalog_entry *entry) {
    for (size_t i = 0; i < entry->setting_count; i++) {
        free(entry->settings[i].key);
        free(entry->settings[i].value);
    }
    free(entry->settings);
    free(entry->name);
    free(entry->source);
    free(entry->refusal);
}

void catalog_free(struct catalog *catalog) {
    for (size_t i = 0; i < catalog->count; i++)
        catalog_entry_free(&catalog->entries[i]);
    free(catalog->entries);
}

bool catalog_entry_answers_to(const struct catalog_entry *entry, const char *name) {
    return equal_in_any_case(entry->name, name);
}
