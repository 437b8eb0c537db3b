//! The small numbers that formats refer to things by.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// Counts from 0, in order of first use.
pub struct Numbering<T> {
    numbers: FxHashMap<T, u64>,
    items: Vec<T>,
}

impl<T> Default for Numbering<T> {
    fn default() -> Self {
        Self { numbers: FxHashMap::default(), items: Vec::new() }
    }
}

impl<T: Clone + Eq + Hash> Numbering<T> {
    /// The number, and whether this is its first use.
    #[inline]
    pub fn add(&mut self, item: T) -> (u64, bool) {
        if let Some(&number) = self.numbers.get(&item) {
            return (number, false);
        }
        let number = self.items.len() as u64;
        self.numbers.insert(item.clone(), number);
        self.items.push(item);
        (number, true)
    }

    pub fn get(&self, item: &T) -> Option<u64> {
        self.numbers.get(item).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        (0..).zip(&self.items)
    }
}
