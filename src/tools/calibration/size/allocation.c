#include "tools/calibration/size/allocation.h"

#include "formats/gguf/encode.h"

uint64_t bytes_in_type(const struct tensor *tensor, const struct weight_type *type) {
    struct tensor retyped = *tensor;
    retyped.type = type;
    return gguf_padded_bytes(&retyped);
}

size_t smallest_candidate(const struct tensor *tensor) {
    size_t candidate = 0;
    while (!candidate_type(candidate, tensor))
        candidate++;
    return candidate;
}

struct upgrade {
    size_t tensor, candidate;
    uint64_t bytes;
    double gain; /* for each byte */
};

static void consider_upgrades(const struct tensor *tensor, const double *divergences, size_t index,
                              size_t current, uint64_t spare, struct upgrade *best) {
    uint64_t now = bytes_in_type(tensor, candidate_type(current, tensor));
    for (size_t candidate = 0; candidate < CANDIDATE_TYPES; candidate++) {
        const struct weight_type *type = candidate_type(candidate, tensor);
        uint64_t bytes = type ? bytes_in_type(tensor, type) : 0;
        if (bytes < now || bytes - now > spare)
            continue;
        double gain = (divergences[current] - divergences[candidate]) / ((double)(bytes - now) + 1);
        if (gain > best->gain)
            *best = (struct upgrade){
                .tensor = index, .candidate = candidate, .bytes = bytes - now, .gain = gain};
    }
}

/* Each step takes the upgrade that gains most for each byte, of those that still fit. */
void allocate_bytes(const struct checkpoint *checkpoint, const struct sensitivity *sensitivities,
                    uint64_t spare, uint8_t *candidates) {
    for (size_t i = 0; i < checkpoint->tensor_count; i++)
        if (sensitivities[i].is_measured)
            candidates[i] = (uint8_t)smallest_candidate(&checkpoint->tensors[i]);
    for (;;) {
        struct upgrade best = {0};
        for (size_t i = 0; i < checkpoint->tensor_count; i++)
            if (sensitivities[i].is_measured)
                consider_upgrades(&checkpoint->tensors[i], sensitivities[i].divergences, i,
                                  candidates[i], spare, &best);
        if (best.gain == 0)
            return;
        candidates[best.tensor] = (uint8_t)best.candidate;
        spare -= best.bytes;
    }
}
