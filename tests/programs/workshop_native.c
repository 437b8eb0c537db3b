// The native method of Workshop.java.
static volatile unsigned sink;

__attribute__((noipa)) void native_leaf(int rounds) {
  for (int i = 0; i < rounds; i++)
    sink += i;
}

void Java_Workshop_spin(void *jni, void *class, int rounds) {
  (void)jni, (void)class;
  native_leaf(rounds);
  sink++;
}
