/* What the fuzz targets share. An input is one or more parts, with PART_END between them. */
#ifndef QUERN_TESTS_FUZZ_H
#define QUERN_TESTS_FUZZ_H

#include "base/unicode.h"
#include "formats/tensor_store.h"
#include "quern.h"

#define PART_END "\n=====\n"

typedef void fuzz_target(struct slice input);
fuzz_target fuzz_gguf, fuzz_safetensors, fuzz_pickle, fuzz_quantized, fuzz_tokenizer, fuzz_jinja,
    fuzz_grammar, fuzz_reply, fuzz_preset, fuzz_state, fuzz_override, fuzz_go_template,
    fuzz_manifest, fuzz_adapter, fuzz_projector, fuzz_data_url, fuzz_tower_folder, fuzz_image,
    fuzz_type_list, fuzz_tasks;

/* libFuzzer's entry points. The first argument must be --target=NAME. */
int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Writes the unit tests' tiny models and their states, as seeds under `folder`. */
void write_tiny_seeds(const char *folder);

/* For every call that a target makes. It is emptied before each input. */
extern quern_error fault;

#define CHECK(condition) ((condition) ? (void)0 : check_failed(__FILE__, __LINE__, #condition))
_Noreturn void check_failed(const char *file, int line, const char *condition);
/* Passes on the result of a call that may refuse its input, but must then say why. */
bool succeeded(bool ok);
bool fault_mentions(const char *words);

bool has_parts(struct slice input);
/* Empty once there are no more. */
struct slice take_part(struct slice *input);
/* A copy that ends with a NUL, for the caller to free. */
char *as_string(struct slice text);

/* A folder that is emptied after each input, and paths in it, which last as long. */
const char *scratch_folder(void);
const char *scratch_path(const char *name);
const char *scratch_write(const char *name, struct slice contents);

/* Has a token for each byte, and then the words. Those from `first_control` on are control tokens,
 * and the last one ends a text. It is never freed. */
const quern_tokenizer *byte_tokenizer(const char *const *words, size_t count, size_t first_control);

/* Reads and decodes all of a tensor. The caller frees the bytes. */
struct buffer bytes_of_tensor(const struct tensor *tensor);

#endif
