/* Views of a part of a stored matrix, which the back ends take as a matrix of its own. */
#ifndef QUERN_MODEL_WEIGHTS_TENSOR_PARTS_H
#define QUERN_MODEL_WEIGHTS_TENSOR_PARTS_H

#include "backend/backend.h"
#include "model/roles.h"

/* Each call fills one of these, which must then stay where it is, and returns its `tensor`. */
struct tensor_part {
    struct tensor tensor, whole;
    size_t first_row, row_step;
    struct delta_shape delta;
    enum tensor_role role;
};

/* `count` rows, `step` apart, of each matrix of a stack. */
const struct tensor *part_of_rows(struct tensor_part *part, const struct tensor *whole,
                                  size_t first, size_t step, size_t count);
/* One role's `count` rows of a tensor that is TENSOR_BY_KEY_HEAD, and where one of them lies. */
const struct tensor *part_by_key_head(struct tensor_part *part, const struct tensor *whole,
                                      const struct delta_shape *delta, enum tensor_role role,
                                      size_t count);
size_t row_by_key_head(const struct delta_shape *delta, enum tensor_role role, size_t row);
/* The same rows, as a stack of so many matrices. */
const struct tensor *part_as_stack(struct tensor_part *part, const struct tensor *whole,
                                   size_t count);
/* MLA's up-projection has, head by head, `key_rows` rows for a key and then those for a value. This
 * is the stack of the values' matrices, or of the transposes of the keys'. */
const struct tensor *part_of_latent_up(struct tensor_part *part, const struct tensor *whole,
                                       size_t heads, size_t key_rows, bool for_keys);

/* The same tensor, in a form that outlives the part that it may be. That is copied to `room`. */
const struct tensor *part_keep(struct tensor_part *room, const struct tensor *tensor);

#endif
