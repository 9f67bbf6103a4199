/* Whether a chat's model sees, which changes what is said of an attachment that it is not shown. */
#ifndef QUERN_CHAT_TEMPLATE_SIGHT_H
#define QUERN_CHAT_TEMPLATE_SIGHT_H

#include "quern_chat.h"

struct sight {
    bool sees;
    const char *blindness; /* why not, or NULL if that is unknown */
};

/* Until then, a chat takes its model to see only in a conversation that has images. */
void chat_learn_sight(quern_chat *chat, const quern_model *model);

#endif
