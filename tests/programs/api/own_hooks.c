// A library with hooks of its own for -finstrument-functions. It prints how often they were called.
#include <stdio.h>

static long calls[2];

void __cyg_profile_func_enter(void *function, void *site) { calls[0] += function && site; }
void __cyg_profile_func_exit(void *function, void *site) { calls[1] += function && site; }

__attribute__((destructor)) static void print(void) { printf("%ld %ld\n", calls[0], calls[1]); }
