/* What a plug-in exports: its vendor's runtime, and the kernels behind one launch. */
#ifndef QUERN_BACKEND_GPU_DRIVER_H
#define QUERN_BACKEND_GPU_DRIVER_H

#include <stddef.h>
#include <stdint.h>

#define GPU_DRIVER_SYMBOL "quern_gpu_driver"
/* Raise it with any change to this file or to launch.h. */
#define GPU_DRIVER_VERSION 5

struct gpu_stream;
struct gpu_graph;
struct launch;

struct gpu_facts {
    char description[256];
    uint64_t free_bytes, total_bytes;
    int processors;
};

/* NULL for success, or else the runtime's words for the cause, in static storage. */
typedef const char *gpu_fault;

/* Work on a stream is done in order. Any thread may call, but one at a time for a stream. */
struct gpu_driver {
    int version;
    const char *vendor;
    gpu_fault (*count_devices)(int *count);
    gpu_fault (*describe)(int device, struct gpu_facts *facts);
    gpu_fault (*open)(int device, struct gpu_stream **stream);
    void (*close)(struct gpu_stream *stream);

    gpu_fault (*allocate)(struct gpu_stream *stream, size_t size, void **memory);
    /* These four wait for the stream. */
    gpu_fault (*release)(struct gpu_stream *stream, void *memory);
    gpu_fault (*upload)(struct gpu_stream *stream, void *to, const void *from, size_t size);
    gpu_fault (*download)(struct gpu_stream *stream, void *to, const void *from, size_t size);
    gpu_fault (*wait)(struct gpu_stream *stream);

    gpu_fault (*copy)(struct gpu_stream *stream, void *to, const void *from, size_t size);
    gpu_fault (*zero)(struct gpu_stream *stream, void *memory, size_t size);
    gpu_fault (*launch)(struct gpu_stream *stream, const struct launch *launches, size_t count);
    /* Makes a graph of the launches, and runs nothing. */
    gpu_fault (*record)(struct gpu_stream *stream, const struct launch *launches, size_t count,
                        struct gpu_graph **graph);
    gpu_fault (*replay)(struct gpu_stream *stream, struct gpu_graph *graph);
    void (*forget)(struct gpu_stream *stream, struct gpu_graph *graph);
};

/* A GPU that a driver has found. */
struct device {
    const char *vendor;    /* such as "CUDA" */
    char name[32];         /* such as "CUDA0" */
    char description[256]; /* the card's own name */
    uint64_t free_bytes, total_bytes;
    size_t processors;
    const struct gpu_driver *driver;
    int index; /* among the driver's */
};

#endif
