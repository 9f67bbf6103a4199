#include "tools/convert_adapter.h"

#include "base/json.h"
#include "model/adapter/peft.h"
#include "model/adapter/source.h"
#include "model/hf/views.h"
#include "model/load/read_config.h"
#include "model/load/source.h"
#include "model/quantize/recipe.h"

#include <stdio.h>

static bool has_file(const char *folder, const char *name) {
    char path[OS_PATH_SIZE];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path_exists(path);
}

/* A merged model's folder may still have the adapter's files. */
bool is_peft_folder(const char *source) {
    return has_file(source, PEFT_CONFIG) && !has_file(source, "config.json");
}

static struct checkpoint *open_base(const char *base, const quern_reporter *reporter,
                                    quern_error *error) {
    struct hub_preview preview = {0};
    bool lacks_weights;
    if (!source_lacks_weights(base, &lacks_weights, error))
        return NULL;
    const struct checkpoint_options options = {.preview = lacks_weights ? &preview : NULL,
                                               .reporter = reporter};
    struct checkpoint *checkpoint = checkpoint_open(base, &options, error);
    /* With no weights, it would not know of any file that it has read. */
    char *config = checkpoint ? mem_format(error, "%s/config.json", base) : NULL;
    bool ok = config && store_note_input(checkpoint->storage, base, error) &&
              store_note_input(checkpoint->storage, config, error);
    free(config);
    if (ok)
        return checkpoint;
    checkpoint_free(checkpoint);
    return NULL;
}

static struct checkpoint *open_named_base(const char *folder, const quern_reporter *reporter,
                                          quern_error *error) {
    char *path = mem_format(error, "%s/" PEFT_CONFIG, folder);
    json_object *settings = path ? json_read_file(path, error) : NULL;
    const char *name = json_member_string(settings, "base_model_name_or_path");
    struct checkpoint *base = name && *name ? open_base(name, reporter, error) : NULL;
    if (settings && !(name && *name))
        error_set(error, "%s names no base model; give --base", path);
    else if (settings && !base)
        error_prefix(error, "the adapter's base model, which --base can replace");
    json_object_put(settings);
    free(path);
    return base;
}

/* llama.cpp refuses a file that has a copy of an embedding. */
static bool settle_tensors(struct checkpoint *adapter, const struct weight_type *type,
                           const quern_reporter *reporter, quern_error *error) {
    size_t kept = 0;
    for (size_t i = 0; i < adapter->tensor_count; i++) {
        struct tensor tensor = adapter->tensors[i];
        bool is_factor = strstr(tensor.name, ".lora_");
        if (is_factor && type && !view_changed(adapter, &tensor, type->id, NULL, error))
            return false;
        if (is_factor || tensor.rank == 1)
            adapter->tensors[kept++] = tensor;
        else
            report_warning(reporter,
                           "leaving out the adapter's copy of %s, so the base model's is used",
                           tensor.name);
    }
    adapter->tensor_count = kept;
    return !kept || recipe_declare(adapter, type ? type : adapter->tensors[kept - 1].type, error);
}

static bool note_inputs(struct tensor_store *store, const struct tensor_store *other,
                        quern_error *error) {
    bool ok = true;
    for (size_t i = 0; ok && i < other->file_count; i++)
        ok = !other->files[i]->input.path ||
             store_note_input(store, other->files[i]->input.path, error);
    for (size_t at = 0; ok && at < other->input_paths.size;
         at += strlen(other->input_paths.data + at) + 1)
        ok = store_note_input(store, other->input_paths.data + at, error);
    return ok;
}

struct checkpoint *adapter_for_writing(const char *source, const char *base, const char *type,
                                       const quern_reporter *reporter, quern_error *error) {
    const struct weight_type *floats = type ? type_by_name(type) : NULL;
    if (type && !(floats &&
                  (floats->id == TYPE_F32 || floats->id == TYPE_F16 || floats->id == TYPE_BF16))) {
        error_set(error, "an adapter is written as f32, f16 or bf16, not as %s", type);
        return NULL;
    }
    struct checkpoint *model =
        base ? open_base(base, reporter, error) : open_named_base(source, reporter, error);
    struct model_config config = {0};
    const quern_adapter_options options = {.reporter = reporter ? *reporter : (quern_reporter){0}};
    struct checkpoint *adapter = model && config_read(model, &config, error)
                                     ? adapter_checkpoint_open(source, &config, &options, error)
                                     : NULL;
    bool ok = adapter && note_inputs(adapter->storage, model->storage, error) &&
              settle_tensors(adapter, floats, reporter, error);
    config_release(&config);
    checkpoint_free(model);
    if (ok)
        return adapter;
    checkpoint_free(adapter);
    return NULL;
}
