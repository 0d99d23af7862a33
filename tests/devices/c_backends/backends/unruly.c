/* Misbehaves as the options compile= and run= say, after printing its process number. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "relu.h"

static const char *while_running;

static int misbehave(const char *how, char *error) {
    printf("process %d\n", (int)getpid());
    if (!strcmp(how, "crash")) raise(SIGSEGV);
    if (!strcmp(how, "exit")) exit(7);
    if (!strcmp(how, "hang-up")) kill(atoi(getenv("LOGIN_PROCESS")), SIGKILL); /* set by the tests' ssh server */
    while (!strncmp(how, "hang", 4)) pause();
    if (!strcmp(how, "fail")) return wb_fail(error, "the accelerator is busy");
    return !strcmp(how, "fail-silently");
}

static int compile(const wb_node *node, const wb_options *options, void **kernel, char *error) {
    while_running = wb_option(options, "run", "");
    *kernel = (void *)node;
    return misbehave(wb_option(options, "compile", ""), error);
}

static int run(void *kernel, const void *const *inputs, void *const *outputs, char *error) {
    if (!strcmp(while_running, "overrun")) ((float *)outputs[0])[((wb_node *)kernel)->outputs[0]->count] = 0;
    return misbehave(while_running, error) || relu(kernel, inputs, outputs, error);
}

const wb_backend *wb_get_backend(void) {
    static const wb_backend backend = {WB_BACKEND_HEADER, .takes = takes, .run = run, .compile_with_options = compile};
    return &backend;
}
