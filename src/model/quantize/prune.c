#include "model/quantize/prune.h"

#include "base/memory.h"
#include "model/identity.h"
#include "model/load/read_config.h"
#include "model/mtp/blocks.h"
#include "model/quantize/prune_keys.h"
#include "model/quantize/recipe_rules.h"

static bool renames_entry(const void *pruning, char *name) {
    return pruning_rename(pruning, name);
}

void prune_imatrix(struct imatrix *imatrix, const struct pruning *pruning) {
    imatrix_keep(imatrix, renames_entry, pruning);
}

/* A tensor that has a piece for each layer: of every row, or else of its rows. */
struct layered_view {
    struct tensor whole;
    size_t piece; /* in bytes, or else in rows */
    size_t count, layers[];
};

static bool read_kept_columns(const struct tensor *tensor, size_t first, size_t count,
                              uint8_t *rows, quern_error *error) {
    const struct layered_view *view = tensor->source;
    uint8_t *row = mem_alloc(tensor_row_bytes(&view->whole), 1, error);
    bool ok = row != NULL;
    for (size_t i = 0; ok && i < count; i++) {
        ok = view->whole.read(&view->whole, first + i, 1, row, error);
        for (size_t j = 0; j < view->count; j++, rows += view->piece)
            memcpy(rows, row + view->layers[j] * view->piece, view->piece);
    }
    free(row);
    return ok;
}

static bool read_kept_rows(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                           quern_error *error) {
    const struct layered_view *view = tensor->source;
    for (size_t row = first; row < first + count; row++, rows += tensor_row_bytes(tensor)) {
        size_t source = view->layers[row / view->piece] * view->piece + row % view->piece;
        if (!view->whole.read(&view->whole, source, 1, rows, error))
            return false;
    }
    return true;
}

/* For the tensors of per-layer embeddings. `axis` is the dimension that holds all the layers. */
static bool cut_layer_inputs(struct checkpoint *checkpoint, const struct pruning *pruning,
                             const struct model_config *whole, enum tensor_role role, int axis,
                             quern_error *error) {
    const char *name = family_tensor(whole->family, role)->gguf_name;
    struct tensor *tensor = (struct tensor *)checkpoint_find(checkpoint, name);
    size_t width = whole->layer_input, layers = whole->layer_count;
    if (!tensor || tensor->shape[axis] != width * layers || tensor_rows(tensor) != tensor->shape[1])
        return FAIL(error, "the tensor %s is missing, or has the wrong shape", name);
    if (!axis && width % tensor->type->block_values)
        return FAIL(error, "the %s blocks of %s span several layers", tensor->type->name, name);
    struct layered_view *view =
        checkpoint_alloc(checkpoint, sizeof *view + layers * sizeof *view->layers, error);
    if (!view)
        return false;
    view->whole = *tensor;
    view->piece = axis ? width : type_bytes(tensor->type, width);
    for (size_t i = 0; i < layers; i++)
        if (!pruning->removes[i])
            view->layers[view->count++] = i;
    tensor->shape[axis] = width * view->count;
    tensor->read = axis ? read_kept_rows : read_kept_columns;
    tensor->source = view;
    return true;
}

static bool prune_tensors(struct checkpoint *checkpoint, const struct pruning *pruning,
                          const struct model_config *whole, quern_error *error) {
    size_t kept = 0;
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        struct tensor tensor = checkpoint->tensors[i];
        size_t size = strlen(tensor.name) + 1;
        char *name = checkpoint_alloc(checkpoint, size, error);
        if (!name)
            return false;
        tensor.name = memcpy(name, tensor.name, size);
        if (pruning_rename(pruning, name))
            checkpoint->tensors[kept++] = tensor;
    }
    checkpoint->tensor_count = kept;
    return !whole->layer_input ||
           (cut_layer_inputs(checkpoint, pruning, whole, ROLE_LAYER_INPUTS_EMBEDDING, 0, error) &&
            cut_layer_inputs(checkpoint, pruning, whole, ROLE_LAYER_INPUTS_PROJECTION, 1, error));
}

static bool check_blocks(const struct checkpoint *checkpoint, const struct pruning *pruning,
                         const struct model_config *whole, quern_error *error) {
    size_t layers = whole->layer_count, blocks = layers + whole->mtp_layers;
    size_t deepstack = recipe_model_count(checkpoint, "n_deepstack_layers");
    if (whole->family->assists)
        return FAIL(error, "an assistant's layers are tied to its model's");
    for (size_t i = 0; i < MAX_LAYERS; i++) {
        if (!pruning->removes[i])
            continue;
        if (i >= blocks)
            return FAIL(error, "there is no layer %zu: the last is %zu", i, blocks - 1);
        if (i < deepstack)
            return FAIL(error, "layer %zu takes an image's features (n_deepstack_layers)", i);
        if (i < layers && whole->layers[i].ngram_reader)
            return FAIL(error, "layer %zu reads the table of n-grams (ple.layers)", i);
        if (i >= layers && i + 1 < blocks && !pruning->removes[i + 1])
            return FAIL(error, "the MTP head in block %zu follows the one in block %zu", i + 1, i);
    }
    return pruning_kept_before(pruning, layers) || FAIL(error, "no layer would be left");
}

static bool check_source(const struct pruning *pruning, const struct layer_config *layer,
                         const struct layer_config *source, const char *what, quern_error *error) {
    return !source || pruning->removes[layer->index] || !pruning->removes[source->index] ||
           FAIL(error, "layer %zu reads the %s of layer %zu", layer->index, what, source->index);
}

/* The settings would not show it if a layer read from another than before. */
static bool check_sources(const struct pruning *pruning, const struct model_config *whole,
                          quern_error *error) {
    const struct layer_config *chooser = NULL, *block_chooser = NULL;
    bool ok = true;
    for (size_t i = 0; ok && i < whole->layer_count; i++) {
        const struct layer_config *layer = &whole->layers[i];
        for (enum layer_cache which = 0; ok && which < LAYER_CACHES; which++) {
            struct cache_slot at = layer->caches[which];
            if (cache_of(layer, which)->kv_heads && cache_of(layer, which)->shares_kv)
                ok = check_source(pruning, layer, kv_owner(whole, at.cache, at.slot), "KV cache",
                                  error);
        }
        chooser = layer->index_keys.kv_heads ? layer : chooser;
        if (layer->indexer.top_blocks && !layer->indexer.within_blocks)
            block_chooser = layer;
        if (layer->state.max_dense || layer->compressed.max_dense)
            ok = ok && check_source(pruning, layer,
                                    layer->indexer.within_blocks ? block_chooser : chooser,
                                    "indexer", error);
    }
    return ok;
}

/* Of the model's own settings, and of one layer's if that is not NULL. */
static uint64_t settings_hash(const struct model_config *config, struct layer_config *layer) {
    struct model_config one = *config;
    one.layers = layer;
    one.layer_count = layer != NULL;
    one.ngrams.digest = 0; /* it covers the layers' numbers */
    return config_hash(&one);
}

static const char *difference(const struct layer_config *a, const struct layer_config *b) {
    return a->mixer != b->mixer                     ? "another kind of attention"
           : a->ffn != b->ffn                       ? "another kind of FFN"
           : a->state.window != b->state.window     ? "another window"
           : a->attention.rope != b->attention.rope ? "another RoPE"
                                                    : "other settings";
}

static bool check_settings(const struct model_config *wanted, const struct model_config *found,
                           quern_error *error) {
    const char *family = wanted->family->name;
    if (settings_hash(wanted, NULL) != settings_hash(found, NULL))
        return FAIL(error, "a %s model of %zu layers would run with other settings", family,
                    found->layer_count);
    for (size_t i = 0; i < wanted->layer_count; i++) {
        struct layer_config *was = &wanted->layers[i], *is = &found->layers[i];
        if (settings_hash(wanted, was) != settings_hash(found, is))
            return FAIL(error, "layer %zu would get %s as layer %zu, since %s sets that by place",
                        was->index, difference(was, is), i, family);
    }
    return true;
}

/* Replaces a config by the model's or its head's. It hides a rotation's keys, as loading does. */
static bool read_config(const struct checkpoint *checkpoint, bool of_head,
                        struct model_config *config, quern_error *error) {
    const struct metadata *meta = &checkpoint->meta;
    struct checkpoint shown = {.meta.entries = mem_alloc(meta->count, sizeof *meta->entries, error),
                               .tensors = checkpoint->tensors,
                               .tensor_count = checkpoint->tensor_count,
                               .storage = checkpoint->storage,
                               .is_folder = checkpoint->is_folder};
    if (!shown.meta.entries)
        return false;
    for (size_t i = 0; i < meta->count; i++)
        if (!starts_with(meta->entries[i].key, "prism.hadamard."))
            shown.meta.entries[shown.meta.count++] = meta->entries[i];
    config_release(config);
    bool ok = (of_head ? config_read_mtp : config_read_keys)(&shown, config, error);
    free(shown.meta.entries);
    return ok;
}

/* llama.cpp has no key for these, and knows the model by its number of layers. 0 stands for any. */
static void warn_of_llama_cpp(const char *family, size_t before, size_t after,
                              const quern_reporter *reporter) {
    static const struct {
        const char *family, *setting;
        size_t layers;
    } sizes[] = {{.family = "gemma2", .setting = "attention scale", .layers = 46},
                 {.family = "gemma3", .setting = "attention scale", .layers = 62},
                 {.family = "exaone4", .setting = "windows", .layers = 64},
                 {.family = "minicpm3", .setting = "residual scale"}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        if (!strcmp(family, sizes[i].family) &&
            (!sizes[i].layers || before == sizes[i].layers || after == sizes[i].layers))
            report_warning(reporter,
                           "only Quern will run the pruned model rightly: llama.cpp takes its %s "
                           "from the number of layers",
                           sizes[i].setting);
}

/* Leaves the config that the pruned model should have. Each layer keeps its old index. */
static void drop_layers(struct model_config *config, const struct pruning *pruning) {
    size_t kept = 0;
    for (size_t i = 0; i < config->layer_count; i++)
        if (!pruning->removes[i])
            config->layers[kept++] = config->layers[i];
    config->layer_count = kept;
}

static bool check_head(const struct checkpoint *checkpoint, const struct model_config *wanted,
                       quern_error *error) {
    if (!wanted->layers || !mtp_is_present(checkpoint))
        return true;
    struct model_config found = {0};
    bool ok = read_config(checkpoint, true, &found, error) &&
              (config_hash(&found) == config_hash(wanted) ||
               FAIL(error, "the MTP head would get other settings; prune its block too"));
    config_release(&found);
    return ok;
}

bool prune_checkpoint(struct checkpoint *checkpoint, const struct pruning *pruning,
                      const quern_reporter *reporter, quern_error *error) {
    if (!pruning->count)
        return true;
    struct model_config wanted = {0}, head = {0}, found = {0};
    bool ok = read_config(checkpoint, false, &wanted, error) &&
              check_blocks(checkpoint, pruning, &wanted, error) &&
              check_sources(pruning, &wanted, error) &&
              (!mtp_is_present(checkpoint) || pruning_removes(pruning, wanted.layer_count) ||
               read_config(checkpoint, true, &head, error)) &&
              prune_tensors(checkpoint, pruning, &wanted, error) &&
              prune_keys(checkpoint, pruning, &wanted, error);
    size_t before = wanted.layer_count;
    if (ok)
        drop_layers(&wanted, pruning);
    ok = ok && read_config(checkpoint, false, &found, error) &&
         pin_settings(checkpoint, &wanted, &found, error) &&
         read_config(checkpoint, false, &found, error) && check_settings(&wanted, &found, error) &&
         check_head(checkpoint, &head, error);
    if (ok && before != wanted.layer_count)
        warn_of_llama_cpp(wanted.family->name, before, wanted.layer_count, reporter);
    config_release(&wanted);
    config_release(&head);
    config_release(&found);
    return ok || FAIL_IN(error, "cannot prune");
}
