/* Changes to KV-cache pages and recurrent states. They are plain data, so that every pipeline rank
 * can replay them. */
#ifndef QUERN_ENGINE_MEMORY_MEMORY_OP_H
#define QUERN_ENGINE_MEMORY_MEMORY_OP_H

#include "engine/runner.h"

enum memory_op_kind {
    ALLOC_PAGE,   /* the KV cache `which` gets memory for the page `target` */
    FREE_PAGE,    /* that memory returns to the system */
    COPY_PAGE,    /* copy-on-write: the page `target` becomes a duplicate of the page `source` */
    READ_PAGE,    /* the first `source` positions of the page `target` */
    WRITE_PAGE,   /* likewise */
    MIGRATE_PAGE, /* writes a page from data in the types of kv_layout_v1 */
    NEW_STATE, /* the state `target` starts as zeros, or as a copy of `source` if that is not 0 */
    FREE_STATE,
    READ_STATE,  /* what the layer `which` has in the state `target` */
    WRITE_STATE, /* likewise */
    IDENTIFY,    /* adds the digest of the weights to the 8 bytes of data */
    MEMORY_OPS
};

/* The data has the canonical form of the whole model. Each device reads or writes its layers. */
struct memory_op {
    uint32_t kind, which, target, source;
    uint8_t *data;
    size_t size;
};

/* Applies the operation on this process's devices. */
bool memory_apply(struct runner *runner, const struct memory_op *op, quern_error *error);

#endif
