// Linked into a program, this shows the plugin the restriction types of libCEED 1.x, which start at 0, on any libCEED.
#define _GNU_SOURCE
#include <ceed.h>
#include <dlfcn.h>
#include <string.h>

const char *const CeedRestrictionTypes[] = {"offset", "oriented", "curl-oriented", "strided", "at points"};

int CeedElemRestrictionGetType(CeedElemRestriction restriction, int *type) {
  int (*own)(CeedElemRestriction, int *) = __extension__(int (*)(CeedElemRestriction, int *)) dlsym(RTLD_NEXT, __func__);
  const int status = own(restriction, type);
  Dl_info caller;
  // libCEED's own calls come here too.
  const bool is_plugin = dladdr(__builtin_return_address(0), &caller) && strstr(caller.dli_fname, "libsumfact");
  if (is_plugin && !dlsym(RTLD_NEXT, "CeedRestrictionTypes")) --*type;
  return status;
}
