//! What the symbols of the OpenMP runtimes are to vtop. None is counted: the constructs are.

use vtop_abi::wrapper::Wrapper::{self, *};

use super::apis::Role;

/// LLVM's runtime has the same entry points, for code from GCC, but not this one.
pub const GCC_MARK: &str = "GOMP_offload_register";
/// For a runtime that is linked statically, which may lack the other.
pub const STATIC_GCC_MARK: &str = "gomp_team_start";
pub const LLVM_MARK: &str = "__kmpc_fork_call";
pub const TOOL_MARK: &str = "ompt_start_tool";

fn role(wrapper: Option<Wrapper>, name: &str, insides: &[&str]) -> Option<Role> {
    let is_inside = || insides.iter().any(|prefix| name.starts_with(prefix));
    wrapper.map(Role::Diverted).or_else(|| is_inside().then_some(Role::Internal))
}

/// For the functions that run a whole parallel region: what the region is combined with. Those
/// ending in `_start` leave that to their caller, and are from before GCC 4.9.
fn parallel(name: &str) -> Option<Wrapper> {
    match name.strip_prefix("GOMP_parallel").filter(|rest| !rest.ends_with("_start"))? {
        "" | "_reductions" => Some(GompParallel),
        "_sections" => Some(GompParallelSections),
        rest => rest.starts_with("_loop_").then_some(GompParallelLoop),
    }
}

pub fn gcc(name: &[u8]) -> Option<Role> {
    let name = str::from_utf8(name).ok()?;
    let wrapper = match name {
        "GOMP_task" | "GOMP_taskloop" | "GOMP_taskloop_ull" => Some(GompTask),
        "GOMP_sections_start" | "GOMP_sections2_start" => Some(GompSections),
        "GOMP_loop_end" | "GOMP_loop_end_cancel" => Some(GompEndAndWait),
        "GOMP_sections_end" | "GOMP_sections_end_cancel" => Some(GompEndAndWait),
        "GOMP_loop_end_nowait" | "GOMP_sections_end_nowait" => Some(GompEnd),
        "GOMP_barrier" | "GOMP_barrier_cancel" => Some(GompBarrier),
        "GOMP_taskwait" | "GOMP_taskwait_depend" => Some(GompTaskwait),
        "GOMP_taskgroup_end" => Some(GompTaskgroup),
        "GOMP_critical_start" | "GOMP_critical_name_start" => Some(GompCritical),
        // Fortran's forms jump to these.
        "omp_set_lock" | "omp_set_nest_lock" => Some(GompLock),
        "GOMP_ordered_start" => Some(GompOrdered),
        "GOMP_atomic_start" => Some(GompAtomic),
        _ if name.starts_with("GOMP_loop_") && name.ends_with("_start") => Some(GompLoop),
        _ => parallel(name),
    };
    role(wrapper, name, &["GOMP_", "gomp_"])
}

/// Its constructs come through OMPT, whichever compiler made them.
pub fn llvm(name: &[u8]) -> Option<Role> {
    let name = str::from_utf8(name).ok()?;
    let wrapper = match name {
        "__kmpc_fork_call" => Some(OmptNoteFork),
        "__kmpc_omp_task_alloc" => Some(OmptNoteTaskAlloc),
        "GOMP_task" => Some(OmptNoteGompTask),
        "omp_test_lock" | "omp_test_lock_" => Some(OmptNoteTest),
        "omp_test_nest_lock" | "omp_test_nest_lock_" => Some(OmptNoteTest),
        _ => parallel(name).and(Some(OmptNoteGompParallel)),
    };
    role(wrapper, name, &["GOMP_", "__kmp", "__ompt"])
}

pub fn tool(name: &[u8]) -> Option<Role> {
    (name == TOOL_MARK.as_bytes()).then_some(Role::Diverted(OmptStartTool))
}
