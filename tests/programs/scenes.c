// A plain threaded program with no CUDA in it. usage: scenes SCENE [ARGUMENTS]
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WORKERS = 3 };

struct point {
    int x;
    double y;
};

int total;
char folder[4096];
const char *greeting;
__thread int own_number = -1;
volatile sig_atomic_t last_signal, signal_count;
static pthread_barrier_t started, finished;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

// A place for a breakpoint.
void checkpoint(int value) {
    (void)value;
}

int square(int n) {
    int result = n * n;
    return result;
}

double scale(struct point point, float factor) {
    return (point.x + point.y) * factor;
}

long double halve(long double value) {
    return value / 2;
}

static int arithmetic(void) {
    struct point origin = {3, 0.5};
    for (int i = 1; i <= 5; ++i) {
        int term = square(i);
        total += term;
    }
    double scaled = scale(origin, 2.0f);
    return total + (int)scaled + (int)halve(5);
}

static void *worker(void *argument) {
    own_number = (int)(long)argument;
    char name[16];
    snprintf(name, sizeof name, "worker-%d", own_number);
    pthread_setname_np(pthread_self(), name);
    pthread_barrier_wait(&started);
    errno = 100 + own_number;
    checkpoint(own_number);
    pthread_barrier_wait(&finished);
    for (int round = 0; round < 20; ++round) {
        int term = square(own_number);
        pthread_mutex_lock(&lock);
        total += term;
        pthread_mutex_unlock(&lock);
    }
    return NULL;
}

static int threads(void) {
    pthread_t workers[WORKERS];
    pthread_barrier_init(&started, NULL, WORKERS + 1);
    pthread_barrier_init(&finished, NULL, WORKERS + 1);
    for (long i = 0; i < WORKERS; ++i)
        pthread_create(&workers[i], NULL, worker, (void *)(i + 1));
    pthread_barrier_wait(&started);
    pthread_barrier_wait(&finished);
    for (int i = 0; i < WORKERS; ++i)
        pthread_join(workers[i], NULL);
    return total / 20;
}

static void on_signal(int number) {
    last_signal = number;
    signal_count += 1;
}

static int signals(void) {
    int numbers[] = {SIGUSR1, SIGUSR2, 40, 64, SIGCHLD};
    for (int i = 0; i < 5; ++i)
        signal(numbers[i], on_signal);
    for (int i = 0; i < 5; ++i)
        raise(numbers[i]);
    return signal_count;
}

static int crash(volatile int *address) {
    return *address;
}

static int library(const char *path) {
    int sum = 0;
    for (int round = 1; round <= 2; ++round) {
        void *plugin = dlopen(path, RTLD_NOW);
        int (*triple)(int) = (int (*)(int))dlsym(plugin, "plugin_triple");
        sum += triple(round);
        dlclose(plugin);
    }
    return sum;
}

// A breakpoint left in a child would end it with SIGTRAP.
static int children(void) {
    int forked, shell;
    pid_t child = fork();
    if (child == 0)
        _exit(square(3));
    waitpid(child, &forked, 0);
    shell = system("exit 4");
    return square(2) + WEXITSTATUS(forked) + WEXITSTATUS(shell);
}

static int surroundings(int argc, char **argv) {
    greeting = getenv("GREETING");
    checkpoint(getcwd(folder, sizeof folder) != NULL);
    return argc + (argv[argc] != NULL);
}

static void *idle(void *unused) {
    for (;;)
        pause();
    return unused;
}

static int echo(void) {
    char line[100];
    pthread_t thread;
    // Ubuntu lets only an ancestor attach, unless the program allows more.
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    pthread_create(&thread, NULL, idle, NULL);
    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("ready in pid %d on %s\n", getpid(), isatty(0) && isatty(1) ? "a terminal" : "no terminal");
    while (fgets(line, sizeof line, stdin) && strcmp(line, "end\n") != 0) {
        checkpoint(++total);
        printf("heard %s", line);
    }
    return total;
}

int main(int argc, char **argv) {
    const char *scene = argc > 1 ? argv[1] : "";
    if (strcmp(scene, "arithmetic") == 0)
        return arithmetic();
    if (strcmp(scene, "threads") == 0)
        return threads();
    if (strcmp(scene, "signals") == 0)
        return signals();
    if (strcmp(scene, "crash") == 0)
        return crash((int *)16);
    if (strcmp(scene, "library") == 0)
        return library(argv[2]);
    if (strcmp(scene, "children") == 0)
        return children();
    if (strcmp(scene, "exec") == 0)
        return execl(argv[0], argv[0], "arithmetic", NULL);
    if (strcmp(scene, "surroundings") == 0)
        return surroundings(argc, argv);
    if (strcmp(scene, "echo") == 0)
        return echo();
    if (strcmp(scene, "exit") == 0)
        return atoi(argv[2]);
    fprintf(stderr, "scenes: no scene `%s`\n", scene);
    return 100;
}
