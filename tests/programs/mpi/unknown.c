// An MPI of an ABI of its own, as a library with -DLIBRARY, and otherwise a program that uses it.

#include <stdio.h>

typedef struct {
  double size;
} Handle;

int MPI_Init(void);
double MPI_Send(Handle communicator, double count);

#ifdef LIBRARY
static volatile double calls;

int PMPI_Init(void) { return calls++ < 0; }
double PMPI_Send(Handle communicator, double count) { return communicator.size * count + calls++; }

#pragma weak MPI_Init = PMPI_Init
#pragma weak MPI_Send = PMPI_Send
#else
int main(void) {
  double sum = MPI_Init();
  for (int i = 0; i < 10; i++)
    sum += MPI_Send((Handle){2}, i);
  printf("%.0f\n", sum);
}
#endif
