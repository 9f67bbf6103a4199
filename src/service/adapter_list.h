/* The LoRA adapters that a model is served with, and the scales that apply unless a request gives
 * its own. The list and its scales outlast the weights, while the model sleeps. */
#ifndef QUERN_SERVICE_ADAPTER_LIST_H
#define QUERN_SERVICE_ADAPTER_LIST_H

#include "quern_adapter.h"

#define MAX_ADAPTERS 256

struct listed_adapter {
    char *source;
    char *task_name, *prompt_prefix; /* NULL until it is first loaded */
    quern_adapter *adapter;          /* NULL while it is not */
};

/* Start from {0}. An adapter's id is its index. */
struct adapter_list {
    struct listed_adapter *items;
    size_t count, capacity;
    struct adapter_scales *scales; /* these change even in a list that is const */
};

bool adapter_list_add(struct adapter_list *list, const char *source, float scale,
                      quern_error *error);
bool adapter_list_load(struct adapter_list *list, const quern_model *model, quern_reporter reporter,
                       quern_error *error);
void adapter_list_unload(struct adapter_list *list);
void adapter_list_free(struct adapter_list *list);

/* Any thread may call these three. `scales` has one for each adapter. */

void adapter_list_get_scales(const struct adapter_list *list, float *scales);
void adapter_list_set_scales(const struct adapter_list *list, const float *scales);
/* Their sum, which is the caller's. With NULL it is at the list's own scales. */
quern_adapter *adapter_list_combine(const struct adapter_list *list, const float *scales,
                                    quern_error *error);

#endif
