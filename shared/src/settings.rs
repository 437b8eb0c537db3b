//! The options of a run. This is the one table behind the flags and the `VTOP_*` variables.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;

use crate::filter::FilterOptions;
use crate::perf_events::PerfEvent;
use crate::profile::Notice;

/// Below this the summaries of a short run would already be over budget.
const MIN_BUDGET_BYTES: u64 = 1 << 20;
const GPU_METRICS: &str = "sm__cycles_active.avg.pct_of_peak_sustained_elapsed,\
    sm__warps_active.avg.pct_of_peak_sustained_elapsed,\
    dram__read_throughput.avg.pct_of_peak_sustained_elapsed";

#[derive(Clone, Debug, PartialEq, Eq, clap::Args)]
pub struct Settings {
    /// Time and record every call, with no size budget
    #[arg(long, env = "VTOP_ALL", value_parser = BoolishValueParser::new())]
    pub all: bool,

    /// Measure locks, the heap and I/O; off saves a few percent
    #[arg(long, env = "VTOP_RESOURCES", value_name = "on|off", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    #[arg(action = clap::ArgAction::Set, num_args = 0..=1, require_equals = true, default_value = "on", default_missing_value = "on")]
    pub resources: bool,

    /// Put a marker on the timeline for each allocation of SIZE or more
    #[arg(long, env = "VTOP_MARK_ALLOCATIONS", value_name = "SIZE", value_parser = parse_bytes)]
    pub mark_allocations: Option<u64>,

    /// Trace CUDA programs' GPU activity; off leaves CUPTI and NVTX alone
    #[arg(long, env = "VTOP_GPU", value_name = "on|off", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    #[arg(action = clap::ArgAction::Set, num_args = 0..=1, require_equals = true, default_value = "on", default_missing_value = "on")]
    pub gpu: bool,

    /// Also sample these GPU hardware metrics [default: active multiprocessors and warps, memory reads]
    #[arg(long, env = "VTOP_GPU_METRICS", value_name = "NAME", value_delimiter = ',')]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = GPU_METRICS)]
    pub gpu_metrics: Vec<String>,

    /// Trace the GPU with this libcupti [default: the one that goes with the program's CUDA]
    #[arg(long, env = "VTOP_CUPTI", value_name = "FILE", value_parser = parse_cupti)]
    pub cupti: Option<PathBuf>,

    /// Start with tracing off
    #[arg(long, env = "VTOP_PAUSED", value_parser = BoolishValueParser::new())]
    pub paused: bool,

    /// Write nothing to disk
    #[arg(long, env = "VTOP_NO_TRACE", value_parser = BoolishValueParser::new())]
    pub no_trace: bool,

    /// Write the trace to DIR, which must be new or empty [default: vtop-PROG-PID]
    #[arg(short, long, env = "VTOP_OUTPUT", value_name = "DIR")]
    pub output: Option<PathBuf>,

    /// Drop the oldest detail when the trace outgrows SIZE
    #[arg(long, env = "VTOP_BUDGET", value_name = "SIZE", default_value = "1GiB", value_parser = parse_budget)]
    pub budget: u64,

    /// Stack samples per second of each thread's CPU time; 0 does without perf
    #[arg(long, env = "VTOP_SAMPLE_RATE", value_name = "HZ", default_value_t = 500, value_parser = clap::value_parser!(u32).range(..=10_000))]
    pub sample_rate: u32,

    /// Count perf names, raw codes (r01c7), PAPI presets or none [default: cycles,instructions,cache-misses,branch-misses]
    #[arg(long, env = "VTOP_COUNTERS", value_name = "NAME", value_delimiter = ',', value_parser = PerfEvent::parse)]
    pub counters: Vec<PerfEvent>,

    #[command(flatten)]
    pub filter: FilterOptions,

    /// Read counter plugins: Power_pkg is the metric pkg of libPower.so
    #[arg(long, env = "VTOP_PLUGINS", value_name = "PLUGIN_METRIC", value_delimiter = ':', value_parser = parse_metric)]
    pub plugins: Vec<String>,

    /// What there is to say about other tools' variables.
    #[arg(skip)]
    pub notices: Vec<Notice>,
}

fn parse_metric(text: &str) -> Result<String, String> {
    match text.split_once('_') {
        Some((plugin, metric)) if !plugin.is_empty() && !metric.is_empty() => Ok(text.into()),
        _ => Err("expected a plugin, an underscore and a metric, such as Power_pkg".into()),
    }
}

fn parse_bytes(text: &str) -> Result<u64, String> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text);
    bytes.map_err(|_| "expected a size, such as 4096 or 1MiB".into())
}

fn parse_budget(text: &str) -> Result<u64, String> {
    match parse_bytes(text) {
        Ok(bytes) if bytes >= MIN_BUDGET_BYTES => Ok(bytes),
        _ => Err("expected a size of at least 1MiB, such as 200MiB".into()),
    }
}

/// Absolute, since the program may have changed its directory by the time it starts CUDA.
fn parse_cupti(text: &str) -> Result<PathBuf, String> {
    let path = std::fs::canonicalize(text).map_err(|error| error.to_string())?;
    let fits = path.as_os_str().len() < vtop_abi::gpu::MAX_PATH_BYTES;
    if fits { Ok(path) } else { Err("the path is too long".into()) }
}
