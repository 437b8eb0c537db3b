//! What this process got from its parent: a program gets it unchanged, and vtop holds none of it.

#![expect(unsafe_code, reason = "std hides the state that a process starts with")]

use std::ffi::{CStr, c_char};
use std::fs::{self, File};
use std::io;
use std::os::fd::RawFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static IGNORED_SIGPIPE: AtomicBool = AtomicBool::new(false);
static CLOSED_STREAMS: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

/// Before `main`, Rust ignores SIGPIPE and opens /dev/null for closed streams. This runs earlier.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_AT_START: extern "C" fn() = {
    extern "C" fn note() {
        // SAFETY: ignoring a signal runs no code.
        let before = unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
        IGNORED_SIGPIPE.store(before == libc::SIG_IGN, Relaxed);
        for (stream, was_closed) in (0..).zip(&CLOSED_STREAMS) {
            was_closed.store(descriptor_flags(stream).is_none(), Relaxed);
        }
    }
    note
};

/// Undoes what Rust did before `main`. Only `exec` should follow.
pub fn restore() {
    if !IGNORED_SIGPIPE.load(Relaxed) {
        // SAFETY: the default action runs no code.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    }
    for (stream, _) in (0..).zip(&CLOSED_STREAMS).filter(|(_, was_closed)| was_closed.load(Relaxed))
    {
        // SAFETY: std copes with a closed standard stream.
        unsafe { libc::close(stream) };
    }
}

/// Every entry as it stands, also one without `=`, which std would leave out.
pub fn environment() -> impl Iterator<Item = &'static [u8]> {
    unsafe extern "C" {
        static environ: *const *const c_char;
    }
    // SAFETY: vtop never changes its environment, which is an array of C strings up to a null.
    (0..).map_while(|index| unsafe {
        let entry = *environ.add(index);
        (!entry.is_null()).then(|| CStr::from_ptr(entry).to_bytes())
    })
}

/// Closes the inherited descriptors above stderr, so that no reader of a pipe waits for vtop.
pub fn close_descriptors() {
    // All that vtop opens has `FD_CLOEXEC`.
    close_where(|descriptor| descriptor_flags(descriptor) == Some(0));
}

/// For a new process, which never returns to the code that owns the others.
pub fn close_all_but(keep: &[RawFd]) {
    close_where(|descriptor| !keep.contains(&descriptor));
}

fn close_where(is_unowned: impl Fn(RawFd) -> bool) {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<RawFd> = entries.filter_map(|it| it.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|&it| it > libc::STDERR_FILENO && is_unowned(it)) {
        // SAFETY: nothing will use it.
        unsafe { libc::close(descriptor) };
    }
}

/// Changes what `ps` shows, as far as the room allows.
pub fn replace_command_line(words: &[u8]) {
    let stat = procfs::process::Process::myself().and_then(|myself| myself.stat());
    if let Some((start, end)) = stat.ok().and_then(|stat| stat.arg_start.zip(stat.arg_end)) {
        let mut room = words.to_vec();
        room.truncate(((end - start) as usize).saturating_sub(1));
        room.resize((end - start) as usize, 0);
        // Under an emulator such as qemu-user, these addresses are not the program's own.
        let memory = File::options().write(true).open("/proc/self/mem");
        drop(memory.and_then(|memory| memory.write_all_at(&room, start)));
    }
}

/// Points stdin and stdout at /dev/null, and returns that for stderr to follow.
pub fn drop_stdin_and_stdout() -> io::Result<File> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    Ok(null)
}

/// `None` if it is closed.
fn descriptor_flags(descriptor: RawFd) -> Option<i32> {
    // SAFETY: `F_GETFD` takes any number and changes nothing.
    Some(unsafe { libc::fcntl(descriptor, libc::F_GETFD) }).filter(|&flags| flags >= 0)
}
