#include "engine/memory/division.h"

#include "base/memory.h"
#include "engine/context.h"
#include "engine/memory/activations.h"
#include "grammar/automaton.h"
#include "os/machine.h"

/* The bounds on a micro-batch that is chosen. A paged model reads its weights once for each. */
enum { MIN_MICRO_BATCH = 64, PAGED_MICRO_BATCH = 2048 };
#define MAX_MARGIN_BYTES ((size_t)64 << 20)
/* A paged model fills whatever it is given, so the estimates' errors need room of their own. */
#define PAGED_MARGIN_BYTES ((uint64_t)3 << 20)
/* Enough that a long prompt is not refused for the size of its request. */
#define PAGED_REQUEST_BYTES ((uint64_t)32 << 20)

enum { TIERS = 4 };

/* One way to hold the weights. Of the memory that is left beside its least, the micro-batch and
 * then the context may each take a part, and the weights get the rest. */
struct tier {
    const struct estimator *estimator;
    const struct memory_request *request;
    uint64_t weights;
    bool is_paged, has_head;
    size_t batch_parts, context_parts; /* 1 for all of it, 2 for half, and so on */
    uint64_t bytes;                    /* that a shape must fit in */
};

uint64_t default_memory_budget(void) {
    return memory_ceiling() / 20 * 19;
}

/* For the allocator's slack, which is greater for working memory than for weights. A server keeps a
 * margin of its own. */
static uint64_t margin_for(const struct tier *tier, uint64_t bytes) {
    return tier->request->is_served
               ? 0
               : min_size(bytes / (tier->is_paged ? 64 : 128), MAX_MARGIN_BYTES);
}

static uint64_t image_bytes(const struct tier *tier) {
    return tier->is_paged || tier->request->sees ? tier->request->image_bytes : 0;
}

static struct memory_needs needs_in(const struct tier *tier, struct run_shape shape) {
    const struct memory_request *request = tier->request;
    struct memory_needs needs = estimate_needs(tier->estimator, HOST, shape);
    /* A server cuts the context by a count of its own, which may allow a whole micro-batch. */
    size_t rows = min_size(shape.micro_batch,
                           context_limit(&tier->estimator->model->config, &request->context));
    if (request->is_served && rows > shape.context)
        needs.working =
            estimate_needs(tier->estimator, HOST, (struct run_shape){rows, shape.micro_batch})
                .working;
    needs.program += margin_for(tier, tier->weights + (tier->is_paged ? 0 : 4 * needs.working));
    needs.program += request->extra_bytes + (tier->is_paged ? PAGED_MARGIN_BYTES : 0);
    needs.cache +=
        request->extra_position_bytes * round_up(shape.context, PAGE_POSITIONS) + image_bytes(tier);
    needs.weights = tier->weights;
    if (tier->has_head) {
        struct memory_needs head = estimate_head_needs(tier->estimator, shape);
        needs.weights += head.weights;
        needs.cache += head.cache;
        needs.working += head.working;
    }
    return needs;
}

/* A server's budget also counts each job's logits and grammar, and leaves requests their share. */
static uint64_t bytes_in(const struct tier *tier, struct run_shape shape) {
    struct memory_needs needs = needs_in(tier, shape);
    if (!tier->request->is_served)
        return memory_total(&needs);
    uint64_t job = 2 * estimate_result_bytes(tier->estimator, shape) + GRAMMAR_SPARE_BYTES +
                   (tier->is_paged ? PAGED_REQUEST_BYTES : 0);
    return memory_total(&needs) + job + request_share((needs.cache + job) / 3 * 4);
}

static bool fits_in(const void *tier, struct run_shape shape) {
    return bytes_in(tier, shape) <= ((const struct tier *)tier)->bytes;
}

static void allow_part(struct tier *tier, struct run_shape shape, size_t parts) {
    uint64_t used = bytes_in(tier, shape);
    tier->bytes = used + (tier->request->bytes - used) / parts;
}

/* From a shape that fits, towards the wanted one. */
static struct run_shape grow(struct tier tier, struct run_shape shape, struct run_shape wanted) {
    allow_part(&tier, shape, tier.batch_parts);
    while (wanted.micro_batch > shape.micro_batch &&
           !fits_in(&tier, (struct run_shape){shape.context, wanted.micro_batch}))
        wanted.micro_batch /= 2;
    shape.micro_batch = wanted.micro_batch = max_size(shape.micro_batch, wanted.micro_batch);
    allow_part(&tier, shape, tier.context_parts);
    shape.context = max_size(shape.context, longest_context(wanted, fits_in, &tier));
    return shape;
}

static struct paging_plan plan_for(const struct estimator *estimator, uint64_t limit) {
    const struct blueprint *model = estimator->model;
    return paging_plan(&model->config, &model->tensors, &estimator->placement, limit, NULL);
}

/* The cache of experts starts with the memory of a context that is still empty, and lends it as
 * that fills. But it stays short of all the experts, which would then be resident and have no
 * cache. */
static void plan_loan(const struct tier *tier, struct memory_division *division) {
    const struct estimator *estimator = tier->estimator;
    bool covers_sequences = !tier->request->is_served;
    struct run_shape shape = division->shape;
    size_t rows = estimate_batch_rows(estimator, shape);
    uint64_t batch = estimate_batch_bytes(estimator, rows) - estimate_batch_bytes(estimator, 0);
    uint64_t sequences = estimate_needs(estimator, HOST, shape).cache + image_bytes(tier) +
                         estimate_logit_bytes(estimator, shape);
    uint64_t lent = batch + (covers_sequences ? sequences : 0);
    const struct paging_plan *low = &division->paging;
    uint64_t lacking = low->expert_bytes -
                       min_size(low->expert_bytes, low->sizes.expert_bytes + low->reader_bytes);
    struct paging_plan high = plan_for(estimator, low->bytes + min_size(lent, lacking));
    uint64_t least = plan_for(estimator, 0).sizes.expert_bytes;
    uint64_t shared = low->bytes + lent - (high.bytes - high.sizes.expert_bytes);
    if (!high.expert_bytes || shared < lent + least)
        return;
    uint64_t activations = activation_bytes(&estimator->model->config);
    division->host_limit = high.bytes;
    division->paging = high;
    division->allowance.job_bytes += shared - lent - least;
    division->allowance.loan = (struct loan){.shared_bytes = shared,
                                             .least_cache_bytes = least,
                                             .cache_bytes = high.sizes.expert_bytes,
                                             .covers_sequences = covers_sequences,
                                             .activation_bytes = activations,
                                             .scratch_bytes = divide_up(batch, rows) - activations};
}

static void settle(const struct tier *tier, struct run_shape shape,
                   struct memory_division *division) {
    const struct estimator *estimator = tier->estimator;
    const struct memory_request *request = tier->request;
    uint64_t spare = request->bytes - bytes_in(tier, shape);
    division->shape = shape;
    division->needs = needs_in(tier, shape);
    uint64_t margin = tier->is_paged ? margin_for(tier, spare) : 0;
    division->needs.program += margin;
    division->host_limit = tier->weights + spare - margin;
    division->paging = plan_for(estimator, tier->is_paged ? division->host_limit : UINT64_MAX);
    if (tier->is_paged) {
        division->needs.weights = division->paging.bytes;
        spare = division->host_limit - min_size(division->host_limit, division->paging.bytes);
    }
    division->allowance = (struct allowance){.context = shape.context,
                                             .micro_batch = shape.micro_batch,
                                             .job_bytes = spare + division->needs.cache +
                                                          estimate_result_bytes(estimator, shape)};
    if (division->paging.expert_bytes && !division->paging.streamed_bytes && !request->locks)
        plan_loan(tier, division);
    shape.context = min_size(shape.context, USEFUL_CONTEXT);
    division->useful_cache_bytes = estimate_needs(estimator, HOST, shape).cache;
}

/* The best comes first: resident; only tables in the file; the experts too; and streamed layers. */
static size_t list_tiers(const struct estimator *estimator, const struct memory_request *request,
                         struct tier tiers[TIERS]) {
    uint64_t whole = placed_bytes(&estimator->model->tensors, &estimator->placement, HOST);
    struct paging_plan plan = plan_for(estimator, whole - 1);
    bool pages = !request->never_pages && plan.is_paged;
    /* What a cache of experts lends costs nothing until it is used. */
    size_t expert_parts = request->is_served || request->locks ? 8 : 2, count = 0;
    const struct {
        bool exists;
        uint64_t weights;
        size_t batch_parts, context_parts;
    } rows[TIERS] = {{true, whole, 1, 1},
                     {pages && !plan.expert_bytes && !plan.streamed_bytes, plan.bytes, 1, 1},
                     {pages && estimator->model->config.experts, plan.dense_bytes, 2, expert_parts},
                     {pages, plan.least_bytes, 8, 8}};
    for (size_t i = 0; i < TIERS; i++)
        if (rows[i].exists)
            tiers[count++] = (struct tier){
                .estimator = estimator,
                .request = request,
                .weights = (uint64_t)((double)rows[i].weights * estimator->weight_scale),
                .is_paged = i > 0,
                .batch_parts = rows[i].batch_parts,
                .context_parts = rows[i].context_parts,
                .bytes = request->bytes};
    return count;
}

/* A head only makes a resident model faster, so it may cost half of a context that was not asked
 * for, and nothing else. */
static void add_head(struct tier tier, struct run_shape asked, struct memory_division *division) {
    struct run_shape shape = division->shape;
    if (!tier.request->context.context)
        shape.context = min_size(shape.context, max_size(shape.context / 2, USEFUL_CONTEXT));
    tier.has_head = true;
    if (!fits_in(&tier, shape))
        return;
    settle(&tier, grow(tier, shape, division->shape), division);
    struct memory_needs head = estimate_head_needs(tier.estimator, division->shape);
    division->head_bytes = memory_total(&head);
    division->resident = needs_in(&tier, asked);
}

static size_t or_else(size_t given, size_t usual) {
    return given ? given : usual;
}

struct memory_division memory_divide(const struct estimator *estimator,
                                     const struct memory_request *request) {
    size_t given_batch = (size_t)request->context.micro_batch;
    size_t max_batch = or_else(request->max_micro_batch, PAGED_MICRO_BATCH);
    size_t usual_batch = min_size(max_batch, DEFAULT_MICRO_BATCH);
    size_t asked = context_limit(&estimator->model->config, &request->context);
    if (!request->context.context)
        asked = min_size(asked, or_else(request->max_context, asked));
    size_t useful = min_size(asked, USEFUL_CONTEXT);
    bool may_cut = !request->context.context || request->may_cut_context;
    struct run_shape least = {.micro_batch =
                                  or_else(given_batch, min_size(max_batch, MIN_MICRO_BATCH))};
    struct tier tiers[TIERS];
    size_t count = list_tiers(estimator, request, tiers);
    const struct run_shape usual = {asked, or_else(given_batch, usual_batch)};
    struct memory_division division = {.resident = needs_in(tiers, usual),
                                       .least_bytes = UINT64_MAX};
    for (const struct tier *tier = tiers; tier < tiers + count; tier++) {
        least.context = (tier->is_paged ? !request->context.context : may_cut) ? useful : asked;
        division.unstreamed_bytes = division.least_bytes;
        division.least_bytes = min_size(division.least_bytes, bytes_in(tier, least));
        if (division.shape.context || !fits_in(tier, least))
            continue;
        size_t batch = tier->batch_parts > 1 ? max_batch : usual_batch;
        settle(tier, grow(*tier, least, (struct run_shape){asked, or_else(given_batch, batch)}),
               &division);
    }
    /* Paging saves a small model too little, so a short context is all that it can have. */
    if (may_cut) {
        least.context = min_size(asked, PAGE_POSITIONS);
        division.least_bytes = min_size(division.least_bytes, bytes_in(tiers, least));
        if (!division.shape.context && fits_in(tiers, least))
            settle(tiers, grow(*tiers, least, (struct run_shape){asked, least.micro_batch}),
                   &division);
    }
    if (estimator->head && division.shape.context && !division.paging.is_paged)
        add_head(*tiers, usual, &division);
    return division;
}
