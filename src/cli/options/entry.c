#include "cli/options/entry.h"

#include "base/file.h"
#include "catalog/ollama/store.h"
#include "cli/terminal/report.h"

bool find_ollama_model(const char *source, struct catalog_entry *entry, quern_error *error) {
    struct catalog catalog = {0};
    bool ok = path_exists(source) || ollama_add_models(&catalog, NULL, error);
    struct catalog_entry *found = ok ? catalog_find(&catalog, source) : NULL;
    if (found) {
        *entry = *found;
        *found = (struct catalog_entry){0};
    }
    catalog_free(&catalog);
    return ok && (!entry->refusal || FAIL(error, "%s: %s", entry->name, entry->refusal));
}

void use_found_sidecars(const struct catalog_entry *entry, quern_model_options *options) {
    if (entry->mmproj && !options->mmproj) {
        options->mmproj = entry->mmproj;
        options->mmproj_is_optional = true;
    }
    if (entry->mtp && !options->mtp) {
        options->mtp = entry->mtp;
        options->mtp_is_optional = true;
    }
}

bool apply_entry(struct option_parser *parser, const struct catalog_entry *entry, size_t fixed,
                 quern_error *error) {
    for (size_t i = 0; i < entry->setting_count; i++) {
        const struct model_setting *setting = &entry->settings[i];
        const struct parsed_option *row = parser_set(parser, setting->key, setting->value, error);
        if (!row)
            return FAIL_IN(error, "the settings of %s", entry->name);
        if (row->option.set && row->option.offset < fixed)
            print_warning("%s in the settings of %s is ignored: it is for the whole server",
                          setting->key, entry->name);
    }
    return true;
}
