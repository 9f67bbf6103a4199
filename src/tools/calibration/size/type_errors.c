#include "tools/calibration/size/type_errors.h"

#include "tools/calibration/rounding.h"

#define SAMPLE_ROWS ((size_t)32)

/* From the smallest up. The newer types are left out, since many builds of llama.cpp lack them. */
const struct weight_type *candidate_type(size_t candidate, const struct tensor *tensor) {
    static const enum type_id ids[CANDIDATE_TYPES] = {
        TYPE_IQ1_S, TYPE_IQ1_M, TYPE_IQ2_XXS, TYPE_IQ2_XS, TYPE_IQ2_S,  TYPE_Q2_K, TYPE_IQ3_XXS,
        TYPE_IQ3_S, TYPE_Q3_K,  TYPE_MXFP4,   TYPE_IQ4_XS, TYPE_IQ4_NL, TYPE_Q4_0, TYPE_Q4_K,
        TYPE_Q4_1,  TYPE_Q5_0,  TYPE_Q5_K,    TYPE_Q5_1,   TYPE_Q6_K,   TYPE_Q8_0};
    const struct weight_type *type = type_by_id(ids[candidate]);
    return tensor->shape[0] % type->block_values ? NULL : type;
}

struct row_sample {
    const struct tensor *tensor, *probe;
    const struct factored_hessian *hessian; /* may be NULL */
    size_t first_row, row_step, rows;
    float *weights;
    double errors[CANDIDATE_TYPES + 1]; /* the last is the probe's */
};

static bool read_sample(const struct row_sample *sample, const struct tensor *tensor, float *values,
                        quern_error *error) {
    for (size_t i = 0; i < sample->rows; i++)
        if (!tensor_read_floats(tensor, sample->first_row + i * sample->row_step, 1,
                                values + i * tensor->shape[0], error))
            return false;
    return true;
}

static bool round_sample(const struct row_sample *sample, const struct weight_type *type,
                         float *values, quern_error *error) {
    size_t count = sample->rows * sample->tensor->shape[0];
    uint8_t *bytes = mem_alloc(type_bytes(type, count), 1, error);
    const struct rounding rounding = {
        .type = type, .hessian = sample->hessian, .weights = sample->weights, .rows = sample->rows};
    bool ok = bytes && (!sample->hessian || round_rows(&rounding, bytes, error));
    if (ok && !sample->hessian)
        type_encode(type, sample->weights, NULL, count, bytes);
    if (ok)
        type_decode(type, bytes, count, values);
    free(bytes);
    return ok;
}

/* The sum over rows of e'He, which is that of pivot x (Ue)^2. */
static bool sum_errors(const struct row_sample *sample, const float *values, double *sum,
                       quern_error *error) {
    const struct factored_hessian *hessian = sample->hessian;
    size_t columns = sample->tensor->shape[0];
    struct dense errors;
    if (!dense_new(&errors, columns, sample->rows, error))
        return false;
    for (size_t i = 0; i < columns; i++)
        for (size_t row = 0; row < sample->rows; row++) {
            size_t index = row * columns + (hessian ? hessian->columns[i] : i);
            dense_row(errors, i)[row] = sample->weights[index] - values[index];
        }
    for (size_t i = 0; i < columns; i++) {
        if (hessian)
            dense_multiply_add(NULL, dense_part(errors, i, 0, 1, sample->rows),
                               dense_part(hessian->factors, i, i + 1, 1, columns - i - 1),
                               dense_part(errors, i + 1, 0, columns - i - 1, sample->rows),
                               DENSE_WHOLE);
        for (const float *e = dense_row(errors, i); e < dense_row(errors, i) + sample->rows; e++)
            *sum += (hessian ? hessian->pivots[i] : 1.0) * *e * *e;
    }
    dense_free(&errors);
    return true;
}

static bool try_type(void *job, size_t candidate, int thread, quern_error *error) {
    (void)thread;
    struct row_sample *sample = job;
    const struct weight_type *type =
        candidate < CANDIDATE_TYPES ? candidate_type(candidate, sample->tensor) : NULL;
    if (!type && candidate < CANDIDATE_TYPES)
        return true;
    float *values = mem_alloc(sample->rows, sample->tensor->shape[0] * sizeof(float), error);
    bool ok = values &&
              (type ? round_sample(sample, type, values, error)
                    : read_sample(sample, sample->probe, values, error)) &&
              sum_errors(sample, values, &sample->errors[candidate], error);
    free(values);
    return ok;
}

/* The expert that gets the fewest inputs of those that get at least their share. */
static size_t typical_matrix(const struct site *site) {
    size_t total = 0, best = 0, best_count = SIZE_MAX;
    for (size_t i = 0; i < site->matrices; i++)
        total += site->hessians[i].count;
    for (size_t i = 0; i < site->matrices; i++)
        if (site->hessians[i].count * site->matrices >= total &&
            site->hessians[i].count < best_count)
            best_count = site->hessians[best = i].count;
    return best;
}

bool estimate_type_errors(struct pool *pool, const struct site *site, const struct tensor *tensor,
                          const struct tensor *probe, double ratios[CANDIDATE_TYPES],
                          quern_error *error) {
    size_t matrix = site ? typical_matrix(site) : 0;
    size_t rows = tensor_rows(tensor) / (site ? site->matrices : 1);
    struct factored_hessian factored = {0};
    struct row_sample sample = {.tensor = tensor,
                                .probe = probe,
                                .hessian = site ? &factored : NULL,
                                .first_row = matrix * rows,
                                .row_step = max_size(rows / SAMPLE_ROWS, 1),
                                .rows = min_size(rows, SAMPLE_ROWS)};
    /* Every type can be rounded in this order. */
    const struct column_grouping grouping = {.size = 32, .keeps_order = true};
    bool ok = (sample.weights = mem_alloc(sample.rows, tensor->shape[0] * sizeof(float), error)) &&
              read_sample(&sample, tensor, sample.weights, error) &&
              (!site || site_factor(site, matrix, pool, grouping, &factored, error)) &&
              pool_try(pool, try_type, &sample, CANDIDATE_TYPES + 1, error);
    double unit = sample.errors[CANDIDATE_TYPES];
    for (size_t i = 0; i < CANDIDATE_TYPES; i++)
        ratios[i] = unit > 0 ? sample.errors[i] / unit : sample.errors[i] > 0;
    free(sample.weights);
    factored_hessian_free(&factored);
    return ok;
}
