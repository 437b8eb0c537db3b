// The shapes of function that compilers make.
#include "check.h"
#include <alloca.h>

enum { ROUNDS = 20000 };
static volatile long global = 7;

KEEP void empty(void) { __asm__ volatile(""); }

KEEP int identity(int value) {
  OPAQUE(value);
  return value;
}

KEEP long reads_global(void) { return global; }
KEEP int compares_global(void) { return global == 7; }
KEEP long calls_first(void) { return reads_global() + 1; }
KEEP long tail_calls(long value) { return work(value); }
KEEP long tail_calls_pointer(long value, long (*function)(long)) { return function(value); }

KEEP void loops_to_entry(volatile long *left) {
  while (--*left > 0) {
  }
}

KEEP long loops_near_entry(const volatile char *text) {
  long length = 0;
  while (text[length++]) {
  }
  return length;
}

__attribute__((cold)) KEEP void complain(long value) { OPAQUE(value); }

KEEP long has_cold_piece(long value) {
  if (value % 100 == 0) {
    complain(value);
    value *= global;
    complain(value);
  }
  return identity((int)value) + 1;
}

KEEP long aliased(long value) { return value + global; }
long alias(long) __attribute__((alias("aliased")));

KEEP long chosen(long value) { return value - global; }
__attribute__((used)) static long (*choose(void))(long) { return chosen; }
long indirect(long) __attribute__((ifunc("choose")));

KEEP long switches(long value) {
  switch (value & 7) {
  case 0:
    return global + 1;
  case 1:
    return global * 3;
  case 2:
    return global ^ value;
  case 3:
    return global << 2;
  case 4:
    return global - value;
  case 5:
    return global / 3;
  default:
    return value;
  }
}

KEEP long interprets(const volatile char *code) {
  static const void *const labels[] = {&&stop, &&add, &&twice};
  long value = 1;
  goto *labels[(int)*code++];
add:
  value += 3;
  goto *labels[(int)*code++];
twice:
  value *= 2;
  goto *labels[(int)*code++];
stop:
  return value;
}

// GCC makes `.constprop` and `.isra` copies of these two.
__attribute__((noinline)) static long specialised(long value, long factor) {
  OPAQUE(value);
  return value * factor / (factor + 1);
}
struct pair {
  long used, unused;
};
__attribute__((noinline)) static long takes_one_field(const struct pair *pair) {
  long value = pair->used;
  __asm__ volatile("" : "+r"(value));
  return value;
}

KEEP long recurses(long depth) {
  long value = depth ? recurses(depth - 1) : 0;
  OPAQUE(value);
  return value + 1;
}

KEEP long grows_its_frame(long size) {
  volatile char *bytes = alloca(size + 1);
  bytes[size] = 1;
  return identity(bytes[size]);
}

KEEP long uses_red_zone(long value) {
  volatile long below[12];
  for (int i = 0; i < 12; i++)
    below[i] = value + i;
  return below[value % 12];
}

int main(void) {
  long sum = 0;
  for (long i = 0; i < ROUNDS; i++) {
    volatile long left = 5;
    struct pair pair = {i, 0};
    empty();
    loops_to_entry(&left);
    sum += identity((int)i) + compares_global() + calls_first() + tail_calls(i);
    sum += tail_calls_pointer(i, work) + loops_near_entry("text") + has_cold_piece(i);
    sum += aliased(i) + alias(i) + indirect(i) + switches(i) + interprets("\1\2\1");
    sum += specialised(i, 9) + takes_one_field(&pair) + recurses(3);
    sum += grows_its_frame(i % 64) + uses_red_zone(i) + left;
  }
  printf("%ld\n", sum);
  CALLS(main, 1), CALLS(empty, ROUNDS), CALLS(identity, 3 * ROUNDS), CALLS(work, 2 * ROUNDS);
  CALLS(reads_global, ROUNDS), CALLS(compares_global, ROUNDS), CALLS(calls_first, ROUNDS);
  CALLS(tail_calls, ROUNDS), CALLS(tail_calls_pointer, ROUNDS), CALLS(loops_to_entry, ROUNDS);
  CALLS(loops_near_entry, ROUNDS), CALLS(has_cold_piece, ROUNDS), CALLS(complain, ROUNDS / 50);
  CALLS(aliased|alias, 2 * ROUNDS), CALLS(chosen, ROUNDS), CALLS(switches, ROUNDS);
  CALLS(interprets, ROUNDS), CALLS(specialised, ROUNDS), CALLS(takes_one_field, ROUNDS);
  CALLS(recurses, 4 * ROUNDS), CALLS(grows_its_frame, ROUNDS);
#if defined __aarch64__ && defined __clang__
  // The unwind data of Clang 14 says that it has its frame from the first instruction on.
  EXACT_OR_UNCOUNTED(uses_red_zone, ROUNDS);
#else
  CALLS(uses_red_zone, ROUNDS);
#endif
}
