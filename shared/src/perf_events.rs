//! The events that `--counters` knows, by perf name, raw code or PAPI preset.

use crate::profile::Counter;

/// `perf_type_id` in `linux/perf_event.h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Hardware = 0,
    Software = 1,
    Cache = 3,
    Raw = 4,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PerfEvent {
    /// As perf spells it.
    pub name: String,
    pub kind: Kind,
    pub config: u64,
    /// How many events a sample stands for.
    pub period: u64,
}

pub const PAGE_FAULTS: &str = "page-faults";
pub const CONTEXT_SWITCHES: &str = "context-switches";
pub const MIGRATIONS: &str = "cpu-migrations";
/// Few enough to fit any PMU at once, beside the kernel's watchdog.
const USUAL: [&str; 4] = ["cycles", "instructions", "cache-misses", "branch-misses"];

// Periods give a busy thread a few hundred samples a second. They are prime, so that no loop
// falls in step with them.
const OF_CYCLES: u64 = 20_000_003;
const OF_ACCESSES: u64 = 5_000_011;
const OF_MISSES: u64 = 250_007;
const OF_FAULTS: u64 = 61;
const OF_NANOSECONDS: u64 = 10_000_019;

const NAMED: [(&str, Kind, u64, u64); 19] = [
    ("cycles", Kind::Hardware, 0, OF_CYCLES),
    ("instructions", Kind::Hardware, 1, OF_CYCLES),
    ("cache-references", Kind::Hardware, 2, OF_MISSES),
    ("cache-misses", Kind::Hardware, 3, OF_MISSES),
    ("branches", Kind::Hardware, 4, OF_ACCESSES),
    ("branch-misses", Kind::Hardware, 5, OF_MISSES),
    ("bus-cycles", Kind::Hardware, 6, OF_ACCESSES),
    ("stalled-cycles-frontend", Kind::Hardware, 7, OF_ACCESSES),
    ("stalled-cycles-backend", Kind::Hardware, 8, OF_ACCESSES),
    ("ref-cycles", Kind::Hardware, 9, OF_CYCLES),
    ("cpu-clock", Kind::Software, 0, OF_NANOSECONDS),
    ("task-clock", Kind::Software, 1, OF_NANOSECONDS),
    (PAGE_FAULTS, Kind::Software, 2, OF_FAULTS),
    (CONTEXT_SWITCHES, Kind::Software, 3, 1),
    (MIGRATIONS, Kind::Software, 4, 1),
    ("minor-faults", Kind::Software, 5, OF_FAULTS),
    ("major-faults", Kind::Software, 6, 1),
    ("alignment-faults", Kind::Software, 7, OF_FAULTS),
    ("emulation-faults", Kind::Software, 8, OF_FAULTS),
];

/// Both in the order of their codes.
const CACHES: [&str; 7] = ["L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"];
const ACCESSES: [[&str; 2]; 3] =
    [["loads", "load-misses"], ["stores", "store-misses"], ["prefetches", "prefetch-misses"]];

const ALIASES: [(&str, &str); 28] = [
    // They are always counted.
    ("none", PAGE_FAULTS),
    ("cpu-cycles", "cycles"),
    ("branch-instructions", "branches"),
    ("faults", PAGE_FAULTS),
    ("cs", CONTEXT_SWITCHES),
    ("migrations", MIGRATIONS),
    ("PAPI_TOT_CYC", "cycles"),
    ("PAPI_TOT_INS", "instructions"),
    ("PAPI_L3_TCA", "cache-references"),
    ("PAPI_L3_TCM", "cache-misses"),
    ("PAPI_BR_INS", "branches"),
    ("PAPI_BR_MSP", "branch-misses"),
    ("PAPI_STL_ICY", "stalled-cycles-frontend"),
    ("PAPI_RES_STL", "stalled-cycles-backend"),
    ("PAPI_REF_CYC", "ref-cycles"),
    ("PAPI_L1_DCR", "L1-dcache-loads"),
    ("PAPI_L1_DCA", "L1-dcache-loads"),
    ("PAPI_LD_INS", "L1-dcache-loads"),
    ("PAPI_L1_DCW", "L1-dcache-stores"),
    ("PAPI_SR_INS", "L1-dcache-stores"),
    ("PAPI_L1_LDM", "L1-dcache-load-misses"),
    ("PAPI_L1_DCM", "L1-dcache-load-misses"),
    ("PAPI_L1_STM", "L1-dcache-store-misses"),
    ("PAPI_L1_ICM", "L1-icache-load-misses"),
    ("PAPI_L3_LDM", "LLC-load-misses"),
    ("PAPI_L3_STM", "LLC-store-misses"),
    ("PAPI_TLB_DM", "dTLB-load-misses"),
    ("PAPI_TLB_IM", "iTLB-load-misses"),
];
const PRESETS_WITHOUT_EVENT: [&str; 6] =
    ["PAPI_L2_", "PAPI_FP_", "PAPI_SP_OPS", "PAPI_DP_OPS", "PAPI_VEC_", "PAPI_BR_CN"];

fn known() -> impl Iterator<Item = PerfEvent> {
    let named = NAMED.into_iter().map(|(name, kind, config, period)| PerfEvent {
        name: name.into(),
        kind,
        config,
        period,
    });
    let of_caches = (0..).zip(CACHES).flat_map(|(cache, prefix)| {
        (0..).zip(ACCESSES).flat_map(move |(access, names)| {
            (0..).zip(names).map(move |(misses, name)| PerfEvent {
                name: format!("{prefix}-{name}"),
                kind: Kind::Cache,
                config: cache | access << 8 | misses << 16,
                period: if misses == 1 { OF_MISSES } else { OF_ACCESSES },
            })
        })
    });
    named.chain(of_caches)
}

fn nearest(name: &str) -> Vec<String> {
    let mut names: Vec<_> =
        known().map(|it| it.name).chain(ALIASES.map(|it| it.0.into())).collect();
    let likeness = |other: &str| strsim::jaro_winkler(&name.to_lowercase(), &other.to_lowercase());
    names.sort_by(|a, b| likeness(b).total_cmp(&likeness(a)));
    names.truncate(3);
    names
}

impl PerfEvent {
    pub fn parse(text: &str) -> Result<Self, String> {
        let alias = ALIASES.iter().find(|(alias, _)| alias.eq_ignore_ascii_case(text));
        let name = alias.map_or(text, |&(_, name)| name);
        if let Some(event) = known().find(|event| event.name.eq_ignore_ascii_case(name)) {
            return Ok(event);
        }
        if let Some(config) = text.strip_prefix('r').and_then(|it| u64::from_str_radix(it, 16).ok())
        {
            return Ok(Self { name: text.into(), kind: Kind::Raw, config, period: OF_ACCESSES });
        }
        Err(if PRESETS_WITHOUT_EVENT.iter().any(|preset| text.starts_with(preset)) {
            "perf has no generic event for this preset: give the processor's raw code, such as r01c7"
                .into()
        } else {
            format!("no such counter; the nearest are {}", nearest(text).join(", "))
        })
    }

    pub fn page_faults() -> Self {
        Self::parse(PAGE_FAULTS).expect("it is in the table")
    }

    /// What is counted where there is a PMU, unless others are asked for.
    pub fn usual() -> Vec<Self> {
        known().filter(|event| USUAL.contains(&&*event.name)).collect()
    }

    /// Whether a sample of it takes an interrupt.
    pub fn interrupts(&self) -> bool {
        self.is_hardware() || self.is_clock()
    }

    fn is_clock(&self) -> bool {
        self.name.ends_with("-clock")
    }

    pub fn is_hardware(&self) -> bool {
        self.kind != Kind::Software
    }

    pub fn counter(&self) -> Counter {
        let group = if self.is_hardware() { Counter::HARDWARE } else { Counter::SOFTWARE };
        let unit = if self.is_clock() { Counter::NANOSECONDS } else { "" };
        Counter::sum(group, &self.name, unit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_presets_and_raw_codes_give_the_kernels_numbers() {
        for (text, name, kind, config) in [
            ("instructions", "instructions", Kind::Hardware, 1),
            ("PAPI_BR_MSP", "branch-misses", Kind::Hardware, 5),
            ("PAPI_L1_STM", "L1-dcache-store-misses", Kind::Cache, 0x10100),
            ("itlb-load-misses", "iTLB-load-misses", Kind::Cache, 0x10004),
            ("r01c7", "r01c7", Kind::Raw, 0x1c7),
        ] {
            let event = PerfEvent::parse(text).unwrap();
            assert_eq!((&*event.name, event.kind, event.config), (name, kind, config));
        }
        assert!(ALIASES.iter().all(|(alias, _)| PerfEvent::parse(alias).is_ok()));
    }

    #[test]
    fn a_refusal_says_what_to_try() {
        assert!(PerfEvent::parse("cache-mises").unwrap_err().contains("are cache-misses, "));
        assert!(PerfEvent::parse("PAPI_FP_OPS").unwrap_err().contains("raw code"));
    }
}
