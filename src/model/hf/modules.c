/* The files that sentence-transformers adds to a folder. */
#include "model/hf/steps.h"

#include "base/memory.h"
#include "formats/safetensors.h"

#include <stdio.h>
#include <string.h>

#define MODE_PREFIX "pooling_mode_"

static const char *const dense_modules[] = {"2_Dense", "3_Dense", NULL};

/* NULL if it is absent, or after a failure. */
static json_object *read_file(struct hf_reader *reader, const char *folder, const char *inner,
                              const char *name) {
    char *path = reader->failed ? NULL : mem_format(reader->error, "%s/%s/%s", folder, inner, name);
    bool exists = path && path_exists(path);
    json_object *contents = exists ? json_read_file(path, reader->error) : NULL;
    reader->failed =
        !path || (exists && !contents) ||
        (exists && !store_note_input(reader->checkpoint->storage, path, reader->error));
    free(path);
    return contents;
}

static void choose_mode(struct hf_reader *reader, const char *mode, enum quern_pooling *chosen) {
    static const struct {
        const char *name;
        enum quern_pooling pooling;
    } modes[] = {{"mean", QUERN_POOLING_MEAN},
                 {"mean_tokens", QUERN_POOLING_MEAN},
                 {"cls", QUERN_POOLING_CLS},
                 {"cls_token", QUERN_POOLING_CLS},
                 {"lasttoken", QUERN_POOLING_LAST}};
    for (size_t i = 0; i < COUNT_OF(modes); i++) {
        if (strcmp(modes[i].name, mode) != 0)
            continue;
        if (*chosen != QUERN_POOLING_DEFAULT && *chosen != modes[i].pooling)
            hf_refuse(reader, "the Pooling module joins several modes, which is not supported");
        *chosen = modes[i].pooling;
        return;
    }
    hf_refuse(reader, "the pooling mode %.100s is not supported; Quern has mean, cls and lasttoken",
              mode);
}

/* Older files have a flag for each mode, and newer ones a name or a list of names. */
static enum quern_pooling find_mode(struct hf_reader *reader, json_object *settings) {
    enum quern_pooling chosen = QUERN_POOLING_DEFAULT;
    json_object_object_foreach(settings, key, value) {
        bool is_named = strcmp(key, "pooling_mode") == 0;
        if (is_named && json_object_is_type(value, json_type_array)) {
            for (size_t i = 0; i < json_object_array_length(value); i++)
                choose_mode(reader, json_name(json_object_array_get_idx(value, i)), &chosen);
        } else if (is_named && value) {
            choose_mode(reader, json_name(value), &chosen);
        } else if (starts_with(key, MODE_PREFIX) && hf_flag(reader, key, value, false)) {
            choose_mode(reader, key + strlen(MODE_PREFIX), &chosen);
        }
    }
    return chosen;
}

static void read_pooling(struct hf_reader *reader, const char *folder, const char *path) {
    if (!path || strstr(path, "..")) {
        hf_refuse(reader, "the Pooling module's path is not inside the folder");
        return;
    }
    json_object *settings = read_file(reader, folder, path, "config.json");
    enum quern_pooling pooling = json_object_is_type(settings, json_type_object)
                                     ? find_mode(reader, settings)
                                     : QUERN_POOLING_DEFAULT;
    if (pooling == QUERN_POOLING_DEFAULT)
        hf_refuse(reader, "%.200s/config.json is missing, or names no pooling mode", path);
    hf_put_size(reader, "pooling_type", pooling - QUERN_POOLING_NONE);
    json_object_put(settings);
}

/* The two matrices of EmbeddingGemma, whose weights hf_read_dense_modules adds. */
static void read_dense(struct hf_reader *reader, const char *folder, const char *path) {
    bool is_first = strcmp(path, "2_Dense") == 0;
    json_object *settings = read_file(reader, folder, path, "config.json");
    const char *activation = json_member_string(settings, "activation_function");
    if (!activation || !strstr(activation, "Identity") ||
        json_object_get_boolean(json_object_object_get(settings, "bias")))
        hf_refuse(reader,
                  "%s/config.json is missing, or has a bias or an activation_function, which is "
                  "not supported",
                  path);
    hf_put_size(reader, is_first ? "dense_2_feat_in" : "dense_3_feat_in",
                hf_size(reader, "in_features", json_object_object_get(settings, "in_features"), 0));
    hf_put_size(
        reader, is_first ? "dense_2_feat_out" : "dense_3_feat_out",
        hf_size(reader, "out_features", json_object_object_get(settings, "out_features"), 0));
    reader->hf->has_dense_modules = true;
    json_object_put(settings);
}

static void read_module(struct hf_reader *reader, const char *folder, json_object *module) {
    const char *type = json_member_string(module, "type");
    if (!type) {
        hf_refuse(reader, "one of modules.json has no type");
        return;
    }
    const char *name = strrchr(type, '.') ? strrchr(type, '.') + 1 : type;
    const char *path = json_member_string(module, "path");
    if (strcmp(name, "Pooling") == 0)
        read_pooling(reader, folder, path);
    else if (strcmp(name, "Dense") == 0 && family_tensor(reader->hf->family, ROLE_DENSE_UP) &&
             path && is_in_list(path, dense_modules))
        read_dense(reader, folder, path);
    else if (strcmp(name, "Transformer") != 0 && strcmp(name, "Normalize") != 0 &&
             !(strcmp(name, "LogitScore") == 0 && reader->hf->is_qwen3_reranker))
        hf_refuse(reader,
                  "modules.json lists %.200s, which is not supported; Quern has "
                  "Transformer, Pooling and Normalize",
                  type);
}

static void read_input_settings(struct hf_reader *reader, const char *folder) {
    json_object *own = read_file(reader, folder, ".", "sentence_bert_config.json");
    json_object *tokenizer = read_file(reader, folder, ".", "tokenizer_config.json");
    json_object *length = json_object_object_get(own, "max_seq_length");
    if (!length)
        length = json_object_object_get(tokenizer, "model_max_length");
    if (length && json_object_get_double(length) < (double)reader->hf->context)
        hf_put_size(reader, "max_seq_length", hf_size(reader, "max_seq_length", length, 0));
    if (json_object_get_boolean(json_object_object_get(own, "do_lower_case")) &&
        !json_object_get_boolean(json_object_object_get(tokenizer, "do_lower_case")))
        hf_refuse(reader, "sentence_bert_config.json sets do_lower_case for a tokenizer that "
                          "does not, which is not supported");
    json_object_put(own);
    json_object_put(tokenizer);
}

/* sentence-transformers applies these to every text without being asked. */
static void refuse_implied_steps(struct hf_reader *reader, const char *folder) {
    static const char file[] = "config_sentence_transformers.json";
    json_object *settings = read_file(reader, folder, ".", file);
    const char *name = json_member_string(settings, "default_prompt_name");
    const char *prompt =
        name ? json_member_string(json_member(settings, "prompts", json_type_object), name) : NULL;
    if (prompt && *prompt && !reader->hf->is_qwen3_reranker)
        hf_refuse(reader,
                  "%s sets default_prompt_name, which is not supported; set it to null, and "
                  "start each text with '%.200s'",
                  file, prompt);
    if (json_member(settings, "truncate_dim", json_type_int))
        hf_refuse(reader,
                  "%s sets truncate_dim, which is not supported; set it to null, and cut the "
                  "embeddings yourself",
                  file);
    json_object_put(settings);
}

bool hf_read_modules(const char *folder, struct checkpoint *checkpoint, struct hf_config *hf,
                     quern_error *error) {
    struct hf_reader reader = {.checkpoint = checkpoint, .hf = hf, .error = error};
    json_object *modules = read_file(&reader, folder, ".", "modules.json");
    if (json_object_is_type(modules, json_type_array)) {
        for (size_t i = 0; i < json_object_array_length(modules); i++)
            read_module(&reader, folder, json_object_array_get_idx(modules, i));
        read_input_settings(&reader, folder);
        refuse_implied_steps(&reader, folder);
    } else if (modules) {
        hf_refuse(&reader, "modules.json should be a list");
    }
    json_object_put(modules);
    return !reader.failed || FAIL_IN(error, "%s", folder);
}

bool hf_read_dense_modules(const char *folder, struct checkpoint *checkpoint, quern_error *error) {
    struct tensor_store *store = checkpoint->storage;
    for (const char *const *module = dense_modules; *module; module++) {
        size_t first = store->tensor_count;
        char *path = mem_format(error, "%s/%s/model.safetensors", folder, *module);
        struct store_file *file = path ? store_open_file(store, path, error) : NULL;
        free(path);
        if (!file || !safetensors_read(store, file, error))
            return false;
        for (struct tensor *tensor = store->tensors + first;
             tensor < store->tensors + store->tensor_count; tensor++) {
            size_t size = strlen(*module) + strlen(tensor->name) + 2;
            char *name = store_alloc(store, size, error);
            if (!name)
                return false;
            snprintf(name, size, "%s.%s", *module, tensor->name);
            tensor->name = name;
        }
    }
    return true;
}
