//! The job's time at this collector, once it follows another's clock.

use std::os::unix::fs::MetadataExt;
use std::sync::{LazyLock, Mutex};
use std::time::SystemTime;

use vtop_shared::job::{Course, Reply};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{lock, random};
use crate::clock::{Origin, raw_ns};

/// With how far it may be off, if that is known.
static FOLLOWED: Mutex<Option<(Course, Option<u64>)>> = Mutex::new(None);

/// `None` at a root.
pub fn course() -> Option<Course> {
    Some(lock(&FOLLOWED).as_ref()?.0)
}

pub fn error_ns() -> Option<u64> {
    lock(&FOLLOWED).map_or(Some(0), |(_, error_ns)| error_ns)
}

pub fn follow(course: Course, error_ns: Option<u64>) {
    *lock(&FOLLOWED) = Some((course, error_ns));
}

/// For a collector that has nobody to ask. A wall clock that lags must not stop time at 0.
pub fn follow_wall_clock(start_unix_ns: u64) {
    let now_ns = unix_ns().saturating_sub(start_unix_ns);
    follow(Course::level(now_ns.wrapping_sub(raw_ns()) as i64), None);
}

pub fn unix_ns() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}

/// The same for all processes that read the same monotonic clock.
pub fn identity() -> u64 {
    static IDENTITY: LazyLock<u64> = LazyLock::new(|| {
        let namespace = std::fs::metadata("/proc/self/ns/time").map_or(0, |it| it.ino());
        let boot = std::fs::read("/proc/sys/kernel/random/boot_id");
        boot.map_or_else(|_| random(), |boot| xxh3_64_with_seed(&boot, namespace))
    });
    *IDENTITY
}

pub fn reply(origin: Origin) -> Reply {
    let (clock, course, error_ns) = (identity(), origin.course(), error_ns());
    Reply::Time { now_ns: course.job_ns(raw_ns()), clock, course, error_ns }
}
