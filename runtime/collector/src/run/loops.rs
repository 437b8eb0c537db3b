//! Gives the time of a sample to the loops that its frames stand in.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use vtop_shared::ids::RegionId;
use vtop_shared::profile::{LOOP_GROUP, Profile, Region, Thread};

use crate::files::ProgramFile;
use crate::module::loops::{Loop, Nest};

/// Where a frame of a sample stands, as an address in a file.
pub type Spot = (Arc<ProgramFile>, u64);

#[derive(Default)]
pub struct Loops {
    /// By the function and the start of its piece. Only those that samples have met are decoded.
    nests: FxHashMap<(RegionId, u64), Nest>,
    defined: FxHashSet<RegionId>,
}

impl Loops {
    pub fn charge(
        &mut self,
        spots: &[Spot],
        weight_ns: u64,
        thread: &mut Thread,
        next: &mut Profile,
    ) {
        let mut keys = Vec::new();
        for (file, address) in spots {
            let Some((function, piece)) = file.module.piece_at(*address) else { continue };
            let function = file.module.region_id(function);
            let nest = self
                .nests
                .entry((function, piece.start))
                .or_insert_with(|| file.module.loops_in(piece));
            let id = |index: usize| function.of_loop(nest.loops[index].header);
            for index in nest.around(*address) {
                if self.defined.insert(id(index)) {
                    define(file, id(index), &nest.loops[index], next);
                }
                keys.push((nest.loops[index].outer.map_or(function, id), id(index)));
            }
        }
        // A recursive function is in its loop only once.
        keys.sort_unstable();
        keys.dedup();
        for key in keys {
            *thread.loops.entry(key).or_default() += weight_ns;
        }
    }
}

fn define(file: &ProgramFile, id: RegionId, found: &Loop, next: &mut Profile) {
    let (module, instructions) = (Arc::clone(&file.module), found.instructions.clone());
    let [first, last] =
        [instructions.first(), instructions.last()].map(|it| *it.unwrap_or(&found.header));
    let region = Region {
        name: format!("loop @{}+{first:#x}-{last:#x}", module.file_name()),
        module: module.file_name().into(),
        group: LOOP_GROUP.into(),
        offset: found.header,
        ..Region::default()
    };
    next.regions.insert(id, region.clone());
    file.locator.redefine(id, move || {
        let (source, last_line) = module.source_of_loop(&instructions)?;
        let to = if last_line > source.line { format!("-{last_line}") } else { String::new() };
        Some(Region { name: format!("loop @{source}{to}"), source: Some(source), ..region })
    });
}
