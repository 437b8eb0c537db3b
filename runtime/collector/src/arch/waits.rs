//! The system calls that a thread may block in.

use libc::*;
use vtop_shared::profile::WaitReason;

/// The crate lacks it.
#[cfg(target_arch = "aarch64")]
#[expect(non_upper_case_globals, reason = "libc's names")]
const SYS_sync_file_range: c_long = 84;

#[expect(non_upper_case_globals, reason = "libc's names")]
pub fn wait_reason(system_call: c_long) -> WaitReason {
    match system_call {
        SYS_futex | SYS_futex_waitv | SYS_flock | SYS_fcntl | SYS_semop | SYS_semtimedop => {
            WaitReason::Lock
        }
        SYS_wait4 | SYS_waitid => WaitReason::Join,
        SYS_nanosleep | SYS_clock_nanosleep | SYS_rt_sigsuspend | SYS_rt_sigtimedwait => {
            WaitReason::Sleep
        }
        SYS_ppoll | SYS_pselect6 | SYS_epoll_pwait | SYS_epoll_pwait2 => WaitReason::Poll,
        SYS_read | SYS_readv | SYS_pread64 | SYS_preadv | SYS_preadv2 | SYS_write | SYS_writev
        | SYS_pwrite64 | SYS_pwritev | SYS_pwritev2 | SYS_openat | SYS_openat2 | SYS_close
        | SYS_getdents64 | SYS_newfstatat | SYS_statx | SYS_fsync | SYS_fdatasync | SYS_sync
        | SYS_syncfs | SYS_sync_file_range | SYS_msync | SYS_fallocate | SYS_ftruncate
        | SYS_ioctl | SYS_accept | SYS_accept4 | SYS_connect | SYS_recvfrom | SYS_recvmsg
        | SYS_recvmmsg | SYS_sendto | SYS_sendmsg | SYS_sendmmsg | SYS_sendfile | SYS_splice
        | SYS_copy_file_range | SYS_io_getevents | SYS_io_uring_enter | SYS_msgrcv | SYS_msgsnd
        | SYS_mq_timedreceive | SYS_mq_timedsend => WaitReason::Io,
        #[cfg(target_arch = "x86_64")]
        SYS_vfork => WaitReason::Join,
        #[cfg(target_arch = "x86_64")]
        SYS_pause => WaitReason::Sleep,
        #[cfg(target_arch = "x86_64")]
        SYS_poll | SYS_select | SYS_epoll_wait => WaitReason::Poll,
        #[cfg(target_arch = "x86_64")]
        SYS_open => WaitReason::Io,
        _ => WaitReason::Other,
    }
}
