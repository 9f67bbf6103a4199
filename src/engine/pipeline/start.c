/* Joins the ranks, and has them load a model. */
#include "engine/pipeline/message.h"
#include "engine/pipeline/ranks.h"

#include "backend/plugin.h"
#include "base/bytes.h"
#include "base/options.h"
#include "model/identity.h"
#include "os/process.h"
#include "os/text.h"

#include <math.h>
#include <stdio.h>

/* Every version must keep this form. */
struct greeting {
    char version[64];
    quern_error failure;
};

/* The first lap finds any rank that differs, and the second tells all of them. */
static void greet(struct ring *ring, const char *version, struct greeting *greeting) {
    snprintf(greeting->version, sizeof greeting->version, "%s", version);
    for (int lap = 0; lap < 2; lap++) {
        if (ring->rank == 0)
            ring->send(ring, (uint8_t *)greeting, sizeof *greeting);
        ring->receive(ring, (uint8_t *)greeting, ring->await(ring));
        if (strcmp(greeting->version, version) != 0)
            error_set(&greeting->failure, "rank %d runs %s, but rank 0 runs %s", ring->rank,
                      version, greeting->version);
        if (ring->rank != 0)
            ring->send(ring, (uint8_t *)greeting, sizeof *greeting);
    }
}

quern_ranks *ranks_new(struct ring *ring, const char *version, quern_error *error) {
    struct greeting greeting = {0};
    quern_ranks *ranks = mem_alloc(1, sizeof *ranks, error);
    if (!ranks)
        return NULL;
    ranks->ring = ring;
    if (ring->size > 1)
        greet(ring, version, &greeting);
    if (!greeting.failure.message[0])
        return ranks;
    error_copy(error, &greeting.failure);
    ring->leave(ring);
    free(ranks);
    return NULL;
}

quern_ranks *quern_ranks_join(const quern_ranks_options *options, quern_error *error) {
    if (!OPTIONS_ARE_KNOWN(quern_ranks_options, options, error))
        return NULL;
    char found[PLUGIN_PATH_SIZE];
    const char *path = plugin_find("mpi", found) ? found : "libquern-mpi" OS_LIBRARY_SUFFIX;
    /* MPI loads parts of its own, which need its symbols. */
    void *symbol;
    const char *fault;
    os_load_symbol(path, true, RING_JOIN_SYMBOL, &symbol, &fault);
    ring_joiner *join = (ring_joiner *)symbol;
    if (!join) {
        error_set(error, "cannot load the MPI plug-in, which make builds where it finds MPI: %s",
                  fault);
        return NULL;
    }
    struct ring *ring;
    fault = join(options ? options : &(quern_ranks_options){0}, &ring);
    if (fault)
        error_set(error, "%s", fault);
    return fault ? NULL : ranks_new(ring, RANKS_VERSION, error);
}

int32_t quern_rank(const quern_ranks *ranks) {
    return ranks->ring->rank;
}

void quern_ranks_free(quern_ranks *ranks) {
    if (!ranks)
        return;
    struct ring *ring = ranks->ring;
    if (ring->rank == 0 && ring->size > 1)
        ranks->has_failed = !ranks_exchange(ranks, 0, &(struct memory_op){.kind = LEAVE}, NULL);
    /* Leaving waits for the others, who cannot know of a failure. */
    if (!ranks->has_failed)
        ring->leave(ring);
    free(ranks->outbox.bytes);
    free(ranks->inbox.bytes);
    free(ranks);
}

static bool read_shares(const char *text, double *shares, size_t count, quern_error *error) {
    const char *next = text;
    double total = 0;
    for (size_t i = 0; i < count; i++) {
        char *end = NULL;
        total += shares[i] = text ? strtod(next, &end) : 1;
        if (!text)
            continue;
        bool is_last = i + 1 == count;
        if (end == next || shares[i] < 0 || (is_last ? *end : *end != ',' && *end != '/') ||
            (is_last && !(total > 0 && isfinite(total))))
            return FAIL(error,
                        "the tensor split '%.100s' must have a share for each of the %zu ranks, "
                        "none negative and not all 0",
                        text, count);
        next = end + 1;
    }
    return true;
}

static bool choose_borders(const struct model_config *config, const quern_model_options *options,
                           size_t count, size_t *borders, quern_error *error) {
    double *shares = mem_alloc(count, sizeof *shares, error);
    void *locale = os_use_c_locale();
    bool ok = shares && read_shares(options->tensor_split, shares, count, error);
    os_restore_locale(locale);
    if (ok)
        place_borders(config, shares, count, borders);
    size_t idle = 0;
    for (size_t i = 0; ok && i < count; i++)
        idle += shares[i] > 0 && borders[i] == borders[i + 1];
    if (idle)
        report_warning(&options->reporter,
                       "no layer is left for %zu of the %zu ranks: the model has %zu%s", idle,
                       count, config->layer_count,
                       config->layers[config->layer_count - 1].state.shares_kv
                           ? ", and those that share a cache stay together"
                           : "");
    free(shares);
    return ok;
}

/* For the operations that come back with a failure and a warning. */
static bool ask(const quern_model_options *options, const struct memory_op *op,
                quern_error *error) {
    const char *reply = (const char *)ranks_exchange(options->ranks, 0, op, error);
    if (!reply)
        return false;
    if (reply[AT_WARNING])
        report_warning(&options->reporter, "%s", reply + AT_WARNING);
    quern_error failure;
    memcpy(&failure, reply + AT_FAILURE, sizeof failure);
    return !failure.message[0] || FAIL_WITH(error, &failure);
}

static bool check_model(const char *source, const struct blueprint *blueprint,
                        const quern_model_options *options, const size_t *borders,
                        quern_error *error) {
    size_t count = (size_t)options->ranks->ring->size + 1, at_source = AT_BORDERS + 4 * count;
    struct memory_op op = {.kind = CHECK_MODEL,
                           .which = (uint32_t)options->threads,
                           .target = (uint32_t)options->gpu_layers,
                           .source = (uint32_t)options->cpu_expert_layers,
                           .size = at_source + strlen(source) + 1};
    uint64_t fingerprint;
    if (!blueprint_fingerprint(blueprint, &fingerprint, error) ||
        !(op.data = mem_alloc(op.size, 1, error)))
        return false;
    store_le64(op.data + AT_FINGERPRINT, fingerprint);
    for (size_t i = 0; i < count; i++)
        store_le32(op.data + AT_BORDERS + 4 * i, (uint32_t)borders[i]);
    memcpy(op.data + at_source, source, op.size - at_source);
    bool ok = ask(options, &op, error);
    free(op.data);
    return ok;
}

quern_model *ranks_load_model(const char *source, const struct checkpoint *checkpoint,
                              const quern_model_options *options, quern_error *error) {
    quern_ranks *ranks = options->ranks;
    size_t count = (size_t)ranks->ring->size;
    if (count == 1 || ranks->ring->rank != 0 || ranks->has_model)
        return model_load(checkpoint, options, error);
    struct blueprint blueprint = {0};
    size_t *borders = mem_alloc(count + 1, sizeof *borders, error);
    uint8_t report[AT_FINGERPRINT] = {0};
    quern_model *model = NULL;
    ranks->has_model =
        borders && blueprint_read(&blueprint, checkpoint, options, error) &&
        choose_borders(&blueprint.config, options, count, borders, error) &&
        check_model(source, &blueprint, options, borders, error) &&
        ranks_exchange(ranks, 0, &(struct memory_op){.kind = LOAD_MODEL}, error) &&
        (model = model_load_range(&blueprint, options, (struct layer_range){0, borders[1], true},
                                  error)) &&
        ask(options,
            &(struct memory_op){.kind = REPORT_LOAD, .data = report, .size = sizeof report}, error);
    blueprint_release(&blueprint);
    free(borders);
    if (ranks->has_model) {
        model->ranks = ranks;
        return model;
    }
    model_free(model);
    ranks_close_model(ranks);
    return NULL;
}

void ranks_close_model(quern_ranks *ranks) {
    ranks_exchange(ranks, 0, &(struct memory_op){.kind = CLOSE_MODEL}, NULL);
    ranks->has_model = false;
}
