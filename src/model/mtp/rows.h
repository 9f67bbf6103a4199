/* The hidden rows that pass from a model to its MTP head, and from one draft to the next. */
#ifndef QUERN_MODEL_MTP_ROWS_H
#define QUERN_MODEL_MTP_ROWS_H

#include "model/layer.h"

/* In a head, joins the tokens' embeddings with the given rows, as its layer's input. */
void mtp_take_rows(struct layer top);
/* After the layers of a model or of its head, copies out the rows that are still in play. */
void mtp_give_rows(struct layer top, const struct mtp_config *head, float *rows);

#endif
