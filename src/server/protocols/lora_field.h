/* A request's choice of LoRA adapters, as llama-server has it. */
#ifndef QUERN_SERVER_PROTOCOLS_LORA_FIELD_H
#define QUERN_SERVER_PROTOCOLS_LORA_FIELD_H

#include "server/exchange.h"

/* Reads a list of ids and scales, which may be NULL, into `scales`, which starts as zeros. */
void read_adapter_scales(struct exchange *exchange, json_object *items, float scales[MAX_ADAPTERS]);
/* The adapters that the request's "lora" chooses, or else the server's. The result is the caller's,
 * and NULL after a refusal. */
quern_adapter *read_adapters(struct exchange *exchange);

#endif
