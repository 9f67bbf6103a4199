#include "catalog/ollama/manifest.h"

#include "base/file.h"
#include "base/text_file.h"
#include "formats/gguf/gguf.h"

#define LAYER_PREFIX "application/vnd.ollama.image."

enum { MAX_TEXT = 1 << 20, MAX_LAYERS = 64, DIGEST_DIGITS = 64 };

struct manifest_reader {
    const char *store;
    struct catalog_entry *entry;
    json_object *config, *parameters, *messages;
    struct buffer go_template;
    bool has_model, has_template;
};

/* A pipe in the store would make the scan wait. */
static bool read_text(const char *path, struct buffer *text, quern_error *error) {
    struct os_file_info info;
    buffer_free(text);
    if (!os_path_info(path, &info))
        return FAIL_FOR_ERRNO(error, "cannot open %s", path);
    return (info.is_regular || FAIL(error, "%s is not a regular file", path)) &&
           text_file_read(path, MAX_TEXT, text, error) && buffer_append_string(text, "", error);
}

/* Replaces *value. Go writes an empty map or list as null. */
static bool read_json(const char *path, json_type type, json_object **value, quern_error *error) {
    struct buffer text = {0};
    json_object_put(*value);
    *value = NULL;
    bool ok = read_text(path, &text, error);
    if (ok && !starts_with(text.data, "null"))
        ok = ((*value = json_parse(text.data, text.size, error)) &&
              (json_object_is_type(*value, type) ||
               FAIL(error, "it is not a JSON %s", json_type_to_name(type)))) ||
             FAIL_IN(error, "%s", path);
    buffer_free(&text);
    return ok;
}

/* Only hexadecimal digits of the digest reach the path, so it cannot leave the folder. */
static char *blob_path(const char *store, json_object *layer, quern_error *error) {
    const char *digest = json_member_string(layer, "digest");
    bool has_prefix = digest && (starts_with(digest, "sha256:") || starts_with(digest, "sha256-"));
    const char *digits = has_prefix ? digest + strlen("sha256:") : "";
    if (strspn(digits, "0123456789abcdefABCDEF") == DIGEST_DIGITS && !digits[DIGEST_DIGITS])
        return mem_format(error, "%s/blobs/sha256-%s", store, digits);
    error_set(error, "%.100s is not a SHA-256 digest",
              json_shown(json_object_object_get(layer, "digest")));
    return NULL;
}

static bool read_system(struct catalog_entry *entry, const char *path, quern_error *error) {
    struct buffer text = {0};
    bool ok = read_text(path, &text, error) &&
              (!text.size || catalog_entry_set(entry, "system-prompt", text.data, error));
    buffer_free(&text);
    return ok;
}

static bool read_layer(struct manifest_reader *reader, const char *type, const char *path,
                       quern_error *error) {
    /* None of these changes a reply. Ollama itself ignores "embed". */
    static const char *const idle[] = {"license", "draft", "embed", NULL};
    const char *kind = starts_with(type, LAYER_PREFIX) ? type + strlen(LAYER_PREFIX) : "";
    struct catalog_entry *entry = reader->entry;
    if (strcmp(kind, "model") == 0) {
        char *source = reader->has_model ? NULL : mem_format(error, "%s", path);
        if (!source)
            return reader->has_model && FAIL(error, "a second model layer is not supported");
        free(entry->source);
        entry->source = source;
        return reader->has_model = true;
    }
    if (strcmp(kind, "template") == 0 || strcmp(kind, "prompt") == 0)
        return reader->has_template = read_text(path, &reader->go_template, error);
    if (strcmp(kind, "system") == 0)
        return read_system(entry, path, error);
    if (strcmp(kind, "params") == 0)
        return read_json(path, json_type_object, &reader->parameters, error);
    if (strcmp(kind, "messages") == 0)
        return read_json(path, json_type_array, &reader->messages, error);
    if (strcmp(kind, "projector") == 0)
        return entry->mmproj || (entry->mmproj = mem_format(error, "%s", path));
    if (strcmp(kind, "adapter") == 0)
        return catalog_entry_set(entry, "lora", path, error);
    return is_in_list(kind, idle) ||
           FAIL(error, "its layer of type '%.100s' is not supported", type);
}

static bool read_layers(struct manifest_reader *reader, json_object *layers, quern_error *error) {
    size_t count = layers ? json_object_array_length(layers) : 0;
    if (count > MAX_LAYERS)
        return FAIL(error, "it has more than the limit of %d layers", MAX_LAYERS);
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        json_object *layer = json_object_array_get_idx(layers, i);
        const char *type = json_member_string(layer, "mediaType");
        char *path = blob_path(reader->store, layer, error);
        struct os_file_info info;
        if (path && os_path_info(path, &info))
            reader->entry->bytes += info.size;
        ok = path && read_layer(reader, type ? type : "", path, error);
        free(path);
    }
    return ok && (reader->has_model || FAIL(error, "its manifest has no model layer"));
}

/* NULL if it is absent or empty. */
static const char *config_text(const struct manifest_reader *reader, const char *key) {
    const char *text = json_member_string(reader->config, key);
    return text && *text ? text : NULL;
}

static bool copy_detail(const struct manifest_reader *reader, const char *key, char **detail,
                        quern_error *error) {
    const char *text = config_text(reader, key);
    return !text || (*detail = mem_format(error, "%.100s", text));
}

static bool read_config(struct manifest_reader *reader, json_object *layer, quern_error *error) {
    const char *digest = json_member_string(layer, "digest");
    if (!digest || !*digest)
        return true;
    char *path = blob_path(reader->store, layer, error);
    struct catalog_entry *entry = reader->entry;
    bool ok = path && read_json(path, json_type_object, &reader->config, error) &&
              copy_detail(reader, "model_family", &entry->family, error) &&
              copy_detail(reader, "model_type", &entry->size_label, error) &&
              copy_detail(reader, "file_type", &entry->file_type, error);
    free(path);
    const char *format = config_text(reader, "model_format");
    if (ok && config_text(reader, "remote_host"))
        return FAIL(error, "it is a cloud model, whose weights are not on this machine");
    return ok && (!format || strcmp(format, "gguf") == 0 ||
                  FAIL(error, "Ollama's format '%.40s' is not supported, only gguf", format));
}

static const struct meta_entry *find_setting(const struct metadata *meta, const char *architecture,
                                             const char *name) {
    char key[128];
    snprintf(key, sizeof key, "%.60s.%s", architecture, name);
    return meta_find(meta, key);
}

/* What the layers mean depends on the GGUF file's keys. */
static bool set_settings(const struct manifest_reader *reader, const struct metadata *meta,
                         quern_error *error) {
    struct ollama_templates templates = {.go =
                                             reader->has_template ? reader->go_template.data : NULL,
                                         .renderer = config_text(reader, "renderer"),
                                         .parser = config_text(reader, "parser"),
                                         .messages = reader->messages};
    const char *architecture = "";
    int64_t context = 0;
    if (!meta_get_string(meta, "general.architecture", &architecture, error) ||
        !meta_get_string(meta, "tokenizer.chat_template", &templates.jinja, error))
        return false;
    const struct meta_entry *length = find_setting(meta, architecture, "context_length");
    return (!length || meta_get_int(meta, length->key, &context, error)) &&
           ollama_set_parameters(reader->entry, reader->parameters, context, error) &&
           (find_setting(meta, architecture, "pooling_type") ||
            ollama_set_template(reader->entry, &templates, error));
}

bool ollama_read_manifest(const char *store, const char *path, struct catalog_entry *entry,
                          quern_error *error) {
    struct manifest_reader reader = {.store = store, .entry = entry};
    struct metadata meta = {0};
    struct tensor_store tensors = {0};
    json_object *manifest = NULL;
    struct os_file_info info;
    entry->modified = os_path_info(path, &info) ? info.modified : 0;
    bool ok = read_json(path, json_type_object, &manifest, error) &&
              read_config(&reader, json_member(manifest, "config", json_type_object), error) &&
              read_layers(&reader, json_member(manifest, "layers", json_type_array), error) &&
              gguf_read_file(entry->source, true, &meta, &tensors, error) &&
              set_settings(&reader, &meta, error);
    meta_free(&meta);
    store_free(&tensors);
    json_object_put(manifest);
    json_object_put(reader.config);
    json_object_put(reader.parameters);
    json_object_put(reader.messages);
    buffer_free(&reader.go_template);
    return ok;
}
