/* Whole models that read their weights on demand: the same bits, or else an error with its cause.
 */
#include "backend/cpu/cpu.h"
#include "engine/context.h"
#include "engine/scheduler/prefix_disk.h"
#include "model/load/offload.h"
#include "os/thread.h"
#include "placed.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <xxhash.h>

static const char *const block_types[] = {"Q8_0", "BF16", "Q4_0", NULL};
/* clang-format off */
static const struct recipe mixed_experts = {"qwen2moe", 64, 64, 2, 1, 32, .types = mixed_types,
    .keys = {EXPERT_KEYS, {"block_count", 3}, {"expert_feed_forward_length", 96}}};
static const struct recipe odd_experts = {"llama", 36, 75, 3, 1, 12, .types = float_types,
    .keys = {EXPERT_KEYS}};
static const struct recipe tall_dense = {"llama", 32, 608, 2, 1, 32, .types = mixed_types};
static const struct recipe deep_dense = {"llama", 64, 160, 2, 1, 32, .types = mixed_types,
    .keys = {{"block_count", 8}}};
/* Its reads are large enough to bypass the page cache. */
static const struct recipe large_experts = {"qwen3moe", 256, 256, 2, 1, 64, .types = block_types,
    .keys = {{"expert_count", 6}, {"expert_used_count", 2}, {"expert_feed_forward_length", 256}}};
/* clang-format on */

enum { TOKENS = 12 };

static struct backend *open_cpu(const struct device *device, struct pool *pool, quern_error *why) {
    (void)device;
    return cpu_backend_new(pool, NULL, why);
}

static quern_model *load(const struct checkpoint *checkpoint, quern_model_options options,
                         uint64_t limit) {
    struct blueprint blueprint;
    options.threads = 2;
    assert_ok(blueprint_read(&blueprint, checkpoint, &options, &error));
    blueprint.host_limit = limit;
    quern_model *model = model_build(&blueprint, &options, all_layers(&blueprint.config),
                                     options.gpu_layers ? &(struct device){.vendor = "test"} : NULL,
                                     open_cpu, &error);
    blueprint_release(&blueprint);
    return model;
}

static void digest_input(void *sum, const struct matrix_input *input) {
    *(uint64_t *)sum += XXH3_64bits_withSeed(
        input->rows, input->row_count * input->columns * sizeof(float), input->expert);
}

static uint64_t observed_inputs(quern_model *model) {
    quern_token tokens[TOKENS];
    fill_tokens(tokens, TOKENS, 1);
    uint64_t sum = 0;
    struct session session = session_start(model, (quern_context_options){0});
    context_observe_inputs(session.context, digest_input, &sum);
    assert_ok(feed(session, tokens, TOKENS));
    session_end(session);
    return sum;
}

static void compare_limits(struct recipe recipe, quern_model_options options) {
    struct checkpoint *checkpoint = tiny_checkpoint(recipe);
    quern_model *whole = load(checkpoint, options, 0);
    struct paging_plan plan = whole->paging;
    const uint64_t limits[] = {plan.least_bytes, (plan.least_bytes + plan.dense_bytes) / 2,
                               (plan.dense_bytes + plan.whole_bytes) / 2 - 1};
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        quern_model *model = load(checkpoint, options, limits[i]);
        assert_ok(model);
        assert_true(model->paging.is_paged && model->paging.bytes <= limits[i]);
        assert_same_model(model, whole, recipe);
        assert_int_equal(observed_inputs(model), observed_inputs(whole));
        quern_model_free(model);
    }
    assert_null(load(checkpoint, options, plan.least_bytes - 1));
    assert_mentions(error.message, "the weights need");
    quern_model_free(whole);
    checkpoint_free(checkpoint);
}

static void every_limit_gives_the_same_bits(void **state) {
    compare_limits(recipe_of(state), (quern_model_options){0});
}

static void experts_are_paged_beside_a_device(UNUSED_STATE) {
    compare_limits(mixed_experts, (quern_model_options){.gpu_layers = QUERN_GPU_LAYERS_ALL,
                                                        .cpu_expert_layers = 2});
}

static void keep_warning(void *warning, const char *message) {
    error_set(warning, "%s", message);
}

static void a_stream_reads_what_was_planned_and_says_so(UNUSED_STATE) {
    struct checkpoint *checkpoint = tiny_checkpoint(deep_dense);
    quern_error warning = {0};
    quern_model *model = load(checkpoint, (quern_model_options){0}, 0);
    struct paging_plan plan = model->paging;
    quern_model_free(model);
    model = load(checkpoint,
                 (quern_model_options){.reporter = {.warning = keep_warning, .user = &warning}},
                 (plan.least_bytes + plan.dense_bytes) / 2);
    assert_mentions(warning.message, "tokens a second");
    struct session session = session_start(model, (quern_context_options){0});
    /* The first pass shows the order of the matrices. */
    assert_ok(feed(session, &(quern_token){0}, 1));
    uint64_t before = model_paging_counts(model).read_bytes;
    for (quern_token token = 0; token < TOKENS; token++)
        assert_ok(feed(session, &token, 1));
    plan = model->paging;
    assert_true(plan.resident_bytes && plan.streamed_bytes < plan.token_bytes * 3 / 4);
    assert_in_range(model_paging_counts(model).read_bytes - before,
                    (TOKENS - 1) * plan.token_read_bytes, (TOKENS + 1) * plan.token_read_bytes);
    session_end(session);
    quern_model_free(model);
    checkpoint_free(checkpoint);
}

static atomic_int reads_left;

/* What a failed read leaves in the buffer is rubbish. */
static bool read_until_it_fails(const struct tensor *tensor, size_t first, size_t count,
                                uint8_t *rows, quern_error *cause) {
    if (atomic_fetch_sub(&reads_left, 1) != 0)
        return read_tiny_rows(tensor, first, count, rows, cause);
    memset(rows, 0x11, count * tensor_row_bytes(tensor));
    return FAIL(cause, "the disk is unwell");
}

static struct checkpoint *failing_checkpoint(struct recipe recipe) {
    struct checkpoint *checkpoint = tiny_checkpoint(recipe);
    add_tiny_tensor(checkpoint, &recipe, "output.weight", type_by_name("F16"), recipe.width,
                    TINY_VOCABULARY);
    for (size_t i = 0; i < checkpoint->tensor_count; i++)
        checkpoint->tensors[i].read = read_until_it_fails;
    reads_left = -1;
    return checkpoint;
}

/* A read ahead may fail in the step after the one that began it. */
static void a_failed_read_fails_one_step_and_leaves_no_trace(UNUSED_STATE) {
    struct checkpoint *checkpoint = failing_checkpoint(mixed_experts);
    quern_token tokens[TOKENS];
    fill_tokens(tokens, TOKENS, 1);
    quern_model *whole = load(checkpoint, (quern_model_options){0}, 0);
    logit_row *expected = logits_alone(whole, (quern_context_options){0}, tokens, TOKENS);
    struct paging_plan plan = whole->paging;
    for (int point = 0; point < 60; point += 3) {
        reads_left = -1;
        quern_model *model =
            load(checkpoint, (quern_model_options){0},
                 point % 2 ? plan.least_bytes : (plan.dense_bytes + plan.whole_bytes) / 2);
        struct session session = session_start(model, (quern_context_options){.micro_batch = 2});
        reads_left = point;
        size_t failures = 0;
        for (size_t done = 0; done < TOKENS; done = length_of(session.sequence)) {
            if (feed(session, tokens + done, 3)) {
                assert_true(same_bits(quern_logits(session.context, 2), expected[done + 2]));
                continue;
            }
            assert_string_equal(error.message,
                                "cannot read the model's weights: the disk is unwell");
            assert_null(quern_logits(session.context, 0));
            assert_int_equal(length_of(session.sequence), done);
            assert_int_equal(++failures, 1);
        }
        assert_int_equal(failures, 1);
        session_end(session);
        quern_model_free(model);
    }
    test_free(expected);
    quern_model_free(whole);
    checkpoint_free(checkpoint);
}

/* The file seems old, so that a write shows even where times are coarse. */
static void write_model(struct recipe recipe) {
    struct checkpoint *checkpoint = tiny_checkpoint(recipe);
    assert_ok(checkpoint_write(checkpoint, "model", &(struct gguf_write_options){0}, &error));
    checkpoint_free(checkpoint);
    assert_false(utimensat(AT_FDCWD, "model", (struct timespec[]){{1, 0}, {1, 0}}, 0));
}

static quern_model *open_model(uint64_t limit) {
    struct checkpoint *checkpoint =
        model_open_checkpoint("model", &(quern_model_options){0}, &error);
    assert_ok(checkpoint);
    quern_model *model = load(checkpoint, (quern_model_options){0}, limit);
    checkpoint_free(checkpoint);
    assert_ok(model);
    return model;
}

static size_t file_size(void) {
    struct stat status;
    assert_false(stat("model", &status));
    return (size_t)status.st_size;
}

static void overwrite(void) {
    int file = open("model", O_WRONLY);
    assert_true(pwrite(file, "other weights", 13, (off_t)file_size() - 100) == 13 && !close(file));
}

static void a_file_may_be_replaced_but_not_changed(UNUSED_STATE) {
    enum { RENAMED, DELETED, OVERWRITTEN, TRUNCATED, CHANGES };
    quern_token tokens[TOKENS];
    fill_tokens(tokens, TOKENS, 1);
    quern_model *whole = tiny_model(large_experts, (quern_model_options){.threads = 1});
    logit_row *expected = logits_alone(whole, (quern_context_options){0}, tokens, TOKENS);
    for (int change = 0; change < CHANGES; change++) {
        write_model(large_experts);
        quern_model *model = open_model(whole->paging.dense_bytes);
        struct session session = session_start(model, (quern_context_options){0});
        assert_continues(session, tokens, 0, 4, expected);
        if (change == OVERWRITTEN)
            overwrite();
        else
            assert_false(change == RENAMED   ? rename("model", "moved")
                         : change == DELETED ? remove("model")
                                             : truncate("model", (off_t)file_size() / 2));
        if (change < OVERWRITTEN) {
            write_text("model", "something else");
            assert_continues(session, tokens, 4, TOKENS, expected);
        }
        for (int attempt = 0; change >= OVERWRITTEN && attempt < 3; attempt++) {
            assert_false(attempt < 2 ? feed(session, tokens + 4, 4)
                                     : quern_sequence_save(session.sequence, "state", &error));
            assert_mentions(error.message, "model has changed since it was opened");
        }
        session_end(session);
        quern_model_free(model);
    }
    test_free(expected);
    quern_model_free(whole);
}

static atomic_int calls_left = -1;

/* NOLINTBEGIN(*reserved-identifier,cert-dcl*): the linker's names */
__typeof__(mem_alloc) __real_mem_alloc, __wrap_mem_alloc;
__typeof__(pages_alloc) __real_pages_alloc, __wrap_pages_alloc;
__typeof__(os_thread_start) __real_os_thread_start, __wrap_os_thread_start;

static bool may_allocate(quern_error *cause) {
    return calls_left-- != 0 || FAIL_FOR_MEMORY(cause);
}

void *__wrap_mem_alloc(size_t count, size_t size, quern_error *cause) {
    return may_allocate(cause) ? __real_mem_alloc(count, size, cause) : NULL;
}

void *__wrap_pages_alloc(size_t size, quern_error *cause) {
    return may_allocate(cause) ? __real_pages_alloc(size, cause) : NULL;
}

int __wrap_os_thread_start(os_thread *thread, void *(*run)(void *argument), void *argument) {
    return may_allocate(NULL) ? __real_os_thread_start(thread, run, argument) : ENOMEM;
}
/* NOLINTEND(*reserved-identifier,cert-dcl*) */

/* The sweep of injected failures has only models that fit. */
static void loading_survives_each_shortage(UNUSED_STATE) {
    write_model(mixed_experts);
    uint64_t limit = file_size() / 2;
    for (int point = 0;; point++) {
        quern_model_options options = {.threads = 1};
        struct checkpoint *checkpoint = model_open_checkpoint("model", &options, &error);
        calls_left = point;
        quern_model *model = model_load_within(checkpoint, &options, limit, &error);
        bool was_short = atomic_exchange(&calls_left, -1) < 0;
        checkpoint_free(checkpoint);
        if (!was_short) {
            assert_true(model && model->paging.expert_bytes);
            quern_model_free(model);
            return;
        }
        assert_null(model);
        assert_mentions(error.message, "memory");
    }
}

static void a_changed_table_of_ngrams_is_noticed(UNUSED_STATE) {
    write_model(streams_and_ngrams);
    quern_model *model = open_model(0);
    struct session session = session_start(model, (quern_context_options){0});
    assert_ok(feed(session, &(quern_token){1}, 1));
    overwrite();
    assert_false(feed(session, &(quern_token){1}, 1));
    assert_mentions(error.message, "model has changed since it was opened");
    session_end(session);
    quern_model_free(model);
}

static size_t cached_bytes(bool empties) {
    size_t size = file_size(), page = (size_t)sysconf(_SC_PAGESIZE), bytes = 0;
    int file = open("model", O_RDONLY);
    if (empties)
        assert_false(fsync(file) || posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED));
    void *mapping = mmap(NULL, size, PROT_READ, MAP_SHARED, file, 0);
    unsigned char *pages = test_malloc(size / page + 1);
    assert_false(mincore(mapping, size, pages) || munmap(mapping, size) || close(file));
    for (size_t i = 0; i < divide_up(size, page); i++)
        bytes += (pages[i] & 1) * page;
    test_free(pages);
    return bytes;
}

/* The second time, the file system seems to refuse direct reads. */
static void large_reads_leave_no_copy_in_the_page_cache(UNUSED_STATE) {
    enum { SIZE = 3 << 20, FIRST = 1001, STEP = 300007 };
    uint8_t *written = test_malloc(SIZE + 77), *read = test_malloc(SIZE + 77);
    for (size_t i = 0; i < SIZE + 77; i++)
        written[i] = (uint8_t)(i * 2654435761u >> 13);
    FILE *out = fopen("model", "wb");
    assert_true(fwrite(written, SIZE + 77, 1, out) && !fclose(out));
    bool can_tell = cached_bytes(true) == 0;
    for (int refuses = 0; refuses < 2; refuses++) {
        struct tensor_store store = {0};
        struct input_file *file = &store_open_file(&store, "model", &error)->input;
        assert_ok(store_bypass_cache(&store, 1, 100000, &error));
        if (refuses && file->direct) {
            fclose(file->direct);
            file->direct = NULL;
        }
        for (size_t at = FIRST; at < file->size; at += STEP)
            assert_ok(input_read(file, at, read + at, min_size(STEP, file->size - at), &error));
        assert_memory_equal(read + FIRST, written + FIRST, file->size - FIRST);
        assert_true(!can_tell || cached_bytes(false) < SIZE / 10);
        assert_false(input_read(file, SIZE - STEP, read, STEP + 78, &error));
        assert_mentions(error.message, "cut short");
        store_free(&store);
    }
    test_free(written);
    test_free(read);
    if (!can_tell)
        skip(); /* the folder is in memory */
}

/* With the model's file out of reach, only a note can give the identity. */
static uint64_t identity_in_folder(uint64_t limit, bool may_read) {
    quern_model *model = open_model(limit);
    struct checkpoint *checkpoint = model->weights[HOST].paging.checkpoint;
    if (!may_read)
        checkpoint->storage->files[0]->input.modified = -1;
    struct session session = session_start(model, (quern_context_options){0});
    struct prefix_disk disk = {.context = session.context};
    uint64_t identity = prefix_disk_open(&disk, "prefixes", &error) ? session.context->identity : 0;
    prefix_disk_close(&disk);
    session_end(session);
    quern_model_free(model);
    return identity;
}

static void a_folder_of_prefixes_remembers_the_identity(UNUSED_STATE) {
    write_model(large_experts);
    uint64_t limit = file_size() / 2, identity = identity_in_folder(0, true);
    assert_true(identity);
    assert_int_equal(identity_in_folder(limit, false), 0);
    assert_int_equal(identity_in_folder(limit, true), identity);
    assert_int_equal(identity_in_folder(limit, false), identity);

    struct os_listing notes;
    assert_true(os_list_folder("prefixes", &notes) && notes.count == 1 && !chdir("prefixes"));
    write_text(notes.names[0], "twenty-four other bytes.");
    assert_false(chdir(".."));
    os_listing_free(&notes);
    assert_int_equal(identity_in_folder(limit, true), identity);

    overwrite();
    assert_int_equal(identity_in_folder(limit, true), identity_in_folder(0, true));
    assert_int_not_equal(identity_in_folder(limit, false), identity);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_KIND(every_limit_gives_the_same_bits, mixed_experts),
        WITH_KIND(every_limit_gives_the_same_bits, odd_experts),
        WITH_KIND(every_limit_gives_the_same_bits, tall_dense),
        cmocka_unit_test(experts_are_paged_beside_a_device),
        cmocka_unit_test(a_stream_reads_what_was_planned_and_says_so),
        cmocka_unit_test(a_failed_read_fails_one_step_and_leaves_no_trace),
        cmocka_unit_test(a_file_may_be_replaced_but_not_changed),
        cmocka_unit_test(loading_survives_each_shortage),
        cmocka_unit_test(a_changed_table_of_ngrams_is_noticed),
        cmocka_unit_test(large_reads_leave_no_copy_in_the_page_cache),
        cmocka_unit_test(a_folder_of_prefixes_remembers_the_identity)};
    return RUN_IN_SCRATCH(tests);
}
