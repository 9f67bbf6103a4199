#include "catalog/catalog.h"
#include "cli/args/command.h"
#include "cli/terminal/report.h"
#include "cli/terminal/table.h"

#include <stdio.h>

struct list_settings {
    struct catalog_options catalog;
    bool shows_paths;
};

#define SETTING(field) FIELD(struct list_settings, field)

static const struct option options[] = {
    {OPTION("--models-dir", "FOLDER", "list the models there too"), SETTING(catalog.folder),
     .variables = "MODELS_DIR"},
    {OPTION("--models-preset", "FILE", "and those of this INI file"), SETTING(catalog.preset),
     .variables = "MODELS_PRESET"},
    {OPTION("--paths", NULL, "show where each model is"), SETTING(shows_paths)},
    {0}};

static bool add_row(struct table *table, const struct catalog_entry *entry, bool shows_paths,
                    quern_error *error) {
    if (entry->refusal)
        print_warning("%s cannot run: %s", entry->name, entry->refusal);
    char size[64];
    snprintf(size, sizeof size, "%s%s%s", describe_size(entry->bytes).text,
             entry->mmproj ? " + mmproj" : "", entry->mtp ? " + mtp" : "");
    return table_add(table, entry->name, error) &&
           (entry->mmproj || entry->mtp ? table_add(table, size, error)
                                        : table_add_size(table, entry->bytes, error)) &&
           table_add(table, catalog_origin_name(entry->origin), error) &&
           (!shows_paths || table_add(table, entry->source, error));
}

static enum status run(void *argument, quern_error *error) {
    struct list_settings *settings = argument;
    settings->catalog.reporter = terminal_reporter;
    struct catalog catalog = {0};
    struct table table = {
        .headings = {"name", "size", "source", settings->shows_paths ? "path" : NULL}};
    bool ok = catalog_scan(&catalog, &settings->catalog, error);
    for (size_t i = 0; ok && i < catalog.count; i++)
        ok = catalog.entries[i].is_hidden ||
             add_row(&table, &catalog.entries[i], settings->shows_paths, error);
    if (ok)
        table_print(&table);
    if (ok && !catalog.count)
        print_note("there are no models yet: `quern pull owner/repo` downloads one");
    table_free(&table);
    catalog_free(&catalog);
    return status_of(ok);
}

COMMAND(list, "ls", "list the models on this machine");
