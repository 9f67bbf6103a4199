/* Random keys and tensors come back from a GGUF file, in either byte order and in any shards. */
#include "same_contents.h"
#include "tiny_model.h"

enum { SEEDS = 300, MAX_KEYS = 12, MAX_TENSORS = 6, NOISE_BYTES = 1 << 18 };

static uint8_t noise[NOISE_BYTES];

static size_t below(size_t limit, uint64_t *random) {
    return next_random(random) % limit;
}

/* Mostly short, and now and then as long as the reader's window, so that values straddle its end.
 */
static size_t random_size(uint64_t *random) {
    return below(12, random) ? below(9, random) : 65500 + below(80, random);
}

static const uint8_t *some_noise(size_t size, uint64_t *random) {
    return noise + below(NOISE_BYTES - size, random);
}

static void add_random_key(struct metadata *meta, uint64_t *random) {
    enum meta_type type = (enum meta_type)below(META_TYPE_COUNT, random);
    struct meta_string strings[8];
    char key[32];
    snprintf(key, sizeof key, "k\xc3\xa9y.%zu", below(MAX_KEYS, random));
    type = type == META_ARRAY ? META_STRING : type;
    size_t count = type == META_STRING ? below(COUNT_OF(strings), random)
                                       : random_size(random) / meta_type_size(type);
    for (size_t i = 0; i < COUNT_OF(strings); i++) {
        size_t size = random_size(random);
        strings[i] = (struct meta_string){(const char *)some_noise(size, random), size};
    }
    const void *values =
        type == META_STRING ? (const void *)strings : some_noise(NOISE_BYTES / 2, random);
    assert_ok(below(2, random) ? meta_set(meta, key, type, values, &error)
                               : meta_set_array(meta, key, type, values, count, &error));
}

static struct tensor random_tensor(const char *name, uint64_t *random) {
    size_t types = 1;
    while (type_at(types))
        types++;
    struct tensor tensor = {name, type_at(below(types, random)), 1 + (int)below(4, random),
                            .shape = {1, 1, 1, 1}, .read = read_tiny_rows};
    for (int i = 0; i < tensor.rank; i++)
        tensor.shape[i] = 1 + below(4, random);
    tensor.shape[0] *= tensor.type->block_values;
    tensor.source = some_noise(tensor_bytes(&tensor), random);
    return tensor;
}

static bool comes_back(uint64_t seed) {
    static const char *const names[MAX_TENSORS] = {"a", "b.weight", "c c", "\xff", "e", "ff"};
    uint64_t random = seed;
    struct metadata written = {0}, read = {0};
    struct tensor tensors[MAX_TENSORS];
    struct gguf_contents contents = {&written, tensors, below(MAX_TENSORS + 1, &random), NULL};
    for (size_t left = below(MAX_KEYS, &random); left; left--)
        add_random_key(&written, &random);
    for (size_t i = 0; i < contents.tensor_count; i++)
        tensors[i] = random_tensor(names[i], &random);
    struct gguf_write_options options = {.big_endian = below(2, &random)};
    char path[64] = "model.gguf";
    if (contents.tensor_count && below(2, &random)) {
        options.shard_max_tensors = 1 + below(3, &random);
        options.first_shard_empty = below(2, &random);
        size_t shards =
            divide_up(contents.tensor_count, options.shard_max_tensors) + options.first_shard_empty;
        snprintf(path, sizeof path, "model" GGUF_SHARD_SUFFIX, 1 + below(shards, &random), shards);
    }
    struct tensor_store store = {0};
    bool same = gguf_write("model.gguf", &contents, &options, &error) &&
                gguf_read(path, false, &read, &store, &error) &&
                (same_contents(&contents, &read, &store) || FAIL(&error, "the contents differ"));
    meta_free(&written);
    meta_free(&read);
    store_free(&store);
    return same;
}

static void what_is_written_is_read(UNUSED_STATE) {
    uint64_t random = 0;
    for (size_t i = 0; i < NOISE_BYTES; i++)
        noise[i] = (uint8_t)next_random(&random);
    for (unsigned seed = 1; seed <= SEEDS; seed++)
        if (!comes_back(seed))
            fail_msg("seed %u: %s", seed, error.message);
}

int main(void) {
    const struct CMUnitTest tests[] = {SCRATCH_TEST(what_is_written_is_read)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
