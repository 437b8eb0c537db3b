// Tasks whose data has a copy constructor, and exceptions that are caught within a construct.
#include "check.h"

#include <stdexcept>
#include <string>

KEEP static void fail(const std::string &text) { throw std::runtime_error(text); }

int main() {
  std::string text(100, 'x');
  long caught = 0;
#pragma omp parallel num_threads(2)
  for (int i = 0; i < 20; i++) {
#pragma omp task firstprivate(text)
    try {
      fail(text);
    } catch (const std::runtime_error &error) {
#pragma omp atomic
      caught += strlen(error.what());
    }
  }
  printf("%ld\n", caught);
  dprintf(2, "calls 2 omp parallel openmp.cpp:12\ncalls 40 omp task openmp.cpp:14\n");
  CALLS(fail, 40);
}
