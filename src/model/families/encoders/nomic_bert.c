/* Nomic Embed: BERT with RoPE and a gated feed-forward network. */
#include "model/families/common.h"

#include "base/memory.h"

static const struct tensor_spec tensors[] = {
    {ROLE_EMBEDDING_NORM, "token_embd_norm.weight", "emb_ln.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_QKV, "attn_qkv.weight", "attn.Wqkv.weight", DIM_WIDTH, DIM_QKV, TENSOR_OPTIONAL},
    {ROLE_ATTENTION_OUT, "attn_output.weight", "attn.out_proj.weight", DIM_ATTENDED, DIM_WIDTH, 0},
    {ROLE_ATTENTION_SUM_NORM, "attn_output_norm.weight", "norm1.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_GATE, "ffn_gate.weight", "mlp.fc12.weight", DIM_WIDTH, DIM_FFN, 0},
    {ROLE_UP, "ffn_up.weight", "mlp.fc11.weight", DIM_WIDTH, DIM_FFN, 0},
    {ROLE_DOWN, "ffn_down.weight", "mlp.fc2.weight", DIM_FFN, DIM_WIDTH, 0},
    {ROLE_FFN_SUM_NORM, "layer_output_norm.weight", "norm2.weight", DIM_WIDTH, DIM_ONE, 0},
    {0},
};

static void read_hf_config(struct hf_reader *reader) {
    struct hf_config *hf = reader->hf;
    hf_assume(reader, JSON("rope_theta": 1000));
    hf_require(reader, JSON("causal": false, "moe_every_n_layers": 0, "parallel_block": false,
                            "prenorm": false, "rotary_emb_fraction": 1, "use_rms_norm": false,
                            "rotary_emb_interleaved": false, "rotary_emb_scale_base": null));
    hf_read_encoder(reader);
    hf_read_rope(reader);
    /* n_positions counts on a dynamic scaling that begins past this length. */
    if (hf_find(reader, "n_positions")) {
        hf->context = min_size(hf->context, hf_get_size(reader, "max_trained_positions", 2048));
        hf_put_size(reader, "context_length", hf->context);
    }
}

const struct family nomic_bert_family = {
    .name = "nomic-bert",
    .tables = {tensors, encoder_tensors},
    .norm_epsilon = 1e-12f,
    .rope_base = 1000,
    .norm = NORM_LAYER,
    .is_encoder = true,
    .hf_model_types = NAMES("nomic_bert"),
    .hf_layer_prefix = "encoder.layers.",
    .hf_ignored = ENCODER_IGNORED,
    .hf_read_config = read_hf_config,
};
