/* Ollama's /api/tags, /api/ps and /api/show. None of them loads a model. */
#include "base/file.h"
#include "catalog/ollama/go_template.h"
#include "catalog/ollama/manifest.h"
#include "chat/reply/formats.h"
#include "model/load/source.h"
#include "model/quantize/recipe.h"
#include "model/vision/processor/processor.h"
#include "model/vision/source.h"
#include "server/admission.h"
#include "server/protocols/ollama/ollama.h"
#include "tokenizer/tokenizer.h"

#include <inttypes.h>
#include <math.h>
#include <xxhash.h>

static void put_details(struct json_writer *out, const char *family, const char *size,
                        const char *file_type) {
    put(out,
        ",'details':{'parent_model':'','format':'gguf','family':%s,'families':[%s],"
        "'parameter_size':%s,'quantization_level':%s}",
        family ? family : "", family ? family : "", size ? size : "", file_type ? file_type : "");
}

static void put_counted_details(struct json_writer *out, const char *family, uint64_t parameters,
                                const char *file_type) {
    char size[32];
    bool is_large = parameters >= 1000000000;
    snprintf(size, sizeof size, is_large ? "%.1fB" : "%.2fM",
             (double)parameters / (is_large ? 1e9 : 1e6));
    put_details(out, family, size, file_type);
}

static void put_known_details(struct json_writer *out, const struct model_view *view) {
    const struct catalog_entry *entry = view->entry;
    const quern_model_info *info = view->served ? view->served->info : NULL;
    if (info)
        put_counted_details(out, info->architecture, info->parameters, info->file_type);
    else
        put_details(out, entry->family, entry->size_label, entry->file_type);
}

/* Lists */

/* Clients use the digest to tell models apart, and to notice that one has changed. */
static void open_item(struct json_writer *out, const struct model_view *view, uint64_t size) {
    const struct catalog_entry *entry = view->entry;
    XXH128_hash_t hash = XXH3_128bits_withSeed(entry->source, strlen(entry->source),
                                               (uint64_t)(int64_t)entry->modified ^ entry->bytes);
    char digest[33];
    snprintf(digest, sizeof digest, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
    put(out, ",{'name':%s,'model':%s,'size':%zu,'digest':%s", entry->name, entry->name,
        (size_t)size, digest);
    put_known_details(out, view);
}

static void put_tag(void *out, const struct model_view *view) {
    const struct catalog_entry *entry = view->entry;
    if (entry->is_hidden)
        return;
    open_item(out, view,
              entry->bytes || !view->served ? entry->bytes : view->served->info->weight_bytes);
    put_ollama_time(out, "modified_at", entry->modified);
    put(out, "}");
}

/* The size on the GPU is its layers' share of the whole. */
static void put_process(void *out, const struct model_view *view) {
    if (view->state != MODEL_LOADED)
        return;
    const quern_model_info *info = view->served->info;
    open_item(out, view, view->memory_bytes);
    put_ollama_time(out, "expires_at", view->expires_at > 0 ? view->expires_at : INFINITY);
    put(out, ",'size_vram':%zu,'context_length':%zu}",
        (size_t)(view->memory_bytes * (uint64_t)info->gpu_layers / (uint64_t)(info->layers + 1)),
        view->served->context_size);
}

static void put_models(struct exchange *exchange, model_visitor *put_model) {
    put(&exchange->out, "{'models':[");
    registry_refresh(exchange->registry);
    registry_visit(exchange->registry, NULL, put_model, &exchange->out);
    put(&exchange->out, "]}");
}

void serve_ollama_tags(struct exchange *exchange) {
    put_models(exchange, put_tag);
}

void serve_ollama_ps(struct exchange *exchange) {
    put_models(exchange, put_process);
}

/* One model */

/* What is left to do once the registry's lock is free. */
struct showing {
    struct exchange *exchange;
    char *path, *template, *projector; /* each may be NULL */
    bool is_blind;                     /* whatever projector it has */
    bool is_described;                 /* but for its file's keys */
};

/* Every model that chats can be offered tools. `chat` is NULL for one that does not. */
static void put_abilities(struct json_writer *out, const quern_tokenizer *tokenizer,
                          const quern_chat *chat, bool embeds, bool sees) {
    const char *source = chat ? quern_chat_source(chat) : "";
    put(out, ",'template':%s,'capabilities':[", source);
    if (embeds)
        put(out, "'embedding'");
    if (chat)
        put(out, ",'completion','tools'");
    if (sees)
        put(out, ",'vision'");
    if (chat && chat_reply_format(chat)->reasons)
        put(out, ",'thinking'");
    if (chat && (strstr(source, GO_SUFFIX_VARIABLE) || can_infill(tokenizer)))
        put(out, ",'insert'");
    put(out, "]");
}

/* NULL if the entry does not set it. */
static const char *setting_of(const struct catalog_entry *entry, const char *key) {
    for (size_t i = entry->setting_count; i-- > 0;)
        if (strcmp(entry->settings[i].key, key) == 0)
            return entry->settings[i].value;
    return NULL;
}

static void put_parameters(struct json_writer *out, const struct catalog_entry *entry) {
    struct json_writer lines = {0};
    for (size_t i = 0; i < entry->setting_count; i++) {
        const char *name = ollama_parameter_name(entry->settings[i].key);
        char label[40];
        if (!name)
            continue;
        snprintf(label, sizeof label, "%s%-30s ", lines.text.size ? "\n" : "", name);
        put(&lines, strcmp(name, "stop") == 0 ? "%-s%s" : "%-s%-s", label,
            entry->settings[i].value);
    }
    out->failed |= lines.failed;
    put(out, ",'parameters':%s", lines.text.size ? lines.text.data : "");
    buffer_free(&lines.text);
}

/* For a model whose source is a name on the hub, which a request must not make the server call. */
static void put_loaded_keys(struct json_writer *out, const quern_model_info *info) {
    const char *family = info->architecture;
    put(out,
        "'general.architecture':%s,'general.parameter_count':%zu,'%-s.context_length':%d,"
        "'%-s.embedding_length':%d,'%-s.block_count':%d",
        family, (size_t)info->parameters, family, info->context, family, info->width, family,
        info->layers);
}

static void describe_entry(void *user, const struct model_view *view) {
    struct showing *showing = user;
    struct json_writer *out = &showing->exchange->out;
    const struct catalog_entry *entry = view->entry;
    const struct served_model *served = view->served;
    const char *system = setting_of(entry, "system-prompt");
    const char *template = setting_of(entry, "chat-template");
    bool has_file = !entry->refusal && path_exists(entry->source);
    put_ollama_time(out, "modified_at", entry->modified);
    put_parameters(out, entry);
    if (system)
        put(out, ",'system':%s", system);
    if ((showing->is_described = served || !has_file)) {
        put_known_details(out, view);
        put_abilities(out, served ? served->tokenizer : NULL, served ? served->chat : NULL,
                      served && served->pooling && served->pooling != QUERN_POOLING_RANK,
                      served && served->sees);
    } else {
        const struct registry_options *options = registry_options(showing->exchange->registry);
        quern_error error = {0};
        if (!options->find_projector(options->user, entry, &showing->is_blind, &showing->projector,
                                     &error))
            showing->is_blind = true;
        out->failed |= error.out_of_memory;
    }
    if (has_file) {
        out->failed |= !(showing->path = mem_format(NULL, "%s", entry->source)) ||
                       (template && !(showing->template = mem_format(NULL, "%s", template)));
        return;
    }
    put(out, ",'model_info':{");
    if (served)
        put_loaded_keys(out, served->info);
    put(out, "}");
}

static void put_key_value(struct json_writer *out, const struct meta_entry *entry, size_t index) {
    if (entry->type == META_STRING) {
        const struct meta_string *text = (const struct meta_string *)entry->values + index;
        put(out, "%.*s", (int)text->size, text->data);
    } else if (entry->type == META_BOOL) {
        put(out, "%i", ((const bool *)entry->values)[index]);
    } else if (entry->type == META_F32 || entry->type == META_F64) {
        put(out, "%g", meta_entry_number(entry, index));
    } else {
        char digits[24];
        snprintf(digits, sizeof digits, "%" PRId64, meta_entry_int(entry, index));
        put(out, "%-s", digits);
    }
}

/* As in Ollama, a list such as the vocabulary is null unless the request is verbose. */
static void put_keys(struct json_writer *out, const struct metadata *meta, uint64_t parameters,
                     bool is_verbose) {
    put(out, ",'model_info':{'general.parameter_count':%zu", (size_t)parameters);
    for (const struct meta_entry *entry = meta->entries; entry < meta->entries + meta->count;
         entry++) {
        if (starts_with(entry->key, "tokenizer.chat_template") ||
            starts_with(entry->key, "tokenizer.quern.") ||
            strcmp(entry->key, "general.parameter_count") == 0)
            continue;
        bool is_shown = !entry->is_array || is_verbose;
        put(out, !is_shown ? ",%s:null" : entry->is_array ? ",%s:[" : ",%s:", entry->key);
        for (size_t i = 0; is_shown && i < entry->count; i++) {
            put(out, "%-s", i ? "," : "");
            put_key_value(out, entry, i);
        }
        if (is_shown && entry->is_array)
            put(out, "]");
    }
    put(out, "}");
}

/* Whether the model will see once it is loaded, as far as the keys of its files tell. */
static bool will_see(const struct showing *showing, const struct checkpoint *text,
                     const quern_tokenizer *tokenizer) {
    const struct meta_entry *width = checkpoint_setting(text, "embedding_length");
    if (showing->is_blind || !width || width->is_array || width->type == META_STRING)
        return false;
    quern_error error = {0};
    struct vision_config tower;
    struct processor processor;
    struct checkpoint *projector = projector_open(showing->projector, text, tokenizer, &error);
    bool sees = projector && vision_config_read(projector, &tower, &error) &&
                (double)tower.text_width == meta_entry_number(width, 0) &&
                processor_init(&processor, &projector->meta, &tower, tokenizer, 0, 0, &error);
    checkpoint_free(projector);
    showing->exchange->out.failed |= error.out_of_memory;
    return sees;
}

static bool describe_checkpoint(const struct showing *showing, const struct checkpoint *checkpoint,
                                uint64_t parameters, quern_error *error) {
    struct json_writer *out = &showing->exchange->out;
    const char *family = NULL;
    if (!meta_get_string(&checkpoint->meta, "general.architecture", &family, error))
        return false;
    put_counted_details(out, family, parameters, recipe_describe(checkpoint));
    if (checkpoint_setting(checkpoint, "pooling_type")) {
        put_abilities(out, NULL, NULL, true, false);
        return true;
    }
    quern_tokenizer *tokenizer = tokenizer_new(&checkpoint->meta, NULL, NULL, error);
    quern_chat *chat = tokenizer ? quern_chat_new(tokenizer, showing->template, error) : NULL;
    bool ok = chat;
    put_abilities(out, tokenizer, chat, false, chat && will_see(showing, checkpoint, tokenizer));
    quern_chat_free(chat);
    quern_tokenizer_free(tokenizer);
    return ok;
}

/* A file's keys, and the tokenizer or the answer that is made of them, grow with its vocabulary.
 * That is known only once it is open, so requests open their files in turn. */
static struct checkpoint *open_admitted(const struct showing *showing, bool is_verbose,
                                        quern_error *error) {
    static os_mutex lock;
    os_lock(&lock);
    struct checkpoint *checkpoint =
        checkpoint_open(showing->path, &(struct checkpoint_options){0}, error);
    const struct meta_entry *tokens =
        checkpoint ? meta_find(&checkpoint->meta, "tokenizer.ggml.tokens") : NULL;
    uint64_t bytes = tokenizer_bytes(tokens ? tokens->count : 0);
    bool is_only_keys = showing->is_described && !is_verbose;
    if (checkpoint && !admit_bytes(showing->exchange, is_only_keys ? bytes / 3 : bytes)) {
        checkpoint_free(checkpoint);
        checkpoint = NULL;
    }
    os_unlock(&lock);
    return checkpoint;
}

static void describe_file(const struct showing *showing) {
    struct exchange *exchange = showing->exchange;
    quern_error error = {0};
    bool is_verbose = flag_field(exchange, exchange->body, "verbose", false);
    struct checkpoint *checkpoint = open_admitted(showing, is_verbose, &error);
    uint64_t parameters = 0;
    for (size_t i = 0; checkpoint && i < checkpoint->tensor_count; i++)
        parameters += tensor_rows(&checkpoint->tensors[i]) * checkpoint->tensors[i].shape[0];
    if (checkpoint &&
        (showing->is_described || describe_checkpoint(showing, checkpoint, parameters, &error)))
        put_keys(&exchange->out, &checkpoint->meta, parameters, is_verbose);
    else
        refuse_with(exchange, HTTP_FAILED, &error);
    checkpoint_free(checkpoint);
}

void serve_ollama_show(struct exchange *exchange) {
    const char *name = text_field(exchange, exchange->body, "model", "");
    name = *name ? name : text_field(exchange, exchange->body, "name", ""); /* its older spelling */
    struct showing showing = {.exchange = exchange};
    put(&exchange->out, "{");
    if (!registry_visit(exchange->registry, name, describe_entry, &showing))
        refuse_ollama_model(exchange, *name ? name : NULL);
    if (showing.path && !exchange->out.failed)
        describe_file(&showing);
    put(&exchange->out, "}");
    free(showing.path);
    free(showing.template);
    free(showing.projector);
}
