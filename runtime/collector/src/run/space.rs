//! What lies where in one image: its files, their counters, and the sites that events name.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use rustc_hash::FxHashMap;
use vtop_abi::openmp::Construct;
use vtop_abi::segment::{
    Control, FIRST_FUNCTION_SLOT, MAX_MODULES, Refusal, SiteInfo, THUNK_BYTES,
};
use vtop_abi::user::Derived;
use vtop_shared::aggregator::{Call, Catalog, RegionIndex};
use vtop_shared::ids::RegionId;
use vtop_shared::profile::{Region, Source};

use super::java::Jvm;
use super::openmp;
use super::rules::Judge;
use super::usage::Holdings;
use super::user;
use crate::files::{Files, ProgramFile};
use crate::gpu::Launches;
use crate::segment::Segment;

/// A file that the image has loaded at some time.
pub struct Loaded {
    pub file: Arc<ProgramFile>,
    pub refusal: Option<Refusal>,
    pub bias: u64,
    slots: Range<u32>,
}

pub enum Place<'a> {
    /// With the address in the file.
    File(&'a Loaded, u64),
    /// With the offset in the file's stubs.
    Stub(&'a Loaded, u32),
    Thunk {
        site: u32,
    },
    Runtime,
    Unknown,
}

struct Mapping {
    range: Range<u64>,
    entry: usize,
    is_stubs: bool,
}

pub struct Space {
    pub segment: Arc<Segment>,
    pub holdings: Holdings,
    pub jvm: Option<Box<Jvm>>,
    pub launches: Launches,
    /// By the number of the name.
    pub counters: FxHashMap<u32, user::Known>,
    /// `None` without a filter.
    pub judge: Option<Judge>,
    /// As in [`Control::modules`].
    entries: Vec<Option<Loaded>>,
    /// In the order of their addresses.
    mappings: Vec<Mapping>,
    /// The first slot of each entry that has any, in order.
    first_slots: Vec<(u32, usize)>,
    calls: Vec<Option<Call>>,
    /// By the number of the name.
    named: FxHashMap<u32, (RegionIndex, RegionId)>,
}

impl Space {
    pub fn new(segment: Arc<Segment>) -> Self {
        let (holdings, entries, mappings, first_slots, calls, named) = Default::default();
        Self {
            segment,
            judge: None,
            jvm: None,
            launches: Launches::default(),
            counters: FxHashMap::default(),
            holdings,
            entries,
            mappings,
            first_slots,
            calls,
            named,
        }
    }

    pub fn control(&self) -> &Control {
        self.segment.control()
    }

    /// Reads the list of modules again, and shows `on_new` those that were not on it.
    pub fn refresh(&mut self, files: &Files, mut on_new: impl FnMut(&Control, &Loaded)) {
        let control = self.segment.control();
        let used = (control.modules_used.load(Acquire) as usize).min(MAX_MODULES);
        self.entries.resize_with(used.max(self.entries.len()), || None);
        self.mappings.clear();
        for (entry, (shared, own)) in control.modules.iter().zip(&mut self.entries).enumerate() {
            let generation = shared.generation.load(Acquire);
            if own.is_none() && generation > 0 {
                *own = files.get(shared.id.load(Relaxed)).map(|file| {
                    let refusal = shared.refusal.load(Relaxed);
                    let refusal = Refusal::ALL.into_iter().find(|&it| it as u32 == refusal);
                    let first = shared.first_slot.load(Relaxed);
                    let has_slots = refusal != Some(Refusal::TooManyFunctions);
                    let end = first.saturating_add(file.module.slots() * u32::from(has_slots));
                    Loaded { file, refusal, bias: 0, slots: first..end }
                });
                if let Some(loaded) = own {
                    on_new(control, loaded);
                    self.first_slots.extend(loaded.slots.clone().next().map(|it| (it, entry)));
                }
            }
            let Some(loaded) = own.as_mut().filter(|_| generation % 2 == 1) else { continue };
            loaded.bias = shared.bias.load(Relaxed);
            let (module, stubs) = (&loaded.file.module, shared.code.load(Relaxed));
            let [start, end] =
                [module.span().start, module.span().end].map(|it| it.wrapping_add(loaded.bias));
            self.mappings.push(Mapping { range: start..end, entry, is_stubs: false });
            if loaded.refusal.is_none() && module.code_bytes() > 0 {
                let range = stubs..stubs.saturating_add(module.code_bytes().into());
                self.mappings.push(Mapping { range, entry, is_stubs: true });
            }
        }
        self.mappings.sort_unstable_by_key(|mapping| mapping.range.start);
        self.first_slots.sort_unstable();
    }

    pub fn loaded(&self) -> impl Iterator<Item = &Loaded> {
        self.entries.iter().flatten()
    }

    pub fn place(&self, address: u64) -> Place<'_> {
        let before = self.mappings.partition_point(|mapping| mapping.range.start <= address);
        let mapping = self.mappings[..before].last().filter(|it| it.range.contains(&address));
        if let Some(mapping) = mapping
            && let Some(loaded) = &self.entries[mapping.entry]
        {
            return match mapping.is_stubs {
                true => Place::Stub(loaded, (address - mapping.range.start) as u32),
                false => Place::File(loaded, address.wrapping_sub(loaded.bias)),
            };
        }
        let control = self.control();
        let site = address.wrapping_sub(control.thunks.load(Relaxed)) / THUNK_BYTES as u64;
        let runtime = control.runtime_start.load(Relaxed)..control.runtime_end.load(Relaxed);
        match () {
            () if site < control.sites.len() as u64 => Place::Thunk { site: site as u32 },
            () if runtime.contains(&address) => Place::Runtime,
            () => Place::Unknown,
        }
    }

    fn name_bytes(&self, name: u32) -> Option<Vec<u8>> {
        Some(self.control().names.get(name)?.iter().map(|it| it.load(Relaxed)).collect())
    }

    /// The fields of a name. Those that it lacks are empty.
    pub fn name<const N: usize>(&self, name: u32) -> Option<[String; N]> {
        let text = self.name_bytes(name)?;
        let mut fields = text.split(|&byte| byte == 0);
        Some([(); N].map(|()| String::from_utf8_lossy(fields.next().unwrap_or_default()).into()))
    }

    pub fn derived(&self, name: u32) -> Option<Derived> {
        let text = self.control().names.get(name)?.as_chunks();
        let ([word], []) = text else { return None };
        Derived::decode(word.each_ref().map(|byte| byte.load(Relaxed)))
    }

    pub fn named_region(&mut self, catalog: &mut Catalog, number: u32) -> Option<RegionIndex> {
        if let Some(&(region, _)) = self.named.get(&number) {
            return Some(region);
        }
        if let Some(construct) = Construct::of_name(&self.name_bytes(number)?) {
            let loaded = self.entries.get(usize::from(construct.module))?.as_ref();
            let region = openmp::define(catalog, construct, loaded.map(|it| &*it.file))?;
            self.named.insert(number, (region, catalog.id(region)));
            return Some(region);
        }
        let named = match self.derived(number) {
            Some(Derived::Part { task }) => task.into(),
            _ => number,
        };
        let [name, group, _, file, line] = self.name(named)?;
        let source = line.parse().ok().map(|line| Source { file, line });
        let id = RegionId::of_name(&name, &group);
        let region = catalog.named_region(id, || Region {
            name,
            group,
            counted: true,
            source,
            ..Region::default()
        });
        self.named.insert(number, (region, id));
        Some(region)
    }

    /// The slots of the named regions so far.
    pub fn named_slots(&self) -> impl Iterator<Item = (u32, RegionId)> {
        self.named.iter().map(|(&slot, &(_, id))| (slot, id))
    }

    pub fn region_of_slot(&mut self, catalog: &mut Catalog, slot: u32) -> Option<RegionIndex> {
        if slot < FIRST_FUNCTION_SLOT {
            return self.named_region(catalog, slot);
        }
        let before = self.first_slots.partition_point(|&(first, _)| first <= slot);
        let loaded = self.entries[self.first_slots[..before].last()?.1].as_ref()?;
        let Loaded { file, slots, .. } = loaded;
        (slot < slots.end)
            .then(|| file.region(catalog, file.module.slot_region(slot - slots.start)))
    }

    pub fn return_address(&self, site: u32) -> u64 {
        self.control().sites[site as usize].return_address.load(Relaxed)
    }

    #[inline]
    pub fn call(&mut self, catalog: &mut Catalog, site: u32) -> Option<Call> {
        self.calls.get(site as usize).copied().flatten().or_else(|| self.learn_call(catalog, site))
    }

    /// Their callers depend on the filter.
    pub fn forget_calls(&mut self) {
        self.calls.clear();
    }

    #[cold]
    fn learn_call(&mut self, catalog: &mut Catalog, site: u32) -> Option<Call> {
        let info = SiteInfo::unpack(self.control().sites.get(site as usize)?.info.load(Relaxed));
        let region = self.region_of_slot(catalog, info.slot)?;
        // A return address may be the first byte after its function.
        let caller = (self.entries.get(info.module as usize).and_then(Option::as_ref))
            .and_then(|from| from.file.region_at(catalog, u64::from(info.address).checked_sub(1)?));
        let caller = caller.filter(|&caller| {
            let verdict = self.verdict(catalog, caller);
            !verdict.is_excluded() && !verdict.depends_on_depth()
        });
        self.calls.resize(self.calls.len().max(site as usize + 1), None);
        self.calls[site as usize] = Some(Call { site, region, caller });
        self.calls[site as usize]
    }
}

impl Loaded {
    /// The slots that count, each with its region.
    pub fn slots(&self) -> impl Iterator<Item = (u32, RegionId)> {
        let module = &self.file.module;
        (self.slots.clone().zip(0..))
            .map(|(slot, own)| (slot, module.region_id(module.slot_region(own))))
    }
}
