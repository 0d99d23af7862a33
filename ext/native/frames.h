/* Reads and writes the frames that workbench/_devices/process/agent.py describes, on a little-endian machine. */
#ifndef WB_FRAMES_H
#define WB_FRAMES_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FRAME_VERSION 1u
#define MOST_VALUES 4096u
#define MOST_RANK 32u
#define MOST_TEXT (1u << 20)
#define MOST_BYTES ((uint64_t)1 << 31)

/* `name` and `data` end with an extra zero byte, so either can be read as text. */
typedef struct {
    char *name;
    uint32_t type, rank;
    int64_t shape[MOST_RANK];
    size_t bytes;
    void *data;
} value;

typedef struct {
    char verb[9];
    uint32_t count;
    value *values;
} frame;

/* The size of a tensor, or UINT64_MAX if there can be no such tensor. */
static uint64_t tensor_bytes(int64_t type, size_t rank, const int64_t *shape) {
    static const uint8_t widths[] = {0, 4, 1, 1, 2, 2, 4, 8, 0, 1, 2, 8, 4, 8};
    if (type < 0 || type >= (int64_t)sizeof widths || !widths[type] || rank > MOST_RANK) return UINT64_MAX;
    uint64_t bytes = widths[type];
    for (size_t i = 0; i < rank; i++) {
        if ((uint64_t)shape[i] > MOST_BYTES || (bytes *= (uint64_t)shape[i]) > MOST_BYTES) return UINT64_MAX;
    }
    return bytes;
}

static void free_frame(frame *f) {
    for (uint32_t i = 0; f->values && i < f->count; i++) {
        free(f->values[i].name);
        free(f->values[i].data);
    }
    free(f->values);
    memset(f, 0, sizeof *f);
}

static void *read_block(FILE *in, size_t bytes) {
    char *block = malloc(bytes + 1);
    if (block && fread(block, 1, bytes, in) == bytes) {
        block[bytes] = 0;
        return block;
    }
    free(block);
    return NULL;
}

static int read_value(FILE *in, value *v) {
    uint32_t head[3]; /* bytes of name, type, rank */
    uint64_t bytes;
    if (fread(head, sizeof head, 1, in) != 1 || fread(&bytes, sizeof bytes, 1, in) != 1) return 0;
    if (head[0] > MOST_TEXT || head[2] > MOST_RANK || !(v->name = read_block(in, head[0]))) return 0;
    v->type = head[1];
    v->rank = head[2];
    if (fread(v->shape, sizeof(int64_t), v->rank, in) != v->rank) return 0;
    if (bytes > MOST_BYTES || bytes != tensor_bytes(v->type, v->rank, v->shape)) return 0;
    v->bytes = bytes;
    return (v->data = read_block(in, v->bytes)) != NULL;
}

/* 1 for a frame, 0 at the end of the stream, -1 for anything else. A request's text is passed over. */
static int read_frame(FILE *in, frame *f) {
    struct {
        char magic[4];
        uint32_t version;
        char verb[8];
        uint32_t text, count;
    } head;
    memset(f, 0, sizeof *f);
    size_t got = fread(&head, 1, sizeof head, in);
    if (!got) return 0;
    if (got != sizeof head || memcmp(head.magic, "WBFR", 4) || head.version != FRAME_VERSION) return -1;
    if (head.text > MOST_TEXT || head.count > MOST_VALUES) return -1;
    memcpy(f->verb, head.verb, sizeof head.verb);
    char *text = read_block(in, head.text);
    int whole = text && (f->values = calloc(head.count + 1, sizeof(value)));
    free(text);
    while (whole && f->count < head.count) whole = read_value(in, &f->values[f->count++]);
    if (!whole) free_frame(f);
    return whole ? 1 : -1;
}

/* The frame's `count` values follow, each by write_value(). */
static void write_head(FILE *out, const char *verb, const char *text, uint32_t count) {
    char padded[8] = {0};
    uint32_t version = FRAME_VERSION, sizes[] = {(uint32_t)strlen(text), count};
    memcpy(padded, verb, strlen(verb));
    fwrite("WBFR", 4, 1, out);
    fwrite(&version, sizeof version, 1, out);
    fwrite(padded, sizeof padded, 1, out);
    fwrite(sizes, sizeof sizes, 1, out);
    fputs(text, out);
}

static void write_value(
    FILE *out, const char *name, uint32_t type, uint32_t rank, const int64_t *shape, const void *data
) {
    uint32_t head[] = {(uint32_t)strlen(name), type, rank};
    uint64_t bytes = tensor_bytes(type, rank, shape);
    fwrite(head, sizeof head, 1, out);
    fwrite(&bytes, sizeof bytes, 1, out);
    fputs(name, out);
    fwrite(shape, sizeof(int64_t), rank, out);
    fwrite(data, 1, bytes, out);
}

#endif
