/* Dividing a memory budget among a model's weights, its KV cache and its working memory. */
#ifndef QUERN_ENGINE_MEMORY_DIVISION_H
#define QUERN_ENGINE_MEMORY_DIVISION_H

#include "engine/memory/needs.h"

/* A model is paged only if it cannot otherwise have this many tokens, and then it gets them. */
enum { USEFUL_CONTEXT = 2048 };

/* What a model is to be used for. Start from {0}. */
struct memory_request {
    uint64_t bytes; /* which include the estimator's `program` */
    /* A context or micro-batch of 0 is chosen to suit the memory. Any other is kept. */
    quern_context_options context;
    size_t max_context, max_micro_batch; /* for those choices; 0 for the usual bounds */
    bool may_cut_context;                /* rather than page a model for a context that was given */
    bool never_pages;
    bool locks;     /* the weights' memory, which therefore cannot be lent */
    bool is_served; /* a server's budget counts its KV cache, and requests need room too */
    uint64_t extra_bytes, extra_position_bytes; /* of adapters, a draft model and their like */
    /* A vision tower's. They are no reason to page a model, unless images are sure to come. */
    uint64_t image_bytes;
    bool sees;
};

struct memory_division {
    struct run_shape shape; /* its context is 0 if nothing fits */
    struct memory_needs needs;
    uint64_t host_limit;       /* for the blueprint */
    struct paging_plan paging; /* under that limit */
    struct allowance allowance;
    uint64_t head_bytes;         /* of the needs; 0 if no MTP head is to be loaded */
    uint64_t useful_cache_bytes; /* for USEFUL_CONTEXT, or for the context if that is shorter */

    struct memory_needs resident; /* with no paging, and all the context that was asked for */
    /* The lowest budgets with which the request is met at all, and with no layer streamed. */
    uint64_t least_bytes, unstreamed_bytes;
};

struct memory_division memory_divide(const struct estimator *estimator,
                                     const struct memory_request *request);

/* The budget of a process that is given none. */
uint64_t default_memory_budget(void);
/* A --memory that covers so many bytes, even if the program measures a little more next time. */
static inline double sufficient_megabytes(uint64_t bytes) {
    uint64_t megabytes = bytes / 1000000 + 2;
    return (double)megabytes;
}

/* What requests may take of the memory that a served model leaves. The rest is for its caches. */
static inline uint64_t request_share(uint64_t room) {
    const uint64_t max = (uint64_t)2 << 30;
    return room / 4 < max ? room / 4 : max;
}

#endif
