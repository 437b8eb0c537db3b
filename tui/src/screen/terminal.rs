//! Takes the user's terminal and gives it back, whatever happens.
//!
//! It is always `/dev/tty`, because the standard streams may be redirected and belong to the program.

#![expect(unsafe_code, reason = "a fatal signal needs a handler of its own")]

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::process::{Command, ExitStatus};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;
use ratatui::backend::{Backend, CrosstermBackend};
use ratatui::buffer::Buffer;
use ratatui::layout::{Rect, Size};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::Signal;
use rustix::termios::{self, OptionalActions, Termios};

/// The alternate screen, a hidden cursor and bracketed paste.
const TAKE: &[u8] = b"\x1b[?1049h\x1b[?25l\x1b[?2004h";
const GIVE_BACK: &[u8] = b"\x1b[0m\x1b[?2004l\x1b[?25h\x1b[?1049l";
/// Clicks and drags, but not bare movement, which would only wake the screen.
const TAKE_MOUSE: &[u8] = b"\x1b[?1000h\x1b[?1002h\x1b[?1006h";
const FREE_MOUSE: &[u8] = b"\x1b[?1006l\x1b[?1002l\x1b[?1000l";
const CLEAR: &[u8] = b"\x1b[0m\x1b[2J";

/// For a terminal that does not know its size, such as a serial line.
const USUAL_SIZE: Size = Size::new(80, 24);

const FATAL_SIGNALS: [libc::c_int; 10] = [
    libc::SIGABRT,
    libc::SIGALRM,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGILL,
    libc::SIGQUIT,
    libc::SIGSEGV,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGXCPU,
];

struct Tty {
    file: File,
    usual_mode: Termios,
}

static TTY: OnceLock<Tty> = OnceLock::new();
static TAKEN: AtomicBool = AtomicBool::new(false);

pub struct Terminal {
    tty: &'static Tty,
    /// What the terminal shows, so that only changes are sent.
    shown: Buffer,
    has_mouse: bool,
}

impl Terminal {
    pub fn take() -> anyhow::Result<Self> {
        let file = open()?;
        let usual_mode = termios::tcgetattr(&file).context("cannot read the terminal's mode")?;
        let tty = TTY.get_or_init(|| {
            give_back_before_dying();
            Tty { file, usual_mode }
        });
        // Under NO_COLOR, crossterm would clear bold and reverse too. The theme honours it instead.
        crossterm::style::force_color_output(true);
        let mut terminal = Self { tty, shown: Buffer::default(), has_mouse: true };
        terminal.take_again().context("cannot set up the terminal")?;
        Ok(terminal)
    }

    /// Sets the terminal up afresh, after something else has used it. The next frame is drawn in full.
    pub fn take_again(&mut self) -> io::Result<()> {
        let mut raw_mode = self.tty.usual_mode.clone();
        raw_mode.make_raw();
        let was_taken = TAKEN.swap(true, Ordering::SeqCst);
        termios::tcsetattr(&self.tty.file, OptionalActions::Now, &raw_mode)?;
        if !was_taken {
            (&self.tty.file).write_all(TAKE)?;
        }
        self.shown = Buffer::default();
        self.set_mouse(self.has_mouse)
    }

    pub fn set_mouse(&mut self, has_mouse: bool) -> io::Result<()> {
        self.has_mouse = has_mouse;
        (&self.tty.file).write_all(if has_mouse { TAKE_MOUSE } else { FREE_MOUSE })
    }

    /// Stops vtop's job, as Ctrl-Z does outside raw mode, and returns once it is continued.
    pub fn suspend(&mut self) -> io::Result<()> {
        give_back();
        rustix::process::kill_current_process_group(Signal::TSTP)?;
        self.take_again()
    }

    /// Runs a program on the terminal, which then has to be taken again. Ctrl-C and Ctrl-\ are for
    /// that program alone: vtop would pass the one on to the traced program, and die of the other.
    pub fn lend(&mut self, mut command: Command) -> io::Result<ExitStatus> {
        give_back();
        let tty = || self.tty.file.try_clone();
        let mut child = command.stdin(tty()?).stdout(tty()?).stderr(tty()?).spawn()?;
        let signals = [libc::SIGINT, libc::SIGQUIT];
        let before = signals.map(|signal| set_action(signal, &action(libc::SIG_IGN, 0)));
        let status = child.wait();
        for (signal, action) in signals.into_iter().zip(&before) {
            set_action(signal, action);
        }
        status
    }

    /// Gives the terminal back, and writes there if it is still open.
    pub fn leave_with(self, text: &str) {
        give_back();
        let _ = (&self.tty.file).write_all(text.as_bytes());
    }

    /// False once a panic on another thread has given the terminal back.
    pub fn is_taken(&self) -> bool {
        TAKEN.load(Ordering::SeqCst)
    }

    pub fn size(&self) -> Size {
        size_of(&self.tty.file)
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Buffer)) -> io::Result<()> {
        let mut next = Buffer::empty(Rect::from((Default::default(), self.size())));
        draw(&mut next);
        let mut writer = BufWriter::with_capacity(1 << 16, &self.tty.file);
        if self.shown.area != next.area {
            writer.write_all(CLEAR)?;
            self.shown = Buffer::empty(next.area);
        }
        let changes = self.shown.diff(&next);
        if !changes.is_empty() {
            CrosstermBackend::new(&mut writer).draw(changes.into_iter())?;
        }
        self.shown = next;
        writer.flush()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        give_back();
    }
}

pub fn size() -> anyhow::Result<Size> {
    Ok(size_of(&open()?))
}

/// Whether the terminal's window has been closed or its line has dropped.
pub fn has_hung_up() -> bool {
    TTY.get().is_some_and(|tty| {
        let mut watched = [PollFd::new(&tty.file, PollFlags::empty())];
        rustix::event::poll(&mut watched, Some(&Timespec::default())) == Ok(1)
    })
}

fn open() -> anyhow::Result<File> {
    let file = File::options().read(true).write(true).open("/dev/tty");
    file.context("the screen needs a terminal: cannot open /dev/tty")
}

fn size_of(tty: &File) -> Size {
    let size = termios::tcgetwinsize(tty).ok().filter(|size| size.ws_col > 0 && size.ws_row > 0);
    size.map_or(USUAL_SIZE, |size| Size::new(size.ws_col, size.ws_row))
}

/// Idempotent and async-signal-safe. Errors mean that the terminal is gone.
fn give_back() {
    if let Some(tty) = TTY.get()
        && TAKEN.swap(false, Ordering::SeqCst)
    {
        for sequence in [FREE_MOUSE, GIVE_BACK] {
            let _ = rustix::io::write(&tty.file, sequence);
        }
        let _ = termios::tcsetattr(&tty.file, OptionalActions::Now, &tty.usual_mode);
    }
}

fn give_back_before_dying() {
    extern "C" fn on_fatal_signal(signal: libc::c_int) {
        give_back();
        // `SA_RESETHAND` has put the default action back.
        let _ = signal_hook::low_level::raise(signal);
    }

    let print_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        give_back();
        print_panic(panic);
    }));
    let handler = on_fatal_signal as extern "C" fn(libc::c_int) as usize;
    for signal in FATAL_SIGNALS {
        set_action(signal, &action(handler, libc::SA_RESETHAND | libc::SA_ONSTACK));
    }
}

fn action(handler: libc::sighandler_t, flags: libc::c_int) -> libc::sigaction {
    // SAFETY: all zeros are a valid `sigaction`, with an empty mask.
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    (action.sa_sigaction, action.sa_flags) = (handler, flags);
    action
}

/// Returns the action that it replaces.
fn set_action(signal: libc::c_int, new: &libc::sigaction) -> libc::sigaction {
    let mut old = action(libc::SIG_DFL, 0);
    // SAFETY: both actions are valid. A handler is one that was set before, or the one above, which
    // only reads atomics and makes system calls.
    unsafe { libc::sigaction(signal, new, &mut old) };
    old
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use portable_pty::{CommandBuilder, PtySize};

    use super::*;

    /// The test runs itself again, on a terminal of its own.
    #[test]
    fn a_panic_on_any_thread_gives_the_terminal_back_before_it_is_printed() {
        const IS_INNER: &str = "TEST_HAS_A_TERMINAL";
        if std::env::var_os(IS_INNER).is_some() {
            std::mem::forget(Terminal::take().unwrap());
            return assert!(std::thread::spawn(|| panic!("last words")).join().is_err());
        }
        let pty = portable_pty::native_pty_system().openpty(PtySize::default()).unwrap();
        let mode = || format!("{:?}", pty.master.get_termios().unwrap());
        let (usual_mode, mut output) = (mode(), Vec::new());
        let mut command = CommandBuilder::new(std::env::current_exe().unwrap());
        command.args(["--nocapture", "--exact", std::thread::current().name().unwrap()]);
        command.env(IS_INNER, "1");
        command.env("RUST_BACKTRACE", "0");
        let mut inner = pty.slave.spawn_command(command).unwrap();
        drop(pty.slave);
        let _ = pty.master.try_clone_reader().unwrap().read_to_end(&mut output);
        assert!(inner.wait().unwrap().success());
        assert!(output.windows(TAKE.len()).any(|bytes| bytes == TAKE));
        let mut parser = vt100::Parser::new(24, 200, 0);
        parser.process(&output);
        let screen = parser.screen();
        assert!(screen.contents().contains("last words") && !screen.alternate_screen());
        assert!(!screen.hide_cursor() && mode() == usual_mode);
    }
}
