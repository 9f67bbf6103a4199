#include "model/vision/hf/import.h"

#include "formats/folder.h"
#include "model/family.h"
#include "model/hf/folder.h"
#include "model/hf/quantized/join.h"
#include "model/hf/quantized/settle.h"
#include "model/quantize/recipe.h"
#include "model/vision/hf/tensors.h"
#include "model/vision/processor/processor.h"

static bool read_keys(struct checkpoint *checkpoint, json_object *config,
                      const struct hf_tower *tower, quern_error *error) {
    static const struct family clip = {.name = "clip"};
    struct hf_reader reader = {
        .root = config, .checkpoint = checkpoint, .hf = &(struct hf_config){0}, .error = error};
    hf_set_family(&reader, &clip);
    hf_put_flag(&reader, "has_vision_encoder", true);
    hf_copy_size(&reader, "hidden_size", "vision.projection_dim", tower->usual_text_width);
    tower->read_config(&reader);
    json_object_put(reader.defaults);
    return (!reader.failed || FAIL_IN(error, "config.json's vision tower")) &&
           meta_set_string(&checkpoint->meta, "general.type", "mmproj", error);
}

/* A projector has no keys for these, and goes by its tensors alone. */
static bool check_flags(const struct checkpoint *checkpoint, json_object *config,
                        quern_error *error) {
    static const struct {
        const char *key, *tensor;
    } flags[] = {{"use_clipped_linears", "v.blk.0.attn_q.input_min"},
                 {"standardize", "v.std_bias"},
                 {"multimodal_projector_bias", "mm.1.bias"}};
    json_object *own = json_member(config, "vision_config", json_type_object);
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        json_object *flag = json_member(own, flags[i].key, json_type_boolean);
        flag = flag ? flag : json_member(config, flags[i].key, json_type_boolean);
        if (flag && json_object_get_boolean(flag) == !checkpoint_find(checkpoint, flags[i].tensor))
            return FAIL(error, "%s is %s in config.json, which does not fit the weights",
                        flags[i].key, json_shown(flag));
    }
    return true;
}

/* Many of the tensors are F32 whatever the folder has. */
static bool declare_type(struct checkpoint *checkpoint, quern_error *error) {
    const struct weight_type *type = type_by_id(TYPE_F32);
    for (size_t i = 0; i < checkpoint->tensor_count && type->id == TYPE_F32; i++)
        type = checkpoint->tensors[i].type;
    return recipe_declare(checkpoint, type, error);
}

static bool read_tower(struct checkpoint *checkpoint, const char *folder, json_object *config,
                       quern_error *error) {
    const struct hf_tower *tower = hf_tower_of(config, error);
    struct quant_scheme scheme;
    return tower && read_keys(checkpoint, config, tower, error) &&
           hf_put_name(&checkpoint->meta, folder, error) &&
           folder_read_tensors(folder, checkpoint->storage, error) &&
           hf_keep_tower(checkpoint->storage, tower, error) &&
           processor_import(folder, config, &checkpoint->meta, error) &&
           scheme_read(folder, &scheme, error) && quantized_join(checkpoint, &scheme, error) &&
           hf_map_tower(checkpoint, tower, error) && check_flags(checkpoint, config, error) &&
           quantized_settle(checkpoint, error) && declare_type(checkpoint, error);
}

static json_object *read_config(const char *folder, quern_error *error) {
    char *path = mem_format(error, "%s/config.json", folder);
    json_object *config = path ? json_read_file(path, error) : NULL;
    free(path);
    return config;
}

bool hf_has_tower(const char *folder, quern_error *error) {
    json_object *config = read_config(folder, error);
    bool has = config && hf_tower_of(config, error);
    json_object_put(config);
    return has;
}

struct checkpoint *hf_open_tower(const char *folder, quern_error *error) {
    json_object *config = read_config(folder, error);
    struct checkpoint *checkpoint = config ? checkpoint_new(error) : NULL;
    if (checkpoint && !read_tower(checkpoint, folder, config, error)) {
        checkpoint_free(checkpoint);
        checkpoint = NULL;
    }
    json_object_put(config);
    return checkpoint;
}
