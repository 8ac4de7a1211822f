// What both sides of the stand-in use.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "stand_in.h"

bool has_quirk(const char *name) {
    const char *quirk = getenv("STAND_IN_QUIRK");
    return quirk && strcmp(quirk, name) == 0;
}

void path_of(const char *name, char path[PATH_MAX]) {
    snprintf(path, PATH_MAX, "%s/%s", getenv("STAND_IN_FOLDER"), name);
}

void journal(const char *format, ...) {
    char path[PATH_MAX], line[200];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    path_of("journal", path);
    int file = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    dprintf(file, "%s\n", line);
    close(file);
}

// Opened for both directions, so that neither side waits for the other or sees it hang up.
int open_pipe(const char *name) {
    char path[PATH_MAX];
    path_of(name, path);
    mkfifo(path, 0600);
    return open(path, O_RDWR | O_CLOEXEC);
}

void send_byte(int pipe, int byte) {
    if (write(pipe, &(unsigned char){byte}, 1) != 1)
        abort();
}

int receive_byte(int pipe) {
    unsigned char byte;
    if (TEMP_FAILURE_RETRY(read(pipe, &byte, 1)) != 1)
        abort();
    return byte;
}

void start_thread(const char *name, void *(*body)(void *)) {
    pthread_t thread;
    pthread_create(&thread, NULL, body, NULL);
    pthread_setname_np(thread, name);
}
