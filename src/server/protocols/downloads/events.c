/* llama.cpp's GET /models/sse. Each stream compares the models with what it saw a moment ago, so
 * nothing is queued for a client that does not read, and nothing waits for it. */
#include "server/protocols/downloads/downloads.h"

#include "os/clock.h"

struct seen_model {
    char *name;
    enum model_state state;
    bool has_failed, is_there;
};

struct model_events {
    struct exchange *exchange;
    struct seen_model *models;
    size_t count, capacity, next; /* which is likely to be visited next */
    uint64_t seen_changes;        /* of the downloader */
    bool has_new_models;
    double last_write;
};

static void start_event(struct json_writer *out, const char *model, const char *event) {
    put(out, "data: {'model':%s,'event':%s", model, event);
}

static void put_plain_event(struct json_writer *out, const char *model, const char *event) {
    start_event(out, model, event);
    put(out, "}\n\n");
}

static void put_status(struct json_writer *out, const struct model_view *view) {
    static const char *const words[] = {[MODEL_UNLOADED] = "unloaded",
                                        [MODEL_LOADING] = "loading",
                                        [MODEL_LOADED] = "loaded",
                                        [MODEL_SLEEPING] = "sleeping"};
    start_event(out, view->entry->name,
                view->state == MODEL_LOADING ? "model_status" : "status_change");
    put(out, ",'data':{'status':%s", words[view->state]);
    if (view->state == MODEL_UNLOADED)
        put(out, ",'exit_code':%d", view->failure != NULL);
    if (view->state == MODEL_LOADED)
        put(out, ",'info':{'id':%s,'object':'model','meta':{'n_ctx':%zu}}", view->entry->name,
            view->served->context_size);
    put(out, "}}\n\n");
}

static struct seen_model *find_seen(struct model_events *events, const char *name) {
    for (size_t i = 0; i < events->count; i++) {
        struct seen_model *seen = &events->models[events->next++ % events->count];
        if (!strcmp(seen->name, name))
            return seen;
    }
    struct seen_model seen = {.name = mem_format(NULL, "%s", name), .state = MODEL_UNLOADED};
    if (!seen.name ||
        !mem_reserve(&events->models, &events->capacity, events->count + 1, sizeof seen, NULL)) {
        free(seen.name);
        return NULL;
    }
    events->has_new_models = true;
    events->models[events->count] = seen;
    return &events->models[events->count++];
}

static void compare_model(void *user, const struct model_view *view) {
    struct model_events *events = user;
    struct seen_model *seen = find_seen(events, view->entry->name);
    if (!check_memory(events->exchange, seen) || !seen)
        return;
    /* A load may fail between two looks. */
    if (seen->state != view->state || (view->failure && !seen->has_failed))
        put_status(&events->exchange->out, view);
    seen->state = view->state;
    seen->has_failed = view->failure;
    seen->is_there = true;
}

static void compare_models(struct model_events *events) {
    registry_visit(events->exchange->registry, NULL, compare_model, events);
    size_t kept = 0;
    for (size_t i = 0; i < events->count; i++) {
        struct seen_model seen = events->models[i];
        if (seen.is_there) {
            seen.is_there = false;
            events->models[kept++] = seen;
        } else {
            put_plain_event(&events->exchange->out, seen.name, "model_remove");
            free(seen.name);
        }
    }
    events->count = kept;
}

static void put_download_events(struct json_writer *out, const struct download *download) {
    start_event(out, download->name, "download_progress");
    put(out, ",'data':{");
    put_download_progress(out, download);
    put(out, "}}\n\n");
    if (download->state == DOWNLOAD_FINISHED) {
        put_plain_event(out, download->name, "download_finished");
    } else if (!download_is_active(download)) {
        start_event(out, download->name, "download_failed");
        put(out, ",'data':{'stopped':%i,'message':%s}}\n\n", download->state == DOWNLOAD_PAUSED,
            download->error.message);
    }
    if (download->is_discarded)
        put_plain_event(out, download->name, "model_remove");
}

static bool advance_events(void *state) {
    struct model_events *events = state;
    struct exchange *exchange = events->exchange;
    struct downloader *downloader = exchange->downloader;
    os_lock(&downloader->lock);
    downloader_wait(downloader);
    for (const struct download *each = downloader->downloads;
         each < downloader->downloads + MAX_KNOWN_DOWNLOADS; each++)
        if (each->changed > events->seen_changes && each->file_count)
            put_download_events(&exchange->out, each);
    events->seen_changes = downloader->changes;
    events->has_new_models = false;
    compare_models(events);
    bool is_closed = downloader->is_closed;
    os_unlock(&downloader->lock);
    if (events->has_new_models)
        put_plain_event(&exchange->out, "*", "models_reload");
    double now = clock_seconds(), interval = exchange->options->ping_seconds;
    if (!exchange->out.text.size && interval > 0 && now - events->last_write >= interval)
        put(&exchange->out, ":\n\n");
    if (exchange->out.text.size)
        events->last_write = now;
    return !is_closed && !exchange->out.failed && check_client(exchange);
}

static void release_events(void *state) {
    struct model_events *events = state;
    for (size_t i = 0; i < events->count; i++)
        free(events->models[i].name);
    free(events->models);
    free(events);
}

/* A new client first hears of the models that are not unloaded. The comment sends the headers. */
void serve_model_events(struct exchange *exchange) {
    struct model_events *events = mem_alloc(1, sizeof *events, NULL);
    if (!check_memory(exchange, events) || !events)
        return;
    os_lock(&exchange->downloader->lock);
    *events = (struct model_events){.exchange = exchange,
                                    .seen_changes = exchange->downloader->changes,
                                    .last_write = clock_seconds()};
    os_unlock(&exchange->downloader->lock);
    exchange->stream =
        (struct stream){.advance = advance_events, .release = release_events, .state = events};
    compare_models(events);
    put(&exchange->out, ":\n\n");
    if (!is_refused(exchange))
        exchange->content_type = "text/event-stream";
}
