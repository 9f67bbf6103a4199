/* PEFT's adapter_config.json. A setting that changes the result is used, or refused by name. */
#ifndef QUERN_MODEL_ADAPTER_PEFT_CONFIG_H
#define QUERN_MODEL_ADAPTER_PEFT_CONFIG_H

#include "base/json.h"
#include "tokenizer/pattern.h"

struct alpha_rule {
    pcre2_code *modules;
    double alpha;
};

/* Ranks are not here, since the tensors' shapes give them. */
struct peft_config {
    float alpha;
    bool is_rank_stabilized;
    struct alpha_rule *rules; /* of alpha_pattern; the first that matches counts */
    size_t rule_count;
    pcre2_match_data *match;
};

/* Start from {0}, and release it whatever the result. */
bool peft_config_read(struct peft_config *config, json_object *root, const quern_reporter *reporter,
                      quern_error *error);
void peft_config_release(struct peft_config *config);
/* What multiplies B x A for the module or parameter of that name. */
bool peft_scale(const struct peft_config *config, const char *name, size_t rank, double *scale,
                quern_error *error);

#endif
