/* Frozen, like the header beside it: never edit either. It reads every field of version 1, to compute Gemm. */
#include <stdlib.h>

#include "workbench_backend.h"

static int is_matrix(const wb_tensor *t) {
    return t && t->struct_size >= sizeof *t && t->type == WB_FLOAT32 && t->rank == 2 &&
           t->count == (size_t)(t->shape[0] * t->shape[1]);
}

static int takes(const wb_node *node) {
    if (node->struct_size < sizeof *node || strcmp(node->op, "Gemm") || *node->domain || node->opset < 11) return 0;
    if (node->input_count != 2 || node->output_count != 1 || wb_int(node, "transA", 0)) return 0;
    for (size_t i = 0; i < node->attribute_count; i++)
        if (node->attributes[i]->struct_size < sizeof(wb_attribute) || node->attributes[i]->text) return 0;
    return is_matrix(node->inputs[0]) && is_matrix(node->inputs[1]) && node->inputs[1]->is_constant;
}

static int compile(const wb_node *node, const wb_options *options, void **kernel, char *error) {
    if (options->struct_size < sizeof *options) return wb_fail(error, "the options have shrunk");
    printf("%s %s\n", wb_option(options, "greeting", "no greeting for"), node->name);
    if (!(*kernel = malloc(sizeof node))) return wb_fail(error, "out of memory");
    *(const wb_node **)*kernel = node;
    return 0;
}

static int run(void *kernel, const void *const *inputs, void *const *outputs, char *error) {
    const wb_node *node = *(const wb_node **)kernel;
    const float *x = inputs[0], *w = node->inputs[1]->data;
    float *y = outputs[0];
    int64_t m = node->outputs[0]->shape[0], n = node->outputs[0]->shape[1], k = node->inputs[0]->shape[1];
    int64_t turned = wb_int(node, "transB", 0);
    if (w != inputs[1]) return wb_fail(error, "the constant has moved");
    for (int64_t i = 0; i < m * n; i++) {
        for (int64_t j = 0; j < k; j++) y[i] += x[i / n * k + j] * w[turned ? i % n * k + j : j * n + i % n];
        y[i] *= wb_float(node, "alpha", 1);
    }
    return 0;
}

const wb_backend *wb_get_backend(void) {
    static const wb_backend backend = {
        WB_BACKEND_HEADER, .name = "v1", .takes = takes, .run = run, .release = free, .compile_with_options = compile,
    };
    return &backend;
}
