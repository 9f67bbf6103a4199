#include "model/quantize/projector_rules.h"

#include "base/memory.h"
#include "model/family.h"

static bool is_of_type(const struct checkpoint *projector, const char *const *types) {
    const char *type = "";
    meta_get_string(&projector->meta, "clip.projector_type", &type, NULL);
    return is_in_list(type, types);
}

static bool is_vision_matrix(const struct tensor *tensor) {
    const char *name = tensor->name, *suffix = strrchr(name, '.');
    return tensor->rank == 2 && tensor_rows(tensor) > 1 &&
           (starts_with(name, "v.blk.") || starts_with(name, "v.deepstack.") ||
            (starts_with(name, "mm.") && !starts_with(name, "mm.a."))) &&
           strcmp(suffix, ".weight") == 0;
}

const struct weight_type *projector_fixed_type(const struct checkpoint *projector,
                                               const struct tensor *tensor,
                                               const struct weight_type *main) {
    /* llama.cpp transposes this one as it runs. */
    if (strcmp(tensor->name, "mm.input_projection.weight") == 0 &&
        is_of_type(projector, NAMES("gemma3")))
        return type_by_id(main->id == TYPE_F32 ? TYPE_F32 : TYPE_F16);
    /* It runs these as convolutions. */
    bool is_patch = starts_with(tensor->name, "v.patch_embd.weight");
    if (is_patch || strcmp(tensor->name, "mm.patch_merger.weight") == 0) {
        bool stays_wide = is_patch && is_of_type(projector, NAMES("idefics3", "gemma3"));
        return main->unpack || stays_wide ? tensor->type
                                          : type_by_id(main->id == TYPE_F16 ? TYPE_F16 : TYPE_F32);
    }
    return is_vision_matrix(tensor) ? NULL : tensor->type;
}
