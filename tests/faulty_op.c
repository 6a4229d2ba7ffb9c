/* The operator test.Faulty, which returns one float and misbehaves as the variable FAULT says.
   The runtime's wheel has no headers, so its function table is used by position. */
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { CREATE_DOMAIN = 26, DOMAIN_ADD = 27, ADD_DOMAIN = 28, TENSOR_DATA = 51, GET_OUTPUT = 91, VERSION = 13 };
#define MB (1 << 20)
#define CALL(slot, ...) ((void *(*)(__VA_ARGS__))api[slot])

static void *const *api;

static int fault(const char *name) { return getenv("FAULT") && !strcmp(getenv("FAULT"), name); }

static void *touch(size_t bytes) {
    volatile char *block = malloc(bytes);
    for (size_t at = 0; at < bytes; at += 512) block[at] = 1;
    return (void *)block;
}

static void *create(const void *op, const void *ignored, const void *info) {
    if (fault("leak-session")) touch(4 * MB);
    if (fault("spike")) free(touch(200 * MB));
    if (fault("slow-start")) for (volatile long turn = 0; turn < 300000000; turn++) {}
    return malloc(1);
}

static void compute(void *kernel, void *context) {
    if (fault("leak-run")) touch(MB / 8);
    if (fault("crash")) { fputs("about to crash\n", stderr); raise(SIGSEGV); }
    if (fault("kill")) raise(SIGKILL);
    if (fault("hang")) { if (getenv("HUNG")) fclose(fopen(getenv("HUNG"), "w")); sleep(120); }
    if (fault("flood")) for (int line = 0; line < 20000; line++) { puts("to stdout"); fputs("to stderr\n", stderr); }
    int64_t shape[] = {1};
    void *output;
    float *data;
    CALL(GET_OUTPUT, void *, size_t, int64_t *, size_t, void **)(context, 0, shape, 1, &output);
    CALL(TENSOR_DATA, void *, float **)(output, &data);
    *data = 1;
}

static const char *name(const void *op) { return "Faulty"; }
static const char *provider(const void *op) { return NULL; }
static int float_type(const void *op, size_t index) { return 1; }
static int by_default(const void *op, size_t index) { return 0; }
static size_t one(const void *op) { return 1; }

static struct { uint32_t version; void *functions[32]; } op = {
    VERSION, {create, name, provider, float_type, one, float_type, one, compute, free, by_default, by_default, by_default}};

void *RegisterCustomOps(void *options, void *const *base) {
    void *domain;
    api = ((void *const *(*)(uint32_t))base[0])(VERSION);
    CALL(CREATE_DOMAIN, const char *, void **)("test", &domain);
    CALL(DOMAIN_ADD, void *, void *)(domain, &op);
    return CALL(ADD_DOMAIN, void *, void *)(options, domain);
}
