//! Finds out which file a descriptor stands for, at its first read or write.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustix::fd::BorrowedFd;
use rustix::fs::fstat;
use vtop_abi::usage::{FileTable, MAX_FILES, NAME_BYTES, SOCKET_MARK};

use super::realign_stack;
use crate::arch::system;
use crate::memory::Text;
use crate::{process, sandbox};

/// For a descriptor that is not open, and a file that there is no room for.
const OTHER: u16 = 0;

type Name = [u8; NAME_BYTES];

#[inline]
pub fn number(descriptor: usize) -> u16 {
    let Some(control) = process::control() else { return OTHER };
    let descriptor = descriptor as u32;
    match control.files.descriptors.get(descriptor as usize).map(|known| known.load(Acquire)) {
        Some(0) => learn(&control.files, descriptor).unwrap_or(OTHER),
        Some(known) => known - 1,
        None => OTHER,
    }
}

pub fn forget(descriptor: usize) {
    let descriptor = descriptor as u32;
    if let Some(control) = process::control()
        && descriptor < control.files.descriptors_end.load(Relaxed)
        && let Some(known) = control.files.descriptors.get(descriptor as usize)
    {
        known.store(0, Relaxed);
    }
}

pub fn forget_all() {
    let end = process::control().map_or(0, |control| control.files.descriptors_end.load(Relaxed));
    (0..end as usize).for_each(forget);
}

#[cold]
#[inline(never)]
fn learn(files: &FileTable, descriptor: u32) -> Option<u16> {
    realign_stack();
    let (mut found, mut plain) = ([0; NAME_BYTES], Text::<24>::new());
    let length = if sandbox::is_closed() { 0 } else { find_name(descriptor, &mut found)? };
    plain.push(b"descriptor ")?;
    push_number(&mut plain, descriptor)?;
    let name = if length > 0 { found.get(..length)? } else { plain.as_bytes() };
    let number = find_or_add(files, name).unwrap_or(OTHER);
    // A child of `vfork` has descriptors of its own.
    if process::owns_memory() {
        files.descriptors_end.fetch_max(descriptor + 1, Relaxed);
        // Pairs with `number`: the collector may learn of the name from another thread.
        files.descriptors.get(descriptor as usize)?.store(number + 1, Release);
    }
    Some(number)
}

fn push_number<const N: usize>(text: &mut Text<N>, number: u32) -> Option<()> {
    if number >= 10 {
        push_number(text, number / 10)?;
    }
    text.push(&[b'0' + (number % 10) as u8])
}

/// Returns the name's length, or `None` if the descriptor is not open.
fn find_name(descriptor: u32, name: &mut Name) -> Option<usize> {
    let length = read_link(descriptor, name).unwrap_or(0);
    if length == 0 {
        // Only as a last resort: on a network file system it writes back and asks the server.
        // SAFETY: it is only looked at, and may well be closed.
        fstat(unsafe { BorrowedFd::borrow_raw(descriptor as i32) }).ok()?;
    } else if !name.starts_with(b"socket:") {
        return Some(length);
    }
    name_socket(descriptor, name).or(Some(length))
}

fn read_link(descriptor: u32, name: &mut Name) -> Option<usize> {
    let mut link = Text::<40>::new();
    link.push(b"/proc/thread-self/fd/")?;
    push_number(&mut link, descriptor)?;
    system::read_link(link.as_c_str(), name).try_into().ok()
}

/// By the server's end, so that its connections add up. That is the one with a path, or the lower port.
fn name_socket(descriptor: u32, name: &mut Name) -> Option<usize> {
    const AF_UNIX: u16 = 1;
    const AF_INET: u16 = 2;
    const AF_INET6: u16 = 10;
    let ends = [system::GETSOCKNAME, system::GETPEERNAME].map(|call| {
        let (mut address, mut length) = ([0u8; 128], 128u32);
        let (buffer, length_at) = (address.as_mut_ptr() as usize, &raw mut length as usize);
        // SAFETY: the buffer has the length that is passed.
        unsafe { system::call(call, [descriptor as usize, buffer, length_at, 0]) };
        let rank = match u16::from_ne_bytes([address[0], address[1]]) {
            AF_UNIX if length > 2 => 1,
            AF_INET | AF_INET6 => u16::from_be_bytes([address[2], address[3]]),
            _ => 0,
        };
        (rank, address, length as usize)
    });
    let (_, address, length) = ends.iter().filter(|end| end.0 > 0).min_by_key(|end| end.0)?;
    let address = address.get(..*length)?;
    name[0] = SOCKET_MARK;
    name.get_mut(1..=address.len())?.copy_from_slice(address);
    Some(1 + address.len())
}

fn find_or_add(files: &FileTable, name: &[u8]) -> Option<u16> {
    let mix = |hash: u32, &byte: &u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    let hash = name.iter().fold(0, mix) as usize >> 8;
    (0..files.by_name.len()).find_map(|probe| {
        let bucket = &files.by_name[(hash + probe) % files.by_name.len()];
        match bucket.load(Acquire) {
            // Two threads may add one name. The collector adds up their figures.
            0 => Some(add(files, name).inspect(|&number| bucket.store(number, Release))),
            number => {
                let known = files.names.get(usize::from(number) - 1)?;
                known.bytes().eq(name.iter().copied()).then_some(Some(number))
            }
        }
    })?
}

fn add(files: &FileTable, name: &[u8]) -> Option<u16> {
    let next = |used| (used < MAX_FILES as u32).then_some(used + 1);
    let index = files.used.fetch_update(Relaxed, Relaxed, next).ok()?;
    let entry = files.names.get(index as usize)?;
    entry.bytes.iter().zip(name).for_each(|(to, &byte)| to.store(byte, Relaxed));
    entry.length.store(name.len() as u16, Relaxed);
    Some(index as u16 + 1)
}
