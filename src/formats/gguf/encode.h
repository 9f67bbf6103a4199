/* The bytes of one GGUF file. gguf_write decides which files there are, and when they appear. */
#ifndef QUERN_FORMATS_GGUF_ENCODE_H
#define QUERN_FORMATS_GGUF_ENCODE_H

#include "formats/gguf/gguf.h"

struct gguf_progress {
    uint64_t done, total; /* bytes of tensors */
};

/* Writes the keys of `file` and then those of `extra_keys`. */
bool gguf_encode(struct output_file *output, const struct gguf_contents *file,
                 const struct metadata *extra_keys, const struct gguf_write_options *options,
                 struct gguf_progress *progress, quern_error *error);

/* Of one file with these contents. */
bool gguf_file_size(const struct gguf_contents *file, uint64_t *size, quern_error *error);

static inline size_t gguf_padded_bytes(const struct tensor *tensor) {
    return round_up(tensor_bytes(tensor), GGUF_DEFAULT_ALIGNMENT);
}

#endif
