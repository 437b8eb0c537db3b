// `regions SHAPE N` goes through N empty regions of the user API, and prints how many.
#include "check.h"

#include "vtop.h"

// Looked up, so that the program runs without vtop too.
#include <dlfcn.h>

#define REPEAT(shape, body)                                                                        \
  if (strcmp(argv[1], shape) == 0)                                                                 \
    for (long i = 0; i < count; i++) {                                                             \
      OPAQUE(i);                                                                                   \
      body;                                                                                        \
    }

int main(int argc, char **argv) {
  REQUIRE(argc == 3);
  long count = atol(argv[2]);
  void (*vt_start)(const char *, const char *, int) = dlsym(RTLD_DEFAULT, "VT_User_start__");
  void (*vt_end)(const char *) = dlsym(RTLD_DEFAULT, "VT_User_end__");
  void *(*apex_start)(int, const void *) = dlsym(RTLD_DEFAULT, "apex_start");
  void (*apex_stop)(void *) = dlsym(RTLD_DEFAULT, "apex_stop");
  vtop_region region = vtop_define_region("hot region", NULL);
  vtop_level level = vtop_define_level("level", NULL, NULL);
  vtop_task task;
  REPEAT("id", (vtop_enter(region), vtop_leave(region)))
  REPEAT("scope", VTOP_SCOPE("hot region"))
  REPEAT("name", (vtop_begin("hot region"), vtop_end("hot region")))
  REPEAT("vampirtrace", if (vt_start)(vt_start("hot region", __FILE__, __LINE__), vt_end("")))
  REPEAT("apex", if (apex_start) apex_stop(apex_start(1, "hot region")))
  REPEAT("task",
         (vtop_task_create(&task, "task", NULL), vtop_task_run(&task), vtop_task_end(&task)))
  REPEAT("sample", vtop_sample(level, i))
  printf("%ld\n", count);
}
