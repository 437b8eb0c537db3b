//! Markers and thread names. Their texts go through the ring, as a program may make endless ones.

use vtop_abi::note::{Note, Topic};

use super::text::Text;
use crate::{notes, probe};

/// A longer text is cut.
const MAX_WORDS: usize = 128;

/// Returns the words that the joined `parts` fill, padded with zeroes.
fn pack<'a>(parts: &[&[u8]], words: &'a mut [u64; MAX_WORDS]) -> &'a [u64] {
    let bytes = bytemuck::cast_slice_mut::<_, u8>(words).iter_mut();
    let length = bytes.zip(parts.iter().copied().flatten()).map(|(to, &byte)| *to = byte).count();
    words.get(..length.div_ceil(size_of::<u64>())).unwrap_or_default()
}

pub fn mark(parts: &[&[u8]]) {
    notes::write(Topic::Marker, 0, pack(parts, &mut [0; _]));
}

pub extern "C" fn marker(text: Text) {
    text.required().inspect(|text| mark(&[text]));
}

pub extern "C" fn name_thread(name: Text) {
    name.required().map(give_name);
}

/// To this thread, also while tracing is off.
pub fn give_name(name: &[u8]) {
    if let Some((control, area)) = probe::area_even_if_silenced() {
        notes::write_to(control, area, Note::new(Topic::ThreadName, 0), pack(&[name], &mut [0; _]));
    }
}
