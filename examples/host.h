// What the C examples share: finding sumfact at run time. Their arguments are [LIBRARY [RESOURCE]].
// With LINKED defined they are linked to it instead, and take [RESOURCE].
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sumfact.h>

#ifdef LINKED
#define SUMFACT(name) sumfact_##name
#else
static void *library;

static void *find(const char *name) {
  void *function = dlsym(library, name);
  if (!function) fprintf(stderr, "%s\n", dlerror()), exit(1);
  return function;
}

// The header gives each function's type. A host that calls often keeps the pointers.
#define SUMFACT(name) (__extension__(__typeof__(sumfact_##name) *) find("sumfact_" #name))
#endif

static void check(sumfact_status status) {
  if (status != SUMFACT_SUCCESS) fprintf(stderr, "error %d: %s\n", status, SUMFACT(last_error)()), exit(1);
}

static sumfact_context *open_context(int argc, char **argv) {
#ifndef LINKED
  library = dlopen(argc > 1 ? argv[1] : "libsumfact.so", RTLD_NOW | RTLD_LOCAL);
  if (!library) fprintf(stderr, "%s\n", dlerror()), exit(1);
  argc--, argv++;
#endif
  if (SUMFACT(abi_version)() != SUMFACT_ABI_VERSION) fputs("the library has another ABI\n", stderr), exit(1);

  sumfact_context *context;
  const char *description;
  check(SUMFACT(context_create)(argc > 1 ? argv[1] : "auto", &context));
  check(SUMFACT(context_description)(context, &description));
  puts(description);
  return context;
}
