// Small programs for the ptrace tests. The first argument picks one.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

enum { THREADS = 4, ROUNDS = 50 };

static char **arguments;
atomic_long total;
volatile long watched;
volatile int released, handled;
__thread long own_number;

void mark(long value) { total += value; }

// Six increments of rax, of three bytes each.
long count_to_six(void);
long raw_read(int descriptor, void *buffer, long length);
asm(".text\n"
    "count_to_six: xor %eax, %eax\n"
    ".globl increments\nincrements: .rept 6\n inc %rax\n .endr\n ret\n"
    "raw_read: xor %eax, %eax\n"
    ".globl read_instruction\nread_instruction: syscall\n ret\n");

static void in_threads(void *(*body)(void *)) {
    pthread_t threads[THREADS];
    for (long i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, body, (void *)(i + 1));
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}

static void *mark_often(void *number) {
    own_number = 11 * (long)number;
    for (int i = 0; i < ROUNDS; i++) mark((long)number);
    return NULL;
}

static int threads(void) {
    in_threads(mark_often);
    return total / ROUNDS;
}

static int steps(void) { return count_to_six(); }

static void *store(void *number) {
    watched = (long)number;
    return NULL;
}

static int stores(void) {
    in_threads(store);
    return watched > 0;
}

static void add_value(int signal, siginfo_t *info, void *context) { handled += info->si_value.sival_int; }

static void handle_real_time(void) {
    sigaction(40, &(struct sigaction){.sa_sigaction = add_value, .sa_flags = SA_SIGINFO | SA_RESTART}, NULL);
}

static int signals(void) {
    handle_real_time();
    for (int value = 1; value <= 4; value *= 2) sigqueue(getpid(), 40, (union sigval){value});
    return handled;
}

static int stops(void) {
    raise(SIGSTOP);
    return 9;
}

int fault(void) { return *(volatile int *)NULL; }

static int traps(void) {
    asm("int3");
    return 4;
}

static int forks(void) {
    int forked, vforked;
    if (fork() == 0) {
        mark(3);
        watched = 1;
        _exit(total);
    }
    wait(&forked);
    if (vfork() == 0) {
        mark(20);
        _exit(4);
    }
    wait(&vforked);
    int shell = system("exit 5");
    mark(100);
    return WEXITSTATUS(forked) + WEXITSTATUS(vforked) + WEXITSTATUS(shell) + total;
}

static void *spawn_and_mark(void *number) {
    for (int i = 0; i < 5; i++) mark(WEXITSTATUS(system("exit 1")));
    return NULL;
}

static int spawns(void) {
    in_threads(spawn_and_mark);
    return total;
}

static void *exec_in_last(void *number) {
    if ((long)number == THREADS) execl(arguments[0], arguments[0], "threads", NULL);
    for (;;) pause();
}

static int execs(void) {
    in_threads(exec_in_last);
    return 1;
}

static void *outlive(void *leader) {
    pthread_join((pthread_t)leader, NULL);
    mark(8);
    exit(total);
}

static int orphans(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, outlive, (void *)pthread_self());
    pthread_exit(NULL);
}

static void *mark_or_exit(void *number) {
    for (;;) {
        mark(1);
        if ((long)number == 1 && total > 20) _exit(6);
    }
}

static int quits(void) {
    in_threads(mark_or_exit);
    return 1;
}

static int loads(void) {
    long (*add)(long) = dlsym(dlopen(arguments[2], RTLD_NOW), "plugin_add");
    mark(0);
    mark(add(234));
    return 0;
}

static int channel[2];

static void *answer(void *unused) {
    return (void *)write(channel[1], "\7", 1);
}

static int talks(void) {
    pthread_t thread;
    char byte = 0;
    if (pipe(channel) || pthread_create(&thread, NULL, answer, NULL)) return 1;
    raw_read(channel[0], &byte, 1);
    return byte;
}

static void *nothing(void *unused) { return NULL; }

static void *churn(void *unused) {
    for (;;) {
        pthread_t thread;
        pthread_create(&thread, NULL, nothing, NULL);
        pthread_join(thread, NULL);
        mark(1);
    }
}

static void say_ready(void) {
    handle_real_time();
    puts("ready");
    fflush(stdout);
}

// Exits with the byte that it reads, so an interrupted read shows.
static int reads(void) {
    char byte;
    say_ready();
    return read(0, &byte, 1) == 1 ? byte + handled : 255;
}

static int serves(void) {
    pthread_t thread;
    for (int i = 0; i < THREADS; i++) pthread_create(&thread, NULL, churn, NULL);
    return reads();
}

static int sleeps(void) {
    say_ready();
    return nanosleep(&(struct timespec){.tv_sec = 1}, NULL) == 0 ? 3 : 255;
}

// Keeps a value in a vector register and one in the red zone until it is released.
static int spins(void) {
    long sum;
    say_ready();
    asm volatile("mov $30, %%eax\n movq %%rax, %%xmm5\n movq $12, -64(%%rsp)\n movq $1, watched(%%rip)\n"
                 "1: cmpl $0, released(%%rip)\n je 1b\n"
                 "movq %%xmm5, %%rax\n add -64(%%rsp), %%rax"
                 : "=a"(sum) : : "xmm5", "memory");
    return sum;
}

long call_clobber(void) {
    volatile char filler[256];
    for (int i = 0; i < 256; i++) filler[i] = -1;
    asm volatile("pcmpeqd %%xmm5, %%xmm5" : : : "xmm5");
    usleep(1);
    return (long)__builtin_frame_address(0) % 16 + 6 * 7;
}

long call_wait_for_others(void) {
    long goal = total + 10;
    while (total < goal) usleep(100);
    return 10;
}

long call_signal(void) { return pthread_sigqueue(pthread_self(), 40, (union sigval){5}) + handled; }

long call_forever(void) {
    for (;;) pause();
}

// 0 if it starts as from a shell, in the directory and with the variables that the test asks for.
static int inspects(void) {
    sigset_t mask;
    char directory[16];
    sigprocmask(SIG_BLOCK, NULL, &mask);
    if (!sigisemptyset(&mask) || signal(SIGPIPE, SIG_DFL) != SIG_DFL) return 1;
    if (getpgrp() != getpid()) return 2;
    for (int descriptor = 3; descriptor < 256; descriptor++)
        if (fcntl(descriptor, F_GETFD) != -1) return 3;
    if (getenv("PATH") || strcmp(getenv("COLOUR"), "deep blue")) return 4;
    if (strcmp(getcwd(directory, sizeof directory), "/")) return 5;
    return getchar() == EOF ? 0 : 6;
}

static int owns_terminal(void) {
    struct termios modes;
    if (tcgetpgrp(0) != getpgrp()) return 1;
    tcgetattr(0, &modes);
    modes.c_lflag &= ~ECHO;
    tcsetattr(0, TCSANOW, &modes);
    mark(0);
    tcgetattr(0, &modes);
    return tcgetpgrp(0) != getpgrp() || modes.c_lflag & ECHO ? 2 : 0;
}

int main(int count, char **values) {
    arguments = values;
#define SCENE(name) if (!strcmp(values[1], #name)) return name();
    SCENE(threads) SCENE(steps) SCENE(stores) SCENE(signals) SCENE(stops) SCENE(fault) SCENE(traps)
    SCENE(forks) SCENE(spawns) SCENE(execs) SCENE(orphans) SCENE(quits) SCENE(loads) SCENE(talks)
    SCENE(reads) SCENE(serves) SCENE(sleeps) SCENE(spins) SCENE(inspects) SCENE(owns_terminal)
    return 127;
}
