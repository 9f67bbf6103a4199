/* Saved states in a folder, within a size, found by the tokens that they start with. */
#ifndef QUERN_ENGINE_SCHEDULER_PREFIX_DISK_H
#define QUERN_ENGINE_SCHEDULER_PREFIX_DISK_H

#include "engine/context.h"

/* Until it is opened it holds nothing. Start with the first three fields set. */
struct prefix_disk {
    quern_context *context;
    uint64_t max_bytes;
    quern_reporter reporter;

    uint64_t room; /* the memory for a state that is loaded; set it before each load */
    char *path;
    struct prefix_file *files; /* the least recently used first */
    size_t count, capacity;
};

/* Makes the folder if need be, and lists its states. Close it even after a failure. */
bool prefix_disk_open(struct prefix_disk *disk, const char *path, quern_error *error);
void prefix_disk_close(struct prefix_disk *disk);

/* The next two only warn of a failure, since a lost prefix costs nothing but time. */
void prefix_disk_save(struct prefix_disk *disk, const quern_sequence *sequence);
/* The state that gives the longest prefix of the prompt, if that is longer than `min`. */
quern_sequence *prefix_disk_load(struct prefix_disk *disk, struct sequence_content prompt,
                                 size_t min);

#endif
