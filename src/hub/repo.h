/* What the parts of the hub client share: one repository, its files, and its place in the cache. */
#ifndef QUERN_HUB_REPO_H
#define QUERN_HUB_REPO_H

#include "base/file.h"
#include "hub/address.h"
#include "hub/request.h"

enum { SHA1_DIGITS = 40, SHA256_DIGITS = 64 };

#define HUB_PARTIAL_SUFFIX ".incomplete" /* of a blob that is being downloaded */
#define HUB_GATED                                                                                  \
    "the model is gated: accept its terms on its page, and set HF_TOKEN to a token of that "       \
    "account"

/* A sidecar is a file that goes with a model: a draft model, a projector, an adapter and so on.
 * A name such as m-MTP-Q8_0.gguf may mean either. The likeliest models come first. */
enum hub_kind {
    HUB_MODEL,
    HUB_WORD_OF_REPO, /* it has a sidecar's word, but so has the repository's name */
    HUB_WORD_INSIDE,
    HUB_WORD_FIRST,
    HUB_SIDECAR
};

struct hub_file {
    char *path;
    uint64_t size;
    /* Names its blob: SHA-256 for a large file, else git's SHA-1. Empty if the hub withholds it. */
    char hash[SHA256_DIGITS + 1];
    enum hub_kind kind; /* from hub_find_sidecars */
    bool wanted;
};

struct hub_repo {
    char name[2 * HUB_MAX_NAME + 2]; /* owner/repo */
    char commit[SHA1_DIGITS + 1]; /* empty for a folder outside the cache, with the files in it */
    char folder[OS_PATH_SIZE], locks[OS_PATH_SIZE];
    struct hub_file *files;
    size_t file_count, file_capacity;
    struct hub_client *client; /* NULL when the cache alone is used */
    const quern_reporter *reporter;
    struct hub_watcher *watcher;
};

static inline bool hub_may_continue(const struct hub_watcher *watcher, quern_error *error) {
    return !watcher || !watcher->stops || FAIL(error, "the download was stopped");
}

static inline void hub_tell_watcher(const struct hub_repo *repo, const struct hub_file *file,
                                    uint64_t done) {
    struct hub_transfer transfer = {.commit = repo->commit,
                                    .path = file->path,
                                    .hash = file->hash,
                                    .done = done,
                                    .size = file->size};
    if (repo->watcher)
        repo->watcher->progress(repo->watcher->user, &transfer);
}

/* environment.c */

PRINTF_LIKE(3)
bool hub_format_path(char path[OS_PATH_SIZE], quern_error *error, const char *format, ...);
/* An environment variable; NULL if it is unset or empty. */
const char *hub_setting(const char *variable);
/* The path in `variable`, or else `name` in Hugging Face's home folder. */
bool hub_home_path(const char *variable, const char *name, char path[OS_PATH_SIZE],
                   quern_error *error);
bool hub_cache_root(char path[OS_PATH_SIZE], quern_error *error);

/* cache.c */

bool hub_is_hash(const char *text, size_t digits);
bool hub_add_file(struct hub_repo *repo, const char *path, uint64_t size, const char *hash,
                  quern_error *error);
void hub_forget_files(struct hub_repo *repo);

/* Takes owner/repo from a name as users give it. */
bool hub_name_repo(struct hub_repo *repo, const char *name, quern_error *error);
bool hub_cache_locate(struct hub_repo *repo, quern_error *error);
/* Sets the files from what the cache has of the commit. */
bool hub_cache_list_commit(struct hub_repo *repo, quern_error *error);
/* Sets the commit and the files from what the cache has of the main branch. */
bool hub_cache_list(struct hub_repo *repo, quern_error *error);
/* Where a file of the commit is; with "", the commit's folder. */
bool hub_cache_path(const struct hub_repo *repo, const char *file, char path[OS_PATH_SIZE],
                    quern_error *error);
/* Downloads the wanted files that are not there. */
bool hub_cache_fill(const struct hub_repo *repo, quern_error *error);
/* Records the commit as the main branch. */
bool hub_cache_advance(const struct hub_repo *repo, quern_error *error);

/* client.c */

struct hub_client *hub_client_new(const struct hub_watcher *watcher, quern_error *error);
void hub_client_free(struct hub_client *client);

/* listing.c */

/* Sets the commit and the files from the hub. If not `patient`, gives up at the first failure. */
bool hub_client_list(struct hub_repo *repo, bool patient, quern_error *error);

/* download.c */

/* Completes the file at `partial`, which may hold its beginning, and checks its hash. */
bool hub_client_download(const struct hub_repo *repo, const struct hub_file *file,
                         const char *partial, quern_error *error);
/* For the caller to free. */
char *hub_file_url(const struct hub_repo *repo, const char *path, quern_error *error);

/* headers.c */

/* As gguf_read_file. Unless the file is in the cache, its tensors cannot be read. */
bool hub_read_header(const struct hub_repo *repo, const struct hub_file *file,
                     struct metadata *meta, struct tensor_store *store, quern_error *error);

/* names.c */

/* The parts of NAME-00002-of-00003.EXTENSION; all 0 for any other name. */
struct hub_shard {
    size_t stem, number, count; /* `stem` is the length of NAME */
};

/* Bounds on the bits for each weight. */
struct hub_bits {
    int min, max;
};

struct hub_bits hub_bits_of(const char *path);
struct hub_shard hub_shard_of(const char *path);
enum hub_kind hub_kind_of(const struct hub_repo *repo, const char *path);
/* The bit of its kind among hub_sidecar_kinds, or 0. */
unsigned hub_sidecar_of(const char *path);
/* The number in the last word of a GGUF file's name, such as 4 for Q4_K_M; or else 0. */
int hub_named_bits(const char *path);
/* These ignore the case of letters. The first compares two GGUF files' last words. */
bool hub_names_end_alike(const char *one, const char *other);
bool hub_name_has_tag(const char *path, const char *tag);
bool hub_name_ends_with(const char *path, const char *end);

/* sidecars.c */

/* Makes a sidecar of a file on this machine whose header shows that it is one. */
bool hub_judge_header(const struct hub_repo *repo, struct hub_file *file, quern_error *error);
/* Sets the kind of each of the files, which must be sorted. All but GGUF files are sidecars. */
bool hub_find_sidecars(struct hub_repo *repo, quern_error *error);
/* The file of that kind that goes with a GGUF model, or NULL. The files must be sorted. */
struct hub_file *hub_sidecar_for(const struct hub_repo *repo, const char *model, unsigned kind);
/* The same for an MTP head, but *file is NULL unless the model, which must be on this machine, has
 * no head of its own. */
bool hub_find_missing_mtp(const struct hub_repo *repo, const char *model,
                          const struct hub_file **file, quern_error *error);

/* choice.c */

void hub_sort_files(struct hub_repo *repo);
/* Whether the file is a whole model, or the first of shards that are all there. */
bool hub_starts_whole_model(const struct hub_repo *repo, const char *path);
/* As hub_get_model, for files that are sorted and have their kinds. */
const char *hub_choose(struct hub_repo *repo, const struct hub_request *request, const char *tag,
                       quern_error *error);
/* Marks the files of a checkpoint as wanted. Fails unless all its weights are there. */
bool hub_want_checkpoint(struct hub_repo *repo, quern_error *error);
/* Chooses the files of one model and gets them. Returns the file to open, or "" for the folder.
 * `tag` may be NULL. */
const char *hub_get_model(struct hub_repo *repo, const struct hub_request *request, const char *tag,
                          quern_error *error);

#endif
