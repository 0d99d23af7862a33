/* Serves each file that is named as a stream of requests, to a backend that touches every byte it is told of. */
#define WB_NO_MAIN
#include "runner.c"

static volatile unsigned char seen;

static void touch(const void *data, size_t bytes) {
    for (size_t i = 0; data && i < bytes; i++) seen = ((const unsigned char *)data)[i];
}

static void touch_text(const char *text) { touch(text, text ? strlen(text) : 0); }

static int read_node(const wb_node *node) {
    touch_text(node->name), touch_text(node->op), touch_text(node->domain);
    for (size_t i = 0; i < node->input_count + node->output_count; i++) {
        const wb_tensor *t = i < node->input_count ? node->inputs[i] : node->outputs[i - node->input_count];
        if (t) touch(t->shape, (size_t)t->rank * sizeof *t->shape), touch(t->data, bytes_of(t));
    }
    for (size_t i = 0; i < node->attribute_count; i++) {
        const wb_attribute *a = node->attributes[i];
        touch_text(a->name), touch_text(a->text);
        touch(a->ints, a->count * sizeof *a->ints), touch(a->floats, a->count * sizeof *a->floats);
    }
    return 1;
}

static int keep_node(const wb_node *node, const wb_options *options, void **kernel, char *error) {
    (void)error;
    for (size_t i = 0; i < options->count; i++) touch_text(options->keys[i]), touch_text(options->values[i]);
    *kernel = (void *)node;
    return 0;
}

static int fill(void *kernel, const void *const *inputs, void *const *outputs, char *error) {
    const wb_node *node = kernel;
    (void)error;
    for (size_t i = 0; i < node->input_count; i++)
        if (node->inputs[i]) touch(inputs[i], bytes_of(node->inputs[i]));
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i]) memset(outputs[i], 1, bytes_of(node->outputs[i]));
    return !read_node(node);
}

const wb_backend *wb_get_backend(void) {
    static const wb_backend table = {
        WB_BACKEND_HEADER, .takes = read_node, .run = fill, .compile_with_options = keep_node,
    };
    return &table;
}

int main(int count, char **files) {
    for (int i = 1; i < count; i++) {
        FILE *in = fopen(files[i], "rb");
        if (serve(in, stdout, files + count)) write_head(stdout, "refused", "", 0);
        fclose(in);
    }
    return 0;
}
