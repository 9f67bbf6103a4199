/* The launches of attention and of the delta net. */
#include "backend/gpu/state.h"

static size_t blocks_for_teams(size_t teams) {
    return divide_up(teams, BLOCK_TEAMS);
}

static struct gpu_plane plane_of(const struct kv_plane *plane) {
    return (struct gpu_plane){(int)plane->type,
                              (int)plane->numbers,
                              (int)plane->scales,
                              (int)plane->position_stride,
                              (int)plane->group_stride,
                              (int)plane->channels,
                              (int)plane->padded_channels / 4};
}

void gpu_attend(struct backend *backend, const struct attention *attention) {
    struct gpu *gpu = gpu_of(backend);
    const struct batch_plan *batch = &gpu->batch;
    const struct gpu_attention_plan *plan = &batch->attention[attention->cache];
    const struct kv_cache *cache = plan->cache;
    const struct kv_layout *layout = &cache->layout;
    size_t queries = batch->count * layout->heads, padded = cache->values.padded_channels;
    size_t results = plan->splits > 1 ? queries * plan->splits : 0;
    /* The last span reads past its queries. */
    float *prepared =
        gpu_scratch(gpu, SCRATCH_INPUTS,
                    (queries + MANY_QUERIES) * cache->keys.padded_channels * sizeof(float));
    float *split_values = gpu_scratch(gpu, SCRATCH_RESULTS, results * (padded + 2) * sizeof(float));
    if (gpu->failed)
        return;
    struct attention_arguments job = {
        .queries = view_of(attention->queries, 0),
        .keys = view_of(attention->keys, 0),
        .values = view_of(attention->values, 0),
        .rope_cos_sin = view_of(attention->rope_cos_sin, 0),
        .balance = view_of(kv_is_integer(layout->key_type) ? attention->balance : NULL, 0),
        .out = view_of(attention->out, 0),
        .query_norm = gpu_norm_of(attention->query_norm),
        .key_norm = gpu_norm_of(attention->key_norm),
        .value_norm = {.epsilon = attention->key_norm.epsilon,
                       .kind = attention->normalize_values ? GPU_NORM_RMS : GPU_NORM_NONE},
        .sinks = view_of(attention->sinks, 0).data,
        .slopes = view_of(attention->slopes, 0).data,
        .segments = batch->segments,
        .row_segments = batch->row_segments,
        .spans = plan->spans,
        .prepared = prepared,
        .split_values = split_values,
        .split_totals = split_values + results * padded,
        .layer_offset = attention->layer * cache->layer_stride,
        .head_bytes = cache->head_bytes,
        .key_plane = plane_of(&cache->keys),
        .value_plane = plane_of(&cache->values),
        .rows = (int)batch->count,
        .heads = (int)layout->heads,
        .kv_heads = (int)layout->kv_heads,
        .window = (int)min_size(layout->window, INT32_MAX),
        .cache = (int)attention->cache,
        .splits = (int)plan->splits,
        .rotated = attention->rope_cos_sin ? (int)attention->rope_cos_sin->width / 2 : 0,
        .adjacent_pairs = attention->adjacent_pairs,
        .gated = attention->gated,
        .bidirectional = attention->bidirectional,
        .unmasks_blocks = attention->unmasks_blocks,
        .scale = attention->scale};
    size_t stored = attention->keys ? 2 * layout->kv_heads * batch->count : 0;
    LAUNCH(gpu, KERNEL_PREPARE_HEADS, job, blocks_for_teams(queries + stored), 1, 1);
    LAUNCH(gpu, plan->span_queries == FEW_QUERIES ? KERNEL_ATTEND_FEW : KERNEL_ATTEND_MANY, job,
           plan->span_count, layout->kv_heads, divide_up(padded, VALUE_SLICE) * plan->splits);
    if (plan->splits > 1)
        LAUNCH(gpu, KERNEL_MERGE_SPLITS, job, batch->count, layout->heads, 1);
}

void gpu_delta_net(struct backend *backend, const struct delta_net *net) {
    struct gpu *gpu = gpu_of(backend);
    const struct delta_shape *shape = &net->shape;
    size_t rows = gpu->batch.count, channels = delta_channels(shape), size = shape->head_size;
    struct delta_arguments job = {
        .inputs = view_of(net->inputs, 0),
        .gates = view_of(net->gates, 0),
        .alphas = view_of(net->alphas, 0),
        .betas = view_of(net->betas, 0),
        .conv_weights = view_of(net->conv_weights, 0),
        .out = view_of(net->out, 0),
        .norm = gpu_norm_of(net->norm),
        .decays = net->decays->data,
        .step_biases = net->step_biases->data,
        .segments = gpu->batch.segments,
        .row_segments = gpu->batch.row_segments,
        .mixed = gpu_scratch(gpu, SCRATCH_INPUTS, rows * channels * sizeof(float)),
        .steps = gpu_scratch(gpu, SCRATCH_RESULTS, rows * shape->value_heads * 2 * sizeof(float)),
        .rows = (int)rows,
        .key_heads = (int)shape->key_heads,
        .sharing = shape->is_grouped ? (int)(shape->value_heads / shape->key_heads) : 1,
        .value_heads = (int)shape->value_heads,
        .head_size = (int)size,
        .tap_count = (int)shape->conv_size,
        .layer = (int)net->layer};
    LAUNCH(gpu, KERNEL_CONVOLVE, job, blocks_for_teams(rows * channels / size), 1, 1);
    LAUNCH(gpu, size <= SMALL_DELTA_HEAD ? KERNEL_DELTA_RULE_SMALL : KERNEL_DELTA_RULE_LARGE, job,
           gpu->batch.segment_count, shape->value_heads, blocks_for_teams(size));
    LAUNCH(gpu, KERNEL_GATE_HEADS, job, blocks_for_teams(rows * shape->value_heads), 1, 1);
}
