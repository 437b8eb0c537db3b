//! Numbers in few cells, and the marks that say how far to trust them. The locale changes nothing.

use super::NOT_MEASURED;

/// `~` in front marks an estimate.
pub fn estimate(figure: String, is_estimate: bool) -> String {
    if is_estimate && figure != NOT_MEASURED { format!("~{figure}") } else { figure }
}

/// `+` behind marks a figure that may be too low.
pub fn at_least(figure: String, may_be_more: bool) -> String {
    if may_be_more && figure != NOT_MEASURED { figure + "+" } else { figure }
}

pub fn or_unmeasured<T>(figure: Option<T>, show: impl FnOnce(T) -> String) -> String {
    figure.map_or_else(|| NOT_MEASURED.into(), show)
}

/// Every digit: `23,104,000`.
pub fn full_count(count: u64) -> String {
    let digits = count.to_string();
    let mut text = String::new();
    for (index, digit) in digits.char_indices() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// In full below a million, then `23.1M`.
pub fn count(count: u64) -> String {
    if count < 1_000_000 {
        return full_count(count);
    }
    scaled(count as f64 / 1e6, 1000.0, &["M", "G", "T", "P", "E"])
}

/// `1 thread`, `4 threads`, `2 processes`.
pub fn plural(number: u64, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", count(number))
}

/// With every digit: `1 call`, `23,104,000 calls`.
pub fn calls(calls: u64) -> String {
    format!("{} call{}", full_count(calls), if calls == 1 { "" } else { "s" })
}

pub fn bytes(bytes: u64) -> String {
    if bytes < 1000 {
        return format!("{bytes}B");
    }
    scaled(bytes as f64 / 1024.0, 1024.0, &["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"])
}

/// Zero if the whole is.
pub fn fraction(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

/// A fraction as a percentage with one decimal and no sign: `41.0`, `<0.1`.
pub fn percent(fraction: f64) -> String {
    match fraction * 100.0 {
        0.0 => "0".into(),
        ..0.05 => "<0.1".into(),
        percent => format!("{percent:.1}"),
    }
}

/// For sentences: `18%`.
pub fn whole_percent(fraction: f64) -> String {
    match fraction * 100.0 {
        percent if percent > 0.0 && percent <= 0.5 => "<1%".into(),
        percent => format!("{percent:.0}%"),
    }
}

/// [`percent`] of a whole, which is not measured if the whole is zero.
pub fn share(part: u64, whole: u64) -> String {
    if whole == 0 { NOT_MEASURED.into() } else { percent(part as f64 / whole as f64) }
}

pub(super) fn duration(ns: u64, microseconds: &str) -> String {
    // Each limit is where rounding would carry into the next form.
    let rounded = |unit_s: u64| ns.saturating_add(unit_s * 500_000_000) / (unit_s * 1_000_000_000);
    let (seconds, minutes, hours) = (rounded(1), rounded(60), rounded(3600));
    match ns {
        0 => "0".into(),
        1..1000 => format!("{ns}ns"),
        1000..59_950_000_000 => scaled(ns as f64 / 1e3, 1000.0, &[microseconds, "ms", "s"]),
        _ if seconds < 3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        _ if minutes < 100 * 60 => format!("{}h{:02}m", minutes / 60, minutes % 60),
        _ if hours < 100 * 24 => format!("{}d{:02}h", hours / 24, hours % 24),
        _ => format!("{}d", hours / 24),
    }
}

/// Three digits of `value`, which is in the first of `units`.
fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        value /= step;
        unit += 1;
    }
    let (decimals, factor) = match value {
        ..9.995 => (2, 100.0),
        ..99.95 => (1, 10.0),
        _ => (0, 1.0),
    };
    format!("{:.decimals$}{}", (value * factor).round() / factor, units[unit])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_keep_three_digits_and_carry() {
        let second = 1_000_000_000;
        for (ns, text) in [
            (0, "0"),
            (139, "139ns"),
            (8_860, "8.86us"),
            (9_996, "10.0us"),
            (99_960, "100us"),
            (999_499, "999us"),
            (999_500, "1.00ms"),
            (16_400_000_000, "16.4s"),
            (59_960_000_000, "1m00s"),
            (125 * second, "2m05s"),
            (3_599_600_000_000, "1h00m"),
            (101 * 3600 * second, "4d05h"),
            (u64::MAX, "213503d"),
        ] {
            assert_eq!(duration(ns, "us"), text);
        }
    }

    #[test]
    fn counts_are_whole_below_a_million() {
        assert_eq!(count(0), "0");
        assert_eq!(count(999_999), "999,999");
        assert_eq!(count(23_104_000), "23.1M");
        assert_eq!(count(999_600_000), "1.00G");
        assert_eq!(count(u64::MAX), "18.4E");
        assert_eq!(full_count(23_104_000), "23,104,000");
        assert_eq!([plural(1, "process"), plural(2, "process")], ["1 process", "2 processes"]);
    }

    #[test]
    fn sizes_are_binary() {
        assert_eq!([bytes(8), bytes(1010), bytes(412 << 20)], ["8B", "0.99KiB", "412MiB"]);
    }

    #[test]
    fn zero_tiny_and_unmeasured_shares_differ() {
        assert_eq!([share(0, 9), share(1, 9999), share(41, 100)], ["0", "<0.1", "41.0"]);
        assert_eq!(estimate(share(0, 0), true), "-");
        assert_eq!(estimate(share(1, 2), true), "~50.0");
        assert_eq!(at_least(count(7), true), "7+");
    }
}
