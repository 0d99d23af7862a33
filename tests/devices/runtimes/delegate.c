/* An external delegate for LiteRT, for tests. It takes each float32 ADD of two tensors of one shape.
 *
 * Its options: takes=nothing leaves all to the CPU; tail=N leaves the last N values of each sum at zero.
 * It declares the start of the structures of LiteRT's stable C interface, so that it needs no headers. */
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { OK, ERROR };
enum { FLOAT32 = 1, ADD = 0, DELEGATE = 51 };

typedef struct { int size, data[]; } Ints;
typedef struct {
    int type;
    float *data;
    Ints *dims;
    struct { float scale; int32_t zero_point; } params;
    int allocation_type;
    size_t bytes;
    const void *allocation;
    const char *name;
    void *delegate;
    int buffer_handle;
    bool data_is_stale, is_variable;
    struct { int type; void *params; } quantization;
    void *sparsity;
    const Ints *dims_signature;
} Tensor;
typedef struct { Ints *inputs, *outputs, *intermediates, *temporaries; void *user_data; int *activation; } Node;
typedef struct Context Context;
typedef struct {
    void *(*init)(Context *, const char *, size_t);
    void (*free)(Context *, void *);
    int (*prepare)(Context *, Node *);
    int (*invoke)(Context *, Node *);
    void *profiling_string;
    int32_t builtin_code;
    const char *custom_name;
    int version;
    void *registration_external, *async_kernel;
    uint64_t inplace_operator;
} Registration;
typedef struct Delegate {
    void *data;
    int (*prepare)(Context *, struct Delegate *);
    void *copy_from, *copy_to, *free_handle;
    int64_t flags;
    void *opaque_builder;
    bool takes_nothing;
    int tail;
} Delegate;
struct Context {
    size_t tensors_size;
    int (*GetExecutionPlan)(Context *, Ints **);
    Tensor *tensors;
    void *impl, *ResizeTensor, *ReportError, *AddTensors;
    int (*GetNodeAndRegistration)(Context *, int, Node **, Registration **);
    int (*ReplaceNodeSubsetsWithDelegateKernels)(Context *, Registration, const Ints *, Delegate *);
};
typedef struct { Delegate *delegate; Ints *nodes, *inputs, *outputs; } Params;
typedef struct { int tail, count; struct { int a, b, sum; } adds[]; } Part;

static void *init(Context *context, const char *buffer, size_t length) {
    const Params *params = (const Params *)buffer;
    Part *part = malloc(sizeof *part + params->nodes->size * sizeof part->adds[0]);
    part->tail = params->delegate->tail;
    part->count = params->nodes->size;
    for (int i = 0; i < part->count; i++) {
        Node *node;
        Registration *registration;
        context->GetNodeAndRegistration(context, params->nodes->data[i], &node, &registration);
        part->adds[i].a = node->inputs->data[0];
        part->adds[i].b = node->inputs->data[1];
        part->adds[i].sum = node->outputs->data[0];
    }
    return part;
}

static void release(Context *context, void *part) { free(part); }

/* A tensor between two of the part's own nodes gets no memory from LiteRT. */
static int invoke(Context *context, Node *node) {
    const Part *part = node->user_data;
    float **own = calloc(context->tensors_size, sizeof *own);
    for (int i = 0; i < part->count; i++) {
        int at = part->adds[i].sum, left = part->adds[i].a, right = part->adds[i].b;
        const float *a = own[left] ? own[left] : context->tensors[left].data;
        const float *b = own[right] ? own[right] : context->tensors[right].data;
        own[at] = calloc(context->tensors[at].bytes, 1);
        for (long k = 0; k < (long)(context->tensors[at].bytes / sizeof(float)) - part->tail; k++) own[at][k] = a[k] + b[k];
    }
    for (int i = 0; i < node->outputs->size; i++) {
        Tensor *output = &context->tensors[node->outputs->data[i]];
        memcpy(output->data, own[node->outputs->data[i]], output->bytes);
    }
    for (size_t at = 0; at < context->tensors_size; at++) free(own[at]);
    free(own);
    return OK;
}

static int take_nodes(Context *context, Delegate *delegate) {
    Ints *plan;
    if (context->GetExecutionPlan(context, &plan) != OK) return ERROR;
    Ints *taken = calloc(plan->size + 1, sizeof(int));
    for (int i = 0; i < plan->size && !delegate->takes_nothing; i++) {
        Node *node;
        Registration *registration;
        context->GetNodeAndRegistration(context, plan->data[i], &node, &registration);
        if (registration->builtin_code != ADD || *node->activation) continue;
        const Tensor *a = &context->tensors[node->inputs->data[0]], *b = &context->tensors[node->inputs->data[1]];
        if (a->type == FLOAT32 && a->bytes == b->bytes) taken->data[taken->size++] = plan->data[i];
    }
    Registration kernel = {init, release, NULL, invoke, NULL, DELEGATE, "adds", 1};
    int status = context->ReplaceNodeSubsetsWithDelegateKernels(context, kernel, taken, delegate);
    free(taken);
    return status;
}

Delegate *tflite_plugin_create_delegate(char **keys, char **values, size_t count, void (*report)(const char *)) {
    Delegate *delegate = calloc(1, sizeof *delegate);
    delegate->prepare = take_nodes;
    for (size_t i = 0; i < count; i++) {
        if (!strcmp(keys[i], "takes")) delegate->takes_nothing = !strcmp(values[i], "nothing");
        else if (!strcmp(keys[i], "tail")) delegate->tail = atoi(values[i]);
        else {
            report("it has no such option");
            free(delegate);
            return NULL;
        }
    }
    return delegate;
}

void tflite_plugin_destroy_delegate(Delegate *delegate) { free(delegate); }
