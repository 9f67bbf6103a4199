#include "catalog/downloader.h"

#include "base/c_locale.h"
#include "base/memory.h"
#include "hub/removal.h"
#include "model/hf/folder.h"
#include "os/clock.h"

#include <stdio.h>

#define WAIT_SECONDS 0.1

static void set_state(struct download *download, enum download_state state) {
    struct downloader *downloader = download->downloader;
    download->state = state;
    download->changed = ++downloader->changes;
    os_wake(&downloader->changed);
}

/* The three texts share the block of the first. */
static bool add_file(struct download *download, const struct hub_transfer *transfer) {
    if (!mem_reserve(&download->files, &download->file_capacity, download->file_count + 1,
                     sizeof *download->files, NULL))
        return false;
    struct hub_transfer file = *transfer;
    char *texts = mem_format(NULL, "%s%c%s%c%s", file.commit, 0, file.hash, 0, file.path);
    if (!texts)
        return false;
    file.commit = texts;
    file.hash = file.commit + strlen(transfer->commit) + 1;
    file.path = file.hash + strlen(transfer->hash) + 1;
    download->files[download->file_count++] = file;
    return true;
}

static void note_progress(void *user, const struct hub_transfer *transfer) {
    struct download *download = user;
    os_lock(&download->downloader->lock);
    size_t i = 0;
    while (i < download->file_count && strcmp(download->files[i].path, transfer->path) != 0)
        i++;
    if (i == download->file_count && !add_file(download, transfer))
        download->watcher.stops = download->lacks_memory = true;
    else if (transfer->done)
        download->files[i].done = transfer->done;
    /* Followers look again soon enough, so progress alone wakes nobody. */
    download->changed = ++download->downloader->changes;
    if (download->state == DOWNLOAD_CHOOSING && download->file_count)
        set_state(download, DOWNLOAD_RUNNING);
    os_unlock(&download->downloader->lock);
}

static void *run_download(void *argument) {
    struct download *download = argument;
    struct hub_request request = {.name = download->name,
                                  .accepts = hf_check_settings,
                                  .sidecars = download->sidecars,
                                  .only_downloads = true,
                                  .watcher = &download->watcher};
    quern_error error = {0};
    char *path = hub_fetch(&request, &error);
    os_lock(&download->downloader->lock);
    bool is_paused = !path && download->watcher.stops && !download->lacks_memory;
    bool ok = path && download->on_finished(download->user, &error);
    if (download->lacks_memory)
        error_shortage(&error, "out of memory");
    download->error = error;
    download->is_resumable = !path && download->file_count;
    set_state(download, ok ? DOWNLOAD_FINISHED : is_paused ? DOWNLOAD_PAUSED : DOWNLOAD_FAILED);
    os_unlock(&download->downloader->lock);
    free(path);
    return NULL;
}

/* It must not be active. Its thread then needs the lock no more. */
static void forget(struct download *download) {
    if (download->state != DOWNLOAD_NONE)
        os_thread_join(download->thread);
    for (size_t i = 0; i < download->file_count; i++)
        free((char *)download->files[i].commit);
    free(download->files);
    memset(download, 0, sizeof *download);
}

struct download *downloader_find(struct downloader *downloader, const char *name) {
    for (size_t i = 0; i < MAX_KNOWN_DOWNLOADS; i++) {
        struct download *download = &downloader->downloads[i];
        if ((download_is_active(download) || download->is_resumable) &&
            equal_in_any_case(download->name, hub_without_address(name)))
            return download;
    }
    return NULL;
}

/* That of the download which ended first, and one that can be resumed only if there is no other. */
static struct download *find_place(struct downloader *downloader) {
    struct download *best = NULL;
    size_t running = 0;
    for (size_t i = 0; i < MAX_KNOWN_DOWNLOADS; i++) {
        struct download *place = &downloader->downloads[i];
        running += download_is_active(place);
        if (!download_is_active(place) && !place->followers &&
            (!best || (place->is_resumable == best->is_resumable ? place->changed < best->changed
                                                                 : best->is_resumable)))
            best = place;
    }
    return running < MAX_RUNNING_DOWNLOADS ? best : NULL;
}

struct download *downloader_start(struct downloader *downloader, const char *name,
                                  unsigned sidecars,
                                  bool (*on_finished)(void *user, quern_error *error), void *user,
                                  quern_error *error) {
    struct download *download = downloader->is_closed ? NULL : find_place(downloader);
    if (!download) {
        if (downloader->is_closed)
            error_set(error, "the server is stopping");
        else
            error_set(error, "the limit of %d downloads at once has been reached",
                      MAX_RUNNING_DOWNLOADS);
        return NULL;
    }
    struct download *earlier = downloader_find(downloader, name);
    if (earlier)
        earlier->is_resumable = false;
    forget(download);
    snprintf(download->name, sizeof download->name, "%s", hub_without_address(name));
    download->sidecars = sidecars;
    download->downloader = downloader;
    download->watcher.progress = note_progress;
    download->watcher.user = download;
    download->on_finished = on_finished;
    download->user = user;
    int fault = os_thread_start(&download->thread, run_download, download);
    if (fault) {
        error_set(error, "cannot start a thread: %s", strerror(fault));
        return NULL;
    }
    set_state(download, DOWNLOAD_CHOOSING);
    return download;
}

void downloader_wait(struct downloader *downloader) {
    os_wait_until(&downloader->changed, &downloader->lock, clock_seconds() + WAIT_SECONDS);
}

void download_unfollow(struct download *download) {
    if (!--download->followers && !download->is_detached)
        download->watcher.stops = true;
}

void download_pause(struct download *download) {
    download->watcher.stops = true;
    download->followers++;
    while (download_is_active(download))
        downloader_wait(download->downloader);
    download->followers--;
}

bool download_discard(struct download *download, quern_error *error) {
    download_pause(download);
    if (!download->is_resumable)
        return true;
    if (!hub_discard(download->name, download->files, download->file_count, error))
        return false;
    download->is_resumable = false;
    download->is_discarded = true;
    set_state(download, download->state);
    return true;
}

void downloader_close(struct downloader *downloader) {
    os_lock(&downloader->lock);
    downloader->is_closed = true;
    for (size_t i = 0; i < MAX_KNOWN_DOWNLOADS; i++)
        downloader->downloads[i].watcher.stops = true;
    os_unlock(&downloader->lock);
}

void downloader_free(struct downloader *downloader) {
    os_lock(&downloader->lock);
    for (size_t i = 0; i < MAX_KNOWN_DOWNLOADS; i++) {
        download_pause(&downloader->downloads[i]);
        forget(&downloader->downloads[i]);
    }
    os_unlock(&downloader->lock);
}
