// The stand-in driver's functions that launch. A kernel's handle is its name.
#include <string.h>

int cuKernelGetName(const char **name, const char *kernel) {
    *name = kernel;
    return 0;
}

__attribute__((used)) static int launch(const char *kernel, int, int, int, int, int, int, int, void *, char *, char *last) {
    return strcmp(last, "last") != 0 ? 1 : strcmp(kernel, "greedy") == 0 ? 701 : 0;
}

// The first starts as driver 595's do, and works only if it still finds its global.
// The second cannot be moved.
__asm__(".pushsection .data\n state: .long 0x321cba00\n .popsection\n"
        ".globl cuLaunchKernel_ptsz, cuGraphLaunch\n"
        "cuLaunchKernel_ptsz: cmpl $0x321cba00, state(%rip)\n je launch\n ud2\n"
        "cuGraphLaunch: jmp launch\n");
