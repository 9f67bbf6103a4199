/* The sampling settings under llama.cpp's names, and those that a model recommends. */
#ifndef QUERN_MODEL_LOAD_SAMPLING_H
#define QUERN_MODEL_LOAD_SAMPLING_H

#include "formats/metadata.h"
#include "quern.h"

#define USUAL_DRY_BASE 1.75f

/* A number in quern_sampler_options. */
struct sampling_setting {
    const char *name;  /* in a request */
    const char *key;   /* after "general.sampling.", if that is not the name */
    const char *title; /* in a message */
    size_t offset;
    bool is_count;
    float initial, min, max; /* a max of 0 is the type's */
};

/* Ends with a row that has no name. */
extern const struct sampling_setting sampling_table[];

double sampling_get(const quern_sampler_options *options, const struct sampling_setting *setting);
/* Takes a value as llama.cpp means it. */
void sampling_set(quern_sampler_options *options, const struct sampling_setting *setting,
                  double value);
/* Checks all but the biases and the breakers. */
bool sampling_check(const quern_sampler_options *options, quern_error *error);

/* llama.cpp's defaults, replaced by the general.sampling keys. A key that cannot be used is warned
 * of, since the model can still run. */
quern_sampler_options sampling_read(const struct metadata *meta, const quern_reporter *reporter);

/* These give the default where the options leave it out. */
const char *sampling_order(const quern_sampler_options *options);
const char *const *sampling_breakers(const quern_sampler_options *options);

/* llama.cpp names a stage by a word, such as top_k, or by a letter, such as k. */
#define NO_SAMPLERS "-"
#define USUAL_SAMPLERS "penalties;dry;top_n_sigma;top_k;typ_p;top_p;min_p;xtc;temperature"
#define SAMPLER_NAMES USUAL_SAMPLERS ";infill"

/* NULL for another letter. */
const char *sampler_name(char letter);
void sampler_order_clear(quern_sampler_options *options);
/* These append to the order. They leave out a stage that Quern lacks or has no room for, and then
 * return false. Names are parted by semicolons. */
bool sampler_order_add_letters(quern_sampler_options *options, const char *letters);
bool sampler_order_add_names(quern_sampler_options *options, const char *names);

#endif
