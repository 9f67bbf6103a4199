/* Downloads into the cache, each on a thread of its own, for a server's clients. */
#ifndef QUERN_CATALOG_DOWNLOADER_H
#define QUERN_CATALOG_DOWNLOADER_H

#include "hub/hub.h"
#include "os/thread.h"

enum { MAX_RUNNING_DOWNLOADS = 8, MAX_KNOWN_DOWNLOADS = 64 };

enum download_state {
    DOWNLOAD_NONE,
    DOWNLOAD_CHOOSING, /* it has yet to learn its files */
    DOWNLOAD_RUNNING,
    DOWNLOAD_FINISHED,
    DOWNLOAD_FAILED,
    DOWNLOAD_PAUSED
};

struct download {
    char name[3 * (HUB_MAX_NAME + 1)]; /* without the hub's address */
    enum download_state state;
    unsigned sidecars;
    struct hub_transfer *files;
    size_t file_count, file_capacity;
    quern_error error;
    uint64_t changed;  /* the downloader's `changes` when this last did */
    size_t followers;  /* it keeps its place while it has any */
    bool is_detached;  /* it goes on when its followers leave */
    bool is_resumable; /* it ended early, and its files are still there */
    bool is_discarded;

    /* The rest is the downloader's own. */
    struct downloader *downloader;
    struct hub_watcher watcher;
    os_thread thread;
    bool lacks_memory;
    bool (*on_finished)(void *user, quern_error *error);
    void *user;
};

/* It is ready when zeroed. Hold the lock to read it, and for every call but downloader_close. */
struct downloader {
    os_mutex lock;
    os_condition changed;
    uint64_t changes;
    bool is_closed;
    struct download downloads[MAX_KNOWN_DOWNLOADS];
};

static inline bool download_is_active(const struct download *download) {
    return download->state == DOWNLOAD_CHOOSING || download->state == DOWNLOAD_RUNNING;
}

/* The one of that name that is active or resumable, or NULL. */
struct download *downloader_find(struct downloader *downloader, const char *name);

/* `name` must pass hub_is_name, and have no active download. `on_finished` runs under the lock once
 * the files are there, and before anyone is told. */
struct download *downloader_start(struct downloader *downloader, const char *name,
                                  unsigned sidecars,
                                  bool (*on_finished)(void *user, quern_error *error), void *user,
                                  quern_error *error);
/* Gives up the lock until some download changes, but only for a moment. */
void downloader_wait(struct downloader *downloader);
/* A download that is not detached pauses when its last follower leaves. */
void download_unfollow(struct download *download);
/* Waits until it has stopped. */
void download_pause(struct download *download);
/* Pauses it, and removes what it has left unfinished. */
bool download_discard(struct download *download, quern_error *error);

/* Pauses all downloads, and refuses new ones. */
void downloader_close(struct downloader *downloader);
/* After that, and once nothing follows any download. */
void downloader_free(struct downloader *downloader);

#endif
