//! Has a stopped thread call into its own libc. This needs no runtime in the process.
//!
//! ```text
//! | signal frame | data | red zone | the thread's own stack ..
//! ```

use std::io;
use std::time::Duration;

use super::Hindrance;
use super::glibc::{Libc, Loader};
use super::stop::{Memory, Returned, Thread};
use crate::arch::context::{self, Context};
use crate::maps::Maps;

/// Room for a path.
const DATA_BYTES: u64 = libc::PATH_MAX as u64;

/// One image of a process.
pub struct Host {
    pub pid: u32,
    pub memory: Memory,
    pub loader: Loader,
    pub libc: Libc,
}

impl Host {
    pub fn of(pid: u32, maps: &Maps) -> Result<Self, Hindrance> {
        let memory = Memory::open(maps)?;
        Ok(Self { pid, loader: Loader::of(maps)?, libc: Libc::of(maps, &memory)?, memory })
    }
}

/// It must have stack to spare.
pub struct Borrowed<'a> {
    pub thread: Thread,
    pub host: &'a Host,
}

impl Borrowed<'_> {
    pub fn data_address(&self) -> u64 {
        (self.thread.context.registers().stack - context::RED_ZONE_BYTES - DATA_BYTES) & !15
    }

    /// Returns its address. It replaces the last.
    pub fn put(&self, data: &[u8]) -> io::Result<u64> {
        if data.len() as u64 > DATA_BYTES {
            return Err(io::ErrorKind::InvalidFilename.into());
        }
        self.host.memory.write(self.data_address(), data).map(|()| self.data_address())
    }

    /// Makes `function` the next thing that it runs. Its result is lost on the way back.
    pub fn aim_at_function(&mut self, function: u64, arguments: [u64; 3]) -> io::Result<()> {
        let call = self.calling(function, arguments)?;
        self.thread.divert(call)
    }

    pub fn aim_at_system_call(&mut self, number: i64, arguments: [u64; 6]) -> io::Result<()> {
        let call = self.calling(self.host.libc.system_call, [0; 3])?;
        self.thread.divert(call.with_arguments(arguments).with_number(number))
    }

    /// Writes a frame, and returns the registers of a call that returns through it.
    fn calling(&mut self, function: u64, arguments: [u64; 3]) -> io::Result<Context> {
        let (memory, way_out) = (&self.host.memory, self.host.libc.signal_return);
        let bytes = self.thread.frame(memory, 0, way_out)?.len() as u64;
        let address = (self.data_address() - bytes) & !(context::FRAME_ALIGN - 1);
        memory.write(address, &self.thread.frame(memory, address, way_out)?)?;
        let stack = address + context::CALL_STACK_AT;
        Ok(self.thread.context.calling(function, stack, way_out, arguments))
    }

    /// See [`Thread::run_for`].
    pub fn run_for(&mut self, patience: Duration) -> io::Result<Option<Returned>> {
        self.thread.run_for(self.host.libc.signal_return, patience)
    }
}
