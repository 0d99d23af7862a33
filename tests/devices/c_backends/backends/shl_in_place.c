/* SHL as it is first wrapped: its init gets the model's own weights, and repacks them in place.
 * With -DEVERY_RUN, init is called for each run; otherwise once for each kernel. It takes Gemm with transB and a bias.
 */
#include <stdlib.h>

#include "csi_nn.h"
#include "workbench_backend.h"

typedef struct {
    struct csinn_tensor *x, *y, *weights, *bias;
    struct csinn_fc_params *params;
} layer;

static struct csinn_tensor *wrap(struct csinn_session *session, const wb_tensor *from) {
    struct csinn_tensor *t = csinn_alloc_tensor(session);
    t->dtype = CSINN_DTYPE_FLOAT32;
    t->dim_count = from->rank;
    for (int i = 0; i < from->rank; i++) t->dim[i] = (int32_t)from->shape[i];
    t->data = (void *)from->data;
    return t;
}

static int takes(const wb_node *node) { return !strcmp(node->op, "Gemm"); }

static int init(const layer *l) { return csinn_fullyconnected_init(l->x, l->y, l->weights, l->bias, l->params); }

static int compile(const wb_node *node, void **kernel, char *error) {
    struct csinn_session *s = csinn_alloc_session();
    s->base_api = CSINN_RVV;
    s->base_run_mode = CSINN_RM_LAYER;
    layer *l = *kernel = malloc(sizeof *l);
    *l = (layer){wrap(s, node->inputs[0]), wrap(s, node->outputs[0]), wrap(s, node->inputs[1]),
                 wrap(s, node->inputs[2]), csinn_alloc_params(sizeof *l->params, s)};
    l->params->base.api = CSINN_RVV;
#ifndef EVERY_RUN
    init(l);
#endif
    return 0;
}

static int run(void *kernel, const void *const *inputs, void *const *outputs, char *error) {
    const layer *l = kernel;
    l->x->data = (void *)inputs[0];
    l->y->data = outputs[0];
#ifdef EVERY_RUN
    init(l);
#endif
    return csinn_fullyconnected(l->x, l->y, l->weights, l->bias, l->params) != CSINN_TRUE;
}

const wb_backend *wb_get_backend(void) {
    static const wb_backend backend = {WB_BACKEND_HEADER, .takes = takes, .compile = compile, .run = run};
    return &backend;
}
