//! Hands a command that takes a parallel job to other nodes over to vtop, which goes along.

use core::ffi::{CStr, c_char};

use rustix::fs::{Access, access};
use vtop_abi::message::RunAddress;
use vtop_abi::program::launchers::{LEAVE, leaves_node};
use vtop_abi::segment::life;

use super::{LIBRARY, Strings, scratch};
use crate::link::RUN;
use crate::{memory, process};

/// Calls `exec` on `vtop job-part leave SOCKET PATH ARGV...`, if this is such a command.
///
/// # Safety
/// `path` and `argv` must be as `execve` takes them.
pub unsafe fn divert(
    path: *const c_char,
    argv: Strings,
    exec: &dyn Fn(*const c_char, Strings),
) -> Option<()> {
    // SAFETY: as the caller promises.
    let (path, words) = unsafe { (CStr::from_ptr(path.as_ref()?), memory::strings(argv)) };
    if !process::is_following() || !leaves_node(path.to_bytes(), words.clone().skip(1)) {
        return None;
    }
    // `execvp` tries each directory in turn.
    access(path, Access::EXEC_OK).ok()?;
    // It is the end of a C string.
    let socket = RunAddress::parse(RUN.get().as_bytes())?.path;
    let library = LIBRARY.get().as_bytes();
    let directory = library.get(..=library.iter().rposition(|&byte| byte == b'/')?)?;
    let vtop = directory.iter().chain(b"vtop\0");
    let own = [c"vtop", LEAVE[0], LEAVE[1]].map(CStr::to_bytes);
    let words = own.into_iter().chain([socket, path.to_bytes()]).chain(words);
    let pointers = words.clone().map(|word| word.as_ptr().cast()).chain([core::ptr::null()]);
    let count = pointers.clone().count();
    let array = scratch(count * size_of::<Strings>() + vtop.clone().count())?;
    // SAFETY: the buffer has room for the pointers and the text that were just counted.
    let text = unsafe {
        let text = array.add(count).cast::<u8>();
        pointers.enumerate().for_each(|(at, pointer)| array.add(at).write(pointer));
        vtop.enumerate().for_each(|(at, &byte)| text.add(at).write(byte));
        text
    };
    process::set_life(life::REPLACING);
    exec(text.cast(), array);
    process::set_life(life::RUNNING);
    None
}
