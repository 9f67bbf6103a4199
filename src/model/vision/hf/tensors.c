#include "model/vision/hf/tensors.h"

#include "base/memory.h"
#include "model/hf/names.h"
#include "model/hf/views.h"

#include <math.h>
#include <stdio.h>

struct tower_mapper {
    struct checkpoint *checkpoint;
    const struct hf_tower *tower;
    quern_error *error;
};

bool hf_keep_tower(struct tensor_store *store, const struct hf_tower *tower, quern_error *error) {
    size_t kept = 0;
    for (size_t i = 0; i < store->tensor_count; i++) {
        struct stored_tensor *stored = (struct stored_tensor *)store->tensors[i].source;
        struct store_file *file = (struct store_file *)stored->file;
        name_unwrap(stored->name);
        if (hf_tower_part(tower, stored->name))
            store->tensors[kept++] = store->tensors[i];
        else if (--file->tensor_count == 0)
            input_close(&file->input);
    }
    store->tensor_count = kept;
    return kept ||
           FAIL(error, "config.json describes a vision tower, but the folder lacks its weights");
}

/* What follows the pattern at the start of the name; NULL if it does not start so. */
static const char *match(const char *name, const char *pattern, size_t *number) {
    for (; *pattern; pattern++) {
        size_t length = *pattern == '#' ? strspn(name, "0123456789") : *pattern == *name;
        if (!length)
            return NULL;
        if (*pattern == '#')
            *number = strtoul(name, NULL, 10);
        name += length;
    }
    return name;
}

/* llama.cpp wants F32 for all but the matrices that it multiplies in the usual way, and a
 * projector has no place for a matrix's scales. */
static bool add(const struct tower_mapper *mapper, const char *name, struct tensor tensor) {
    struct checkpoint *checkpoint = mapper->checkpoint;
    tensor.rank += !tensor.rank;
    bool is_plain = tensor.rank == 2 && !name_has_part(name, NAMES(".position_embd.", ".patch_"));
    tensor.from_quantized_folder &= is_plain;
    if ((tensor.scales || (!is_plain && tensor.type->id != TYPE_F32)) &&
        !view_changed(checkpoint, &tensor, TYPE_F32, NULL, mapper->error))
        return false;
    char *copy = checkpoint_alloc(checkpoint, strlen(name) + 1, mapper->error);
    if (!copy)
        return false;
    tensor.name = memcpy(copy, name, strlen(name) + 1);
    checkpoint->tensors[checkpoint->tensor_count++] = tensor;
    return true;
}

static bool fail_shape(const struct tower_mapper *mapper, const struct tensor *stored) {
    return FAIL(mapper->error, "the shape of the tensor %.200s does not fit config.json",
                stored->name);
}

/* Adds the values that a walk visits, in the rank and shape of `form`. */
static bool add_walk(const struct tower_mapper *mapper, const char *name, struct tensor tensor,
                     const struct tensor *form, struct tensor_walk walk) {
    if (!view_walked(mapper->checkpoint, &tensor, &walk, mapper->error))
        return false;
    tensor.rank = form->rank;
    memcpy(tensor.shape, form->shape, sizeof tensor.shape);
    return add(mapper, name, tensor);
}

static bool add_run(const struct tower_mapper *mapper, const char *name,
                    const struct tensor *stored, const struct tensor *form, size_t index) {
    size_t count = tensor_values(form);
    return add_walk(
        mapper, name, *stored, form,
        (struct tensor_walk){.first = index * count, .counts = {count, 1, 1, 1}, .strides = {1}});
}

static bool split_qkv(const struct tower_mapper *mapper, char *name, const struct tensor *stored) {
    struct tensor form = *stored;
    if (form.rank < 1 || form.rank > 2 || form.shape[form.rank - 1] % 3 != 0)
        return fail_shape(mapper, stored);
    form.shape[form.rank - 1] /= 3;
    char *letter = strchr(name, '?');
    for (size_t i = 0; i < 3; i++) {
        *letter = "qkv"[i];
        if (!add_run(mapper, name, stored, &form, i))
            return false;
    }
    return true;
}

/* The store has merged the two outer dimensions of [output][channel][frame][y][x]. */
static bool split_frames(const struct tower_mapper *mapper, const char *name,
                         const struct tensor *stored) {
    const size_t *shape = stored->shape, area = shape[0] * shape[1];
    if (shape[2] != 2 || shape[3] % 3 != 0)
        return fail_shape(mapper, stored);
    struct tensor form = {.rank = 4, .shape = {shape[0], shape[1], 3, shape[3] / 3}};
    struct tensor_walk walk = {.counts = {area, shape[3], 1, 1}, .strides = {1, 2 * area}};
    if (!add_walk(mapper, name, *stored, &form, walk))
        return false;
    walk.first = area;
    return add_walk(mapper, "v.patch_embd.weight.1", *stored, &form, walk);
}

static bool pair_rows(const struct tower_mapper *mapper, const char *name,
                      const struct tensor *stored) {
    const struct meta_entry *entry =
        checkpoint_setting(mapper->checkpoint, "vision.attention.head_count");
    size_t heads = (size_t)meta_entry_int(entry, 0), columns = stored->shape[0];
    if (stored->rank != 2 || stored->shape[1] % (2 * heads) != 0)
        return fail_shape(mapper, stored);
    size_t pairs = stored->shape[1] / (2 * heads);
    return add_walk(
        mapper, name, *stored, stored,
        (struct tensor_walk){.counts = {columns, 2, pairs, heads},
                             .strides = {1, pairs * columns, columns, 2 * pairs * columns}});
}

static bool make_planar(const struct tower_mapper *mapper, const char *name,
                        const struct tensor *stored, bool is_kernel) {
    size_t area = stored->shape[0] / 3, side = (size_t)sqrt((double)area);
    if (stored->rank > 2 || 3 * side * side != stored->shape[0])
        return fail_shape(mapper, stored);
    struct tensor kernel = {.rank = 4, .shape = {side, side, 3, stored->shape[1]}};
    return add_walk(mapper, name, *stored, is_kernel ? &kernel : stored,
                    (struct tensor_walk){.counts = {area, 3, stored->shape[1], 1},
                                         .strides = {3, 1, 3 * area}});
}

static bool sort_by_axis(const struct tower_mapper *mapper, const char *name,
                         const struct tensor *stored) {
    size_t width = stored->shape[0], positions = stored->shape[2];
    if (stored->rank != 3 || stored->shape[1] != 2)
        return fail_shape(mapper, stored);
    return add_walk(
        mapper, name, *stored, &(struct tensor){.rank = 3, .shape = {width, positions, 2, 1}},
        (struct tensor_walk){.counts = {width, positions, 2, 1}, .strides = {1, 2 * width, width}});
}

static void add_one(float *row, size_t count) {
    for (size_t i = 0; i < count; i++)
        row[i] += 1;
}

static bool rearrange(const struct tower_mapper *mapper, enum hf_rearrangement how, char *name,
                      struct tensor stored) {
    switch (how) {
    case SPLIT_QKV:
        return split_qkv(mapper, name, &stored);
    case SPLIT_FRAMES:
        return split_frames(mapper, name, &stored);
    case ADJACENT_PAIRS:
        return pair_rows(mapper, name, &stored);
    case PLANAR_INPUTS:
    case PLANAR_KERNEL:
        return make_planar(mapper, name, &stored, how == PLANAR_KERNEL);
    case TABLE_BY_AXIS:
        return sort_by_axis(mapper, name, &stored);
    case PLUS_ONE:
        return view_changed(mapper->checkpoint, &stored, TYPE_F32, add_one, mapper->error) &&
               add(mapper, name, stored);
    default:
        return add(mapper, name, stored);
    }
}

/* Turns a place among the deepstack layers into that layer. False if there are not so many. */
static bool find_deepstack_layer(const struct checkpoint *checkpoint, size_t *number) {
    const struct meta_entry *marks = checkpoint_setting(checkpoint, "vision.is_deepstack_layers");
    for (size_t layer = 0, place = 0; layer < marks->count; layer++) {
        if (((const bool *)marks->values)[layer] && place++ == *number) {
            *number = layer;
            return true;
        }
    }
    return false;
}

static bool check_type(const struct tower_mapper *mapper, const struct tensor *stored) {
    return (tensor_is_readable(stored) && stored->type->id != TYPE_I32) ||
           FAIL(mapper->error, "the tensor %.200s has the type %.40s, not F32, F16 or BF16",
                stored->name, stored->type->name);
}

/* Gemma 4 wraps each matrix in a module that clips it, and calls the matrix itself "linear". */
static bool add_renamed(const struct tower_mapper *mapper, const struct hf_rename *rename,
                        size_t number, const char *rest, const struct tensor *stored) {
    char name[STORED_NAME_SIZE];
    int before = (int)strcspn(rename->to, "#");
    rest += starts_with(rest, "linear.") ? strlen("linear.") : 0;
    if (rename->to[before])
        snprintf(name, sizeof name, "%.*s%zu%s%s", before, rename->to, number,
                 rename->to + before + 1, rest);
    else
        snprintf(name, sizeof name, "%s%s", rename->to, rest);
    return check_type(mapper, stored) && rearrange(mapper, rename->rearrangement, name, *stored);
}

static bool map_tensor(const struct tower_mapper *mapper, const struct tensor *stored) {
    const struct hf_tower *tower = mapper->tower;
    const char *part = hf_tower_part(tower, stored->name);
    for (size_t i = 0; part && i < COUNT_OF(tower->tables) && tower->tables[i]; i++) {
        for (const struct hf_rename *rename = tower->tables[i]; rename->from; rename++) {
            size_t number = 0;
            const char *rest = match(part, rename->from, &number);
            if (rest && (rename->rearrangement != DEEPSTACK ||
                         find_deepstack_layer(mapper->checkpoint, &number)))
                return rename->rearrangement == LEFT_OUT ||
                       add_renamed(mapper, rename, number, rest, stored);
        }
    }
    return FAIL(mapper->error, "the tensor %.200s has no place in the vision tower", stored->name);
}

bool hf_map_tower(struct checkpoint *checkpoint, const struct hf_tower *tower, quern_error *error) {
    const struct tower_mapper mapper = {.checkpoint = checkpoint, .tower = tower, .error = error};
    const struct tensor_store *store = checkpoint->storage;
    checkpoint->tensors =
        checkpoint_alloc(checkpoint, 3 * store->tensor_count * sizeof(struct tensor), error);
    bool ok = checkpoint->tensors != NULL;
    for (size_t i = 0; ok && i < store->tensor_count; i++)
        ok = map_tensor(&mapper, &store->tensors[i]);
    return ok && store_check_unique_names(
                     &(struct tensor_store){.tensors = checkpoint->tensors,
                                            .tensor_count = checkpoint->tensor_count},
                     error);
}
