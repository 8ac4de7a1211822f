//! Scripted breakpoints.
