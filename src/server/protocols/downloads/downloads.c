/* llama.cpp's POST /models and DELETE /models. */
#include "server/protocols/downloads/downloads.h"

#include "base/file.h"
#include "hub/removal.h"

bool check_downloads_allowed(struct exchange *exchange) {
    if (!exchange->options->allows_downloads)
        refuse(exchange, HTTP_FORBIDDEN,
               "requests may not download or delete models: use `quern pull` and `quern rm`, or "
               "start the server with --allow-downloads");
    if (!registry_is_router(exchange->registry))
        refuse(
            exchange, HTTP_UNSUPPORTED,
            "this server has one model: start it with none, and it offers all that it downloads");
    return !is_refused(exchange);
}

static bool rescan(void *registry, quern_error *error) {
    return registry_rescan(registry, error);
}

struct download *follow_download(struct exchange *exchange, const char *name, unsigned sidecars,
                                 bool is_detached) {
    quern_error error;
    struct download *download = downloader_find(exchange->downloader, name);
    if (download && download->watcher.stops) {
        download_pause(download);
        download = downloader_find(exchange->downloader, name);
    }
    if (!download || !download_is_active(download))
        download = downloader_start(exchange->downloader, name, sidecars, rescan,
                                    exchange->registry, &error);
    if (!download) {
        refuse_with(exchange, HTTP_UNAVAILABLE, &error);
        return NULL;
    }
    download->followers++;
    download->is_detached |= is_detached;
    while (download->state == DOWNLOAD_CHOOSING && check_client(exchange))
        downloader_wait(exchange->downloader);
    if (!download->file_count) {
        error = download->error;
        error_prefix(&error, "the model '%s' resolves no file to download", download->name);
        refuse_with(exchange,
                    download->state == DOWNLOAD_PAUSED ? HTTP_UNAVAILABLE : HTTP_BAD_REQUEST,
                    &error);
    }
    if (!is_refused(exchange))
        return download;
    download_unfollow(download);
    return NULL;
}

bool pause_download(struct exchange *exchange, const char *name) {
    os_lock(&exchange->downloader->lock);
    struct download *download = downloader_find(exchange->downloader, name);
    bool is_active = download && download_is_active(download);
    if (is_active)
        download_pause(download);
    os_unlock(&exchange->downloader->lock);
    return is_active;
}

/* Listing */

void put_download_progress(struct json_writer *out, const struct download *download) {
    put(out, ",'progress':{");
    for (const struct hub_transfer *file = download->files;
         file < download->files + download->file_count; file++)
        put(out, ",%s:{'done':%zu,'total':%zu}", file->path, (size_t)file->done,
            (size_t)file->size);
    put(out, "}");
}

void put_sidecars(struct json_writer *out, unsigned sidecars) {
    put(out, ",'sidecars':[");
    for (size_t i = 0; hub_sidecar_kinds[i]; i++)
        if (sidecars >> i & 1)
            put(out, ",%s", hub_sidecar_kinds[i]);
    put(out, "]");
}

static void ignore_model(void *user, const struct model_view *view) {
    (void)user, (void)view;
}

void put_downloads(struct exchange *exchange) {
    for (size_t i = 0; i < MAX_KNOWN_DOWNLOADS; i++) {
        const struct download *download = &exchange->downloader->downloads[i];
        if (!(download_is_active(download) || download->is_resumable) ||
            registry_visit(exchange->registry, download->name, ignore_model, NULL))
            continue;
        put(&exchange->out,
            ",{'id':%s,'object':'model','created':0,'owned_by':'quern','aliases':[],'tags':[],"
            "'source':'cache','can_remove':true",
            download->name);
        put_sidecars(&exchange->out, download->sidecars);
        put(&exchange->out, ",'status':{'value':%s,'args':[]",
            download->is_resumable ? "incomplete" : "downloading");
        put_download_progress(&exchange->out, download);
        put(&exchange->out, "}}");
    }
}

/* Downloading */

static unsigned read_sidecar(struct exchange *exchange, const char *kind) {
    for (size_t i = 0; hub_sidecar_kinds[i]; i++)
        if (!strcmp(kind, hub_sidecar_kinds[i]))
            return 1U << i;
    REFUSE(exchange,
           "'%.100s' is no kind of sidecar: those are mmproj, mtp, dflash, eagle3 and dspark",
           kind);
    return 0;
}

static void check_model_is_idle(void *exchange, const struct model_view *view) {
    if (view->entry->origin != ORIGIN_CACHE && !view->entry->is_from_hub)
        REFUSE(exchange, "the model '%.300s' already exists", view->entry->name);
    if (view->state == MODEL_LOADING || view->state == MODEL_LOADED)
        REFUSE(exchange, "the model '%.300s' is running, unload it first", view->entry->name);
}

void serve_download(struct exchange *exchange) {
    if (!check_downloads_allowed(exchange))
        return;
    required_field(exchange, exchange->body, "model");
    const char *name = text_field(exchange, exchange->body, "model", "");
    if (!hub_is_name(name))
        REFUSE(exchange, "'model' must be a name on the hub, of the form owner/repo[:QUANT]");
    json_object *kinds = typed_field(exchange, exchange->body, "sidecars", json_type_array);
    unsigned sidecars = kinds ? 0 : HUB_USUAL_SIDECARS;
    for (size_t i = 0; i < length_of(kinds); i++)
        sidecars |= read_sidecar(exchange, json_name(item_at(kinds, i)));
    if (is_refused(exchange))
        return;
    os_lock(&exchange->downloader->lock);
    struct download *download = downloader_find(exchange->downloader, name);
    if (download && download_is_active(download))
        REFUSE(exchange, "the model '%s' is already downloading", download->name);
    registry_visit(exchange->registry, name, check_model_is_idle, exchange);
    if (!is_refused(exchange) && (download = follow_download(exchange, name, sidecars, true)))
        download_unfollow(download);
    os_unlock(&exchange->downloader->lock);
    put(&exchange->out, "{'success':true}");
}

/* Deleting */

struct deletion {
    struct exchange *exchange;
    const char *asked;
    char name[OS_PATH_SIZE], path[OS_PATH_SIZE];
};

static void choose_model(void *user, const struct model_view *view) {
    struct deletion *deletion = user;
    quern_error error;
    if (!catalog_entry_is_removable(view->entry, deletion->asked, &error))
        refuse_with(deletion->exchange, HTTP_BAD_REQUEST, &error);
    snprintf(deletion->name, sizeof deletion->name, "%s", view->entry->name);
    snprintf(deletion->path, sizeof deletion->path, "%s", view->entry->source);
}

static void check_model_can_spare(void *user, const struct model_view *view) {
    struct deletion *deletion = user;
    quern_error error;
    if (!catalog_entry_can_spare(view->entry, deletion->path, &error))
        REFUSE(deletion->exchange, "%.300s is not removed: %.600s", deletion->name, error.message);
}

/* Requests that are using the model finish, since its files stay readable while they are open. */
static void delete_model(struct exchange *exchange, const char *name, unsigned sidecars) {
    quern_error error;
    struct download *download = downloader_find(exchange->downloader, name);
    if (download && sidecars && download_is_active(download))
        REFUSE(exchange, "the model '%s' is downloading, unload it first", download->name);
    else if (download && !sidecars && !download_discard(download, &error))
        refuse_with(exchange, HTTP_FAILED, &error);
    struct deletion deletion = {.exchange = exchange, .asked = name};
    /* A download may go by a repository's bare name, which another quantization answers to. */
    bool is_done = download && !strchr(download->name, ':');
    if (is_done || !registry_visit(exchange->registry, name, choose_model, &deletion)) {
        if (!download)
            refuse(exchange, HTTP_NOT_FOUND, "the model '%.300s' is not found", name);
        return;
    }
    if (!sidecars)
        registry_visit(exchange->registry, NULL, check_model_can_spare, &deletion);
    if (!is_refused(exchange) &&
        !(hub_remove(&(struct hub_removal){.name = deletion.name, .sidecars = sidecars}, &error) &&
          registry_rescan(exchange->registry, &error)))
        refuse_with(exchange, HTTP_FAILED, &error);
}

void serve_deletion(struct exchange *exchange) {
    if (!check_downloads_allowed(exchange))
        return;
    const char *name = query_argument(exchange, "model"),
               *kind = query_argument(exchange, "sidecar");
    unsigned sidecars = kind && *kind ? read_sidecar(exchange, kind) : 0;
    if (!name || !*name)
        REFUSE(exchange, "name the model in the address, as in /models?model=NAME");
    if (!name || is_refused(exchange))
        return;
    os_lock(&exchange->downloader->lock);
    delete_model(exchange, name, sidecars);
    os_unlock(&exchange->downloader->lock);
    put(&exchange->out, "{'success':true}");
}
