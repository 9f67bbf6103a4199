/* The cache of slabs, and the choice of which to evict. It has no lock of its own. */
#ifndef QUERN_BACKEND_CPU_PAGING_SIZE_CLASSES_H
#define QUERN_BACKEND_CPU_PAGING_SIZE_CLASSES_H

#include "backend/cpu/paging/sizes.h"

/* Why a slab is wanted, the most urgent first. */
enum queue_kind { ROUTED, STREAMED, GUESSED, QUEUES, UNWANTED = QUEUES };

struct slab {
    struct paged_matrix *matrix;
    uint8_t *panels; /* NULL without a slot */
    float use;       /* the share of recent tokens that took this expert */
    enum queue_kind queue;
    uint32_t place;        /* in its queue */
    uint32_t begun, ended; /* pieces */
    bool is_fresh;         /* an expert that was read for the use that it is now wanted for */
    bool is_early;         /* and whose reading began on a guess */
    bool is_taken, is_broken;
};

/* Slots of one size, so that there is no fragmentation. */
struct size_class {
    size_t slot_bytes, slot_count;
    size_t capacity;   /* the slots that its memory has room for */
    size_t slab_count; /* of those that compete for them */
    uint8_t *memory;
    struct slab **holders;
    size_t filled, hand, fresh_count;
};

struct paged_matrix {
    const struct tensor *tensor;
    const struct matrix *matrix;
    struct size_class *size_class; /* NULL for one that is read by row */
    struct slab *slabs;
    size_t slab_count, slab_rows, piece_rows;
    struct paged_matrix *next; /* the streamed matrix that followed this one last time */
    float tokens_seen;
    float right_guesses, guesses; /* of recent ones that would need a read */
    float pieces_gained; /* right ones read in time, less wrong ones that were still under way */
};

static inline size_t slab_expert(const struct slab *slab) {
    return slab->matrix->tensor->shape[2] > 1 ? (size_t)(slab - slab->matrix->slabs) : 0;
}

static inline size_t slab_first_row(const struct slab *slab) {
    return ((size_t)(slab - slab->matrix->slabs) - slab_expert(slab)) * slab->matrix->slab_rows;
}

/* Without the padding. */
static inline size_t slab_height(const struct slab *slab) {
    return min_size(slab->matrix->slab_rows, slab->matrix->tensor->shape[1] - slab_first_row(slab));
}

static inline size_t slab_pieces(const struct slab *slab) {
    return divide_up(slab_height(slab), slab->matrix->piece_rows);
}

static inline bool slab_is_ready(const struct slab *slab) {
    return slab->ended == slab_pieces(slab);
}

/* Shares out `bytes`, which is enough for a slot in each, in proportion to their slabs. */
void size_classes_divide(struct size_class *size_classes, size_t count, size_t bytes);

/* The same again, within their capacities. The system gets the memory of the slots that go, none of
 * whose slabs may be wanted or being read. */
void size_classes_resize(struct size_class *size_classes, size_t count, size_t bytes);

/* Gives a wanted slab a slot if it has none, and marks it as being read. False if it must wait
 * until others have been used. */
bool slab_admit(struct slab *slab);
/* Takes it out of its queue. It keeps its slot until another needs that. */
void slab_unwant(struct slab *slab);

/* Notes that `starts[e + 1] - starts[e]` of a batch's tokens went to expert e. */
void note_routing(struct paged_matrix *matrix, const uint32_t *starts, size_t tokens);

#endif
