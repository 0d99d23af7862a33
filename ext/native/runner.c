/* Hosts a backend behind frames on stdin and stdout. With -DWB_DLOPEN it loads one; otherwise one is linked in.
 *
 * Its arguments are files and folders to remove once the backend is loaded: its own, where it was sent to a board.
 *
 * verb            the request's values                                        the reply's text
 * open            `library` (a path) or `image` (the file); `@key` an option  the backend's name
 * store           one constant                                                its number
 * takes, compile  `name`, `op`, `domain`, `opset`; `@name` an attribute;      0 or 1; the kernel's number
 *                 `<i` an input and `>i` an output
 * run             the kernel's number, then the inputs that are not constant  nanoseconds; the values are the outputs
 * release         the kernel's number
 *
 * An input or output is described in int64: its type (0 if it is left out), its constant's number or -1, and its shape.
 */
#define _GNU_SOURCE
#include <poll.h>
#include <pthread.h>
#include <time.h>
#include <unistd.h>

#include "loader.h"
#include "nodes.h"

#ifndef POLLRDHUP
#define POLLRDHUP 0
#endif
#define MOST_SLOTS 65536 /* constants, and kernels */
#define GUARD 4096       /* bytes after each output, which a kernel must leave alone */
#define GUARD_BYTE 0xA5
#define MALFORMED "the request is malformed"

typedef struct {
    FILE *out;
    char error[WB_ERROR_SIZE];
    wb_backend backend;
    frame opening;
    const char *keys[MOST_VALUES], *texts[MOST_VALUES];
    wb_options options;
    value constants[MOST_SLOTS];
    size_t constant_count;
    node *nodes[MOST_SLOTS];
} runner;

static int reply(runner *r, const char *text) {
    write_head(r->out, "ok", text, 0);
    return 0;
}

static int reply_number(runner *r, size_t number) {
    char text[24];
    snprintf(text, sizeof text, "%zu", number);
    return reply(r, text);
}

#ifdef WB_DLOPEN
static int write_library(const char *path, const value *image) {
    FILE *file = fopen(path, "wb");
    int whole = file && fwrite(image->data, 1, image->bytes, file) == image->bytes;
    return file && !fclose(file) && whole;
}
#endif

/* Each verb returns 0 once it has replied, or leaves a sentence in r->error. */

static int open_backend(runner *r, frame *f) {
    const char *path = NULL;
    if (r->backend.run) return wb_fail(r->error, MALFORMED);
    free_frame(&r->opening);
    r->opening = *f;
    memset(f, 0, sizeof *f);
    r->options = (wb_options){sizeof(wb_options), 0, r->keys, r->texts};
    for (const value *v = r->opening.values; v < r->opening.values + r->opening.count; v++) {
        if (!strcmp(v->name, "library")) {
            path = v->data;
        } else if (v->name[0] == '@') {
            r->keys[r->options.count] = v->name + 1;
            r->texts[r->options.count++] = v->data;
        }
#ifdef WB_DLOPEN
        else if (!strcmp(v->name, "image") && !write_library(path = "./backend.so", v)) {
            return wb_fail(r->error, "the library cannot be written to the temporary folder");
        }
#endif
    }
    if (load_backend(path, &r->backend, r->error)) return 1;
    if (r->options.count && !r->backend.compile_with_options)
        return wb_fail(r->error, "the backend has no compile_with_options, so it takes no options=");
    return reply(r, r->backend.name ? r->backend.name : "");
}

static int store(runner *r, frame *f) {
    if (f->count != 1) return wb_fail(r->error, MALFORMED);
    if (r->constant_count == MOST_SLOTS) return wb_fail(r->error, "the model has too many constants");
    r->constants[r->constant_count] = f->values[0];
    f->values[0].data = NULL;
    return reply_number(r, r->constant_count++);
}

static int takes(runner *r, frame *f) {
    node *n = make_node(f);
    if (!n) return wb_fail(r->error, MALFORMED);
    int taken = r->backend.takes(&n->view);
    free_node(n);
    return reply_number(r, taken != 0);
}

static int attach_constants(runner *r, tensors *inputs) {
    for (size_t i = 0; i < inputs->count; i++) {
        size_t number = (size_t)inputs->constants[i];
        if (inputs->constants[i] < 0) continue;
        if (number >= r->constant_count || r->constants[number].bytes != bytes_of(inputs->list[i])) return 0;
        inputs->tensors[i].data = r->constants[number].data;
    }
    return 1;
}

static int compile(runner *r, frame *f) {
    size_t slot = 0;
    while (slot < MOST_SLOTS && r->nodes[slot]) slot++;
    node *n = make_node(f);
    int failed;
    if (!n || slot == MOST_SLOTS || !attach_constants(r, &n->inputs) || !r->backend.takes(&n->view))
        failed = wb_fail(r->error, MALFORMED);
    else if (r->backend.compile_with_options)
        failed = r->backend.compile_with_options(&n->view, &r->options, &n->kernel, r->error);
    else
        failed = r->backend.compile(&n->view, &n->kernel, r->error);
    if (failed) {
        free_node(n);
        return 1;
    }
    r->nodes[slot] = n;
    return reply_number(r, slot);
}

/* The slot that a frame's first value names. */
static node **slot_of(runner *r, const frame *f) {
    uint32_t slot = MOST_SLOTS;
    if (f->count && f->values[0].bytes == sizeof slot) memcpy(&slot, f->values[0].data, sizeof slot);
    return slot < MOST_SLOTS && r->nodes[slot] ? &r->nodes[slot] : NULL;
}

static void drop(runner *r, node **slot) {
    if (*slot && r->backend.release) r->backend.release((*slot)->kernel);
    free_node(*slot);
    *slot = NULL;
}

static int release(runner *r, frame *f) {
    node **slot = slot_of(r, f);
    if (!slot) return wb_fail(r->error, MALFORMED);
    drop(r, slot);
    return reply(r, "");
}

static int gather_inputs(const node *n, const frame *f, const void **inputs) {
    uint32_t next = 1;
    for (size_t i = 0; i < n->inputs.count; i++) {
        const wb_tensor *t = n->inputs.list[i];
        if (t && !t->is_constant && (next == f->count || f->values[next].bytes != bytes_of(t))) return 0;
        inputs[i] = !t ? NULL : t->is_constant ? t->data : f->values[next++].data;
    }
    return next == f->count;
}

static int overran(const node *n, void *const *outputs) {
    for (size_t i = 0; i < n->outputs.count; i++)
        for (size_t at = 0; outputs[i] && at < GUARD; at++)
            if (((unsigned char *)outputs[i])[bytes_of(n->outputs.list[i]) + at] != GUARD_BYTE) return 1;
    return 0;
}

static size_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (size_t)now.tv_sec * 1000000000u + (size_t)now.tv_nsec;
}

/* The reply's text is the time that the kernel took, in nanoseconds. */
static int run(runner *r, frame *f) {
    const void *inputs[MOST_PARTS];
    void *outputs[MOST_PARTS] = {0};
    node **slot = slot_of(r, f), *n = slot ? *slot : NULL;
    if (!n || !gather_inputs(n, f, inputs)) return wb_fail(r->error, MALFORMED);
    uint32_t count = 0;
    int failed = 0;
    for (size_t i = 0; i < n->outputs.count && !failed; i++) {
        if (!n->outputs.list[i]) continue;
        size_t bytes = bytes_of(n->outputs.list[i]);
        if ((outputs[i] = calloc(bytes + GUARD, 1))) memset((char *)outputs[i] + bytes, GUARD_BYTE, GUARD), count++;
        else failed = wb_fail(r->error, "there is no memory for the output");
    }
    char text[24];
    size_t start = nanoseconds();
    failed = failed || r->backend.run(n->kernel, inputs, outputs, r->error);
    snprintf(text, sizeof text, "%zu", nanoseconds() - start);
    if (!failed && overran(n, outputs)) failed = wb_fail(r->error, "the kernel wrote past the end of its output");
    if (!failed) write_head(r->out, "ok", text, count);
    for (size_t i = 0; i < n->outputs.count; i++) {
        const wb_tensor *t = n->outputs.list[i];
        snprintf(text, sizeof text, "%zu", i);
        if (t && !failed) write_value(r->out, text, (uint32_t)t->type, (uint32_t)t->rank, t->shape, outputs[i]);
        free(outputs[i]);
    }
    return failed;
}

static int dispatch(runner *r, frame *f) {
    if (!strcmp(f->verb, "open")) return open_backend(r, f);
    if (!r->backend.run) return wb_fail(r->error, "no backend is open");
    if (!strcmp(f->verb, "store")) return store(r, f);
    if (!strcmp(f->verb, "takes")) return takes(r, f);
    if (!strcmp(f->verb, "compile")) return compile(r, f);
    if (!strcmp(f->verb, "run")) return run(r, f);
    if (!strcmp(f->verb, "release")) return release(r, f);
    return wb_fail(r->error, "the verb is unknown");
}

/* Answers requests until they end. Returns 0, or 1 if the stream held something other than frames. */
static int serve(FILE *in, FILE *out, char **litter) {
    runner *r = calloc(1, sizeof *r);
    frame f;
    int status = -1;
    if (!r) return 1;
    r->out = out;
    write_head(out, "hello", "", 0);
    while (!fflush(out) && (status = read_frame(in, &f)) > 0) {
        r->error[0] = 0;
        if (dispatch(r, &f)) {
            r->error[WB_ERROR_SIZE - 1] = 0;
            write_head(out, "error", *r->error ? r->error : "the backend gave no reason", 0);
        }
        free_frame(&f);
        while (*litter) remove(*litter++);
    }
    while (*litter) remove(*litter++);
    for (size_t i = 0; i < MOST_SLOTS; i++)
        if (r->nodes[i]) drop(r, &r->nodes[i]);
    for (size_t i = 0; i < r->constant_count; i++) free(r->constants[i].data);
    free_frame(&r->opening);
    free(r);
    return status < 0;
}

#ifndef WB_NO_MAIN
/* A kernel that hangs must not outlive its connection. */
static void *watch(void *unused) {
    struct pollfd input = {STDIN_FILENO, POLLRDHUP, 0};
    while (poll(&input, 1, -1) < 1) continue;
    sleep(1);
    _exit(1);
    return unused;
}

int main(int count, char **arguments) {
    pthread_t watcher;
    FILE *out = fdopen(dup(STDOUT_FILENO), "wb");
    dup2(STDERR_FILENO, STDOUT_FILENO); /* backends print */
    setvbuf(stdout, NULL, _IONBF, 0);
    if (!pthread_create(&watcher, NULL, watch, NULL)) pthread_detach(watcher);
    if (!out || count < 1 || serve(stdin, out, arguments + 1)) {
        fputs("The runner got a malformed frame.\n", stderr);
        return 2;
    }
    return 0;
}
#endif
