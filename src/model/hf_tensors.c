#include "model/hf_tensors.h"

#include "base/bytes.h"
#include "model/tensors.h"

#include <stdio.h>
#include <string.h>

#define STORED_NAME_SIZE (2 * TENSOR_NAME_SIZE)

/* Families' tables name the decoder's tensors from the first of these roots. A model saved with
 * no head, or as the language part of a larger one, uses another. */
static const struct layout {
    const char *decoder, *head;
} layouts[] = {
    {"model.", ""},
    {"", ""},
    {"language_model.model.", "language_model."},
    {"model.language_model.", ""},
    {"model.text_model.", ""},
};

struct mapper {
    struct checkpoint *checkpoint;
    const struct hf_config *config;
    const struct layout *layout;
    bool *used; /* for each stored tensor */
    quern_error *error;
};

struct view {
    const struct tensor *stored;
    size_t head_size, rope_size; /* a rope_size of 0 keeps the order */
    char name[TENSOR_NAME_SIZE];
};

static size_t stored_index(const struct view *view, size_t index) {
    size_t channel = index % view->head_size;
    if (channel >= view->rope_size)
        return index;
    return index - channel + channel / 2 + channel % 2 * (view->rope_size / 2);
}

static bool read_interleaved(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                             quern_error *error) {
    const struct view *view = tensor->source;
    for (size_t i = 0; i < count; i++)
        if (!view->stored->read(view->stored, stored_index(view, first + i), 1,
                                rows + i * tensor_row_bytes(tensor), error))
            return false;
    return true;
}

static bool read_vector(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                        quern_error *error) {
    const struct view *view = tensor->source;
    size_t size = count * tensor->shape[0];
    float *values = mem_alloc(size, sizeof *values, error);
    bool ok = values && tensor_read_floats(view->stored, first, count, values, error);
    for (size_t i = 0; ok && i < size; i++)
        store_le32(rows + i * sizeof(float), float_to_bits(values[stored_index(view, i)]));
    free(values);
    return ok;
}

/* Moves a name of the family's table under this checkpoint's roots. */
static void put_under_root(const struct mapper *mapper, const char *table_name,
                           char name[STORED_NAME_SIZE]) {
    size_t root = strlen(layouts[0].decoder);
    if (strncmp(table_name, layouts[0].decoder, root) == 0)
        snprintf(name, STORED_NAME_SIZE, "%s%s", mapper->layout->decoder, table_name + root);
    else
        snprintf(name, STORED_NAME_SIZE, "%s%s", mapper->layout->head, table_name);
}

/* Leaves the name that it looked for in `name`. */
static const struct tensor *find_stored(const struct mapper *mapper, enum tensor_role role,
                                        size_t layer, char name[STORED_NAME_SIZE]) {
    const struct family *family = mapper->config->family;
    const struct tensor_spec *spec = family_tensor(family, role);
    const struct tensor_store *store = mapper->checkpoint->storage;
    name[0] = '\0';
    if (!spec || !spec->hf_name)
        return NULL;
    char in_layer[TENSOR_NAME_SIZE];
    snprintf(in_layer, sizeof in_layer, "%s%zu.%s", family->hf_layer_prefix, layer, spec->hf_name);
    put_under_root(mapper, role >= FIRST_LAYER_ROLE ? in_layer : spec->hf_name, name);
    const struct tensor *tensor = tensor_find(store->tensors, store->tensor_count, name);
    if (tensor)
        mapper->used[tensor - store->tensors] = true;
    return tensor;
}

static void choose_layout(struct mapper *mapper) {
    char name[STORED_NAME_SIZE];
    for (size_t i = COUNT_OF(layouts); i-- > 0;) {
        mapper->layout = &layouts[i];
        if (find_stored(mapper, FIRST_LAYER_ROLE, 0, name))
            return;
    }
}

static bool add_tensor(const struct mapper *mapper, const struct tensor_spec *spec, size_t layer,
                       const struct tensor *stored) {
    if (!tensor_is_readable(stored))
        return FAIL(mapper->error, "the tensor %.200s has the type %.40s, not F32, F16 or BF16",
                    stored->name, stored->type->name);
    struct checkpoint *checkpoint = mapper->checkpoint;
    struct view *view = checkpoint_alloc(checkpoint, sizeof *view, mapper->error);
    if (!view)
        return false;
    bool interleave = spec->flags & TENSOR_INTERLEAVE_HEADS;
    *view = (struct view){.stored = stored,
                          .head_size = mapper->config->head_size,
                          .rope_size = interleave ? mapper->config->rope_size : 0};
    tensor_gguf_name(spec, layer, view->name);

    struct tensor *tensor = &checkpoint->tensors[checkpoint->tensor_count++];
    *tensor = *stored;
    tensor->name = view->name;
    if (spec->rows == DIM_ONE) {
        tensor->type = type_by_id(TYPE_F32);
        tensor->read = read_vector;
        tensor->source = view;
    } else if (interleave) {
        tensor->read = read_interleaved;
        tensor->source = view;
    }
    return true;
}

static bool add_made_tensor(const struct mapper *mapper, const struct tensor_spec *spec) {
    struct checkpoint *checkpoint = mapper->checkpoint;
    checkpoint->tensors[checkpoint->tensor_count++] =
        (struct tensor){.name = spec->gguf_name,
                        .type = type_by_id(TYPE_F32),
                        .rank = 1,
                        .shape = {mapper->config->rope_size / 2, 1, 1, 1},
                        .read = tensor_read_memory,
                        .source = mapper->config->made_tensors[spec->role]};
    return true;
}

static bool map_bias(const struct mapper *mapper, const struct tensor_spec *weight, size_t layer,
                     char *stored_name) {
    const struct tensor_store *store = mapper->checkpoint->storage;
    const struct tensor *stored =
        weight->rows != DIM_ONE && tensor_bias_name(stored_name)
            ? tensor_find(store->tensors, store->tensor_count, stored_name)
            : NULL;
    if (!stored)
        return true;
    mapper->used[stored - store->tensors] = true;
    char name[TENSOR_NAME_SIZE];
    snprintf(name, sizeof name, "%s", weight->gguf_name);
    tensor_bias_name(name);
    struct tensor_spec bias = {weight->role, name, NULL, weight->rows, DIM_ONE, weight->flags};
    return add_tensor(mapper, &bias, layer, stored);
}

static bool map_role(const struct mapper *mapper, enum tensor_role role, size_t layer) {
    const struct tensor_spec *spec = family_tensor(mapper->config->family, role);
    if (role < FIRST_LAYER_ROLE && mapper->config->made_tensors[role])
        return spec ? add_made_tensor(mapper, spec)
                    : FAIL(mapper->error, "this rope_type is not supported for this model_type");
    char name[STORED_NAME_SIZE];
    const struct tensor *stored = find_stored(mapper, role, layer, name);
    if (stored)
        return add_tensor(mapper, spec, layer, stored) && map_bias(mapper, spec, layer, name);
    return !spec || spec->flags & TENSOR_OPTIONAL || role >= ROLE_SHARED_EXPERT_GATE ||
           FAIL(mapper->error, "the tensor %s is missing", name);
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
static bool map_embeddings(const struct mapper *mapper) {
    const struct hf_config *config = mapper->config;
    char embedding_name[STORED_NAME_SIZE], output_name[STORED_NAME_SIZE];
    const struct tensor *embedding = find_stored(mapper, ROLE_EMBEDDING, 0, embedding_name);
    const struct tensor *output = find_stored(mapper, ROLE_OUTPUT, 0, output_name);
    if (!embedding && config->tying == TYING_ON)
        embedding = output;
    if (!embedding)
        return FAIL(mapper->error, "the tensor %s is missing", embedding_name);
    if (!output && config->tying == TYING_OFF)
        return FAIL(mapper->error, "tie_word_embeddings is false, but the tensor %s is missing",
                    output_name);
    bool tied = !output;
    if (output && config->tying == TYING_ON &&
        !compare_tensors(embedding, output, &tied, mapper->error))
        return false;
    return add_tensor(mapper, family_tensor(config->family, ROLE_EMBEDDING), 0, embedding) &&
           (tied || add_tensor(mapper, family_tensor(config->family, ROLE_OUTPUT), 0, output));
}

static bool map_other_roles(const struct mapper *mapper) {
    for (enum tensor_role role = 0; role < FIRST_LAYER_ROLE; role++)
        if (role != ROLE_EMBEDDING && role != ROLE_OUTPUT && !map_role(mapper, role, 0))
            return false;
    for (size_t layer = 0; layer < mapper->config->layers; layer++)
        for (enum tensor_role role = FIRST_LAYER_ROLE; role < ROLE_COUNT; role++)
            if (!map_role(mapper, role, layer))
                return false;
    return true;
}

/* Whether a tensor that the table does not name would still take part in the mathematics: it is
 * inside one of the layers, or is the bias of a weight that we use. */
static bool belongs_to_decoder(const struct mapper *mapper, const char *name) {
    char other[STORED_NAME_SIZE];
    put_under_root(mapper, mapper->config->family->hf_layer_prefix, other);
    if (strncmp(name, other, strlen(other)) == 0)
        return strtoull(name + strlen(other), NULL, 10) < mapper->config->layers;
    const char *suffix = strrchr(name, '.');
    if (!suffix || strcmp(suffix, ".bias") != 0)
        return false;
    const struct tensor_store *store = mapper->checkpoint->storage;
    snprintf(other, sizeof other, "%.*s.weight", (int)(suffix - name), name);
    const struct tensor *weight = tensor_find(store->tensors, store->tensor_count, other);
    return weight && mapper->used[weight - store->tensors];
}

static bool check_leftovers(const struct mapper *mapper, const quern_reporter *reporter) {
    const struct tensor_store *store = mapper->checkpoint->storage;
    const char *example = NULL;
    size_t count = 0;
    for (size_t i = 0; i < store->tensor_count; i++) {
        const char *name = store->tensors[i].name;
        /* Old checkpoints saved RoPE's frequencies, which follow from config.json. */
        if (mapper->used[i] || strstr(name, "rotary_emb.inv_freq"))
            continue;
        if (belongs_to_decoder(mapper, name))
            return FAIL(mapper->error, "the tensor %.200s has no place in a %s model", name,
                        mapper->config->family->name);
        example = count++ ? example : name;
    }
    if (example)
        report_warning(reporter,
                       "leaving out %zu tensors that the language model does not use, "
                       "such as %.200s",
                       count, example);
    return true;
}

static bool check_shapes(const struct checkpoint *checkpoint, quern_error *error) {
    struct model_settings settings;
    struct model_tensors tensors;
    if (!settings_read(checkpoint, &settings, error))
        return false;
    bool ok = model_find_tensors(checkpoint, &settings, &tensors, error);
    model_tensors_free(&tensors);
    return ok || FAIL_IN(error, "config.json does not fit the weights");
}

bool hf_map_tensors(struct checkpoint *checkpoint, const struct hf_config *config,
                    const quern_reporter *reporter, quern_error *error) {
    size_t stored = checkpoint->storage->tensor_count;
    struct mapper mapper = {.checkpoint = checkpoint,
                            .config = config,
                            .used = checkpoint_alloc(checkpoint, stored, error),
                            .error = error};
    checkpoint->tensors =
        checkpoint_alloc(checkpoint, (stored + FIRST_LAYER_ROLE) * sizeof(struct tensor), error);
    if (!mapper.used || !checkpoint->tensors)
        return false;
    choose_layout(&mapper);
    return map_embeddings(&mapper) && map_other_roles(&mapper) &&
           check_leftovers(&mapper, reporter) && check_shapes(checkpoint, error);
}
