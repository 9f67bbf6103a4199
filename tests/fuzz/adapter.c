/* The first byte chooses a model. The rest is an adapter's GGUF file, or an adapter_config.json and
 * a safetensors file. */
#include "../unit/tiny_kinds.h"
#include "engine/context.h"
#include "fuzz.h"
#include "model/adapter/peft.h"

static struct session session_of_kind(size_t kind) {
    static const struct recipe *const recipes[] = {&shared_expert, &delta_nets, &learned_positions,
                                                   &sparse_latents};
    static struct session sessions[COUNT_OF(recipes)];
    kind %= COUNT_OF(recipes);
    if (!sessions[kind].context)
        sessions[kind] =
            session_start(tiny_model(*recipes[kind], (quern_model_options){.threads = 1}),
                          (quern_context_options){0});
    return sessions[kind];
}

void fuzz_adapter(struct slice input) {
    if (!input.size)
        return;
    struct session session = fork_of(session_of_kind((unsigned char)*input.data));
    input = slice_range(input, 1, input.size);
    const char *source = scratch_folder();
    if (has_parts(input)) {
        scratch_write(PEFT_CONFIG, take_part(&input));
        scratch_write(PEFT_WEIGHTS, input);
    } else {
        source = scratch_write("adapter.gguf", input);
    }
    quern_adapter *adapter = quern_adapter_open(session.context->model, source, NULL, &fault);
    if (succeeded(adapter)) {
        const quern_input step = {session.sequence, (quern_token[]){0, 7, TINY_EOS}, 3, 2};
        CHECK(quern_sequence_set_adapter(session.sequence, adapter, &fault));
        CHECK(quern_step(session.context, &step, 1, &fault) || fault_mentions("not finite"));
    }
    quern_adapter_free(adapter);
    quern_sequence_free(session.sequence);
}
