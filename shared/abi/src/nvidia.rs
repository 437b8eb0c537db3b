//! What the runtime relies on in NVIDIA's headers. A test compares all of it with them.

use core::ffi::c_int;

pub const CUPTI_CB_DOMAIN_DRIVER_API: u32 = 1;
pub const CUPTI_API_ENTER: u32 = 0;
pub const CUPTI_ACTIVITY_FLAG_FLUSH_FORCED: u32 = 1;

pub const CUPTI_ERROR_OUT_OF_MEMORY: u32 = 8;
pub const CUPTI_ERROR_MAX_LIMIT_REACHED: u32 = 12;
pub const CUPTI_ERROR_NOT_COMPATIBLE: u32 = 14;
pub const CUPTI_ERROR_NOT_INITIALIZED: u32 = 15;
pub const CUPTI_ERROR_HARDWARE_BUSY: u32 = 26;
pub const CUPTI_ERROR_NOT_SUPPORTED: u32 = 27;
pub const CUPTI_ERROR_VIRTUALIZED_DEVICE_NOT_SUPPORTED: u32 = 33;
pub const CUPTI_ERROR_INSUFFICIENT_PRIVILEGES: u32 = 35;
pub const CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED: u32 = 39;
pub const CUPTI_ERROR_VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES: u32 = 40;
pub const CUPTI_ERROR_UNKNOWN: u32 = 999;

pub const NVTX_ETID_CALLBACKS: u32 = 1;
pub const NVTX_CB_MODULE_CORE: u32 = 1;
pub const NVTX_CB_MODULE_CORE2: u32 = 5;
pub const NVTX_MESSAGE_TYPE_ASCII: i32 = 1;
pub const NVTX_MESSAGE_TYPE_UNICODE: i32 = 2;
pub const NVTX_MESSAGE_TYPE_REGISTERED: i32 = 3;
pub const NVTX_NO_PUSH_POP_TRACKING: c_int = -2;

/// `CUpti_CallbackData`.
#[repr(C)]
pub struct CallbackData {
    pub site: u32,
    unused: [usize; 7],
    pub correlation: u32,
}

/// `NvtxExportTableCallbacks`.
#[repr(C)]
pub struct NvtxCallbacks {
    pub bytes: usize,
    pub function_table: extern "C" fn(u32, &mut *const *mut *const (), &mut u32) -> c_int,
}

/// `nvtxEventAttributes_t`.
#[repr(C)]
pub struct NvtxAttributes {
    unused: [u64; 4],
    pub message_type: i32,
    pub message: usize,
}

macro_rules! slots {
    ($($(#[$doc:meta])* $table:ident: $($slot:ident = $id:literal),+;)+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub enum $table {
            $($slot = $id),+
        }

        impl $table {
            pub const ALL: &[Self] = &[$(Self::$slot),+];
        }
    )+};
}

slots! {
    /// `NVTX_CBID_CORE_*`
    NvtxCore: MarkEx = 1, MarkA = 2, MarkW = 3, RangeStartEx = 4, RangeStartA = 5, RangeStartW = 6,
        RangeEnd = 7, RangePushEx = 8, RangePushA = 9, RangePushW = 10, RangePop = 11;
    /// `NVTX_CBID_CORE2_*`
    NvtxCore2: DomainMarkEx = 1, DomainRangeStartEx = 2, DomainRangeEnd = 3, DomainRangePushEx = 4,
        DomainRangePop = 5, DomainRegisterStringA = 10, DomainRegisterStringW = 11,
        DomainCreateA = 12, DomainCreateW = 13;
}
