#include "tools/fit.h"

#include "backend/cpu/cpu.h"
#include "base/memory.h"
#include "engine/context.h"
#include "engine/memory/activations.h"
#include "model/load/offload.h"
#include "model/quantize/recipe.h"
#include "os/machine.h"
#include "tokenizer/tokenizer.h"

#include <math.h>

/* What only a run touches: the kernels' code, threads' stacks and the allocator's slack. */
#define RUNNING_BYTES ((uint64_t)2 << 20)
/* A row of logits, and the sampler's copy, weights and candidates. */
#define BYTES_PER_LOGIT (7 * sizeof(float))
/* For a model whose tokenizer is not at hand. Byte-level BPE with its merges takes about this. */
#define TOKENIZER_BYTES_PER_TOKEN 150

/* As in llama.cpp, the context shrinks to this before a layer leaves the GPU. */
#define MIN_GPU_CONTEXT 4096
/* For a GPU's driver and kernels, unless it is over an eighth of the memory. */
#define GPU_SPARE_BYTES ((uint64_t)256 << 20)

struct fit_plan {
    struct blueprint model;
    struct placement placement;
    struct model_tensors on_host; /* once the layers are chosen */
    uint64_t memory[SIDES];
    struct kv_layout caches[MAX_KV_CACHES];
    size_t micro_batch;
    int threads;
    uint64_t program;
    double weight_scale;
};

/* A window starts within a page, and has another to go back by. Beside it is the micro-batch in
 * hand or, during a long reply, the window of the checkpoint and a page that draft tokens reach
 * into. */
static size_t positions_held(const struct fit_plan *plan, size_t window, size_t context) {
    size_t kept = round_up(window, PAGE_POSITIONS) + 2 * PAGE_POSITIONS;
    return window ? min_size(context, kept + max_size(plan->micro_batch, kept + PAGE_POSITIONS))
                  : context;
}

/* A model that cannot rewind has a checkpoint: a fork made at the end of the prompt. */
static uint64_t cache_bytes(const struct fit_plan *plan, enum side side, size_t context) {
    const struct model_config *config = &plan->model.config;
    uint64_t bytes = 2 * placed_slots(config, &plan->placement, side, RECURRENT).count *
                     config->recurrent_floats * sizeof(float);
    for (size_t kind = 0; kind < config->cache_count; kind++) {
        struct kv_layout layout = plan->caches[kind];
        layout.layers = placed_slots(config, &plan->placement, side, kind).count;
        bytes +=
            (uint64_t)round_up(kv_entries(&layout, positions_held(plan, layout.window, context)),
                               PAGE_POSITIONS) *
            kv_position_bytes(&layout);
    }
    return bytes;
}

static uint64_t attention_bytes(const struct fit_plan *plan, size_t context) {
    const struct model_config *config = &plan->model.config;
    uint64_t bytes = 0;
    for (size_t kind = 0; kind < config->cache_count; kind++)
        if (placed_slots(config, &plan->placement, HOST, kind).count)
            bytes += cpu_attention_bytes(&plan->caches[kind], context, plan->threads);
    return bytes;
}

static uint64_t working_bytes(const struct fit_plan *plan, enum side side, size_t rows) {
    const struct model_config *config = &plan->model.config;
    const struct model_tensors *held = &plan->on_host;
    if (side == HOST && !held->count)
        return 0;
    uint64_t activations = rows * activation_bytes(config);
    /* A GPU's scratch is at most another copy of the activations. */
    return activations +
           (side == DEVICE
                ? activations
                : cpu_scratch_bytes(held->sources, held->matrix_count, rows,
                                    &(struct batch_needs){.experts_used = config->experts_used,
                                                          .head_columns = config->head_columns},
                                    config->caches, config->cache_count, plan->threads));
}

static struct memory_needs needs_on(const struct fit_plan *plan, enum side side, size_t context) {
    const struct model_config *config = &plan->model.config;
    uint64_t weights = placed_bytes(&plan->model.tensors, &plan->placement, side);
    if (side == DEVICE && !weights)
        return (struct memory_needs){0};
    /* An encoder takes a text whole, and gives a state for each token. */
    size_t rows = (config->is_encoder ? max_size : min_size)(plan->micro_batch, context);
    size_t results = config->is_encoder ? rows * config->width * sizeof(float)
                                        : config->vocabulary * BYTES_PER_LOGIT;
    uint64_t scratch = side == HOST ? attention_bytes(plan, context) : 0;
    uint64_t eighth = plan->memory[DEVICE] / 8;
    return (struct memory_needs){.weights = (uint64_t)((double)weights * plan->weight_scale),
                                 .cache =
                                     cache_bytes(plan, side, config->is_encoder ? rows : context),
                                 .working = working_bytes(plan, side, rows) + scratch + results,
                                 .program = side == HOST               ? plan->program
                                            : eighth < GPU_SPARE_BYTES ? eighth
                                                                       : GPU_SPARE_BYTES};
}

static struct fitting needs_for(const struct fit_plan *plan, size_t context) {
    return (struct fitting){context, needs_on(plan, HOST, context),
                            needs_on(plan, DEVICE, context)};
}

static bool fits_on(const struct fit_plan *plan, enum side side, size_t context) {
    struct memory_needs needs = needs_on(plan, side, context);
    return memory_total(&needs) <= plan->memory[side];
}

static bool fits(const struct fit_plan *plan, size_t context) {
    /* A product of a damaged file's sizes could wrap. */
    for (size_t i = 0; i < MAX_KV_CACHES; i++)
        if (kv_position_bytes(&plan->caches[i]) > UINT64_MAX / 4 / MAX_KV_CACHES / context)
            return false;
    return fits_on(plan, HOST, context) && fits_on(plan, DEVICE, context);
}

/* Takes the layers that the options ask for, or else the most that fit beside `context`. */
static bool choose_layers(struct fit_plan *plan, const quern_model_options *options, size_t context,
                          quern_error *error) {
    struct device device = {0};
    if (options->gpu_layers && !offload_find_device(options, &device, error))
        return false;
    plan->memory[DEVICE] = device.free_bytes;
    const struct model_config *config = &plan->model.config;
    size_t layers = !device.vendor            ? 0
                    : options->gpu_layers < 0 ? config->layer_count + 1
                                              : (size_t)options->gpu_layers;
    do
        plan->placement = place_on_device(config, all_layers(config), layers--,
                                          (size_t)options->cpu_expert_layers);
    while (options->gpu_layers == QUERN_GPU_LAYERS_AUTO && !fits_on(plan, DEVICE, context));
    return placed_tensors(&plan->model.tensors, &plan->placement, HOST, &plan->on_host, error);
}

/* A shorter context is whole pages, since a part of one costs as much. */
static size_t longest_context(const struct fit_plan *plan, size_t asked) {
    if (fits(plan, asked))
        return asked;
    size_t fitting = 0, too_many = divide_up(asked, PAGE_POSITIONS);
    while (fitting + 1 < too_many) {
        size_t middle = (fitting + too_many) / 2;
        *(fits(plan, middle * PAGE_POSITIONS) ? &fitting : &too_many) = middle;
    }
    return fitting * PAGE_POSITIONS;
}

/* Building the tokenizer both checks it and shows what it takes. */
static bool measure_program(struct fit_plan *plan, const quern_model_options *options,
                            quern_error *error) {
    const struct checkpoint *checkpoint = plan->model.checkpoint;
    quern_tokenizer *tokenizer = NULL;
    if (checkpoint->is_random)
        plan->program = plan->model.config.vocabulary * TOKENIZER_BYTES_PER_TOKEN;
    else if (!(tokenizer = tokenizer_new(&checkpoint->meta, options->pretokenizer,
                                         &options->reporter, error)))
        return false;
    plan->program += resident_memory() + RUNNING_BYTES;
    quern_tokenizer_free(tokenizer);
    return true;
}

bool fit_checkpoint(const struct checkpoint *checkpoint, const struct fit_request *request,
                    struct fit *fit, quern_error *error) {
    const quern_model_options *options = request->model;
    int32_t micro_batch = request->context->micro_batch;
    struct fit_plan plan = {.memory[HOST] = request->memory,
                            .micro_batch =
                                micro_batch > 0 ? (size_t)micro_batch : DEFAULT_MICRO_BATCH,
                            .threads = options->threads > 0 ? options->threads : usable_cores(),
                            .program = request->program};
    bool ok = blueprint_read(&plan.model, checkpoint, options, error) &&
              kv_layouts_for(&plan.model.config, request->context, plan.caches, error) &&
              (plan.program || measure_program(&plan, options, error));
    size_t asked = ok ? context_limit(&plan.model.config, request->context) : 0;
    size_t min = request->context->context ? asked : min_size(asked, MIN_GPU_CONTEXT);
    if (ok)
        plan.weight_scale = fmax(0, 1 + request->extra_weights / (double)plan.model.tensors.bytes);
    ok = ok && choose_layers(&plan, options, min, error);
    if (ok)
        *fit = (struct fit){.asked = needs_for(&plan, asked),
                            .fitted = needs_for(&plan, longest_context(&plan, asked)),
                            .gpu_layers = layers_on_device(&plan.placement),
                            .device_memory = plan.memory[DEVICE],
                            .architecture = plan.model.config.family->name,
                            .type = recipe_describe(checkpoint),
                            .parameters = plan.model.tensors.parameters};
    model_tensors_free(&plan.on_host);
    blueprint_release(&plan.model);
    return ok;
}
