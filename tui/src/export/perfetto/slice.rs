//! The packet for the beginning or end of a slice, which nearly all of an export consists of.
//! Only its time differs from call to call, so the rest is encoded once.

use prost::Message;

use super::schema::{PACKET_KEY, Packet, TrackEvent};

const TIMESTAMP_KEY: u8 = 8 << 3;
/// Holds a sequence, a kind, a category, and a name and a track that are numbered from 1.
const MAX_BYTES: usize = 32;

#[derive(Clone, Copy)]
pub struct Slice {
    bytes: [u8; MAX_BYTES],
    length: u8,
}

impl Slice {
    pub fn new(sequence: u32, event: TrackEvent) -> Self {
        let packet = Packet { sequence, event: Some(event), ..Packet::default() };
        let mut bytes = [0; MAX_BYTES];
        packet.encode(&mut &mut bytes[..]).expect("the event has only a few small numbers");
        Self { bytes, length: packet.encoded_len() as u8 }
    }

    /// `gap_ns` is since the sequence's last event.
    #[inline]
    pub fn put(&self, out: &mut Vec<u8>, gap_ns: u64) {
        if gap_ns < 0x80 {
            out.extend_from_slice(&[PACKET_KEY, self.length + 2, TIMESTAMP_KEY, gap_ns as u8]);
        } else {
            let length = self.length + 1 + prost::encoding::encoded_len_varint(gap_ns) as u8;
            out.extend_from_slice(&[PACKET_KEY, length, TIMESTAMP_KEY]);
            prost::encoding::encode_varint(gap_ns, out);
        }
        // A copy of a fixed size needs no call.
        out.extend_from_slice(&self.bytes);
        out.truncate(out.len() - MAX_BYTES + usize::from(self.length));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_bytes_are_those_of_prost(kind in 1..3u32, sequence in 1..u32::MAX, shifts: [u8; 3]) {
            let [gap_ns, track, name_id] = shifts.map(|it| u64::MAX.unbounded_shr(u32::from(it) / 3));
            let (track, name_id) = (track >> 32, name_id >> 32);
            let event = || TrackEvent { category_id: 1, kind, name_id, track, ..Default::default() };
            let (mut ours, mut theirs) = (Vec::new(), Vec::new());
            Slice::new(sequence, event()).put(&mut ours, gap_ns);
            Packet { timestamp: Some(gap_ns), sequence, event: Some(event()), ..Packet::default() }
                .put(&mut theirs);
            prop_assert_eq!(ours, theirs);
        }
    }
}
