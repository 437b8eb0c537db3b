//! The time in which a device has any work, from spans that come in no order and may overlap.

use std::collections::BTreeMap;

use vtop_shared::profile::Span;

/// Past this many, the oldest are taken for busy throughout.
const MAX_STRETCHES: usize = 1 << 17;

#[derive(Default)]
pub struct Busy {
    /// Each start with its end. None touches another.
    stretches: BTreeMap<u64, u64>,
    forgotten_until_ns: u64,
}

impl Busy {
    /// Returns how much of the span was not known to be busy.
    pub fn add(&mut self, Span { start_ns, end_ns }: Span) -> u64 {
        let (mut start_ns, mut end_ns) = (start_ns.max(self.forgotten_until_ns), end_ns);
        if end_ns <= start_ns {
            return 0;
        }
        let mut known_ns = 0;
        while let Some((&from_ns, &until_ns)) = self.stretches.range(..=end_ns).next_back()
            && until_ns >= start_ns
        {
            self.stretches.remove(&from_ns);
            known_ns += until_ns - from_ns;
            (start_ns, end_ns) = (start_ns.min(from_ns), end_ns.max(until_ns));
        }
        self.stretches.insert(start_ns, end_ns);
        if self.stretches.len() > MAX_STRETCHES {
            self.forgotten_until_ns =
                self.stretches.pop_first().map_or(0, |(_, until_ns)| until_ns);
        }
        end_ns - start_ns - known_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_nanosecond_counts_once_in_any_order() {
        let (mut busy, mut covered, mut random) = (Busy::default(), [false; 4096], 1_u64);
        for _ in 0..300 {
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let start_ns = (random >> 40) % 4000;
            let span = Span { start_ns, end_ns: start_ns + (random >> 58) };
            let range = &mut covered[span.start_ns as usize..span.end_ns as usize];
            assert_eq!(busy.add(span), range.iter().filter(|&&it| !it).count() as u64);
            range.fill(true);
        }
    }
}
