/* Says which entries are called. The macro CHANGE is a statement that alters its table. */
#include "relu.h"

static int plain(const wb_node *node, void **kernel, char *error) {
    puts("plain");
    *kernel = (void *)node;
    return 0;
}

static int with_options(const wb_node *node, const wb_options *options, void **kernel, char *error) {
    printf("options:%s\n", wb_option(options, "level", "none"));
    *kernel = (void *)node;
    return 0;
}

static void release(void *kernel) { puts("release"); }

const wb_backend *wb_get_backend(void) {
    static wb_backend table = {
        WB_BACKEND_HEADER, .takes = takes, .compile = plain, .run = relu, .release = release,
        .compile_with_options = with_options,
    };
    CHANGE;
    return &table;
}
