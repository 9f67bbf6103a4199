/* Talking to the hub over HTTP. */
#include "formats/hub_repo.h"

#include "base/file.h"
#include "formats/json.h"

#include <curl/curl.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { ATTEMPTS = 4, FIRST_PAUSE_MS = 250, MAX_ANSWER = 64 << 20, MAX_PAGES = 200 };

struct hub_client {
    CURL *curl;
    char *endpoint; /* ends in a slash */
    char *token;    /* or NULL */
    char detail[CURL_ERROR_SIZE];
};

enum outcome { DONE, FAILED, WORTH_RETRYING, CANNOT_RESUME };

/* Where an answer goes: to memory, or with `file` to the end of a partial download. */
struct sink {
    struct buffer text;
    const struct hub_file *file;
    int descriptor;
    uint64_t size, limit;
    const quern_reporter *reporter;
    quern_error *error;
};

static bool cannot_store(const struct sink *sink) {
    return FAIL(sink->error, "cannot write to the cache: %s", strerror(errno));
}

static bool read_token(struct hub_client *client, quern_error *error) {
    static const char blanks[] = " \t\r\n";
    const char *token = hub_setting("HF_TOKEN");
    char path[PATH_MAX];
    struct buffer saved = {0};
    if (!token && hub_home_path("HF_TOKEN_PATH", "token", path, NULL) &&
        file_read_all(path, 65536, &saved, NULL))
        token = saved.data;
    token = token ? token + strspn(token, blanks) : "";
    if (*token)
        client->token = mem_copy_string(token, strcspn(token, blanks), error);
    bool ok = !*token || client->token;
    buffer_free(&saved);
    return ok;
}

static size_t receive(char *data, size_t unit, size_t count, void *user) {
    struct sink *sink = user;
    size_t size = unit * count;
    if (size > sink->limit - sink->size) {
        error_set(sink->error, "the hub sent more than the %" PRIu64 " bytes expected",
                  sink->limit);
        return 0;
    }
    if (!sink->file) {
        sink->size += size;
        return buffer_append(&sink->text, data, size, sink->error) ? size : 0;
    }
    for (size_t done = 0; done < size;) {
        ssize_t written = write(sink->descriptor, data + done, size - done);
        if (written < 0) {
            cannot_store(sink);
            return 0;
        }
        done += (size_t)written;
        sink->size += (size_t)written;
    }
    report_progress(sink->reporter, basename(sink->file->path), sink->size, sink->limit);
    return size;
}

static bool start_curl(struct hub_client *client, quern_error *error) {
    CURL *curl = client->curl = curl_easy_init();
    if (!curl)
        return FAIL(error, "libcurl did not start");
    bool secure = !strncmp(client->endpoint, "https:", strlen("https:"));
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, secure ? "https" : "http,https");
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "quern/" QUERN_VERSION);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, client->detail);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L << 10);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    /* libcurl keeps the token from any other host that a redirect names. */
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, 10L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    if (hub_setting("SSL_CERT_FILE"))
        curl_easy_setopt(curl, CURLOPT_CAINFO, hub_setting("SSL_CERT_FILE"));
    return true;
}

struct hub_client *hub_client_new(quern_error *error) {
    struct hub_client *client = mem_alloc(1, sizeof *client, error);
    if (!client)
        return NULL;
    const char *endpoint = hub_setting("HF_ENDPOINT");
    endpoint = endpoint ? endpoint : "https://huggingface.co";
    client->endpoint =
        mem_format(error, "%s%s", endpoint, endpoint[strlen(endpoint) - 1] == '/' ? "" : "/");
    if (client->endpoint && read_token(client, error) && start_curl(client, error))
        return client;
    hub_client_free(client);
    return NULL;
}

void hub_client_free(struct hub_client *client) {
    if (!client)
        return;
    curl_easy_cleanup(client->curl);
    free(client->endpoint);
    free(client->token);
    free(client);
}

/* Requests */

static const char *answer_header(const struct hub_client *client, const char *name) {
    struct curl_header *header;
    return curl_easy_header(client->curl, name, 0, CURLH_HEADER, -1, &header) ? "" : header->value;
}

static enum outcome explain_refusal(const struct hub_client *client, quern_error *error) {
    long status = 0;
    curl_easy_getinfo(client->curl, CURLINFO_RESPONSE_CODE, &status);
    const char *code = answer_header(client, "X-Error-Code");
    if (!strcmp(code, "GatedRepo"))
        error_set(error, HUB_GATED);
    else if (!strcmp(code, "EntryNotFound"))
        error_set(error, "the hub has no such file");
    else if (status == 401 || status == 404)
        error_set(error, "no such file here, and no such model on the hub; if it is private, %s",
                  client->token ? "check that HF_TOKEN is valid and may read it" : "set HF_TOKEN");
    else
        error_set(error, "%s %s (HTTP status %ld)", client->endpoint,
                  status == 403 ? "refuses access" : "failed", status);
    if (status == 416)
        return CANNOT_RESUME;
    return status == 408 || status == 429 || status >= 500 ? WORTH_RETRYING : FAILED;
}

static enum outcome request_once(struct hub_client *client, const char *url, struct sink *sink) {
    bool at_hub = !strncmp(url, client->endpoint, strlen(client->endpoint));
    curl_easy_setopt(client->curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(client->curl, CURLOPT_XOAUTH2_BEARER, at_hub ? client->token : NULL);
    curl_easy_setopt(client->curl, CURLOPT_URL, url);
    curl_easy_setopt(client->curl, CURLOPT_WRITEDATA, sink);
    curl_easy_setopt(client->curl, CURLOPT_RESUME_FROM_LARGE, (curl_off_t)sink->size);
    curl_easy_setopt(client->curl, CURLOPT_LOW_SPEED_TIME, sink->file ? 60L : 15L);
    CURLcode code = curl_easy_perform(client->curl);
    if (code == CURLE_OK && sink->file && sink->size < sink->limit)
        code = CURLE_PARTIAL_FILE;
    if (code == CURLE_OK)
        return DONE;
    if (code == CURLE_WRITE_ERROR)
        return FAILED;
    if (code == CURLE_HTTP_RETURNED_ERROR)
        return explain_refusal(client, sink->error);
    error_set(sink->error, "%s %s: %s", sink->size ? "lost the connection to" : "cannot reach",
              client->endpoint, *client->detail ? client->detail : curl_easy_strerror(code));
    return code == CURLE_RANGE_ERROR ? CANNOT_RESUME : WORTH_RETRYING;
}

static bool empty_sink(struct sink *sink) {
    sink->size = sink->text.size = 0;
    return !sink->file || !ftruncate(sink->descriptor, 0) || cannot_store(sink);
}

/* Only attempts that get no further than an earlier one count, so a poor line still finishes. */
static bool request(struct hub_client *client, const char *url, struct sink *sink, int attempts) {
    uint64_t furthest = sink->size;
    for (int failures = 0;;) {
        enum outcome outcome = request_once(client, url, sink);
        if (outcome == DONE || outcome == FAILED)
            return outcome == DONE;
        if (sink->file && sink->size > furthest) {
            furthest = sink->size;
            failures = 0;
        } else if (++failures == attempts) {
            return false;
        } else if (outcome == WORTH_RETRYING) {
            usleep((useconds_t)FIRST_PAUSE_MS * 1000 << (failures - 1));
        }
        if ((outcome == CANNOT_RESUME || !sink->file) && !empty_sink(sink))
            return false;
    }
}

static json_object *request_json(struct hub_client *client, const char *url, bool patient,
                                 quern_error *error) {
    struct sink sink = {.limit = MAX_ANSWER, .error = error};
    json_object *answer = NULL;
    if (url && request(client, url, &sink, patient ? ATTEMPTS : 1) &&
        !(answer = json_parse(sink.text.data, sink.text.size, error)))
        error_prefix(error, "%s does not answer like a model hub", client->endpoint);
    buffer_free(&sink.text);
    return answer;
}

/* Listing */

/* A path from the server must stay inside the snapshot, and be safe to print. */
static bool is_plain_path(const char *path) {
    for (const char *c = path; *c; c++)
        if ((unsigned char)*c < ' ')
            return false;
    for (const char *part = path;; part += strcspn(part, "/") + 1) {
        size_t length = strcspn(part, "/");
        if (length <= 2 && strspn(part, ".") == length)
            return false;
        if (!part[length])
            return true;
    }
}

static bool add_listed_file(struct hub_repo *repo, json_object *entry, quern_error *error) {
    const char *type = json_member_string(entry, "type"), *path = json_member_string(entry, "path");
    if (!type || strcmp(type, "file"))
        return true;
    json_object *lfs = json_member(entry, "lfs", json_type_object);
    const char *hash = json_member_string(lfs ? lfs : entry, "oid");
    bool withheld = hash && *hash == '*'; /* from those who have not passed a model's gate */
    if (!path || !is_plain_path(path) ||
        !(withheld || hub_is_hash(hash, lfs ? SHA256_DIGITS : SHA1_DIGITS)))
        return FAIL(error, "the hub lists a file with an unsafe name or no checksum");
    struct hub_file *file = hub_add_file(repo, path, error);
    if (!file)
        return false;
    file->size = json_object_get_uint64(json_member(entry, "size", json_type_int));
    snprintf(file->hash, sizeof file->hash, "%s", withheld ? "" : hash);
    return true;
}

/* Replaces *url by that of the next page, or NULL. */
static bool read_page(struct hub_repo *repo, char **url, bool patient, quern_error *error) {
    json_object *page = request_json(repo->client, *url, patient, error);
    bool ok = page && (json_object_is_type(page, json_type_array) ||
                       FAIL(error, "the hub's list of files is not a list"));
    for (size_t i = 0; ok && i < json_object_array_length(page); i++)
        ok = add_listed_file(repo, json_object_array_get_idx(page, i), error);
    json_object_put(page);
    free(*url);
    *url = NULL;
    const char *links = answer_header(repo->client, "Link"),
               *end = strstr(links, ">; rel=\"next\"");
    const char *start = end ? memrchr(links, '<', (size_t)(end - links)) : NULL;
    if (!ok || !start)
        return ok;
    *url = mem_copy_string(start + 1, (size_t)(end - start - 1), error);
    return *url != NULL;
}

static bool read_commit(struct hub_repo *repo, bool patient, quern_error *error) {
    char *url =
        mem_format(error, "%sapi/models/%s/revision/main", repo->client->endpoint, repo->name);
    json_object *model = request_json(repo->client, url, patient, error);
    const char *commit = json_member_string(model, "sha");
    bool ok = model && (hub_is_hash(commit, SHA1_DIGITS) ||
                        FAIL(error, "the hub names no commit for the main branch"));
    if (ok)
        memcpy(repo->commit, commit, sizeof repo->commit);
    json_object_put(model);
    free(url);
    return ok;
}

bool hub_client_list(struct hub_repo *repo, bool patient, quern_error *error) {
    if (!read_commit(repo, patient, error))
        return false;
    char *url = mem_format(error, "%sapi/models/%s/tree/%s?recursive=true&expand=false",
                           repo->client->endpoint, repo->name, repo->commit);
    bool ok = url != NULL;
    for (int page = 0; ok && url; page++)
        ok = page < MAX_PAGES ? read_page(repo, &url, patient, error)
                              : FAIL(error, "the hub's list of files does not end");
    free(url);
    return ok;
}

/* Downloading */

static char *file_url(const struct hub_repo *repo, const char *path, quern_error *error) {
    struct buffer escaped = {0};
    bool ok = true;
    while (ok && *path) {
        int length = (int)strcspn(path, "/");
        char *part = curl_easy_escape(repo->client->curl, path, length);
        ok = (part || FAIL(error, "out of memory")) && buffer_append_string(&escaped, "/", error) &&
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
static bool hash_matches(const struct sink *sink) {
    /* NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): a download always has its file */
    bool large = strlen(sink->file->hash) == SHA256_DIGITS;
    char chunk[65536];
    int header = snprintf(chunk, sizeof chunk, "blob %" PRIu64, sink->size) + 1;
    EVP_MD_CTX *state = EVP_MD_CTX_new();
    bool ok = state && EVP_DigestInit(state, large ? EVP_sha256() : EVP_sha1()) &&
              EVP_DigestUpdate(state, chunk, large ? 0 : (size_t)header);
    for (uint64_t done = 0; ok && done < sink->size;) {
        ssize_t count = pread(sink->descriptor, chunk, sizeof chunk, (off_t)done);
        ok = count > 0 && EVP_DigestUpdate(state, chunk, (size_t)count);
        done += (uint64_t)count;
        if (ok && large)
            report_progress(sink->reporter, "checking", done, sink->size);
    }
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    ok = ok && EVP_DigestFinal(state, digest, &size);
    EVP_MD_CTX_free(state);
    char hex[2 * EVP_MAX_MD_SIZE + 1] = "";
    for (size_t i = 0; i < size; i++)
        snprintf(hex + 2 * i, 3, "%02x", digest[i]);
    return ok && !strcmp(hex, sink->file->hash);
}

static bool check_room(const struct sink *sink) {
    struct statvfs disk;
    if (fstatvfs(sink->descriptor, &disk) || !disk.f_blocks)
        return true;
    uint64_t needed = sink->limit - sink->size, room = (uint64_t)disk.f_bfree * disk.f_frsize;
    return needed <= room ||
           FAIL(sink->error, "it needs %.1f GB, and the cache's disk has %.1f GB free; see HF_HOME",
                (double)needed / 1e9, (double)room / 1e9);
}

static bool complete_and_check(struct hub_client *client, const char *url, struct sink *sink) {
    bool resumed = sink->size > 0;
    if (sink->size < sink->limit && !(check_room(sink) && request(client, url, sink, ATTEMPTS)))
        return false;
    if (hash_matches(sink))
        return !fsync(sink->descriptor) || cannot_store(sink);
    if (!empty_sink(sink))
        return false;
    /* What an earlier run left may be to blame. */
    return resumed ? complete_and_check(client, url, sink)
                   : FAIL(sink->error, "the download does not match its checksum; try again");
}

bool hub_client_download(const struct hub_repo *repo, const struct hub_file *file,
                         const char *partial, quern_error *error) {
    struct sink sink = {
        .file = file, .limit = file->size, .reporter = repo->reporter, .error = error};
    sink.descriptor = open(partial, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (sink.descriptor < 0)
        return FAIL(error, "cannot write %.800s: %s", partial, strerror(errno));
    sink.size = (uint64_t)lseek(sink.descriptor, 0, SEEK_END);
    char *url = file_url(repo, file->path, error);
    bool ok = url && complete_and_check(repo->client, url, &sink);
    if (!ok && !sink.size)
        unlink(partial);
    close(sink.descriptor);
    free(url);
    return ok;
}
