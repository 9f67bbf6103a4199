/* The server's models: their list, and llama.cpp's routes that load and unload them. */
#include "server/admission.h"
#include "server/parts.h"
#include "server/protocols/downloads/downloads.h"

struct listing {
    struct exchange *exchange;
    struct json_writer first, last; /* ids */
    bool shows_hidden;
};

static void put_list(struct json_writer *out, const char *key, const char *list) {
    put(out, ",%s:[", key);
    for (; list && *list; list += *list == ',') {
        size_t size = strcspn(list, ",");
        put(out, ",%.*s", (int)size, list);
        list += size;
    }
    put(out, "]");
}

static void put_status(struct json_writer *out, const struct model_view *view) {
    static const char *const words[] = {[MODEL_UNLOADED] = "unloaded",
                                        [MODEL_LOADING] = "loading",
                                        [MODEL_LOADED] = "loaded",
                                        [MODEL_SLEEPING] = "sleeping"};
    const char *failure = view->entry->refusal ? view->entry->refusal : view->failure;
    put(out, ",'status':{'value':%s", words[view->state]);
    if (failure && view->state == MODEL_UNLOADED)
        put(out, ",'failed':true,'error':%s", failure);
    put(out, "}");
    if (view->state != MODEL_LOADED)
        return;
    put(out, ",'memory_bytes':%zu", (size_t)view->memory_bytes);
    put(out, view->expires_at > 0 ? ",'expires_at':%zu" : ",'expires_at':null",
        (size_t)view->expires_at);
}

static void put_description(struct json_writer *out, const struct served_model *model) {
    const quern_model_info *info = model->info;
    put(out,
        ",'can_chat':%i,'max_input_tokens':%zu,'meta':{'n_vocab':%d,'n_ctx':%zu,'n_ctx_train':%d,"
        "'n_embd':%d,'n_params':%zu,'size':%zu}",
        model->chat != NULL, model->context_size, info->vocabulary, model->context_size,
        info->context, info->width, (size_t)info->parameters, (size_t)info->weight_bytes);
    put(out, ",'architecture':{'input_modalities':['text'");
    put(out, model->sees ? ",'image']}" : "]}");
}

/* With the fields of OpenAI, Anthropic and llama.cpp. */
static void put_model(void *user, const struct model_view *view) {
    struct listing *listing = user;
    struct json_writer *out = &listing->exchange->out;
    const struct catalog_entry *entry = view->entry;
    if (entry->is_hidden && !listing->shows_hidden)
        return;
    put(out,
        ",{'id':%s,'object':'model','created':%zu,'owned_by':'quern','type':'model',"
        "'display_name':%s,'created_at':'1970-01-01T00:00:00Z','lifecycle':'active'",
        entry->name, entry->modified > 0 ? (size_t)entry->modified : 0, entry->name);
    put_list(out, "aliases", entry->aliases);
    put_list(out, "tags", entry->tags);
    put_status(out, view);
    if (entry->origin != ORIGIN_GIVEN)
        put(out, ",'source':%s,'can_remove':%i", catalog_origin_name(entry->origin),
            entry->origin == ORIGIN_CACHE && listing->exchange->options->allows_downloads);
    if (entry->is_from_hub)
        put_sidecars(out, entry->sidecars);
    if (view->served)
        put_description(out, view->served);
    put(out, "}");
    if (!listing->first.text.size)
        put(&listing->first, "%s", entry->name);
    listing->last.text.size = 0;
    put(&listing->last, "%s", entry->name);
}

/* llama.cpp's second list, in which its clients look for "multimodal". */
static void put_capabilities(void *out, const struct model_view *view) {
    if (!view->served || view->entry->is_hidden)
        return;
    put(out, ",{'name':%s,'model':%s,'capabilities':[", view->entry->name, view->entry->name);
    if (view->served->chat)
        put(out, "'completion'");
    put(out, view->served->sees ? ",'multimodal']}" : "]}");
}

static void serve_models(struct exchange *exchange) {
    quern_error error;
    const char *reload = query_argument(exchange, "reload");
    if (reload && *reload && !registry_rescan(exchange->registry, &error))
        refuse_with(exchange, HTTP_FAILED, &error);
    registry_refresh(exchange->registry);
    struct listing listing = {.exchange = exchange};
    struct json_writer *out = &exchange->out;
    put(out, "{'object':'list','data':[");
    os_lock(&exchange->downloader->lock);
    registry_visit(exchange->registry, NULL, put_model, &listing);
    put_downloads(exchange);
    os_unlock(&exchange->downloader->lock);
    put(out, "],'models':[");
    registry_visit(exchange->registry, NULL, put_capabilities, out);
    put(out, listing.first.text.size ? "],'has_more':false,'first_id':"
                                     : "],'has_more':false,'first_id':null");
    put_writer(out, &listing.first);
    put(out, listing.last.text.size ? ",'last_id':" : ",'last_id':null");
    put_writer(out, &listing.last);
    put(out, "}");
}

static void refuse_unknown(struct exchange *exchange, const char *name) {
    quern_error error;
    error_set(&error, "the model '%.200s' is not found", name);
    check_lease(exchange, LEASE_UNKNOWN, &error);
}

static void serve_model(struct exchange *exchange) {
    const char *name = exchange->path + strlen("/models/");
    struct listing listing = {.exchange = exchange, .shows_hidden = true};
    if (!registry_visit(exchange->registry, name, put_model, &listing))
        refuse_unknown(exchange, name);
    buffer_free(&listing.first.text);
    buffer_free(&listing.last.text);
}

static const char *read_name(struct exchange *exchange) {
    string_field(exchange, exchange->body, "model");
    put(&exchange->out, "{'success':true}");
    return text_field(exchange, exchange->body, "model", "");
}

static void serve_load(struct exchange *exchange) {
    const char *name = read_name(exchange);
    quern_error error;
    if (!is_refused(exchange))
        check_lease(exchange, registry_load(exchange->registry, name, &error), &error);
}

static void serve_unload(struct exchange *exchange) {
    const char *name = read_name(exchange);
    if (!is_refused(exchange) && !pause_download(exchange, name) &&
        !registry_unload(exchange->registry, name))
        refuse_unknown(exchange, name);
}

void serve_router_props(struct exchange *exchange) {
    const struct registry_options *options = registry_options(exchange->registry);
    put(&exchange->out,
        "{'role':'router','max_instances':%d,'models_autoload':%i,"
        "'build_info':'" BUILD_NAME "'}",
        options->max_loaded, options->autoloads);
}

const struct route model_routes[] = {
    {.method = "GET", .path = "/models", .handle = serve_models, .need = NEEDS_REGISTRY},
    {.method = "POST", .path = "/models/load", .handle = serve_load, .need = NEEDS_REGISTRY},
    {.method = "POST", .path = "/models/unload", .handle = serve_unload, .need = NEEDS_REGISTRY},
    {.method = "GET", .path = "/models/*", .handle = serve_model, .need = NEEDS_REGISTRY},
    {0}};
