/* Quantization recipes, such as Q4_K_M, and views that quantize a checkpoint as it is read. */
#ifndef QUERN_MODEL_QUANTIZE_RECIPE_H
#define QUERN_MODEL_QUANTIZE_RECIPE_H

#include "formats/imatrix_file.h"
#include "model/checkpoint.h"

/* Chooses weights by parts of their names. With no parts, it admits all. */
struct weight_filter {
    const char *const *parts;
    size_t count;
    bool excludes; /* it admits the names that have none of the parts */
};

bool weight_filter_admits(const struct weight_filter *filter, const char *name);

struct recipe_options {
    const char *name; /* a type or recipe such as "Q8_0" or "q4_k_m" */
    bool allow_requantize;
    bool pure;         /* every matrix gets the recipe's main type */
    bool leave_output; /* output.weight stays as it is */
    bool converts;     /* a projector's rows that no block fits become F16, and do not stay */
    bool types_only;   /* to learn sizes: no weight is read, and none can be afterwards */
    /* These name types, or are NULL. The first also applies to a tied embedding. */
    const char *output_type, *embedding_type;
    /* Each is PATTERN=TYPE, with a regular expression to find in names. The first match counts. */
    const char *const *overrides;
    size_t override_count;
    /* If set, it takes the place of the recipe's rules, but not of the options above. */
    const struct weight_type *(*choose)(void *chooser, const struct tensor *tensor);
    void *chooser;
    const struct imatrix *imatrix; /* or NULL; not needed after the call */
    struct weight_filter measured; /* what the caller has left in the importance matrix */
    const quern_reporter *reporter;
};

/* Checks the names and patterns, as recipe_apply does, with no checkpoint. */
bool recipe_check(const struct recipe_options *options, quern_error *error);

/* Replaces each tensor whose type the recipe changes by a view, and sets general.file_type. Reading
 * a view fails at a weight that is not finite, or is too large for the new type. */
bool recipe_apply(struct checkpoint *checkpoint, const struct recipe_options *options,
                  quern_error *error);

/* Sets a folder's general.file_type, by the commonest type of its quantized weights if it has any.
 */
bool recipe_declare(struct checkpoint *checkpoint, const struct weight_type *unquantized,
                    quern_error *error);
/* The recipe that a checkpoint declares, or else the name of its commonest type. Static storage. */
const char *recipe_describe(const struct checkpoint *checkpoint);

#endif
