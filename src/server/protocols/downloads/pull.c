/* Ollama's /api/pull, from the Hugging Face hub. */
#include "server/protocols/downloads/downloads.h"
#include "server/protocols/ollama/ollama.h"

#define ADVICE                                                                                     \
    "Quern does not download from Ollama's registry: run `ollama pull`, or name a model on "       \
    "Hugging Face as hf.co/owner/repo:QUANT"

struct pull {
    struct exchange *exchange;
    struct download *download;
    uint64_t seen;   /* the download's last change that was written */
    size_t finished; /* files that have been written as complete */
    bool is_over;
};

/* Files are downloaded in their order. Git's SHA-1 names the small ones. */
static void put_progress(struct pull *pull) {
    enum { SHA256_DIGITS = 64, SHORT_DIGITS = 12 };
    const struct download *download = pull->download;
    for (; pull->seen != download->changed && pull->finished < download->file_count;
         pull->finished++) {
        const struct hub_transfer *file = &download->files[pull->finished];
        char status[32];
        snprintf(status, sizeof status, "pulling %.*s", SHORT_DIGITS, file->hash);
        put(&pull->exchange->out, "{'status':%s,'digest':'%-s:%-s','total':%zu,'completed':%zu}\n",
            status, strlen(file->hash) == SHA256_DIGITS ? "sha256" : "sha1", file->hash,
            (size_t)file->size, (size_t)file->done);
        if (file->done < file->size)
            break;
    }
    pull->seen = download->changed;
}

/* Returns whether the download goes on. */
static bool await_change(struct pull *pull, bool shows_progress) {
    struct exchange *exchange = pull->exchange;
    os_lock(&exchange->downloader->lock);
    if (download_is_active(pull->download))
        downloader_wait(exchange->downloader);
    if (shows_progress)
        put_progress(pull);
    bool is_active = download_is_active(pull->download);
    if (!is_active && pull->download->state != DOWNLOAD_FINISHED)
        refuse_with(exchange,
                    pull->download->state == DOWNLOAD_PAUSED ? HTTP_UNAVAILABLE : HTTP_FAILED,
                    &pull->download->error);
    os_unlock(&exchange->downloader->lock);
    return is_active && check_client(exchange);
}

static bool advance_pull(void *state) {
    struct pull *pull = state;
    struct exchange *exchange = pull->exchange;
    if (pull->is_over || await_change(pull, true))
        return !pull->is_over;
    size_t start = exchange->out.text.size;
    if (is_refused(exchange))
        put_ollama_refusal(exchange);
    else
        put(&exchange->out, "{'status':'success'}");
    end_ollama_line(&exchange->out, start);
    pull->is_over = true;
    return false;
}

static void release_pull(void *state) {
    struct pull *pull = state;
    os_lock(&pull->exchange->downloader->lock);
    if (pull->download)
        download_unfollow(pull->download);
    os_unlock(&pull->exchange->downloader->lock);
    free(pull);
}

static void pull_from_hub(struct exchange *exchange, const char *name, bool is_streamed) {
    struct pull *pull = mem_alloc(1, sizeof *pull, NULL);
    if (!check_memory(exchange, pull) || !pull)
        return;
    os_lock(&exchange->downloader->lock);
    *pull = (struct pull){.exchange = exchange,
                          .download = follow_download(exchange, name, HUB_USUAL_SIDECARS, false)};
    os_unlock(&exchange->downloader->lock);
    /* Ollama's own registry has names of the same form. */
    if (exchange->status == HTTP_BAD_REQUEST && name == hub_without_address(name)) {
        quern_error cause = exchange->error;
        error_set(&exchange->error, "%.800s. " ADVICE, cause.message);
    }
    if (pull->download && is_streamed) {
        put(&exchange->out, "{'status':'pulling manifest'}\n");
        exchange->stream =
            (struct stream){.advance = advance_pull, .release = release_pull, .state = pull};
        return;
    }
    while (pull->download && await_change(pull, false))
        continue;
    release_pull(pull);
    put(&exchange->out, "{'status':'success'}");
}

struct known_model {
    const char *name;
    bool is_here, can_update;
};

/* A server of one model visits it for any name. */
static void note_model(void *user, const struct model_view *view) {
    struct known_model *known = user;
    const struct catalog_entry *entry = view->entry;
    known->is_here =
        catalog_entry_answers_to(entry, known->name) && !(entry->is_from_hub && entry->refusal);
    known->can_update = entry->origin == ORIGIN_CACHE;
}

void serve_pull(struct exchange *exchange) {
    const char *name = text_field(exchange, exchange->body, "model", "");
    name = *name ? name : text_field(exchange, exchange->body, "name", "");
    bool is_streamed = flag_field(exchange, exchange->body, "stream", true);
    if (!*name)
        REFUSE(exchange, "'model' is missing");
    if (is_refused(exchange))
        return;
    struct known_model known = {.name = name};
    registry_visit(exchange->registry, name, note_model, &known);
    /* `ollama pull` may have brought it since the last scan. */
    if (!known.is_here && registry_is_router(exchange->registry) &&
        registry_rescan(exchange->registry, NULL))
        registry_visit(exchange->registry, name, note_model, &known);
    if (known.is_here && !(known.can_update && exchange->options->allows_downloads))
        put(&exchange->out, "{'status':'success'}\n");
    else if (!hub_is_name(name) || starts_with(name, "library/"))
        refuse(exchange, HTTP_NOT_FOUND, "the model '%.300s' is not on this machine. " ADVICE,
               name);
    else if (check_downloads_allowed(exchange))
        pull_from_hub(exchange, name, is_streamed);
    if (is_streamed && !is_refused(exchange))
        exchange->content_type = OLLAMA_STREAM_TYPE;
}
