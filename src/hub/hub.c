#include "hub/hub.h"

#include "base/c_locale.h"
#include "hub/repo.h"

#include <string.h>

bool hub_is_offline(void) {
    const char *value = hub_setting("HF_HUB_OFFLINE");
    return value && (!strcmp(value, "1") || equal_in_any_case(value, "on") ||
                     equal_in_any_case(value, "yes") || equal_in_any_case(value, "true"));
}

static char *model_path(struct hub_repo *repo, const struct hub_request *request,
                        quern_error *error) {
    const char *tag = strchr(hub_without_address(request->name), ':');
    tag = tag && strcmp(tag, ":latest") ? tag + 1 : NULL;
    const char *file = hub_get_model(repo, request, tag, error);
    char path[OS_PATH_SIZE];
    return file && hub_cache_path(repo, file, path, error) ? mem_format(error, "%s", path) : NULL;
}

/* Takes over `cached`, the path of what the cache can offer, which may be NULL. */
static char *fetch_online(struct hub_repo *repo, const struct hub_request *request, char *cached,
                          quern_error *error) {
    quern_error cause;
    /* A preview must not hide the weights of an earlier commit from offline runs. */
    bool advances = !request->preview || !repo->file_count;
    hub_forget_files(repo);
    repo->client = hub_client_new(repo->watcher, &cause);
    if (!repo->client || !hub_client_list(repo, !cached, &cause)) {
        if (cached)
            report_warning(repo->reporter, "using the cached %s: %s", cached, cause.message);
        else
            error_copy(error, &cause);
        return cached;
    }
    free(cached);
    char *path = model_path(repo, request, error);
    advances &= !request->preview || !request->preview->size;
    if (!path || !advances || hub_cache_advance(repo, &cause))
        return path;
    if (request->only_downloads) {
        error_copy(error, &cause);
        free(path);
        return NULL;
    }
    /* A cache that is read-only still serves what it has. */
    report_warning(repo->reporter, "%s", cause.message);
    return path;
}

static char *fetch(const struct hub_request *request, bool cache_only, quern_error *error) {
    struct hub_repo repo = {.reporter = request->reporter, .watcher = request->watcher};
    if (!hub_name_repo(&repo, request->name, error))
        return NULL;
    char *path = NULL;
    if (hub_cache_locate(&repo, error)) {
        path = !request->only_downloads && hub_cache_list(&repo, error)
                   ? model_path(&repo, request, error)
                   : NULL;
        if (!cache_only)
            path = fetch_online(&repo, request, path, error);
        else if (!path && hub_is_offline())
            error_prefix(error, "HF_HUB_OFFLINE is set, so only the cache was searched");
        else if (path && !request->file && hub_name_ends_with(path, ".gguf"))
            report_warning(repo.reporter, "offline, so using the cached %s", path);
    }
    if (!path)
        error_prefix(error, "%s", repo.name);
    hub_client_free(repo.client);
    hub_forget_files(&repo);
    return path;
}

char *hub_fetch(const struct hub_request *request, quern_error *error) {
    return fetch(request, hub_is_offline() && !request->only_downloads, error);
}

char *hub_find_cached(const char *name, const char *file, quern_error *error) {
    return fetch(&(struct hub_request){.name = name, .file = file}, true, error);
}
