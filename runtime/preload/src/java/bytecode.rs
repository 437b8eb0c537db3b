//! Puts a call of the counter before the first instruction of chosen methods of a class file.
//!
//! Jumps are relative, and the new bytes are a multiple of four, which switches are aligned to. So
//! the old code stays as it is, and only the tables that point into it change.

use super::counting::{CLASS, METHOD};

const MAGIC: [u8; 4] = [0xca, 0xfe, 0xba, 0xbe];
const UTF8: u8 = 1;
const CLASS_ENTRY: u8 = 7;
const METHOD_ENTRY: u8 = 10;
const NAME_AND_TYPE: u8 = 12;
/// It only hands on a call to the method of the same name.
const BRIDGE: u16 = 0x40;
const PUSH_SHORT: u8 = 0x11;
const INVOKE_STATIC: u8 = 0xb8;
const NEW_BYTES: u16 = 8;
/// For the counter's method, with its class and their names.
const NEW_ENTRIES: u16 = 6;
const PLACES_BYTES: usize = size_of::<u32>() << u16::BITS;

#[derive(Clone, Copy)]
struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn take(&mut self, bytes: usize) -> Option<&'a [u8]> {
        self.0.split_off(..bytes)
    }

    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn short(&mut self) -> Option<u16> {
        Some(u16::from_be_bytes(self.take(2)?.try_into().ok()?))
    }

    /// What follows a length of four bytes.
    fn sized(&mut self) -> Option<&'a [u8]> {
        let bytes = u32::from_be_bytes(self.take(4)?.try_into().ok()?);
        self.take(bytes as usize)
    }
}

struct Output<'a> {
    room: &'a mut [u8],
    used: usize,
}

impl<'a> Output<'a> {
    fn put(&mut self, bytes: &[u8]) -> Option<()> {
        self.room.get_mut(self.used..)?.get_mut(..bytes.len())?.copy_from_slice(bytes);
        self.used += bytes.len();
        Some(())
    }

    fn shorts(&mut self, values: &[u16]) -> Option<()> {
        values.iter().try_for_each(|value| self.put(&value.to_be_bytes()))
    }

    fn copy_short(&mut self, input: &mut Input) -> Option<u16> {
        input.short().filter(|&value| self.shorts(&[value]).is_some())
    }

    fn sized(&mut self, fill: impl FnOnce(&mut Self) -> Option<()>) -> Option<()> {
        self.put(&[0; 4])?;
        let start = self.used;
        fill(self)?;
        let length = (self.used - start) as u32;
        *self.room.get_mut(..start)?.last_chunk_mut()? = length.to_be_bytes();
        Some(())
    }

    fn text_entry(&mut self, text: &[u8]) -> Option<()> {
        self.put(&[UTF8])?;
        self.shorts(&[text.len() as u16])?;
        self.put(text)
    }

    fn entry(&mut self, tag: u8, indices: &[u16]) -> Option<()> {
        self.put(&[tag])?;
        self.shorts(indices)
    }

    /// The first four of the new entries: three texts, and the class.
    fn counter_entries(&mut self, first: u16) -> Option<()> {
        [CLASS, METHOD[0].to_bytes(), METHOD[1].to_bytes()]
            .iter()
            .try_for_each(|it| self.text_entry(it))?;
        self.entry(CLASS_ENTRY, &[first])
    }

    fn finish(self) -> Option<&'a [u8]> {
        self.room.get(..self.used)
    }
}

/// The class that has the counter as its one method.
pub fn counter_class(room: &mut [u8]) -> Option<&[u8]> {
    const JAVA_8: [u16; 2] = [0, 52];
    const PUBLIC_FINAL: u16 = 0x31;
    const PUBLIC_STATIC_NATIVE: u16 = 0x109;
    let mut out = Output { room, used: 0 };
    out.put(&MAGIC)?;
    out.shorts(&[JAVA_8[0], JAVA_8[1], 7])?;
    out.counter_entries(1)?;
    out.text_entry(b"java/lang/Object")?;
    out.entry(CLASS_ENTRY, &[5])?;
    // Itself and its superclass, no interface, no field, one method, and no attribute of either.
    out.shorts(&[PUBLIC_FINAL, 4, 6, 0, 0, 1, PUBLIC_STATIC_NATIVE, 2, 3, 0, 0])?;
    out.finish()
}

struct Pool<'a> {
    class: &'a [u8],
    /// Where each entry starts in the class.
    places: &'a [u32],
}

impl<'a> Pool<'a> {
    fn read(class: &'a [u8], input: &mut Input, count: u16, places: &'a mut [u32]) -> Option<Self> {
        let mut index = 1;
        while index < usize::from(count) {
            *places.get_mut(index)? = (class.len() - input.0.len()) as u32;
            let (bytes, indices) = match input.byte()? {
                UTF8 => (input.short()?.into(), 1),
                7 | 8 | 16 | 19 | 20 => (2, 1),
                15 => (3, 1),
                3 | 4 | 9..=12 | 17 | 18 => (4, 1),
                5 | 6 => (8, 2),
                _ => return None,
            };
            input.take(bytes)?;
            index += indices;
        }
        Some(Self { class, places })
    }

    fn entry(&self, index: u16, tag: u8) -> Option<Input<'a>> {
        let mut entry = Input(self.class.get(*self.places.get(usize::from(index))? as usize..)?);
        (entry.byte()? == tag).then_some(entry)
    }

    fn text(&self, index: u16) -> Option<&'a [u8]> {
        let mut entry = self.entry(index, UTF8)?;
        let bytes = entry.short()?;
        entry.take(bytes.into())
    }
}

pub fn room_for(class: &[u8]) -> usize {
    PLACES_BYTES + 2 * class.len() + 128
}

/// `number` is asked about each method, with the name of its class and its own. `None` if none is
/// chosen, or the class cannot be changed. `room` is zeroed, and aligned to 4.
pub fn add_counters<'a>(
    class: &[u8],
    room: &'a mut [u8],
    number: impl Fn(&[u8], &[u8]) -> Option<u16>,
) -> Option<&'a [u8]> {
    let (places, room) = room.split_at_mut_checked(PLACES_BYTES)?;
    let (mut input, mut out) = (Input(class), Output { room, used: 0 });
    out.put(input.take(8).filter(|start| start.starts_with(&MAGIC))?)?;
    let first_new = input.short()?;
    out.shorts(&[first_new.checked_add(NEW_ENTRIES)?])?;
    let entries = input.0;
    let pool =
        Pool::read(class, &mut input, first_new, bytemuck::try_cast_slice_mut(places).ok()?)?;
    out.put(entries.get(..entries.len() - input.0.len())?)?;
    out.counter_entries(first_new)?;
    out.entry(NAME_AND_TYPE, &[first_new + 1, first_new + 2])?;
    out.entry(METHOD_ENTRY, &[first_new + 3, first_new + 4])?;
    let [counter_high, counter_low] = (first_new + 5).to_be_bytes();

    let (_flags, own, _superclass) =
        (out.copy_short(&mut input)?, out.copy_short(&mut input)?, out.copy_short(&mut input)?);
    let class_name = pool.text(pool.entry(own, CLASS_ENTRY)?.short()?)?;
    let interfaces = out.copy_short(&mut input)?;
    out.put(input.take(2 * usize::from(interfaces))?)?;

    // Fields and methods are laid out alike, and only the latter have code.
    let mut is_changed = false;
    for _ in ["fields", "methods"] {
        for _ in 0..out.copy_short(&mut input)? {
            let (flags, name, _type) = (
                out.copy_short(&mut input)?,
                out.copy_short(&mut input)?,
                out.copy_short(&mut input)?,
            );
            for _ in 0..out.copy_short(&mut input)? {
                let (kind, body) = (pool.text(out.copy_short(&mut input)?)?, input.sized()?);
                let has_room = || {
                    Input(body.get(4..)?)
                        .sized()
                        .filter(|code| code.len() <= (u16::MAX - NEW_BYTES).into())
                };
                let can_count = kind == b"Code" && flags & BRIDGE == 0 && has_room().is_some();
                match can_count
                    .then(|| number(class_name, pool.text(name)?))
                    .flatten()
                    .map(u16::to_be_bytes)
                {
                    Some([high, low]) => {
                        let call =
                            [PUSH_SHORT, high, low, INVOKE_STATIC, counter_high, counter_low, 0, 0];
                        out.sized(|out| rewrite_code(Input(body), out, &pool, call))?;
                        is_changed = true;
                    }
                    None => out.sized(|out| out.put(body))?,
                }
            }
        }
    }
    out.put(input.0)?;
    out.finish().filter(|_| is_changed)
}

fn moved(offset: u16) -> Option<u16> {
    offset.checked_add(NEW_BYTES)
}

fn rewrite_code(
    mut input: Input,
    out: &mut Output,
    pool: &Pool,
    call: [u8; NEW_BYTES as usize],
) -> Option<()> {
    let (max_stack, max_locals, code) = (input.short()?, input.short()?, input.sized()?);
    out.shorts(&[max_stack.max(1), max_locals])?;
    out.sized(|out| out.put(&call).and_then(|()| out.put(code)))?;
    for _handler in 0..out.copy_short(&mut input)? {
        out.shorts(&[
            moved(input.short()?)?,
            moved(input.short()?)?,
            moved(input.short()?)?,
            input.short()?,
        ])?;
    }
    for _ in 0..out.copy_short(&mut input)? {
        let (kind, mut table) = (pool.text(out.copy_short(&mut input)?)?, Input(input.sized()?));
        out.sized(|out| match kind {
            b"StackMapTable" => rewrite_frames(table, out),
            // What held at the start of the method still does.
            b"LineNumberTable" => (0..out.copy_short(&mut table)?).try_for_each(|_| {
                let start = table.short()?;
                out.shorts(&[if start == 0 { 0 } else { moved(start)? }, table.short()?])
            }),
            b"LocalVariableTable" | b"LocalVariableTypeTable" => (0..out.copy_short(&mut table)?)
                .try_for_each(|_| {
                    let (start, bytes) = (table.short()?, table.short()?);
                    out.shorts(&if start == 0 {
                        [0, moved(bytes)?]
                    } else {
                        [moved(start)?, bytes]
                    })?;
                    out.put(table.take(6)?)
                }),
            // The machine reads no other.
            _ => out.put(table.0),
        })?;
    }
    Some(())
}

/// A frame's offset is from the one before, so only the first changes.
fn rewrite_frames(mut input: Input, out: &mut Output) -> Option<()> {
    const ONE_ITEM: u8 = 247;
    const SAME: u8 = 251;
    const FULL: u8 = 255;
    for index in 0..out.copy_short(&mut input)? {
        // The two short kinds hold the offset themselves.
        let tag = input.byte()?;
        let (kind, offset) = match tag {
            ..64 => (SAME, tag.into()),
            64..128 => (ONE_ITEM, (tag - 64).into()),
            ONE_ITEM.. => (tag, input.short()?),
            _ => return None,
        };
        match index {
            0 => out.entry(kind, &[moved(offset)?]),
            _ if kind == tag => out.entry(kind, &[offset]),
            _ => out.put(&[tag]),
        }?;
        match kind {
            ONE_ITEM => rewrite_types(&mut input, out, 1),
            FULL => ["locals", "stack"].iter().try_for_each(|_| {
                let count = out.copy_short(&mut input)?;
                rewrite_types(&mut input, out, count)
            }),
            _ => rewrite_types(&mut input, out, kind.saturating_sub(SAME).into()),
        }?;
    }
    Some(())
}

fn rewrite_types(input: &mut Input, out: &mut Output, count: u16) -> Option<()> {
    const OBJECT: u8 = 7;
    /// With the offset of the `new` that made it.
    const UNINITIALIZED: u8 = 8;
    (0..count).try_for_each(|_| match input.byte()? {
        OBJECT => out.entry(OBJECT, &[input.short()?]),
        UNINITIALIZED => out.entry(UNINITIALIZED, &[moved(input.short()?)?]),
        tag => out.put(&[tag]),
    })
}
