//! How values are written down, in a way that outlives the types that hold them.
//!
//! Numbers are LEB128. A record is its length and its fields, so a reader gives missing fields at
//! the end their defaults and skips those that it does not know.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;

use rustc_hash::FxHashMap;

/// A count may be false, so a longer collection grows as its values come.
const MAX_ROOM: usize = 1 << 17;

pub trait Stored: Sized {
    fn put(&self, out: &mut Vec<u8>);

    /// `None` if the bytes make no sense. Every value takes at least one byte, which bounds the
    /// work that a false count can cause.
    fn take(input: &mut &[u8]) -> Option<Self>;
}

/// Appends what `fill` writes, behind its length.
pub fn put_sized(out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    fill(out);
    let end = out.len();
    ((end - start) as u64).put(out);
    let length_bytes = out.len() - end;
    out[start..].rotate_right(length_bytes);
}

pub fn take_sized<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(u64::take(input)?).ok()?;
    input.split_off(..length)
}

/// Types that postcard's frozen wire format covers as they are.
macro_rules! plain {
    ($($type:ty),+) => {$(
        impl $crate::trace::stored::Stored for $type {
            fn put(&self, out: &mut Vec<u8>) {
                postcard::to_io(self, out).expect("a vector takes any plain value");
            }

            fn take(input: &mut &[u8]) -> Option<Self> {
                let (value, rest) = postcard::take_from_bytes(input).ok()?;
                *input = rest;
                Some(value)
            }
        }
    )+};
}
pub(super) use plain;

/// A struct as a record. The order of the list is the format, so new fields go at its end.
macro_rules! record {
    ($type:ident: $($field:ident),+) => {
        impl $crate::trace::stored::Stored for $type {
            fn put(&self, out: &mut Vec<u8>) {
                $crate::trace::stored::put_sized(out, |out| {
                    $($crate::trace::stored::Stored::put(&self.$field, out);)+
                });
            }

            fn take(input: &mut &[u8]) -> Option<Self> {
                let mut fields = $crate::trace::stored::take_sized(input)?;
                Some(Self { $($field: $crate::trace::stored::take_field(&mut fields)?),+ })
            }
        }
    };
}
pub(super) use record;

pub fn take_field<T: Stored + Default>(fields: &mut &[u8]) -> Option<T> {
    if fields.is_empty() { Some(T::default()) } else { T::take(fields) }
}

plain!(bool, u8, u32, u64, i64, String);

impl<T: Stored> Stored for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        put_all(self.iter(), out, T::put);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        if bool::take(input)? { T::take(input).map(Some) } else { Some(None) }
    }
}

impl<A: Stored, B: Stored> Stored for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        put_pair((&self.0, &self.1), out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        Some((A::take(input)?, B::take(input)?))
    }
}

fn put_pair((first, second): (&impl Stored, &impl Stored), out: &mut Vec<u8>) {
    first.put(out);
    second.put(out);
}

pub fn put_all<T>(
    items: impl ExactSizeIterator<Item = T>,
    out: &mut Vec<u8>,
    mut put: impl FnMut(T, &mut Vec<u8>),
) {
    (items.len() as u64).put(out);
    items.for_each(|item| put(item, out));
}

/// `with_room` makes a collection for about so many values.
fn take_all<T: Stored, C: Extend<T>>(
    input: &mut &[u8],
    with_room: impl FnOnce(usize) -> C,
) -> Option<C> {
    let count = usize::try_from(u64::take(input)?).ok().filter(|&count| count <= input.len())?;
    let mut all = with_room(count.min(MAX_ROOM));
    for _ in 0..count {
        all.extend([T::take(input)?]);
    }
    Some(all)
}

impl<T: Stored> Stored for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        put_all(self.iter(), out, T::put);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        take_all(input, Self::with_capacity)
    }
}

impl<T: Stored + Ord> Stored for BTreeSet<T> {
    fn put(&self, out: &mut Vec<u8>) {
        put_all(self.iter(), out, T::put);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        take_all(input, |_| Self::new())
    }
}

impl<K: Stored + Ord, V: Stored> Stored for BTreeMap<K, V> {
    fn put(&self, out: &mut Vec<u8>) {
        put_all(self.iter(), out, put_pair);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        take_all(input, |_| Self::new())
    }
}

impl<K: Stored + Eq + Hash, V: Stored> Stored for FxHashMap<K, V> {
    fn put(&self, out: &mut Vec<u8>) {
        put_all(self.iter(), out, put_pair);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        take_all(input, |room| Self::with_capacity_and_hasher(room, Default::default()))
    }
}
