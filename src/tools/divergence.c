/* A base file holds "_logits_", the chunk size, the vocabulary and the chunk count, the tokens,
 * and a record for each scored position: a scale, a floor, and a 16-bit code for each token,
 * whose log-probability is scale * code + floor. */
#include "tools/divergence.h"

#include "backend/cpu/softmax.h"
#include "base/bytes.h"

#define MAGIC "_logits_"
#define LOG_RANGE 16.0f      /* tokens that are less likely than e^-16 do not count */
#define MAX_LOG_RANGE 256.0f /* a wider range would make the codes too coarse */
#define MARGIN 0.125f        /* more than a step of the codes, in any range */

enum { MAGIC_BYTES = 8, HEADER_BYTES = 20, CODES_OFFSET = 8 };

static size_t record_bytes(size_t vocabulary) {
    return CODES_OFFSET + 2 * round_up(vocabulary, 2);
}

static bool has_magic(const struct input_file *file) {
    char magic[MAGIC_BYTES];
    return input_read(file, 0, magic, sizeof magic, NULL) && !memcmp(magic, MAGIC, sizeof magic);
}

/* Writing */

/* The option that names a base file is easily taken to want the base model. */
static bool check_replaceable(const char *path, quern_error *error) {
    struct input_file file = {0};
    if (path_exists(path) && !input_open(&file, path, error))
        return false;
    bool is_other = file.size > 0 && !has_magic(&file);
    input_close(&file);
    return !is_other ||
           FAIL(error, "%s is not a KL base file, and will not be replaced by one", path);
}

static bool write_word(struct output_file *file, size_t value, quern_error *error) {
    uint8_t bytes[4];
    store_le32(bytes, (uint32_t)value);
    return output_write(file, bytes, sizeof bytes, error);
}

bool base_writer_open(struct base_writer *writer, const char *path, const struct corpus *corpus,
                      size_t vocabulary, quern_error *error) {
    bool ok = check_replaceable(path, error) && (writer->file = output_open(path, error)) &&
              (writer->record = mem_alloc(1, record_bytes(vocabulary), error)) &&
              output_write(writer->file, MAGIC, MAGIC_BYTES, error) &&
              write_word(writer->file, corpus->chunk_size, error) &&
              write_word(writer->file, vocabulary, error) &&
              write_word(writer->file, corpus->chunk_count, error);
    for (size_t i = 0; ok && i < corpus->chunk_count * corpus->chunk_size; i++)
        ok = write_word(writer->file, (size_t)corpus->tokens[i], error);
    return ok;
}

/* The logit of code 0, which also stands for every lower one. The range reaches below the token
 * that came, however unlikely, since the base's perplexity is read from that token's code. */
static float lowest_coded(const struct prediction *prediction) {
    float lowest = prediction->max_logit, bottom = lowest - LOG_RANGE;
    float below_actual = prediction->logits[prediction->actual] - MARGIN;
    if (below_actual < bottom + MARGIN)
        return fmaxf(fminf(below_actual, bottom), prediction->max_logit - MAX_LOG_RANGE);
    for (size_t i = 0; i < prediction->vocabulary && lowest > bottom; i++)
        lowest = fminf(lowest, prediction->logits[i]);
    return fmaxf(lowest, bottom);
}

bool base_writer_add(struct base_writer *writer, const struct prediction *prediction,
                     quern_error *error) {
    float lowest = lowest_coded(prediction), scale = (prediction->max_logit - lowest) / UINT16_MAX;
    float per_unit = scale > 0x1p-100f ? 1 / scale : 0;
    store_le32(writer->record, float_to_bits(scale));
    store_le32(writer->record + 4, float_to_bits((float)(lowest - prediction->log_total)));
    const float *logits = prediction->logits;
    uint8_t *codes = writer->record + CODES_OFFSET;
    for (size_t i = 0, count = prediction->vocabulary; i < count; i++) {
        float logit = logits[i] > lowest ? logits[i] : lowest;
        store_le16(codes + 2 * i, (uint16_t)((logit - lowest) * per_unit + 0.5f));
    }
    return output_write(writer->file, writer->record, record_bytes(prediction->vocabulary), error);
}

bool base_writer_commit(struct base_writer *writer, quern_error *error) {
    return output_commit(writer->file, error);
}

void base_writer_close(struct base_writer *writer) {
    output_close(writer->file);
    free(writer->record);
}

/* Comparing */

static bool read_header(const struct input_file *file, size_t vocabulary, struct corpus *corpus,
                        quern_error *error) {
    uint8_t header[HEADER_BYTES];
    if (!has_magic(file))
        return FAIL(error, "not a KL base file; to write one, run the base model with "
                           "--kl-divergence-base but without --kl-divergence");
    if (!input_read(file, 0, header, sizeof header, NULL))
        return FAIL(error, "the file is cut short, in its header");
    corpus->chunk_size = load_le32(header + 8);
    corpus->chunk_count = load_le32(header + 16);
    size_t base_vocabulary = load_le32(header + 12);
    if (base_vocabulary != vocabulary)
        return FAIL(error, "the base model has a vocabulary of %zu tokens, and this model of %zu",
                    base_vocabulary, vocabulary);
    if (corpus->chunk_size < CORPUS_MIN_CHUNK || corpus->chunk_size > INT32_MAX ||
        corpus->chunk_count == 0)
        return FAIL(error, "the file is damaged: it claims %zu chunks of %zu tokens",
                    corpus->chunk_count, corpus->chunk_size);
    uint64_t chunk_bytes = 4 * (uint64_t)corpus->chunk_size +
                           (uint64_t)corpus_scored_per_chunk(corpus) * record_bytes(vocabulary);
    return (file->size - HEADER_BYTES) / chunk_bytes >= corpus->chunk_count ||
           FAIL(error, "the file is cut short: it is too small for its %zu chunks",
                corpus->chunk_count);
}

int32_t comparison_chunk_size(const char *path) {
    struct input_file file;
    struct corpus corpus = {0};
    uint8_t header[HEADER_BYTES];
    bool ok = input_open(&file, path, NULL) && input_read(&file, 0, header, sizeof header, NULL) &&
              read_header(&file, load_le32(header + 12), &corpus, NULL);
    input_close(&file);
    return ok ? (int32_t)corpus.chunk_size : 0;
}

static bool read_tokens(const struct input_file *file, size_t vocabulary, struct corpus *corpus,
                        quern_error *error) {
    size_t count = corpus->chunk_count * corpus->chunk_size;
    if (!(corpus->tokens = mem_alloc(count, sizeof *corpus->tokens, error)) ||
        !input_read(file, HEADER_BYTES, corpus->tokens, count * sizeof *corpus->tokens, error))
        return false;
    for (size_t i = 0; i < count; i++) {
        uint32_t token = load_le32(&corpus->tokens[i]);
        if (token >= vocabulary)
            return FAIL(error, "the file is damaged: token %zu is outside the vocabulary", i);
        corpus->tokens[i] = (quern_token)token;
    }
    return true;
}

bool comparison_open(struct comparison *comparison, const char *path, size_t vocabulary,
                     struct corpus *corpus, quern_error *error) {
    if (!input_open(&comparison->file, path, error))
        return false;
    if (!read_header(&comparison->file, vocabulary, corpus, error) ||
        !read_tokens(&comparison->file, vocabulary, corpus, error))
        return FAIL_IN(error, "%s", path);
    comparison->offset = HEADER_BYTES + 4 * (uint64_t)corpus->chunk_count * corpus->chunk_size;
    size_t positions = corpus->chunk_count * corpus_scored_per_chunk(corpus);
    return (comparison->record = mem_alloc(1, record_bytes(vocabulary), error)) &&
           (comparison->divergences = mem_alloc(positions, sizeof(float), error)) &&
           (comparison->changes = mem_alloc(positions, sizeof(float), error)) &&
           (comparison->base_logs = mem_alloc(vocabulary, sizeof(float), error)) &&
           (comparison->logits = mem_alloc(vocabulary, sizeof(float), error)) &&
           (comparison->probabilities = mem_alloc(vocabulary, sizeof(float), error));
}

struct logits_record {
    float scale, floor;
    const uint8_t *codes;
};

static bool read_record(struct comparison *comparison, size_t vocabulary,
                        struct logits_record *record, quern_error *error) {
    uint8_t *bytes = comparison->record;
    if (!input_read(&comparison->file, comparison->offset, bytes, record_bytes(vocabulary), error))
        return false;
    comparison->offset += record_bytes(vocabulary);
    *record = (struct logits_record){float_from_bits(load_le32(bytes)),
                                     float_from_bits(load_le32(bytes + 4)), bytes + CODES_OFFSET};
    /* The likeliest token's probability is at most 1, and at least an even share. */
    float top = record->scale * UINT16_MAX + record->floor;
    bool sound = record->scale >= 0 && top < 0.01f && top > -2 * LOG_RANGE && record->floor != 0;
    return sound || FAIL(error, "%s: the file is damaged: position %.0f holds no probabilities",
                         comparison->file.path, comparison->divergence.count);
}

static float log_probability(struct logits_record record, size_t token) {
    return record.scale * (float)load_le16(record.codes + 2 * token) + record.floor;
}

/* Whether the token lies below the record's range, so that the floor is only a bound on it. */
static bool is_clipped(struct logits_record record, size_t token) {
    return load_le16(record.codes + 2 * token) == 0 &&
           record.scale * UINT16_MAX > LOG_RANGE - MARGIN;
}

/* Gathers the few tokens that count, since only they need an exponential. */
static double divergence_from(struct comparison *comparison, struct logits_record base,
                              const struct prediction *prediction, bool *same_top) {
    size_t count = 0;
    float top_log = -INFINITY, log_at_own_top = -INFINITY;
    for (size_t token = 0; token < prediction->vocabulary; token++) {
        float base_log = log_probability(base, token);
        comparison->base_logs[count] = base_log;
        comparison->logits[count] = prediction->logits[token];
        count += base_log > -LOG_RANGE;
        if (base_log > top_log)
            top_log = base_log;
        if (prediction->logits[token] == prediction->max_logit && base_log > log_at_own_top)
            log_at_own_top = base_log;
    }
    *same_top = log_at_own_top == top_log; /* rounding can give the top code to several tokens */
    exp_shifted(comparison->base_logs, count, 0, comparison->probabilities);
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += comparison->probabilities[i] *
               (comparison->base_logs[i] - (comparison->logits[i] - prediction->log_total));
    return sum;
}

bool comparison_add(struct comparison *comparison, const struct prediction *prediction,
                    quern_error *error) {
    struct logits_record base;
    if (!read_record(comparison, prediction->vocabulary, &base, error))
        return false;
    bool same_top;
    size_t position = (size_t)comparison->divergence.count;
    double divergence = divergence_from(comparison, base, prediction, &same_top);
    double loss = prediction_loss(prediction);
    double base_loss = -log_probability(base, (size_t)prediction->actual);
    if (is_clipped(base, (size_t)prediction->actual)) {
        /* Of the losses that the base may have had, take the nearest to this model's. */
        base_loss = fmax(base_loss, loss);
        comparison->clipped++;
    }
    double change = portable_exp(-loss) - portable_exp(-base_loss);
    comparison->divergences[position] = (float)divergence;
    comparison->changes[position] = (float)change;
    moments_add(&comparison->base_loss, base_loss);
    moments_add(&comparison->extra_loss, loss - base_loss);
    moments_add(&comparison->divergence, divergence);
    moments_add(&comparison->change, change);
    moments_add(&comparison->squared_change, change * change);
    moments_add(&comparison->same_top, same_top);
    return true;
}

void comparison_sort(struct comparison *comparison) {
    size_t count = (size_t)comparison->divergence.count;
    qsort(comparison->divergences, count, sizeof(float), compare_floats);
    qsort(comparison->changes, count, sizeof(float), compare_floats);
}

void comparison_close(struct comparison *comparison) {
    input_close(&comparison->file);
    free(comparison->record);
    free(comparison->divergences);
    free(comparison->changes);
    free(comparison->base_logs);
    free(comparison->logits);
    free(comparison->probabilities);
}

double percentile(const float *sorted, size_t count, double fraction) {
    double place = fraction * (double)(count - 1);
    size_t below = (size_t)place, above = min_size(below + 1, count - 1);
    return sorted[below] + (place - (double)below) * (sorted[above] - sorted[below]);
}
