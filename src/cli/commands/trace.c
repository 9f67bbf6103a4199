#include "base/bytes.h"
#include "cli/options/groups.h"
#include "cli/terminal/piped_input.h"
#include "engine/context.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#define DEFAULT_PROMPT "The quick brown fox jumps over the lazy dog."
#define FNV_BASIS UINT64_C(0xcbf29ce484222325)
#define FNV_PRIME UINT64_C(0x100000001b3)

struct trace_settings {
    struct source_settings model;
    struct context_settings context;
    struct prompt_settings prompt;
};

static const struct option options[] = {{GROUP(prompt_options, struct trace_settings, prompt)},
                                        {GROUP(model_options, struct trace_settings, model)},
                                        {GROUP(context_options, struct trace_settings, context)},
                                        {.group = idle_options},
                                        {0}};

/* Of one stage's values for all tokens in order, so that batches make no difference. */
struct digest {
    uint64_t checksum; /* FNV-1a of the values' little-endian bytes */
    float min, max;
    size_t count;
};

static uint64_t checksum_word(uint64_t checksum, uint32_t word) {
    for (int shift = 0; shift < 32; shift += 8)
        checksum = (checksum ^ (word >> shift & 0xff)) * FNV_PRIME;
    return checksum;
}

/* Processors make different NaNs, so all count as one, which then stays in the range. */
static void digest_add(struct digest *digest, const float *values, size_t count) {
    struct digest sum =
        digest->count ? *digest : (struct digest){FNV_BASIS, INFINITY, -INFINITY, 0};
    for (size_t i = 0; i < count; i++) {
        float value = isnan(values[i]) ? NAN : values[i];
        sum.checksum = checksum_word(sum.checksum, float_to_bits(value));
        sum.min = value < sum.min || isnan(value) ? value : sum.min;
        sum.max = value > sum.max || isnan(value) ? value : sum.max;
    }
    sum.count += count;
    *digest = sum;
}

/* The digests are of the embedding, of each layer, and of the logits. */
static void observe(void *digests, int32_t layer, const float *rows, size_t row_count,
                    size_t width) {
    digest_add((struct digest *)digests + layer + 1, rows, row_count * width);
}

static void print_digests(const struct digest *digests, int32_t layers) {
    for (int32_t i = 0; i < layers + 2 && digests[i].count; i++) {
        if (i == 0 || i == layers + 1)
            printf("%-10s", i == 0 ? "embedding" : "logits");
        else
            printf("layer %-4d", (int)i - 1);
        printf(" %016" PRIx64 "  min %-15.9g max %.9g\n", digests[i].checksum, digests[i].min,
               digests[i].max);
    }
}

static bool trace(quern_model *model, quern_context_options setup, const quern_token *tokens,
                  size_t count, quern_error *error) {
    uint64_t checksum = FNV_BASIS;
    for (size_t i = 0; i < count; i++)
        checksum = checksum_word(checksum, (uint32_t)tokens[i]);
    printf("%-10s %016" PRIx64 "  count %zu\n", "tokens", checksum, count);

    const quern_model_info *info = quern_model_describe(model);
    struct digest *digests = mem_alloc((size_t)info->layers + 2, sizeof *digests, error);
    if (!digests)
        return false;
    setup.observer = observe;
    setup.observer_user = digests;
    quern_context *context = quern_context_new(model, &setup, error);
    quern_sequence *sequence = context ? quern_sequence_new(context, error) : NULL;
    bool ok = sequence && flush_results(error) &&
              (count <= (size_t)quern_context_limit(context) ||
               FAIL(error, "the prompt's %zu tokens exceed the available context size of %d (-c)",
                    count, quern_context_limit(context)));
    for (size_t done = 0; ok && done < count;) {
        size_t rows = min_size(count - done, context->micro_batch);
        ok = quern_step(context, &(quern_input){sequence, tokens + done, rows, rows}, 1, error);
        for (size_t row = 0; ok && row < rows; row++)
            observe(digests, info->layers, quern_logits(context, row), 1, (size_t)info->vocabulary);
        done += rows;
        report_progress(&terminal_reporter, "tracing", ok ? done : count, count);
    }
    print_digests(digests, info->layers); /* after a failure they show where it began */
    quern_sequence_free(sequence);
    quern_context_free(context);
    free(digests);
    return ok;
}

static enum status run(void *argument, quern_error *error) {
    struct trace_settings *settings = argument;
    if (!has_prompt(&settings->prompt))
        settings->prompt.text = DEFAULT_PROMPT;
    struct model_opening opening = opening_for(&settings->context);
    opening.logit_rows = SIZE_MAX;
    opening.request.may_cut_context = !settings->model.options.memory_bytes;
    struct buffer text = {0};
    quern_model *model = NULL;
    quern_token *tokens = NULL;
    size_t count = 0;
    bool ok = read_prompt(&settings->prompt, false, &text, error) &&
              (model = open_language_model(&settings->model, opening, error)) &&
              quern_tokenize(quern_model_tokenizer(model), text.data, text.size,
                             QUERN_ADD_SPECIAL | QUERN_PARSE_SPECIAL, &tokens, &count, error) &&
              (count > 0 || FAIL(error, "the prompt is empty")) &&
              trace(model, context_options_of(&settings->context), tokens, count, error);
    if (ok)
        warn_of_unread_input();
    quern_free(tokens);
    quern_model_free(model);
    buffer_free(&text);
    return status_of(ok);
}

COMMAND(trace, NULL, "print a checksum and range for each layer, to compare machines with diff");
