#include "tools/imatrix.h"

#include "engine/context.h"

#include <string.h>

/* A .dat file counts chunks in place of tokens, and this is their usual size. */
#define DAT_CHUNK_SIZE 512

/* Summed in double precision and in the order of the tokens, whatever the batches. */
struct activation_sums {
    char *name;
    size_t columns, experts;
    size_t *rows; /* for each expert */
    double *sums;
};

struct collector {
    struct activation_sums *tallies;
    size_t count, capacity;
    bool with_output, failed;
    quern_error *error;
};

static struct activation_sums *tally_for(struct collector *collector,
                                         const struct matrix_input *input) {
    const char *name = input->tensor_name;
    for (size_t i = 0; i < collector->count; i++)
        if (strcmp(collector->tallies[i].name, name) == 0)
            return &collector->tallies[i];
    quern_error *error = collector->error;
    if (!mem_reserve(&collector->tallies, &collector->capacity, collector->count + 1,
                     sizeof *collector->tallies, error))
        return NULL;
    struct activation_sums *tally = &collector->tallies[collector->count++];
    *tally = (struct activation_sums){
        .name = mem_copy_string(name, strlen(name), error),
        .columns = input->columns,
        .experts = input->experts,
        .rows = mem_alloc(input->experts, sizeof(size_t), error),
        .sums = mem_alloc(input->experts * input->columns, sizeof(double), error)};
    return tally->name && tally->rows && tally->sums ? tally : NULL;
}

static void collect(void *user, const struct matrix_input *input) {
    struct collector *collector = user;
    bool wanted = strncmp(input->tensor_name, "blk.", 4) == 0 ||
                  (collector->with_output && strcmp(input->tensor_name, "output.weight") == 0);
    if (!wanted || collector->failed)
        return;
    struct activation_sums *tally = tally_for(collector, input);
    collector->failed = !tally;
    if (!tally)
        return;
    size_t columns = input->columns;
    double *sums = tally->sums + input->expert * columns;
    tally->rows[input->expert] += input->row_count;
    for (const float *row = input->rows; row < input->rows + input->row_count * columns;
         row += columns)
        for (size_t i = 0; i < columns; i++)
            sums[i] += (double)row[i] * row[i];
}

static struct imatrix_entry *entry_for(struct imatrix *imatrix, const char *name, size_t columns,
                                       size_t matrices, quern_error *error) {
    struct imatrix_entry *entry = imatrix_find(imatrix, name);
    if (!entry)
        return imatrix_add(imatrix, name, columns, matrices, error);
    if (entry->columns == columns && entry->matrices == matrices)
        return entry;
    error_set(error, "the importance matrices are of different models: %s has %zu values and %zu",
              name, entry->columns * entry->matrices, columns * matrices);
    return NULL;
}

static bool add_tally(struct imatrix *imatrix, const struct activation_sums *tally,
                      quern_error *error) {
    struct imatrix_entry *entry =
        entry_for(imatrix, tally->name, tally->columns, tally->experts, error);
    if (!entry)
        return false;
    for (size_t i = 0; i < tally->experts * tally->columns; i++)
        entry->sums[i] += (float)tally->sums[i];
    for (size_t i = 0; i < tally->experts; i++)
        entry->counts[i] += (float)tally->rows[i];
    return true;
}

bool imatrix_measure(const struct perplexity_run *run, struct imatrix *imatrix,
                     struct moments *losses, quern_error *error) {
    struct collector collector = {.with_output = run->all_logits, .error = error};
    context_observe_inputs(run->context, collect, &collector);
    bool ok = perplexity_measure(run, losses, error) && !collector.failed;
    context_observe_inputs(run->context, NULL, NULL);
    for (size_t i = 0; i < collector.count; i++) {
        ok = ok && add_tally(imatrix, &collector.tallies[i], error);
        free(collector.tallies[i].name);
        free(collector.tallies[i].rows);
        free(collector.tallies[i].sums);
    }
    free(collector.tallies);
    imatrix->chunk_count += (uint32_t)run->corpus->chunk_count;
    imatrix->chunk_size = (uint32_t)run->corpus->chunk_size;
    return ok;
}

static bool add_entry(struct imatrix *imatrix, const struct imatrix_entry *other, float weight,
                      quern_error *error) {
    struct imatrix_entry *entry =
        entry_for(imatrix, other->name, other->columns, other->matrices, error);
    if (!entry)
        return false;
    for (size_t i = 0; i < other->matrices * other->columns; i++)
        entry->sums[i] += weight * other->sums[i];
    for (size_t i = 0; i < other->matrices; i++)
        entry->counts[i] += weight * other->counts[i];
    return true;
}

bool imatrix_merge_file(struct imatrix *imatrix, const char *path, quern_error *error) {
    struct imatrix other = {0};
    bool ok = imatrix_read(path, &other, error);
    for (size_t i = 0; ok && i < other.count; i++)
        ok = add_entry(imatrix, &other.entries[i], other.chunk_size ? 1 : DAT_CHUNK_SIZE, error) ||
             FAIL_IN(error, "%s", path);
    imatrix->chunk_count += other.chunk_count;
    imatrix->chunk_size = other.chunk_size ? other.chunk_size : DAT_CHUNK_SIZE;
    if (!imatrix->dataset) {
        imatrix->dataset = other.dataset;
        other.dataset = NULL;
    }
    imatrix_free(&other);
    return ok;
}
