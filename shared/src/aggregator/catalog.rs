//! The regions and call paths of a run, under small indices.

use rustc_hash::FxHashMap;
use vtop_abi::openmp::Kind;

use super::reasons::{reason_of, spins_for};
use crate::ids::{PathId, RegionId};
use crate::profile::{Path, Profile, Region, WaitReason, gpu};

/// Past these limits a call's time stays with its caller in the call tree. Regions keep their own.
const MAX_PATHS: usize = 1 << 17;
pub(super) const MAX_PATH_DEPTH: u16 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RegionIndex(pub(super) u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct PathIndex(pub u32);

impl PathIndex {
    pub const ROOT: Self = Self(0);
}

/// How vtop sees a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    Counted,
    Sampled,
    /// Sampled, and part of a runtime such as libc, whose time goes to the function that the program
    /// called and not to the ones below it.
    Runtime,
}

struct PathNode {
    id: PathId,
    region: Option<RegionIndex>,
    /// The innermost region on it that is not a named one.
    function: Option<RegionIndex>,
    depth: u16,
}

struct Entry {
    id: RegionId,
    definition: Region,
    coverage: Coverage,
    wait_reason: Option<WaitReason>,
    spins: Option<WaitReason>,
    is_runtime: bool,
    is_named: bool,
    is_cuda_api: bool,
    construct: Option<Kind>,
    /// The function that each instance of this construct runs.
    body: Option<RegionIndex>,
}

pub struct Catalog {
    regions: Vec<Entry>,
    by_id: FxHashMap<RegionId, RegionIndex>,
    paths: Vec<PathNode>,
    children: FxHashMap<(PathIndex, RegionIndex), PathIndex>,
    /// The definitions that no summary has carried yet.
    new: Profile,
}

impl Default for Catalog {
    fn default() -> Self {
        Self {
            regions: Vec::new(),
            by_id: FxHashMap::default(),
            paths: vec![PathNode { id: PathId::ROOT, region: None, function: None, depth: 0 }],
            children: FxHashMap::default(),
            new: Profile::default(),
        }
    }
}

impl Catalog {
    /// `describe` is called only the first time, and says whether the region is part of a runtime.
    pub fn region(
        &mut self,
        id: RegionId,
        describe: impl FnOnce() -> (Region, bool),
    ) -> RegionIndex {
        *self.by_id.entry(id).or_insert_with(|| {
            let (region, is_runtime) = describe();
            let coverage = match (region.counted, is_runtime) {
                (true, _) => Coverage::Counted,
                (false, true) => Coverage::Runtime,
                (false, false) => Coverage::Sampled,
            };
            let spins = spins_for(&region);
            let wait_reason = spins.or_else(|| reason_of(&region));
            self.regions.push(Entry {
                id,
                definition: region.clone(),
                coverage,
                wait_reason,
                spins,
                is_runtime,
                is_named: false,
                is_cuda_api: region.group == gpu::API_GROUP,
                construct: Kind::of_region(&region.name, &region.group),
                body: None,
            });
            self.new.regions.insert(id, region);
            RegionIndex(self.regions.len() as u32 - 1)
        })
    }

    /// One that the program begins and ends by name.
    pub fn named_region(&mut self, id: RegionId, describe: impl FnOnce() -> Region) -> RegionIndex {
        let region = self.region(id, || (describe(), false));
        self.regions[region.0 as usize].is_named = true;
        region
    }

    pub(super) fn is_named(&self, region: RegionIndex) -> bool {
        self.regions[region.0 as usize].is_named
    }

    pub(super) fn construct(&self, region: RegionIndex) -> Option<Kind> {
        self.regions[region.0 as usize].construct
    }

    pub fn set_body(&mut self, construct: RegionIndex, function: RegionIndex) {
        self.regions[construct.0 as usize].body = Some(function);
    }

    pub(super) fn body(&self, construct: RegionIndex) -> Option<RegionIndex> {
        self.regions[construct.0 as usize].body
    }

    pub(super) fn is_cuda_api(&self, region: RegionIndex) -> bool {
        self.regions[region.0 as usize].is_cuda_api
    }

    pub(super) fn spins(&self, region: RegionIndex) -> Option<WaitReason> {
        self.regions[region.0 as usize].spins
    }

    pub fn id(&self, region: RegionIndex) -> RegionId {
        self.regions[region.0 as usize].id
    }

    pub fn find(&self, id: RegionId) -> Option<RegionIndex> {
        self.by_id.get(&id).copied()
    }

    /// As it was first described.
    pub fn definition(&self, region: RegionIndex) -> &Region {
        &self.regions[region.0 as usize].definition
    }

    pub fn coverage(&self, region: RegionIndex) -> Coverage {
        self.regions[region.0 as usize].coverage
    }

    pub(super) fn wait_reason(&self, region: RegionIndex) -> Option<WaitReason> {
        self.regions[region.0 as usize].wait_reason
    }

    /// Also for the few functions of a runtime that are counted.
    pub fn is_runtime(&self, region: RegionIndex) -> bool {
        self.regions[region.0 as usize].is_runtime
    }

    pub fn move_new_definitions(&mut self, to: &mut Profile) {
        to.regions.extend(std::mem::take(&mut self.new.regions));
        to.paths.extend(std::mem::take(&mut self.new.paths));
    }

    pub(super) fn path_id(&self, path: PathIndex) -> PathId {
        self.paths[path.0 as usize].id
    }

    pub(super) fn path_region(&self, path: PathIndex) -> Option<RegionIndex> {
        self.paths[path.0 as usize].region
    }

    /// Whether a call from `caller` goes on from `path`.
    pub(super) fn leads_into(&self, path: PathIndex, caller: RegionIndex) -> bool {
        let node = &self.paths[path.0 as usize];
        node.region == Some(caller) || node.function == Some(caller)
    }

    /// A region that calls itself stays on its path. Returns `None` past the limits.
    pub(super) fn child(&mut self, parent: PathIndex, region: RegionIndex) -> Option<PathIndex> {
        let node = &self.paths[parent.0 as usize];
        if node.region == Some(region) {
            return Some(parent);
        }
        if let Some(&child) = self.children.get(&(parent, region)) {
            return Some(child);
        }
        if node.depth == MAX_PATH_DEPTH || self.paths.len() == MAX_PATHS {
            return None;
        }
        let path = Path { parent: node.id, region: self.id(region) };
        let id = node.id.child(path.region);
        let child = PathIndex(self.paths.len() as u32);
        let function = if self.is_named(region) { node.function } else { Some(region) };
        self.paths.push(PathNode { id, region: Some(region), function, depth: node.depth + 1 });
        self.children.insert((parent, region), child);
        self.new.paths.insert(id, path);
        Some(child)
    }
}
