#include "model/load/draft_kinds.h"

#include "base/memory.h"

#include <string.h>

static bool refuse(const char *kind, quern_error *error) {
    return FAIL(error,
                "this is not a model, but %s drafter, which is not supported; draft with the "
                "model's own MTP head, or give -md an MTP head, a Gemma assistant or a small model",
                kind);
}

static bool has_architecture(const struct checkpoint *checkpoint, const char *wanted) {
    const char *architecture = "";
    return meta_get_string(&checkpoint->meta, "general.architecture", &architecture, NULL) &&
           !strcmp(architecture, wanted);
}

static bool has_tensor(const struct checkpoint *checkpoint, const char *part) {
    for (size_t i = 0; i < checkpoint->tensor_count; i++)
        if (strstr(checkpoint->tensors[i].name, part))
            return true;
    return false;
}

/* DSpark is DFlash with a Markov head, and GGUF has one name for both. */
bool draft_kind_is_supported(const struct checkpoint *checkpoint, quern_error *error) {
    if (has_architecture(checkpoint, "eagle3"))
        return refuse("an EAGLE3", error);
    return !has_architecture(checkpoint, "dflash") ||
           refuse(has_tensor(checkpoint, "markov_w1") ? "a DSpark" : "a DFlash", error);
}

/* Most have the model_type of the model that they draft for. */
bool draft_config_is_supported(json_object *config, quern_error *error) {
    static const struct {
        const char *class_part, *kind;
    } classes[] = {{"DSpark", "a DSpark"},
                   {"DFlash", "a DFlash"},
                   {"LiLiCorr", "a LiLiCorr"},
                   {"MuseGlimmerAssistant", "a DFlash"},
                   {"Eagle3Draft", "an EAGLE3"},
                   {"Eagle3Llama", "an EAGLE3"},
                   {"Eagle3Speculator", "an EAGLE3"},
                   {"ForCausalLMEagle3", "an EAGLE3"}};
    json_object *names = json_member(config, "architectures", json_type_array);
    for (size_t i = 0; names && i < json_object_array_length(names); i++)
        for (size_t j = 0; j < COUNT_OF(classes); j++)
            if (strstr(json_name(json_object_array_get_idx(names, i)), classes[j].class_part))
                return refuse(classes[j].kind, error);
    /* Some name an ordinary model's class too. */
    json_object *layers = json_member(config, "num_hidden_layers", json_type_int);
    return !json_member(config, "draft_vocab_size", json_type_int) ||
           json_object_get_int(layers) != 1 || refuse("an EAGLE3", error);
}

/* A head's own file numbers its layers from the model's last on. */
bool checkpoint_is_head(const struct checkpoint *checkpoint) {
    return has_architecture(checkpoint, "gemma4-assistant") ||
           (has_tensor(checkpoint, ".nextn.") && !has_tensor(checkpoint, "blk.0."));
}

bool checkpoint_is_no_head(const struct checkpoint *checkpoint, quern_error *error) {
    return !checkpoint_is_head(checkpoint) ||
           FAIL(error, "this is not a model, but a next-token (MTP) head for one; give it to that "
                       "model with -md");
}
