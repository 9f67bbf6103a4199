/* The numbers in a KV cache, as every back end stores them. docs/state.md has the formats. */
#ifndef QUERN_BACKEND_KV_FORMAT_H
#define QUERN_BACKEND_KV_FORMAT_H

/* Saved states hold these ids. The first three are GGUF's. */
enum kv_type {
    KV_F32 = 0,
    KV_F16 = 1,
    KV_Q8_BLOCKS = 8, /* GGUF's Q8_0, which only saved states before version 3 have */
    KV_I16 = 0x5101,
    KV_Q8 = 0x5108
};

/* An integer head has one scale, chosen so that no sum can overflow. These are the limits of its
 * numbers before they are rounded. */
enum {
    /* The product of a query's length and a key's fits an int32. */
    I16_MAX_LENGTH = 46300,
    I16_MAX = 32766,
    I16_MAX_VALUE = 4094,
    Q8_MAX = 127,
    Q8_RUN = 32 /* a q8_0 head has a multiple of this many channels */
};

/* A scale is stored as the leading bits of a float, less its sign. An int16 head keeps those in the
 * lowest bit of each of its first channels, so that it takes no more room than F16. */
enum { I16_SCALE_BITS = 12, Q8_SCALE_BITS = 16 };

/* The rows of struct attention's balance. */
enum balance_row { BALANCE_KEYS, BALANCE_QUERIES, BALANCE_ROWS };

/* A head whose numbers are all smaller is stored as zeros, since their squares could underflow. */
#define KV_MIN_MAGNITUDE 0x1p-50f

/* The size of the Hadamard matrix that spreads the outliers of q8_0 heads. */
#define Q8_ROTATION(channels) ((channels) % 64 ? 32 : 64)

#endif
