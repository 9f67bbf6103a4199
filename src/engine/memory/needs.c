#include "engine/memory/needs.h"

#include "backend/cpu/cpu.h"
#include "base/memory.h"
#include "engine/memory/activations.h"
#include "engine/mtp/track.h"
#include "engine/runner.h"
#include "model/mtp/mtp.h"
#include "os/machine.h"
#include "os/memory.h"
#include "tokenizer/tokenizer.h"

/* What only a run touches: threads' stacks and the allocator's slack. */
#define RUNNING_BYTES ((uint64_t)256 << 10)
/* How much of its code and libraries a process has mapped depends on the page cache. Counting at
 * least this, which is more than usual, lets `fit` and a later run find the same size. */
#define CODE_BYTES ((uint64_t)11776 << 10)
/* The sampler's copy of a row of logits, with its weights and candidates. */
enum { SAMPLER_ROWS = 6 };
/* Byte-level BPE with its merges takes about the first. The second has room for a grammar's trie.
 */
enum { USUAL_BYTES_PER_TOKEN = 150, MAX_BYTES_PER_TOKEN = 200 };
/* More than any machine has, and low enough to add up. */
#define TOO_MANY_BYTES (UINT64_MAX / 64)

bool estimator_open(struct estimator *estimator, const struct blueprint *model,
                    const quern_model_options *options, const quern_context_options *context,
                    quern_error *error) {
    *estimator =
        (struct estimator){.model = model,
                           .threads = options->threads > 0 ? options->threads : usable_cores(),
                           .sequences = 1,
                           .logit_rows = 1,
                           .weight_scale = 1};
    return kv_layouts_for(&model->config, context, estimator->caches, error);
}

bool estimator_place(struct estimator *estimator, struct placement placement, quern_error *error) {
    estimator->placement = placement;
    return placed_tensors(&estimator->model->tensors, &placement, HOST, &estimator->on_host, error);
}

static void forget_head(struct estimator *estimator) {
    struct head_estimator *head = estimator->head;
    if (!head)
        return;
    model_tensors_free(&head->estimator.on_host);
    blueprint_release(&head->blueprint);
    checkpoint_free(head->checkpoint);
    free(head);
    estimator->head = NULL;
}

bool estimator_find_head(struct estimator *estimator, const quern_model_options *options,
                         const quern_context_options *context, quern_error *error) {
    if (!options->use_mtp || layers_on_device(&estimator->placement))
        return true;
    struct head_estimator *head = estimator->head = mem_alloc(1, sizeof *head, error);
    if (!head)
        return false;
    const struct blueprint *target = estimator->model;
    const struct model_config *config = &head->blueprint.config;
    quern_error cause = {0};
    if ((head->checkpoint = mtp_open_checkpoint(target->checkpoint, options, &cause)) &&
        mtp_blueprint_read(&head->blueprint, head->checkpoint, &target->config, options, &cause) &&
        estimator_open(&head->estimator, &head->blueprint, options, context, &cause) &&
        estimator_place(&head->estimator, place_on_device(config, all_layers(config), 0, 0),
                        &cause))
        return true;
    forget_head(estimator);
    return may_pass_over(&cause, error);
}

void estimator_close(struct estimator *estimator) {
    forget_head(estimator);
    model_tensors_free(&estimator->on_host);
}

uint64_t tokenizer_bytes(size_t vocabulary) {
    return (uint64_t)vocabulary * MAX_BYTES_PER_TOKEN;
}

static uint64_t program_bytes(void) {
    uint64_t code = resident_file_memory();
    return resident_memory() + (code < CODE_BYTES ? CODE_BYTES - code : 0) + RUNNING_BYTES;
}

void estimator_guess_program(struct estimator *estimator) {
    estimator->program = program_bytes() + tokenizer_bytes(estimator->model->config.vocabulary);
}

/* Building the tokenizer both checks it and shows what it takes. */
bool estimator_measure_program(struct estimator *estimator, const quern_model_options *options,
                               quern_error *error) {
    const struct checkpoint *checkpoint = estimator->model->checkpoint;
    quern_tokenizer *tokenizer = NULL;
    estimator->program = 0;
    if (checkpoint->is_random)
        estimator->program = estimator->model->config.vocabulary * USUAL_BYTES_PER_TOKEN;
    else if (!(tokenizer = tokenizer_new(&checkpoint->meta, options->pretokenizer,
                                         &options->reporter, error)))
        return false;
    estimator->program += program_bytes();
    quern_tokenizer_free(tokenizer);
    os_trim_heap();
    return true;
}

/* A window starts within a page, and has another to go back by. Beside it is the micro-batch in
 * hand or, during a long reply, the window of the checkpoint and a page that draft tokens reach
 * into. */
static size_t positions_held(size_t window, struct run_shape shape) {
    size_t kept = round_up(window, PAGE_POSITIONS) + 2 * PAGE_POSITIONS;
    return window
               ? min_size(shape.context, kept + max_size(shape.micro_batch, kept + PAGE_POSITIONS))
               : shape.context;
}

static struct kv_layout layout_on(const struct estimator *estimator, enum side side, size_t kind) {
    struct kv_layout layout = estimator->caches[kind];
    layout.layers =
        placed_slots(&estimator->model->config, &estimator->placement, side, kind).count;
    return layout;
}

/* A model that cannot rewind has a checkpoint: a fork made at the end of the prompt. The sum is a
 * double, since a product of a damaged file's sizes could wrap. */
static uint64_t cache_bytes(const struct estimator *estimator, enum side side,
                            struct run_shape shape) {
    const struct model_config *config = &estimator->model->config;
    double bytes = 2.0 *
                   (double)placed_slots(config, &estimator->placement, side, RECURRENT).count *
                   (double)config->recurrent_floats * sizeof(float);
    for (size_t kind = 0; kind < config->cache_count; kind++) {
        struct kv_layout layout = layout_on(estimator, side, kind);
        size_t entries = kv_entries(&layout, positions_held(layout.window, shape));
        bytes += (double)round_up(entries, PAGE_POSITIONS) * (double)kv_position_bytes(&layout);
    }
    bytes *= (double)estimator->sequences;
    return bytes < (double)TOO_MANY_BYTES ? (uint64_t)bytes : TOO_MANY_BYTES;
}

uint64_t estimate_position_bytes(const struct estimator *estimator) {
    uint64_t bytes = 0;
    for (size_t kind = 0; kind < estimator->model->config.cache_count; kind++) {
        struct kv_layout layout = layout_on(estimator, HOST, kind);
        bytes += kv_entries(&layout, kv_position_bytes(&layout));
    }
    return bytes;
}

static uint64_t attention_bytes(const struct estimator *estimator, size_t context) {
    uint64_t bytes = 0;
    for (size_t kind = 0; kind < estimator->model->config.cache_count; kind++)
        if (layout_on(estimator, HOST, kind).layers)
            bytes += cpu_attention_bytes(&estimator->caches[kind], context, estimator->threads);
    return bytes;
}

uint64_t estimate_batch_bytes(const struct estimator *estimator, size_t rows) {
    const struct model_config *config = &estimator->model->config;
    const struct model_tensors *held = &estimator->on_host;
    const struct batch_needs needs = {.experts_used = config->experts_used,
                                      .head_columns = config->head_columns};
    return held->count
               ? rows * activation_bytes(config) +
                     cpu_scratch_bytes(held->sources, held->matrix_count, rows, &needs,
                                       config->caches, config->cache_count, estimator->threads)
               : 0;
}

/* An encoder takes a text whole. */
size_t estimate_batch_rows(const struct estimator *estimator, struct run_shape shape) {
    size_t tokens = shape.context * estimator->sequences;
    return estimator->model->config.is_encoder ? max_size(shape.micro_batch, tokens)
           : estimator->embeds                 ? shape.micro_batch
                                               : min_size(shape.micro_batch, tokens);
}

/* An encoder gives a state for each token. Whoever embeds keeps a copy of the states. */
uint64_t estimate_logit_bytes(const struct estimator *estimator, struct run_shape shape) {
    const struct model_config *config = &estimator->model->config;
    size_t rows = estimate_batch_rows(estimator, shape);
    size_t logit_rows = max_size(min_size(estimator->logit_rows, rows), estimator->sequences);
    return sizeof(float) * (estimator->embeds    ? 2 * rows * config->width
                            : config->is_encoder ? rows * config->width
                                                 : logit_rows * config->vocabulary);
}

uint64_t estimate_result_bytes(const struct estimator *estimator, struct run_shape shape) {
    const struct model_config *config = &estimator->model->config;
    return estimate_logit_bytes(estimator, shape) +
           (config->is_encoder ? 0 : SAMPLER_ROWS * sizeof(float) * config->vocabulary);
}

struct memory_needs estimate_needs(const struct estimator *estimator, enum side side,
                                   struct run_shape shape) {
    const struct model_config *config = &estimator->model->config;
    uint64_t weights = placed_bytes(&estimator->model->tensors, &estimator->placement, side);
    if (side == DEVICE && !weights)
        return (struct memory_needs){0};
    size_t rows = estimate_batch_rows(estimator, shape);
    /* A GPU's scratch is at most another copy of the activations. */
    uint64_t working = side == DEVICE ? 2 * rows * activation_bytes(config)
                                      : estimate_batch_bytes(estimator, rows) +
                                            attention_bytes(estimator, shape.context);
    struct run_shape cached = {config->is_encoder ? rows : shape.context, shape.micro_batch};
    return (struct memory_needs){.weights = (uint64_t)((double)weights * estimator->weight_scale),
                                 .cache = cache_bytes(estimator, side, cached),
                                 .working = working + estimate_result_bytes(estimator, shape),
                                 .program = side == HOST ? estimator->program : 0};
}

/* It is handed a micro-batch of hidden rows, and a sequence and its checkpoint keep some more. */
struct memory_needs estimate_head_needs(const struct estimator *estimator, struct run_shape shape) {
    const struct head_estimator *head = estimator->head;
    struct memory_needs needs = estimate_needs(&head->estimator, HOST, shape);
    uint64_t row = head->blueprint.config.mtp.hidden_width * sizeof(float);
    needs.working += row * estimate_batch_rows(estimator, shape);
    needs.cache += row * 2 * MAX_UNREAD_ROWS;
    return needs;
}

/* A shorter context is whole pages, since a part of one costs as much. */
size_t longest_context(struct run_shape shape, shape_test *fits, const void *user) {
    if (fits(user, shape))
        return shape.context;
    size_t fitting = 0, too_many = divide_up(shape.context, PAGE_POSITIONS);
    while (fitting + 1 < too_many) {
        size_t middle = (fitting + too_many) / 2;
        shape.context = middle * PAGE_POSITIONS;
        *(fits(user, shape) ? &fitting : &too_many) = middle;
    }
    return fitting * PAGE_POSITIONS;
}
