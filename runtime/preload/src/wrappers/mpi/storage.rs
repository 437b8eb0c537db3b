//! Containers that grow without a heap.

use core::mem::MaybeUninit;
use core::ops::{Deref, DerefMut};
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustix::mm::{self, MremapFlags};

use crate::arch::PAGE_BYTES;
use crate::memory::Mapping;
use crate::sandbox;

fn map(bytes: usize) -> Option<Mapping> {
    if sandbox::is_closed() { None } else { Mapping::anonymous(bytes) }
}

/// It never gives memory back.
pub struct Vector<T> {
    items: NonNull<T>,
    length: usize,
    mapped_bytes: usize,
}

impl<T: Copy> Vector<T> {
    pub const fn new() -> Self {
        Self { items: NonNull::dangling(), length: 0, mapped_bytes: 0 }
    }

    pub fn push(&mut self, item: T) -> Option<()> {
        if (self.length + 1) * size_of::<T>() > self.mapped_bytes {
            self.grow()?;
        }
        // SAFETY: the mapping has room for it.
        unsafe { self.items.add(self.length).write(item) };
        self.length += 1;
        Some(())
    }

    pub fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
    }

    #[cold]
    fn grow(&mut self) -> Option<()> {
        let (old, bytes) = (self.items.as_ptr().cast(), (2 * self.mapped_bytes).max(PAGE_BYTES));
        let address = match self.mapped_bytes {
            0 => map(bytes)?.leak(),
            _ if sandbox::is_closed() => return None,
            // SAFETY: the mapping is its own, and nothing borrows from it.
            _ => unsafe { mm::mremap(old, self.mapped_bytes, bytes, MremapFlags::MAYMOVE) }.ok()?,
        };
        (self.items, self.mapped_bytes) = (NonNull::new(address.cast())?, bytes);
        Some(())
    }
}

impl<T> Deref for Vector<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: so many have been written.
        unsafe { core::slice::from_raw_parts(self.items.as_ptr(), self.length) }
    }
}

impl<T> DerefMut for Vector<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above.
        unsafe { core::slice::from_raw_parts_mut(self.items.as_ptr(), self.length) }
    }
}

/// The index of no node.
const END: u32 = u32::MAX;
const MAX_ENTRIES: usize = 1 << 20;

#[derive(Clone, Copy)]
struct Node<V> {
    key: u64,
    next: u32,
    value: V,
}

/// A hash table with chains. A key may have several values.
pub struct Map<V> {
    /// Their number is a power of two.
    chains: Vector<u32>,
    /// Without gaps.
    nodes: Vector<Node<V>>,
}

impl<V: Copy> Map<V> {
    pub const fn new() -> Self {
        Self { chains: Vector::new(), nodes: Vector::new() }
    }

    #[inline]
    fn chain(&self, key: u64) -> usize {
        (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize & self.chains.len().wrapping_sub(1)
    }

    /// The places of a key's values, which hold until one is removed.
    #[inline]
    pub fn places(&self, key: u64) -> impl Iterator<Item = (usize, &V)> {
        let mut next = self.chains.get(self.chain(key)).copied().unwrap_or(END);
        let chain = core::iter::from_fn(move || {
            let (place, node) = (next as usize, self.nodes.get(next as usize)?);
            next = node.next;
            Some((place, node))
        });
        chain.filter(move |(_, node)| node.key == key).map(|(place, node)| (place, &node.value))
    }

    #[inline]
    pub fn get(&self, key: u64) -> Option<&V> {
        Some(self.places(key).next()?.1)
    }

    #[inline]
    pub fn at(&mut self, place: usize) -> Option<&mut V> {
        Some(&mut self.nodes.get_mut(place)?.value)
    }

    #[inline]
    pub fn get_or_add(&mut self, key: u64, value: V) -> Option<&mut V> {
        let known = self.places(key).next().map(|(place, _)| place);
        let place = known.or_else(|| self.add(key, value))?;
        self.at(place)
    }

    pub fn set(&mut self, key: u64, value: V) -> Option<()> {
        self.get_or_add(key, value).map(|known| *known = value)
    }

    pub fn add(&mut self, key: u64, value: V) -> Option<usize> {
        let place = self.nodes.len();
        if place == self.chains.len() {
            self.grow()?;
        }
        let chain = self.chain(key);
        let first = self.chains.get_mut(chain)?;
        self.nodes.push(Node { key, next: *first, value })?;
        *first = place as u32;
        Some(place)
    }

    /// The last node moves into its place.
    pub fn remove(&mut self, place: usize) -> Option<V> {
        let (removed, last) = (*self.nodes.get(place)?, self.nodes.len() - 1);
        *self.link_to(place)? = removed.next;
        if place != last {
            *self.link_to(last)? = place as u32;
            *self.nodes.get_mut(place)? = *self.nodes.get(last)?;
        }
        self.nodes.truncate(last);
        Some(removed.value)
    }

    pub fn clear(&mut self) {
        self.nodes.truncate(0);
        self.chains.fill(END);
    }

    pub fn values(&mut self) -> impl Iterator<Item = &mut V> {
        self.nodes.iter_mut().map(|node| &mut node.value)
    }

    #[inline]
    fn link_to(&mut self, place: usize) -> Option<&mut u32> {
        let chain = self.chain(self.nodes.get(place)?.key);
        let (mut before, mut next) = (None, *self.chains.get(chain)? as usize);
        while next != place {
            (before, next) = (Some(next), self.nodes.get(next)?.next as usize);
        }
        match before {
            Some(before) => Some(&mut self.nodes.get_mut(before)?.next),
            None => self.chains.get_mut(chain),
        }
    }

    #[cold]
    fn grow(&mut self) -> Option<()> {
        let old = self.chains.len();
        let new = Some((2 * old).max(64)).filter(|&new| new <= MAX_ENTRIES)?;
        if (old..new).try_for_each(|_| self.chains.push(END)).is_none() {
            self.chains.truncate(old);
            return None;
        }
        self.chains.fill(END);
        for place in 0..self.nodes.len() {
            let chain = self.chain(self.nodes.get(place)?.key);
            let next = core::mem::replace(self.chains.get_mut(chain)?, place as u32);
            self.nodes.get_mut(place)?.next = next;
        }
        Some(())
    }
}

/// Mappings that calls have finished with. Each starts with its size.
static SPARE: [AtomicPtr<usize>; 8] = [const { AtomicPtr::new(ptr::null_mut()) }; _];

/// Lends `work` so many words for the length of a call. They hold anything.
#[inline(always)]
pub fn with_scratch<T>(words: usize, work: impl FnOnce(&mut [u64]) -> Option<T>) -> Option<T> {
    let mut on_stack = MaybeUninit::<[u64; 128]>::uninit();
    let borrowed = if words <= 128 { None } else { Some(borrow(words.checked_mul(8)? + 8)?) };
    let start = borrowed.map_or(on_stack.as_mut_ptr().cast(), |it| it.wrapping_add(1).cast());
    // SAFETY: either place has the room, and every user writes a word before it reads it.
    let result = work(unsafe { core::slice::from_raw_parts_mut(start, words) });
    if let Some(mapping) = borrowed {
        give_back(mapping);
    }
    result
}

fn borrow(bytes: usize) -> Option<*mut usize> {
    let mut spares = SPARE.iter().map(|it| it.swap(ptr::null_mut(), Acquire));
    if let Some(spare) = spares.find(|spare| !spare.is_null()) {
        // SAFETY: see `SPARE`.
        let mapping = Mapping { address: spare.cast(), bytes: unsafe { spare.read() } };
        if mapping.bytes >= bytes {
            return Some(mapping.leak().cast());
        }
    }
    let bytes = bytes.checked_next_power_of_two()?;
    let start = map(bytes)?.leak().cast::<usize>();
    // SAFETY: it has just been mapped.
    unsafe { start.write(bytes) };
    Some(start)
}

fn give_back(start: *mut usize) {
    if !SPARE.iter().any(|it| it.compare_exchange(ptr::null_mut(), start, Release, Relaxed).is_ok())
    {
        // SAFETY: see `SPARE`.
        drop(Mapping { address: start.cast(), bytes: unsafe { start.read() } });
    }
}
