//! The functions of glibc that are counted, and those of any module that get a wrapper.

use rustc_hash::FxHashMap;
use vtop_abi::wrapper::Wrapper::{self, *};

use super::memory::Memory;
use super::survey::{Kind, Reach, Survey};
use super::{Action, Request};
use crate::arch;
use crate::module::functions::{Function, index_at};
use crate::module::symbols::Symbols;

/// A wrapper, the name of its peer, and the functions that get it.
type Family = (Wrapper, &'static str, &'static [&'static str]);

/// Each page of glibc with a patch slows every start, so functions that lead to these are left out.
#[rustfmt::skip]
const COUNTED_IN_GLIBC: &[&str] = &[
    "pthread_mutex_trylock", "pthread_rwlock_tryrdlock", "pthread_rwlock_trywrlock", "sem_trywait",
    "pthread_join", "nanosleep", "clock_nanosleep",
    "poll", "ppoll", "select", "pselect", "epoll_wait", "epoll_pwait", "epoll_pwait2",
    "open", "openat", "accept", "accept4", "connect", "recvmmsg", "sendmmsg",
];

#[rustfmt::skip]
const WRAPPED_IN_GLIBC: &[Family] = &[
    (Malloc, "", &["malloc", "valloc", "pvalloc"]),
    (Calloc, "", &["calloc"]),
    (Memalign, "", &["memalign", "aligned_alloc"]),
    (PosixMemalign, "", &["posix_memalign"]),
    (Realloc, "malloc", &["realloc"]),
    (Free, "", &["free"]),
    (LockMutex, "pthread_mutex_trylock", &["pthread_mutex_lock"]),
    (TimedLockMutex, "", &["pthread_mutex_timedlock", "pthread_mutex_clocklock"]),
    (LockRw, "pthread_rwlock_tryrdlock", &["pthread_rwlock_rdlock"]),
    (LockRw, "pthread_rwlock_trywrlock", &["pthread_rwlock_wrlock"]),
    (TimedLockRw, "", &[
        "pthread_rwlock_timedrdlock", "pthread_rwlock_timedwrlock",
        "pthread_rwlock_clockrdlock", "pthread_rwlock_clockwrlock",
    ]),
    (WaitCondition, "", &["pthread_cond_wait", "pthread_cond_timedwait", "pthread_cond_clockwait"]),
    (WaitBarrier, "", &["pthread_barrier_wait"]),
    (WaitSemaphore, "", &["sem_wait", "sem_timedwait", "sem_clockwait"]),
    (UnlockMutex, "", &["pthread_mutex_unlock"]),
    (Release, "", &[
        "pthread_rwlock_unlock", "pthread_cond_signal", "pthread_cond_broadcast", "sem_post",
    ]),
    (Read, "", &[
        "read", "__read_nocancel", "pread", "readv", "preadv", "preadv2", "recv", "recvfrom",
        "recvmsg",
    ]),
    (Write, "", &[
        "write", "__write_nocancel", "pwrite", "writev", "pwritev", "pwritev2", "send", "sendto",
        "sendmsg",
    ]),
    (Sync, "", &["fsync", "fdatasync"]),
    (Sendfile, "", &["sendfile"]),
    (Splice, "", &["splice", "copy_file_range"]),
    (Close, "", &["close", "__close_nocancel"]),
    (DuplicateOnto, "", &["dup2", "dup3"]),
    (CloseMany, "", &["close_range", "closefrom"]),
];

/// With jemalloc's own forms.
#[rustfmt::skip]
const ALLOCATOR: &[(Wrapper, &[&str])] = &[
    (Malloc, &["malloc", "valloc", "pvalloc", "mallocx"]),
    (Calloc, &["calloc"]),
    (Memalign, &["memalign", "aligned_alloc"]),
    (PosixMemalign, &["posix_memalign"]),
    (Realloc, &["realloc", "rallocx"]),
    (Free, &["free", "cfree", "free_sized", "free_aligned_sized", "dallocx", "sdallocx"]),
];
/// A function that tells an allocator, and the one that gives a block's size. It must be safe inside
/// any allocation, which `malloc_usable_size` in general is not: tcmalloc's allocates at first.
const SIZE_FUNCTIONS: [(&str, &str); 3] = [
    ("mallctl", "malloc_usable_size"),
    ("mi_malloc", "mi_usable_size"),
    ("tc_malloc", "_ZN22TCMallocImplementation16GetAllocatedSizeEPKv"),
];

fn exported(functions: &[Function], symbols: &Symbols, name: &str) -> Option<u32> {
    let address = symbols.exported_function(name)?;
    index_at(functions, address)
        .filter(|&at| functions[at].range.start == address)
        .map(|at| at as u32)
}

/// The rest of glibc calls `free` through the PLT, so a direct call is the allocator's own. With one,
/// a thread that ends empties its cache, whose blocks the program has freed already.
pub fn pass_over_inner_frees(functions: &[Function], symbols: &Symbols, survey: &mut Survey) {
    let Some(free) = exported(functions, symbols, "free") else { return };
    let entry = functions[free as usize].range.start;
    let entering = survey.indices_into(&(entry..entry + 1));
    for reference in &mut survey.references[entering] {
        reference.continues_call |= reference.reach == Reach::Long;
    }
}

/// Wrapped functions come before those that are only counted.
pub fn in_glibc(
    functions: &[Function],
    symbols: &Symbols,
    count_only: &[bool],
) -> impl Iterator<Item = Request> {
    let find = move |name: &str| exported(functions, symbols, name);
    let wrapped = WRAPPED_IN_GLIBC.iter().flat_map(move |&(wrapper, peer, names)| {
        names.iter().filter_map(move |name| {
            let (function, peer) = (find(name)?, find(peer));
            let count_only = count_only[function as usize];
            Some(Request { function, action: Action::Wrap { count_only, wrapper, peer } })
        })
    });
    wrapped.chain(COUNTED_IN_GLIBC.iter().filter_map(move |name| find(name)).map(|function| {
        Request { function, action: Action::Count { count_only: count_only[function as usize] } }
    }))
}

/// `Malloc` for the forms of `operator new`, and `Free` for those of `delete`, but for placement.
fn operator(name: &[u8]) -> Option<Wrapper> {
    let (start, rest) = name.split_at_checked(5)?;
    let (wrapper, mut rest) = match start {
        b"_Znwm" | b"_Znam" => (Malloc, rest),
        b"_ZdlP" | b"_ZdaP" => (Free, rest.strip_prefix(b"v")?),
        _ => return None,
    };
    for parameter in [&b"m"[..], b"St11align_val_t", b"RKSt9nothrow_t"] {
        rest = rest.strip_prefix(parameter).unwrap_or(rest);
    }
    rest.is_empty().then_some(wrapper)
}

/// Gives wrappers to the counted functions of an allocator, and to `operator new`.
pub fn wrap_allocator(
    requests: &mut [Request],
    memory: &Memory,
    functions: &[Function],
    symbols: &Symbols,
    survey: &Survey,
) {
    let find = |name: &str| exported(functions, symbols, name);
    let is_allocator = find("malloc").and(find("free")).is_some();
    let mut wrappers = FxHashMap::default();
    for &(wrapper, names) in ALLOCATOR.iter().filter(|_| is_allocator) {
        wrappers.extend(names.iter().filter_map(|name| Some((find(name)?, wrapper))));
    }
    for (function, index) in functions.iter().zip(0..) {
        match function.symbols.iter().find_map(|symbol| operator(symbol.name)) {
            Some(wrapper) if is_allocator => wrappers.insert(index, wrapper),
            Some(Malloc) => wrappers.insert(index, New),
            _ => None,
        };
    }
    // A wrapper changes registers, and with `-fipa-ra` a direct caller may count on some.
    let is_safe = |function: u32| {
        let entry = functions[function as usize].range.start;
        let references = survey.references_into(&(entry..entry + 1));
        references.iter().all(|it| it.kind == Kind::Address)
            || arch::calls_out(memory, functions, function as usize)
    };
    let position = |function| {
        let at = requests.binary_search_by_key(&function, |request| request.function).ok()?;
        let is_timed = matches!(requests[at].action, Action::Count { count_only: false });
        (is_timed && is_safe(function)).then_some(at)
    };
    // All or none: without some of the frees, the live bytes would be wrong.
    let chosen: Option<Vec<_>> =
        wrappers.iter().map(|(&function, &wrapper)| Some((position(function)?, wrapper))).collect();
    let peer = SIZE_FUNCTIONS.iter().find_map(|(mark, size)| find(mark).and(find(size)));
    for (at, wrapper) in chosen.into_iter().flatten() {
        requests[at].action = Action::Wrap { count_only: false, wrapper, peer };
    }
}
