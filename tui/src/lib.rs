//! The terminal view of contexts, warps and lanes.
