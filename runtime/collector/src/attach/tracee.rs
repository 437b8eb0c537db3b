//! The requests of ptrace that read and write a stopped thread.

#![expect(unsafe_code, reason = "only libc has ptrace")]

use std::io;

use bytemuck::Pod;
use libc::{c_int, c_uint};

use crate::run::tasks::Task;

pub fn ptrace(request: c_uint, tid: u32, address: usize, data: usize) -> io::Result<usize> {
    // Not libc's wrapper, whose result for a word that it has read may look like an error.
    // SAFETY: each caller passes a buffer of the size that its request takes.
    let result =
        unsafe { libc::syscall(libc::SYS_ptrace, request as usize, tid as usize, address, data) };
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

#[derive(Clone, Copy)]
pub struct Tracee(pub Task);

impl Tracee {
    pub fn word_at(self, address: u64) -> Option<u64> {
        let mut word = 0;
        ptrace(libc::PTRACE_PEEKDATA, self.0.tid, address as usize, &raw mut word as usize).ok()?;
        Some(word)
    }

    /// The start of a set of registers.
    pub fn registers<T: Pod>(self, set: c_int) -> io::Result<T> {
        let mut value = T::zeroed();
        self.get(set, bytemuck::bytes_of_mut(&mut value)).map(|_| value)
    }

    pub fn register_bytes(self, set: c_int, max_bytes: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; max_bytes];
        let used = self.get(set, &mut bytes)?;
        bytes.truncate(used);
        Ok(bytes)
    }

    pub fn set_registers<T: Pod>(self, set: c_int, value: T) -> io::Result<()> {
        self.set_register_bytes(set, bytemuck::bytes_of(&value))
    }

    pub fn set_register_bytes(self, set: c_int, bytes: &[u8]) -> io::Result<()> {
        self.transfer(libc::PTRACE_SETREGSET, set, bytes.as_ptr().cast_mut(), bytes.len()).map(drop)
    }

    fn get(self, set: c_int, bytes: &mut [u8]) -> io::Result<usize> {
        self.transfer(libc::PTRACE_GETREGSET, set, bytes.as_mut_ptr(), bytes.len())
    }

    /// Returns how many bytes were used.
    fn transfer(self, request: c_uint, set: c_int, at: *mut u8, bytes: usize) -> io::Result<usize> {
        let mut buffer = libc::iovec { iov_base: at.cast(), iov_len: bytes };
        ptrace(request, self.0.tid, set as usize, &raw mut buffer as usize).map(|_| buffer.iov_len)
    }
}
