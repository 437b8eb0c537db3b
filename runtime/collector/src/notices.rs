//! The lines that tell the user what vtop could not do, and why.

use std::fmt::Display;
use std::io;

use vtop_abi::program::Obstacle;
use vtop_abi::segment::{Fault, Refusal};
use vtop_shared::profile::Notice;

use crate::run::outside::allows_samples;

pub fn only_sampled(file: impl Display, reason: impl Display) -> Notice {
    Notice(format!("{file} is only sampled: {reason}."))
}

pub fn unusable(file: impl Display, cause: impl Display) -> Notice {
    Notice(format!("{file} is not traced: {cause}."))
}

pub fn untraced(program: &str, obstacle: Obstacle, is_go: bool) -> Notice {
    let reason = reason(obstacle, is_go);
    match allows_samples(obstacle) {
        true => from_outside(program, reason),
        false => Notice(format!("The calls of {program} are not counted: {reason}.")),
    }
}

pub fn from_outside(program: &str, reason: impl Display) -> Notice {
    Notice(format!("The calls of {program} are not counted, only sampled from outside: {reason}."))
}

pub fn reason(obstacle: Obstacle, is_go: bool) -> &'static str {
    match obstacle {
        Obstacle::Static if is_go => "it is a static Go program",
        Obstacle::Static => "it is linked statically, so nothing can be loaded into it",
        Obstacle::OtherProcessor => "it is a 32-bit program, or one for another processor",
        Obstacle::OtherLibc => "it uses musl, and vtop needs glibc",
        Obstacle::Privileged => "it gains privileges (setuid, setgid or capabilities)",
        Obstacle::Unreadable => "its file cannot be read",
        Obstacle::LibraryUnreachable => "libvtop.so is out of its reach (chroot or another user)",
        Obstacle::AddressSpace => "its limit on address space (ulimit -v) is below 128 MiB",
    }
}

pub fn refused(file: impl Display, refusal: Refusal) -> Notice {
    let reason = match refusal {
        Refusal::TooManyFunctions => "the process has more functions than vtop has counters",
        Refusal::NoRoomForStubs => "there is no free address space near it",
        Refusal::CodeDiffers => "its code in memory differs from its file",
        Refusal::CodeNotWritable => "the system does not let its code be changed",
        Refusal::ShadowStack => "the process has a hardware shadow stack",
    };
    only_sampled(file, reason)
}

pub fn fault(program: &str, fault: Fault) -> Notice {
    Notice(match fault {
        Fault::ThreadUncounted => {
            format!("Some threads of {program} are not counted: they got no memory for counters.")
        }
        Fault::ChildUntraced => {
            format!("Some children of {program} are not traced: they could not reach vtop.")
        }
        Fault::ModuleUnplanned => {
            format!("Some libraries of {program} are not traced: vtop could not be given the file.")
        }
        Fault::SitesFull => {
            format!(
                "Some calls in {program} are counted but not timed: it has too many call sites."
            )
        }
        Fault::Sandboxed => format!(
            "{program} has entered a seccomp sandbox: its later threads, libraries and children are \
             not traced."
        ),
        Fault::HeapSamplesFull => format!(
            "The live bytes by region of {program} are too low: there was no room for all samples."
        ),
        Fault::OpenMpToolTaken => format!(
            "The OpenMP constructs of {program} are not shown: its own OMPT tool takes their events."
        ),
        Fault::NamesFull => format!(
            "Some named regions, kernels or counters of {program} are left out: it has too many names."
        ),
        Fault::MpiJoinedLate => format!(
            "vtop joined {program} after MPI_Init: its messages are not on the timeline, and \
             persistent requests from before are not counted."
        ),
        Fault::MpiChannelsFull => format!(
            "Some MPI messages of {program} are counted but not on the timeline: it uses too many tags."
        ),
        Fault::MpiRequestsFull => {
            format!(
                "Some MPI messages of {program} are left out: it has too many requests at once."
            )
        }
        Fault::MpiIncomplete => format!(
            "Some MPI traffic of {program} is unplaced or left out: the MPI that is linked into it \
             lacks functions that vtop asks. Link MPI with --whole-archive, or dynamically."
        ),
        Fault::ClockForbidden => {
            format!("Calls in {program} are counted but not timed: it has turned off the clock.")
        }
    })
}

pub fn unknown_mpi(file: &str) -> Notice {
    Notice(format!(
        "{file} is an MPI that vtop does not know: its calls are counted, but ranks and messages \
         are not followed. vtop knows Open MPI, MPICH's ABI and the standard ABI."
    ))
}

pub fn no_perf(cause: &io::Error) -> Notice {
    Notice(format!(
        "There are no stack samples, as perf cannot be used: {cause}. The times of hot functions \
         are scaled up from their timed calls. See `vtop doctor`."
    ))
}

pub fn no_idle_time() -> Notice {
    Notice(
        "Idle time counts as busy: there is no perf, and /proc is another pid namespace's.".into(),
    )
}

pub fn not_counted(counter: &str, why: &str) -> Notice {
    Notice(format!("{counter} is not counted. {why}"))
}

pub fn unmatched(patterns: &str) -> Notice {
    Notice(format!("Nothing has matched {patterns}"))
}

pub fn filter_times_all() -> Notice {
    Notice("Every call is timed, as the filter has a rule on depths, call paths or callees.".into())
}

pub fn unplaced_calls() -> Notice {
    Notice(
        "Some calls are not counted: the filter judges by the stack, and they were not timed."
            .into(),
    )
}
