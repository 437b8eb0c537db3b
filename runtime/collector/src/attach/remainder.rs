//! Mends a transfer that a stop has cut short: the thread moves the rest with further calls of the
//! same kind, and its program then sees one whole call.

use std::collections::VecDeque;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::time::{Duration, Instant};
use std::{fs, io};

use super::borrowed::{Borrowed, Host};
use super::call::{self, Call};
use super::safe_point;
use super::stop::{Memory, Progress, Thread};
use crate::arch::context;
use crate::maps::Maps;
use crate::run::tasks::Task;

/// Linux moves no more in one call.
const MAX_BYTES: u64 = 0x7fff_f000;
/// Any other gives a call a meaning that a second one would not go on with.
const PLAIN_FLAGS: i32 =
    libc::MSG_NOSIGNAL | libc::MSG_MORE | libc::MSG_WAITALL | libc::MSG_CMSG_CLOEXEC;
/// The words of `struct msghdr`.
type Message = [u64; 7];
const PARTS_WORD: usize = 2;
const COUNT_WORD: usize = 3;
const CONTROL_WORD: usize = 4;
const POLL_PERIOD: Duration = Duration::from_micros(100);
/// How long a signal may wait for the rest.
const SIGNAL_PERIOD: Duration = Duration::from_millis(100);

/// `struct iovec`: an address and a length.
type Part = [u64; 2];

pub fn parts_at(memory: &Memory, address: u64, count: u64) -> Vec<Part> {
    memory.read_up_to(address, count.min(libc::UIO_MAXIOV as u64) as usize)
}

/// How a call names its data.
#[derive(Clone, Copy)]
enum Form {
    /// An address in this argument, and a length in the next.
    Buffer(usize),
    Parts,
    Message,
    /// By a length alone, as `sendfile` keeps its own place.
    File,
}

impl Form {
    /// `None` unless only a signal, an error or the end of the data makes the call return short.
    fn of(task: Task, call: &Call, memory: &Memory) -> Option<Self> {
        let [_, second, third, fourth, ..] = call.arguments;
        let is_plain = |flags: u64| flags as i32 & !PLAIN_FLAGS == 0;
        let takes_all = |flags: u64| {
            is_plain(flags) && flags as i32 & libc::MSG_WAITALL != 0 && is_stream(task, call)
        };
        // Not by its length, which the call replaces with that of what has come so far.
        let has_no_control = || memory.read(second).is_ok_and(|it: Message| it[CONTROL_WORD] == 0);
        let form = match call.number {
            libc::SYS_getrandom => return Some(Self::Buffer(0)),
            libc::SYS_read if is_endless(task, call) => return Some(Self::Buffer(1)),
            libc::SYS_write if is_channel(task, call) => Self::Buffer(1),
            libc::SYS_writev if is_channel(task, call) => Self::Parts,
            libc::SYS_sendto if is_plain(fourth) => Self::Buffer(1),
            libc::SYS_sendmsg if is_plain(third) => Self::Message,
            libc::SYS_recvfrom if takes_all(fourth) => Self::Buffer(1),
            libc::SYS_recvmsg if takes_all(third) && has_no_control() => Self::Message,
            // Into a pipe it moves only what fits, and the same thread may be the one to read it.
            libc::SYS_sendfile if !is_pipe(task, call) => Self::File,
            _ => return None,
        };
        let info = call::path(task, &format!("fdinfo/{}", call.arguments[0] as u32));
        let flags = i32::from_str_radix(call::field(&fs::read_to_string(info).ok()?, "flags")?, 8);
        (flags.ok()? & libc::O_NONBLOCK == 0).then_some(form)
    }

    fn parts(self, call: &Call, memory: &Memory) -> Option<Vec<Part>> {
        let arguments = call.arguments;
        Some(match self {
            Self::Buffer(at) => vec![[arguments[at], arguments[at + 1]]],
            Self::Parts => parts_at(memory, arguments[1], arguments[2]),
            Self::Message => {
                let message: Message = memory.read(arguments[1]).ok()?;
                parts_at(memory, message[PARTS_WORD], message[COUNT_WORD])
            }
            Self::File => vec![[0, arguments[3]]],
        })
    }
}

fn device_major(task: Task, call: &Call) -> Option<u32> {
    let file = fs::metadata(call.file(task)).ok()?;
    file.file_type().is_char_device().then(|| rustix::fs::major(file.rdev()))
}

/// `/dev/zero` or one of the random devices, whose reads end at a signal although they never block.
fn is_endless(task: Task, call: &Call) -> bool {
    let devices = [5, 8, 9].map(|minor| rustix::fs::makedev(1, minor));
    let is_it = |it: fs::Metadata| it.file_type().is_char_device() && devices.contains(&it.rdev());
    fs::metadata(call.file(task)).is_ok_and(is_it)
}

fn is_pipe(task: Task, call: &Call) -> bool {
    fs::metadata(call.file(task)).is_ok_and(|it| it.file_type().is_fifo())
}

/// A pipe, a socket or a terminal.
fn is_channel(task: Task, call: &Call) -> bool {
    let kind = fs::metadata(call.file(task)).map(|it| it.file_type());
    kind.is_ok_and(|kind| kind.is_fifo() || kind.is_socket())
        || matches!(device_major(task, call), Some(4 | 5 | 136..=143))
}

/// A datagram may well be shorter than its buffer.
fn is_stream(task: Task, call: &Call) -> bool {
    let mut name = [0; 32];
    let bytes = rustix::fs::getxattr(call.file(task), "system.sockprotoname", &mut name[..]);
    let is_named = |start: &[u8]| bytes.is_ok() && name.starts_with(start);
    is_named(b"TCP") || is_named(b"MPTCP") || is_named(b"UNIX-STREAM")
}

/// Whether `call` could be mended.
pub fn can_follow(task: Task, call: &Call, host: &Host) -> bool {
    context::KEEPS_FIRST_ARGUMENT && Form::of(task, call, &host.memory).is_some()
}

/// What is left of a call.
pub struct Remainder {
    call: Call,
    form: Form,
    moved: u64,
    parts: VecDeque<Part>,
}

impl Remainder {
    pub fn of(thread: &Thread, host: &Host) -> Option<Self> {
        let Thread { task, context, .. } = thread;
        let call = Call::left_in(context).filter(|_| context::KEEPS_FIRST_ARGUMENT)?;
        let moved = context.system_call_result() as u64;
        (1..MAX_BYTES).contains(&moved).then_some(())?;
        let form = Form::of(*task, &call, &host.memory)?;
        let mut rest =
            Self { call, form, moved: 0, parts: form.parts(&call, &host.memory)?.into() };
        rest.advance(moved);
        let has_room = |it| safe_point::has_spare_stack(call.stack, context.thread_pointer(), &it);
        (!rest.parts.is_empty() && Maps::read(task.pid).is_ok_and(has_room)).then_some(rest)
    }

    fn advance(&mut self, mut bytes: u64) {
        self.moved += bytes;
        while let Some([address, length]) = self.parts.front_mut() {
            let taken = bytes.min(*length);
            (*address, *length, bytes) = (*address + taken, *length - taken, bytes - taken);
            if *length > 0 {
                break;
            }
            self.parts.pop_front();
        }
    }

    fn next_part(&self) -> Option<Part> {
        let &[address, length] = self.parts.front().filter(|_| self.moved < MAX_BYTES)?;
        Some([address, length.min(MAX_BYTES - self.moved)])
    }

    /// Has the thread make the call for the next part. Returns false if there is none.
    fn aim(&self, borrowed: &mut Borrowed<'_>) -> io::Result<bool> {
        let Some(part) = self.next_part() else { return Ok(false) };
        // The frame that it leads to is about to count a part that it has yet to move.
        borrowed.thread.put_back()?;
        let mut arguments = self.call.arguments;
        // A call that has moved something raises no `SIGPIPE`.
        match self.call.number {
            libc::SYS_sendto => arguments[3] |= libc::MSG_NOSIGNAL as u64,
            libc::SYS_sendmsg => arguments[2] |= libc::MSG_NOSIGNAL as u64,
            _ => {}
        }
        match self.form {
            Form::Buffer(at) => arguments[at..][..2].copy_from_slice(&part),
            Form::Parts => {
                arguments[1..3].copy_from_slice(&[borrowed.put(bytemuck::bytes_of(&part))?, 1]);
            }
            Form::Message => {
                let mut message = Message::default();
                message[PARTS_WORD] = borrowed.data_address() + size_of::<Message>() as u64;
                message[COUNT_WORD] = 1;
                arguments[1] =
                    borrowed.put(bytemuck::cast_slice(&[&message[..], &part].concat()))?;
            }
            Form::File => arguments[3] = part[1],
        }
        // The frame is for when vtop dies, and the call then most likely moves all of its part.
        borrowed.thread.context.set_system_call_result(self.moved + part[1]);
        let aimed = borrowed.aim_at_system_call(self.call.number, arguments);
        borrowed.thread.context.set_system_call_result(self.moved);
        aimed.and_then(|()| borrowed.thread.begin_system_call()).map(|()| true)
    }

    /// Returns whether there is more to do.
    fn go_on(&mut self, borrowed: &mut Borrowed<'_>, is_ending: bool) -> io::Result<bool> {
        let is_short = match borrowed.thread.follow_system_call(is_ending)? {
            Progress::UnderWay => return Ok(true),
            Progress::Interrupted => false,
            Progress::Returned(..=0) => return Ok(false),
            Progress::Returned(bytes) => {
                let wanted = self.next_part().map_or(0, |[_, length]| length);
                self.advance(bytes as u64);
                (bytes as u64) < wanted
            }
        };
        borrowed.thread.context.set_system_call_result(self.moved);
        // A timeout, an error or the end of the data would have ended the program's call as well.
        Ok(!is_ending && !is_short && self.aim(borrowed)?)
    }
}

/// Takes as long as the calls would have, which only a signal for their thread cuts short. They go
/// side by side, as one may wait for another, and only the last thread is not let go.
pub fn mend(cut: Vec<(Thread, Remainder)>, host: &Host) -> Option<Thread> {
    let start = |(thread, rest): (Thread, Remainder)| {
        let mut borrowed = Borrowed { thread, host };
        rest.aim(&mut borrowed).ok().map(|_| (borrowed, rest, false))
    };
    let mut movers = Vec::from_iter(cut.into_iter().filter_map(start));
    let mut looked_at = Instant::now();
    while !movers.is_empty() {
        std::thread::sleep(POLL_PERIOD);
        if looked_at.elapsed() > SIGNAL_PERIOD {
            looked_at = Instant::now();
            movers.iter_mut().for_each(|(it, _, is_ending)| *is_ending |= it.thread.has_signal());
        }
        let is_done = |(borrowed, rest, is_ending): &mut (_, Remainder, bool)| {
            !rest.go_on(borrowed, *is_ending).unwrap_or(false)
        };
        let last = movers.extract_if(.., is_done).last();
        if movers.is_empty() {
            return last.map(|(borrowed, ..)| borrowed.thread);
        }
    }
    None
}
