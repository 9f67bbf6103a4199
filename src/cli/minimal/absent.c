/* What the minimal build has in place of the parts that need libraries or a build system. */
#include "backend/cpu/isa.h"
#include "backend/cpu/kernels.h"
#include "cli/args/command.h"
#include "hub/hub.h"
#include "model/hf/folder.h"
#include "model/identity.h"
#include "tokenizer/tokenizer.h"
#include "tools/state_check.h"

#include <strings.h>

extern const struct command bench_command, check_command;
const struct command *const commands[] = {&bench_command, &check_command, NULL};

static bool refuse(const char *what, quern_error *error) {
    return FAIL(error, "the minimal build cannot %s; make builds the whole program", what);
}

bool hub_is_name(const char *source) {
    (void)source;
    return false;
}

char *hub_fetch(const struct hub_request *request, quern_error *error) {
    (void)request;
    refuse("download", error);
    return NULL;
}

bool hf_check_settings(const char *folder, quern_error *error) {
    (void)folder;
    return refuse("read a folder, but only its config.json or a GGUF file", error);
}

bool hf_read_folder(struct checkpoint *checkpoint, const char *folder,
                    const struct checkpoint_options *options, quern_error *error) {
    (void)checkpoint, (void)options;
    return hf_check_settings(folder, error);
}

bool check_saved_state(quern_model *model, const quern_context_options *options, const char *path,
                       struct state_check *result, quern_error *error) {
    (void)model, (void)options, (void)path, (void)result;
    return refuse("save a state", error);
}

bool part_digest(const quern_model *model, const struct part *part, uint64_t *digest,
                 quern_error *error) {
    (void)model, (void)part, (void)digest;
    return refuse("save a state", error);
}

bool blueprint_fingerprint(const struct blueprint *blueprint, uint64_t *fingerprint,
                           quern_error *error) {
    (void)blueprint, (void)fingerprint;
    return refuse("run on several ranks", error);
}

/* Neither command reads or writes text, so nothing looks inside it. */
quern_tokenizer *tokenizer_new(const struct metadata *meta, const char *pretokenizer,
                               const quern_reporter *reporter, quern_error *error) {
    static max_align_t nothing;
    (void)meta, (void)pretokenizer, (void)reporter, (void)error;
    return (quern_tokenizer *)&nothing;
}

void tokenizer_free(quern_tokenizer *tokenizer) {
    (void)tokenizer;
}

/* The CPU has only its portable kernels, since it is here to be a reference. */

size_t isa_count(void) {
    return 1;
}

const char *isa_name(size_t isa) {
    (void)isa;
    return "scalar";
}

bool isa_available(size_t isa) {
    return isa == 0;
}

bool isa_choose(const char *name, size_t *isa, quern_error *error) {
    *isa = 0;
    return !name || strcasecmp(name, isa_name(0)) == 0 || refuse("use vector kernels", error);
}

void isa_kernels(size_t isa, struct kernels *kernels) {
    (void)isa;
    *kernels = (struct kernels){0};
    install_scalar(kernels);
}
