//! A Java virtual machine's code, as its agent tells of it, and the methods that a frame stands for.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustc_hash::FxHashMap;
use vtop_abi::java::{COUNTER, GROUP, Layout, Stretch, about, method_name};
use vtop_shared::aggregator::{Catalog, RegionIndex};
use vtop_shared::filter::Subject;
use vtop_shared::ids::RegionId;
use vtop_shared::profile::Region;

use super::ledger::Ledger;
use super::space::Space;
use crate::arch::JAVA_METHOD_BELOW_FRAME;
use crate::perf::StackCopy;

/// A class may be unloaded, and another method take the place of its own. So an address is trusted
/// for only this many frames.
const FRAMES_PER_READING: u32 = 20_000;
/// Linux keeps this much of a thread's name.
const SHORT_NAME_BYTES: usize = 15;
/// The threads that start before the agent, or that JVMTI hides.
const OWN_THREADS: [&str; 8] = [
    "Reference Handler",
    "Signal Dispatcher",
    "Notification Thread",
    "Monitor Deflation Thread",
    "VM Periodic Task Thread",
    "C1 CompilerThread",
    "C2 CompilerThread",
    "StringDedupThread",
];

type MethodId = u64;

struct Code {
    end: u64,
    /// Each method with the index of the one that it is inlined into. The first is the code's own.
    methods: Vec<(MethodId, Option<u32>)>,
    /// The end of each stretch as an offset, in order, and the index of its innermost method.
    stretches: Vec<(u32, u32)>,
}

impl Code {
    fn inlined_from(&self, innermost: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(innermost), |&inner| self.methods[inner as usize].1)
    }

    fn add_stretches(&mut self, mut words: impl Iterator<Item = u64>) {
        while let Some(Stretch { end_offset, kept, added }) = words.next().map(bytemuck::cast) {
            let before = self.stretches.last().map_or(0, |&(_, innermost)| innermost);
            let mut outer = Vec::from_iter(self.inlined_from(before))
                .into_iter()
                .rev()
                .take(kept.into())
                .next_back();
            for method in words.by_ref().take(added.into()) {
                self.methods.push((method, outer));
                outer = Some(self.methods.len() as u32 - 1);
            }
            self.stretches.push((end_offset, outer.unwrap_or(0)));
        }
    }
}

#[derive(Default)]
pub struct Jvm {
    layout: Layout,
    memory: Option<File>,
    interpreter: Range<u64>,
    /// By its start.
    code: BTreeMap<u64, Code>,
    names: FxHashMap<MethodId, String>,
    /// By the address of the method.
    interpreted: FxHashMap<u64, Option<RegionIndex>>,
    interpreted_frames: u32,
}

pub fn apply(
    about: u64,
    mut words: impl Iterator<Item = u64>,
    pid: u32,
    space: &mut Space,
    ledger: &mut Ledger,
) -> Option<()> {
    let jvm = space.jvm.get_or_insert_default();
    let first = words.next()?;
    match about {
        about::LAYOUT => {
            let words: Vec<_> = [first].into_iter().chain(words).collect();
            jvm.layout = bytemuck::try_pod_read_unaligned(bytemuck::cast_slice(&words)).ok()?;
            jvm.memory = ledger.files.java.take_memory(pid);
        }
        about::INTERPRETER => jvm.interpreter = first..words.next()?,
        about::METHOD => {
            let text: Vec<_> =
                words.flat_map(u64::to_ne_bytes).take_while(|&byte| byte != 0).collect();
            jvm.names.insert(first, String::from_utf8_lossy(&text).into());
        }
        about::CODE => {
            let (end, method) = (words.next()?, words.next()?);
            // The news of its unloading can come after that of the code in its place.
            while let Some((&old, _)) =
                jvm.code.range(..end).next_back().filter(|it| it.1.end > first)
            {
                jvm.code.remove(&old);
            }
            jvm.code
                .insert(first, Code { end, methods: vec![(method, None)], stretches: Vec::new() });
        }
        about::STRETCHES => jvm.code.get_mut(&first)?.add_stretches(words),
        about::UNLOADED => {
            let method = words.next()?;
            jvm.code.get(&first).filter(|code| code.methods[0].0 == method)?;
            jvm.code.remove(&first);
        }
        about::COUNTED => {
            let (catalog, rules) = (&mut ledger.aggregator.catalog, &ledger.first_rules);
            let region = space.named_region(catalog, first as u32)?;
            let subject = Subject { region: catalog.definition(region), symbol: "" };
            rules.filter.verdict(None, subject, &mut rules.matches());
        }
        _ => {}
    }
    Some(())
}

fn region(catalog: &mut Catalog, name: &str) -> Option<RegionIndex> {
    let describe =
        || (Region { name: name.into(), group: GROUP.into(), ..Region::default() }, false);
    (name != COUNTER).then(|| catalog.region(RegionId::of_name(name, GROUP), describe))
}

/// The whole name of one of the machine's own threads.
pub fn complete_name(name: &mut String) {
    if name.len() == SHORT_NAME_BYTES
        && let Some(&whole) = OWN_THREADS.iter().find(|whole| whole.starts_with(&**name))
    {
        *name = whole.into();
    }
}

impl Jvm {
    /// Innermost first. `address` lies within the frame's instruction, and `frame` is its frame pointer.
    pub fn methods_at(
        &mut self,
        catalog: &mut Catalog,
        address: u64,
        frame: u64,
        stack: &StackCopy,
    ) -> Vec<RegionIndex> {
        if self.interpreter.contains(&address) {
            let method = stack.word_at(frame.wrapping_sub(JAVA_METHOD_BELOW_FRAME));
            return method
                .and_then(|method| self.interpreted(catalog, method))
                .into_iter()
                .collect();
        }
        let Some((start, code)) =
            self.code.range(..=address).next_back().filter(|it| address < it.1.end)
        else {
            return Vec::new();
        };
        let stretch = code.stretches.partition_point(|&(end, _)| u64::from(end) <= address - start);
        let innermost = code.stretches.get(stretch).map_or(0, |&(_, innermost)| innermost);
        let names = code
            .inlined_from(innermost)
            .filter_map(|it| self.names.get(&code.methods[it as usize].0));
        names.filter_map(|name| region(catalog, name)).collect()
    }

    fn interpreted(&mut self, catalog: &mut Catalog, method: u64) -> Option<RegionIndex> {
        self.interpreted_frames = (self.interpreted_frames + 1) % FRAMES_PER_READING;
        if self.interpreted_frames == 0 {
            self.interpreted.clear();
        }
        if let Some(&known) = self.interpreted.get(&method) {
            return known;
        }
        let found = self.read_name(method);
        *self.interpreted.entry(method).or_insert(found.and_then(|name| region(catalog, &name)))
    }

    /// A frame that is still being made holds anything, so `method` may be none.
    fn read_name(&self, method: u64) -> Option<String> {
        let (memory, layout) = (self.memory.as_ref()?, &self.layout);
        let number = |base: u64, offset: u64, bytes: usize| {
            let mut number = [0; size_of::<u64>()];
            memory.read_exact_at(&mut number[..bytes], base.wrapping_add(offset)).ok()?;
            Some(u64::from_le_bytes(number))
        };
        let word = |base, offset| number(base, offset, size_of::<u64>());
        let short = |base, offset| number(base, offset, size_of::<u16>());
        let text = |symbol: u64| {
            let mut text = vec![0; short(symbol, layout.symbol_length)? as usize];
            memory
                .read_exact_at(&mut text, symbol.wrapping_add(layout.symbol_text))
                .ok()
                .map(|()| text)
        };
        let body = word(method, layout.method_body).filter(|_| layout.pool_entries > 0)?;
        let pool = word(body, layout.body_pool)?;
        let class = word(pool, layout.pool_class)
            .filter(|&it| word(it, layout.class_pool) == Some(pool))?;
        let entry = short(body, layout.body_name_index)? * size_of::<u64>() as u64;
        let (class, name) = (
            text(word(class, layout.class_name)?)?,
            text(word(pool, layout.pool_entries.wrapping_add(entry))?)?,
        );
        Some(String::from_utf8_lossy(&Vec::from_iter(method_name(&class, &name))).into())
    }
}
