//! Stops a process that has the runtime, and gives that a task. See [`vtop_abi::visit`].

use std::io;
use std::time::Duration;

use bytemuck::Pod;
use vtop_abi::visit::{Door, KnownModule, List, Orders, STACK_BYTES, outcome, state, task};

use super::borrowed::Host;
use super::load::Library;
use super::stop::{self, Memory, Thread};
use super::{Hindrance, Retries, standstill, transfers};
use crate::arch::context::{self, FRAME_ALIGN};
use crate::maps::Maps;
use crate::run::tasks;

const WORKER_FRAME_BYTES: u64 = context::Vectors::MAX_BYTES as u64 + 1024;
/// The program runs for this long between the parts of a task.
const REST: Duration = Duration::from_millis(1);

/// The runtime in one image.
pub struct Guest {
    host: Host,
    address: u64,
    door: Door,
}

/// What a task needs beyond the threads.
#[derive(Default)]
pub struct Details<'a> {
    pub modules: &'a [KnownModule],
    pub run: &'a [u8],
    pub library: &'a [u8],
    pub command: &'a [u8],
    pub has_seccomp_filter: bool,
}

impl Guest {
    pub fn find(pid: u32, library: &Library) -> Result<Option<Self>, Hindrance> {
        let maps = Maps::read(pid)?;
        let Some(address) = library.find(&maps, &Memory::open(&maps)?) else { return Ok(None) };
        Ok(Some(Self { host: Host::of(pid, &maps)?, address, door: library.door }))
    }

    /// False after an `exec`, or the end.
    pub fn is_there(&self) -> bool {
        self.host.memory.read::<u8>(self.address).is_ok()
    }

    fn at(&self, distance: i32) -> u64 {
        self.address.wrapping_add_signed(distance.into())
    }

    /// Stops every thread and calls `work`, for as long as that returns [`outcome::AGAIN`].
    /// `between` is called while they run.
    pub fn visit(
        &self,
        patience: Duration,
        mut between: impl FnMut(),
        work: impl Fn(&mut Visit<'_>) -> Result<u64, Hindrance> + Sync,
    ) -> Result<u64, Hindrance> {
        let (host, mut retries) = (&self.host, Retries::new(patience));
        loop {
            let clearance = transfers::wait_out(host)?;
            let stop_patience = retries.stop_patience;
            let once = || {
                let list = || tasks::list(host.pid).unwrap_or_default();
                let stopped = standstill::bring(host, list, clearance, stop_patience)?;
                let Some(threads) = stopped else { return Ok(None) };
                let mut visit = Visit::begin(self, threads)?;
                Ok(Some(visit.as_mut().map_or(Ok(outcome::AGAIN), &work)))
            };
            if !host.loader.is_busy(&host.memory) {
                match stop::as_tracer(host.pid, once)?.transpose()? {
                    Some(outcome::AGAIN) => std::thread::sleep(REST),
                    Some(outcome) => return Ok(outcome),
                    None => retries.stop_patience = (stop_patience * 2).min(patience),
                }
                between();
            }
            if !retries.wait() {
                return Err(Hindrance::NeverStill);
            }
        }
    }
}

/// A process whose threads are all stopped.
pub struct Visit<'a> {
    guest: &'a Guest,
    /// The first one works.
    threads: Vec<Thread>,
    /// Those that the kernel runs for io_uring, which have no code.
    _others: Vec<Thread>,
    frame: u64,
}

impl<'a> Visit<'a> {
    /// `None` if the loader is at work, or the threads of a collector that has died still are.
    fn begin(guest: &'a Guest, threads: Vec<Thread>) -> io::Result<Option<Self>> {
        let (Guest { host: Host { memory, loader, .. }, door, .. }, at) =
            (guest, |distance| guest.at(distance));
        let (mut threads, _others): (Vec<_>, _) =
            threads.into_iter().partition(|thread| thread.context.registers().instruction != 0);
        let stack = at(door.stack)..at(door.stack) + STACK_BYTES as u64;
        let is_astray = |thread: &Thread| {
            let registers = thread.context.registers();
            stack.contains(&registers.stack)
                || (at(door.wait)..=at(door.end)).contains(&registers.instruction)
        };
        // It fails if the process has called `exec` since.
        memory.read::<u8>(guest.address)?;
        if loader.is_busy(memory) || threads.iter().any(is_astray) {
            return Ok(None);
        }
        let Some(worker) = threads.first_mut() else { return Ok(None) };
        let frame = (stack.end - WORKER_FRAME_BYTES) & !(FRAME_ALIGN - 1);
        memory.write(frame, &worker.frame(memory, frame, at(door.leave))?)?;
        Ok(Some(Self { guest, threads, _others, frame }))
    }

    /// For a task that the other threads need not wait for.
    pub fn ask(&mut self, task: u64, argument: u64) -> io::Result<u64> {
        let (guest, worker) = (self.guest, &mut self.threads[0]);
        let (work, leave) = (guest.at(guest.door.work), guest.at(guest.door.leave));
        let stack = self.frame + context::CALL_STACK_AT;
        worker.divert(worker.context.calling(work, stack, leave, [task, argument, 0]))?;
        Ok(worker.run(leave)?.result)
    }

    pub fn order(&mut self, task: u64, details: &Details<'_>) -> io::Result<u64> {
        let (guest @ Guest { host: Host { memory, .. }, door, .. }, mut handlers) =
            (self.guest, Vec::new());
        for thread in &mut self.threads {
            handlers.extend(thread.handlers(memory)?);
        }
        // Wine's threads, for one, may have no descriptor.
        let is_descriptor = |&pointer: &u64| {
            memory.read(pointer).is_ok_and(|word| context::is_descriptor(pointer, word))
        };
        let pointers = self.threads.iter().map(|thread| thread.context.thread_pointer());
        let pointers =
            Vec::from_iter(pointers.filter(|_| task == task::JOIN).filter(is_descriptor));

        // Once for its size, and once for its address.
        let mut room = Room { address: 0, bytes: Vec::new() };
        self.pack(&mut room, details, &handlers, &pointers)?;
        room.address = self.ask(task::ROOM, room.bytes.len() as u64)?;
        if room.address == 0 {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        let (frames, orders) = self.pack(&mut room, details, &handlers, &pointers)?;
        memory.write(room.address, &room.bytes)?;
        // The worker goes last: were it alone to be let go, the others would not wait for it.
        memory.write(guest.at(door.state), &state::ARMED.to_ne_bytes())?;
        for (thread, frame) in self.threads.iter_mut().zip(&frames).skip(1) {
            let stack = frame + context::RETURN_STACK_AT;
            thread.divert(thread.context.calling(guest.at(door.wait), stack, 0, [0; 3]))?;
        }
        let outcome = self.ask(task, orders);
        for (thread, frame) in self.threads.iter_mut().zip(&frames) {
            thread.context.set_next(memory.read(frame + context::INSTRUCTION_AT)?);
        }
        outcome
    }

    /// Returns the address of each thread's frame, and that of the orders.
    fn pack(
        &mut self,
        room: &mut Room,
        details: &Details<'_>,
        handlers: &[u64],
        thread_pointers: &[u64],
    ) -> io::Result<(Vec<u64>, u64)> {
        let (guest, mut frames) = (self.guest, vec![self.frame]);
        room.bytes.clear();
        for thread in &mut self.threads[1..] {
            let frame = thread.frame(&guest.host.memory, room.end(), guest.at(guest.door.leave))?;
            frames.push(room.add(&frame).address);
        }
        let places = frames.iter().map(|frame| frame + context::INSTRUCTION_AT);
        let orders = Orders {
            places: room.add(&Vec::from_iter(places.chain(handlers.iter().copied()))),
            threads: frames.len() as u64,
            thread_pointers: room.add(thread_pointers),
            modules: room.add(details.modules),
            run: room.add(details.run),
            library: room.add(details.library),
            command: room.add(details.command),
            has_seccomp_filter: details.has_seccomp_filter.into(),
        };
        let orders = room.add(&[orders]).address;
        Ok((frames, orders))
    }
}

/// What is to be written at `address`.
struct Room {
    address: u64,
    bytes: Vec<u8>,
}

impl Room {
    fn end(&self) -> u64 {
        self.address + self.bytes.len() as u64
    }

    fn add<T: Pod>(&mut self, items: &[T]) -> List {
        let list = List { address: self.end(), length: items.len() as u64 };
        self.bytes.extend_from_slice(bytemuck::cast_slice(items));
        self.bytes.resize(self.bytes.len().next_multiple_of(FRAME_ALIGN as usize), 0);
        list
    }
}
