// What both sides of the stand-in use.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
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

bool use_memory_socket(const char *directory, int pid, bool binds) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct stat space = {.st_ino = -1};
    char path[PATH_MAX];
    snprintf(path, sizeof path, "/proc/%s/ns/pid", directory);
    stat(path, &space);
    socklen_t size = 4 + snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "cuda-uvmfd-%ld-%d", space.st_ino, pid);
    int own = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return (binds ? bind(own, (struct sockaddr *)&address, size) : connect(own, (struct sockaddr *)&address, size)) == 0;
}

struct sockaddr_un socket_of(uint32_t debugger) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    // The nodes of a cluster share their network here, and can have the same PIDs.
    struct stat folder = {0};
    stat(getenv("STAND_IN_FOLDER"), &folder);
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "warpscope-stand-in-%lu-%u", folder.st_ino, debugger);
    return address;
}

// From the headers of CUDA 12.2, 12.4, 12.9, 13.1 and 13.2, and for 12.5 and 13.0 from what the last says of each call.
size_t slots_of_revision(uint32_t revision) {
    static const uint32_t ends[][2] = {{134, 126}, {143, 133}, {145, 136}, {156, 146}, {163, 148}, {167, 149}};
    for (size_t index = 0; index < sizeof ends / sizeof *ends; ++index)
        if (revision <= ends[index][0])
            return ends[index][1];
    return 159;
}
