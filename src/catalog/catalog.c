#include "catalog/catalog.h"

#include "base/file.h"
#include "catalog/ollama/store.h"
#include "catalog/presets.h"
#include "hub/inventory.h"
#include "model/hf/folder.h"

struct source_scan {
    struct catalog *catalog;
    enum model_origin origin;
    const quern_reporter *reporter;
};

/* The cache holds other programs' models too, so only in --models-dir is one that Quern cannot run
 * worth a warning. */
static bool add_local_model(void *user, const struct local_model *model, quern_error *error) {
    const struct source_scan *scan = user;
    quern_error cause = {0};
    if (model->is_checkpoint && !hf_check_settings(model->path, &cause)) {
        if (scan->origin == ORIGIN_FOLDER && !cause.out_of_memory)
            report_warning(scan->reporter, "%s is left out: %s", model->name, cause.message);
        return may_pass_over(&cause, error);
    }
    const struct catalog_entry *rival = catalog_find_exact(scan->catalog, model->name);
    if (rival) {
        report_warning(scan->reporter, "%s is left out: %s is called %s too", model->path,
                       rival->source, model->name);
        return true;
    }
    struct catalog_entry *entry =
        catalog_add(scan->catalog, model->name, model->path, scan->origin, error);
    if (!entry)
        return false;
    entry->bytes = model->size;
    entry->modified = model->modified;
    entry->sidecars = model->sidecars;
    entry->is_from_hub = scan->origin == ORIGIN_CACHE;
    entry->is_default = model->is_default;
    return catalog_entry_set_sidecars(entry, model->projector, model->mtp, error);
}

/* The paths are absolute, so that one whose file has gone is never taken for a name on the hub. */
static bool add_folder(struct catalog *catalog, const struct catalog_options *options,
                       quern_error *error) {
    struct source_scan scan = {
        .catalog = catalog, .origin = ORIGIN_FOLDER, .reporter = &options->reporter};
    char *folder = os_resolve_path(options->folder);
    bool ok = folder
                  ? hub_list_folder(folder, &(struct local_visitor){add_local_model, &scan}, error)
                  : FAIL_FOR_ERRNO(error, "cannot list %s", options->folder);
    free(folder);
    return ok || FAIL_IN(error, "--models-dir");
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const struct catalog_entry *)a)->name, ((const struct catalog_entry *)b)->name);
}

bool catalog_scan(struct catalog *catalog, const struct catalog_options *options,
                  quern_error *error) {
    struct source_scan cache = {
        .catalog = catalog, .origin = ORIGIN_CACHE, .reporter = &options->reporter};
    if ((options->folder && !add_folder(catalog, options, error)) ||
        !hub_list_cache(&(struct local_visitor){add_local_model, &cache}, error) ||
        !ollama_add_models(catalog, &options->reporter, error) ||
        (options->preset && !presets_apply(catalog, options, error)))
        return false;
    if (catalog->count)
        qsort(catalog->entries, catalog->count, sizeof *catalog->entries, compare_names);
    return true;
}
