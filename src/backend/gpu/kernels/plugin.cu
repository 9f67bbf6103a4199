/* The plug-in: every kernel, and the vendor's runtime as a gpu_driver. */
#include "backend/gpu/driver.h"
#include "backend/gpu/kernels/attention.cuh"
#include "backend/gpu/kernels/delta_net.cuh"
#include "backend/gpu/kernels/experts.cuh"
#include "backend/gpu/kernels/rows.cuh"
#include "backend/gpu/kernels/tiles.cuh"

#include <stdio.h>
#include <stdlib.h>

struct gpu_stream {
    int device;
    RUNTIME(Stream_t) queue;
};

static gpu_fault fault_of(RUNTIME(Error_t) status) {
    return status == RUNTIME(Success) ? nullptr : RUNTIME(GetErrorString)(status);
}

#define TRY(call)                                                                                  \
    do {                                                                                           \
        if (gpu_fault fault = fault_of(call))                                                      \
            return fault;                                                                          \
    } while (0)

/* The current device belongs to the thread, and any thread may call. */
#define SELECT(stream) TRY(RUNTIME(SetDevice)((stream)->device))

static gpu_fault count_devices(int *count) {
    return fault_of(RUNTIME(GetDeviceCount)(count));
}

static gpu_fault describe(int device, gpu_facts *facts) {
    device_properties properties;
    size_t free_bytes, total_bytes;
    TRY(RUNTIME(SetDevice)(device));
    TRY(RUNTIME(GetDeviceProperties)(&properties, device));
    TRY(RUNTIME(MemGetInfo)(&free_bytes, &total_bytes));
    *facts = {"", free_bytes, total_bytes, properties.multiProcessorCount};
    snprintf(facts->description, sizeof facts->description, "%s", properties.name);
    return nullptr;
}

static gpu_fault open_stream(int device, gpu_stream **stream) {
    RUNTIME(Stream_t) queue;
    TRY(RUNTIME(SetDevice)(device));
    TRY(RUNTIME(StreamCreateWithFlags)(&queue, RUNTIME(StreamNonBlocking)));
    *stream = static_cast<gpu_stream *>(malloc(sizeof **stream));
    if (*stream)
        **stream = {device, queue};
    else
        (void)RUNTIME(StreamDestroy)(queue);
    return *stream ? nullptr : "out of memory";
}

static gpu_fault wait_for(gpu_stream *stream) {
    SELECT(stream);
    return fault_of(RUNTIME(StreamSynchronize)(stream->queue));
}

static void close_stream(gpu_stream *stream) {
    wait_for(stream);
    (void)RUNTIME(StreamDestroy)(stream->queue);
    free(stream);
}

static gpu_fault allocate(gpu_stream *stream, size_t size, void **memory) {
    SELECT(stream);
    return fault_of(RUNTIME(Malloc)(memory, size));
}

static gpu_fault release(gpu_stream *stream, void *memory) {
    gpu_fault earlier = wait_for(stream), own = fault_of(RUNTIME(Free)(memory));
    return earlier ? earlier : own;
}

template <RUNTIME(MemcpyKind) KIND>
static gpu_fault copy(gpu_stream *stream, void *to, const void *from, size_t size) {
    SELECT(stream);
    TRY(RUNTIME(MemcpyAsync)(to, from, size, KIND, stream->queue));
    return KIND == RUNTIME(MemcpyDeviceToDevice) ? nullptr : wait_for(stream);
}

static gpu_fault zero(gpu_stream *stream, void *memory, size_t size) {
    SELECT(stream);
    return fault_of(RUNTIME(MemsetAsync)(memory, 0, size, stream->queue));
}

template <typename A>
static gpu_fault start(gpu_stream *stream, const launch &one, void (*kernel)(A)) {
    static_assert(sizeof(A) <= sizeof one.arguments);
    void *arguments[] = {const_cast<uint8_t *>(one.arguments.bytes)};
    return fault_of(RUNTIME(LaunchKernel)(KERNEL_ADDRESS(kernel),
                                          dim3(one.grid[0], one.grid[1], one.grid[2]),
                                          dim3(BLOCK_THREADS), arguments, 0, stream->queue));
}

static gpu_fault start(gpu_stream *stream, const launch &one) {
#define STARTS(NAME, function)                                                                     \
    case NAME:                                                                                     \
        return start(stream, one, function)
    switch (static_cast<kernel>(one.kernel)) {
        STARTS(KERNEL_EMBED, embed);
        STARTS(KERNEL_NORM_ADD, norm_add_rows);
        STARTS(KERNEL_KEEP_ROWS, keep_rows);
        STARTS(KERNEL_ROTATE_ROWS, rotate_rows);
        STARTS(KERNEL_PREPARE_CHUNKS, prepare_chunks);
        STARTS(KERNEL_PREPARE_FLOATS, prepare_floats);
        STARTS(KERNEL_MULTIPLY_ONE, multiply_one);
        STARTS(KERNEL_MULTIPLY_FEW, multiply_few<false>);
        STARTS(KERNEL_MULTIPLY_FEW_FLOATS, multiply_few<true>);
        STARTS(KERNEL_MULTIPLY_TILE, multiply_tile<false>);
        STARTS(KERNEL_MULTIPLY_TILE_FLOATS, multiply_tile<true>);
        STARTS(KERNEL_PREPARE_HEADS, prepare_heads);
        STARTS(KERNEL_ATTEND_FEW, attend<FEW_QUERIES>);
        STARTS(KERNEL_ATTEND_MANY, attend<MANY_QUERIES>);
        STARTS(KERNEL_MERGE_SPLITS, merge_splits);
        STARTS(KERNEL_CONVOLVE, convolve);
        STARTS(KERNEL_DELTA_RULE_SMALL, delta_rule<SMALL_DELTA_HEAD>);
        STARTS(KERNEL_DELTA_RULE_LARGE, delta_rule<MAX_HEAD_SIZE>);
        STARTS(KERNEL_GATE_HEADS, gate_heads);
        STARTS(KERNEL_CHOOSE, choose);
        STARTS(KERNEL_SORT_ASSIGNMENTS, sort_assignments);
        STARTS(KERNEL_SUM_EXPERTS, sum_experts);
    }
    return "the plug-in lacks a kernel";
}

static gpu_fault launch_all(gpu_stream *stream, const launch *launches, size_t count) {
    SELECT(stream);
    for (size_t i = 0; i < count; i++)
        if (gpu_fault fault = start(stream, launches[i]))
            return fault;
    return nullptr;
}

static gpu_fault record(gpu_stream *stream, const launch *launches, size_t count,
                        gpu_graph **graph) {
    RUNTIME(Graph_t) captured = nullptr;
    RUNTIME(GraphExec_t) ready = nullptr;
    SELECT(stream);
    TRY(RUNTIME(StreamBeginCapture)(stream->queue, RUNTIME(StreamCaptureModeRelaxed)));
    gpu_fault fault = launch_all(stream, launches, count);
    gpu_fault ending = fault_of(RUNTIME(StreamEndCapture)(stream->queue, &captured));
    fault = fault ? fault : ending;
    if (!fault)
        fault = fault_of(RUNTIME(GraphInstantiate)(&ready, captured, nullptr, nullptr, 0));
    if (captured)
        (void)RUNTIME(GraphDestroy)(captured);
    *graph = fault ? nullptr : reinterpret_cast<gpu_graph *>(ready);
    return fault;
}

static gpu_fault replay(gpu_stream *stream, gpu_graph *graph) {
    SELECT(stream);
    return fault_of(
        RUNTIME(GraphLaunch)(reinterpret_cast<RUNTIME(GraphExec_t)>(graph), stream->queue));
}

static void forget(gpu_stream *stream, gpu_graph *graph) {
    wait_for(stream);
    (void)RUNTIME(GraphExecDestroy)(reinterpret_cast<RUNTIME(GraphExec_t)>(graph));
}

extern "C" {
/* Not const, which a device compiler would take for a constant of its own. */
__attribute__((visibility("default"))) gpu_driver quern_gpu_driver = {
    GPU_DRIVER_VERSION,
    VENDOR_NAME,
    count_devices,
    describe,
    open_stream,
    close_stream,
    allocate,
    release,
    copy<RUNTIME(MemcpyHostToDevice)>,
    copy<RUNTIME(MemcpyDeviceToHost)>,
    wait_for,
    copy<RUNTIME(MemcpyDeviceToDevice)>,
    zero,
    launch_all,
    record,
    replay,
    forget,
};
}
