//! For tests: applies a plan to a copy of its module.

use object::{Object, ObjectSegment};
use vtop_abi::plan::{Placement, Plan};

use crate::module::{Module, StubOrigin};

/// A module at bias 0, with its plan's code right after it.
pub struct Patched<'a> {
    pub(super) module: &'a Module,
    pub(super) original: Vec<u8>,
    pub(super) image: Vec<u8>,
    pub(super) code_address: u64,
}

impl<'a> Patched<'a> {
    /// Panics unless the edits are apart, in the text, and expect what the file has.
    pub fn new(module: &'a Module, file: &[u8]) -> Self {
        let plan = Plan::parse(module.plan()).unwrap();
        let code_address = plan.span.end.next_multiple_of(4096);
        let mut original = vec![0; code_address as usize];
        for segment in object::File::parse(file).unwrap().segments() {
            let data = segment.data().unwrap();
            original[segment.address() as usize..][..data.len()].copy_from_slice(data);
        }
        let placement =
            Placement { bias: 0, code_address, first_slot_offset: 0, thread_pointer_offset: 0 };
        let mut image = [&original, plan.code].concat();
        placement.link_code(&mut image[code_address as usize..], plan.fixups).unwrap();
        let mut last_end = 0;
        for edit in plan.edits {
            let bytes = usize::from(edit.bytes);
            let (start, end) = (edit.address, edit.address + bytes as u64);
            assert!(last_end <= start, "edits overlap at {start:#x}");
            assert!(plan.text.iter().any(|text| text.start <= start && end <= text.end));
            let place = &mut image[start as usize..end as usize];
            assert_eq!(*place, edit.original[..bytes]);
            place.copy_from_slice(&placement.link_edit(edit)[..bytes]);
            last_end = end;
        }
        Self { module, original, image, code_address }
    }

    pub(super) fn origin(&self, address: u64) -> StubOrigin {
        match address.checked_sub(self.code_address) {
            Some(offset) => self.module.stub_origin(offset as u32).unwrap(),
            None => StubOrigin { address: self.module.interrupted_at(address), pushed_bytes: 0 },
        }
    }
}
