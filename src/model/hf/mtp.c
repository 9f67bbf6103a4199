/* A folder's next-token (MTP) heads, as the blocks that follow the model's layers. */
#include "model/hf/steps.h"

#include "model/hf/names.h"
#include "model/load/read_config.h"
#include "model/weights/tensors.h"

static bool refuse_strays(const struct stored_names *names, quern_error *error) {
    for (size_t i = 0; i < names->store->tensor_count; i++) {
        const char *name = names->store->tensors[i].name;
        if (!names->used[i] && names_is_in_mtp(names, name) && !names_is_ignored(names, name))
            return FAIL(error, "the tensor %.200s has no place in it", name);
    }
    return true;
}

static bool check_shapes(const struct checkpoint *checkpoint, struct model_config *config,
                         quern_error *error) {
    const char *embedding = family_tensor(config->family, ROLE_EMBEDDING)->gguf_name;
    struct model_config whole = *config;
    struct model_tensors tensors;
    whole.vocabulary = tensor_rows(checkpoint_find(checkpoint, embedding));
    whole.mtp.has_embedding = whole.mtp.has_output = true;
    bool ok = model_find_tensors(checkpoint, &whole, &tensors, error);
    model_tensors_free(&tensors);
    return ok;
}

/* Only the first is run, but other programs use them all. Each is like the first. */
static bool map_heads(struct checkpoint *checkpoint, const struct stored_names *names, size_t count,
                      quern_error *error) {
    struct model_config config;
    bool ok = config_read_mtp(checkpoint, &config, error);
    for (size_t head = 0; ok && head < count; head++, config.mtp.first_block++) {
        struct stored_names own = names_of_mtp_head(names, head);
        ok = hf_map_mtp_layer(checkpoint, &own, &config, error) &&
             check_shapes(checkpoint, &config, error);
    }
    config_release(&config);
    return ok && refuse_strays(names, error);
}

/* The weights say how many there are. After fine-tuning, config.json often counts a lost one. */
bool hf_map_mtp(struct checkpoint *checkpoint, const struct hf_config *hf,
                const quern_reporter *reporter, quern_error *error) {
    struct stored_names names;
    quern_error cause = {0};
    if (!family_tensor(hf->family, ROLE_MTP_PROJECTION))
        return true;
    if (!names_open(&names, checkpoint, hf, error))
        return false;
    size_t count = names_count_mtp_heads(&names);
    if (!count)
        return true;
    if (!mtp_add_blocks(checkpoint, count, hf->mtp_items, error))
        return false;
    if (map_heads(checkpoint, &names, count, &cause))
        return true;
    if (!may_pass_over(&cause, error))
        return false;
    report_warning(reporter, "leaving out the MTP head: %s", cause.message);
    return mtp_remove(checkpoint, error);
}
