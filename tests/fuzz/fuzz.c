#include "fuzz.h"
#include "tokenizer/tokenizer.h"
#include "tokenizer/vocabulary.h"

#include <signal.h>
#include <stdio.h>
#include <sys/time.h>
#include <unistd.h>

/* Of processor time, since a busy machine can stall a process for any time on the clock. */
enum { SECONDS_PER_INPUT = 30 };
enum { MAX_PATHS = 32 };

static const struct {
    const char *argument;
    fuzz_target *run;
} targets[] = {{"--target=gguf", fuzz_gguf},
               {"--target=safetensors", fuzz_safetensors},
               {"--target=quantized", fuzz_quantized},
               {"--target=pickle", fuzz_pickle},
               {"--target=tokenizer", fuzz_tokenizer},
               {"--target=jinja", fuzz_jinja},
               {"--target=preset", fuzz_preset},
               {"--target=grammar", fuzz_grammar},
               {"--target=reply", fuzz_reply},
               {"--target=state", fuzz_state},
               {"--target=override", fuzz_override},
               {"--target=type_list", fuzz_type_list},
               {"--target=tasks", fuzz_tasks},
               {"--target=go_template", fuzz_go_template},
               {"--target=manifest", fuzz_manifest},
               {"--target=adapter", fuzz_adapter},
               {"--target=projector", fuzz_projector},
               {"--target=data_url", fuzz_data_url},
               {"--target=tower_folder", fuzz_tower_folder},
               {"--target=image", fuzz_image}};

quern_error fault;
static fuzz_target *target;
static char *folder, *paths[MAX_PATHS];
static size_t path_count;

void check_failed(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: %s is false. The last error: %s\n", file, line, condition,
            fault.message);
    abort();
}

bool succeeded(bool ok) {
    CHECK(ok || *fault.message);
    return ok;
}

bool fault_mentions(const char *words) {
    return strstr(fault.message, words) != NULL;
}

static const char *end_of_part(struct slice input) {
    return memmem(input.data, input.size, PART_END, strlen(PART_END));
}

bool has_parts(struct slice input) {
    return end_of_part(input) != NULL;
}

struct slice take_part(struct slice *input) {
    const char *end = end_of_part(*input);
    struct slice part = {input->data, end ? (size_t)(end - input->data) : input->size};
    *input = slice_range(*input, part.size + (end ? strlen(PART_END) : 0), input->size);
    return part;
}

char *as_string(struct slice text) {
    char *string = mem_copy_string(text.data, text.size, &fault);
    CHECK(string);
    return string;
}

const char *scratch_folder(void) {
    return folder;
}

const char *scratch_path(const char *name) {
    char *path = mem_format(&fault, "%s/%s", folder, name);
    CHECK(path && path_count < MAX_PATHS);
    return paths[path_count++] = path;
}

const char *scratch_write(const char *name, struct slice contents) {
    const char *path = scratch_path(name);
    FILE *file = fopen(path, "wb");
    CHECK(file && fwrite(contents.data, 1, contents.size, file) == contents.size && !fclose(file));
    return path;
}

const quern_tokenizer *byte_tokenizer(const char *const *words, size_t count,
                                      size_t first_control) {
    enum { MAX_WORDS = 32 };
    char bytes[256][8];
    struct meta_string tokens[256 + MAX_WORDS];
    int32_t types[256 + MAX_WORDS];
    size_t total = 256 + count;
    CHECK(count <= MAX_WORDS);
    for (size_t i = 0; i < total; i++) {
        if (i < 256)
            snprintf(bytes[i], sizeof bytes[i], "<0x%02zX>", i);
        const char *spelling = i < 256 ? bytes[i] : words[i - 256];
        tokens[i] = (struct meta_string){spelling, strlen(spelling)};
        types[i] = i < 256 ? TOKEN_BYTE : i < 256 + first_control ? TOKEN_NORMAL : TOKEN_CONTROL;
    }
    struct metadata meta = {0};
    quern_tokenizer *tokenizer;
    CHECK(meta_set_string(&meta, "tokenizer.ggml.model", "llama", &fault) &&
          meta_set_array(&meta, "tokenizer.ggml.tokens", META_STRING, tokens, total, &fault) &&
          meta_set_array(&meta, "tokenizer.ggml.token_type", META_I32, types, total, &fault) &&
          meta_set_u32(&meta, "tokenizer.ggml.eos_token_id", (uint32_t)total - 1, &fault) &&
          (tokenizer = tokenizer_new(&meta, NULL, NULL, &fault)));
    meta_free(&meta);
    return tokenizer;
}

struct buffer bytes_of_tensor(const struct tensor *tensor) {
    size_t size = tensor_bytes(tensor);
    uint8_t *bytes = mem_alloc(size, 1, &fault);
    float *last_row = mem_alloc(tensor->shape[0], sizeof *last_row, &fault);
    CHECK(bytes && last_row && tensor->read(tensor, 0, tensor_rows(tensor), bytes, &fault));
    CHECK(tensor_read_floats(tensor, tensor_rows(tensor) - 1, 1, last_row, &fault));
    free(last_row);
    return (struct buffer){(char *)bytes, size, size};
}

static void on_timeout(int number) {
    static const char message[] = "one input passed the limit of processor time\n";
    (void)number, (void)!write(STDERR_FILENO, message, sizeof message - 1);
    abort();
}

/* `ulimit -S -t` ends a run, and SIGUSR1 asks libFuzzer to finish. */
static void on_end_of_run(int number) {
    (void)number;
    raise(SIGUSR1);
}

static void remove_folder(void) {
    rmdir(folder);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): libFuzzer's signature */
int LLVMFuzzerInitialize(int *argc, char ***argv) {
    for (size_t i = 0; *argc > 1 && i < COUNT_OF(targets); i++)
        if (strcmp((*argv)[1], targets[i].argument) == 0)
            target = targets[i].run;
    if (!target) {
        for (size_t i = 0; i < COUNT_OF(targets); i++)
            fprintf(stderr, "usage: %s %s FILE...\n", **argv, targets[i].argument);
        exit(2);
    }
    const char *parent = getenv("TMPDIR");
    folder = mem_format(&fault, "%s/quern-fuzz-XXXXXX", parent ? parent : "/tmp");
    CHECK(folder && mkdtemp(folder) && !atexit(remove_folder));
    sigaction(SIGPROF, &(struct sigaction){.sa_handler = on_timeout}, NULL);
    sigaction(SIGXCPU, &(struct sigaction){.sa_handler = on_end_of_run, .sa_flags = SA_RESTART},
              NULL);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value = {SECONDS_PER_INPUT, 0}}, NULL);
    *fault.message = '\0';
    target((struct slice){(const char *)data, size});
    while (path_count) {
        unlink(paths[--path_count]);
        free(paths[path_count]);
    }
    return 0;
}
