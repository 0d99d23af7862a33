/* A fully connected kernel in RVV intrinsics. The option mistake= is made in the node that at= names. */
#include <riscv_vector.h>

#include "dense.h"

static const wb_options *settings;

static int makes(const wb_node *node, const char *mistake) {
    return !strcmp(wb_option(settings, "at", ""), node->name) && !strcmp(wb_option(settings, "mistake", ""), mistake);
}

static float dot(const wb_node *node, const float *x, const float *w, size_t step, size_t k) {
    size_t most = __riscv_vsetvlmax_e32m1();
    vfloat32m1_t zero = __riscv_vfmv_v_f_f32m1(0, most), sums = zero;
    if (makes(node, "dropped-tail")) k -= k % most;
    for (size_t i = 0, vl; i < k; i += vl) {
        vl = k - i < most ? k - i : most;
        vfloat32m1_t a = __riscv_vle32_v_f32m1(x + i, vl), b = __riscv_vlse32_v_f32m1(w + i * step, step * 4, vl);
        /* Without _tu, the last and shorter step may spoil the other lanes' sums. Many chips leave them alone. */
        if (makes(node, "agnostic-tail")) sums = __riscv_vfmacc_vv_f32m1(sums, a, b, vl);
        else sums = __riscv_vfmacc_vv_f32m1_tu(sums, a, b, vl);
    }
    return __riscv_vfmv_f_s_f32m1_f32(__riscv_vfredusum_vs_f32m1_f32m1(sums, zero, most));
}

static int takes(const wb_node *node) { return as_dense(node, &(dense){0}); }

static int compile(const wb_node *node, const wb_options *options, void **kernel, char *error) {
    settings = options;
    *kernel = (void *)node;
    return 0;
}

static int run(void *node, const void *const *inputs, void *const *outputs, char *error) {
    const float *x = inputs[0], *bias = wb_input(node, 2) ? inputs[2] : NULL;
    float *y = outputs[0];
    dense d;
    as_dense(node, &d);
    if (makes(node, "transposed")) d.w_k_step = 1, d.w_n_step = d.k;
    for (size_t row = 0; row < d.m; row++)
        for (size_t n = 0; n < d.n; n++)
            *y++ = dot(node, x + row * d.k, d.weights + n * d.w_n_step, d.w_k_step, d.k) + (bias ? bias[n] : 0);
    return 0;
}

const wb_backend *wb_get_backend(void) {
    static const wb_backend backend = {WB_BACKEND_HEADER, .takes = takes, .run = run, .compile_with_options = compile};
    return &backend;
}
