/* Makes a wb_node of a frame. runner.c lists the values. */
#ifndef WB_NODES_H
#define WB_NODES_H

#include "frames.h"
#include "workbench_backend.h"

#define MOST_PARTS 256 /* inputs, outputs or attributes of a node */

/* A description is int64: the element type (0 if left out), a constant's number or -1, then the shape. */
enum { TYPE, CONSTANT, SHAPE };

typedef struct {
    size_t count;
    wb_tensor tensors[MOST_PARTS];
    const wb_tensor *list[MOST_PARTS];
    int64_t constants[MOST_PARTS];
} tensors;

/* It owns `source`, which all its pointers lead into. */
typedef struct {
    frame source;
    wb_node view;
    tensors inputs, outputs;
    wb_attribute attributes[MOST_PARTS];
    const wb_attribute *attribute_list[MOST_PARTS];
    void *kernel;
} node;

static size_t bytes_of(const wb_tensor *t) { return (size_t)tensor_bytes(t->type, (size_t)t->rank, t->shape); }

static int add_tensor(tensors *to, const value *v) {
    const int64_t *numbers = v->data;
    size_t length = v->bytes / sizeof(int64_t), at = to->count;
    if (v->type != WB_INT64 || length < SHAPE || at == MOST_PARTS) return 0;
    to->constants[to->count++] = numbers[TYPE] ? numbers[CONSTANT] : -1;
    if (!numbers[TYPE]) return 1;
    uint64_t bytes = tensor_bytes(numbers[TYPE], length - SHAPE, numbers + SHAPE);
    if (bytes == UINT64_MAX) return 0;
    to->tensors[at] = (wb_tensor){
        .struct_size = sizeof(wb_tensor),
        .type = (int32_t)numbers[TYPE],
        .rank = (int32_t)(length - SHAPE),
        .is_constant = numbers[CONSTANT] >= 0,
        .shape = numbers + SHAPE,
        .count = (size_t)(bytes / tensor_bytes(numbers[TYPE], 0, NULL)),
    };
    to->list[at] = &to->tensors[at];
    return 1;
}

static int add_attribute(node *n, const value *v) {
    size_t at = n->view.attribute_count;
    if (at == MOST_PARTS) return 0;
    n->attributes[at] = (wb_attribute){
        .struct_size = sizeof(wb_attribute),
        .name = v->name + 1,
        .count = v->bytes / (size_t)tensor_bytes(v->type, 0, NULL),
        .ints = v->type == WB_INT64 ? v->data : NULL,
        .floats = v->type == WB_FLOAT32 ? v->data : NULL,
        .text = v->type == WB_UINT8 ? v->data : NULL,
    };
    n->attribute_list[n->view.attribute_count++] = &n->attributes[at];
    return 1;
}

static void free_node(node *n) {
    if (n) free_frame(&n->source);
    free(n);
}

/* Takes the frame over. NULL if it describes no node. */
static node *make_node(frame *f) {
    node *n = calloc(1, sizeof *n);
    if (!n) return NULL;
    n->source = *f;
    memset(f, 0, sizeof *f);
    wb_node *view = &n->view;
    int sound = 1;
    for (uint32_t i = 0; sound && i < n->source.count; i++) {
        const value *v = &n->source.values[i];
        if (!strcmp(v->name, "name")) view->name = v->data;
        else if (!strcmp(v->name, "op")) view->op = v->data;
        else if (!strcmp(v->name, "domain")) view->domain = v->data;
        else if (!strcmp(v->name, "opset") && v->bytes == 4) memcpy(&view->opset, v->data, 4);
        else if (v->name[0] == '<') sound = add_tensor(&n->inputs, v);
        else if (v->name[0] == '>') sound = add_tensor(&n->outputs, v);
        else sound = v->name[0] == '@' && add_attribute(n, v);
    }
    view->struct_size = sizeof *view;
    view->input_count = n->inputs.count;
    view->output_count = n->outputs.count;
    view->inputs = n->inputs.list;
    view->outputs = n->outputs.list;
    view->attributes = n->attribute_list;
    if (sound && view->name && view->op && view->domain) return n;
    free_node(n);
    return NULL;
}

#endif
