# Lanes come and go as threads all the time.
set print thread-events off
# GPU code cannot be copied elsewhere to be stepped.
set displaced-stepping off
# Kernels in libraries, and those compiled at run time, arrive later.
set breakpoint pending on
# Attaching to a large job, or listing a full GPU, can take longer than gdb's two seconds.
set remotetimeout 120
