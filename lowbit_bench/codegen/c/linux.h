/* The few system calls and C library functions that the runner needs. */
#if defined(__x86_64__)
enum { READ = 0, WRITE = 1, EXIT = 60, CLOCK_GETTIME = 228, SET_AFFINITY = 203, GET_AFFINITY = 204 };
static long system_call(long number, long a, long b, long c) {
  __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
  return number;
}
#define ENTRY __attribute__((force_align_arg_pointer))
#elif defined(__aarch64__)
enum { READ = 63, WRITE = 64, EXIT = 93, CLOCK_GETTIME = 113, SET_AFFINITY = 122, GET_AFFINITY = 123 };
static long system_call(long number, long a, long b, long c) {
  register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c;
  __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
  return x0;
}
#define ENTRY
#else
enum { READ = 3, WRITE = 4, EXIT = 1, CLOCK_GETTIME = 263, SET_AFFINITY = 241, GET_AFFINITY = 242 };
static long system_call(long number, long a, long b, long c) {
  register long r7 __asm__("r7") = number, r0 __asm__("r0") = a, r1 __asm__("r1") = b, r2 __asm__("r2") = c;
  __asm__ volatile("svc 0" : "+r"(r0) : "r"(r7), "r"(r1), "r"(r2) : "memory");
  return r0;
}
#define ENTRY
#endif

static long take(void *p, long n) { return system_call(READ, 0, (long)p, n); }
static long give(const void *p, long n) { return system_call(WRITE, 1, (long)p, n); }
static void read_clock(long *time) { system_call(CLOCK_GETTIME, 1 /* monotonic */, (long)time, 0); }

/* The last, because on most boards with two kinds of core the fast ones come last. */
static void pin_to_last_core(void) {
  static uint8_t allowed[512], chosen[512];
  for (long core = 8 * system_call(GET_AFFINITY, 0, sizeof allowed, (long)allowed); core-- > 0;) {
    chosen[core / 8] = allowed[core / 8] & 1 << core % 8;
    if (chosen[core / 8] && system_call(SET_AFFINITY, 0, sizeof chosen, (long)chosen) == 0) return;
  }
}

/* The compiler calls these for copies that it does not write out. */
#undef memcpy
#undef memset
void *memcpy(void *to, const void *from, __SIZE_TYPE__ n) {
  for (__SIZE_TYPE__ i = 0; i < n; i++) ((uint8_t *)to)[i] = ((const uint8_t *)from)[i];
  return to;
}
void *memset(void *to, int byte, __SIZE_TYPE__ n) {
  for (__SIZE_TYPE__ i = 0; i < n; i++) ((uint8_t *)to)[i] = byte;
  return to;
}

int main(void);
ENTRY void _start(void) { system_call(EXIT, main(), 0, 0); }
