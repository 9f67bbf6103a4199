#include "model/hf/ngrams.h"

#include "base/memory.h"
#include "model/hf/sections.h"

/* Of all the layers together. */
#define MAX_NGRAM_HEADS 256
#define MAX_MULTIPLIERS 64
#define SEED_STEP 10007

struct ngram_hash {
    uint32_t layers[MAX_LAYERS];
    size_t layer_count, size, heads; /* the last are of one layer */
    uint64_t multipliers[MAX_MULTIPLIERS];
};

static uint64_t next_prime(uint64_t number) {
    for (uint64_t divisor = 2; number < 2 || divisor * divisor <= number; divisor++) {
        if (number < 2 || number % divisor == 0) {
            number++;
            divisor = 1;
        }
    }
    return number;
}

/* Returns whether there is a table. */
static bool read_sizes(struct hf_reader *reader, struct ngram_hash *hash, const char *size_key,
                       const char *heads_key) {
    if (!hash->layer_count)
        return false;
    hash->size = hf_copy_size(reader, size_key, "ple.ngram_size", 3);
    hash->heads = (hash->size - 1) * hf_copy_size(reader, heads_key, "ple.heads_per_ngram", 8);
    if (hash->size < 2 || hash->size > MAX_NGRAM)
        hf_refuse(reader, "%s is %zu, outside 2 to %d", size_key, hash->size, MAX_NGRAM);
    if (hash->heads * hash->layer_count > MAX_NGRAM_HEADS ||
        hash->size * hash->layer_count > MAX_MULTIPLIERS)
        hf_refuse(reader, "%s gives the layers more n-gram heads than are supported", heads_key);
    hf_put_array(reader, "ple.layers", META_U32, hash->layers, hash->layer_count);
    return !reader->failed && hash->heads;
}

/* Each head has the next prime number of rows, and each layer's table is padded to `unit` rows. */
static void put_hash(struct hf_reader *reader, const struct ngram_hash *hash, size_t least_rows,
                     size_t unit) {
    uint64_t sizes[MAX_NGRAM_HEADS], offsets[MAX_NGRAM_HEADS], end = 0;
    size_t count = hash->layer_count * hash->heads;
    for (size_t i = 0; i < count; i++) {
        sizes[i] = next_prime(i ? sizes[i - 1] + 1 : least_rows);
        offsets[i] = i % hash->heads ? end : round_up(end, unit);
        end = offsets[i] + sizes[i];
    }
    hf_put_array(reader, "ple.head_vocab_sizes", META_U64, sizes, count);
    hf_put_array(reader, "ple.head_offsets", META_U64, offsets, count);
    hf_put_array(reader, "ple.layer_multipliers", META_U64, hash->multipliers,
                 hash->layer_count * hash->size);
}

/* Multipliers are odd, and below twice this, so that no product overflows an int64. */
static uint64_t multiplier_bound(size_t vocabulary) {
    return max_size(INT64_MAX / vocabulary / 2, 1);
}

/* Element `index` of SplitMix64's sequence. */
static uint64_t split_mix(uint64_t seed, size_t index) {
    uint64_t bits = seed + 0x9e3779b97f4a7c15 * (index + 1);
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

void hf_read_qwen_ngrams(struct hf_reader *reader) {
    struct ngram_hash hash;
    hash.layer_count = hf_get_layers(reader, "ple_layer_ids", 1, hash.layers);
    if (!read_sizes(reader, &hash, "ngram_size", "heads_per_ngram"))
        return;
    uint64_t seed = hf_find(reader, "seed") ? hf_get_count(reader, "seed") : 1234;
    uint64_t bound = multiplier_bound(hf_get_size(reader, "vocab_size", 0));
    for (size_t layer = 0; layer < hash.layer_count; layer++)
        for (size_t i = 0; i < hash.size; i++)
            hash.multipliers[layer * hash.size + i] =
                2 * (split_mix(seed + SEED_STEP * layer, i + 1) % bound) + 1;
    put_hash(reader, &hash, hf_get_size(reader, "ngram_vocab_size_base", 20000000),
             hf_get_size(reader, "make_ngram_vocab_size_divisible_by", 128));
    hf_put_size(reader, "embedding_length_per_layer_input",
                hf_get_size(reader, "ple_embed_dim", reader->hf->width) / hash.heads);
    hf_copy_size(reader, "ple_conv_kernel_size", "ple.conv_kernel", 4);
    json_object *end = hf_find(reader, "eos_token_id");
    if (json_object_is_type(end, json_type_array))
        end = json_object_array_get_idx(end, 0);
    hf_put_size(reader, "ple.eos_token_id",
                end && json_number(end) == 0 ? 0 : hf_size(reader, "eos_token_id", end, 0));
}

__extension__ typedef unsigned __int128 uint128;

/* NumPy's default generator, which is PCG64 with the XSL-RR output. */
struct pcg {
    uint128 state, increment;
};

static uint64_t pcg_next(struct pcg *pcg) {
    pcg->state =
        pcg->state * ((uint128)0x2360ed051fc65da4 << 64 | 0x4385df649fccf645) + pcg->increment;
    uint64_t bits = (uint64_t)(pcg->state >> 64) ^ (uint64_t)pcg->state;
    unsigned turn = (unsigned)(pcg->state >> 122);
    return bits >> turn | bits << (-turn & 63);
}

static uint32_t hash_word(uint32_t word, uint32_t *constant, uint32_t step) {
    word ^= *constant;
    word *= *constant *= step;
    return word ^ word >> 16;
}

/* As NumPy's SeedSequence spreads a seed of one word. */
static struct pcg pcg_seeded(uint32_t seed) {
    uint32_t pool[4], constant = 0x43b0d7e5;
    for (size_t i = 0; i < 4; i++)
        pool[i] = hash_word(i ? 0 : seed, &constant, 0x931e8875);
    for (size_t i = 0; i < 16; i++) {
        if (i / 4 == i % 4)
            continue;
        uint32_t mixed =
            0xca01f9dd * pool[i % 4] - 0x4973f715 * hash_word(pool[i / 4], &constant, 0x931e8875);
        pool[i % 4] = mixed ^ mixed >> 16;
    }
    uint128 halves[2] = {0};
    constant = 0x8b51f9dd;
    for (size_t i = 0; i < 8; i++)
        halves[i / 4] |= (uint128)hash_word(pool[i % 4], &constant, 0x58f38ded) << 32 * (i % 4 ^ 2);
    struct pcg pcg = {.increment = halves[1] << 1 | 1};
    pcg.state = pcg.increment + halves[0];
    pcg_next(&pcg);
    return pcg;
}

/* By Lemire's method. */
static uint64_t pcg_below(struct pcg *pcg, uint64_t bound) {
    uint128 product;
    do
        product = (uint128)pcg_next(pcg) * bound;
    while ((uint64_t)product < -bound % bound);
    return (uint64_t)(product >> 64);
}

void hf_read_engrams(struct hf_reader *reader) {
    struct ngram_hash hash;
    hash.layer_count = hf_get_layers(reader, "engram_layer_ids", 0, hash.layers);
    if (!read_sizes(reader, &hash, "engram_max_ngram_size", "engram_n_heads"))
        return;
    reader->hf->engram_tokens = hf_get_size(reader, "engram_compressed_vocab_size", 0);
    for (size_t layer = 0; layer < hash.layer_count; layer++) {
        struct pcg pcg = pcg_seeded(SEED_STEP * hash.layers[layer]);
        for (size_t i = 0; i < hash.size; i++)
            hash.multipliers[layer * hash.size + i] =
                2 * pcg_below(&pcg, multiplier_bound(reader->hf->engram_tokens)) + 1;
    }
    put_hash(reader, &hash, hf_get_size(reader, "engram_vocab_size", 0), 1);
    hf_copy_size(reader, "engram_head_dim", "embedding_length_per_layer_input", 0);
    hf_put_size(reader, "engram.pad_token_id", hf_get_count(reader, "engram_pad_token_id"));
    size_t count = min_size(hf_get_size(reader, "vocab_size", 0), (size_t)16 * MAX_WIDTH);
    int32_t *zeros = reader->failed ? NULL : mem_alloc(count, sizeof *zeros, reader->error);
    reader->failed = !zeros;
    hf_put_array(reader, "engram.token_map", META_I32, zeros, count);
    free(zeros);
}
