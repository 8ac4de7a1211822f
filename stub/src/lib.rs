//! The GDB remote server that shows GPU lanes to stock gdb.
