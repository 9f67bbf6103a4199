#include "model/placement.h"

#include "base/memory.h"

#include <math.h>

bool can_divide(const struct model_config *config, size_t border) {
    for (size_t i = border; i < config->layer_count; i++)
        if (config->layers[i].first_source < border)
            return false;
    return true;
}

void place_borders(const struct model_config *config, const double *weights, size_t count,
                   size_t *borders) {
    double total = 0, before = 0;
    for (size_t i = 0; i < count; i++)
        total += weights[i];
    borders[0] = 0;
    for (size_t i = 1; i <= count; i++) {
        before += weights[i - 1];
        double wanted = before / total * (double)config->layer_count;
        borders[i] = borders[i - 1];
        for (size_t border = borders[i]; border <= config->layer_count; border++)
            if (fabs((double)border - wanted) < fabs((double)borders[i] - wanted) &&
                can_divide(config, border))
                borders[i] = border;
    }
}

struct placement place_on_device(const struct model_config *config, struct layer_range range,
                                 size_t layers, size_t experts_end) {
    struct placement placement = {.experts_end = config->experts ? experts_end : 0,
                                  .embedder = ELSEWHERE,
                                  .outputter = ELSEWHERE};
    if (range.has_ends) {
        placement.embedder =
            layers > range.end - range.first && !config->normalizes_embedding ? DEVICE : HOST;
        placement.outputter = layers ? DEVICE : HOST;
        layers -= layers > 0;
    }
    size_t border = range.end - min_size(layers, range.end - range.first);
    while (!can_divide(config, border))
        border++;
    placement.borders[HOST] = range.first;
    placement.borders[DEVICE] = border;
    placement.borders[SIDES] = range.end;
    for (size_t i = border; i < range.end; i++)
        placement.is_left_on_host[i] = config->layers[i].gpu_lacks;
    return placement;
}

size_t layers_on_device(const struct placement *placement) {
    return placement->borders[SIDES] - placement->borders[DEVICE] +
           (placement->outputter == DEVICE);
}

size_t layers_run_on(const struct placement *placement, enum side side) {
    size_t count = 0;
    for (size_t i = placement->borders[HOST]; i < placement->borders[SIDES]; i++)
        count += side_of_layer(placement, i) == side;
    return count;
}

static enum side home_of(const struct placement *placement, const struct model_tensor *tensor) {
    if (!role_is_per_layer(tensor->role))
        return role_traits[tensor->role].scope == AFTER_LAYERS ? placement->outputter
                                                               : placement->embedder;
    if (tensor->layer < placement->borders[HOST] || tensor->layer >= placement->borders[SIDES])
        return ELSEWHERE;
    return role_traits[tensor->role].is_routed && tensor->layer < placement->experts_end
               ? HOST
               : side_of_layer(placement, tensor->layer);
}

/* Some tensors are needed away from their home too. */
bool is_placed_on(const struct model_tensors *all, const struct placement *placement,
                  enum side side, const struct model_tensor *tensor) {
    enum side home = home_of(placement, tensor);
    return home == side ||
           (tensor->role == ROLE_EMBEDDING && all->is_tied && side == placement->outputter) ||
           (role_traits[tensor->role].scope == BESIDE_LAYERS && layers_run_on(placement, side)) ||
           (tensor->feeds_experts && home == DEVICE && tensor->layer < placement->experts_end);
}

uint64_t placed_bytes(const struct model_tensors *all, const struct placement *placement,
                      enum side side) {
    uint64_t bytes = 0;
    for (const struct model_tensor *use = all->uses; use < all->uses + all->count; use++)
        if (is_placed_on(all, placement, side, use))
            bytes += type_bytes(use->type, use->rows * use->columns);
    return bytes;
}

bool placed_tensors(const struct model_tensors *all, const struct placement *placement,
                    enum side side, struct model_tensors *held, quern_error *error) {
    *held = (struct model_tensors){.sources = mem_alloc(all->count, sizeof(struct tensor *), error),
                                   .uses = mem_alloc(all->count, sizeof *held->uses, error)};
    if (!held->sources || !held->uses)
        return false;
    for (size_t i = 0; i < all->count; i++) {
        if (!is_placed_on(all, placement, side, &all->uses[i]))
            continue;
        held->matrix_count += i < all->matrix_count;
        held->sources[held->count] = all->sources[i];
        held->uses[held->count] = all->uses[i];
        held->uses[held->count++].is_copy = home_of(placement, &all->uses[i]) != side;
    }
    return true;
}

struct slots placed_slots(const struct model_config *config, const struct placement *placement,
                          enum side side, size_t kind) {
    struct slots slots = {0};
    for (size_t i = placement->borders[HOST]; i < placement->borders[SIDES]; i++) {
        size_t slot = slot_in(&config->layers[i], kind);
        if (slot == NO_SLOT || side_of_layer(placement, i) != side)
            continue;
        if (!slots.count)
            slots.first = slot;
        slots.count = slot + 1 - slots.first;
    }
    return slots;
}
