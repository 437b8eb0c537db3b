//! Loads the plugins that the collector names, and asks them for their metrics.

use core::ffi::{CStr, c_char, c_int};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use vtop_abi::message::MAX_TEXT_BYTES;
use vtop_abi::user::Verb;

use super::interface::{self, Functions, Info, MetricInfo, Properties};
use crate::clock;
use crate::libraries::Library;
use crate::memory::{SetAtStart, Text};
use crate::names::Name;
use crate::user::asking::{ask, text_of};
use crate::user::counters;

pub const MAX_METRICS: usize = 256;
const MAX_PLUGINS: usize = 32;

#[derive(Clone, Copy)]
pub struct Metric {
    pub functions: &'static Functions,
    /// The plugin's own string, which it may tell by its address.
    pub label: *mut c_char,
    pub counter: Name,
    pub properties: Properties,
    /// Its growth is shared out among threads and regions.
    pub is_sum: bool,
}

// SAFETY: nothing writes to the label.
unsafe impl Sync for Metric {}

static PLUGINS: [SetAtStart<Option<Functions>>; MAX_PLUGINS] = [const { SetAtStart::new(None) }; _];
static METRICS: [SetAtStart<Option<Metric>>; MAX_METRICS] = [const { SetAtStart::new(None) }; _];
/// The plugins' lists are not freed, as some are static. A leak checker finds them here.
static LISTS: [AtomicPtr<MetricInfo>; MAX_METRICS] = [const { AtomicPtr::new(0 as _) }; _];
static ERRNO: SetAtStart<Option<extern "C" fn() -> *mut c_int>> = SetAtStart::new(None);

pub fn metrics() -> impl Iterator<Item = &'static Metric> {
    METRICS.iter().map_while(|metric| metric.get().as_ref())
}

pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: it is this thread's `errno`.
    let saved = ERRNO.get().map(|locate| locate()).map(|errno| (errno, unsafe { errno.read() }));
    let result = work();
    // SAFETY: as above.
    saved.inspect(|&(errno, value)| unsafe { errno.write(value) });
    result
}

/// Joins as much of `parts` as fits into a notice.
pub fn tell(parts: &[&[u8]]) {
    let mut text = Text::<MAX_TEXT_BYTES>::new();
    parts.iter().copied().flatten().try_for_each(|&byte| text.push(&[byte]));
    ask(Verb::Tell, 0, text.as_bytes());
}

/// Returns whether any has started.
pub fn load_all() -> bool {
    let Some(answer) = ask(Verb::Plugins, 0, &[]) else { return false };
    // SAFETY: this is its type, and no plugin runs yet.
    unsafe { ERRNO.set(|errno| *errno = Library::GLOBAL.find(c"__errno_location")) };
    let entries = text_of(&answer).to_bytes().split(|&byte| byte == b':').filter_map(|entry| {
        let (plugin, rest) =
            entry.split_at_checked(entry.iter().position(|&byte| byte == b'_')?)?;
        Some((plugin, rest.get(1..)?))
    });
    keeping_errno(|| {
        for (at, (plugin, _)) in entries.clone().enumerate() {
            let own = |(other, _): &(&[u8], _)| *other == plugin;
            if !entries.clone().take(at).any(|it| own(&it))
                && let Some(functions) = load(plugin)
            {
                entries.clone().filter(own).for_each(|(_, wanted)| add(plugin, functions, wanted));
            }
        }
    });
    PLUGINS[0].get().is_some()
}

fn load(plugin: &[u8]) -> Option<&'static Functions> {
    extern "C" fn now() -> u64 {
        clock::now().unwrap_or_default()
    }
    let fail = |cause: &[u8]| {
        tell(&[b"The plugin ", plugin, b" is not used: ", cause, b"."]);
        None
    };
    let Some(place) = PLUGINS.iter().find(|place| place.get().is_none()) else {
        return fail(b"there are more than 32");
    };
    let mut file = Text::<256>::new();
    if [b"lib", plugin, b".so"].into_iter().try_for_each(|part| file.push(part)).is_none() {
        return fail(b"its name is too long");
    }
    let library = match Library::open_or_explain(file.as_c_str()) {
        Ok(library) => library,
        Err(cause) => return fail(cause.to_bytes()),
    };
    // SAFETY: this is its type.
    let Some(get_info) = (unsafe { library.find::<extern "C" fn() -> Info>(c"get_info") }) else {
        return fail(b"it has no get_info");
    };
    let functions = get_info().functions;
    if let Some(flaw) = functions.flaw() {
        return fail(flaw.as_bytes());
    }
    if functions.scope > interface::PER_PROCESS {
        ask(Verb::Elect, (functions.scope != interface::PER_HOST).into(), plugin)?;
    }
    functions.set_clock.inspect(|set_clock| set_clock(now));
    if functions.init?() != 0 {
        return fail(b"its init has failed");
    }
    // SAFETY: no other thread looks before the plugins run.
    unsafe { place.set(|place| *place = Some(functions)) };
    place.get().as_ref()
}

fn add(plugin: &[u8], functions: &'static Functions, wanted: &[u8]) {
    let complain = |what: &[u8]| tell(&[b"The plugin ", plugin, what, wanted, b"."]);
    let mut argument = Text::<MAX_TEXT_BYTES>::new();
    let list = (argument.push(wanted).and(functions.get_event_info))
        .map_or(core::ptr::null(), |expand| expand(argument.as_mut_ptr()));
    LISTS.iter().find(|it| it.load(Relaxed).is_null()).inspect(|it| it.store(list as _, Relaxed));
    // SAFETY: it is null, or a list that ends with a null name.
    let listed = (0..).map_while(|at| unsafe { list.as_ref().and(list.wrapping_add(at).as_ref()) });
    let mut listed = listed.take_while(|info| !info.name.is_null()).peekable();
    if listed.peek().is_none() {
        return complain(b" has no metric ");
    }
    for &MetricInfo { name: label, unit, properties } in listed {
        let Some(place) = METRICS.iter().find(|place| place.get().is_none()) else {
            return complain(b" would pass the limit of 256 metrics with ");
        };
        // SAFETY: each is null or a C string.
        let [name, unit] = [label.cast_const(), unit]
            .map(|text| unsafe { text.as_ref().map_or(c"", |_| CStr::from_ptr(text)).to_bytes() });
        let is_sum = properties.is_count() && functions.kind == interface::SYNCHRONOUS;
        let counter = counters::define(name, unit, plugin, is_sum);
        // Two patterns may match one metric.
        if let Some(counter) = counter.filter(|&new| metrics().all(|it| it.counter != new)) {
            let metric = Metric { functions, label, counter, properties, is_sum };
            // SAFETY: as in `load`.
            unsafe { place.set(|place| *place = Some(metric)) };
        }
    }
}

/// They stay loaded, since a thread of theirs may still run.
pub fn finalize_all() {
    PLUGINS.iter().filter_map(|plugin| plugin.get().as_ref()?.finalize).for_each(|it| it());
}
