#include "tools/calibration/text/chunks.h"

#include "engine/sampling/random.h"
#include "tokenizer/encoder.h"

#define MIN_TOKENS ((size_t)32)
/* One chunk is held out for each so many that are not, up to a number that gives a fair figure. */
#define HELD_OUT_RATIO ((size_t)8)
#define MAX_HELD_OUT ((size_t)8)
/* One token in so many is replaced by a random one. A short text leaves most of the vocabulary out,
 * and the weights that only rarer words use would otherwise seem not to matter. */
#define RANDOM_TOKEN_RATIO 10

static size_t held_out_for(size_t chunks) {
    return min_size(divide_up(chunks, HELD_OUT_RATIO), MAX_HELD_OUT);
}

size_t tokens_to_calibrate(size_t chunks, size_t size) {
    return max_size((chunks + held_out_for(chunks)) * size, MIN_TOKENS);
}

static size_t common_divisor(size_t a, size_t b) {
    return b ? common_divisor(b, a % b) : a;
}

/* Steps of the golden ratio spread any run of chunks evenly over the text. */
static bool take_chunks(struct corpus *to, const struct corpus *all, size_t first, size_t count,
                        const quern_tokenizer *tokenizer, quern_error *error) {
    size_t size = all->chunk_size, step = (size_t)(0.618 * (double)all->chunk_count);
    while (common_divisor(all->chunk_count, step) != 1)
        step++;
    *to = (struct corpus){.tokens = mem_alloc(count, size * sizeof(quern_token), error),
                          .chunk_size = size,
                          .chunk_count = count};
    for (size_t i = 0; to->tokens && i < count; i++) {
        memcpy(to->tokens + i * size, all->tokens + (first + i) * step % all->chunk_count * size,
               size * sizeof(quern_token));
        if (quern_tokenizer_adds_bos(tokenizer))
            to->tokens[i * size] = quern_token_bos(tokenizer);
    }
    return to->tokens != NULL;
}

static void mix_in_random_tokens(struct calibration *calibration,
                                 const struct vocabulary *vocabulary) {
    const struct corpus *text = &calibration->text;
    size_t choices = min_size((size_t)vocabulary->count, calibration->config.vocabulary);
    struct twister twister = {0};
    for (size_t i = 0; i < text->chunk_count * text->chunk_size; i++) {
        quern_token token = (quern_token)(twister_output(&twister, 1, 2 * i) % choices);
        if (twister_output(&twister, 1, 2 * i + 1) % RANDOM_TOKEN_RATIO == 0 &&
            vocabulary_is_text(vocabulary, token) &&
            vocabulary_is_text(vocabulary, text->tokens[i]))
            text->tokens[i] = token;
    }
}

static bool check_tokens(const struct calibration *calibration, const quern_token *tokens,
                         size_t count, quern_error *error) {
    for (size_t i = 0; i < count; i++)
        if ((size_t)tokens[i] >= calibration->config.vocabulary)
            return FAIL(error, "the token %d is outside the model's vocabulary of %zu", tokens[i],
                        calibration->config.vocabulary);
    return count >= MIN_TOKENS ||
           FAIL(error, "the calibration text has %zu tokens, and needs at least %zu", count,
                MIN_TOKENS);
}

static bool divide(struct calibration *calibration, const struct corpus *all, size_t chunks,
                   const quern_tokenizer *tokenizer, quern_error *error) {
    size_t kept = min_size(chunks, all->chunk_count - 1);
    while (kept + held_out_for(kept) > all->chunk_count)
        kept--;
    return take_chunks(&calibration->text, all, 0, kept, tokenizer, error) &&
           take_chunks(&calibration->held_out, all, kept, held_out_for(kept), tokenizer, error);
}

bool calibration_take_text(struct calibration *calibration, const struct buffer *text,
                           size_t chunks, size_t size, quern_error *error) {
    quern_tokenizer *tokenizer = tokenizer_new(&calibration->checkpoint->meta, NULL, NULL, error);
    struct corpus all = {0};
    size_t count = 0;
    bool ok = tokenizer &&
              quern_tokenize(tokenizer, text->data, text->size, QUERN_PARSE_SPECIAL, &all.tokens,
                             &count, error) &&
              check_tokens(calibration, all.tokens, count, error);
    if (ok) {
        all.chunk_size = min_size(size, count / 2);
        all.chunk_count = count / all.chunk_size;
        ok = divide(calibration, &all, chunks, tokenizer, error);
    }
    if (ok)
        mix_in_random_tokens(calibration, &tokenizer->vocabulary);
    size_t used = calibration->text.chunk_count * calibration->text.chunk_size;
    if (ok && 2 * used < chunks * size)
        report_warning(calibration->reporter,
                       "the text gives only %zu tokens to calibrate on; %zu would lose less", used,
                       chunks * size);
    free(all.tokens);
    quern_tokenizer_free(tokenizer);
    return ok;
}
