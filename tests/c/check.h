// Shared by the C tests.
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) \
  ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), exit(1)))

static void *library;

static inline void *find(const char *name) {
  void *function = dlsym(library, name);
  CHECK(function);
  return function;
}

#define SUMFACT(name) (__extension__(__typeof__(sumfact_##name) *) find("sumfact_" #name))

static inline double random_value(void) { return rand() / (double)RAND_MAX - 0.5; }
