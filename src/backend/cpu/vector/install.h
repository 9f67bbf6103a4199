/* Fills the kernel table with one instruction set's vector kernels. */
#ifndef QUERN_BACKEND_CPU_VECTOR_INSTALL_H
#define QUERN_BACKEND_CPU_VECTOR_INSTALL_H

#include "backend/cpu/vector/attention.h"
#include "backend/cpu/vector/block_types.h"
#include "backend/cpu/vector/elementwise.h"
#include "backend/cpu/vector/i16_matmul.h"
#include "backend/cpu/vector/quantize.h"
#include "backend/cpu/vector/recurrences.h"

static double integer_peak(size_t rounds) {
    enum { SUMS = 12 };
    vint partials[SUMS][DOT_VECTORS];
    UNROLL
    for (uint32_t i = 0; i < SUMS * DOT_VECTORS; i++) /* equal sums could be merged */
        partials[i / DOT_VECTORS][i % DOT_VECTORS] = (vint)splat_word(i);
    vword operand = splat_word(EACH_BYTE);
    for (size_t round = 0; round < rounds; round++) {
        UNROLL
        for (int i = 0; i < SUMS; i++) {
            operand = (vword)pin((vint)operand);
            dot_step(partials[i], operand, operand, 1, 4);
            partials[i][0] = pin(partials[i][0]);
        }
    }
    return (double)rounds * SUMS * LANES * 4;
}

static uint32_t read_memory(const uint8_t *bytes, size_t size, bool asks_ahead) {
    vword all = {0};
    for (size_t line = 0; line + CACHE_LINE <= size; line += CACHE_LINE) {
        if (asks_ahead)
            prefetch_stream(bytes + line);
        UNROLL
        for (size_t offset = 0; offset < CACHE_LINE; offset += sizeof all)
            all |= load_words(bytes + line + offset);
    }
    return (uint32_t)largest_int_lane((vint)all);
}

/* Enough for an instruction set that adds only a better dot product to an earlier one. */
static inline void install_block_kernels(struct kernels *kernels) {
    kernels->for_type = for_type;
    kernels->multiply_i16 = multiply_i16;
    kernels->score_integers = score_integers;
    kernels->weigh_integers = weigh_integers;
    kernels->integer_peak = integer_peak;
    kernels->read_memory = read_memory;
}

static inline void install_vector_kernels(struct kernels *kernels) {
    install_block_kernels(kernels);
    kernels->multiply_floats = multiply_floats;
    kernels->measure_panel = measure_panel;
    kernels->quantize_i16 = quantize_i16;
    kernels->finish = finish;
    kernels->quantize_blocks = quantize_blocks;
    kernels->quantize_superblocks = quantize_superblocks;
    kernels->convolve = convolve;
    kernels->delta_rule = delta_rule;
    kernels->rms_norm = rms_norm;
    kernels->layer_norm = layer_norm;
    kernels->rotate = rotate;
    kernels->scale = scale;
    kernels->blend = blend;
    kernels->to_f16 = to_f16;
    kernels->maximum = maximum;
    kernels->exp_sum = exp_sum;
}

#endif
