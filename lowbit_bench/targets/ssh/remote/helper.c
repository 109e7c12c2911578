/* What a plain shell cannot do. Waits for a lock on the file that is its input, which then lasts
   until the caller closes that file. Then prints how the kernel sees a program like the runner.
   It follows codegen/c/linux.h. */
#if defined(__x86_64__)
enum { FLOCK = 73, OPEN_AT = 257 };
#elif defined(__aarch64__)
enum { FLOCK = 32, OPEN_AT = 56 };
#else
enum { FLOCK = 143, OPEN_AT = 322 };
#endif

static void print_file(const char *path) {
  static char buffer[4096];
  const long file = system_call(OPEN_AT, -100 /* no folder */, (long)path, 0);
  for (long n; (n = system_call(READ, file, (long)buffer, sizeof buffer)) > 0;) give(buffer, n);
}

int main(void) {
  if (system_call(FLOCK, 0, 2 /* exclusive */, 0)) return 1;
  print_file("/proc/self/status");
  give("", 1);
  print_file("/proc/self/auxv");
  return 0;
}
