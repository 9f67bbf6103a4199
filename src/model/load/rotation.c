#include "model/load/rotation.h"

#include "model/family.h"
#include "model/quantize/recipe_rules.h"

#define KEY(name) "prism.hadamard." name
#define EMBEDDING "token_embd.weight"

struct rotation_keys {
    int64_t version, block;
    bool is_tied, sorts_value_heads;
    const struct meta_entry *names, *tables;
    const struct meta_entry *widths, *signs; /* NULL if every sign is 1 */
};

static bool require_text(const struct metadata *meta, const char *key, const char *const *choices,
                         const char **text, quern_error *error) {
    *text = "missing";
    return meta_get_string(meta, key, text, error) &&
           (is_in_list(*text, choices) ||
            FAIL(error, "%s is %.100s, which is not supported", key, *text));
}

static bool read_signs(const struct metadata *meta, struct rotation_keys *keys,
                       quern_error *error) {
    const char *mode;
    if (!require_text(meta, KEY("sign_mode"), NAMES("identity", "explicit"), &mode, error))
        return false;
    if (strcmp(mode, "identity") == 0)
        return true;
    if (!meta_get_array(meta, KEY("sign_widths"), META_I32, &keys->widths, error) ||
        !meta_get_array(meta, KEY("sign_values"), META_I32, &keys->signs, error))
        return false;
    bool fits = keys->widths && keys->signs;
    size_t total = 0;
    for (size_t i = 0; fits && i < keys->widths->count; i++) {
        fits = meta_entry_int(keys->widths, i) > 0;
        total += (size_t)meta_entry_int(keys->widths, i);
    }
    for (size_t i = 0; fits && i < keys->signs->count; i++)
        fits = llabs(meta_entry_int(keys->signs, i)) == 1;
    return (fits && total == keys->signs->count) ||
           FAIL(error, KEY("sign_values") " must have a 1 or a -1 for each column of sign_widths");
}

static bool read_keys(const struct metadata *meta, struct rotation_keys *keys, quern_error *error) {
    const char *text;
    if (!meta_get_int(meta, KEY("version"), &keys->version, error) ||
        !meta_get_int(meta, KEY("block_size"), &keys->block, error) ||
        !meta_get_bool(meta, KEY("tied_output"), &keys->is_tied, error) ||
        !meta_get_bool(meta, KEY("gdn_v_grouped"), &keys->sorts_value_heads, error) ||
        !meta_get_array(meta, KEY("weight_names"), META_STRING, &keys->names, error) ||
        !meta_get_array(meta, KEY("inverse_weight_names"), META_STRING, &keys->tables, error))
        return false;
    if (keys->version != 1 + keys->is_tied)
        return FAIL(error, KEY("version") " must be 1, or 2 with tied_output");
    if (!keys->names || !keys->names->count)
        return FAIL(error, KEY("version") " is set, but weight_names lists no weights");
    if (keys->block < 1 || keys->block & (keys->block - 1))
        return FAIL(error, KEY("block_size") " must be a power of two");
    return require_text(meta, KEY("transform"), NAMES("normalized-sylvester-walsh-hadamard"), &text,
                        error) &&
           require_text(meta, KEY("axis"), NAMES("input-last-dimension"), &text, error) &&
           read_signs(meta, keys, error);
}

static bool fill_signs(const struct rotation_keys *keys, size_t columns, int8_t *signs) {
    memset(signs, 1, columns);
    for (size_t i = 0, first = 0; keys->widths && i < keys->widths->count; i++) {
        size_t width = (size_t)meta_entry_int(keys->widths, i);
        if (width == columns) {
            for (size_t column = 0; column < columns; column++)
                signs[column] = (int8_t)meta_entry_int(keys->signs, first + column);
            return true;
        }
        first += width;
    }
    return !keys->widths;
}

static bool attach(struct checkpoint *checkpoint, const struct rotation_keys *keys,
                   const char *name, quern_error *error) {
    const struct tensor *found = checkpoint_find(checkpoint, name);
    if (!found || found->rotation)
        return FAIL(error, "prism.hadamard lists the tensor %.200s%s", name,
                    found ? " twice" : ", which the model lacks");
    size_t columns = found->shape[0];
    if (columns % (size_t)keys->block)
        return FAIL(error, KEY("block_size") " does not divide the %zu columns of %s", columns,
                    name);
    struct rotation *rotation = checkpoint_alloc(checkpoint, sizeof *rotation + columns, error);
    if (!rotation)
        return false;
    int8_t *signs = (int8_t *)(rotation + 1);
    *rotation =
        (struct rotation){.block = (size_t)keys->block, .signs = signs, .heads = 1, .groups = 1};
    if (!fill_signs(keys, columns, signs))
        return FAIL(error, KEY("sign_widths") " lacks %zu, the width of %s", columns, name);
    if (keys->sorts_value_heads && strstr(name, ".ssm_out.")) {
        rotation->heads = recipe_model_count(checkpoint, "ssm.time_step_rank");
        rotation->groups = recipe_model_count(checkpoint, "ssm.group_count");
        if (!rotation->heads || !rotation->groups || rotation->heads % rotation->groups ||
            columns % rotation->heads)
            return FAIL(error, KEY("gdn_v_grouped") " does not fit the heads of %s", name);
    }
    checkpoint->tensors[found - checkpoint->tensors].rotation = rotation;
    return true;
}

/* These are only ever multiplied by an input, whole. */
static bool can_be_rotated(const char *name) {
    static const char *const kinds[] = {
        "attn_q.weight",           "attn_k.weight",         "attn_v.weight",
        "attn_qkv.weight",         "attn_gate.weight",      "attn_output.weight",
        "ffn_gate.weight",         "ffn_up.weight",         "ffn_down.weight",
        "ffn_gate_exps.weight",    "ffn_up_exps.weight",    "ffn_down_exps.weight",
        "ffn_gate_up_exps.weight", "ffn_gate_shexp.weight", "ffn_up_shexp.weight",
        "ffn_down_shexp.weight",   "ssm_out.weight",        NULL};
    const char *dot = starts_with(name, "blk.") ? strchr(name + strlen("blk."), '.') : NULL;
    return dot ? is_in_list(dot + 1, kinds) : strcmp(name, "output.weight") == 0;
}

static bool attach_all(struct checkpoint *checkpoint, const struct rotation_keys *keys,
                       const struct meta_entry *names, quern_error *error) {
    for (size_t i = 0; names && i < names->count; i++) {
        const char *name = ((const struct meta_string *)names->values)[i].data;
        if (names == keys->tables ? strcmp(name, EMBEDDING) != 0 : !can_be_rotated(name))
            return FAIL(error, "%s lists %.200s, which is not supported", names->key, name);
        if (!attach(checkpoint, keys, name, error))
            return false;
    }
    return true;
}

bool checkpoint_is_rotated(const struct checkpoint *checkpoint) {
    return meta_find(&checkpoint->meta, KEY("version")) != NULL;
}

bool rotation_attach(struct checkpoint *checkpoint, quern_error *error) {
    static const char *const understood[] = {KEY("version"),      KEY("tied_output"),
                                             KEY("block_size"),   KEY("transform"),
                                             KEY("axis"),         KEY("sign_mode"),
                                             KEY("sign_widths"),  KEY("sign_values"),
                                             KEY("weight_names"), KEY("inverse_weight_names"),
                                             KEY("gdn_v_grouped")};
    struct rotation_keys keys = {0};
    if (!checkpoint_is_rotated(checkpoint))
        return true;
    if (!read_keys(&checkpoint->meta, &keys, error) ||
        !attach_all(checkpoint, &keys, keys.names, error) ||
        !attach_all(checkpoint, &keys, keys.tables, error))
        return false;
    bool rotates_embedding = keys.tables && keys.tables->count;
    if (keys.is_tied != (rotates_embedding && !checkpoint_find(checkpoint, "output.weight")))
        return FAIL(error, KEY("tied_output") " must be set just when a rotated " EMBEDDING
                                              " is the output matrix too");
    for (size_t i = 0; i < COUNT_OF(understood); i++)
        meta_remove(&checkpoint->meta, understood[i]);
    return true;
}
