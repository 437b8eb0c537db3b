//! What each variable of VampirTrace and APEX means to vtop.

#[derive(Clone, Copy)]
pub enum Meaning {
    /// Its value is that of the option with this long name.
    Text(&'static str),
    File(&'static str),
    /// The same, unless it is zero.
    Limit(&'static str),
    /// Where its truth is `when`, it gives the option this value.
    Switch {
        when: bool,
        long: &'static str,
        value: &'static str,
    },
    Mode,
    /// A list of what to trace on the GPU. vtop traces all of it or, for `no`, nothing.
    Gpu,
    Flushes,
    Buffer,
    Metrics,
    /// vtop always does as if its truth were this.
    Always(bool),
    /// This command writes what it asks for, from the trace.
    Command(&'static str),
    /// It is read along with another, or asks for what vtop does anyway.
    Accounted,
    None,
}
use Meaning::{Accounted, Always, Command, File, Limit, Metrics, Switch, Text};

/// A `*` at the end matches anything. Other tools use these prefixes too, so no other name is reported.
#[rustfmt::skip]
const TABLE: &[(&[&str], Meaning)] = &[
    (&["VT_FILTER_SPEC"], File("filter")),
    (&["VT_GROUPS_SPEC"], File("groups")),
    (&["VT_MAX_STACK_DEPTH"], Limit("max-depth")),
    (&["VT_PLUGIN_CNTR_METRICS"], Text("plugins")),
    (&["VT_METRICS", "APEX_PAPI_METRICS"], Metrics),
    (&["VT_MODE"], Meaning::Mode),
    (&["VT_GPUTRACE", "VT_CUDATRACE"], Meaning::Gpu),
    (&["VT_MAX_FLUSHES"], Meaning::Flushes),
    (&["VT_BUFFER_SIZE"], Meaning::Buffer),
    (&["VT_MPITRACE"], Switch { when: false, long: "exclude", value: "group:MPI" }),
    (&["VT_OMPTRACE"], Switch { when: false, long: "exclude", value: "group:OpenMP" }),
    (&["VT_MEMTRACE_MARKER"], Switch { when: true, long: "mark-allocations", value: "0" }),
    (&["APEX_DISABLE", "APEX_SUSPEND"], Switch { when: true, long: "paused", value: "" }),
    (&["VT_FILE_PREFIX", "VT_FILE_UNIQUE", "VT_PFORM_GDIR", "APEX_OUTPUT_FILE_PATH"], Accounted),
    (&["VT_METRICS_SEP", "VT_RUSAGE"], Accounted),
    (&["VT_IOTRACE", "VT_MEMTRACE", "VT_EXECTRACE", "VT_LIBCTRACE", "VT_COMPRESSION"], Always(true)),
    (&["APEX_SCREEN_OUTPUT", "APEX_THROTTLE_TIMERS"], Always(true)),
    (&["VT_CPUIDTRACE", "VT_IOTRACE_EXTENDED", "APEX_VERBOSE"], Always(false)),
    (&["APEX_CSV_OUTPUT"], Command("report TRACE --format csv")),
    (&["APEX_SCREEN_OUTPUT_DETAIL"], Command("report TRACE")),
    (&["APEX_PROFILE_OUTPUT", "APEX_HATCHET_OUTPUT"], Command("export TRACE --format tau -o DIR")),
    (&["APEX_TASKGRAPH_OUTPUT"], Command("export TRACE --format dot -o FILE")),
    (&["APEX_TASKTREE_OUTPUT"], Command("export TRACE --format folded -o FILE")),
    (&["APEX_TASK_SCATTERPLOT"], Command("export TRACE --format scatter -o FILE")),
    (&["APEX_OTF2"], Command("export TRACE --format otf2 -o DIR")),
    (&["APEX_TRACE_EVENT"], Command("export TRACE --format perfetto -o FILE")),
    (&[
        "VT_PFORM_*", "VT_THREAD_BUFFER_SIZE", "VT_STAT_*", "VT_VERBOSE", "VT_RUSAGE_INTV",
        "VT_PLUGIN_CNTR_*", "VT_MPI_IGNORE_FILTER", "VT_GPUTRACE*", "VT_CUDATRACE*", "VT_CUPTI_*",
        "VT_ONOFF_CHECK_STACK_BALANCE", "VT_ETIMESYNC*", "VT_UNIFY", "VT_CLEAN", "VT_SNAPSHOTS",
        "VT_PTHREAD_REUSE", "VT_MAX_THREADS", "VT_MAX_SNAPSHOTS", "VT_SYNC_FLUSH*", "VT_APPPATH",
        "VT_GNU_NM*", "VT_METRICS_SPEC", "VT_OTF_BUFFER_SIZE", "VT_COMPRESSION_*",
        "VT_IOLIB_PATHNAME", "VT_MPICHECK*", "VT_DYN_*", "VT_JAVA_*", "VT_IOFSL_*",
        "APEX_SORT_TIMERS_BY_NAME", "APEX_SCATTERPLOT_FRACTION", "APEX_THROTTLE_*", "APEX_OTF2_*",
        "APEX_EVENT_FILTER_FILE", "APEX_POLICY*", "APEX_PROC_*", "APEX_CUDA_*", "APEX_OMPT_*",
        "APEX_TRACK_*", "APEX_MEASURE_CONCURRENCY*",
    ], Meaning::None),
];

pub fn meaning(variable: &str) -> Option<Meaning> {
    let is_it = |name: &&str| {
        name.strip_suffix('*').map_or(*name == variable, |it| variable.starts_with(it))
    };
    TABLE.iter().find(|(names, _)| names.iter().any(is_it)).map(|&(_, meaning)| meaning)
}
