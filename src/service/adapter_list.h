/* The LoRA adapters that a model is served with, and the scales that apply unless a request gives
 * its own. The list outlasts the weights, while the model sleeps. */
#ifndef QUERN_SERVICE_ADAPTER_LIST_H
#define QUERN_SERVICE_ADAPTER_LIST_H

#include "os/thread.h"
#include "quern_adapter.h"

#define MAX_ADAPTERS 256

struct listed_adapter {
    char *source;
    float scale;                     /* until a client chooses another */
    char *task_name, *prompt_prefix; /* NULL until it is loaded */
    quern_adapter *adapter;          /* NULL while it is not */
};

/* What a client has chosen. A server keeps this while the model is unloaded. Start from {0}. */
struct chosen_scales {
    os_mutex lock;
    bool is_set;
    float values[MAX_ADAPTERS];
};

/* Start from {0}. An adapter's id is its index. */
struct adapter_list {
    struct listed_adapter *items;
    size_t count, capacity;
    struct chosen_scales *chosen; /* borrowed; NULL outside a server */
};

bool adapter_list_add(struct adapter_list *list, const char *source, float scale,
                      quern_error *error);
/* 0 for a name on the hub. */
uint64_t listed_adapter_file_bytes(const struct listed_adapter *item);
/* The most that they will take, but for names on the hub. */
uint64_t adapter_list_bytes(const struct adapter_list *list);
bool listed_adapter_load(struct listed_adapter *item, const quern_model *model,
                         quern_reporter reporter, quern_error *error);
void adapter_list_unload(struct adapter_list *list);
void adapter_list_free(struct adapter_list *list);

/* Any thread may call these three. `scales` has one for each adapter. */

void adapter_list_get_scales(const struct adapter_list *list, float *scales);
void adapter_list_set_scales(const struct adapter_list *list, const float *scales);
/* Their sum, which is the caller's. With NULL it is at the list's own scales. */
quern_adapter *adapter_list_combine(const struct adapter_list *list, const float *scales,
                                    quern_error *error);

#endif
