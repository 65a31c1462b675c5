//! The part of the HIP runtime that we use, under HIP's names. A test compares it with the published bindings.
#![allow(non_upper_case_globals, non_camel_case_types, non_snake_case)]

use std::ffi::{c_char, c_int, c_uint, c_void};

use crate::library::functions;

/// Any integer, since a newer runtime may return codes that we do not know.
pub(super) type Status = c_uint;
pub(super) type Handle = *mut c_void;

pub(super) const hipSuccess: Status = 0;
pub(super) const hipErrorOutOfMemory: Status = 2;
pub(super) const hipEventDisableTiming: c_uint = 2;
pub(super) const hipStreamNonBlocking: c_uint = 1;
pub(super) const hipMemcpyHostToDevice: c_uint = 1;
pub(super) const hipMemcpyDeviceToHost: c_uint = 2;
pub(super) const hipMemoryTypeUnregistered: c_uint = 0;
pub(super) const hipMemoryTypeDevice: c_uint = 2;
pub(super) const hipDeviceMallocDefault: c_uint = 0;
pub(super) const hipStreamCaptureModeRelaxed: c_uint = 2;
pub(super) const hipStreamCaptureStatusNone: c_uint = 0;

#[repr(C)]
pub(super) struct hipPointerAttribute_t {
    pub(super) type_: c_uint,
    pub(super) device: c_int,
    _pointers: [Handle; 2],
    pub(super) isManaged: c_int,
    pub(super) allocationFlags: c_uint,
}

/// The layout is fixed from ROCm 6.0 on, and the function's name says so.
#[repr(C)]
pub(super) struct hipDeviceProp_tR0600 {
    pub(super) name: [u8; 256],
    _before_shared_memory: [u64; 5],
    pub(super) sharedMemPerBlock: usize,
    _registers: c_int,
    pub(super) warpSize: c_int,
    _pitch: usize,
    pub(super) maxThreadsPerBlock: c_int,
    _before_multiprocessors: [c_int; 16],
    pub(super) multiProcessorCount: c_int,
    _before_pageable: [c_int; 70],
    pub(super) pageableMemoryAccess: c_int,
    _before_architecture: [c_int; 121],
    pub(super) gcnArchName: [u8; 256],
    _rest: [u64; 7],
}

functions! {
    pub(super) struct Functions {
        fn hipGetErrorString(status: Status) -> *const c_char;
        fn hipGetLastError() -> Status;
        fn hipGetDeviceCount(count: *mut c_int) -> Status;
        fn hipGetDevice(device: *mut c_int) -> Status;
        fn hipDevicePrimaryCtxGetState(device: c_int, flags: *mut c_uint, active: *mut c_int) -> Status;
        fn hipSetDevice(device: c_int) -> Status;
        fn hipGetDevicePropertiesR0600(properties: *mut hipDeviceProp_tR0600, device: c_int) -> Status;
        fn hipMalloc(pointer: *mut *mut c_void, bytes: usize) -> Status;
        fn hipFree(pointer: *mut c_void) -> Status;
        fn hipHostMalloc(pointer: *mut *mut c_void, bytes: usize, flags: c_uint) -> Status;
        fn hipHostFree(pointer: *mut c_void) -> Status;
        fn hipPointerGetAttributes(attributes: *mut hipPointerAttribute_t, pointer: *const c_void) -> Status;
        fn hipMemcpyAsync(target: *mut c_void, source: *const c_void, bytes: usize, kind: c_uint, stream: Handle) -> Status;
        fn hipMemcpy2DAsync(
            target: *mut c_void,
            target_pitch: usize,
            source: *const c_void,
            source_pitch: usize,
            bytes: usize,
            rows: usize,
            kind: c_uint,
            stream: Handle,
        ) -> Status;
        fn hipStreamCreateWithFlags(stream: *mut Handle, flags: c_uint) -> Status;
        fn hipStreamDestroy(stream: Handle) -> Status;
        fn hipStreamSynchronize(stream: Handle) -> Status;
        fn hipStreamIsCapturing(stream: Handle, status: *mut c_uint) -> Status;
        fn hipStreamWaitEvent(stream: Handle, event: Handle, flags: c_uint) -> Status;
        fn hipThreadExchangeStreamCaptureMode(mode: *mut c_uint) -> Status;
        fn hipEventCreateWithFlags(event: *mut Handle, flags: c_uint) -> Status;
        fn hipEventRecord(event: Handle, stream: Handle) -> Status;
        fn hipEventDestroy(event: Handle) -> Status;
        fn hipModuleLoadData(module: *mut Handle, image: *const c_void) -> Status;
        fn hipModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char) -> Status;
        fn hipModuleUnload(module: Handle) -> Status;
        fn hipModuleLaunchKernel(
            function: Handle,
            blocks_x: c_uint,
            blocks_y: c_uint,
            blocks_z: c_uint,
            threads_x: c_uint,
            threads_y: c_uint,
            threads_z: c_uint,
            shared_bytes: c_uint,
            stream: Handle,
            arguments: *mut *mut c_void,
            extra: *mut *mut c_void,
        ) -> Status;
    }
}
