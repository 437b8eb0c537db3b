//! Unwind data for stubs and islands, made when the program's unwinder asks for it.
//!
//! Only a signal can interrupt a thread there, so this is rare, and runs in a handler. The answer
//! describes the one instruction, as a signal frame above the original instruction.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod processor;

use core::ffi::{c_int, c_void};
use core::mem::offset_of;

use vtop_abi::hook::Hook;

use self::processor::{RETURN_COLUMN, STACK_POINTER, thread_description};
use crate::{hooks, loader, modules};

/// An instruction of a module, and how much more than there is on the stack.
pub struct Place {
    pub address: u64,
    pub pushed_bytes: u8,
}

/// The start of glibc's `struct dl_find_object`.
#[repr(C)]
pub struct Found {
    _module: [u64; 4],
    eh_frame_header: *const c_void,
}

/// Stands in for `_dl_find_object`.
pub unsafe extern "C" fn find_object(address: u64, found: *mut Found) -> c_int {
    // SAFETY: this is the type of `_dl_find_object`.
    let original: extern "C" fn(u64, *mut Found) -> c_int =
        unsafe { hooks::original(Hook::FindObject) };
    let result = original(address, found);
    let place = match result {
        0 if loader::own_code().contains(&address) => None,
        0 => modules::find_island(address),
        _ => modules::find_stub(address).filter(|place| original(place.address, found) == 0),
    };
    let Some(place) = place else { return result };
    // The unwinder is done with one frame's description before it asks for the next. A handler that
    // interrupts it in between walks the same stack, and leaves the same bytes.
    let description = thread_description();
    // SAFETY: the first is this thread's own, and the second has just been filled in.
    unsafe {
        description.write(Description::new(description as u64, address, &place));
        (*found).eh_frame_header = description.cast();
    }
    0
}

/// An `.eh_frame_hdr`, and an `.eh_frame` of one CIE and one FDE.
#[repr(C, packed)]
struct Description {
    encodings: [u8; 4],
    frames: u64,
    count: u32,
    /// The first address of the FDE, and its own.
    table: [u64; 2],

    cie: [u32; 2],
    cie_fields: [u8; 8],

    fde: [u32; 2],
    code: [u64; 2],
    augmentation_bytes: u8,
    rules: Rules,
    end: u32,
}

impl Description {
    /// `at` is where it will be stored.
    fn new(at: u64, address: u64, place: &Place) -> Self {
        const UDATA4: u8 = 3;
        const UDATA8: u8 = 4;
        const CIE: u32 = offset_of!(Description, cie) as u32;
        const FDE: u32 = offset_of!(Description, fde) as u32;
        const END: u32 = offset_of!(Description, end) as u32;
        // LLVM's unwinder applies no rule at an FDE's first byte.
        let start = address - 1;
        Self {
            encodings: [1, UDATA8, UDATA4, UDATA8],
            frames: at + u64::from(CIE),
            count: 1,
            table: [start, at + u64::from(FDE)],
            cie: [FDE - CIE - 4, 0],
            // The version, a signal frame, and factors of 1 for code and -1 for data.
            cie_fields: [1, b'z', b'S', 0, 1, 0x7f, RETURN_COLUMN, 0],
            fde: [END - FDE - 4, FDE + 4 - CIE],
            code: [start, 2],
            augmentation_bytes: 0,
            rules: Rules::leading_to(place),
            end: 0,
        }
    }
}

#[repr(C)]
struct Rules {
    frame: [u8; 3],
    stack: [u8; 5],
    instruction: [u8; 4],
    address: [u8; 8],
    padding: [u8; 3],
}

impl Rules {
    fn leading_to(place: &Place) -> Self {
        /// libgcc tells frames apart by their CFA, so this one's must be that of no other.
        const CFA_SKEW: u8 = 2;
        const NOP: u8 = 0;
        const DEF_CFA: u8 = 0x0c;
        const VAL_EXPRESSION: u8 = 0x16;
        const OP_CONST8U: u8 = 0x0e;
        const OP_BREG: u8 = 0x70 + STACK_POINTER;
        Self {
            frame: [DEF_CFA, STACK_POINTER, place.pushed_bytes + CFA_SKEW],
            // LLVM's unwinder aborts on `DW_CFA_val_offset`.
            stack: [VAL_EXPRESSION, STACK_POINTER, 2, OP_BREG, place.pushed_bytes],
            instruction: [VAL_EXPRESSION, RETURN_COLUMN, 9, OP_CONST8U],
            address: place.address.to_le_bytes(),
            padding: [NOP; _],
        }
    }
}
