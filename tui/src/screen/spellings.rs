//! The regions' names, laid out so that a key can search or sort 100,000 of them within a frame.

use rustc_hash::FxHashMap;
use vtop_shared::ids::RegionId;
use vtop_shared::profile::Profile;

#[derive(Default)]
pub struct Spellings {
    /// How many regions there were, and the bytes of their names.
    size: (usize, usize),
    places: FxHashMap<RegionId, u32>,
    /// All names in lower case and in their order, and where each ends.
    text: String,
    ends: Vec<usize>,
}

fn size(profile: &Profile) -> (usize, usize) {
    (profile.regions.len(), profile.regions.values().map(|region| region.name.len()).sum())
}

impl Spellings {
    pub fn new(profile: &Profile) -> Self {
        let mut names: Vec<_> = profile.regions.iter().map(|(&id, it)| (&it.name, id)).collect();
        names.sort_unstable();
        let mut all = Self { size: size(profile), ..Self::default() };
        for ((name, id), place) in names.into_iter().zip(0..) {
            all.places.insert(id, place);
            all.text += &name.to_lowercase();
            all.ends.push(all.text.len());
        }
        all
    }

    pub fn are_of(&self, profile: &Profile) -> bool {
        self.size == size(profile)
    }

    /// The region's place in the order of names. One without a name is last.
    pub fn place(&self, region: RegionId) -> u32 {
        self.places.get(&region).copied().unwrap_or(u32::MAX)
    }

    /// `search` must be in lower case.
    pub fn matches(&self, place: u32, search: &str) -> bool {
        let place = place as usize;
        let name = || {
            let start = place.checked_sub(1).map_or(Some(&0), |before| self.ends.get(before))?;
            self.text.get(*start..*self.ends.get(place)?)
        };
        search.is_empty() || name().is_some_and(|name| name.contains(search))
    }
}
