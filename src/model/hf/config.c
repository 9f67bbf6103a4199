/* config.json, turned once into GGUF's keys by the family that it names. */
#include "model/hf/steps.h"

#include "model/families/registry.h"
#include "model/hf/quantized/scheme.h"
#include "model/hf/sections.h"
#include "model/load/draft_kinds.h"
#include "model/vision/hf/families.h"

#include <stdio.h>
#include <string.h>

static void read_storage(struct hf_reader *reader) {
    json_object *quantization = hf_find(reader, "quantization_config");
    if (quantization && !reader->failed)
        reader->failed = !scheme_parse(quantization, &(struct quant_scheme){0}, reader->error);
    if (hf_find(reader, "tie_word_embeddings"))
        reader->hf->presence[ROLE_OUTPUT] =
            hf_get_flag(reader, "tie_word_embeddings", false) ? ABSENT : PRESENT;
}

static void read_head(struct hf_reader *reader) {
    struct hf_config *hf = reader->hf;
    json_object *classes = hf_find(reader, "architectures");
    const char *names = json_print(classes, JSON_C_TO_STRING_SPACED, reader->error);
    if ((reader->failed |= !names))
        return;
    hf->names_classifier =
        strstr(names, "SequenceClassification") && family_tensor(hf->family, ROLE_CLASSIFIER);
    if (!hf->names_classifier && strstr(names, "Classification"))
        hf_refuse_value(reader, "architectures", classes, "and that head is not supported");
    /* Embedders made from decoders may say only here that each token sees the whole text. */
    if (strstr(names, "Bidirectional") || strstr(names, "BiModel") || strstr(names, "BiFor"))
        hf_refuse_value(reader, "architectures", classes,
                        "and a bidirectional decoder is not supported");
}

static bool read_settings(struct hf_reader *reader) {
    struct hf_config *hf = reader->hf;
    if (!draft_config_is_supported(reader->root, reader->error))
        return false;
    json_object *type = hf_find(reader, "model_type");
    if (!json_object_is_type(type, json_type_string))
        return FAIL(reader->error, "model_type is missing");
    const struct family *family =
        family_by_hf_type(json_object_get_string(type), reader->root, reader->error);
    if (!family)
        return false;
    hf_set_family(reader, family);
    hf->is_multimodal = json_object_object_get_ex(reader->root, "text_config", NULL) ||
                        json_object_object_get_ex(reader->root, "vision_config", NULL) ||
                        json_object_object_get_ex(reader->root, "audio_config", NULL);
    hf->tower = hf_tower_of(reader->root, NULL);
    const char *origin = json_member_string(reader->root, "_name_or_path");
    snprintf(hf->origin, sizeof hf->origin, "%s", origin ? origin : "");
    read_head(reader);
    hf->family->hf_read_config(reader);
    if (!reader->has_read_layer_types)
        hf_read_window(reader);
    read_storage(reader);
    hf_refuse_unused(reader);
    return !reader->failed;
}

bool hf_read_config(const char *path, struct checkpoint *checkpoint, struct hf_config *hf,
                    quern_error *error) {
    *hf = (struct hf_config){0};
    struct hf_reader reader = {
        .root = json_read_file(path, error), .checkpoint = checkpoint, .hf = hf, .error = error};
    bool ok = reader.root && (read_settings(&reader) || FAIL_IN(error, "%s", path));
    json_object_put(reader.root);
    json_object_put(reader.defaults);
    return ok;
}
