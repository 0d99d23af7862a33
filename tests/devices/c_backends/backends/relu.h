/* A right Relu, for the backends whose fault lies elsewhere. The kernel is the node. */
#include "workbench_backend.h"

static int takes(const wb_node *node) { return !strcmp(node->op, "Relu"); }

static int relu(void *kernel, const void *const *inputs, void *const *outputs, char *error) {
    const float *x = inputs[0];
    (void)error;
    for (size_t i = 0; i < ((wb_node *)kernel)->inputs[0]->count; i++) ((float *)outputs[0])[i] = x[i] < 0 ? 0 : x[i];
    return 0;
}
