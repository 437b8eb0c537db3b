//! The tables in which HotSpot describes its own structures, for debuggers.

use core::ffi::{CStr, c_char};

use vtop_abi::java::Layout;

use crate::libraries::Library;

/// Entries of one size. The one without the name of a type is the end.
#[derive(Clone, Copy)]
struct Table {
    first: usize,
    stride: usize,
    type_name: usize,
}

#[derive(Clone, Copy)]
pub struct Structures {
    fields: Table,
    field_name: usize,
    field_offset: usize,
    /// That of a static field.
    field_address: usize,
    types: Table,
    type_size: usize,
}

/// Only for addresses that the tables give.
fn word_at(address: usize) -> usize {
    // SAFETY: the tables are constant, and so is what this module reads through them.
    unsafe { (address as *const usize).read_unaligned() }
}

fn is_text_at(address: usize, text: &CStr) -> bool {
    let found = word_at(address) as *const c_char;
    // SAFETY: the tables say that it is a C string.
    !found.is_null() && unsafe { CStr::from_ptr(found) } == text
}

impl Table {
    fn entries_of(self, type_name: &CStr) -> impl Iterator<Item = usize> {
        let all = (0..).map(move |index| self.first + index * self.stride);
        let all = all.take_while(move |entry| word_at(entry + self.type_name) != 0);
        all.filter(move |entry| is_text_at(entry + self.type_name, type_name))
    }
}

impl Structures {
    /// `None` for another machine than HotSpot.
    pub fn of(library: Library) -> Option<Self> {
        // SAFETY: each of these variables is one word.
        let word = |name| Some(*unsafe { library.find::<&usize>(name) }?);
        let table = |first, stride, type_name| {
            Some(Table {
                first: word(first).filter(|&it| it != 0)?,
                stride: word(stride)?,
                type_name: word(type_name)?,
            })
        };
        Some(Self {
            fields: table(
                c"gHotSpotVMStructs",
                c"gHotSpotVMStructEntryArrayStride",
                c"gHotSpotVMStructEntryTypeNameOffset",
            )?,
            field_name: word(c"gHotSpotVMStructEntryFieldNameOffset")?,
            field_offset: word(c"gHotSpotVMStructEntryOffsetOffset")?,
            field_address: word(c"gHotSpotVMStructEntryAddressOffset")?,
            types: table(
                c"gHotSpotVMTypes",
                c"gHotSpotVMTypeEntryArrayStride",
                c"gHotSpotVMTypeEntryTypeNameOffset",
            )?,
            type_size: word(c"gHotSpotVMTypeEntrySizeOffset")?,
        })
    }

    fn field(&self, owner: &CStr, name: &CStr) -> Option<usize> {
        self.fields.entries_of(owner).find(|entry| is_text_at(entry + self.field_name, name))
    }

    fn offset(&self, owner: &CStr, name: &CStr) -> Option<usize> {
        Some(word_at(self.field(owner, name)? + self.field_offset))
    }

    fn static_word(&self, owner: &CStr, name: &CStr) -> Option<usize> {
        Some(word_at(self.field(owner, name)? + self.field_address))
            .filter(|&it| it != 0)
            .map(word_at)
    }

    fn size(&self, name: &CStr) -> Option<usize> {
        Some(word_at(self.types.entries_of(name).next()? + self.type_size))
    }

    /// Changes the default of `-XX:PreserveFramePointer`. As an option it would show among the
    /// machine's arguments, which programs hand on to their children.
    pub fn keep_frame_pointers(&self) -> Option<()> {
        const FLAG: &CStr = c"JVMFlag";
        let (first, count) =
            (self.static_word(FLAG, c"flags")?, self.static_word(FLAG, c"numFlags")?);
        let (size, name, value) =
            (self.size(FLAG)?, self.offset(FLAG, c"_name")?, self.offset(FLAG, c"_addr")?);
        let mut flags = (0..count).map(|index| first + index * size).filter(|_| first != 0);
        let flag = flags.find(|flag| is_text_at(flag + name, c"PreserveFramePointer"))?;
        // SAFETY: the flag's value is a `bool`, and the machine has not started.
        *unsafe { (word_at(flag + value) as *mut bool).as_mut() }? = true;
        Some(())
    }

    pub fn layout(&self) -> Option<Layout> {
        let offset = |owner, name| Some(self.offset(owner, name)? as u64);
        Some(Layout {
            method_body: offset(c"Method", c"_constMethod")?,
            body_pool: offset(c"ConstMethod", c"_constants")?,
            body_name_index: offset(c"ConstMethod", c"_name_index")?,
            pool_class: offset(c"ConstantPool", c"_pool_holder")?,
            pool_entries: self.size(c"ConstantPool")? as u64,
            class_pool: offset(c"InstanceKlass", c"_constants")?,
            class_name: offset(c"Klass", c"_name")?,
            symbol_length: offset(c"Symbol", c"_length")?,
            symbol_text: offset(c"Symbol", c"_body")?,
        })
    }
}
