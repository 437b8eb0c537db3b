//! How the collector looks from inside a container.

use std::fs;

use crate::maps::Maps;

const USUAL_OVERFLOW_UID: u32 = 65534;

/// `kind` is a name in `/proc/self/ns`.
pub fn is_shared(maps: &Maps, kind: &str) -> bool {
    let [own, other] = ["/proc/self".as_ref(), &*maps.directory]
        .map(|process: &std::path::Path| fs::read_link(process.join("ns").join(kind)).ok());
    own == other
}

/// What the process takes this one's user for.
pub fn own_uid_there(maps: &Maps) -> u32 {
    let own = rustix::process::geteuid().as_raw();
    if is_shared(maps, "user") {
        return own;
    }
    let map = fs::read_to_string(maps.directory.join("uid_map")).unwrap_or_default();
    translate(&map, own).unwrap_or_else(|| {
        let overflow = fs::read_to_string("/proc/sys/kernel/overflowuid").unwrap_or_default();
        overflow.trim().parse().unwrap_or(USUAL_OVERFLOW_UID)
    })
}

/// Each line has the first id inside, the first outside, and their number.
fn translate(map: &str, uid: u32) -> Option<u32> {
    map.lines().find_map(|line| {
        let mut numbers = line.split_whitespace().filter_map(|word| word.parse::<u32>().ok());
        let (inside, outside, count) = (numbers.next()?, numbers.next()?, numbers.next()?);
        Some(inside + uid.checked_sub(outside).filter(|&offset| offset < count)?)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_is_found_in_any_range_or_in_none() {
        let map = "         0       1000          1\n         1     100000      65536\n";
        let inside = [1000, 100_005, 0, 165_536].map(|uid| translate(map, uid));
        assert_eq!(inside, [Some(0), Some(6), None, None]);
    }
}
