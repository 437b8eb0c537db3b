// Makes a known number of calls, and then stays alive for the screen.
#include <unistd.h>
#include <vtop.h>

__attribute__((noipa)) static void counted(void) {
  for (volatile int turn = 0; turn < 10000; turn++) {
  }
}

int main(void) {
  vtop_begin("user phase");
  for (int call = 0; call < 1234; call++)
    counted();
  vtop_end("user phase");
  pause();
}
