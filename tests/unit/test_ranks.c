/* Ranks as threads, in a ring that buffers nothing: the least that MPI promises. */
#include "engine/pipeline/message.h"
#include "engine/pipeline/ranks.h"
#include "placed.h"

#include <pthread.h>
#include <semaphore.h>

enum { MAX_RANKS = 5 };

struct member {
    struct ring ring; /* first, so that each converts to the other */
    struct member *next;
    sem_t offered, taken;
    const uint8_t *offer;
    size_t offer_size;
    size_t sent, received, max_in_flight;

    const char *source, *version;
    quern_model_options options;
    pthread_t thread;
    bool worked;
    quern_error error;
};

static struct member members[MAX_RANKS];

static void member_send(struct ring *ring, const uint8_t *bytes, size_t size) {
    struct member *self = (struct member *)ring;
    self->max_in_flight = max_size(self->max_in_flight, ++self->sent - self->received);
    self->next->offer = bytes;
    self->next->offer_size = size;
    sem_post(&self->next->offered);
    sem_wait(&self->next->taken);
}

static size_t member_await(struct ring *ring) {
    struct member *self = (struct member *)ring;
    sem_wait(&self->offered);
    return self->offer_size;
}

static void member_receive(struct ring *ring, uint8_t *bytes, size_t size) {
    struct member *self = (struct member *)ring;
    memcpy(bytes, self->offer, size);
    self->received++;
    sem_post(&self->taken);
}

static void member_leave(struct ring *ring) {
    (void)ring;
}

static void *work(void *argument) {
    struct member *self = argument;
    quern_ranks *ranks = ranks_new(&self->ring, self->version, &self->error);
    self->worked = ranks && quern_ranks_work(ranks, self->source, &self->options, &self->error);
    quern_ranks_free(ranks);
    return NULL;
}

static void make_members(int32_t size) {
    for (int32_t rank = 0; rank < size; rank++) {
        members[rank] = (struct member){
            .ring = {rank, size, member_send, member_await, member_receive, member_leave},
            .next = &members[(rank + 1) % size],
            .version = RANKS_VERSION,
            .options.threads = 1};
        sem_init(&members[rank].offered, 0, 0);
        sem_init(&members[rank].taken, 0, 0);
    }
}

static quern_ranks *start_members(void) {
    for (int32_t rank = 1; rank < members->ring.size; rank++)
        assert_int_equal(pthread_create(&members[rank].thread, NULL, work, &members[rank]), 0);
    return ranks_new(&members->ring, RANKS_VERSION, &error);
}

static quern_ranks *start(int32_t size) {
    make_members(size);
    return start_members();
}

static void stop(quern_ranks *ranks) {
    bool started = ranks != NULL;
    quern_ranks_free(ranks);
    for (int32_t rank = 1; rank < members->ring.size; rank++) {
        pthread_join(members[rank].thread, NULL);
        assert_int_equal(members[rank].worked, started);
    }
}

static void write_model(struct recipe recipe, const char *path) {
    struct checkpoint *checkpoint = tiny_checkpoint(recipe);
    assert_ok(checkpoint_write(checkpoint, path, &(struct gguf_write_options){0}, &error));
    checkpoint_free(checkpoint);
}

static quern_model *open_over(quern_ranks *ranks, const char *shares) {
    const quern_model_options options = {.threads = 1, .ranks = ranks, .tensor_split = shares};
    return quern_model_open("model", &options, &error);
}

static void any_split_gives_the_same_bits(void **state) {
    static const struct {
        int32_t size;
        const char *shares;
    } splits[] = {{2, NULL}, {2, "0,1"}, {2, "1,0"}, {3, NULL}, {3, "1/0/1.5"}, {MAX_RANKS, NULL}};
    struct recipe recipe = recipe_of(state);
    write_model(recipe, "model");
    quern_model *whole = open_over(NULL, NULL);
    for (size_t i = 0; i < COUNT_OF(splits); i++) {
        quern_ranks *ranks = start(splits[i].size);
        quern_model *model = open_over(ranks, splits[i].shares);
        assert_ok(model);
        assert_same_model(model, whole, recipe);
        quern_model_free(model);
        stop(ranks);
    }
    quern_model_free(whole);
}

static _Atomic uint64_t available = UINT64_MAX;

/* NOLINTBEGIN(*reserved-identifier,cert-dcl*): the linker's name */
uint64_t __wrap_usable_memory(void);
uint64_t __wrap_usable_memory(void) {
    return available;
}
/* NOLINTEND(*reserved-identifier,cert-dcl*) */

static void each_rank_pages_what_it_cannot_hold(UNUSED_STATE) {
    const struct recipe recipe = {"llama",
                                  64,
                                  128,
                                  2,
                                  1,
                                  32,
                                  .types = mixed_types,
                                  .keys = {EXPERT_KEYS, {"block_count", 4}}};
    write_model(recipe, "model");
    quern_model *whole = open_over(NULL, NULL);
    available = whole->paging.whole_bytes / 3;
    quern_ranks *ranks = start(2);
    quern_model *model = open_over(ranks, NULL);
    available = UINT64_MAX;
    assert_ok(model);
    assert_true(model->paging.expert_bytes);
    assert_same_model(model, whole, recipe);
    quern_model_free(model);
    stop(ranks);
    quern_model_free(whole);
}

static const struct recipe six_layers = {
    "llama", 32, 32, 2, 1, 16, .types = mixed_types, .keys = {{"block_count", 6}}};

static void rank_0_holds_only_its_share(UNUSED_STATE) {
    write_model(six_layers, "model");
    quern_ranks *ranks = start(2);
    quern_model *model = open_over(ranks, "1,2"), *second = open_over(ranks, NULL);
    assert_ok(model && second);
    for (size_t layer = 0; model && second && layer < 6; layer++) {
        assert_int_equal(model->weights[HOST].layers[layer].matrix[ROLE_UP] != NULL, layer < 2);
        assert_non_null(second->weights[HOST].layers[layer].matrix[ROLE_UP]);
    }
    assert_true(model && model->weights[HOST].slots[0].count == 2);
    quern_model_free(second);
    quern_model_free(model);
    stop(ranks);
}

/* Both one prompt, and a token for each of many sequences. */
static void a_step_keeps_every_rank_busy(UNUSED_STATE) {
    enum { TOKENS = 64 };
    quern_token tokens[TOKENS];
    fill_tokens(tokens, TOKENS, 1);
    write_model(six_layers, "model");
    quern_ranks *ranks = start(4);
    quern_model *model = open_over(ranks, NULL);
    quern_context *context = quern_context_new(model, NULL, &error);
    for (size_t sequences = 1; sequences <= TOKENS; sequences *= TOKENS) {
        quern_input inputs[TOKENS];
        for (size_t i = 0; i < sequences; i++)
            inputs[i] =
                (quern_input){quern_sequence_new(context, &error), tokens, TOKENS / sequences, 1};
        members->max_in_flight = 0;
        assert_ok(quern_step(context, inputs, sequences, &error));
        assert_int_equal(members->max_in_flight, 3);
        for (size_t i = 0; i < sequences; i++)
            quern_sequence_free(inputs[i].sequence);
    }
    quern_context_free(context);
    quern_model_free(model);
    stop(ranks);
}

static void shift_last_layer(const char *name, float *values, size_t columns, size_t rows) {
    for (size_t i = 0; strcmp(name, "blk.5.ffn_down.weight") == 0 && i < columns * rows; i++)
        values[i] += 0.01f;
}

static void assert_refused(const char *source, quern_model_options options, const char *words) {
    make_members(3);
    members[2].source = source;
    members[2].options = options;
    quern_ranks *ranks = start_members();
    assert_null(open_over(ranks, NULL));
    assert_mentions(error.message, "rank 2: ");
    assert_mentions(error.message, words);
    stop(ranks);
}

static void a_rank_with_another_model_is_refused(UNUSED_STATE) {
    struct recipe tuned = six_layers;
    tuned.edit = shift_last_layer;
    write_model(six_layers, "model");
    write_model(tuned, "tuned");
    assert_refused("tuned", (quern_model_options){0}, "tuned is not the model that rank 0 has");
    assert_refused("model", (quern_model_options){.rope_base = 5}, "settings differ");
    assert_refused("./absent.gguf", (quern_model_options){0}, "absent.gguf");
    /* This one fails only as it loads. */
    assert_refused("model", (quern_model_options){.threads = POOL_MAX_THREADS + 1}, "threads");
}

static size_t tuned_expert;

static void shift_one_expert(const char *name, float *values, size_t columns, size_t rows) {
    size_t size = columns * rows / 6;
    for (size_t i = 0; strcmp(name, "blk.1.ffn_up_exps.weight") == 0 && i < size; i++)
        values[tuned_expert * size + i] += 0.1f;
}

static void a_rank_with_one_other_expert_is_refused(UNUSED_STATE) {
    struct recipe tuned = shared_expert;
    tuned.edit = shift_one_expert;
    write_model(shared_expert, "model");
    for (tuned_expert = 0; tuned_expert < 6; tuned_expert++) {
        write_model(tuned, "tuned");
        assert_refused("tuned", (quern_model_options){0}, "is not the model");
    }
}

static void a_rank_of_another_version_is_refused(UNUSED_STATE) {
    make_members(3);
    members[1].version = "Quern 0.0";
    assert_null(start_members());
    stop(NULL);
    assert_string_equal(error.message, "rank 1 runs Quern 0.0, but rank 0 runs " RANKS_VERSION);
    assert_string_equal(members[2].error.message, error.message);
}

static void bad_shares_are_refused(UNUSED_STATE) {
    static const char *const bad[] = {"",     "1",   "1,",    "1,1,1", "0,0",
                                      "-1,2", "1,x", "nan,1", "inf,1"};
    write_model(six_layers, "model");
    quern_ranks *ranks = start(2);
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        assert_null(open_over(ranks, bad[i]));
        assert_mentions(error.message, "a share for each of the 2 ranks");
    }
    stop(ranks);
}

int main(void) {
    const struct CMUnitTest tests[] = {WITH_EACH_PLACED_KIND(any_split_gives_the_same_bits),
                                       cmocka_unit_test(each_rank_pages_what_it_cannot_hold),
                                       cmocka_unit_test(rank_0_holds_only_its_share),
                                       cmocka_unit_test(a_step_keeps_every_rank_busy),
                                       cmocka_unit_test(a_rank_with_another_model_is_refused),
                                       cmocka_unit_test(a_rank_with_one_other_expert_is_refused),
                                       cmocka_unit_test(a_rank_of_another_version_is_refused),
                                       cmocka_unit_test(bad_shares_are_refused)};
    return RUN_IN_SCRATCH(tests);
}
