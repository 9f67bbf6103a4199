/* The part of backend.h that kernels need. An edit here rebuilds all of them, which is slow. */
#ifndef QUERN_BACKEND_CONSTANTS_H
#define QUERN_BACKEND_CONSTANTS_H

#include <stddef.h>

#define PAGE_POSITIONS ((size_t)64) /* in a page of a KV cache */
#define MAX_HEAD_SIZE 1024
#define MAX_EXPERTS 1024
/* Layers with the same heads, sizes and window share a KV cache. A model may have this many. */
#define MAX_KV_CACHES 8

enum activation {
    ACTIVATION_NONE,
    ACTIVATION_SILU,
    ACTIVATION_SIGMOID,
    ACTIVATION_GELU,
    ACTIVATION_GELU_TANH,
    ACTIVATION_TANH,         /* limit x tanh(x / limit) */
    ACTIVATION_CLAMPED_GATE, /* x sigmoid(1.702 x), with x at most the limit */
    ACTIVATION_CLAMPED_UP,   /* x + 1, with x within the limit */
    ACTIVATION_RELU,
    ACTIVATION_RELU_SQUARED,
    ACTIVATION_CLAMP,          /* x within the limit */
    ACTIVATION_SILU_OF_CAPPED, /* SiLU of x, with x at most the limit */
    ACTIVATION_CAPPED_SILU,    /* SiLU of x, and then at most the limit */
    ACTIVATIONS
};

/* Whether a matmul's result replaces its output rows, is added to them or multiplies them. */
enum combine { COMBINE_STORE, COMBINE_ADD, COMBINE_MULTIPLY };

/* How an MoE router turns its logits into the experts' weights. */
enum gating {
    GATING_SOFTMAX,
    GATING_SIGMOID,
    GATING_SOFTMAX_OF_CHOSEN,
    GATING_ROOT_SOFTPLUS,
    GATINGS
};

#endif
