/* A Hugging Face checkpoint's tensors, mapped through its family's table. */
#include "model/hf/steps.h"

#include "base/memory.h"
#include "model/hf/names.h"
#include "model/hf/ngram_tensors.h"
#include "model/hf/quantized/settle.h"
#include "model/hf/transform.h"
#include "model/hf/views.h"
#include "model/load/read_config.h"
#include "model/weights/tensors.h"

#include <stdio.h>
#include <string.h>

struct mapper {
    struct checkpoint *checkpoint;
    const struct hf_config *hf;
    struct model_config config;
    struct stored_names names;
    size_t layer;
    bool filled[ROLE_COUNT]; /* by a fused tensor, in this layer */
    quern_error *error;
};

static bool check_type(const struct mapper *mapper, const struct tensor *stored) {
    return tensor_is_readable(stored) ||
           FAIL(mapper->error, "the tensor %.200s has the type %.40s, not F32, F16 or BF16",
                stored->name, stored->type->name);
}

static bool fail_missing(const struct mapper *mapper, const char *name) {
    const char *similar = names_find_similar(&mapper->names, name);
    return similar ? FAIL(mapper->error,
                          "the tensor %s is missing; the folder has %.200s, whose prefix Quern "
                          "does not know",
                          name, similar)
                   : FAIL(mapper->error, "the tensor %s is missing", name);
}

static bool stack_experts(const struct mapper *mapper, const struct tensor_spec *spec,
                          size_t spelling, struct tensor *found) {
    /* Or else they are a norm's vectors, one for each head. */
    bool are_experts = spec->flags & TENSOR_PER_EXPERT;
    size_t count =
        config_dimension(&mapper->config, mapper->layer, are_experts ? DIM_EXPERTS : spec->rows);
    const struct tensor **experts = (const struct tensor **)checkpoint_alloc(
        mapper->checkpoint, count * sizeof(struct tensor *), mapper->error);
    for (size_t i = 0; experts && i < count; i++) {
        char name[STORED_NAME_SIZE];
        names_spell(&mapper->names, spec, spelling, mapper->layer, i, name);
        experts[i] = names_take(&mapper->names, name, "");
        if (!experts[i])
            return fail_missing(mapper, name);
        if (experts[i]->type != found->type || experts[i]->rank != 1 + are_experts ||
            memcmp(experts[i]->shape, found->shape, sizeof found->shape) != 0)
            return FAIL(mapper->error, "the tensor %s is not a matrix like the first expert's",
                        name);
    }
    if (experts)
        view_stacked(found, experts, count);
    return experts && quantized_stack_scales(mapper->checkpoint, found, experts, mapper->error);
}

/* MXFP4 experts are stored as NAME_blocks and NAME_scales. */
static bool join_mxfp4(const struct mapper *mapper, const char *name, struct tensor *found) {
    const struct tensor *blocks = names_take(&mapper->names, name, "_blocks");
    const struct tensor *scales = names_take(&mapper->names, name, "_scales");
    if (!blocks && !scales)
        return true;
    if (!blocks || !scales || strcmp(blocks->type->name, "U8") != 0 ||
        strcmp(scales->type->name, "U8") != 0 || blocks->shape[0] != 16 ||
        tensor_rows(blocks) != tensor_bytes(scales))
        return FAIL(mapper->error, "the tensors %s_blocks and _scales do not make MXFP4", name);
    *found = *blocks;
    return view_mxfp4(mapper->checkpoint, found, scales, mapper->error);
}

/* Leaves in `name` the spelling that was found, or else the first, and then found->name is NULL. */
static bool find_weight(const struct mapper *mapper, const struct tensor_spec *spec,
                        struct tensor *found, char name[STORED_NAME_SIZE]) {
    const struct stored_names *names = &mapper->names;
    bool has_experts = spec->flags & TENSOR_PER_EXPERT;
    *found = (struct tensor){0};
    for (size_t i = 0; names_spell(names, spec, i, mapper->layer, 0, name); i++) {
        const struct tensor *stored = names_take(names, name, "");
        if (stored) {
            *found = *stored;
            if (spec->role == ROLE_EXPERT_TABLE)
                return view_as_i32(mapper->checkpoint, found, mapper->error);
            return check_type(mapper, stored) &&
                   ((has_experts ? stored->rank > 2 : !strchr(spec->hf_name, '#')) ||
                    stack_experts(mapper, spec, i, found));
        }
        if (has_experts && !join_mxfp4(mapper, name, found))
            return false;
        if (found->name)
            return true;
    }
    if (!names_spell(names, spec, 0, mapper->layer, 0, name))
        tensor_gguf_name(spec, mapper->layer, name);
    return true;
}

static bool add_named(const struct mapper *mapper, const struct tensor_spec *spec, bool is_bias,
                      struct tensor tensor) {
    struct checkpoint *checkpoint = mapper->checkpoint;
    char *name = checkpoint_alloc(checkpoint, TENSOR_NAME_SIZE, mapper->error);
    if (!name)
        return false;
    tensor_gguf_name(spec, mapper->config.mtp.first_block + mapper->layer, name);
    if (is_bias)
        tensor_bias_name(name);
    tensor.name = name;
    checkpoint->tensors[checkpoint->tensor_count++] = tensor;
    return true;
}

static bool add_view(const struct mapper *mapper, const struct transform *transform,
                     struct tensor tensor) {
    return hf_transform(transform, &tensor, mapper->error) &&
           add_named(mapper, transform->made, transform->is_bias, tensor);
}

/* Adds a stored tensor as one of GGUF's, or as one for each of its slices. */
static bool add_tensor(struct mapper *mapper, const struct tensor_spec *spec,
                       const struct tensor *stored, bool is_bias) {
    struct transform transform = {.checkpoint = mapper->checkpoint,
                                  .hf = mapper->hf,
                                  .config = &mapper->config,
                                  .layer = mapper->layer,
                                  .stored = spec,
                                  .is_bias = is_bias};
    const struct role_traits *traits = &role_traits[spec->role];
    for (size_t i = 0; i < traits->slice_count; i++)
        mapper->filled[traits->slices[i].role] = true;
    for (size_t slice = 0; hf_choose_slice(&transform, slice); slice++)
        if (!add_view(mapper, &transform, *stored))
            return false;
    return true;
}

static bool add_made_tensor(const struct mapper *mapper, const struct tensor_spec *spec) {
    if (!spec)
        return FAIL(mapper->error, "this rope_type is not supported for this model_type");
    size_t count = config_dimension(&mapper->config, mapper->layer, spec->columns);
    return add_named(mapper, spec, false,
                     (struct tensor){.type = type_by_id(TYPE_F32),
                                     .rank = 1,
                                     .shape = {count, 1, 1, 1},
                                     .read = tensor_read_memory,
                                     .source = mapper->hf->made_tensors[spec->role]});
}

/* For a name like "a*b" or "a+b", combines the tensor that was found with the other. */
static bool combine_with_partner(const struct mapper *mapper, const struct tensor_spec *spec,
                                 struct tensor *found) {
    const char *sign = strpbrk(spec->hf_name, "*+");
    if (!sign)
        return true;
    struct tensor_spec other = *spec;
    struct tensor partner;
    char name[STORED_NAME_SIZE];
    other.hf_name = sign + 1;
    if (!find_weight(mapper, &other, &partner, name))
        return false;
    if (!partner.name)
        return fail_missing(mapper, name);
    return memcmp(partner.shape, found->shape, sizeof partner.shape) == 0
               ? (*sign == '*' ? view_product : view_side_by_side)(mapper->checkpoint, found,
                                                                   &partner, mapper->error)
               : FAIL(mapper->error, "the tensor %s is not shaped as %.200s is", name, found->name);
}

static bool add_bias(struct mapper *mapper, const struct tensor_spec *spec, const char *weight) {
    const struct tensor *bias = names_take_bias(&mapper->names, weight);
    return !bias || (check_type(mapper, bias) && add_tensor(mapper, spec, bias, true));
}

static bool map_role(struct mapper *mapper, enum tensor_role role, bool required) {
    const struct tensor_spec *spec = family_tensor(mapper->hf->family, role);
    if (mapper->hf->made_tensors[role])
        return add_made_tensor(mapper, spec);
    enum presence presence = mapper->hf->presence[role];
    bool is_spare = layer_spares_role(&mapper->config, mapper->layer, role);
    if (!spec || mapper->filled[role] || presence == ABSENT ||
        !(is_spare || layer_has_role(&mapper->config, mapper->layer, role)))
        return true;
    char name[STORED_NAME_SIZE];
    struct tensor weight;
    if (role == ROLE_NGRAM_TABLE)
        return hf_join_ngram_table(mapper->checkpoint, &mapper->names, &mapper->config, &weight,
                                   mapper->error) &&
               add_named(mapper, spec, false, weight);
    if (!find_weight(mapper, spec, &weight, name))
        return false;
    if (is_spare && spec->flags & TENSOR_BIASED)
        names_take_bias(&mapper->names, name);
    if (is_spare)
        return true;
    if (!weight.name)
        return (spec->flags & TENSOR_OPTIONAL && !required && presence != PRESENT) ||
               fail_missing(mapper, name);
    return combine_with_partner(mapper, spec, &weight) &&
           add_tensor(mapper, spec, &weight, false) &&
           (!tensor_may_have_bias(mapper->hf->family, spec) || add_bias(mapper, spec, name));
}

static bool compare_tensors(const struct tensor *a, const struct tensor *b, bool *same,
                            quern_error *error) {
    const struct stored_tensor *left = a->source, *right = b->source;
    *same = a->type == b->type && memcmp(a->shape, b->shape, sizeof a->shape) == 0;
    if (left->file == right->file && left->offset == right->offset)
        return true;
    uint8_t bytes[2][1 << 15];
    for (size_t done = 0; *same && done < tensor_bytes(a); done += sizeof *bytes) {
        size_t size = min_size(sizeof *bytes, tensor_bytes(a) - done);
        if (!input_read(&left->file->input, left->offset + done, bytes[0], size, error) ||
            !input_read(&right->file->input, right->offset + done, bytes[1], size, error))
            return false;
        *same = memcmp(bytes[0], bytes[1], size) == 0;
    }
    return true;
}

/* Tied weights may be stored under either name or both. Two that differ are not tied, whatever
 * config.json says. */
static bool map_embeddings(struct mapper *mapper) {
    const struct hf_config *hf = mapper->hf;
    const struct tensor_spec *in_spec = family_tensor(hf->family, ROLE_EMBEDDING),
                             *out_spec = family_tensor(hf->family, ROLE_OUTPUT);
    if (!out_spec)
        return map_role(mapper, ROLE_EMBEDDING, true);
    char in_name[STORED_NAME_SIZE], out_name[STORED_NAME_SIZE];
    struct tensor in, out;
    if (!find_weight(mapper, in_spec, &in, in_name) ||
        !find_weight(mapper, out_spec, &out, out_name))
        return false;
    if (!in.name && hf->presence[ROLE_OUTPUT] == ABSENT)
        in = out;
    if (!in.name)
        return fail_missing(mapper, in_name);
    if (!out.name && hf->presence[ROLE_OUTPUT] == PRESENT && !mapper->config.pooling &&
        !hf->names_classifier)
        return FAIL(mapper->error, "tie_word_embeddings is false, but the tensor %s is missing",
                    out_name);
    bool tied = !out.name;
    if (out.name && hf->presence[ROLE_OUTPUT] == ABSENT &&
        !compare_tensors(&in, &out, &tied, mapper->error))
        return false;
    /* A bias needs a matrix of its own beside it. */
    return add_tensor(mapper, in_spec, &in, false) &&
           ((tied && !hf->has_output_bias) ||
            add_tensor(mapper, out_spec, tied ? &in : &out, false)) &&
           (!hf->has_output_bias || add_bias(mapper, out_spec, out_name));
}

/* A pooler counts only before a classifier: embedders carry one that they never use. */
static bool map_classifier(struct mapper *mapper) {
    struct checkpoint *checkpoint = mapper->checkpoint;
    size_t before = checkpoint->tensor_count;
    if (!map_role(mapper, ROLE_CLASSIFIER, mapper->hf->names_classifier))
        return FAIL_IN(mapper->error, "the classifier's head");
    if (checkpoint->tensor_count == before)
        return true;
    char key[TENSOR_NAME_SIZE];
    snprintf(key, sizeof key, "%s.pooling_type", mapper->hf->family->name);
    return map_role(mapper, ROLE_POOLER, true) &&
           (mapper->config.pooling ||
            meta_set_u32(&checkpoint->meta, key, QUERN_POOLING_RANK - QUERN_POOLING_NONE,
                         mapper->error));
}

/* A GGUF file's head may fall back on the model's norm, but a folder's has lost its own. */
static bool is_needed_by_mtp(enum tensor_role role) {
    return role_traits[role].replaces && role != ROLE_MTP_EMBEDDING && role != ROLE_MTP_OUTPUT;
}

static bool map_layer(struct mapper *mapper) {
    memset(mapper->filled, 0, sizeof mapper->filled);
    for (enum tensor_role role = 0; role < ROLE_COUNT; role++)
        if (role_is_per_layer(role) && !map_role(mapper, role, is_needed_by_mtp(role)))
            return false;
    return true;
}

static bool map_other_roles(struct mapper *mapper) {
    for (enum tensor_role role = 0; role < ROLE_COUNT; role++)
        if (!role_is_per_layer(role) && role != ROLE_EMBEDDING && role != ROLE_OUTPUT &&
            role != ROLE_POOLER && role != ROLE_CLASSIFIER && !map_role(mapper, role, false))
            return false;
    for (; mapper->layer < mapper->config.layer_count; mapper->layer++)
        if (!map_layer(mapper))
            return false;
    return true;
}

static bool check_whole(struct mapper *mapper) {
    struct model_tensors tensors;
    config_release(&mapper->config);
    if (!config_read(mapper->checkpoint, &mapper->config, mapper->error))
        return false;
    bool ok = model_find_tensors(mapper->checkpoint, &mapper->config, &tensors, mapper->error);
    model_tensors_free(&tensors);
    return ok || FAIL_IN(mapper->error, "config.json does not fit the weights");
}

bool hf_map_tensors(struct checkpoint *checkpoint, const struct hf_config *hf,
                    const quern_reporter *reporter, quern_error *error) {
    struct mapper mapper = {.checkpoint = checkpoint, .hf = hf, .error = error};
    size_t max = MAX_SLICES * checkpoint->storage->tensor_count + ROLE_COUNT + 2 * hf->layers;
    checkpoint->tensors = checkpoint_alloc(checkpoint, max * sizeof(struct tensor), error);
    bool ok = checkpoint->tensors && config_read_keys(checkpoint, &mapper.config, error) &&
              names_open(&mapper.names, checkpoint, hf, error) && map_embeddings(&mapper) &&
              map_classifier(&mapper) && map_other_roles(&mapper) &&
              names_check_leftovers(&mapper.names, reporter, error) && check_whole(&mapper);
    config_release(&mapper.config);
    return ok;
}

bool hf_map_mtp_layer(struct checkpoint *checkpoint, const struct stored_names *names,
                      const struct model_config *config, quern_error *error) {
    struct mapper mapper = {.checkpoint = checkpoint,
                            .hf = names->hf,
                            .config = *config,
                            .names = *names,
                            .error = error};
    /* Heads may share the tensors beside their layers, so the list can outgrow the storage. */
    size_t count = checkpoint->tensor_count;
    struct tensor *tensors =
        checkpoint_alloc(checkpoint, (count + (size_t)2 * ROLE_COUNT) * sizeof *tensors, error);
    if (tensors)
        checkpoint->tensors = memcpy(tensors, checkpoint->tensors, count * sizeof *tensors);
    return tensors && map_layer(&mapper);
}
