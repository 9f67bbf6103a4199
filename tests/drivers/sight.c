/* Temporary: the driver `logits` takes images now, so use that. Its first lines say how.
 * Note for tests of gemma4_unified: as in transformers' generate() and in llama.cpp, only window
 * layers unmask an image. transformers' plain forward() unmasks all, so give it generate()'s masks.
 */
#include "logits.c"
