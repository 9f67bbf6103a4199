/* The expert that is evicted is the one that the fewest recent tokens took. Recency alone would
 * miss every time on a prompt, which goes through all the experts in a cycle. */
#include "backend/cpu/paging/shelves.h"

#include "os/memory.h"

#include <math.h>

/* Use is averaged over about this many tokens, of which one batch counts as at most a quarter. */
#define HORIZON_TOKENS 64.0f
/* The least used of this many is as good a victim as the least used of all. */
#define CANDIDATES 256
/* So many routed experts may be read ahead even on a small shelf. */
#define MIN_AHEAD 8

void shelves_divide(struct shelf *shelves, size_t count, size_t bytes) {
    size_t rest = 0;
    for (struct shelf *shelf = shelves; shelf < shelves + count; shelf++) {
        bytes -= shelf->slot_bytes;
        rest += (shelf->slab_count - 1) * shelf->slot_bytes;
    }
    for (struct shelf *shelf = shelves; shelf < shelves + count; shelf++) {
        size_t own = (shelf->slab_count - 1) * shelf->slot_bytes;
        size_t share = (size_t)((double)bytes * ((double)own / (double)rest));
        size_t more = min_size(min_size(share, bytes), own) / shelf->slot_bytes;
        shelf->slot_count = 1 + more;
        bytes -= more * shelf->slot_bytes;
        rest -= own;
    }
}

static bool is_wanted_after(const struct slab *slab, const struct slab *other) {
    return slab->lane != other->lane ? slab->lane > other->lane : slab->place > other->place;
}

static bool is_better_victim(const struct slab *slab, const struct slab *other) {
    return slab->lane == UNWANTED && other->lane == UNWANTED ? slab->use < other->use
                                                             : is_wanted_after(slab, other);
}

/* A fresh slab is never evicted, so a batch reads none twice. */
static bool may_evict(const struct slab *victim, const struct slab *slab) {
    return victim->begun == victim->ended && !victim->is_fresh && !victim->is_taken &&
           (victim->lane == UNWANTED || (slab->lane == ROUTED && is_wanted_after(victim, slab)));
}

static struct slab **find_slot(struct shelf *shelf, const struct slab *slab) {
    if (shelf->filled < shelf->slot_count)
        return &shelf->holders[shelf->filled++];
    struct slab **best = NULL;
    for (size_t i = 0; i < shelf->slot_count; i++) {
        if (i >= CANDIDATES && best && (*best)->lane == UNWANTED)
            break;
        shelf->hand = shelf->hand + 1 < shelf->slot_count ? shelf->hand + 1 : 0;
        struct slab **holder = &shelf->holders[shelf->hand];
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
static void vacate_last(struct shelf *shelf) {
    struct slab *slab = shelf->holders[--shelf->filled];
    shelf->holders[shelf->filled] = NULL;
    struct slab **holder = find_slot(shelf, slab), *colder = *holder;
    if (colder->use >= slab->use || !slab_is_ready(slab)) {
        evict(slab);
        return;
    }
    slab->panels = memcpy(colder->panels, slab->panels, shelf->slot_bytes);
    *holder = slab;
    evict(colder);
}

void shelves_resize(struct shelf *shelves, size_t count, size_t bytes) {
    shelves_divide(shelves, count, bytes);
    for (struct shelf *shelf = shelves; shelf < shelves + count; shelf++) {
        shelf->slot_count = min_size(shelf->slot_count, shelf->capacity);
        while (shelf->filled > shelf->slot_count)
            vacate_last(shelf);
        os_discard_pages(shelf->memory + shelf->slot_count * shelf->slot_bytes,
                         (shelf->capacity - shelf->slot_count) * shelf->slot_bytes);
    }
}

/* Reading ahead takes little more than the coldest quarter of a shelf, so that a prompt leaves the
 * rest alone. Guesses stop sooner, which always leaves room for what is certain. */
static bool may_read_ahead(const struct slab *slab) {
    const struct shelf *shelf = slab->matrix->shelf;
    return shelf->fresh_count < shelf->slot_count / 4 + (slab->lane == ROUTED ? MIN_AHEAD : 0);
}

bool slab_admit(struct slab *slab) {
    struct shelf *shelf = slab->matrix->shelf;
    bool turns_fresh = slab->lane != STREAMED && !slab->is_fresh;
    if (turns_fresh && !may_read_ahead(slab))
        return false;
    if (!slab->panels) {
        struct slab **holder = find_slot(shelf, slab);
        if (!holder)
            return false;
        if (*holder)
            evict(*holder);
        *holder = slab;
        slab->panels = shelf->memory + (size_t)(holder - shelf->holders) * shelf->slot_bytes;
    }
    if (turns_fresh) {
        slab->is_fresh = true;
        slab->is_early = slab->lane == GUESSED;
        shelf->fresh_count++;
    }
    return true;
}

void slab_unwant(struct slab *slab) {
    slab->matrix->shelf->fresh_count -= slab->is_fresh;
    slab->is_fresh = slab->is_early = slab->is_taken = false;
    slab->lane = UNWANTED;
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
