/* Downloads one file, resuming where it can, and checks it. */
#include "hub/client.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>

char *hub_file_url(const struct hub_repo *repo, const char *path, quern_error *error) {
    struct buffer escaped = {0};
    bool ok = true;
    while (ok && *path) {
        int length = (int)strcspn(path, "/");
        char *part = curl_easy_escape(repo->client->curl, path, length);
        ok = (part || FAIL_FOR_MEMORY(error)) && buffer_append_string(&escaped, "/", error) &&
             buffer_append_string(&escaped, part, error);
        curl_free(part);
        path += length + (path[length] == '/');
    }
    char *url = ok ? mem_format(error, "%s%s/resolve/%s%s", repo->client->endpoint, repo->name,
                                repo->commit, escaped.data)
                   : NULL;
    buffer_free(&escaped);
    return url;
}

/* Git hashes a small file with a header. */
static bool check_hash(const struct sink *sink, bool *matches) {
    /* NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): a download always has its file */
    bool large = strlen(sink->file->hash) == SHA256_DIGITS;
    char chunk[65536];
    int header = snprintf(chunk, sizeof chunk, "blob %" PRIu64, sink->size) + 1;
    EVP_MD_CTX *state = EVP_MD_CTX_new();
    bool ok = state && EVP_DigestInit(state, large ? EVP_sha256() : EVP_sha1()) &&
              EVP_DigestUpdate(state, chunk, large ? 0 : (size_t)header);
    for (uint64_t done = 0;
         ok && done < sink->size && hub_may_continue(sink->repo->watcher, NULL);) {
        ptrdiff_t count = os_read_at(sink->stream, done, chunk, sizeof chunk);
        ok = count > 0 && EVP_DigestUpdate(state, chunk, (size_t)count);
        done += (uint64_t)count;
        if (ok && large)
            report_progress(sink->repo->reporter, "checking", done, sink->size);
    }
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    ok = ok && EVP_DigestFinal(state, digest, &size);
    EVP_MD_CTX_free(state);
    char hex[2 * EVP_MAX_MD_SIZE + 1] = "";
    for (size_t i = 0; i < size; i++)
        snprintf(hex + 2 * i, 3, "%02x", digest[i]);
    *matches = !strcmp(hex, sink->file->hash);
    return hub_may_continue(sink->repo->watcher, sink->error) &&
           (ok || FAIL_FOR_ERRNO(sink->error, "cannot check the download"));
}

static bool check_room(const struct sink *sink) {
    uint64_t needed = sink->limit - sink->size, room = os_free_space(sink->stream);
    return needed <= room ||
           FAIL(sink->error, "it needs %.1f GB, and the cache's disk has %.1f GB free; see HF_HOME",
                (double)needed / 1e9, (double)room / 1e9);
}

static bool complete_and_check(struct hub_client *client, const char *url, struct sink *sink) {
    bool resumed = sink->size > 0;
    if (sink->size < sink->limit && !(check_room(sink) && hub_ask(client, url, sink, true)))
        return false;
    bool matches;
    if (!check_hash(sink, &matches))
        return false;
    if (matches)
        return os_sync(sink->stream) || sink_cannot_store(sink);
    if (!sink_empty(sink))
        return false;
    /* What an earlier run left may be to blame. */
    return resumed ? complete_and_check(client, url, sink)
                   : FAIL(sink->error, "the download does not match its checksum; try again");
}

bool hub_client_download(const struct hub_repo *repo, const struct hub_file *file,
                         const char *partial, quern_error *error) {
    struct sink sink = {.file = file, .limit = file->size, .repo = repo, .error = error};
    if (!(sink.stream = os_open(partial, OS_APPEND)))
        return FAIL_FOR_ERRNO(error, "cannot write %s", partial);
    setvbuf(sink.stream, NULL, _IONBF, 0);
    fseek(sink.stream, 0, SEEK_END);
    sink.size = os_position(sink.stream);
    char *url = hub_file_url(repo, file->path, error);
    bool ok = url && complete_and_check(repo->client, url, &sink);
    if (!ok && !sink.size)
        remove(partial);
    fclose(sink.stream);
    free(url);
    return ok;
}
