/* The expert that is evicted is the one that the fewest recent tokens took. Recency alone would
 * miss every time on a prompt, which goes through all the experts in a cycle. */
#include "backend/cpu/paging/size_classes.h"

#include "os/memory.h"

#include <math.h>

/* Use is averaged over about this many tokens, of which one batch counts as at most a quarter. */
#define HORIZON_TOKENS 64.0f
/* The least used of this many is as good a victim as the least used of all. */
#define CANDIDATES 256
/* So many routed experts may be read ahead even in a small size class. */
#define MIN_AHEAD 8

void size_classes_divide(struct size_class *size_classes, size_t count, size_t bytes) {
    size_t rest = 0;
    for (struct size_class *size_class = size_classes; size_class < size_classes + count;
         size_class++) {
        bytes -= size_class->slot_bytes;
        rest += (size_class->slab_count - 1) * size_class->slot_bytes;
    }
    for (struct size_class *size_class = size_classes; size_class < size_classes + count;
         size_class++) {
        size_t own = (size_class->slab_count - 1) * size_class->slot_bytes;
        size_t share = (size_t)((double)bytes * ((double)own / (double)rest));
        size_t more = min_size(min_size(share, bytes), own) / size_class->slot_bytes;
        size_class->slot_count = 1 + more;
        bytes -= more * size_class->slot_bytes;
        rest -= own;
    }
}

static bool is_wanted_after(const struct slab *slab, const struct slab *other) {
    return slab->queue != other->queue ? slab->queue > other->queue : slab->place > other->place;
}

static bool is_better_victim(const struct slab *slab, const struct slab *other) {
    return slab->queue == UNWANTED && other->queue == UNWANTED ? slab->use < other->use
                                                               : is_wanted_after(slab, other);
}

/* A fresh slab is never evicted, so a batch reads none twice. */
static bool may_evict(const struct slab *victim, const struct slab *slab) {
    return victim->begun == victim->ended && !victim->is_fresh && !victim->is_taken &&
           (victim->queue == UNWANTED || (slab->queue == ROUTED && is_wanted_after(victim, slab)));
}

static struct slab **find_slot(struct size_class *size_class, const struct slab *slab) {
    if (size_class->filled < size_class->slot_count)
        return &size_class->holders[size_class->filled++];
    struct slab **best = NULL;
    for (size_t i = 0; i < size_class->slot_count; i++) {
        if (i >= CANDIDATES && best && (*best)->queue == UNWANTED)
            break;
        size_class->hand = size_class->hand + 1 < size_class->slot_count ? size_class->hand + 1 : 0;
        struct slab **holder = &size_class->holders[size_class->hand];
        if (may_evict(*holder, slab) && (!best || is_better_victim(*holder, *best)))
            best = holder;
    }
    return best;
}

static void evict(struct slab *slab) {
    slab->panels = NULL;
    slab->begun = slab->ended = 0;
}

/* A slab whose slot goes takes that of a colder one, since copying is cheaper than reading. */
static void vacate_last(struct size_class *size_class) {
    struct slab *slab = size_class->holders[--size_class->filled];
    size_class->holders[size_class->filled] = NULL;
    struct slab **holder = find_slot(size_class, slab), *colder = *holder;
    if (colder->use >= slab->use || !slab_is_ready(slab)) {
        evict(slab);
        return;
    }
    slab->panels = memcpy(colder->panels, slab->panels, size_class->slot_bytes);
    *holder = slab;
    evict(colder);
}

void size_classes_resize(struct size_class *size_classes, size_t count, size_t bytes) {
    size_classes_divide(size_classes, count, bytes);
    for (struct size_class *size_class = size_classes; size_class < size_classes + count;
         size_class++) {
        size_class->slot_count = min_size(size_class->slot_count, size_class->capacity);
        while (size_class->filled > size_class->slot_count)
            vacate_last(size_class);
        os_discard_pages(size_class->memory + size_class->slot_count * size_class->slot_bytes,
                         (size_class->capacity - size_class->slot_count) * size_class->slot_bytes);
    }
}

/* Reading ahead takes little more than the coldest quarter of a size class, so that a prompt leaves
 * the rest alone. Guesses stop sooner, which always leaves room for what is certain. */
static bool may_read_ahead(const struct slab *slab) {
    const struct size_class *size_class = slab->matrix->size_class;
    return size_class->fresh_count <
           size_class->slot_count / 4 + (slab->queue == ROUTED ? MIN_AHEAD : 0);
}

bool slab_admit(struct slab *slab) {
    struct size_class *size_class = slab->matrix->size_class;
    bool turns_fresh = slab->queue != STREAMED && !slab->is_fresh;
    if (turns_fresh && !may_read_ahead(slab))
        return false;
    if (!slab->panels) {
        struct slab **holder = find_slot(size_class, slab);
        if (!holder)
            return false;
        if (*holder)
            evict(*holder);
        *holder = slab;
        slab->panels =
            size_class->memory + (size_t)(holder - size_class->holders) * size_class->slot_bytes;
    }
    if (turns_fresh) {
        slab->is_fresh = true;
        slab->is_early = slab->queue == GUESSED;
        size_class->fresh_count++;
    }
    return true;
}

void slab_unwant(struct slab *slab) {
    slab->matrix->size_class->fresh_count -= slab->is_fresh;
    slab->is_fresh = slab->is_early = slab->is_taken = false;
    slab->queue = UNWANTED;
}

void note_routing(struct paged_matrix *matrix, const uint32_t *starts, size_t tokens) {
    float weight = fminf((float)tokens, HORIZON_TOKENS / 4);
    matrix->tokens_seen = fminf(matrix->tokens_seen + weight, HORIZON_TOKENS);
    for (size_t expert = 0; tokens && expert < matrix->slab_count; expert++) {
        float *use = &matrix->slabs[expert].use;
        float share = (float)(starts[expert + 1] - starts[expert]) / (float)tokens;
        *use += (share - *use) * weight / matrix->tokens_seen;
        *use = *use < 1e-20f ? 0 : *use; /* denormals are slow */
    }
}
