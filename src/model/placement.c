#include "model/placement.h"

#include "base/memory.h"

#include <math.h>

/* Whether no layer from `border` on borrows a cache that is stored before it. */
static bool can_part(const struct model_config *settings, size_t border) {
    bool stored[MIXERS] = {0};
    for (const struct layer_settings *layer = &settings->layer[border];
         layer < settings->layer + settings->layers; layer++) {
        if (layer->borrows_cache && !stored[layer->mixer])
            return false;
        stored[layer->mixer] = true;
    }
    return true;
}

void place_borders(const struct model_config *settings, const double *weights, size_t count,
                   size_t *borders) {
    double total = 0, before = 0;
    for (size_t i = 0; i < count; i++)
        total += weights[i];
    borders[0] = 0;
    for (size_t i = 1; i <= count; i++) {
        before += weights[i - 1];
        double wanted = before / total * (double)settings->layers;
        borders[i] = borders[i - 1];
        for (size_t border = borders[i]; border <= settings->layers; border++)
            if (fabs((double)border - wanted) < fabs((double)borders[i] - wanted) &&
                can_part(settings, border))
                borders[i] = border;
    }
}

struct placement place_on_device(const struct model_config *settings, struct share share,
                                 size_t layers, size_t experts_end) {
    struct placement placement = {.experts_end = settings->routing.experts ? experts_end : 0,
                                  .embedder = ELSEWHERE,
                                  .outputter = ELSEWHERE};
    if (share.has_ends) {
        placement.embedder = layers > share.end - share.first ? DEVICE : HOST;
        placement.outputter = layers ? DEVICE : HOST;
        layers -= layers > 0;
    }
    size_t border = share.end - min_size(layers, share.end - share.first);
    while (!can_part(settings, border))
        border++;
    placement.borders[HOST] = share.first;
    placement.borders[DEVICE] = border;
    placement.borders[SIDES] = share.end;
    return placement;
}

size_t layers_on_device(const struct placement *placement) {
    return placement->borders[SIDES] - placement->borders[DEVICE] +
           (placement->outputter == DEVICE);
}

static bool runs(const struct placement *placement, enum side side, size_t layer) {
    return layer >= placement->borders[side] && layer < placement->borders[side + 1];
}

static bool is_rope(enum tensor_role role) {
    return role >= ROLE_ROPE_DIVISORS && role < FIRST_LAYER_ROLE;
}

static enum side home_of(const struct placement *placement, const struct model_tensor *tensor) {
    if (tensor->role < ROLE_OUTPUT_NORM || is_rope(tensor->role))
        return placement->embedder;
    if (tensor->role < FIRST_LAYER_ROLE)
        return placement->outputter;
    if (!runs(placement, DEVICE, tensor->layer))
        return runs(placement, HOST, tensor->layer) ? HOST : ELSEWHERE;
    bool is_routed = tensor->role >= ROLE_CHOICE_BIAS && tensor->role <= ROLE_EXPERT_SCALES;
    return is_routed && tensor->layer < placement->experts_end ? HOST : DEVICE;
}

/* Some tensors are needed away from their home too. */
static bool holds(const struct model_tensors *all, const struct placement *placement,
                  enum side side, const struct model_tensor *tensor) {
    enum side home = home_of(placement, tensor);
    return home == side ||
           (tensor->role == ROLE_EMBEDDING && all->is_tied && side == placement->outputter) ||
           (is_rope(tensor->role) && placement->borders[side] < placement->borders[side + 1]) ||
           (tensor->role == ROLE_FFN_NORM && home == DEVICE &&
            tensor->layer < placement->experts_end);
}

uint64_t placed_bytes(const struct model_tensors *all, const struct placement *placement,
                      enum side side) {
    uint64_t bytes = 0;
    for (const struct model_tensor *use = all->uses; use < all->uses + all->count; use++)
        if (holds(all, placement, side, use))
            bytes += type_bytes(use->type, use->rows * use->columns);
    return bytes;
}

bool placed_tensors(const struct model_tensors *all, const struct placement *placement,
                    enum side side, struct model_tensors *held, quern_error *error) {
    *held = (struct model_tensors){.sources = mem_alloc(all->count, sizeof(struct tensor *), error),
                                   .uses = mem_alloc(all->count, sizeof *held->uses, error),
                                   .bytes = placed_bytes(all, placement, side)};
    if (!held->sources || !held->uses)
        return false;
    for (size_t i = 0; i < all->count; i++) {
        if (!holds(all, placement, side, &all->uses[i]))
            continue;
        held->matrix_count += i < all->matrix_count;
        held->sources[held->count] = all->sources[i];
        held->uses[held->count] = all->uses[i];
        held->uses[held->count++].is_copy = home_of(placement, &all->uses[i]) != side;
    }
    return true;
}

struct slots placed_slots(const struct model_config *settings, const struct placement *placement,
                          enum side side, enum mixer mixer) {
    struct slots slots = {0};
    for (size_t i = placement->borders[side]; i < placement->borders[side + 1]; i++) {
        if (settings->layer[i].mixer != mixer)
            continue;
        if (!slots.count)
            slots.first = settings->layer[i].slot;
        slots.count = settings->layer[i].slot + 1 - slots.first;
    }
    return slots;
}
