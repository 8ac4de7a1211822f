// Another tool's library, as the driver and NVTX load it.
#include <signal.h>
#include <stdlib.h>

int InitializeInjection(void) {
    return 1;
}

static void report_to_a_profiler_that_is_not_there(void) {
    raise(SIGSEGV);
}

int InitializeInjectionNvtx2(void) {
    return atexit(report_to_a_profiler_that_is_not_there) == 0;
}
