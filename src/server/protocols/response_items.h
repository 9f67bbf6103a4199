/* The items of a request to OpenAI's responses. */
#ifndef QUERN_SERVER_PROTOCOLS_RESPONSE_ITEMS_H
#define QUERN_SERVER_PROTOCOLS_RESPONSE_ITEMS_H

#include "server/transcript.h"

void read_response_item(struct transcript *transcript, json_object *item);

#endif
