/* Writes its registers and its stack, under frames of several kinds, as `Snapshot` in
   symbols/helper/fuzz has them. */
#include <alloca.h>
#include <string.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))

extern char __executable_start[];
static struct { unsigned long base, pc, sp, known, general[16], stack[128]; } snapshot;

FRAME static void save(void) {
    __asm__ volatile("lea 0(%%rip), %%rax; mov %%rax, %0; mov %%rsp, %1; mov %%rbp, %2"
                     : "=m"(snapshot.pc), "=m"(snapshot.sp), "=m"(snapshot.general[6]) :: "rax");
    snapshot.base = (unsigned long)__executable_start;
    snapshot.known = 1 << 6;
    memcpy(snapshot.stack, (void *)snapshot.sp, sizeof snapshot.stack);
}

FRAME static void sized_at_run_time(int size) {
    char *buffer = alloca(size);
    save();
    __asm__ volatile("" :: "r"(buffer) : "memory");
}

/* Its unwind rules are expressions. */
FRAME static void realigned(int size) {
    char aligned[64] __attribute__((aligned(64)));
    char *buffer = alloca(size);
    sized_at_run_time(size);
    __asm__ volatile("" :: "r"(buffer), "r"(aligned) : "memory");
}

FRAME static void recurse(int depth) {
    void (*volatile pointer)(int) = realigned;
    if (depth) recurse(depth - 1); else pointer(24);
    __asm__ volatile("" ::: "memory");
}

int main(void) {
    /* So that the copy does not run off the top of the stack. */
    volatile char room[sizeof snapshot.stack];
    recurse(room[0] = 2);
    return write(1, &snapshot, sizeof snapshot) != sizeof snapshot;
}
