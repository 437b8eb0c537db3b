// No register changes across a call, be it the first of a thread or a process, timed or not.
// With the argument `sve`, that goes for the whole of the scalable registers.
#include "check.h"
#include <sys/prctl.h>

enum { MAX_VECTOR_BYTES = 256 };

// The vectors lie one after the other at their real length, and so do the predicates.
struct registers {
  uint64_t general[29], flags, status, control;
  uint8_t vectors[32 * MAX_VECTOR_BYTES], predicates[16 * MAX_VECTOR_BYTES / 8];
};

void through_registers(const struct registers *in, struct registers *out, long has_sve);

enum { ROUNDS = 20000, ROUND_DOWN = 2 << 22, OVERFLOWED = 4 };
static long has_sve;

static void *check(void *unused) {
  struct registers in = {.status = OVERFLOWED, .control = ROUND_DOWN}, out = {0};
  int vector_bytes = has_sve ? prctl(PR_SVE_GET_VL) & PR_SVE_VL_LEN_MASK : 16;
  for (int i = 0; i < 29; i++)
    in.general[i] = 0x0101010101010101 * (i + 1);
  for (int i = 0; i < 32; i++)
    memset(in.vectors + i * vector_bytes, 0x80 + i, vector_bytes);
  for (int i = 0; i < 16 && has_sve; i++)
    memset(in.predicates + i * vector_bytes / 8, 0x11 + i, vector_bytes / 8);
  for (long round = 0; round < ROUNDS; round++) {
    in.flags = (uint64_t)(round % 16) << 28;
    errno = EDOM;
    through_registers(&in, &out, has_sve);
    size_t bytes = (size_t)(in.vectors - (uint8_t *)&in) + 32 * vector_bytes;
    REQUIRE(errno == EDOM && memcmp(&in, &out, bytes) == 0);
    REQUIRE(memcmp(in.predicates, out.predicates, 2 * vector_bytes) == 0);
  }
  CALLS(changes_nothing, ROUNDS);
  return unused;
}

int main(int argc, char **argv) {
  REQUIRE(argc == 2);
  has_sve = !strcmp(argv[1], "sve");
  pid_t child = fork();
  check(NULL);
  join(start_thread(check, NULL));
  if (child)
    wait_for_success(child);
}
