/* A model's manifest is the file manifests/HOST/NAMESPACE/MODEL/TAG. */
#include "catalog/ollama/store.h"

#include "base/c_locale.h"
#include "base/file.h"
#include "catalog/ollama/manifest.h"
#include "catalog/ollama/names.h"

#include <errno.h>

#define SERVICE_STORE "/usr/share/ollama/.ollama/models"

enum { NAME_PARTS = 4 };

struct store_walk {
    struct catalog *catalog;
    const char *store;
    const char *parts[NAME_PARTS];
};

/* Ollama passes over any other, such as a file manager's hidden files. */
static bool is_name_part(const char *part, bool is_host) {
    for (const char *at = part; *at; at++)
        if (!is_ascii_alphanumeric(*at) && *at != '_' &&
            (at == part || !strchr(is_host ? "-.:" : "-.", *at)))
            return false;
    return true;
}

static bool add_model(const struct store_walk *walk, const char *path, quern_error *error) {
    const char *const *parts = walk->parts;
    char *whole = mem_format(error, "%s/%s/%s:%s", parts[0], parts[1], parts[2], parts[3]);
    if (!whole)
        return false;
    const char *name = ollama_short_name(whole);
    bool is_taken = catalog_find_exact(walk->catalog, name);
    struct catalog_entry *entry =
        is_taken ? NULL : catalog_add(walk->catalog, name, path, ORIGIN_OLLAMA, error);
    free(whole);
    if (!entry)
        return is_taken;
    quern_error cause = {0};
    return ollama_read_manifest(walk->store, path, entry, &cause) ||
           (may_pass_over(&cause, error) &&
            (entry->refusal = mem_format(error, "%s", cause.message)));
}

static bool walk_folder(struct store_walk *walk, const char *folder, size_t depth,
                        quern_error *error) {
    struct os_listing listing;
    bool ok = os_list_folder(folder, &listing) || errno != ENOMEM || FAIL_FOR_MEMORY(error);
    for (size_t i = 0; ok && i < listing.count; i++) {
        if (!is_name_part(walk->parts[depth] = listing.names[i], depth == 0))
            continue;
        char *path = mem_format(error, "%s/%s", folder, listing.names[i]);
        ok =
            path && (depth + 1 < NAME_PARTS ? walk_folder(walk, path, depth + 1, error)
                                            : path_is_folder(path) || add_model(walk, path, error));
        free(path);
    }
    os_listing_free(&listing);
    return ok;
}

/* The paths are absolute, so that a blob that has gone is never taken for a name on the hub. */
static bool add_store(struct catalog *catalog, const char *folder, const quern_reporter *reporter,
                      quern_error *error) {
    char *store = os_resolve_path(folder);
    if (!store && errno == EACCES)
        report_warning(reporter, "Ollama's models in %s are left out: permission denied", folder);
    if (!store)
        return errno != ENOMEM || FAIL_FOR_MEMORY(error);
    char *manifests = mem_format(error, "%s/manifests", store);
    bool ok = manifests && walk_folder(&(struct store_walk){.catalog = catalog, .store = store},
                                       manifests, 0, error);
    free(manifests);
    free(store);
    return ok;
}

bool ollama_add_models(struct catalog *catalog, const quern_reporter *reporter,
                       quern_error *error) {
    const char *chosen = getenv("OLLAMA_MODELS"), *home = getenv("HOME");
    if (chosen && *chosen)
        return add_store(catalog, chosen, reporter, error);
    char *own = mem_format(error, "%s/.ollama/models", home ? home : "");
    bool ok = own && add_store(catalog, own, reporter, error) &&
              add_store(catalog, SERVICE_STORE, reporter, error);
    free(own);
    return ok;
}
