/* Asks the hub for a repository's commit and files. */
#include "base/unicode.h"
#include "hub/client.h"

#include <string.h>

enum { MAX_PAGES = 200 };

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
    uint64_t size = json_object_get_uint64(json_member(entry, "size", json_type_int));
    return hub_add_file(repo, path, size, withheld ? "" : hash, error);
}

/* Replaces *url by that of the next page, or NULL. */
static bool read_page(struct hub_repo *repo, char **url, bool patient, quern_error *error) {
    json_object *page = hub_ask_json(repo->client, *url, patient, error);
    bool ok = page && (json_object_is_type(page, json_type_array) ||
                       FAIL(error, "the hub's list of files is not a list"));
    for (size_t i = 0; ok && i < json_object_array_length(page); i++)
        ok = add_listed_file(repo, json_object_array_get_idx(page, i), error);
    json_object_put(page);
    free(*url);
    *url = NULL;
    const char *links = hub_answer_header(repo->client, "Link"),
               *end = strstr(links, ">; rel=\"next\"");
    const char *start =
        end ? slice_find_last((struct slice){links, (size_t)(end - links)}, '<') : NULL;
    if (!ok || !start)
        return ok;
    *url = mem_copy_string(start + 1, (size_t)(end - start - 1), error);
    return *url != NULL;
}

static bool read_commit(struct hub_repo *repo, bool patient, quern_error *error) {
    char *url =
        mem_format(error, "%sapi/models/%s/revision/main", repo->client->endpoint, repo->name);
    json_object *model = hub_ask_json(repo->client, url, patient, error);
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
