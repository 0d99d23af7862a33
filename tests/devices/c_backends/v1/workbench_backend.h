/* The interface between Workbench and a backend. A backend is C or C++ that defines wb_get_backend().
 *
 * Compatibility: structs only grow, at their ends, and each starts with its size. Lists of structs are lists of
 * pointers, so growth moves nothing. A backend built on any version of this header loads in every later Workbench.
 *
 * Calls come from one thread. A node, its tensors and their data stay valid until its kernel is released.
 */
#ifndef WORKBENCH_BACKEND_H
#define WORKBENCH_BACKEND_H

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WB_MAGIC 0x4B424257u /* "WBBK" */
#define WB_API_VERSION 1u
#define WB_ERROR_SIZE 512

/* Element types, numbered as in ONNX. */
enum {
    WB_FLOAT32 = 1, WB_UINT8 = 2, WB_INT8 = 3, WB_UINT16 = 4, WB_INT16 = 5, WB_INT32 = 6, WB_INT64 = 7,
    WB_BOOL = 9, WB_FLOAT16 = 10, WB_FLOAT64 = 11, WB_UINT32 = 12, WB_UINT64 = 13
};

/* A dense, row-major tensor of a fixed shape. */
typedef struct wb_tensor {
    uint32_t struct_size;
    int32_t type;
    int32_t rank;
    int32_t is_constant;
    const int64_t *shape;
    size_t count;     /* of elements */
    const void *data; /* of a constant, from compile() on. Kernels share it: never write to it. */
} wb_tensor;

/* One of `ints`, `floats` and `text` is set. A single number is a list of one. */
typedef struct wb_attribute {
    uint32_t struct_size;
    const char *name;
    size_t count;
    const int64_t *ints;
    const float *floats;
    const char *text;
} wb_attribute;

/* An ONNX node. An optional input or output that is left out is NULL. */
typedef struct wb_node {
    uint32_t struct_size;
    int32_t opset;
    const char *name, *op, *domain; /* the standard domain is "" */
    size_t input_count, output_count, attribute_count;
    const wb_tensor *const *inputs;
    const wb_tensor *const *outputs;
    const wb_attribute *const *attributes;
} wb_node;

/* The device's options=, as text. */
typedef struct wb_options {
    uint32_t struct_size;
    size_t count;
    const char *const *keys;
    const char *const *values;
} wb_options;

/* An entry returns 0 for success. Otherwise it writes a sentence into `error`, which holds WB_ERROR_SIZE bytes. */
typedef struct wb_backend {
    uint32_t magic, version, struct_size; /* WB_BACKEND_HEADER fills these in */
    const char *name;
    /* Whether the backend takes the node: non-zero for yes. Other nodes run on the CPU. */
    int (*takes)(const wb_node *node);
    /* Prepares a node that it took, and leaves whatever run() needs in *kernel. */
    int (*compile)(const wb_node *node, void **kernel, char *error);
    /* The pointers are in the order of the node's inputs, constants included, and outputs. They vary between runs. */
    int (*run)(void *kernel, const void *const *inputs, void *const *outputs, char *error);
    /* Optional: frees a kernel. */
    void (*release)(void *kernel);
    /* Optional: is called in place of compile(). */
    int (*compile_with_options)(const wb_node *node, const wb_options *options, void **kernel, char *error);
} wb_backend;

#define WB_BACKEND_HEADER .magic = WB_MAGIC, .version = WB_API_VERSION, .struct_size = sizeof(wb_backend)

#ifdef __GNUC__
__attribute__((visibility("default")))
#endif
const wb_backend *wb_get_backend(void);

/* Conveniences. */

static inline const wb_tensor *wb_input(const wb_node *node, size_t index) {
    return index < node->input_count ? node->inputs[index] : NULL;
}

static inline const wb_attribute *wb_find(const wb_node *node, const char *name) {
    for (size_t i = 0; i < node->attribute_count; i++)
        if (!strcmp(node->attributes[i]->name, name)) return node->attributes[i];
    return NULL;
}

static inline int64_t wb_int(const wb_node *node, const char *name, int64_t otherwise) {
    const wb_attribute *found = wb_find(node, name);
    return found && found->ints && found->count ? found->ints[0] : otherwise;
}

static inline float wb_float(const wb_node *node, const char *name, float otherwise) {
    const wb_attribute *found = wb_find(node, name);
    return found && found->floats && found->count ? found->floats[0] : otherwise;
}

static inline const char *wb_option(const wb_options *options, const char *key, const char *otherwise) {
    for (size_t i = 0; i < options->count; i++)
        if (!strcmp(options->keys[i], key)) return options->values[i];
    return otherwise;
}

/* For `return wb_fail(error, "...");`. */
static inline int wb_fail(char *error, const char *text) {
    snprintf(error, WB_ERROR_SIZE, "%s", text);
    return 1;
}

#ifdef __cplusplus
}
#endif
#endif
