#include "model/hf/quantized/settle.h"

#include "formats/gguf/scales.h"
#include "model/quantize/recipe_rules.h"
#include "model/quantize/type_view.h"

bool quantized_stack_scales(struct checkpoint *checkpoint, struct tensor *stack,
                            const struct tensor *const *experts, quern_error *error) {
    size_t count = stack->shape[2], plain = 0;
    while (plain < count && !experts[plain]->scales)
        plain++;
    if (plain == count)
        return true;
    float *scales = checkpoint_alloc(checkpoint, count * sizeof *scales, error);
    for (size_t i = 0; scales && i < count; i++)
        scales[i] = tensor_scale(experts[i], 0);
    stack->scales = scales;
    stack->scale_count = count;
    return scales != NULL;
}

static const struct weight_type *settled_type(const struct tensor *tensor) {
    bool loses_scales = tensor->scales && !gguf_can_scale(tensor->name);
    if (recipe_treatment(tensor) != TENSOR_BY_RECIPE)
        return type_by_id(TYPE_F32);
    if (tensor->type->id != TYPE_F32 && !loses_scales)
        return tensor->type;
    return recipe_fit_row(type_by_id(TYPE_Q8_0), tensor->shape[0]);
}

bool quantized_settle(struct checkpoint *checkpoint, quern_error *error) {
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        struct tensor *tensor = &checkpoint->tensors[i];
        const struct weight_type *type = settled_type(tensor);
        bool stays = type == tensor->type && (!tensor->scales || gguf_can_scale(tensor->name));
        if (tensor->from_quantized_folder && !stays &&
            !type_view_install(checkpoint, tensor, type, NULL, error))
            return false;
    }
    return true;
}
