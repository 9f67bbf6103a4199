/* Between each type's bytes and small integers. For src/quant alone. */
#ifndef QUERN_QUANT_BLOCKS_H
#define QUERN_QUANT_BLOCKS_H

#include "quant/block_format.h"

typedef void block_unpacker(const uint8_t *block, struct unpacked_block *out);
block_unpacker unpack_q4_0, unpack_q4_1, unpack_q5_0, unpack_q5_1, unpack_q8_0, unpack_f8q8,
    unpack_mxfp4, unpack_iq4_nl, unpack_iq4_xs, unpack_q2_k, unpack_q3_k, unpack_q4_k, unpack_q5_k,
    unpack_q6_k, unpack_q1_0, unpack_q2_0, unpack_tq1_0, unpack_tq2_0, unpack_nvfp4;
block_unpacker unpack_iq1_s, unpack_iq1_m, unpack_iq2_xxs, unpack_iq2_xs, unpack_iq2_s,
    unpack_iq3_xxs, unpack_iq3_s;

/* The reverse, for scales and values that the type can hold. */
typedef void block_packer(const struct unpacked_block *in, uint8_t *block);
block_packer pack_q4_0, pack_q4_1, pack_q5_0, pack_q5_1, pack_q8_0, pack_f8q8, pack_mxfp4,
    pack_iq4_nl, pack_iq4_xs, pack_q2_k, pack_q3_k, pack_q4_k, pack_q5_k, pack_q6_k, pack_q1_0,
    pack_q2_0, pack_tq1_0, pack_tq2_0, pack_nvfp4;
block_packer pack_iq1_s, pack_iq1_m, pack_iq2_xxs, pack_iq2_xs, pack_iq2_s, pack_iq3_xxs,
    pack_iq3_s;

#endif
