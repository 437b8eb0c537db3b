//! The bytes on a connection: a greeting from each end, then frames.
//!
//! ```text
//! greeting   "vtopwire" | version: u32
//! frame      length: u32 | postcard
//! ```
//!
//! Numbers are little-endian. The greeting never changes, so that any two versions can name each other.

use std::io::{self, Read, Write};
use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Goes up whenever a type that is sent changes, the profile included.
pub const VERSION: u32 = 4;
pub const MAX_REQUEST_BYTES: u32 = 1 << 20;
pub const MAX_RESPONSE_BYTES: u32 = 1 << 30;

const MAGIC: [u8; 8] = *b"vtopwire";
const MAX_BANNER_BYTES: usize = 1 << 16;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the connection failed: {0}")]
    Io(io::Error),
    #[error("the other end closed the connection")]
    Closed,
    #[error("the other end does not answer")]
    Silent,
    #[error("the other end is not vtop")]
    NotVtop,
    #[error(
        "this vtop speaks protocol {VERSION} and the other end speaks protocol {theirs}: use the same vtop for both"
    )]
    Version { theirs: u32 },
    #[error("the other end belongs to user {uid}")]
    OtherUser { uid: u32 },
    #[error("a message of {bytes} bytes is past the limit of {limit}")]
    TooLong { bytes: u64, limit: u32 },
    #[error("a message makes no sense: {0}")]
    Malformed(postcard::Error),
    #[error("the collector's answer does not fit the request")]
    Unexpected,
    #[error("cannot open the socket {path:?}: {cause}")]
    Socket { path: PathBuf, cause: io::Error },
    #[error("there is no process {pid}")]
    NoProcess { pid: u32 },
    #[error("process {pid} belongs to user {uid}: run vtop as that user or as root")]
    OthersProcess { pid: u32, uid: u32 },
    #[error("process {pid} is not being traced: `vtop --attach {pid}` starts that")]
    NoRuntime { pid: u32 },
    #[error("process {pid} is in no run that answers, and collector {collector} failed: {cause}")]
    Unreachable { pid: u32, collector: u32, cause: Box<Error> },
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, TimedOut, UnexpectedEof, WouldBlock};
        match error.kind() {
            BrokenPipe | ConnectionReset | UnexpectedEof => Self::Closed,
            TimedOut | WouldBlock => Self::Silent,
            _ => Self::Io(error),
        }
    }
}

pub fn write_greeting(out: &mut impl Write) -> Result<(), Error> {
    Ok(out.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?)
}

pub fn read_greeting(input: &mut impl Read) -> Result<(), Error> {
    if read_array(input)? != MAGIC {
        return Err(Error::NotVtop);
    }
    match u32::from_le_bytes(read_array(input)?) {
        VERSION => Ok(()),
        theirs => Err(Error::Version { theirs }),
    }
}

/// The same on a stream from another node, where a login script may have printed something first.
pub fn find_greeting(input: &mut impl Read) -> Result<(), Error> {
    let mut latest = [0; MAGIC.len()];
    for _ in 0..MAX_BANNER_BYTES {
        latest.rotate_left(1);
        [latest[MAGIC.len() - 1]] = read_array(input)?;
        if latest == MAGIC {
            return read_greeting(&mut MAGIC.as_slice().chain(input));
        }
    }
    Err(Error::NotVtop)
}

pub fn write_frame(
    out: &mut impl Write,
    message: &impl Serialize,
    limit: u32,
) -> Result<(), Error> {
    let mut frame = postcard::to_extend(message, vec![0; 4]).map_err(Error::Malformed)?;
    let length = within(frame.len() as u64 - 4, limit)?;
    frame[..4].copy_from_slice(&length.to_le_bytes());
    Ok(out.write_all(&frame)?)
}

/// `None` if the input ends between frames.
pub fn read_frame<T: DeserializeOwned>(
    input: &mut impl Read,
    limit: u32,
) -> Result<Option<T>, Error> {
    let mut bytes = Vec::new();
    if input.take(4).read_to_end(&mut bytes)? == 0 {
        return Ok(None);
    }
    let length = within(u32::from_le_bytes(read_array(&mut &bytes[..])?).into(), limit)?;
    bytes.clear();
    // The buffer grows with what arrives, not with what the length claims.
    if input.take(length.into()).read_to_end(&mut bytes)? < length as usize {
        return Err(Error::Closed);
    }
    postcard::from_bytes(&bytes).map(Some).map_err(Error::Malformed)
}

fn within(bytes: u64, limit: u32) -> Result<u32, Error> {
    let length = u32::try_from(bytes).ok().filter(|&length| length <= limit);
    length.ok_or(Error::TooLong { bytes, limit })
}

fn read_array<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::arbitrary::{ending, profile, seeded};
    use crate::protocol::{Request, Response, Update};

    fn frame(message: &impl Serialize) -> Vec<u8> {
        let mut bytes = Vec::new();
        write_frame(&mut bytes, message, MAX_RESPONSE_BYTES).unwrap();
        bytes
    }

    fn read<T: DeserializeOwned>(mut bytes: &[u8]) -> Result<Option<T>, Error> {
        read_frame(&mut bytes, MAX_RESPONSE_BYTES)
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn frames_come_back_in_order(profile in profile(), ending in ending()) {
            let (request, response) = (Request::ProgramEnded(ending, None), Response::Update(Update::Merge(profile)));
            let bytes = [frame(&request), frame(&response)].concat();
            let input = &mut &bytes[..];
            prop_assert_eq!(read_frame(input, MAX_REQUEST_BYTES)?, Some(request));
            prop_assert_eq!(read_frame(input, MAX_RESPONSE_BYTES)?, Some(response));
            prop_assert_eq!(read_frame::<Request>(input, MAX_REQUEST_BYTES)?, None);
        }

        #[test]
        fn a_cut_frame_is_a_closed_connection(profile in profile()) {
            let bytes = frame(&Response::Profile(profile));
            for cut in 1..bytes.len() {
                prop_assert!(matches!(read::<Response>(&bytes[..cut]), Err(Error::Closed)));
            }
        }

        #[test]
        fn a_garbled_frame_is_refused_or_is_a_message(
            profile in profile(), changes in vec(any::<(proptest::sample::Index, u8)>(), 1..4),
        ) {
            let mut bytes = frame(&Response::Profile(profile));
            for (at, byte) in changes {
                *at.get_mut(&mut bytes) = byte;
            }
            if let Ok(Some(message)) = read::<Response>(&bytes) {
                prop_assert_eq!(read(&frame(&message))?, Some(message));
            }
        }
    }

    #[test]
    fn a_length_past_the_limit_is_refused_before_anything_else_is_read() {
        let mut input = &[0xff, 0xff, 0xff, 0xff, 7][..];
        let error = read_frame::<Request>(&mut input, MAX_REQUEST_BYTES).unwrap_err();
        assert_eq!(error.to_string(), "a message of 4294967295 bytes is past the limit of 1048576");
        assert_eq!(input, [7]);
        let error = write_frame(&mut Vec::new(), &Request::Input(vec![0; 9]), 10).unwrap_err();
        assert!(matches!(error, Error::TooLong { bytes: 11, limit: 10 }));
    }

    #[test]
    fn a_false_count_inside_a_frame_is_refused() {
        let mut bytes = frame(&Request::Input(vec![0xff; 9]));
        bytes[5..14].copy_from_slice(&[0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f]);
        assert!(matches!(read::<Request>(&bytes), Err(Error::Malformed(_))));
    }

    #[test]
    fn a_greeting_of_another_version_names_both() {
        let error = read_greeting(&mut &b"vtopwire\x63\0\0\0"[..]).unwrap_err().to_string();
        assert!(
            error.contains(&format!("protocol {VERSION} and the other end speaks protocol 99"))
        );
        assert!(matches!(read_greeting(&mut &b"GET / HTTP/1.1"[..]), Err(Error::NotVtop)));
    }
}
