//! Decodes CUPTI's activity records.
//!
//! Each version of CUPTI writes its own newest structs, which only add fields at the end. They are
//! read field by field, since a newer library has values that these bindings' enums lack.

use std::mem::offset_of;

use cudarc::cupti::sys::{
    CUpti_ActivityKernel9 as Kernel, CUpti_ActivityMemcpy5 as Copy,
    CUpti_ActivityMemcpyPtoP4 as PeerCopy, CUpti_ActivityMemory3 as Memory,
    CUpti_ActivityMemoryKind as MemoryKind, CUpti_ActivityMemoryOperationType as MemoryOperation,
    CUpti_ActivityMemset4 as Fill, CUpti_ActivitySynchronization as Synchronization,
};
use vtop_abi::gpu::{KERNEL_NAME_WORD, KERNEL_START_WORD, RECORD_WORDS, kind};
use vtop_shared::profile::gpu::Shape;

const _: () = assert!(offset_of!(Kernel, name) == KERNEL_NAME_WORD * 8);
const _: () = assert!(offset_of!(Kernel, start) == KERNEL_START_WORD * 8);

pub enum Record {
    Clock {
        cupti_ns: u64,
        ticks: u64,
        flushed_ticks: Option<u64>,
    },
    Work(Work),
    /// With its time.
    Memory(u64, MemoryChange),
    Synchronized {
        context: u32,
        end: u64,
    },
}

pub enum MemoryChange {
    Allocated { device: u32, address: u64, bytes: u64 },
    Freed { address: u64 },
}

/// Its times are CUPTI's.
pub struct Work {
    pub what: What,
    pub start: u64,
    pub end: u64,
    pub device: u32,
    pub context: u32,
    pub stream: u32,
    pub correlation: u32,
    pub is_graph_node: bool,
    pub bytes: u64,
    pub shape: Option<Shape>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum What {
    /// With the number of its name.
    Kernel(u32),
    Copy {
        direction: u8,
        is_pageable: bool,
    },
    Fill,
}

impl What {
    /// For all but a kernel.
    pub fn name(self) -> String {
        /// By `CUpti_ActivityMemcpyKind`.
        const DIRECTIONS: [&str; 11] = [
            "", " HtoD", " DtoH", " HtoA", " AtoH", " AtoA", " AtoD", " DtoA", " DtoD", " HtoH",
            " PtoP",
        ];
        let Self::Copy { direction, is_pageable } = self else { return "memset".into() };
        let direction = DIRECTIONS.get(usize::from(direction)).copied().unwrap_or_default();
        format!("memcpy{direction}{}", if is_pageable { " pageable" } else { "" })
    }
}

pub fn decode(words: &[u64; RECORD_WORDS]) -> Option<Record> {
    let bytes: &[u8] = bytemuck::cast_slice(words);
    macro_rules! field {
        ($record:ty, $field:ident as $type:ty) => {
            bytemuck::pod_read_unaligned::<$type>(
                &bytes[offset_of!($record, $field)..][..size_of::<$type>()],
            )
        };
    }
    macro_rules! work {
        ($record:ty, $what:expr, $bytes:expr, $shape:expr) => {
            Record::Work(Work {
                what: $what,
                start: field!($record, start as u64),
                end: field!($record, end as u64),
                device: field!($record, deviceId as u32),
                context: field!($record, contextId as u32),
                stream: field!($record, streamId as u32),
                correlation: field!($record, correlationId as u32),
                is_graph_node: field!($record, graphId as u32) != 0,
                bytes: $bytes,
                shape: $shape,
            })
        };
    }
    macro_rules! copy {
        ($record:ty) => {{
            let sides = [field!($record, srcKind as u8), field!($record, dstKind as u8)];
            let is_pageable =
                sides.contains(&(MemoryKind::CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE as u8));
            let what = What::Copy { direction: field!($record, copyKind as u8), is_pageable };
            work!($record, what, field!($record, bytes as u64), None)
        }};
    }
    Some(match words[0] as u32 {
        own @ (kind::CLOCK | kind::FLUSHED) => Record::Clock {
            cupti_ns: words[1],
            ticks: words[2],
            flushed_ticks: (own == kind::FLUSHED).then_some(words[3]),
        },
        kind::CONCURRENT_KERNEL => {
            let shared = [
                field!(Kernel, staticSharedMemory as u32),
                field!(Kernel, dynamicSharedMemory as u32),
            ];
            let shape = Shape {
                grid: field!(Kernel, gridX as [u32; 3]),
                block: field!(Kernel, blockX as [u32; 3]),
                registers: field!(Kernel, registersPerThread as u16).into(),
                shared_bytes: shared[0].saturating_add(shared[1]),
            };
            work!(Kernel, What::Kernel(field!(Kernel, name as u32)), 0, Some(shape))
        }
        kind::MEMCPY => copy!(Copy),
        kind::MEMCPY2 => copy!(PeerCopy),
        kind::MEMSET => work!(Fill, What::Fill, field!(Fill, bytes as u64), None),
        kind::MEMORY2 => {
            let on_host = [
                MemoryKind::CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE,
                MemoryKind::CUPTI_ACTIVITY_MEMORY_KIND_PINNED,
            ];
            let address = field!(Memory, address as u64);
            let change = match field!(Memory, memoryOperationType as u32) {
                _ if on_host.map(|it| it as u32).contains(&field!(Memory, memoryKind as u32)) => {
                    return None;
                }
                it if it
                    == MemoryOperation::CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION as u32 =>
                {
                    let (device, bytes) =
                        (field!(Memory, deviceId as u32), field!(Memory, bytes as u64));
                    MemoryChange::Allocated { device, address, bytes }
                }
                _ => MemoryChange::Freed { address },
            };
            Record::Memory(field!(Memory, timestamp as u64), change)
        }
        kind::SYNCHRONIZATION => Record::Synchronized {
            context: field!(Synchronization, contextId as u32),
            end: field!(Synchronization, end as u64),
        },
        _ => return None,
    })
}
