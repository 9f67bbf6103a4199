/* Reads the header of a GGUF file on the hub, and no more of the file than that takes. */
#include "hub/client.h"

#include "formats/gguf/gguf.h"

/* Each request asks for a few times what has been needed so far, but never for more than this
 * beyond it. */
enum { MAX_READ_AHEAD = 4 << 20 };

struct remote_file {
    struct hub_client *client;
    char *url;
    uint64_t size;
    struct sink start;
};

static bool fetch(void *source, uint64_t offset, void *data, size_t size, quern_error *error) {
    struct remote_file *file = source;
    uint64_t end = offset + size;
    if (!file || end > file->size)
        return FAIL(error, "this part of the file has not been downloaded");
    if (end > file->start.size) {
        file->start.limit = min_size(file->size, end + min_size(3 * end, MAX_READ_AHEAD));
        file->start.error = error;
        if (!hub_ask(file->client, file->url, &file->start, true))
            return false;
    }
    if (size)
        memcpy(data, file->start.text.data + offset, size);
    return true;
}

static bool read_remote(const struct hub_repo *repo, const struct hub_file *file,
                        struct metadata *meta, struct tensor_store *store, quern_error *error) {
    struct remote_file remote = {.client = repo->client,
                                 .url = hub_file_url(repo, file->path, error),
                                 .size = file->size,
                                 .start = {.range_of = repo->client}};
    struct store_file *stored = remote.url ? store_alloc(store, sizeof *stored, error) : NULL;
    bool ok = stored != NULL;
    if (ok) {
        stored->input = (struct input_file){
            .path = file->path, .size = file->size, .fetch = fetch, .source = &remote};
        ok = gguf_parse(stored, false, meta, store, error);
        stored->input = (struct input_file){.fetch = fetch};
    }
    buffer_free(&remote.start.text);
    free(remote.url);
    return ok;
}

bool hub_read_header(const struct hub_repo *repo, const struct hub_file *file,
                     struct metadata *meta, struct tensor_store *store, quern_error *error) {
    char path[OS_PATH_SIZE];
    if (!hub_cache_path(repo, file->path, path, error))
        return false;
    return repo->client && !path_exists(path) ? read_remote(repo, file, meta, store, error)
                                              : gguf_read_file(path, false, meta, store, error);
}
