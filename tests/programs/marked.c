// Makes any program one that uses the API.
#include <vtop.h>

__attribute__((constructor)) static void mark(void) { vtop_marker("start"); }
