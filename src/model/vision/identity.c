#include "model/vision/identity.h"

#include "base/bytes.h"
#include "base/memory.h"
#include "model/identity.h"

#include <xxhash.h>

#define PIECE_BYTES ((size_t)1 << 20)

/* Keys' and tensors' digests are added, so their order does not matter. */
static uint64_t key_digest(const struct meta_entry *entry) {
    uint64_t digest = mix_text(0, entry->key);
    for (size_t i = 0; i < entry->count; i++)
        digest = entry->type == META_STRING
                     ? mix_text(digest, ((const struct meta_string *)entry->values)[i].data)
                 : entry->type == META_BOOL
                     ? mix_number(digest, ((const bool *)entry->values)[i])
                     : mix_number(digest, float_to_bits((float)meta_entry_number(entry, i)));
    return digest;
}

static bool add_tensor(const struct tensor *tensor, uint64_t *sum, quern_error *error) {
    size_t row_bytes = tensor_row_bytes(tensor), step = divide_up(PIECE_BYTES, row_bytes + 1);
    uint8_t *piece = mem_alloc(step, row_bytes, error);
    uint64_t digest = mix_number(mix_text(0, tensor->name), tensor->type->id);
    bool ok = piece != NULL;
    for (size_t first = 0; ok && first < tensor_rows(tensor); first += step) {
        size_t count = min_size(step, tensor_rows(tensor) - first);
        if ((ok = tensor->read(tensor, first, count, piece, error)))
            digest = XXH3_64bits_withSeed(piece, count * row_bytes, digest);
    }
    free(piece);
    *sum += digest;
    return ok;
}

bool vision_identify(const quern_model *model, uint64_t *identity, quern_error *error) {
    if (!quern_model_sees(model, error))
        return false;
    const struct checkpoint *projector = model->vision->projector;
    uint64_t sum = 0;
    for (size_t i = 0; i < projector->meta.count; i++)
        if (starts_with(projector->meta.entries[i].key, "clip."))
            sum += key_digest(&projector->meta.entries[i]);
    for (size_t i = 0; i < projector->tensor_count; i++)
        if (!add_tensor(&projector->tensors[i], &sum, error))
            return false;
    if (!vision_is_unchanged(model->vision, error))
        return false;
    *identity = mix_number(sum, image_config_hash(&model->config));
    return true;
}
