#include "model/mtp/copies.h"

#include "base/memory.h"

/* Only drafts depend on the answer, so a sample will do. */
#define SAMPLE_ROWS 16

static const struct tensor *find(const struct checkpoint *checkpoint,
                                 const struct model_config *head, enum tensor_role role) {
    char name[TENSOR_NAME_SIZE];
    tensor_gguf_name(family_tensor(head->family, role), head->mtp.first_block, name);
    return checkpoint_find(checkpoint, name);
}

/* Above the share of a row's energy that rounding changes, which falls fourfold with each bit. */
static double rounding_share(const struct weight_type *type) {
    size_t bits = min_size((size_t)8 * type->block_bytes / type->block_values, 8);
    return bits > 2 ? 1 / (double)((size_t)1 << 2 * (bits - 2)) : 0.5;
}

/* A recipe may give a copy another type than the original. */
static bool is_own(const struct tensor *own, const struct tensor *shared, bool *differs,
                   quern_error *error) {
    *differs = own != NULL;
    if (!own || !shared || own->shape[0] != shared->shape[0] ||
        tensor_rows(own) != tensor_rows(shared) || own->type->id == TYPE_I32 ||
        shared->type->id == TYPE_I32)
        return true;
    size_t width = own->shape[0];
    float *rows = mem_alloc(2, width * sizeof *rows, error);
    double energy = 0, change = 0;
    bool ok = rows != NULL;
    for (size_t sample = 0; ok && sample < SAMPLE_ROWS; sample++) {
        size_t row = tensor_rows(own) * sample / SAMPLE_ROWS;
        ok = tensor_read_floats(shared, row, 1, rows, error) &&
             tensor_read_floats(own, row, 1, rows + width, error);
        for (size_t i = 0; ok && i < width; i++) {
            double difference = (double)rows[i] - rows[width + i];
            energy += (double)rows[i] * rows[i];
            change += difference * difference;
        }
    }
    free(rows);
    *differs = change > energy * (rounding_share(own->type) + rounding_share(shared->type));
    return ok;
}

bool mtp_find_own_matrices(const struct checkpoint *checkpoint, struct model_config *head,
                           quern_error *error) {
    const struct tensor *embedding = find(checkpoint, head, ROLE_EMBEDDING),
                        *output = find(checkpoint, head, ROLE_OUTPUT);
    return is_own(find(checkpoint, head, ROLE_MTP_EMBEDDING), embedding, &head->mtp.has_embedding,
                  error) &&
           is_own(find(checkpoint, head, ROLE_MTP_OUTPUT), output ? output : embedding,
                  &head->mtp.has_output, error);
}
