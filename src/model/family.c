#include "model/family.h"

#include "base/memory.h"

#include <stdio.h>
#include <string.h>

extern const struct family llama_family, qwen2_family, qwen3_family, qwen3moe_family, qwen35_family;

static const struct family *const registry[] = {&llama_family, &qwen2_family, &qwen3_family,
                                                &qwen3moe_family, &qwen35_family};

const struct tensor_spec decoder_tensors[] = {
    /* clang-format off */
    {ROLE_EMBEDDING, "token_embd.weight", "model.embed_tokens.weight", DIM_WIDTH, DIM_VOCABULARY, 0},
    {ROLE_OUTPUT_NORM, "output_norm.weight", "model.norm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_OUTPUT, "output.weight", "lm_head.weight", DIM_WIDTH, DIM_VOCABULARY, TENSOR_OPTIONAL},
    {ROLE_ROPE_DIVISORS, "rope_freqs.weight", NULL, DIM_ROPE_PAIRS, DIM_ONE, TENSOR_OPTIONAL},
    {ROLE_ROPE_DIVISORS_SHORT, "rope_factors_short.weight", NULL, DIM_ROPE_PAIRS, DIM_ONE, TENSOR_OPTIONAL},
    {ROLE_ROPE_DIVISORS_LONG, "rope_factors_long.weight", NULL, DIM_ROPE_PAIRS, DIM_ONE, TENSOR_OPTIONAL},
    {ROLE_ATTENTION_NORM, "attn_norm.weight", "input_layernorm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_QKV, "attn_qkv.weight", NULL, DIM_WIDTH, DIM_QKV, TENSOR_OPTIONAL},
    {ROLE_QUERY, "attn_q.weight", "self_attn.q_proj.weight", DIM_WIDTH, DIM_QUERIES, 0},
    {ROLE_KEY, "attn_k.weight", "self_attn.k_proj.weight", DIM_WIDTH, DIM_KEYS, 0},
    {ROLE_VALUE, "attn_v.weight", "self_attn.v_proj.weight", DIM_WIDTH, DIM_KEYS, 0},
    {ROLE_ATTENTION_OUT, "attn_output.weight", "self_attn.o_proj.weight", DIM_ATTENDED, DIM_WIDTH, 0},
    {ROLE_FFN_NORM, "ffn_norm.weight", "post_attention_layernorm.weight", DIM_WIDTH, DIM_ONE, 0},
    {ROLE_GATE, "ffn_gate.weight", "mlp.gate_proj.weight", DIM_WIDTH, DIM_FFN, 0},
    {ROLE_UP, "ffn_up.weight", "mlp.up_proj.weight", DIM_WIDTH, DIM_FFN, 0},
    {ROLE_DOWN, "ffn_down.weight", "mlp.down_proj.weight", DIM_FFN, DIM_WIDTH, 0},
    {ROLE_ROUTER, "ffn_gate_inp.weight", "mlp.gate.weight", DIM_WIDTH, DIM_EXPERTS, 0},
    {ROLE_CHOICE_BIAS, "exp_probs_b.bias", NULL, DIM_EXPERTS, DIM_ONE, TENSOR_OPTIONAL},
    {ROLE_EXPERT_GATE_UP, "ffn_gate_up_exps.weight", NULL, DIM_WIDTH, DIM_EXPERT_GATE_UP, TENSOR_PER_EXPERT | TENSOR_OPTIONAL},
    {ROLE_EXPERT_GATE, "ffn_gate_exps.weight", NULL, DIM_WIDTH, DIM_EXPERT_FFN, TENSOR_PER_EXPERT},
    {ROLE_EXPERT_UP, "ffn_up_exps.weight", NULL, DIM_WIDTH, DIM_EXPERT_FFN, TENSOR_PER_EXPERT},
    {ROLE_EXPERT_DOWN, "ffn_down_exps.weight", NULL, DIM_EXPERT_FFN, DIM_WIDTH, TENSOR_PER_EXPERT},
    {0},
    /* clang-format on */
};

static void add_to_list(char *list, size_t size, const char *name) {
    size_t used = strlen(list);
    snprintf(list + used, size - used, "%s%s", used ? ", " : "", name);
}

const struct family *family_by_name(const char *architecture, quern_error *error) {
    char known[512] = "";
    for (size_t i = 0; i < COUNT_OF(registry); i++) {
        if (strcmp(registry[i]->name, architecture) == 0)
            return registry[i];
        add_to_list(known, sizeof known, registry[i]->name);
    }
    error_set(error, "the architecture '%.80s' is not supported; Quern runs %s", architecture,
              known);
    return NULL;
}

const struct family *family_by_hf_type(const char *model_type, quern_error *error) {
    char known[512] = "";
    for (size_t i = 0; i < COUNT_OF(registry); i++) {
        for (const char *const *type = registry[i]->hf_model_types; *type; type++) {
            if (strcmp(*type, model_type) == 0)
                return registry[i];
            add_to_list(known, sizeof known, *type);
        }
    }
    error_set(error, "the model_type '%.80s' is not supported; Quern runs %s", model_type, known);
    return NULL;
}

static const struct tensor_spec *find_role(const struct tensor_spec *table, enum tensor_role role) {
    for (; table && table->gguf_name; table++)
        if (table->role == role)
            return table;
    return NULL;
}

const struct tensor_spec *family_tensor(const struct family *family, enum tensor_role role) {
    const struct tensor_spec *own = find_role(family->tensors, role);
    return own ? own : find_role(family->shared_tensors, role);
}

void tensor_gguf_name(const struct tensor_spec *spec, size_t layer, char name[TENSOR_NAME_SIZE]) {
    if (spec->role >= FIRST_LAYER_ROLE)
        snprintf(name, TENSOR_NAME_SIZE, "blk.%zu.%s", layer, spec->gguf_name);
    else
        snprintf(name, TENSOR_NAME_SIZE, "%s", spec->gguf_name);
}

bool tensor_bias_name(char *name) {
    char *suffix = strrchr(name, '.');
    if (!suffix || strcmp(suffix, ".weight") != 0)
        return false;
    memcpy(suffix, ".bias", sizeof ".bias");
    return true;
}
