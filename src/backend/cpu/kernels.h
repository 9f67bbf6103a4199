/* The inner loops. scalar/ defines each one's result, and every other version gives the same
 * bits. A kernel never allocates or schedules. */
#ifndef QUERN_BACKEND_CPU_KERNELS_H
#define QUERN_BACKEND_CPU_KERNELS_H

#include "backend/cpu/panel.h"
#include "backend/cpu/span_kernels.h"

/* Reductions keep this many running values, whatever the vector width, and join them in a tree. */
#define REDUCTION_LANES 16

/* Activations for types with blocks of under 256. */
struct input_block {
    int8_t values[32];
    float scale;
    float sum;
    /* The sum times -8, -16 and -128: what undoes a bias that made weights unsigned. For a type
     * that has_half_scales, the first two are instead each half's sum times -16. */
    int32_t offsets[3];
};

/* Activations for types with blocks of 256. */
struct input_superblock {
    int8_t values[256];
    float scale;
    int16_t sums_of_16[16], sums_of_32[8];
};

/* Activations for F16 and BF16 weights. A row's last block may be short, by a multiple of 16. */
#define I16_BLOCK ((size_t)256)
struct input_i16_block {
    int16_t values[I16_BLOCK];
    float scale;
};

/* A tile is BAND_ROWS rows of weights by at most this many tokens. */
#define MAX_TILE_TOKENS 48

/* Up to this many tokens need no tiles. */
#define FEW_TOKENS 4

/* From this many tokens on, a matrix unit repays its longer unpacking. */
#define MATRIX_UNIT_TOKENS 12

struct tile {
    const void *weights; /* from unpack */
    size_t blocks;
    const uint8_t *inputs; /* a row of input blocks for each token */
    size_t input_stride, tokens;
    float *sums; /* [MAX_TILE_TOKENS][BAND_ROWS]; rows past `tokens` may be written too */
    /* Memory to start loading meanwhile, a step for each 32 columns. */
    const uint8_t *prefetch;
    size_t prefetch_step;
};

/* The matmuls of one quantized type. */
struct block_kernels {
    /* One token, straight from packed panels. */
    void (*multiply_one)(const struct weight_type *type, const uint8_t *panels, size_t panel_count,
                         size_t blocks, const void *input, float *sums);
    /* For more tokens, a band is unpacked once and then multiplied a tile at a time. */
    void (*unpack)(const struct weight_type *type, const uint8_t *band, size_t blocks,
                   void *weights);
    void (*multiply_tile)(const struct weight_type *type, const struct tile *tile);
    size_t unpacked_block_bytes; /* for a band */
    size_t tile_tokens;
    /* From two tokens to FEW_TOKENS. The tile's weights are a band as it is packed. NULL for a type
     * that is too slow to unpack. */
    void (*multiply_few)(const struct tile *tile);
};

/* How a matmul's terms are stored, little-endian. */
enum term_format { TERMS_F32, TERMS_F16, TERMS_BF16, TERMS_F8 };

/* Of a float type. */
static inline enum term_format term_format_of(const struct weight_type *type) {
    return type->id == TYPE_F16       ? TERMS_F16
           : type->id == TYPE_BF16    ? TERMS_BF16
           : type->id == TYPE_F8_E4M3 ? TERMS_F8
                                      : TERMS_F32;
}

static inline size_t term_bytes(enum term_format format) {
    return format == TERMS_F32 ? 4 : format == TERMS_F8 ? 1 : 2;
}

/* sums[r][i] = the sum over k, in order, of factors[r][k] * terms[k][i]. It serves float weights,
 * attention's scores and its weighted values. */
struct float_matmul {
    const float *factors;
    size_t factor_stride, rows, depth;
    const uint8_t *terms; /* in groups of 16 consecutive i */
    enum term_format format;
    size_t groups, group_stride, depth_stride; /* strides in bytes */
    const uint8_t *ahead; /* laid out as the terms are, to start loading meanwhile; may be NULL */
    float *sums;
    size_t sum_stride;
    bool resume; /* start from what sums holds */
};

/* The rows that a matmul of float weights takes at once. */
#define FLOAT_ROWS ((size_t)64)

/* Multiplies narrow float weights as int16: each is rounded after its row's multiplier, which keeps
 * every block's exact sum within an int32. */
struct i16_matmul {
    const uint8_t *panels;
    size_t rows, columns; /* multiples of 16, the first up to FLOAT_ROWS */
    enum term_format format;
    const uint8_t *multipliers; /* from measure_panel */
    const uint8_t *inputs;      /* a row of input_i16_blocks for each token */
    size_t input_stride, tokens;
    float *sums;   /* [tokens][rows] */
    void *rounded; /* room for a block of all the rows */
};

#define ROUNDED_BLOCK_BYTES (FLOAT_ROWS * I16_BLOCK * sizeof(int16_t))

/* The end of a matmul: combines activation(sums + bias) x factor with what is in out. */
struct epilogue {
    const float *sums, *bias;
    float *out;
    size_t rows, width;
    size_t sum_stride, out_stride;
    enum combine combine;
    enum activation activation;
    float limit;
    /* Both NULL, or for each row its factor and its place in out. */
    const float *factors;
    const uint32_t *out_rows;
};

/* One token of a causal convolution of each channel, and then SiLU. */
struct convolution {
    float *values;                    /* in and out */
    size_t count;                     /* a multiple of 16 */
    const float *conv_weights, *bias; /* the second may be NULL */
    bool is_linear;                   /* no SiLU */
    float *earlier;                   /* tap_count - 1 inputs, the oldest first; moves on by one */
    size_t tap_count, tap_stride, earlier_stride;
};

/* Tokens that pass through a head together. Their inputs stay in the second-level cache. */
#define SCAN_TOKENS ((size_t)64)

enum recurrence_rule {
    RULE_DELTA,         /* d = beta (v - decay S'k) */
    RULE_CHANNEL_DELTA, /* the same, with a decay for each channel of k */
    RULE_ADDITIVE       /* d = beta v */
};

/* One head's recurrence, token by token: with S the state,  S = decay S + k d',  out = S'q. */
struct delta_steps {
    enum recurrence_rule rule;
    float *state; /* as [value / 16][key][value % 16] */
    size_t size;  /* of a key */
    /* How many value channels to run, a multiple of 16. `state`, `values` and `out` start at the
     * first. */
    size_t channels;
    size_t tokens;
    const float *queries, *keys, *values, *decays, *betas;
    float *out;
    size_t query_stride, key_stride, value_stride, out_stride;
    /* For RULE_CHANNEL_DELTA, a token's decays are followed by their products with its key. */
    size_t decay_stride;
    bool is_slice; /* another thread has the state that follows */
};

struct kernels {
    const struct block_kernels *(*for_type)(const struct weight_type *type);
    /* The tiles of a matrix unit, which have no multiply_one. NULL where there is no such unit. */
    const struct block_kernels *(*for_prompts)(const struct weight_type *type);
    void (*multiply_floats)(const struct float_matmul *matmul);
    void (*multiply_i16)(const struct i16_matmul *matmul);
    /* Finds each row's multiplier, as a little-endian BF16. It is NaN for a damaged row. */
    void (*measure_panel)(const uint8_t *panel, enum term_format format, size_t columns,
                          uint8_t *multipliers);
    void (*finish)(const struct epilogue *epilogue);
    void (*quantize_blocks)(const float *values, size_t count, struct input_block *blocks);
    void (*quantize_superblocks)(const float *values, size_t count,
                                 struct input_superblock *blocks);
    /* Rounds a multiple of 16 values to the scale_by_length that it returns. */
    float (*quantize_i16)(const float *values, size_t count, int16_t *numbers);

    /* Fills in the scores of all the group's queries, over `any` rounded out to 16 positions. */
    void (*score_integers)(const struct span_plane *keys, const struct query_group *group);
    /* Turns the scores into results. */
    void (*weigh_integers)(const struct span_plane *values, const struct query_group *group);

    void (*convolve)(const struct convolution *convolution);
    void (*delta_rule)(const struct delta_steps *steps);

    /* In those below, out may be the input. Here the weights may be NULL, and next the bias. */
    void (*rms_norm)(const float *values, const float *weights, size_t count, float epsilon,
                     float *out);
    void (*layer_norm)(const float *values, const float *weights, const float *bias, size_t count,
                       float epsilon, float *out);
    /* `rotation` is a row of struct attention's rope_cos_sin. */
    void (*rotate)(float *head, const float *rotation, size_t count, bool adjacent_pairs);
    void (*scale)(const float *values, size_t count, float factor, float *out);
    /* out = out * out_factor + values * factor */
    void (*blend)(const float *values, size_t count, float factor, float out_factor, float *out);
    /* Saturates, but an infinity becomes NaN, by x * 0 + x, so that damage reaches the logits. */
    void (*to_f16)(const float *values, size_t count, uint8_t *halves);
    /* Ignores NaN. */
    float (*maximum)(const float *values, size_t count);
    /* out = exp(values - shift), and returns their sum. */
    float (*exp_sum)(const float *values, size_t count, float shift, float *out);

    /* Does `rounds` rounds of the fastest exact int8 products, in registers, and returns the
     * multiply-adds done. NULL for portable C. */
    double (*integer_peak)(size_t rounds);
    /* Reads memory, asking ahead for it as multiply_one does, or not. NULL for portable C. */
    uint32_t (*read_memory)(const uint8_t *bytes, size_t size, bool asks_ahead);
};

/* The best kernels for a band that will be multiplied by this many tokens in all. */
static inline const struct block_kernels *
kernels_for(const struct kernels *kernels, const struct weight_type *type, size_t tokens) {
    bool on_unit = kernels->for_prompts && tokens >= MATRIX_UNIT_TOKENS;
    return on_unit ? kernels->for_prompts(type) : kernels->for_type(type);
}

/* Overwrites `values`, which must have room to be padded to a multiple of 16. */
static inline void encode_query(const struct kernels *kernels, enum kv_type type, float *values,
                                size_t channels, float factor, struct integer_query *query) {
    for (size_t i = channels; i % 16; i++)
        values[i] = 0;
    if (type == KV_Q8) {
        kv_rotate(values, channels);
        factor /= (float)Q8_ROTATION(channels);
    }
    query->scale =
        kernels->quantize_i16(values, round_up(channels, 16), (void *)(query + 1)) * factor;
}

/* Each overwrites the slots that it has better kernels for. */
typedef void kernel_installer(struct kernels *kernels);
kernel_installer install_scalar, install_avx2, install_avxvnni, install_avx512, install_avx512vnni,
    install_amx, install_neon, install_dotprod, install_i8mm, install_vxe;

#endif
