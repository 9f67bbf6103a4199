/* paged MODEL [quant=TYPE] [lora=ADAPTER]
 * Loads the model whole, and then within each of several limits down to the least, with varying
 * threads and micro-batches. For each, prints a line of JSON with the plan, the counts, and digests
 * of the weights and of the results of a prompt and of some single tokens after it. */
#include "base/bytes.h"
#include "engine/context.h"
#include "model/identity.h"
#include "quern_adapter.h"

#include <inttypes.h>

enum { PROMPT_TOKENS = 24, TOKENS = 28 };

static quern_error error;

static void check(bool ok) {
    if (ok)
        return;
    fprintf(stderr, "%s\n", error.message);
    exit(1);
}

static const char *option(char **argv, const char *prefix) {
    for (argv += 2; *argv; argv++)
        if (starts_with(*argv, prefix))
            return *argv + strlen(prefix);
    return NULL;
}

static uint64_t digest_results(quern_model *model, const char *lora, int32_t micro_batch) {
    quern_context *context = quern_context_new(
        model, &(quern_context_options){.context = 64, .micro_batch = micro_batch}, &error);
    quern_sequence *sequence = context ? quern_sequence_new(context, &error) : NULL;
    quern_adapter *adapter = lora ? quern_adapter_open(model, lora, NULL, &error) : NULL;
    check(sequence && (!lora || adapter) && quern_sequence_set_adapter(sequence, adapter, &error));
    quern_token tokens[TOKENS];
    for (size_t i = 0; i < TOKENS; i++)
        tokens[i] = (quern_token)(mix_number(0, i) % model->config.vocabulary);
    bool is_encoder = model->config.is_encoder;
    enum forward_result result = is_encoder ? RESULT_STATES : RESULT_LOGITS;
    uint64_t digest = 0;
    for (size_t first = 0, count = PROMPT_TOKENS; first < (is_encoder ? 1 : TOKENS);
         first += count, count = 1) {
        /* The last layer routes only the rows that are wanted. */
        size_t rows = min_size(count, 3);
        check(context_step(context, &(quern_input){sequence, tokens + first, count, rows}, 1,
                           result, false, &error));
        for (size_t row = 0; row < rows; row++)
            for (size_t i = 0; i < forward_result_width(&model->config, result); i++)
                digest = mix_number(digest, float_to_bits(quern_logits(context, row)[i]));
    }
    quern_adapter_free(adapter);
    quern_sequence_free(sequence);
    quern_context_free(context);
    return digest;
}

static struct paging_plan try_limit(char **argv, uint64_t limit, int32_t threads,
                                    int32_t micro_batch) {
    quern_model_options options = {.quant = option(argv, "quant="), .threads = threads};
    struct checkpoint *checkpoint = model_open_checkpoint(argv[1], &options, &error);
    quern_model *model = checkpoint ? model_load_within(checkpoint, &options, limit, &error) : NULL;
    checkpoint_free(checkpoint);
    uint64_t weights = 0;
    check(model && weights_digest(model, &model->weights[HOST], &weights, &error));
    uint64_t results = digest_results(model, option(argv, "lora="), micro_batch);
    struct paging_plan plan = model->paging;
    struct paging_counts counts = model_paging_counts(model);
    printf("{\"limit\": %" PRIu64 ", \"bytes\": %" PRIu64 ", \"experts\": %" PRIu64
           ", \"streamed\": %" PRIu64 ", \"read\": %" PRIu64 ", \"misses\": %" PRIu64
           ", \"weights\": %" PRIu64 ", \"results\": %" PRIu64 "}\n",
           limit, plan.bytes, plan.expert_bytes, plan.streamed_bytes, counts.read_bytes,
           counts.misses, weights, results);
    model_free(model);
    return plan;
}

int main(int argc, char **argv) {
    if (argc < 2)
        return 2;
    struct paging_plan plan = try_limit(argv, 0, 1, 0);
    try_limit(argv, plan.whole_bytes - 1, 1, 0);
    try_limit(argv, (plan.dense_bytes + plan.whole_bytes) / 2, 3, 7);
    try_limit(argv, plan.dense_bytes, 2, 0);
    try_limit(argv, (plan.least_bytes + plan.dense_bytes) / 2, 2, 10);
    try_limit(argv, plan.least_bytes, 1, 0);
    return 0;
}
