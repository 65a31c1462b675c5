// Opening and closing the library a hundred times leaves memory, files and threads flat: abi_reopen LIBRARY RESOURCE
#define _DEFAULT_SOURCE
#include <dirent.h>
#include <malloc.h>
#include <unistd.h>

#include "abi_check.h"

static int entries_of(const char *path) {
  DIR *folder = opendir(path);
  int count = 0;
  while (readdir(folder)) count++;
  closedir(folder);
  return count;
}

static void use(char **argv, int round) {
  CHECK((library = dlopen(argv[1], RTLD_NOW)));
  OK(SUMFACT(context_create)(argv[2], &context));
  sumfact_memory memory;
  OK(SUMFACT(context_memory)(context, &memory));
  // On the CPU this is long enough to start the threads.
  const size_t length = memory == HOST ? 1 << 18 : 8;
  for (int cycle = 0; cycle < (memory == HOST ? 1000 : 1); cycle++) {
    sumfact_vector *x = vector_of(cycle ? 1 : length, NULL);
    OK(SUMFACT(vector_fill)(x, real(round)));
    CHECK(entry(x, cycle ? 0 : length - 1) == round);
    OK(SUMFACT(vector_destroy)(x));
  }
  OK(SUMFACT(context_destroy)(context));
  CHECK(!dlclose(library));
}

int main(int argc, char **argv) {
  CHECK(argc == 3);
  for (int round = 0; round < 10; round++) use(argv, round);
  const size_t heap = mallinfo2().uordblks;
  const int files = entries_of("/proc/self/fd"), threads = entries_of("/proc/self/task");
  for (int round = 10; round < 100; round++) use(argv, round);
  // A context's threads end on their own time.
  for (int wait = 0; wait < 1000 && entries_of("/proc/self/task") > threads; wait++) usleep(10000);
  printf("the heap held %zu bytes, and holds %zu\n", heap, mallinfo2().uordblks);
  CHECK(entries_of("/proc/self/task") <= threads && entries_of("/proc/self/fd") == files);
  CHECK(mallinfo2().uordblks < heap + (64 << 10));
  return 0;
}
