#include "hub/hub.h"

#include "base/c_locale.h"
#include "hub/repo.h"
#include "os/text.h"

#include <string.h>

/* The length of the owner, repository or tag that starts `text`; 0 if the hub would refuse it. */
static size_t word_length(const char *text) {
    size_t length = strspn(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
                                 "0123456789_-.");
    bool valid = length <= HUB_MAX_NAME && !strchr("-.", text[0]) &&
                 !os_find_bytes(text, length, "--", 2) && !os_find_bytes(text, length, "..", 2);
    return valid ? length : 0;
}

/* The length of owner/repo in owner/repo[:QUANT], or 0. */
static size_t name_length(const char *source) {
    size_t owner = word_length(source);
    if (!owner || source[owner] != '/' || !word_length(source + owner + 1))
        return 0;
    size_t length = owner + 1 + word_length(source + owner + 1);
    size_t tag = source[length] == ':' ? word_length(source + length + 1) : 0;
    return source[tag ? length + 1 + tag : length] ? 0 : length;
}

static const char *skip(const char *text, const char *prefix) {
    return starts_with(text, prefix) ? text + strlen(prefix) : text;
}

/* Model pages show the name after the hub's address, and people copy both. */
static const char *without_address(const char *source) {
    const char *host = skip(source, "https://");
    const char *name = skip(skip(host, "hf.co/"), "huggingface.co/");
    return name == host ? source : name;
}

bool hub_is_name(const char *source) {
    source = without_address(source);
    /* models/typo.gguf is a missing file, and no business of the hub's. */
    const char *extension = strrchr(source, '.');
    return name_length(source) && !(extension && !strcmp(extension, ".gguf"));
}

static bool is_offline(void) {
    const char *value = hub_setting("HF_HUB_OFFLINE");
    return value && (!strcmp(value, "1") || equal_in_any_case(value, "on") ||
                     equal_in_any_case(value, "yes") || equal_in_any_case(value, "true"));
}

static void forget_files(struct hub_repo *repo) {
    while (repo->file_count)
        free(repo->files[--repo->file_count].path);
}

static char *model_path(struct hub_repo *repo, const struct hub_request *request,
                        quern_error *error) {
    const char *tag = strchr(without_address(request->name), ':');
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
    forget_files(repo);
    repo->client = hub_client_new(&cause);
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
    /* A cache that is read-only still serves what it has. */
    if (path && advances && !hub_cache_advance(repo, &cause))
        report_warning(repo->reporter, "%s", cause.message);
    return path;
}

char *hub_fetch(const struct hub_request *request, quern_error *error) {
    const char *name = without_address(request->name);
    size_t length = name_length(name);
    if (!length) {
        error_set(error,
                  "\"%.200s\" is not a hub name, which has the form owner/repo[:QUANT]; "
                  "--hf-file chooses a file there",
                  request->name);
        return NULL;
    }
    struct hub_repo repo = {.reporter = request->reporter};
    memcpy(repo.name, name, length);
    char *path = NULL;
    if (hub_cache_locate(&repo, error)) {
        path = hub_cache_list(&repo, error) ? model_path(&repo, request, error) : NULL;
        if (!is_offline())
            path = fetch_online(&repo, request, path, error);
        else if (!path)
            error_prefix(error, "HF_HUB_OFFLINE is set, so only the cache was searched");
        else if (!request->file && hub_name_ends_with(path, ".gguf"))
            report_warning(repo.reporter, "offline, so using the cached %s", path);
    }
    if (!path)
        error_prefix(error, "%s", repo.name);
    hub_client_free(repo.client);
    forget_files(&repo);
    free(repo.files);
    return path;
}
