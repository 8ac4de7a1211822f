// A stand-in for the driver's libcuda.so.1, for tests only. It plays the handshakes of launch, attach and
// detach for one idle device. It follows what driver 580 was seen to do, and the header for the descriptor.
//
// As with the real one, the program and the debugger each load a copy. Both read these variables:
//   STAND_IN_FOLDER    holds the pipes between the two copies, and the file `journal` of what they saw
//   STAND_IN_VERSION   MAJOR.MINOR.REVISION
//   STAND_IN_ATTACH    `descriptor`, or the results of successive calls of cudbgApiAttach, such as `0x28 0`
//   STAND_IN_QUIRK     `crash` on loading, `no-context`, `novelties` among its events, absurd `sizes` or `sms`, or
//                      `other-tool`, beside which it does not wait on a fault. With `mps` it refuses every attach, with
//                      `slow` the first calls of initialize fail, and with `awake` its debugger runs from the start.
//                      With `searches` it needs libcudadebugger.so.1 to load by that name, and with `ends` the program
//                      exits when it is asked to attach
//   STAND_IN_FAIL      a call of the debugger's that fails, as the journal names it
//   STAND_IN_HANG      one that never returns
#pragma once

#include <cudadebugger.h>
#include <linux/limits.h>
#include <sys/un.h>

// The pipes. Each message is one byte.
#define EVENTS "events"                     // a CUDBGEventKind, to the debugger
#define ACKNOWLEDGEMENTS "acknowledgements" // any byte, to the program
#define REQUESTS "requests"                 // an enum request, to the program
#define FAULT "fault"                       // a byte stays in it once a kernel has faulted

enum request { CONNECT, ATTACH, CLEAN_UP, DISCONNECT };

// What cudbgResumeForAttachDetach holds on driver 580.
enum { RESUME_FLAGS = 3 };

#pragma GCC visibility push(hidden)
void journal(const char *format, ...) __attribute__((format(printf, 1, 2)));
bool has_quirk(const char *name);
void path_of(const char *name, char path[PATH_MAX]);
int open_pipe(const char *name);
void send_byte(int pipe, int byte);
int receive_byte(int pipe);
void start_thread(const char *name, void *(*body)(void *));
// The abstract socket of a debugger. As with the real driver, a program in another network cannot reach it.
struct sockaddr_un socket_of(uint32_t debugger);
// Binds or connects to the socket of a program's unified memory. The driver names it by what it finds in /proc.
bool use_memory_socket(const char *directory, int pid, bool binds);
// The length of the API's table.
size_t slots_of_revision(uint32_t revision);
#pragma GCC visibility pop
