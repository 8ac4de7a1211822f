//! What we use of CUPTI's, NVTX's and the driver's headers. A test has a C compiler confirm it.
//!
//! Each release of CUPTI appends to its records and renames them. These fields have not moved since 12.4.
#![allow(dead_code, reason = "some fields only keep the others in place")]

use std::ffi::{c_char, c_void};

/// Each struct, field and constant names its counterpart in C. A struct may stop short of the C one's end.
macro_rules! from_c {
    (
        $(struct $name:ident = $c_name:literal { $($field:ident: $type:ty = $c_field:literal,)* })*
        $(const $constant:ident = $value:literal = $c_constant:literal;)*
    ) => {
        $(#[repr(C)] pub struct $name { $(pub $field: $type,)* })*
        $(pub const $constant: u32 = $value;)*

        #[cfg(test)]
        pub fn layout_checks() -> Vec<String> {
            vec![
                $($(
                    format!("offsetof({}, {}) == {}", $c_name, $c_field, std::mem::offset_of!($name, $field)),
                )*)*
                $(format!("{} == {}", $c_constant, $value),)*
            ]
        }
    };
}

from_c! {
    struct Kernel = "KERNEL_RECORD" {
        kind: u32 = "kind",
        caching: u16 = "cacheConfig",
        registers: u16 = "registersPerThread",
        partitions: [u32; 2] = "partitionedGlobalCacheRequested",
        start: u64 = "start",
        end: u64 = "end",
        completed: u64 = "completed",
        device: u32 = "deviceId",
        context: u32 = "contextId",
        stream: u32 = "streamId",
        grid: [u32; 3] = "gridX",
        block: [u32; 3] = "blockX",
        static_shared: u32 = "staticSharedMemory",
        dynamic_shared: u32 = "dynamicSharedMemory",
        local: [u32; 2] = "localMemoryPerThread",
        correlation: u32 = "correlationId",
        grid_id: u64 = "gridId",
        name: *const c_char = "name",
    }
    struct Memcpy = "MEMCPY_RECORD" {
        kind: u32 = "kind",
        direction: u8 = "copyKind",
        bytes: u64 = "bytes",
        start: u64 = "start",
        end: u64 = "end",
        device: u32 = "deviceId",
        context: u32 = "contextId",
        stream: u32 = "streamId",
        correlation: u32 = "correlationId",
    }
    struct PeerMemcpy = "CUpti_ActivityMemcpyPtoP4" {
        kind: u32 = "kind",
        direction: u8 = "copyKind",
        bytes: u64 = "bytes",
        start: u64 = "start",
        end: u64 = "end",
        device: u32 = "deviceId",
        context: u32 = "contextId",
        stream: u32 = "streamId",
        peers: [u32; 4] = "srcDeviceId",
        correlation: u32 = "correlationId",
    }
    struct Memset = "CUpti_ActivityMemset4" {
        kind: u32 = "kind",
        bytes: u64 = "bytes",
        start: u64 = "start",
        end: u64 = "end",
        device: u32 = "deviceId",
        context: u32 = "contextId",
        stream: u32 = "streamId",
        correlation: u32 = "correlationId",
    }
    struct Memory = "MEMORY_RECORD" {
        kind: u32 = "kind",
        operation: u32 = "memoryOperationType",
        memory_kind: u32 = "memoryKind",
        correlation: u32 = "correlationId",
        address: u64 = "address",
        bytes: u64 = "bytes",
        time: u64 = "timestamp",
        pc: u64 = "PC",
        process: u32 = "processId",
        device: u32 = "deviceId",
    }
    struct Call = "CUpti_CallbackData" {
        site: u32 = "callbackSite",
        function: *const c_char = "functionName",
        parameters: *const c_void = "functionParams",
        result: *const u32 = "functionReturnValue",
        kernel: *const c_char = "symbolName",
        context: *const c_void = "context",
        context_id: u32 = "contextUid",
        scratch: *mut u64 = "correlationData",
        correlation: u32 = "correlationId",
    }
    struct Notification = "CUpti_StateData" {
        result: u32 = "notification.result",
        message: *const c_char = "notification.message",
    }
    struct LaunchConfig = "CUlaunchConfig" {
        grid: [u32; 3] = "gridDimX",
        block: [u32; 3] = "blockDimX",
        shared: u32 = "sharedMemBytes",
        stream: usize = "hStream",
    }
    struct Attributes = "nvtxEventAttributes_t" {
        version: u16 = "version",
        style: [u32; 5] = "category",
        payload: u64 = "payload",
        message_type: u32 = "messageType",
        message: *const c_void = "message",
    }
    struct Callbacks = "NvtxExportTableCallbacks" {
        size: usize = "struct_size",
        table_of: unsafe extern "C" fn(u32, *mut *const *mut usize, *mut u32) -> i32 = "GetModuleFunctionTable",
    }

    const MEMCPY = 1 = "CUPTI_ACTIVITY_KIND_MEMCPY";
    const MEMSET = 2 = "CUPTI_ACTIVITY_KIND_MEMSET";
    const KERNEL = 10 = "CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL";
    const PEER_MEMCPY = 22 = "CUPTI_ACTIVITY_KIND_MEMCPY2";
    const MEMORY = 49 = "CUPTI_ACTIVITY_KIND_MEMORY2";
    const RELEASE = 2 = "CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE";
    const FORCED = 1 = "CUPTI_ACTIVITY_FLAG_FLUSH_FORCED";
    const END_OF_BUFFER = 12 = "CUPTI_ERROR_MAX_LIMIT_REACHED";
    const DRIVER_API = 1 = "CUPTI_CB_DOMAIN_DRIVER_API";
    const RUNTIME_API = 2 = "CUPTI_CB_DOMAIN_RUNTIME_API";
    const RESOURCE = 3 = "CUPTI_CB_DOMAIN_RESOURCE";
    const STATE = 6 = "CUPTI_CB_DOMAIN_STATE";
    const GRAPH_NODE_CREATED = 13 = "CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED";
    const FATAL_ERROR = 1 = "CUPTI_CBID_STATE_FATAL_ERROR";
    const ENTER = 0 = "CUPTI_API_ENTER";
    const NOT_READY = 600 = "CUDA_ERROR_NOT_READY";
    const CALLBACKS = 1 = "NVTX_ETID_CALLBACKS";
    const CORE = 1 = "NVTX_CB_MODULE_CORE";
    const DOMAINS = 5 = "NVTX_CB_MODULE_CORE2";
    const NARROW = 1 = "NVTX_MESSAGE_TYPE_ASCII";
    const WIDE = 2 = "NVTX_MESSAGE_TYPE_UNICODE";
    const REGISTERED = 3 = "NVTX_MESSAGE_TYPE_REGISTERED";
}
