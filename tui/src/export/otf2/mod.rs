//! An OTF2 archive: the anchor, the global definitions, the markers, and two files for each thread.
//!
//! It is written without the OTF2 library, which users would have to install, and whose functions
//! changed their arguments between versions under the same names.

mod definitions;
mod encoding;
mod events;
mod job;
mod locations;
mod metrics;
mod regions;

use std::fs;
use std::io;
use std::path::Path;

use self::definitions::Definitions;
use self::encoding::{END, MAGIC};
use self::events::Events;
use super::names::plain;
use super::subject::Subject;
use crate::text;

const ANCHOR: &str = "traces.otf2";
const DEFINITIONS: &str = "traces.def";
const MARKERS: &str = "traces.marker";
const LOCATIONS: &str = "traces";

/// The least that is allowed: a reader holds one for each thread.
const EVENT_CHUNK_BYTES: usize = 256 << 10;
const DEFINITION_CHUNK_BYTES: usize = 1 << 20;
/// So many members of a group surely fit a chunk.
const MAX_MEMBERS: usize = DEFINITION_CHUNK_BYTES / 8;
/// Three of these fit the smallest chunk.
const MAX_STRING_CHARACTERS: usize = 16 << 10;

pub fn owns(entry: &str) -> bool {
    [ANCHOR, DEFINITIONS, MARKERS, LOCATIONS].contains(&entry)
}

pub fn write(subject: &mut Subject, directory: &Path) -> io::Result<()> {
    let profile = subject.profile.clone();
    let mut events = Events::new(subject, &profile, directory)?;
    subject.play(&mut events)?;
    events.add_readings(subject)?;
    events.finish()?;
    if let strays @ 1.. = events.job.strays {
        let strays = text::plural(strays, "MPI event");
        let note = format!("left out {strays} of an unknown communicator or of a second job");
        subject.format_notes.push(note);
    }

    let mut definitions = Definitions::new(&profile, directory.join(DEFINITIONS));
    definitions.add_clock(events.span);
    let hosts = events.locations.define(&mut definitions);
    regions::define(&mut definitions, &events.regions, &subject.rows);
    events.job.define(&mut definitions, &mut events.locations);
    events.metrics.define(&mut definitions, &hosts);
    let anchor = anchor(subject, events.locations.count(), definitions.finish()?);
    fs::write(directory.join(ANCHOR), anchor)
}

fn anchor(subject: &Subject, locations: u64, definitions: u64) -> Vec<u8> {
    const FORMATS_AND_VERSION: [u8; 5] = [3, 2, 3, 0, 2];
    const PLAIN_UNCOMPRESSED_FILES: [u8; 2] = [1, 1];
    let run = subject.profile.run.as_ref();
    let description = [vec![subject.title()], subject.notes()].concat().join("; ");
    let (properties, snapshots, thumbnails) = ([0; 4], [0; 4], [0; 4]);
    let parts: [&[u8]; _] = [
        &MAGIC,
        b"OTF2\0",
        &FORMATS_AND_VERSION,
        &(EVENT_CHUNK_BYTES as u64).to_le_bytes(),
        &(DEFINITION_CHUNK_BYTES as u64).to_le_bytes(),
        &PLAIN_UNCOMPRESSED_FILES,
        &locations.to_le_bytes(),
        &definitions.to_le_bytes(),
        &c_string(run.map_or("", |run| &run.host_name)),
        &c_string(concat!("vtop ", env!("CARGO_PKG_VERSION"))),
        &c_string(&description),
        &properties,
        // The trace's id.
        &run.map_or(0, |run| run.start_unix_ns).to_le_bytes(),
        &snapshots,
        &thumbnails,
        &END,
        &[0],
    ];
    parts.concat()
}

fn c_string(text: &str) -> Vec<u8> {
    plain(text).chars().take(MAX_STRING_CHARACTERS).chain(['\0']).collect::<String>().into()
}
