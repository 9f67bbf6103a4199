/* Sends each type to its search, in the widest vectors that the processor has. */
#include "quant/encoding.h"
#include "quant/feedback.h"
#include "quant/grids.h"
#include "quant/weight_type.h"

#ifdef __x86_64__
#define FASTEST(name)                                                                              \
    (__builtin_cpu_supports("avx512f") ? name##_avx512                                             \
     : __builtin_cpu_supports("avx2")  ? name##_avx2                                               \
                                       : name##_portable)
#else
#define FASTEST(name) name##_portable
#endif

bool type_is_writable(const struct weight_type *type) {
    return type->id != TYPE_F8_E4M3;
}

void type_encode(const struct weight_type *type, const float *values, const float *importance,
                 size_t count, uint8_t *blocks) {
    if (type_has_grid(type))
        FASTEST(search_grid)(type, encoding_of(type->id), values, importance, count, blocks);
    else if (type->unpack)
        FASTEST(search)(type, encoding_of(type->id), values, importance, count, blocks);
    else
        encode_floats(type->id, values, count, blocks);
}

bool type_has_grid(const struct weight_type *type) {
    return grid_of(type->id) != NULL;
}

void type_round_group(struct group_task *task) {
    if (type_has_grid(task->type))
        FASTEST(round_grid_group)(task);
    else
        FASTEST(round_level_group)(task);
}

void type_pack(const struct weight_type *type, const struct unpacked_block *block, uint8_t *bytes) {
    encoding_of(type->id)->pack(block, bytes);
}
