#include "model/families/hybrid/mamba2.h"

#include <float.h>

const struct tensor_spec mamba2_tensors[] = {
    {ROLE_SSM_IN, "ssm_in.weight", "mamba.in_proj.weight|mixer.in_proj.weight", DIM_WIDTH, DIM_SSM_INPUTS, 0},
    {ROLE_SSM_CONV, "ssm_conv1d.weight", "mamba.conv1d.weight|mixer.conv1d.weight", DIM_TAPS, DIM_SSM_CHANNELS, TENSOR_BIASED},
    {ROLE_SSM_DECAY, "ssm_a", "mamba.A_log|mixer.A_log", DIM_ONE, DIM_SSM_HEADS, HF_NEGATIVE_EXP | HF_RESHAPE},
    {ROLE_SSM_SKIP, "ssm_d", "mamba.D|mixer.D", DIM_ONE, DIM_SSM_HEADS, HF_RESHAPE},
    {ROLE_SSM_STEP_BIAS, "ssm_dt.bias", "mamba.dt_bias|mixer.dt_bias", DIM_SSM_HEADS, DIM_ONE, 0},
    {ROLE_SSM_NORM, "ssm_norm.weight", "mamba.norm.weight|mixer.norm.weight", DIM_SSM_GROUP, DIM_SSM_GROUPS, HF_RESHAPE},
    {ROLE_SSM_OUT, "ssm_out.weight", "mamba.out_proj.weight|mixer.out_proj.weight", DIM_SSM_INNER, DIM_WIDTH, 0},
    {0},
};

void hf_put_mamba2(struct hf_reader *reader, struct ssm_shape shape) {
    hf_put_size(reader, "ssm.time_step_rank", shape.heads);
    hf_put_size(reader, "ssm.inner_size", shape.heads * shape.head_size);
    hf_put_size(reader, "ssm.group_count", shape.groups);
    hf_put_size(reader, "ssm.state_size", shape.state_size);
    hf_put_size(reader, "ssm.conv_kernel", shape.conv_size);
    json_object *limits = hf_find(reader, "time_step_limit");
    if (json_object_is_type(limits, json_type_array) &&
        (json_number(json_object_array_get_idx(limits, 0)) != 0 ||
         json_number(json_object_array_get_idx(limits, 1)) < FLT_MAX))
        hf_refuse_value(reader, "time_step_limit", limits, "and only [0, Infinity] is supported");
}
