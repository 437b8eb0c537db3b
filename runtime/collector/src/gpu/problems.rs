//! Why something of a GPU cannot be seen, and what to do about it.

use vtop_abi::gpu::State;
use vtop_abi::nvidia::*;
use vtop_shared::profile::Notice;

pub fn no_gpu(program: &str, state: State, detail: u32) -> Option<Notice> {
    let cause = match state {
        State::Unused | State::Forbidden | State::Starting | State::Tracing | State::Finished => return None,
        State::NoLibrary => {
            "libcupti was not found. Install the CUPTI of its CUDA version, or name one with --cupti".into()
        }
        State::UnknownVersion => {
            format!("its libcupti (version {detail}) is not one of CUDA 12 or 13. Name one with --cupti")
        }
        State::Refused => cupti_error(detail).map_or(format!("CUPTI fails with error {detail}"), String::from),
        State::OtherTool => "CUDA_INJECTION64_PATH names another tool, and CUPTI serves only one".into(),
        State::Yielded => {
            return Some(Notice(format!(
                "{program} uses CUPTI itself, as torch.profiler does, and CUPTI serves one client. \
                 Its GPU activity is not traced from then on."
            )));
        }
    };
    Some(Notice(format!("The GPU activity of {program} is not traced: {cause}.")))
}

pub fn no_gpu_readings(device: &str, what: &str, cause: String) -> Notice {
    Notice(format!("There are no {what} of {device}: {cause}."))
}

pub fn cupti_error(error: u32) -> Option<&'static str> {
    Some(match error {
        CUPTI_ERROR_NOT_COMPATIBLE | CUPTI_ERROR_NOT_INITIALIZED | CUPTI_ERROR_UNKNOWN => {
            "libcupti finds no device, or does not work with this driver. Update the driver, or name \
             an older libcupti with --cupti"
        }
        CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED => "another profiler or debugger has CUPTI",
        CUPTI_ERROR_HARDWARE_BUSY => "another profiler or a monitor such as DCGM has the counters",
        CUPTI_ERROR_INSUFFICIENT_PRIVILEGES => {
            "the driver allows them only to root. Run vtop as root, or load the driver with \
             NVreg_RestrictProfilingToAdminUsers=0"
        }
        CUPTI_ERROR_VIRTUALIZED_DEVICE_NOT_SUPPORTED
        | CUPTI_ERROR_VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES => {
            "the host has not enabled profiling for this virtual GPU"
        }
        CUPTI_ERROR_NOT_SUPPORTED => "CUPTI does not support that on this device",
        CUPTI_ERROR_OUT_OF_MEMORY => "there is not enough memory",
        _ => return None,
    })
}
