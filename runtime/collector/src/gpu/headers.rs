//! Has a C compiler compare every offset and constant that vtop relies on with NVIDIA's headers.

use std::io::Write;
use std::mem::offset_of;
use std::process::{Command, Stdio};

use cudarc::cupti::sys::*;
use vtop_abi::gpu::{RECORD_WORDS, kind};
use vtop_abi::nvidia::{self, CallbackData, NvtxAttributes, NvtxCallbacks, NvtxCore, NvtxCore2};

use super::records::What;

/// Each is a C expression, and the value that vtop takes it to have.
type Claims = Vec<(String, i64)>;

fn constants() -> Claims {
    macro_rules! named {
        ($($from:ident: $($name:ident),+;)+) => {
            [$($((stringify!($name), $from::$name as i64)),+),+]
        };
    }
    let named = named! {
        nvidia: CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_API_ENTER, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED,
            CUPTI_ERROR_OUT_OF_MEMORY, CUPTI_ERROR_MAX_LIMIT_REACHED,
            CUPTI_ERROR_NOT_COMPATIBLE, CUPTI_ERROR_NOT_INITIALIZED,
            CUPTI_ERROR_HARDWARE_BUSY, CUPTI_ERROR_NOT_SUPPORTED,
            CUPTI_ERROR_VIRTUALIZED_DEVICE_NOT_SUPPORTED, CUPTI_ERROR_INSUFFICIENT_PRIVILEGES,
            CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED,
            CUPTI_ERROR_VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES, CUPTI_ERROR_UNKNOWN,
            NVTX_ETID_CALLBACKS, NVTX_CB_MODULE_CORE, NVTX_CB_MODULE_CORE2, NVTX_MESSAGE_TYPE_ASCII,
            NVTX_MESSAGE_TYPE_UNICODE, NVTX_MESSAGE_TYPE_REGISTERED, NVTX_NO_PUSH_POP_TRACKING;
        CUpti_ActivityMemoryKind: CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE, CUPTI_ACTIVITY_MEMORY_KIND_PINNED;
        CUpti_ActivityMemoryOperationType: CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION;
        CUpti_ProfilerType: CUPTI_PROFILER_TYPE_PM_SAMPLING;
        CUpti_PmSampling_TriggerMode: CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_SYSCLK_INTERVAL;
    };
    let kinds = named! { kind: MEMCPY, MEMSET, DRIVER, CONCURRENT_KERNEL, MEMCPY2, SYNCHRONIZATION, MEMORY2; };
    let directions = (1..=10).map(|direction| {
        let name = What::Copy { direction, is_pageable: false }.name().to_uppercase();
        (name.replace("MEMCPY ", "CUPTI_ACTIVITY_MEMCPY_KIND_"), direction.into())
    });
    (named.map(|(name, value)| (name.to_owned(), value)).into_iter())
        .chain(kinds.map(|(name, value)| (format!("CUPTI_ACTIVITY_KIND_{name}"), value)))
        .chain(directions)
        .chain(NvtxCore::ALL.iter().map(|&it| (format!("NVTX_CBID_CORE_{it:?}"), it as i64)))
        .chain(NvtxCore2::ALL.iter().map(|&it| (format!("NVTX_CBID_CORE2_{it:?}"), it as i64)))
        .collect()
}

/// The offset of each field in the struct that the library writes, which is newer than the binding.
macro_rules! offsets {
    ($($binding:ident as $written:expr => $($field:ident $(= $c_field:ident)?),+;)+) => {
        vec![$($({
            let name = [stringify!($field) $(, stringify!($c_field))?];
            let written = if $written.is_empty() { stringify!($binding) } else { $written };
            (format!("offsetof({written}, {})", name[name.len() - 1]), offset_of!($binding, $field) as i64)
        }),+),+]
    };
}

fn records(kernel: &str) -> Claims {
    let claims = offsets! {
        CUpti_ActivityKernel9 as kernel => kind, start, end, deviceId, contextId, streamId,
            correlationId, graphId, name, gridX, gridY, gridZ, blockX, blockY, blockZ,
            registersPerThread, staticSharedMemory, dynamicSharedMemory;
        CUpti_ActivityMemcpy5 as "CUpti_ActivityMemcpy6" => start, end, deviceId, contextId,
            streamId, correlationId, graphId, copyKind, srcKind, dstKind, bytes;
        CUpti_ActivityMemcpyPtoP4 as "" => start, end, deviceId, contextId, streamId, correlationId,
            graphId, copyKind, srcKind, dstKind, bytes;
        CUpti_ActivityMemset4 as "" => start, end, deviceId, contextId, streamId, correlationId,
            graphId, bytes;
        CUpti_ActivityMemory3 as "CUpti_ActivityMemory4" => memoryOperationType, memoryKind, address,
            bytes, timestamp, deviceId;
        CUpti_ActivitySynchronization as "CUpti_ActivitySynchronization2" => end, contextId;
    };
    assert!(claims.iter().all(|&(_, offset)| offset + 4 <= RECORD_WORDS as i64 * 8));
    claims
}

fn parameters() -> Claims {
    offsets! {
        CallbackData as "CUpti_CallbackData" => site = callbackSite, correlation = correlationId;
        NvtxCallbacks as "NvtxExportTableCallbacks" => bytes = struct_size,
            function_table = GetModuleFunctionTable;
        NvtxAttributes as "nvtxEventAttributes_t" => message_type = messageType, message;
        CUpti_Profiler_Initialize_Params as "" => structSize, pPriv;
        CUpti_Device_GetChipName_Params as "" => deviceIndex, pChipName;
        CUpti_PmSampling_GetCounterAvailability_Params as "" => deviceIndex,
            counterAvailabilityImageSize, pCounterAvailabilityImage;
        CUpti_Profiler_Host_Initialize_Params as "" => profilerType, pChipName,
            pCounterAvailabilityImage, pHostObject;
        CUpti_Profiler_Host_ConfigAddMetrics_Params as "" => pHostObject, ppMetricNames, numMetrics;
        CUpti_Profiler_Host_GetConfigImageSize_Params as "" => pHostObject, configImageSize;
        CUpti_Profiler_Host_GetConfigImage_Params as "" => pHostObject, configImageSize, pConfigImage;
        CUpti_Profiler_Host_GetNumOfPasses_Params as "" => configImageSize, pConfigImage, numOfPasses;
        CUpti_Profiler_Host_EvaluateToGpuValues_Params as "" => pHostObject, pCounterDataImage,
            counterDataImageSize, rangeIndex, ppMetricNames, numMetrics, pMetricValues;
        CUpti_PmSampling_Enable_Params as "" => deviceIndex, pPmSamplingObject;
        CUpti_PmSampling_SetConfig_Params as "" => pPmSamplingObject, configSize, pConfig,
            hardwareBufferSize, samplingInterval, triggerMode;
        CUpti_PmSampling_GetCounterDataSize_Params as "" => pPmSamplingObject, pMetricNames,
            numMetrics, maxSamples, counterDataSize;
        CUpti_PmSampling_Start_Params as "" => pPmSamplingObject;
        CUpti_PmSampling_CounterDataImage_Initialize_Params as "" => pPmSamplingObject,
            counterDataSize, pCounterData;
        CUpti_PmSampling_DecodeData_Params as "" => pPmSamplingObject, pCounterDataImage,
            counterDataImageSize, overflow;
        CUpti_PmSampling_GetCounterDataInfo_Params as "" => pCounterDataImage, counterDataImageSize,
            numCompletedSamples;
    }
}

/// Returns the compiler's complaints.
fn check(version: u32, claims: &Claims) -> String {
    let headers = [
        "cupti",
        "cupti_pmsampling",
        "cupti_profiler_host",
        "cupti_profiler_target",
        "cupti_target",
        "nvtx3/nvToolsExt",
    ];
    let includes = headers.map(|header| format!("#include <{header}.h>\n"));
    let asserts = claims.iter().map(|(it, value)| format!("static_assert({it} == {value});\n"));
    let mut compiler = Command::new("g++")
        .args(["-xc++", "-fsyntax-only", "-"])
        .arg(format!("-I{}/../../target/cuda/{version}/include", env!("CARGO_MANIFEST_DIR")))
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let source: String = includes.into_iter().chain(asserts).collect();
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    String::from_utf8_lossy(&compiler.wait_with_output().unwrap().stderr).into_owned()
}

#[test]
fn every_offset_and_constant_is_that_of_cuda_12_and_13() {
    for (version, kernel) in [(12, "CUpti_ActivityKernel9"), (13, "CUpti_ActivityKernel10")] {
        let complaints = check(version, &[constants(), records(kernel), parameters()].concat());
        assert!(complaints.is_empty(), "scripts/cuda-headers fetches the headers\n{complaints}");
    }
    assert!(check(13, &vec![("CUPTI_API_EXIT".into(), 0)]).contains("static assertion failed"));
}
