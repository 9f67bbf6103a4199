#include "model/families/common.h"

/* The plain pre-norm decoder. */
const struct tensor_spec decoder_tensors[] = {
    {ROLE_EMBEDDING, "token_embd.weight", "embed_tokens.weight", DIM_WIDTH, DIM_VOCABULARY, 0},
    {ROLE_OUTPUT_NORM, "output_norm.weight", "norm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_OUTPUT, "output.weight", "../lm_head.weight", DIM_WIDTH, DIM_VOCABULARY, TENSOR_OPTIONAL},
    {ROLE_ROPE_DIVISORS, "rope_freqs.weight", NULL, DIM_ROPE_PAIRS, DIM_ONE, TENSOR_OPTIONAL},
    {ROLE_ROPE_DIVISORS_SHORT, "rope_factors_short.weight", NULL, DIM_ROPE_PAIRS, DIM_ONE, TENSOR_OPTIONAL},
    {ROLE_ROPE_DIVISORS_LONG, "rope_factors_long.weight", NULL, DIM_ROPE_PAIRS, DIM_ONE, TENSOR_OPTIONAL},
    {ROLE_ATTENTION_NORM, "attn_norm.weight", "input_layernorm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_QKV, "attn_qkv.weight", NULL, DIM_WIDTH, DIM_QKV, TENSOR_OPTIONAL},
    {ROLE_QUERY, "attn_q.weight", "self_attn.q_proj.weight", DIM_WIDTH, DIM_QUERIES, 0},
    {ROLE_KEY, "attn_k.weight", "self_attn.k_proj.weight", DIM_WIDTH, DIM_KEYS, 0},
    {ROLE_VALUE, "attn_v.weight", "self_attn.v_proj.weight", DIM_WIDTH, DIM_VALUES, 0},
    {ROLE_ATTENTION_OUT, "attn_output.weight", "self_attn.o_proj.weight", DIM_ATTENDED, DIM_WIDTH, 0},
    {ROLE_FFN_NORM, "ffn_norm.weight", "post_attention_layernorm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_GATE, "ffn_gate.weight", "mlp.gate_proj.weight", DIM_WIDTH, DIM_FFN, 0},
    {ROLE_UP, "ffn_up.weight", "mlp.up_proj.weight", DIM_WIDTH, DIM_FFN, 0},
    {ROLE_DOWN, "ffn_down.weight", "mlp.down_proj.weight", DIM_FFN, DIM_WIDTH, 0},
    {ROLE_ROUTER, "ffn_gate_inp.weight", "mlp.gate.weight|block_sparse_moe.gate.weight", DIM_WIDTH, DIM_EXPERTS, 0},
    {ROLE_SELECTION_BIAS, "exp_probs_b.bias", NULL, DIM_EXPERTS, DIM_ONE, TENSOR_OPTIONAL},
    {ROLE_EXPERT_GATE_UP, "ffn_gate_up_exps.weight", "mlp.experts.gate_up_proj", DIM_WIDTH, DIM_EXPERT_GATE_UP, TENSOR_PER_EXPERT | TENSOR_OPTIONAL | HF_SPLIT},
    {ROLE_EXPERT_GATE, "ffn_gate_exps.weight", "mlp.experts.#.gate_proj.weight|block_sparse_moe.experts.#.w1.weight", DIM_WIDTH, DIM_EXPERT_FFN, TENSOR_PER_EXPERT},
    {ROLE_EXPERT_UP, "ffn_up_exps.weight", "mlp.experts.#.up_proj.weight|block_sparse_moe.experts.#.w3.weight", DIM_WIDTH, DIM_EXPERT_FFN, TENSOR_PER_EXPERT},
    {ROLE_EXPERT_DOWN, "ffn_down_exps.weight", "mlp.experts.#.down_proj.weight|block_sparse_moe.experts.#.w2.weight|mlp.experts.down_proj", DIM_EXPERT_FFN, DIM_WIDTH, TENSOR_PER_EXPERT},
    {0},
};

/* GGUF's llama rotates neighbouring channels. */
const struct tensor_spec llama_tensors[] = {
    {ROLE_QUERY, "attn_q.weight", "self_attn.q_proj.weight", DIM_WIDTH, DIM_QUERIES, HF_INTERLEAVE_HEADS},
    {ROLE_KEY, "attn_k.weight", "self_attn.k_proj.weight", DIM_WIDTH, DIM_KEYS, HF_INTERLEAVE_HEADS},
    {0},
};

/* A norm on each head's query and key. */
const struct tensor_spec head_norm_tensors[] = {
    {ROLE_QUERY_NORM, "attn_q_norm.weight", "self_attn.q_norm.weight", DIM_HEAD, DIM_ONE, 0},
    {ROLE_KEY_NORM, "attn_k_norm.weight", "self_attn.k_norm.weight", DIM_HEAD, DIM_ONE, 0},
    {0},
};

/* An expert that every token uses, behind a gate of its own. */
const struct tensor_spec shared_expert_tensors[] = {
    {ROLE_SHARED_GATE, "ffn_gate_shexp.weight", "mlp.shared_expert.gate_proj.weight", DIM_WIDTH, DIM_SHARED_FFN, 0},
    {ROLE_SHARED_UP, "ffn_up_shexp.weight", "mlp.shared_expert.up_proj.weight", DIM_WIDTH, DIM_SHARED_FFN, 0},
    {ROLE_SHARED_DOWN, "ffn_down_shexp.weight", "mlp.shared_expert.down_proj.weight", DIM_SHARED_FFN, DIM_WIDTH, 0},
    {ROLE_SHARED_EXPERT_GATE, "ffn_gate_inp_shexp.weight", "mlp.shared_expert_gate.weight", DIM_WIDTH, DIM_SINGLE, 0},
    {0},
};

/* DeepSeek's routing bias, and its experts that every token uses, which are stored as one. */
const struct tensor_spec shared_experts_tensors[] = {
    {ROLE_SELECTION_BIAS, "exp_probs_b.bias", "mlp.gate.e_score_correction_bias", DIM_EXPERTS, DIM_ONE, TENSOR_OPTIONAL},
    {ROLE_SHARED_GATE, "ffn_gate_shexp.weight", "mlp.shared_experts.gate_proj.weight", DIM_WIDTH, DIM_SHARED_FFN, 0},
    {ROLE_SHARED_UP, "ffn_up_shexp.weight", "mlp.shared_experts.up_proj.weight", DIM_WIDTH, DIM_SHARED_FFN, 0},
    {ROLE_SHARED_DOWN, "ffn_down_shexp.weight", "mlp.shared_experts.down_proj.weight", DIM_SHARED_FFN, DIM_WIDTH, 0},
    {0},
};

/* What a next-token (MTP) head has beside a layer. A family without them has no such head. */
const struct tensor_spec mtp_tensors[] = {
    {ROLE_MTP_EMBEDDING_NORM, "nextn.enorm.weight", "enorm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_MTP_HIDDEN_NORM, "nextn.hnorm.weight", "hnorm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_MTP_PROJECTION, "nextn.eh_proj.weight", "eh_proj.weight", DIM_MTP_INPUT, DIM_WIDTH, 0},
    {ROLE_MTP_EMBEDDING, "nextn.embed_tokens.weight", "embed_tokens.weight|emb.tok_emb.weight|../embed_tokens.weight", DIM_WIDTH, DIM_VOCABULARY, TENSOR_OPTIONAL},
    {ROLE_MTP_OUTPUT_NORM, "nextn.shared_head_norm.weight", "shared_head.norm.weight|norm.weight", DIM_WIDTH, DIM_ONE, TENSOR_OPTIONAL},
    {ROLE_MTP_OUTPUT, "nextn.shared_head_head.weight", "shared_head.head.weight|transformer.shared_head.output.weight|head.weight", DIM_WIDTH, DIM_VOCABULARY, TENSOR_OPTIONAL},
    {0},
};

const struct tensor_spec reranker_tensors[] = {
    {ROLE_CLASSIFIER, "cls.output.weight", "../score.weight", DIM_WIDTH, DIM_LABELS, TENSOR_OPTIONAL},
    {0},
};

/* Gemma's norms around each sublayer, whose weights a folder holds less one. */
const struct tensor_spec gemma_norm_tensors[] = {
    {ROLE_OUTPUT_NORM, "output_norm.weight", "norm.weight", DIM_WIDTH, DIM_ONE, HF_ADD_ONE},
    {ROLE_ATTENTION_NORM, "attn_norm.weight", "input_layernorm.weight", DIM_WIDTH, DIM_ONE, HF_ADD_ONE},
    {ROLE_ATTENTION_RESULT_NORM, "post_attention_norm.weight", "post_attention_layernorm.weight", DIM_WIDTH, DIM_ONE, HF_ADD_ONE},
    {ROLE_FFN_NORM, "ffn_norm.weight", "pre_feedforward_layernorm.weight", DIM_WIDTH, DIM_ONE, HF_ADD_ONE},
    {ROLE_FFN_RESULT_NORM, "post_ffw_norm.weight", "post_feedforward_layernorm.weight", DIM_WIDTH, DIM_ONE, HF_ADD_ONE},
    {0},
};

/* The post-norm encoder, by BERT's names. */
const struct tensor_spec encoder_tensors[] = {
    {ROLE_EMBEDDING, "token_embd.weight", "embeddings.word_embeddings.weight", DIM_WIDTH, DIM_VOCABULARY, 0},
    {ROLE_TYPE_EMBEDDING, "token_types.weight", "embeddings.token_type_embeddings.weight", DIM_WIDTH, DIM_TOKEN_TYPES, TENSOR_OPTIONAL},
    {ROLE_EMBEDDING_NORM, "token_embd_norm.weight", "embeddings.LayerNorm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_POOLER, "cls.weight", "../classifier.dense.weight|pooler.dense.weight", DIM_WIDTH, DIM_POOLED, TENSOR_OPTIONAL},
    {ROLE_CLASSIFIER, "cls.output.weight", "../classifier.weight|../classifier.out_proj.weight", DIM_WIDTH, DIM_LABELS, TENSOR_OPTIONAL},
    {ROLE_QKV, "attn_qkv.weight", NULL, DIM_WIDTH, DIM_QKV, TENSOR_OPTIONAL},
    {ROLE_QUERY, "attn_q.weight", "attention.self.query.weight", DIM_WIDTH, DIM_QUERIES, 0},
    {ROLE_KEY, "attn_k.weight", "attention.self.key.weight", DIM_WIDTH, DIM_KEYS, 0},
    {ROLE_VALUE, "attn_v.weight", "attention.self.value.weight", DIM_WIDTH, DIM_VALUES, 0},
    {ROLE_ATTENTION_OUT, "attn_output.weight", "attention.output.dense.weight", DIM_ATTENDED, DIM_WIDTH, 0},
    {ROLE_ATTENTION_SUM_NORM, "attn_output_norm.weight", "attention.output.LayerNorm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_DOWN, "ffn_down.weight", "output.dense.weight", DIM_FFN, DIM_WIDTH, 0},
    {ROLE_FFN_SUM_NORM, "layer_output_norm.weight", "output.LayerNorm.weight", DIM_WIDTH, DIM_ONE, 0},
    {0},
};

bool key_has_tensor(const struct key_reader *reader, const struct family *family,
                    enum tensor_role role, size_t layer) {
    char name[TENSOR_NAME_SIZE];
    tensor_gguf_name(family_tensor(family, role), layer, name);
    return tensor_find(reader->tensors, reader->tensor_count, name);
}

bool has_kv_heads(struct key_reader *reader, const struct layer_config *layer) {
    return key_layer_size(reader, "attention.head_count_kv", layer->index, 1, 0, MAX_HEADS);
}

void use_ffn_as_stored(struct key_reader *reader, const struct model_config *config,
                       struct layer_config *layer) {
    if (layer->index < key_size(reader, "leading_dense_block_count", 0, 0, MAX_LAYERS) ||
        (reader->tensor_count &&
         !key_has_tensor(reader, config->family, ROLE_ROUTER, layer->index)))
        use_dense_ffn(reader, layer);
    else
        use_ffn(reader, config, layer);
}
