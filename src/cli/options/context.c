#include "cli/options/groups.h"

#include "cli/args/words.h"
#include "engine/context.h"

#define CONTEXT(field) FIELD(struct context_settings, field)

bool set_cache_type(const struct option *option, const char *text, void *field,
                    quern_error *error) {
    if (words_contain("bf16 f8_e4m3 q4_0 q4_1 iq4_nl q5_0 q5_1", text)) {
        print_warning("there is no %s cache: i16 is used instead", text);
        text = "i16";
    }
    if (!words_contain(CACHE_TYPES, text))
        return FAIL(error, "'%s' is not i16, q8_0, f16 or f32", text);
    return set_text(option, text, field, error);
}

const struct option cache_options[] = {
    {OPTION("-b --batch-size", "N", "an upper limit on -ub"), CONTEXT(batch), .initial = "2048",
     .min = 1, .variables = "BATCH"},
    {OPTION("-ub --ubatch-size", "N",
            "tokens that pass through the layers together: 512, or what suits a tight memory"),
     CONTEXT(options.micro_batch), .min = 1, .variables = "UBATCH"},
    {OPTION("-ctk --cache-type-k", "TYPE", "i16, q8_0, f16 or f32, for the cache's keys"),
     FIELD_SET_BY(set_cache_type, struct context_settings, options.key_type), .initial = "i16",
     .variables = "CACHE_TYPE_K"},
    {OPTION("-ctv --cache-type-v", "TYPE", "i16, q8_0, f16 or f32, for the cache's values"),
     FIELD_SET_BY(set_cache_type, struct context_settings, options.value_type), .initial = "i16",
     .variables = "CACHE_TYPE_V"},
    {INSTEAD("--context-shift", NULL, "generation stops when the context is full"),
     .negations = "--no-context-shift", .variables = "CONTEXT_SHIFT"},
    {0}};

const struct option context_options[] = {
    {OPTION("-c --ctx-size", "N", "the most tokens in a sequence; 0 for the model's own"),
     CONTEXT(options.context), .initial = "0", .variables = "CTX_SIZE"},
    {.group = cache_options},
    {0}};

quern_context_options context_options_of(const struct context_settings *settings) {
    quern_context_options options = settings->options;
    if ((options.micro_batch ? options.micro_batch : DEFAULT_MICRO_BATCH) > settings->batch)
        options.micro_batch = settings->batch;
    return options;
}

struct model_opening opening_for(const struct context_settings *settings) {
    return (struct model_opening){.request = {.context = context_options_of(settings),
                                              .max_micro_batch = (size_t)settings->batch}};
}

void warn_of_long_context(const struct source_settings *settings, const quern_model *model,
                          const quern_context *context, int32_t asked) {
    int32_t own = quern_model_describe(model)->context;
    size_t limit = context_limit(&model->config, &(quern_context_options){.context = asked});
    if ((size_t)asked > limit)
        print_warning("-c %d is cut to %zu: the model has no more positions", asked, limit);
    else if (asked > own && quern_context_limit(context) > own && settings->options.rope_scale == 0)
        print_warning("-c %d exceeds the model's own context: expect worse results past %d tokens",
                      asked, own);
}
