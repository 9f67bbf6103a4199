/* One layer of a vision transformer. */
#include "model/vision/tower/piece.h"

#include <math.h>

static struct attention attention_of(const struct piece *piece, const struct tower_layer *layer) {
    const struct tower_family *family = piece->tower->family;
    float size = (float)piece->tower->config->head_size;
    return (struct attention){.query_norm = layer->query_norm,
                              .key_norm = layer->key_norm,
                              .rope_cos_sin = family->rope ? &piece->rope_cos_sin : NULL,
                              .scale = family->has_gemma_layers ? 1 : 1 / sqrtf(size),
                              .normalize_values = family->has_gemma_layers,
                              .adjacent_pairs = family->rope == PATCH_ROPE_PIXTRAL,
                              .bidirectional = true};
}

void store_patch_keys(struct piece *piece, const struct tower_layer *layer) {
    size_t width = piece->tower->config->kv_heads * piece->tower->config->head_size;
    struct rows keys = workspace(piece, FIRST_SPACE, piece->patches, width);
    struct rows values = workspace(piece, SECOND_SPACE, piece->patches, width);
    const struct tower_matmul matmuls[] = {{.linear = &layer->key, .out = &keys},
                                           {.linear = &layer->value, .out = &values}};
    piece_multiply(piece, &piece->hidden, layer->attention_norm, matmuls, 2);
    struct attention attention = attention_of(piece, layer);
    attention.keys = &keys;
    attention.values = &values;
    piece->tower->backend->attend(piece->tower->backend, &attention);
}

/* Adds a sublayer's result to the residual stream. `in` is in the second workspace. */
static void add_result(struct piece *piece, const struct rows *in,
                       const struct tower_linear *linear, struct norm result_norm) {
    struct rows result = workspace(piece, FIRST_SPACE, piece->patches, piece->hidden.width);
    struct tower_matmul matmul = {.linear = linear,
                                  .out = result_norm.weights ? &result : &piece->hidden,
                                  .combine = result_norm.weights ? COMBINE_STORE : COMBINE_ADD};
    piece_multiply(piece, in, (struct norm){0}, &matmul, 1);
    if (result_norm.weights)
        piece_normalize(piece, &result, result_norm, true, &piece->hidden);
}

static void run_attention(struct piece *piece, const struct tower_layer *layer) {
    size_t width = piece->tower->config->heads * piece->tower->config->head_size;
    struct rows queries = workspace(piece, FIRST_SPACE, piece->patches, width);
    struct rows attended = workspace(piece, SECOND_SPACE, piece->patches, width);
    piece_multiply(piece, &piece->hidden, layer->attention_norm,
                   &(struct tower_matmul){.linear = &layer->query, .out = &queries}, 1);
    struct attention attention = attention_of(piece, layer);
    attention.queries = &queries;
    attention.out = &attended;
    piece->tower->backend->attend(piece->tower->backend, &attention);
    add_result(piece, &attended, &layer->output, layer->attention_result_norm);
}

static void run_ffn(struct piece *piece, const struct tower_layer *layer) {
    const struct vision_config *config = piece->tower->config;
    struct rows inner = workspace(piece, SECOND_SPACE, piece->patches, config->ffn_width);
    bool has_gate = layer->gate.matrix;
    const struct tower_matmul matmuls[] = {
        {.linear = has_gate ? &layer->gate : &layer->up,
         .out = &inner,
         .activation = config->activation},
        {.linear = &layer->up, .out = &inner, .combine = COMBINE_MULTIPLY}};
    piece_multiply(piece, &piece->hidden, layer->ffn_norm, matmuls, has_gate ? 2 : 1);
    add_result(piece, &inner, &layer->down, layer->ffn_result_norm);
}

void run_tower_layer(struct piece *piece, const struct tower_layer *layer) {
    run_attention(piece, layer);
    run_ffn(piece, layer);
}
