#include "model/quantize/recipe.h"

#include "base/memory.h"
#include "formats/gguf/scales.h"
#include "model/load/read_config.h"
#include "model/mtp/blocks.h"
#include "model/quantize/importance.h"
#include "model/quantize/projector_rules.h"
#include "model/quantize/recipe_rules.h"
#include "model/quantize/type_view.h"

#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#define FILE_TYPE_KEY "general.file_type"
#define VERSION_KEY "general.quantization_version"
#define QUANTIZATION_VERSION 2

struct override {
    pcre2_code *pattern;
    const struct weight_type *type;
    bool used;
};

/* The options with their names looked up, and what is worth a warning in the end. */
struct recipe_plan {
    const struct recipe_options *options;
    const struct quant_recipe *recipe;
    const struct weight_type *output_type, *embedding_type;
    struct override *overrides;
    const struct weight_type **overriding; /* for each tensor, or NULL */
    pcre2_match_data *match;
    size_t substituted, unweighted;
    const char *first_substituted, *first_unweighted, *first_unscalable;
    const struct weight_type *unguided; /* a type that needed an importance matrix */
};

bool weight_filter_admits(const struct weight_filter *filter, const char *name) {
    for (size_t i = 0; i < filter->count; i++)
        if (strstr(name, filter->parts[i]))
            return !filter->excludes;
    return filter->excludes || !filter->count;
}

/* Leaves *type alone if `name` is NULL. */
static bool find_writable_type(const char *name, const struct weight_type **type,
                               quern_error *error) {
    if (!name)
        return true;
    *type = type_by_name(name);
    if (!*type)
        return FAIL(error, "'%s' is not a weight type, such as Q4_K, Q8_0 or F16", name);
    return type_is_writable(*type) || FAIL(error, "%s can be read but not written", (*type)->name);
}

static bool parse_override(const char *text, struct override *override, quern_error *error) {
    const char *equals = strrchr(text, '=');
    if (!equals || equals == text)
        return FAIL(error, "a tensor type must be PATTERN=TYPE, not '%s'", text);
    int code;
    size_t offset;
    override->pattern = pcre2_compile((PCRE2_SPTR)text, (size_t)(equals - text), PCRE2_CASELESS,
                                      &code, &offset, NULL);
    if (!override->pattern && code == PCRE2_ERROR_HEAP_FAILED)
        return FAIL_FOR_MEMORY(error);
    if (!override->pattern) {
        PCRE2_UCHAR reason[128];
        pcre2_get_error_message(code, reason, sizeof reason);
        return FAIL(error, "bad pattern in '%s': %s", text, (const char *)reason);
    }
    return find_writable_type(equals + 1, &override->type, error);
}

/* Needs plan_free even after a failure. */
static bool plan_init(struct recipe_plan *plan, const struct recipe_options *options,
                      quern_error *error) {
    *plan =
        (struct recipe_plan){.options = options, .recipe = recipe_by_name(options->name, error)};
    if (!plan->recipe || !find_writable_type(options->output_type, &plan->output_type, error) ||
        !find_writable_type(options->embedding_type, &plan->embedding_type, error))
        return false;
    if (!options->override_count)
        return true; /* so that the check of a name cannot run out of memory */
    plan->overrides = mem_alloc(options->override_count, sizeof *plan->overrides, error);
    plan->match = pcre2_match_data_create(1, NULL);
    if (!plan->overrides || !plan->match)
        return FAIL_FOR_MEMORY(error);
    for (size_t i = 0; i < options->override_count; i++)
        if (!parse_override(options->overrides[i], &plan->overrides[i], error))
            return false;
    return true;
}

static void plan_free(struct recipe_plan *plan) {
    for (size_t i = 0; plan->overrides && i < plan->options->override_count; i++)
        pcre2_code_free(plan->overrides[i].pattern);
    free(plan->overrides);
    free((void *)plan->overriding);
    pcre2_match_data_free(plan->match);
}

static bool find_overriding_type(struct recipe_plan *plan, const char *name,
                                 const struct weight_type **type, quern_error *error) {
    for (size_t i = 0; !*type && i < plan->options->override_count; i++) {
        struct override *override = &plan->overrides[i];
        int result = pcre2_match(override->pattern, (PCRE2_SPTR)name, PCRE2_ZERO_TERMINATED, 0, 0,
                                 plan->match, NULL);
        if (result == PCRE2_ERROR_NOMEMORY)
            return FAIL_FOR_MEMORY(error);
        if (result >= 0) {
            override->used = true;
            *type = override->type;
        }
    }
    return true;
}

static bool match_overrides(struct recipe_plan *plan, const struct checkpoint *checkpoint,
                            quern_error *error) {
    plan->overriding =
        (const struct weight_type **)mem_alloc(checkpoint->tensor_count, sizeof(void *), error);
    bool ok = plan->overriding != NULL;
    for (size_t i = 0; ok && i < checkpoint->tensor_count; i++)
        ok = recipe_treatment(&checkpoint->tensors[i]) != TENSOR_BY_RECIPE ||
             find_overriding_type(plan, checkpoint->tensors[i].name, &plan->overriding[i], error);
    return ok;
}

static const struct weight_type *wanted_type(const struct recipe_plan *plan,
                                             const struct checkpoint *checkpoint,
                                             const struct tensor *tensor) {
    const struct weight_type *overriding = plan->overriding[tensor - checkpoint->tensors];
    if (plan->embedding_type && recipe_is_embedding(tensor))
        return plan->embedding_type;
    if (plan->output_type && recipe_is_output(checkpoint, tensor))
        return plan->output_type;
    if (overriding)
        return overriding;
    if (plan->options->pure)
        return type_by_id(plan->recipe->type);
    if (plan->options->choose)
        return plan->options->choose(plan->options->chooser, tensor);
    return recipe_choose(plan->recipe, checkpoint, tensor, plan->options->imatrix != NULL,
                         plan->overriding);
}

static const struct weight_type *fitting_type(struct recipe_plan *plan,
                                              const struct weight_type *wanted,
                                              const struct tensor *tensor) {
    const struct weight_type *type = recipe_fit_row(wanted, tensor->shape[0]);
    if (type != wanted && plan->substituted++ == 0)
        plan->first_substituted = tensor->name;
    if (type->id == TYPE_NVFP4 && type != tensor->type && !gguf_can_scale(tensor->name)) {
        plan->first_unscalable = plan->first_unscalable ? plan->first_unscalable : tensor->name;
        return type_by_id(TYPE_IQ4_NL);
    }
    return type;
}

/* A recipe's rules are for a language model's layers, so every matrix gets its main type. */
static const struct weight_type *projector_type(struct recipe_plan *plan,
                                                const struct checkpoint *checkpoint,
                                                const struct tensor *tensor) {
    const struct weight_type *main = type_by_id(plan->recipe->type);
    const struct weight_type *fixed = projector_fixed_type(checkpoint, tensor, main);
    if (fixed)
        return fixed;
    const struct weight_type *overriding = plan->overriding[tensor - checkpoint->tensors];
    const struct weight_type *wanted = overriding ? overriding : main;
    const struct weight_type *type = fitting_type(plan, wanted, tensor);
    return wanted->unpack && !type->unpack && !plan->options->converts ? tensor->type : type;
}

static const struct weight_type *final_type(struct recipe_plan *plan,
                                            const struct checkpoint *checkpoint,
                                            const struct tensor *tensor) {
    if (tensor->type->id == TYPE_I32)
        return tensor->type;
    if (checkpoint_is_projector(checkpoint))
        return projector_type(plan, checkpoint, tensor);
    enum tensor_treatment treatment = recipe_treatment(tensor);
    if (treatment == TENSOR_WIDENED || (treatment == TENSOR_KEPT && plan->recipe->type == TYPE_F32))
        return tensor->type->unpack ? tensor->type : type_by_id(TYPE_F32);
    if (treatment == TENSOR_KEPT ||
        (plan->options->leave_output && !strcmp(tensor->name, "output.weight")))
        return tensor->type;
    return fitting_type(plan, wanted_type(plan, checkpoint, tensor), tensor);
}

/* Only the model's own layers are normally measured, and a filter leaves gaps on purpose. */
static void note_if_unmeasured(struct recipe_plan *plan, const struct checkpoint *checkpoint,
                               const struct tensor *tensor) {
    const struct imatrix *imatrix = plan->options->imatrix;
    const char *name = tensor->name;
    if (imatrix && !strncmp(name, "blk.", 4) && !imatrix_find(imatrix, name) &&
        !plan->options->measured.count && !mtp_owns(checkpoint, tensor) && plan->unweighted++ == 0)
        plan->first_unweighted = name;
}

static bool retype(struct recipe_plan *plan, struct checkpoint *checkpoint, struct tensor *tensor,
                   quern_error *error) {
    const struct weight_type *type = final_type(plan, checkpoint, tensor);
    if (type == tensor->type)
        return true;
    /* Such a folder is often all that there is of a model. */
    if (tensor->from_quantized_folder)
        type_view_remove(tensor);
    else if (type->unpack && tensor->type->unpack && !plan->options->allow_requantize)
        return FAIL(error,
                    "tensor %s is already %s, and requantizing loses accuracy: start from F16 or "
                    "BF16 weights, or use quantize --allow-requantize",
                    tensor->name, tensor->type->name);
    if (plan->options->types_only) {
        tensor->type = type;
        return true;
    }
    const float *importance = NULL;
    if (type->unpack) {
        note_if_unmeasured(plan, checkpoint, tensor);
        if (!plan->options->imatrix && recipe_needs_importance(tensor, type))
            plan->unguided = type;
        /* The output matrix would otherwise borrow the last layer's measurements. */
        bool is_left_out = recipe_is_output(checkpoint, tensor) &&
                           !weight_filter_admits(&plan->options->measured, "output.weight");
        if (!importance_of(checkpoint, tensor, is_left_out ? NULL : plan->options->imatrix,
                           &importance, error))
            return false;
    }
    return type_view_install(checkpoint, tensor, type, importance, error);
}

static void warn_of_surprises(const struct recipe_plan *plan) {
    const struct recipe_options *options = plan->options;
    if (plan->substituted)
        report_warning(options->reporter,
                       "a larger type is used where rows are no whole number of blocks: for %zu of "
                       "the tensors, starting with %s",
                       plan->substituted, plan->first_substituted);
    if (plan->first_unscalable)
        report_warning(options->reporter,
                       "IQ4_NL is used for the tensors that cannot have the scale that NVFP4 "
                       "needs, starting with %s",
                       plan->first_unscalable);
    if (plan->unguided)
        report_warning(options->reporter,
                       "%s gives a poor model without measurements: use quantize with --calibrate "
                       "or --imatrix",
                       plan->unguided->name);
    if (plan->unweighted)
        report_warning(options->reporter,
                       "the importance matrix lacks %zu of the tensors, starting with %s",
                       plan->unweighted, plan->first_unweighted);
    for (size_t i = 0; i < options->override_count; i++)
        if (!plan->overrides[i].used)
            report_warning(options->reporter, "'%s' applies to no matrix", options->overrides[i]);
}

bool recipe_check(const struct recipe_options *options, quern_error *error) {
    struct recipe_plan plan;
    bool ok = plan_init(&plan, options, error);
    plan_free(&plan);
    return ok;
}

bool recipe_apply(struct checkpoint *checkpoint, const struct recipe_options *options,
                  quern_error *error) {
    struct recipe_plan plan;
    bool ok = plan_init(&plan, options, error) &&
              config_read_architecture(&checkpoint->meta, error) &&
              match_overrides(&plan, checkpoint, error);
    for (size_t i = 0; ok && i < checkpoint->tensor_count; i++)
        ok = retype(&plan, checkpoint, &checkpoint->tensors[i], error);
    ok = ok && meta_set_u32(&checkpoint->meta, FILE_TYPE_KEY, plan.recipe->file_type, error) &&
         meta_set_u32(&checkpoint->meta, VERSION_KEY, QUANTIZATION_VERSION, error);
    if (ok)
        warn_of_surprises(&plan);
    plan_free(&plan);
    return ok;
}

static size_t values_of_type(const struct checkpoint *checkpoint, const struct weight_type *type,
                             bool of_all) {
    size_t count = 0;
    for (size_t i = 0; i < checkpoint->tensor_count; i++)
        if (checkpoint->tensors[i].type == type &&
            (of_all || checkpoint->tensors[i].from_quantized_folder))
            count += tensor_values(&checkpoint->tensors[i]);
    return count;
}

/* Of all tensors, or else of those that a folder stores quantized. NULL if there are none. */
static const struct weight_type *commonest_type(const struct checkpoint *checkpoint, bool of_all) {
    const struct weight_type *commonest = NULL;
    for (size_t i = 0, max = 0; type_at(i); i++) {
        size_t count = values_of_type(checkpoint, type_at(i), of_all);
        commonest = count > max ? type_at(i) : commonest;
        max = max_size(count, max);
    }
    return commonest;
}

bool recipe_declare(struct checkpoint *checkpoint, const struct weight_type *unquantized,
                    quern_error *error) {
    const struct weight_type *type = commonest_type(checkpoint, false);
    return meta_set_u32(&checkpoint->meta, FILE_TYPE_KEY,
                        recipe_file_type_of(type ? type : unquantized), error) &&
           (!type || meta_set_u32(&checkpoint->meta, VERSION_KEY, QUANTIZATION_VERSION, error));
}

const char *recipe_describe(const struct checkpoint *checkpoint) {
    int64_t file_type = -1;
    meta_get_int(&checkpoint->meta, FILE_TYPE_KEY, &file_type, NULL);
    const char *name = recipe_file_type_name(file_type);
    const struct weight_type *commonest = name ? NULL : commonest_type(checkpoint, true);
    return name ? name : commonest ? commonest->name : "F32";
}
