// Calls the functions of page_end.s.
#include "check.h"

long at_page_start(long), at_page_end(long);

int main(void) {
  for (long i = 0; i < 1000; i++)
    REQUIRE(at_page_start(i) == at_page_end(i) + 1000);
  CALLS(at_page_start, 1000), EXACT_OR_UNCOUNTED(at_page_end, 1000);
}
