//! Breakpoints, stepping, frames and values, shared by every front end.
