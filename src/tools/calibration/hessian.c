#include "tools/calibration/hessian.h"

#include "base/memory.h"
#include "quant/floats.h"

/* Damping adds a share of each diagonal entry to itself. The share grows as inputs get few, until
 * only the diagonal counts, as with an importance matrix. */
#define DAMPING 0.01f
#define DAMPING_FOR_FEW 4.0f /* times columns / inputs */
/* The diagonal in turn tends to its mean, of which that share is taken too: a part of the mean, and
 * more where inputs are few, as if there had been so many others. */
#define MEAN_PART 0.1f
#define PRIOR_INPUTS 32.0f

bool hessian_add(struct hessian *hessian, struct pool *pool, struct dense inputs,
                 struct dense drifts, quern_error *error) {
    size_t columns = hessian->columns;
    struct dense turned, *drift = &hessian->drifts[hessian->calls++ % 2];
    if ((!hessian->sums.data && !dense_new(&hessian->sums, columns, columns, error)) ||
        (drifts.data && !drift->data && !dense_new(drift, columns, drifts.columns, error)) ||
        !dense_new(&turned, columns, inputs.rows, error))
        return false;
    dense_transpose(pool, turned, inputs, 1);
    dense_multiply_add(pool, hessian->sums, turned, inputs, DENSE_UPPER);
    if (drifts.data)
        dense_multiply_add(pool, *drift, turned, drifts, DENSE_WHOLE);
    hessian->count += inputs.rows;
    dense_free(&turned);
    return true;
}

static bool add_kept(struct hessian *hessian, struct pool *pool, quern_error *error) {
    struct dense kept = dense_over(hessian->kept, hessian->kept_count, hessian->columns);
    hessian->count -= kept.rows;
    hessian->kept_count = 0;
    return !kept.rows || hessian_add(hessian, pool, kept, (struct dense){0}, error);
}

bool hessian_keep(struct hessian *hessian, struct pool *pool, struct dense inputs,
                  quern_error *error) {
    size_t columns = hessian->columns;
    if (!mem_reserve(&hessian->kept, &hessian->kept_capacity, hessian->kept_count + inputs.rows,
                     columns * sizeof(float), error))
        return false;
    for (size_t row = 0; row < inputs.rows; row++)
        memcpy(hessian->kept + hessian->kept_count++ * columns, dense_row(inputs, row),
               columns * sizeof(float));
    hessian->count += inputs.rows;
    return hessian->kept_count < columns || add_kept(hessian, pool, error);
}

void hessian_free(struct hessian *hessian) {
    dense_free(&hessian->sums);
    dense_free(&hessian->drifts[0]);
    dense_free(&hessian->drifts[1]);
    free(hessian->kept);
    *hessian = (struct hessian){.columns = hessian->columns};
}

struct ranked_column {
    float group_energy, energy;
    uint32_t group, column;
};

static int compare_columns(const void *first, const void *second) {
    const struct ranked_column *a = first, *b = second;
    if (a->group != b->group && a->group_energy != b->group_energy)
        return a->group_energy < b->group_energy ? -1 : 1;
    if (a->group == b->group && a->energy != b->energy)
        return a->energy < b->energy ? -1 : 1;
    return a->column > b->column ? -1 : 1;
}

/* Columns with large inputs are rounded first, while many others are left to make up for them. */
static bool order_columns(const float *diagonal, size_t count, struct factored_hessian *factored,
                          quern_error *error) {
    struct column_grouping grouping = factored->grouping;
    struct ranked_column *ranked = mem_alloc(count, sizeof *ranked, error);
    if (!ranked)
        return false;
    for (size_t first = 0; first < count; first += grouping.size) {
        float sum = 0;
        for (size_t i = first; i < first + grouping.size; i++)
            sum += diagonal[i];
        for (size_t i = first; i < first + grouping.size; i++)
            ranked[i] = (struct ranked_column){.group_energy = sum,
                                               .energy = grouping.keeps_order ? 0 : diagonal[i],
                                               .group = (uint32_t)first,
                                               .column = (uint32_t)i};
    }
    qsort(ranked, count, sizeof *ranked, compare_columns);
    for (size_t place = 0; place < count; place++)
        factored->columns[place] = ranked[place].column;
    free(ranked);
    return true;
}

struct reordering {
    const struct hessian *hessian;
    struct factored_hessian *factored;
    float factor;
};

static void reorder_row(void *argument, size_t place, int thread) {
    (void)thread;
    const struct reordering *job = argument;
    const uint32_t *columns = job->factored->columns;
    struct dense sums = job->hessian->sums;
    float *row = dense_row(job->factored->factors, place);
    for (size_t i = place, own = columns[place]; i < sums.columns; i++)
        row[i] =
            job->factor * dense_row(sums, min_size(own, columns[i]))[max_size(own, columns[i])];
}

static bool fit_drift(struct dense drift, const struct factored_hessian *factored, float factor,
                      struct pool *pool, struct dense *shifts, quern_error *error) {
    if (!dense_new(shifts, drift.rows, drift.columns, error))
        return false;
    for (size_t place = 0; place < drift.rows; place++)
        for (size_t i = 0; i < drift.columns; i++)
            dense_row(*shifts, place)[i] = factor * dense_row(drift, factored->columns[place])[i];
    dense_substitute(pool, factored->factors, factored->pivots, *shifts);
    return true;
}

/* Least squares would also fit the chance in this text's drift, and add that to every other text's.
 * So each place's shifts count only as far as the text's two halves agree on them. */
static void keep_agreed(const struct factored_hessian *factored, struct dense other,
                        double *energies) {
    struct dense shifts = factored->shifts;
    for (size_t place = 0; place < shifts.rows; place++)
        for (size_t i = 0; i < shifts.columns; i++) {
            double difference = dense_row(shifts, place)[i] - dense_row(other, place)[i];
            energies[i] += factored->pivots[place] * difference * difference;
        }
    for (size_t i = 0; i < shifts.columns; i++)
        energies[i] = energies[i] > 0 ? 1 / energies[i] : 0;
    for (size_t place = 0; place < shifts.rows; place++) {
        float *first = dense_row(shifts, place), *second = dense_row(other, place);
        double agreed = 0, whole = 0;
        for (size_t i = 0; i < shifts.columns; i++) {
            agreed += 4 * energies[i] * first[i] * second[i];
            first[i] += second[i];
            whole += energies[i] * first[i] * first[i];
        }
        for (size_t i = 0; i < shifts.columns; i++)
            first[i] *= agreed > 0 ? (float)(agreed / whole) : 0;
    }
}

static bool find_shifts(const struct hessian *hessian, struct factored_hessian *factored,
                        float factor, struct pool *pool, quern_error *error) {
    struct dense other = {0};
    double *energies = mem_alloc(hessian->drifts->columns, sizeof *energies, error);
    bool ok = energies &&
              fit_drift(hessian->drifts[0], factored, factor, pool, &factored->shifts, error) &&
              fit_drift(hessian->drifts[1], factored, factor, pool, &other, error);
    if (ok)
        keep_agreed(factored, other, energies);
    dense_free(&other);
    free(energies);
    return ok;
}

bool hessian_factor(struct hessian *hessian, struct pool *pool, struct column_grouping grouping,
                    float floor, struct factored_hessian *factored, quern_error *error) {
    size_t count = hessian->columns;
    *factored = (struct factored_hessian){.grouping = grouping,
                                          .columns = mem_alloc(count, sizeof(uint32_t), error),
                                          .pivots = mem_alloc(count, sizeof(float), error)};
    if (!factored->columns || !factored->pivots || !add_kept(hessian, pool, error) ||
        !dense_new(&factored->factors, count, count, error))
        return false;
    float *pivots = factored->pivots;
    double total = 0;
    for (size_t i = 0; i < count; i++)
        total += pivots[i] = dense_row(hessian->sums, i)[i];
    if (!all_finite(pivots, count))
        return FAIL(error, "its inputs are not finite, so earlier weights are damaged or overflow");
    if (!order_columns(pivots, count, factored, error))
        return false;
    /* The diagonal's mean becomes 1, unless every input was all but zero. */
    float factor = total > 1e-20 ? (float)((double)count / total) : 0;
    pool_run(pool, reorder_row,
             &(struct reordering){.hessian = hessian, .factored = factored, .factor = factor},
             count);
    float inputs = (float)hessian->count, share = DAMPING + DAMPING_FOR_FEW * (float)count / inputs;
    for (size_t place = 0; place < count; place++) {
        float *entry = &dense_row(factored->factors, place)[place];
        pivots[place] = share * (*entry + MEAN_PART + PRIOR_INPUTS / inputs) + floor;
        *entry += pivots[place];
    }
    return dense_factor(pool, factored->factors, pivots, error) &&
           (!hessian->drifts[1].data || find_shifts(hessian, factored, factor, pool, error));
}

void factored_hessian_free(struct factored_hessian *factored) {
    free(factored->columns);
    free(factored->pivots);
    dense_free(&factored->factors);
    dense_free(&factored->shifts);
    *factored = (struct factored_hessian){0};
}
