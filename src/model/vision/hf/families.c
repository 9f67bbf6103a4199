#include "model/vision/hf/families.h"

#include "base/memory.h"
#include "model/family.h"
#include "model/vision/hf/settings.h"

static const struct hf_rename siglip[] = {
    {"embeddings.patch_embedding.", "v.patch_embd.", AS_STORED},
    {"embeddings.position_embedding.", "v.position_embd.", AS_STORED},
    {"embeddings.position_ids", "", LEFT_OUT},
    {"encoder.layers.#.layer_norm1.", "v.blk.#.ln1.", AS_STORED},
    {"encoder.layers.#.self_attn.q_proj.", "v.blk.#.attn_q.", AS_STORED},
    {"encoder.layers.#.self_attn.k_proj.", "v.blk.#.attn_k.", AS_STORED},
    {"encoder.layers.#.self_attn.v_proj.", "v.blk.#.attn_v.", AS_STORED},
    {"encoder.layers.#.self_attn.out_proj.", "v.blk.#.attn_out.", AS_STORED},
    {"encoder.layers.#.layer_norm2.", "v.blk.#.ln2.", AS_STORED},
    {"encoder.layers.#.mlp.fc1.", "v.blk.#.ffn_up.", AS_STORED},
    {"encoder.layers.#.mlp.fc2.", "v.blk.#.ffn_down.", AS_STORED},
    {"post_layernorm.", "v.post_ln.", AS_STORED},
    {"head.", "", LEFT_OUT}, /* pools the whole image, for SigLIP's own use */
    {0}};

static const struct hf_rename idefics3[] = {
    {"modality_projection.proj.", "mm.model.fc.", AS_STORED}, {0}};

static const struct hf_rename gemma3[] = {
    {"mm_soft_emb_norm.", "mm.soft_emb_norm.", PLUS_ONE},
    {"mm_input_projection_weight", "mm.input_projection.weight", AS_STORED},
    {0}};

static const struct hf_rename qwen[] = {
    {"patch_embed.proj.weight", "v.patch_embd.weight", SPLIT_FRAMES},
    {"patch_embed.proj.", "v.patch_embd.", AS_STORED},
    {"rotary_pos_emb.inv_freq", "", LEFT_OUT},
    {"blocks.#.norm1.", "v.blk.#.ln1.", AS_STORED},
    {"blocks.#.attn.proj.", "v.blk.#.attn_out.", AS_STORED},
    {"blocks.#.norm2.", "v.blk.#.ln2.", AS_STORED},
    {0}};

static const struct hf_rename qwen2[] = {
    {"blocks.#.attn.qkv.", "v.blk.#.attn_?.", SPLIT_QKV},
    {"blocks.#.mlp.fc1.", "v.blk.#.ffn_up.", AS_STORED},
    {"blocks.#.mlp.fc2.", "v.blk.#.ffn_down.", AS_STORED},
    {"blocks.#.mlp.gate_proj.", "v.blk.#.ffn_gate.", AS_STORED},
    {"blocks.#.mlp.up_proj.", "v.blk.#.ffn_up.", AS_STORED},
    {"blocks.#.mlp.down_proj.", "v.blk.#.ffn_down.", AS_STORED},
    {"merger.ln_q.", "v.post_ln.", AS_STORED},
    {"merger.mlp.#.", "mm.#.", AS_STORED},
    {0}};

static const struct hf_rename qwen3[] = {
    {"pos_embed.", "v.position_embd.", AS_STORED},
    {"blocks.#.attn.qkv.", "v.blk.#.attn_qkv.", AS_STORED},
    {"blocks.#.mlp.linear_fc1.", "v.blk.#.ffn_up.", AS_STORED},
    {"blocks.#.mlp.linear_fc2.", "v.blk.#.ffn_down.", AS_STORED},
    {"merger.norm.", "v.post_ln.", AS_STORED},
    {"merger.linear_fc1.", "mm.0.", AS_STORED},
    {"merger.linear_fc2.", "mm.2.", AS_STORED},
    {"deepstack_merger_list.#.norm.", "v.deepstack.#.norm.", DEEPSTACK},
    {"deepstack_merger_list.#.linear_fc1.", "v.deepstack.#.fc1.", DEEPSTACK},
    {"deepstack_merger_list.#.linear_fc2.", "v.deepstack.#.fc2.", DEEPSTACK},
    {0}};

static const struct hf_rename gemma4[] = {
    {"patch_embedder.input_proj.", "v.patch_embd.", PLANAR_KERNEL},
    {"patch_embedder.position_embedding_table", "v.position_embd.weight", AS_STORED},
    {"encoder.layers.#.input_layernorm.", "v.blk.#.ln1.", AS_STORED},
    {"encoder.layers.#.self_attn.q_proj.", "v.blk.#.attn_q.", AS_STORED},
    {"encoder.layers.#.self_attn.k_proj.", "v.blk.#.attn_k.", AS_STORED},
    {"encoder.layers.#.self_attn.v_proj.", "v.blk.#.attn_v.", AS_STORED},
    {"encoder.layers.#.self_attn.o_proj.", "v.blk.#.attn_out.", AS_STORED},
    {"encoder.layers.#.self_attn.q_norm.", "v.blk.#.attn_q_norm.", AS_STORED},
    {"encoder.layers.#.self_attn.k_norm.", "v.blk.#.attn_k_norm.", AS_STORED},
    {"encoder.layers.#.post_attention_layernorm.", "v.blk.#.attn_post_norm.", AS_STORED},
    {"encoder.layers.#.pre_feedforward_layernorm.", "v.blk.#.ln2.", AS_STORED},
    {"encoder.layers.#.mlp.gate_proj.", "v.blk.#.ffn_gate.", AS_STORED},
    {"encoder.layers.#.mlp.up_proj.", "v.blk.#.ffn_up.", AS_STORED},
    {"encoder.layers.#.mlp.down_proj.", "v.blk.#.ffn_down.", AS_STORED},
    {"encoder.layers.#.post_feedforward_layernorm.", "v.blk.#.ffn_post_norm.", AS_STORED},
    {"std_bias", "v.std_bias", AS_STORED},
    {"std_scale", "v.std_scale", AS_STORED},
    {"embedding_projection.", "mm.input_projection.", AS_STORED},
    {0}};

static const struct hf_rename gemma4_unified[] = {
    {"patch_ln1.", "v.patch_norm.1.", PLANAR_INPUTS},
    {"patch_dense.weight", "v.patch_embd.weight", PLANAR_INPUTS},
    {"patch_dense.", "v.patch_embd.", AS_STORED},
    {"patch_ln2.", "v.patch_norm.2.", AS_STORED},
    {"pos_embedding", "v.position_embd.weight", TABLE_BY_AXIS},
    {"pos_norm.", "v.patch_norm.3.", AS_STORED},
    {"embedding_projection.", "mm.input_projection.", AS_STORED},
    {"multimodal_embedder.embedding_projection.", "mm.input_projection.", AS_STORED},
    {0}};

static const struct hf_rename pixtral[] = {
    {"patch_conv.", "v.patch_embd.", AS_STORED},
    {"ln_pre.", "v.pre_ln.", AS_STORED},
    {"transformer.layers.#.attention_norm.", "v.blk.#.ln1.", AS_STORED},
    {"transformer.layers.#.attention.q_proj.", "v.blk.#.attn_q.", ADJACENT_PAIRS},
    {"transformer.layers.#.attention.k_proj.", "v.blk.#.attn_k.", ADJACENT_PAIRS},
    {"transformer.layers.#.attention.v_proj.", "v.blk.#.attn_v.", AS_STORED},
    {"transformer.layers.#.attention.o_proj.", "v.blk.#.attn_out.", AS_STORED},
    {"transformer.layers.#.ffn_norm.", "v.blk.#.ln2.", AS_STORED},
    {"transformer.layers.#.feed_forward.gate_proj.", "v.blk.#.ffn_gate.", AS_STORED},
    {"transformer.layers.#.feed_forward.up_proj.", "v.blk.#.ffn_up.", AS_STORED},
    {"transformer.layers.#.feed_forward.down_proj.", "v.blk.#.ffn_down.", AS_STORED},
    {"norm.", "mm.input_norm.", AS_STORED},
    {"patch_merger.merging_layer.", "mm.patch_merger.", AS_STORED},
    {"linear_#.", "mm.#.", AS_STORED},
    {0}};

/* Some fine-tunes were saved with the tower under the language model. */
static const char *const qwen_roots[] = {"visual.", "language_model.visual.", NULL};

static const struct hf_tower towers[] = {
    {.model_types = NAMES("idefics3", "smolvlm"),
     .roots = NAMES("vision_model.", "connector."),
     .tables = {siglip, idefics3},
     .read_config = hf_read_idefics3_tower},
    {.model_types = NAMES("gemma3"),
     .roots = NAMES("vision_tower.vision_model.", "vision_tower.", "multi_modal_projector."),
     .tables = {siglip, gemma3},
     .read_config = hf_read_gemma3_tower,
     .usual_text_width = 2304},
    {.model_types = NAMES("qwen2_vl"),
     .roots = qwen_roots,
     .tables = {qwen, qwen2},
     .read_config = hf_read_qwen2_tower},
    {.model_types = NAMES("qwen2_5_vl"),
     .roots = qwen_roots,
     .tables = {qwen, qwen2},
     .read_config = hf_read_qwen25_tower},
    {.model_types = NAMES("qwen3_vl", "qwen3_vl_moe"),
     .roots = qwen_roots,
     .tables = {qwen, qwen3},
     .read_config = hf_read_qwen3_tower},
    {.model_types = NAMES("qwen3_5", "qwen3_5_moe", "qwen4", "qwen4_exp", "qwen4_moe"),
     .roots = qwen_roots,
     .tables = {qwen, qwen3},
     .read_config = hf_read_qwen35_tower},
    {.model_types = NAMES("gemma4"),
     .roots = NAMES("vision_tower.", "embed_vision."),
     .tables = {gemma4},
     .read_config = hf_read_gemma4_tower},
    {.model_types = NAMES("gemma4_unified"),
     .roots = NAMES("vision_embedder.", "embed_vision."),
     .tables = {gemma4_unified},
     .read_config = hf_read_gemma4_unified_tower},
    {.model_types = NAMES("mistral3"),
     .roots = NAMES("vision_tower.", "multi_modal_projector."),
     .tables = {pixtral},
     .read_config = hf_read_pixtral_tower},
};

const struct hf_tower *hf_tower_of(json_object *config, quern_error *error) {
    const char *type = json_member_string(config, "model_type");
    if (!type || !json_member(config, "vision_config", json_type_object)) {
        error_set(error, "this model reads only text: its config.json has no vision_config");
        return NULL;
    }
    for (size_t i = 0; i < COUNT_OF(towers); i++)
        if (is_in_list(type, towers[i].model_types))
            return &towers[i];
    error_set(error,
              "the vision tower of the model_type '%.80s' is not supported; docs/models.md lists "
              "those that are",
              type);
    return NULL;
}

const char *hf_tower_part(const struct hf_tower *tower, const char *name) {
    name += starts_with(name, "model.") ? strlen("model.") : 0;
    for (const char *const *root = tower->roots; *root; root++)
        if (starts_with(name, *root))
            return name + strlen(*root);
    return NULL;
}
