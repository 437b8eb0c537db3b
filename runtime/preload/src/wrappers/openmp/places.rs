//! Finds the name of the construct at an address, at the cost of one look into a table.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};

use vtop_abi::names::MAX_NAMES;
use vtop_abi::openmp::{Anchor, Construct, Kind};

use crate::arch::openmp::direct_callee;
use crate::names::{self, Name};
use crate::{modules, sites};

pub const MAX_PLACES: usize = 1 << 13;
const MAX_PROBES: usize = 64;

struct Place {
    key: AtomicU64,
    /// Zero until it is first needed.
    name: AtomicU32,
}

/// A hash table with open addressing. A key stays for good.
static PLACES: [Place; MAX_PLACES] =
    [const { Place { key: AtomicU64::new(0), name: AtomicU32::new(0) } }; _];
static HAS_NAMES: AtomicBool = AtomicBool::new(false);
/// One more than the kind of each name that is a construct's.
static KINDS: [AtomicU8; MAX_NAMES] = [const { AtomicU8::new(0) }; _];

#[inline]
pub fn kind_of(name: Name) -> Option<Kind> {
    Kind::from_number(KINDS[name.0 as usize % MAX_NAMES].load(Relaxed).wrapping_sub(1))
}

/// For a number from [`Key::place`].
#[inline]
pub fn name_at(place: usize) -> Option<Name> {
    match PLACES[place % MAX_PLACES].name.load(Acquire) {
        0 => Key::at(place).learn_name(),
        name => Some(Name(name)),
    }
}

/// For when a module is unloaded: another may take its addresses.
pub fn forget_names() {
    if HAS_NAMES.swap(false, Relaxed) {
        let named = PLACES.iter().filter(|place| place.name.load(Relaxed) != 0);
        named.for_each(|place| place.name.store(0, Relaxed));
    }
}

/// An address in memory, whether it is a body's, and in the low byte one more than the kind.
#[derive(Clone, Copy)]
pub struct Key(u64);

impl Key {
    const IS_BODY: u64 = 1 << 7;

    #[inline]
    pub fn returning_to(kind: Kind, return_address: usize) -> Self {
        Self((return_address as u64) << 8 | (kind as u64 + 1))
    }

    #[inline]
    pub fn of_body(kind: Kind, function: usize) -> Self {
        Self(Self::returning_to(kind, function).0 | Self::IS_BODY)
    }

    #[inline]
    pub fn unknown(kind: Kind) -> Self {
        Self::returning_to(kind, 0)
    }

    /// For a number from [`Self::place`].
    #[inline]
    pub fn at(place: usize) -> Self {
        Self(PLACES[place % MAX_PLACES].key.load(Relaxed))
    }

    #[inline]
    pub fn address(self) -> usize {
        (self.0 >> 8) as usize
    }

    #[inline]
    pub fn kind(self) -> Option<Kind> {
        Kind::from_number(((self.0 % Self::IS_BODY) as u8).wrapping_sub(1))
    }

    /// Another construct at the same address.
    #[inline]
    pub fn with(self, kind: Kind) -> Self {
        Self((self.0 & !(Self::IS_BODY - 1)) | (kind as u64 + 1))
    }

    /// Its number, unless the table is too full.
    #[inline]
    pub fn place(self) -> Option<usize> {
        let hash = self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let first = (hash >> (u64::BITS - MAX_PLACES.ilog2())) as usize;
        if Self::at(first).0 == self.0 { Some(first) } else { self.find_or_add(first) }
    }

    #[inline(never)]
    fn find_or_add(self, first: usize) -> Option<usize> {
        (first..first + MAX_PROBES).map(|place| place % MAX_PLACES).find(|&place| {
            let key = &PLACES[place % MAX_PLACES].key;
            let found = match key.load(Relaxed) {
                0 => key.compare_exchange(0, self.0, Relaxed, Relaxed).err().unwrap_or(self.0),
                found => found,
            };
            found == self.0
        })
    }

    #[inline]
    pub fn name(self) -> Option<Name> {
        self.place().map_or_else(|| self.learn_name(), name_at)
    }

    #[cold]
    fn learn_name(self) -> Option<Name> {
        let kind = self.kind()? as u8;
        let (anchor, (module, address)) = self.locate().unwrap_or((Anchor::Unknown, (0, 0)));
        let construct = Construct { kind, anchor: anchor as u8, module: module as u16, address };
        let name = names::intern(construct.fields())?;
        KINDS[name.0 as usize % MAX_NAMES].store(kind + 1, Relaxed);
        if let Some(place) = self.place() {
            HAS_NAMES.store(true, Relaxed);
            // Pairs with `name_at`.
            PLACES[place % MAX_PLACES].name.store(name.0, Release);
        }
        Some(name)
    }

    /// With the module and the address in its file.
    fn locate(self) -> Option<(Anchor, (u32, u32))> {
        let in_file = |address: u64| {
            modules::find_covering(address + 1).map(|(module, after)| (module, after - 1))
        };
        let address = self.address() as u64;
        if self.0 & Self::IS_BODY != 0 {
            return Some((Anchor::Body, in_file(address)?));
        }
        let return_address = sites::real_return_address(address).unwrap_or(address);
        let call = in_file(return_address.checked_sub(1)?)?;
        // SAFETY: it is one, and lies in a module's code.
        let callee = unsafe { direct_callee(return_address) }.and_then(modules::find_stub);
        // A call of a counted function came to the runtime only by a tail call.
        Some(match callee {
            Some(callee) => (Anchor::EndOfFunction, in_file(callee.address)?),
            None => (Anchor::Call, call),
        })
    }
}
