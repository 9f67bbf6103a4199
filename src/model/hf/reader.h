/* Reads config.json's values, and writes GGUF's keys. A setting that changes the mathematics is
 * used, or refused by name. */
#ifndef QUERN_MODEL_HF_READER_H
#define QUERN_MODEL_HF_READER_H

#include "base/json.h"
#include "model/checkpoint.h"
#include "model/config.h"
#include "model/mtp/blocks.h"

/* What config.json says of an optional tensor. */
enum presence { UNSTATED, PRESENT, ABSENT };

/* What mapping the tensors needs to know. */
struct hf_config {
    const struct family *family;
    size_t layers, width, heads, head_size, rope_size, context;
    size_t window;              /* if every layer has it */
    size_t first_position;      /* earlier rows of the position table are for padding */
    enum activation activation; /* if not the family's */
    bool unit_output_rows;      /* the model scales each row of its output matrix to length 1 */
    bool has_output_bias;
    bool names_classifier;
    bool is_multimodal;
    const struct hf_tower *tower; /* if it has one that is supported, which is read apart */
    bool is_qwen3_reranker;
    bool has_dense_modules;
    char origin[256];                   /* the start of _name_or_path */
    enum presence presence[ROLE_COUNT]; /* a tied ROLE_OUTPUT is absent */
    size_t engram_tokens;               /* how many tokens an n-gram's hash tells apart */
    /* The values of vectors that follow from the settings, by role. They live as long as the
     * checkpoint. */
    const float *made_tensors[ROLE_COUNT];
    struct mtp_item mtp_items[MTP_LISTS + 1];
};

/* Only the first failure is kept, so a run of reads needs one check at its end. */
struct hf_reader {
    json_object *root, *defaults;
    uint64_t used_keys; /* of those that are refused if unused */
    struct checkpoint *checkpoint;
    struct hf_config *hf;
    const char *rope_group;           /* the main RoPE's, if not that of full_attention */
    const char *const *own_rope_keys; /* that the family reads from those groups; or NULL */
    bool has_read_layer_types, failed;
    quern_error *error;
};

PRINTF_LIKE(2) void hf_refuse(struct hf_reader *reader, const char *format, ...);
/* The message is "KEY is VALUE, REASON", so a reason reads like "which is not supported". */
void hf_refuse_value(struct hf_reader *reader, const char *key, json_object *value,
                     const char *reason);

/* Before any key is put, a hook may hand the model to another family. */
void hf_set_family(struct hf_reader *reader, const struct family *family);

#define JSON(...) "{" #__VA_ARGS__ "}"
/* Sets what absent keys mean, as the model's configuration class does. A later call replaces all
 * that an earlier one set. */
void hf_assume(struct hf_reader *reader, const char *json);
/* Refuses any of these keys that is given another value. */
void hf_require(struct hf_reader *reader, const char *json);

/* A key of text_config or else of the root, in any of its usual spellings; NULL if it is null, or
 * absent with no default. */
json_object *hf_find(struct hf_reader *reader, const char *key);
bool hf_is(struct hf_reader *reader, const char *key, const char *text);
bool json_is_text(json_object *value, const char *text);

/* Each checks the value found under `key`, and gives `fallback` for NULL or a failure. Numbers
 * must be above zero. A size with a fallback of 0 is required. */
double hf_number(struct hf_reader *reader, const char *key, json_object *value, double fallback);
size_t hf_size(struct hf_reader *reader, const char *key, json_object *value, size_t fallback);
bool hf_flag(struct hf_reader *reader, const char *key, json_object *value, bool fallback);

/* These put the architecture's name before `key`. */
void hf_put(struct hf_reader *reader, const char *key, enum meta_type type, const void *value);
void hf_put_size(struct hf_reader *reader, const char *key, size_t value);
void hf_put_number(struct hf_reader *reader, const char *key, double value);
void hf_put_flag(struct hf_reader *reader, const char *key, bool value);
/* A count of 0 puts a single value. */
void hf_put_array(struct hf_reader *reader, const char *key, enum meta_type type,
                  const void *values, size_t count);

/* What an MTP head adds to one of GGUF's lists, if not the last layer's item. */
void hf_put_mtp_item(struct hf_reader *reader, const char *key, double value);

/* These find a key and check it. A count may be 0, as it is when absent. */
size_t hf_get_size(struct hf_reader *reader, const char *key, size_t fallback);
size_t hf_get_count(struct hf_reader *reader, const char *key);
double hf_get_number(struct hf_reader *reader, const char *key, double fallback);
bool hf_get_flag(struct hf_reader *reader, const char *key, bool fallback);
/* For a flag that says whether the model has an optional tensor. */
enum presence hf_get_presence(struct hf_reader *reader, const char *key, bool fallback);
/* These carry a value over to GGUF's key. An absent number is left out. */
size_t hf_copy_size(struct hf_reader *reader, const char *key, const char *gguf_key,
                    size_t fallback);
void hf_copy_number(struct hf_reader *reader, const char *key, const char *gguf_key);

/* Gives a role's vector, which folders lack, `count` copies of a value. NULL after a failure. */
float *hf_make_constant(struct hf_reader *reader, enum tensor_role role, size_t count, float value);

/* Refuses the keys that change the mathematics, and that no one has looked for. */
void hf_refuse_unused(struct hf_reader *reader);

#endif
