//! host_stacks
