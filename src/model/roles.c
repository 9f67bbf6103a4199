#include "model/roles.h"

/* A role with no row is a plain matrix or vector of a mixer or an FFN. */
const struct role_traits role_traits[ROLE_COUNT] = {
    /* clang-format off */
    [ROLE_EMBEDDING] = {.scope = BEFORE_LAYERS, .is_table = true},
    [ROLE_POSITION_EMBEDDING] = {.scope = BEFORE_LAYERS, .is_table = true, .stays_f32 = true},
    [ROLE_TYPE_EMBEDDING] = {.scope = BEFORE_LAYERS, .is_table = true, .stays_f32 = true},
    [ROLE_EMBEDDING_NORM] = {.scope = BEFORE_LAYERS},
    [ROLE_LAYER_INPUTS_EMBEDDING] = {.scope = BEFORE_LAYERS, .needs = DIM_LAYER_INPUT, .is_table = true},
    [ROLE_LAYER_INPUTS_PROJECTION] = {.scope = BEFORE_LAYERS, .needs = DIM_LAYER_INPUT},
    [ROLE_LAYER_INPUTS_NORM] = {.scope = BEFORE_LAYERS, .needs = DIM_LAYER_INPUT},
    [ROLE_OUTPUT_NORM] = {.scope = AFTER_LAYERS},
    [ROLE_OUTPUT] = {.scope = AFTER_LAYERS},
    [ROLE_POOLER] = {.scope = AFTER_LAYERS},
    [ROLE_CLASSIFIER] = {.scope = AFTER_LAYERS},
    [ROLE_ROPE_DIVISORS] = {.scope = BESIDE_LAYERS},
    [ROLE_ROPE_DIVISORS_SHORT] = {.scope = BESIDE_LAYERS},
    [ROLE_ROPE_DIVISORS_LONG] = {.scope = BESIDE_LAYERS},

    [ROLE_LAYER_SCALE] = {.scope = IN_ALL_LAYERS},
    [ROLE_LAYER_INPUT_GATE] = {.scope = IN_ALL_LAYERS, .needs = DIM_LAYER_INPUT},
    [ROLE_LAYER_INPUT_OUT] = {.scope = IN_ALL_LAYERS, .needs = DIM_LAYER_INPUT},
    [ROLE_LAYER_INPUT_RESULT_NORM] = {.scope = IN_ALL_LAYERS, .needs = DIM_LAYER_INPUT},

    [ROLE_QKV] = {.slice_count = 3, .slices = {{ROLE_QUERY, DIM_QUERIES}, {ROLE_KEY, DIM_KEYS}, {ROLE_VALUE, DIM_VALUES}}},
    [ROLE_KEY] = {.makes_kv = true},
    [ROLE_VALUE] = {.makes_kv = true},
    [ROLE_KEY_NORM] = {.makes_kv = true},

    [ROLE_DELTA_QKV_GATE] = {.slice_count = 2, .slices = {{ROLE_DELTA_QKV, DIM_DELTA_QKV}, {ROLE_DELTA_GATE, DIM_DELTA_VALUES}}},
    [ROLE_DELTA_BETA_ALPHA] = {.slice_count = 2, .slices = {{ROLE_DELTA_BETA, DIM_DELTA_HEADS}, {ROLE_DELTA_ALPHA, DIM_DELTA_HEADS}}},
    [ROLE_DELTA_CONV] = {.is_convolution = true, .stays_f32 = true},

    [ROLE_GATE_UP] = {.slice_count = 2, .slices = {{ROLE_GATE, DIM_FFN}, {ROLE_UP, DIM_FFN}}},

    [ROLE_SHARED_GATE] = {.needs = DIM_SHARED_FFN},
    [ROLE_SHARED_UP] = {.needs = DIM_SHARED_FFN},
    [ROLE_SHARED_DOWN] = {.needs = DIM_SHARED_FFN},
    [ROLE_ROUTER] = {.stays_f32 = true},
    [ROLE_SELECTION_BIAS] = {.is_routed = true},
    [ROLE_EXPERTS_NORM] = {.is_routed = true},
    [ROLE_EXPERT_GATE_UP] = {.is_routed = true, .slice_count = 2, .slices = {{ROLE_EXPERT_GATE, DIM_EXPERT_FFN}, {ROLE_EXPERT_UP, DIM_EXPERT_FFN}}},
    [ROLE_EXPERT_GATE] = {.is_routed = true},
    [ROLE_EXPERT_UP] = {.is_routed = true},
    [ROLE_EXPERT_DOWN] = {.is_routed = true},
    [ROLE_EXPERT_SCALES] = {.is_routed = true},
    /* clang-format on */
};
