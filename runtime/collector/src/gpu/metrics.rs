//! A device's hardware metrics, through CUPTI's PM sampling.
//!
//! That samples the whole device and needs no context, so it runs here and not in the program. Every
//! call takes one struct that starts with its own size.

#![expect(unsafe_code, reason = "libcupti and libcuda are loaded and called at run time")]

use std::ffi::{CString, c_char, c_int};
use std::mem::offset_of;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use cudarc::cupti::sys::*;
use libloading::Library;

use super::monitor::Subject;
use super::problems;

/// About 10 ms. Turing and the A100 cannot sample by time.
const INTERVAL_CYCLES: u64 = 15_000_000;
const HARDWARE_BUFFER_BYTES: usize = 64 << 20;
const HELPERS: [&str; 2] = ["libnvperf_host.so", "libnvperf_target.so"];
const MAX_SAMPLES: u32 = 256;

/// Calls a function with the given fields set and the others zero, and returns its struct. `$last`
/// ends the struct's oldest form.
macro_rules! call {
    ($cupti:expr, $function:ident, $type:ident until $last:ident $(, $field:ident: $value:expr)*) => {{
        // SAFETY: all of these structs hold only numbers, pointers and enums that have a zero.
        let mut it: $type = unsafe { std::mem::zeroed() };
        it.structSize = offset_of!($type, $last) + size_of_val(&it.$last);
        $(it.$field = $value;)*
        // SAFETY: the function takes this struct, whose pointers outlive the call.
        let result = unsafe {
            let function = $cupti.get::<unsafe extern "C" fn(&mut $type) -> u32>(stringify!($function));
            function.ok().context("they need CUDA 12.6 or later")?(&mut it)
        };
        check(result, stringify!($function)).map(|()| it)
    }};
}

fn check(result: u32, function: &str) -> anyhow::Result<()> {
    ensure!(
        result == 0,
        "{}",
        problems::cupti_error(result)
            .map_or(format!("{function} fails with error {result}"), String::from)
    );
    Ok(())
}

pub struct Sampler {
    cupti: Library,
    host: *mut CUpti_Profiler_Host_Object,
    sampling: *mut CUpti_PmSampling_Object,
    names: Vec<*const c_char>,
    data: Vec<u8>,
    _kept: (Library, [Option<Library>; 2], Vec<CString>),
}

/// Starts the driver, and returns it with the device's ordinal in this process.
fn find_device(uuid: [u8; 16]) -> anyhow::Result<(Library, usize)> {
    // SAFETY: these are the functions' types in <cuda.h>, where a device's handle is its ordinal.
    unsafe {
        let driver = Library::new("libcuda.so.1")?;
        let error = driver.get::<unsafe extern "C" fn(u32) -> u32>("cuInit")?(0);
        ensure!(error == 0, "cuInit fails with error {error}");
        let get_uuid = *driver
            .get::<unsafe extern "C" fn(&mut [u8; 16], c_int) -> u32>("cuDeviceGetUuid_v2")?;
        let mut found = [0; 16];
        let mut all =
            (0..).map_while(|device| (get_uuid(&mut found, device) == 0).then_some(found));
        Ok((
            driver,
            all.position(|it| it == uuid)
                .context("CUDA_VISIBLE_DEVICES hides the device from vtop")?,
        ))
    }
}

impl Sampler {
    pub fn start(subject: &Subject, metrics: &[String]) -> anyhow::Result<Self> {
        let (driver, device) = find_device(subject.uuid)?;
        let path = Path::new(subject.cupti.as_deref().context("libcupti's path is not known")?);
        // SAFETY: the program has loaded the same libcupti, and the others are its own.
        let (helpers, cupti) = unsafe {
            // It asks for them by their bare names, which in a Python wheel finds nothing.
            (HELPERS.map(|name| Library::new(path.with_file_name(name)).ok()), Library::new(path)?)
        };
        let texts =
            metrics.iter().map(|name| CString::new(&**name)).collect::<Result<Vec<_>, _>>()?;
        let mut names: Vec<_> = texts.iter().map(|name| name.as_ptr()).collect();

        call!(cupti, cuptiProfilerInitialize, CUpti_Profiler_Initialize_Params until pPriv)?;
        let (host, config) = configure(&cupti, device, metrics, &mut names)?;
        let sampling = call!(cupti, cuptiPmSamplingEnable, CUpti_PmSampling_Enable_Params until pPmSamplingObject,
            deviceIndex: device)?.pPmSamplingObject;
        call!(cupti, cuptiPmSamplingSetConfig, CUpti_PmSampling_SetConfig_Params until triggerMode,
            pPmSamplingObject: sampling, configSize: config.len(), pConfig: config.as_ptr(),
            hardwareBufferSize: HARDWARE_BUFFER_BYTES, samplingInterval: INTERVAL_CYCLES,
            triggerMode: CUpti_PmSampling_TriggerMode::CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_SYSCLK_INTERVAL)?;
        let bytes = call!(cupti, cuptiPmSamplingGetCounterDataSize, CUpti_PmSampling_GetCounterDataSize_Params until counterDataSize,
            pPmSamplingObject: sampling, pMetricNames: names.as_mut_ptr(), numMetrics: names.len(),
            maxSamples: MAX_SAMPLES)?.counterDataSize;
        call!(cupti, cuptiPmSamplingStart, CUpti_PmSampling_Start_Params until pPmSamplingObject,
            pPmSamplingObject: sampling)?;
        Ok(Self {
            cupti,
            host,
            sampling,
            names,
            data: vec![0; bytes],
            _kept: (driver, helpers, texts),
        })
    }

    /// Each metric's mean over the samples since the last call, or nothing if there were none.
    pub fn read(&mut self) -> anyhow::Result<Vec<f64>> {
        let (data, bytes) = (self.data.as_mut_ptr(), self.data.len());
        call!(self.cupti, cuptiPmSamplingCounterDataImageInitialize, CUpti_PmSampling_CounterDataImage_Initialize_Params until pCounterData,
            pPmSamplingObject: self.sampling, counterDataSize: bytes, pCounterData: data)?;
        call!(self.cupti, cuptiPmSamplingDecodeData, CUpti_PmSampling_DecodeData_Params until overflow,
            pPmSamplingObject: self.sampling, pCounterDataImage: data, counterDataImageSize: bytes)?;
        let samples = call!(self.cupti, cuptiPmSamplingGetCounterDataInfo, CUpti_PmSampling_GetCounterDataInfo_Params until numCompletedSamples,
            pCounterDataImage: data, counterDataImageSize: bytes)?.numCompletedSamples;
        let mut means = vec![0.0; if samples > 0 { self.names.len() } else { 0 }];
        let mut values = vec![0.0; self.names.len()];
        for sample in 0..samples {
            call!(self.cupti, cuptiProfilerHostEvaluateToGpuValues, CUpti_Profiler_Host_EvaluateToGpuValues_Params until pMetricValues,
                pHostObject: self.host, pCounterDataImage: data, counterDataImageSize: bytes, rangeIndex: sample,
                ppMetricNames: self.names.as_mut_ptr(), numMetrics: self.names.len(), pMetricValues: values.as_mut_ptr())?;
            // A ratio has no value in a sample without the events that it is taken over.
            let finite = values.iter().map(|value| if value.is_finite() { *value } else { 0.0 });
            means.iter_mut().zip(finite).for_each(|(mean, value)| *mean += value / samples as f64);
        }
        Ok(means)
    }
}

/// Returns what evaluates the metrics, and what tells the device to count them.
fn configure(
    cupti: &Library,
    device: usize,
    metrics: &[String],
    names: &mut [*const c_char],
) -> anyhow::Result<(*mut CUpti_Profiler_Host_Object, Vec<u8>)> {
    let chip = call!(cupti, cuptiDeviceGetChipName, CUpti_Device_GetChipName_Params until pChipName, deviceIndex: device)?.pChipName;
    let availability = |image: &mut [u8]| {
        call!(cupti, cuptiPmSamplingGetCounterAvailability, CUpti_PmSampling_GetCounterAvailability_Params until pCounterAvailabilityImage,
            deviceIndex: device, counterAvailabilityImageSize: image.len(),
            pCounterAvailabilityImage: image.first_mut().map_or(std::ptr::null_mut(), |it| it as *mut u8))
    };
    let mut available = vec![0; availability(&mut [])?.counterAvailabilityImageSize];
    availability(&mut available)?;
    let host = call!(cupti, cuptiProfilerHostInitialize, CUpti_Profiler_Host_Initialize_Params until pHostObject,
        profilerType: CUpti_ProfilerType::CUPTI_PROFILER_TYPE_PM_SAMPLING, pChipName: chip,
        pCounterAvailabilityImage: available.as_ptr())?.pHostObject;
    for (metric, name) in metrics.iter().zip(names) {
        let added = call!(cupti, cuptiProfilerHostConfigAddMetrics, CUpti_Profiler_Host_ConfigAddMetrics_Params until numMetrics,
            pHostObject: host, ppMetricNames: name, numMetrics: 1);
        if added.is_err() {
            bail!(
                "it has no {metric}; `ncu --query-metrics --query-metrics-collection pmsampling` lists them"
            );
        }
    }
    let bytes = call!(cupti, cuptiProfilerHostGetConfigImageSize, CUpti_Profiler_Host_GetConfigImageSize_Params until configImageSize,
        pHostObject: host)?.configImageSize;
    let mut config = vec![0; bytes];
    call!(cupti, cuptiProfilerHostGetConfigImage, CUpti_Profiler_Host_GetConfigImage_Params until pConfigImage,
        pHostObject: host, configImageSize: bytes, pConfigImage: config.as_mut_ptr())?;
    let passes = call!(cupti, cuptiProfilerHostGetNumOfPasses, CUpti_Profiler_Host_GetNumOfPasses_Params until numOfPasses,
        configImageSize: bytes, pConfigImage: config.as_mut_ptr())?.numOfPasses;
    ensure!(passes == 1, "the device cannot count all of them at once; name fewer");
    Ok((host, config))
}
