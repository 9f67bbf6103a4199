/* Writing any model source as GGUF. Splitting and merging are conversions that change no tensor. */
#ifndef QUERN_TOOLS_CONVERT_H
#define QUERN_TOOLS_CONVERT_H

#include "formats/gguf/gguf.h"

struct convert_options {
    const char *hub_file;
    const char *base; /* the model that the source is a LoRA adapter for; may be NULL */
    const char *type; /* a type or recipe; NULL keeps each tensor's own */
    const char *name; /* replaces general.name */
    bool allow_requantize;
    bool projector;        /* writes the folder's vision tower, and not its text model */
    bool no_mtp, mtp_only; /* leaves out the next-token head, or all but that */
    bool keys_only;        /* leaves out the tensors */
    int32_t threads;
    struct gguf_write_options write; /* but for its pool */
};

/* In `output`, {ftype} and {outtype} stand for the type in small letters, and in capitals for it in
 * capitals. For a projector or a head it may be a folder, which gets mmproj-NAME-TYPE.gguf or
 * mtp-NAME-TYPE.gguf. */
bool convert_model(const char *source, const char *output, const struct convert_options *options,
                   quern_error *error);

struct checkpoint;
/* Warns if the checkpoint's folder has a vision tower, which a file of its text model leaves out.
 */
bool mention_tower(const struct checkpoint *text, const quern_reporter *reporter,
                   quern_error *error);
/* Leaves out, with a warning, a next-token head that must have a file of its own. */
bool part_with_mtp(struct checkpoint *text, const quern_reporter *reporter, quern_error *error);

#endif
