#include "catalog/catalog.h"
#include "cli/args/command.h"
#include "cli/terminal/report.h"
#include "cli/terminal/table.h"
#include "hub/removal.h"

#include <stdio.h>

struct rm_settings {
    struct text_list names;
    struct catalog_options catalog;
    bool all_revisions;
};

#define SETTING(field) FIELD(struct rm_settings, field)

static const struct option options[] = {
    {OPTION("NAME", "NAME", "models of the cache, as `quern list` names them"), SETTING(names),
     .required = true},
    {OPTION("--all-revisions", NULL, "remove it from the repository's other revisions too"),
     SETTING(all_revisions)},
    {OPTION("--models-dir", "FOLDER", "refuse to remove what a link there needs"),
     SETTING(catalog.folder), .variables = "MODELS_DIR"},
    {OPTION("--models-preset", "FILE", "or what a model of this INI file needs"),
     SETTING(catalog.preset), .variables = "MODELS_PRESET"},
    {0}};

/* The cache may also hold what the catalog leaves out, such as a model that Quern cannot run. */
static bool remove_model(const struct catalog *catalog, const char *name, bool all_revisions,
                         quern_error *error) {
    const struct catalog_entry *entry = catalog_find(catalog, name);
    if (entry && !catalog_entry_is_removable(entry, name, error))
        return false;
    for (size_t i = 0; entry && i < catalog->count; i++)
        if (!catalog_entry_can_spare(&catalog->entries[i], entry->source, error))
            return FAIL_IN(error, "%.300s is not removed", entry->name);
    struct hub_removal removal = {.name = entry ? entry->name : name,
                                  .all_revisions = all_revisions};
    if (!hub_remove(&removal, error))
        return false;
    printf("removed %s, which freed %s\n", removal.name, describe_size(removal.freed_bytes).text);
    if (removal.kept_bytes)
        print_note("another model or revision needs %s of its files%s",
                   describe_size(removal.kept_bytes).text,
                   all_revisions ? ""
                                 : "; --all-revisions removes it from the other revisions too");
    return true;
}

static enum status run(void *argument, quern_error *error) {
    const struct rm_settings *settings = argument;
    struct catalog catalog = {0};
    bool ok = catalog_scan(&catalog, &settings->catalog, error);
    for (size_t i = 0; ok && i < settings->names.count; i++)
        ok = remove_model(&catalog, settings->names.items[i], settings->all_revisions, error);
    catalog_free(&catalog);
    return status_of(ok);
}

COMMAND(rm, "remove", "remove models from the Hugging Face cache");
