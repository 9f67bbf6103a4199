/* Baichuan and Baichuan 2: Llama with RoPE in the 7B, and with ALiBi in the 13B. */
#include "model/families/common.h"

#include "base/memory.h"
#include "model/hf/views.h"

#include <math.h>

static const struct tensor_spec tensors[] = {
    {ROLE_QKV, "attn_qkv.weight", "self_attn.W_pack.weight", DIM_WIDTH, DIM_QKV, TENSOR_OPTIONAL | HF_SPLIT},
    {0},
};

/* Each model comes with its own code, and neither kind of file records these differences. */
enum { LAYERS_OF_13B = 40,
       VOCABULARY_OF_BAICHUAN_2 = 125696 };

static void configure(struct key_reader *reader, struct model_config *config) {
    (void)reader;
    config->alibi = config->layer_count == LAYERS_OF_13B;
    if (config->alibi)
        config->ropes[MAIN_ROPE].size = 0;
}

/* Judges by a few rows, and allows for the error of types under 8 bits. */
static bool check_unit_rows(const struct tensor *tensor, bool *are_unit, quern_error *error) {
    enum { SAMPLES = 8 };
    double tolerance = tensor->type->block_bytes < tensor->type->block_values ? 0.1 : 0.01;
    float *row = mem_alloc(tensor->shape[0], sizeof *row, error);
    bool ok = row != NULL;
    *are_unit = true;
    for (size_t i = 0; ok && i < SAMPLES; i++) {
        ok = tensor_read_floats(tensor, tensor->shape[1] / SAMPLES * i, 1, row, error);
        double squares = 0;
        for (size_t j = 0; j < tensor->shape[0]; j++)
            squares += (double)row[j] * row[j];
        *are_unit &= squares == 0 || fabs(sqrt(squares) - 1) < tolerance;
    }
    free(row);
    return ok;
}

/* Baichuan 2 scales its output rows to length 1, which llama.cpp's converter leaves undone. */
static bool repair(struct checkpoint *checkpoint, quern_error *error) {
    const struct tensor *output = checkpoint_find(checkpoint, "output.weight");
    bool are_unit = true;
    if (output && output->shape[1] == VOCABULARY_OF_BAICHUAN_2 &&
        !check_unit_rows(output, &are_unit, error))
        return false;
    return are_unit ||
           view_changed(checkpoint, &checkpoint->tensors[output - checkpoint->tensors],
                        output->type->unpack ? TYPE_Q8_0 : output->type->id, scale_to_unit, error);
}

static void read_hf_config(struct hf_reader *reader) {
    hf_read_decoder(reader);
    reader->hf->unit_output_rows = hf_get_count(reader, "vocab_size") == VOCABULARY_OF_BAICHUAN_2;
}

const struct family baichuan_family = {
    .name = "baichuan",
    .tables = {tensors, llama_tensors, decoder_tensors},
    .norm_epsilon = 1e-6f,
    .rope_base = 1e4f,
    .rope_adjacent_pairs = true,
    .configure = configure,
    .repair = repair,
    .hf_model_types = NAMES("baichuan"),
    .hf_read_config = read_hf_config,
};
